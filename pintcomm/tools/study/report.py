"""What a study found, as rows and as text."""

from dataclasses import dataclass, field

from pintcomm.tools.study.points import Point
from pintcomm.tools.study.speed import time_ratio
from pintcomm.tools.study.tightening import RESIDUAL, TOLERANCE, goals_of
from pintcomm.tools.tabular import TableRow, as_table

_FORMATS = {
    "dt": "g",
    "error": ".2e",
    "order": ".2f",
    "seconds": ".3g",
    "sweeps_per_step": ".2f",
    "gpu_cpu_difference": ".1e",
    "gpu_speedup": ".2f",
    "parallel_speedup": ".2f",
    "speedup_over_serial": ".2f",
    "iterations_per_block": ".2f",
}
_HEADINGS = {
    "expected_order": "expected",
    "sweeps_per_step": "sweeps/step",
    "iterations_per_block": "iterations/block",
}
_GOALS = {RESIDUAL: "residual", TOLERANCE: "pint_tolerance"}
_ONLY_IN_FILE = ("sweeps", "solves", "iterations", "message")
_ONLY_IF_PARALLEL = ("speedup_over_serial", "fastest_serial")


@dataclass(frozen=True)
class Study:
    """`rows` are those of study.csv. `failures` names each missed order or agreement.

    `blocks` are the rows of blocks.csv, each with the `changes` of all its iterations.
    """

    rows: list[TableRow]
    notes: list[str]
    failures: list[str]
    blocks: list[TableRow] = field(default_factory=list)

    def __str__(self) -> str:
        hidden = {*_ONLY_IN_FILE, "time_ranks"}
        for key, column in _GOALS.items():
            if key in self.rows[0] or len(self._values(column)) < 2:
                hidden.add(column)
        hidden.update(key for key in ["ranks"] if self._values(key) <= {1})
        if self._values("time_ranks") <= {1}:
            hidden.update(("iterations_per_block", "most_iterations"))
            hidden.update(_ONLY_IF_PARALLEL * ("ranks" in hidden))
        rows = [
            {_HEADINGS.get(key, key): value for key, value in row.items() if key not in hidden}
            for row in self.rows
        ]
        formats = {_HEADINGS.get(key, key): style for key, style in _FORMATS.items()}
        missed = [f"Missed: {failure}" for failure in self.failures]
        return "\n".join([as_table(rows, formats), "", *self.notes, *missed]).rstrip()

    def _values(self, key: str) -> set[object]:
        return {row[key] for row in self.rows} - {None}


def row_of(point: Point) -> TableRow:
    summary, serial = point.run.summary, point.fastest_serial
    floor = f"{point.floor} floor" if point.floor else "ok"
    iterations, goals = [block.iterations for block in point.run.blocks], goals_of(point.run.case)
    return {
        "device": point.device,
        **point.values,
        "dt": point.dt,
        "error": point.error,
        "order": point.order,
        "expected_order": point.expected_order,
        "seconds": summary and summary.seconds,
        "steps": summary and summary.steps,
        "sweeps": summary and summary.sweeps,
        "sweeps_per_step": summary and summary.sweeps / summary.steps,
        "evaluations": summary and summary.evaluations,
        "solves": summary and summary.solves,
        "ranks": summary and summary.ranks,
        "gpu_cpu_difference": point.difference,
        "gpu_speedup": point.speedup,
        "parallel_speedup": point.parallel_speedup,
        "status": floor if summary else "diverged",
        "message": point.run.failure,
        **{column: goals.get(key) for key, column in _GOALS.items()},
        "time_ranks": point.width,
        "iterations": sum(iterations) if iterations else None,
        "iterations_per_block": sum(iterations) / len(iterations) if iterations else None,
        "most_iterations": max(iterations, default=None),
        "speedup_over_serial": time_ratio(serial, point),
        "fastest_serial": serial and (serial.setting_but(serial.parallel_keys) or "one rank"),
    }


def block_rows(points: list[Point]) -> list[TableRow]:
    """Give a row for each block of each point."""
    return [
        {
            "device": point.device,
            **point.values,
            "dt": point.dt,
            "time_ranks": point.width,
            "block": number,
            "t": block.t,
            "iterations": block.iterations,
            "last_change": block.changes[-1] if block.changes else None,
            "changes": block.changes,
        }
        for point in points
        for number, block in enumerate(point.run.blocks, start=1)
    ]


def closing_notes(points: list[Point]) -> list[str]:
    notes = [f"{point.label}: {point.run.failure}" for point in points if not point.finished]
    if differences := [point.difference for point in points if point.difference is not None]:
        notes.append(f"Largest GPU-CPU difference: {max(differences):.1e} of the field's maximum.")
    if any(point.floor == "residual" for point in points):
        notes.append("At a residual floor, method.residual or pint.tolerance sets the error.")
    if any(point.floor == "grid" for point in points):
        notes.append("Smaller steps do not remove the error: refine the grid, or check [exact].")
    return notes
