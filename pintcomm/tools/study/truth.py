"""The error of each point: against [exact], or against a reference run that is itself checked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pintcomm.settings import Case
from pintcomm.settings.tables import MOST_NODES
from pintcomm.simulation.methods import expected_order
from pintcomm.tools.study.distance import distance
from pintcomm.tools.study.planning import has_white_noise
from pintcomm.tools.study.points import Point, Run, grouped, problem_of
from pintcomm.tools.study.runner import Runner
from pintcomm.tools.variants import Subject, text_of

_MOST_REFINEMENTS = 4
_MARGIN = 10  # an error counts as measured when it is this many times the reference's own
_ROUND_OFF = 1e-13
_RESIDUAL = 1e-14


@dataclass
class _Reference:
    """The best reference run so far, and the better ones that can still be made."""

    better: Iterator[tuple[Run, float]]
    run: Run | None = None
    own_error: float = math.inf

    def improve(self) -> bool:
        run, own_error = next(self.better, (None, math.inf))
        if run is None or own_error > self.own_error / 2:
            self.better = iter(())
            return False
        self.run, self.own_error = run, own_error
        return True


@dataclass
class Truth:
    """Its methods are collective. A reference is refined only as far as the errors ask."""

    runner: Runner
    points: list[Point]
    _references: dict[str, _Reference] = field(default_factory=dict)
    _grid_errors: dict[Any, float] = field(default_factory=dict)
    _has_noise: bool = False

    def measure(self, points: list[Point]) -> None:
        """Give each finished point its error, and with it all others that share its reference."""
        problems = {problem_of(point) for point in points}
        for group in grouped((point for point in self.points if point.finished), problem_of):
            if (problem := problem_of(group[0])) not in problems:
                continue
            if _has_exact(group[0].run.case):
                for point in group:
                    point.error = point.summary.error
            elif has_white_noise(group[0].run.case):
                self._has_noise = True
            else:
                fresh = _Reference(self._ever_better_references(group))
                self._measure_against(self._references.setdefault(problem, fresh), group)

    def error_of(self, run: Run, point: Point) -> float | None:
        """Give the error of another finished run of the point's problem."""
        reference = self._references.get(problem_of(point))
        if reference and reference.run:
            return distance(run, reference.run, self.runner.world)
        return run.summary.error if run.summary else None

    def grid_error(self, point: Point, series: list[Point]) -> float:
        """Give the error that the point's grid leaves, however small the step."""
        problem, case = problem_of(point), point.run.case
        if not isinstance(case, Case):
            return 0.0
        reference = problem in self._references and self._references[problem].run
        if not case.exact and (not reference or _shape(reference.case) == case.domain.shape):
            return 0.0
        key = (problem, case.domain.shape)
        if key not in self._grid_errors:
            alike = [x for x in series if (problem_of(x), _shape(x.run.case)) == key]
            run = self._run(_accurate(alike, 1), "the error that the grid leaves")
            self._grid_errors[key] = (self.error_of(run, point) or 0.0) if run.summary else 0.0
        return self._grid_errors[key]

    def notes(self) -> list[str]:
        """Say what the errors were measured against. This alone is not collective."""
        noise = "No errors: a reference run with smaller steps would draw other white_noise."
        return [noise] * self._has_noise + [
            f"Errors are against a reference run ({_described(reference.run.case)}), "
            f"which is within {reference.own_error:.1e} of a coarser one."
            if reference.run
            else "No errors: the reference runs did not converge. Give an exact solution."
            for reference in self._references.values()
        ]

    def _measure_against(self, reference: _Reference, group: list[Point]) -> None:
        has_run = reference.run is not None or reference.improve()
        while has_run and reference.run:
            for point in group:
                point.error = distance(point.run, reference.run, self.runner.world)
                point.unresolved_below = _MARGIN * reference.own_error
            smallest = min(point.error or 0.0 for point in group)
            if reference.own_error <= max(smallest / _MARGIN, _ROUND_OFF * reference.run.scale):
                return
            has_run = reference.improve()

    def _ever_better_references(self, group: list[Point]) -> Iterator[tuple[Run, float]]:
        """Each with its distance from the one before, which bounds its own error."""
        earlier, residual = None, _RESIDUAL
        for refinement in range(_MOST_REFINEMENTS + 1):
            run = self._run(_accurate(group, refinement, residual), "reference")
            if run.summary is None:
                residual *= 30  # the sweeps may have stalled just above round-off
                continue
            if earlier is not None:
                yield run, distance(earlier, run, self.runner.world)
            earlier = run

    def _run(self, case: Subject, purpose: str) -> Run:
        device = "gpu" if "gpu" in self.runner.devices else "cpu"
        return self.runner.run(case, device, f"{purpose} ({_described(case)})")


def _has_exact(case: Subject) -> bool:
    return bool(case.exact) if isinstance(case, Case) else case.exact is not None


def _shape(case: Subject) -> tuple[int, ...]:
    return case.domain.shape if isinstance(case, Case) else ()


def _accurate(group: list[Point], refinement: int, residual: float = _RESIDUAL) -> Subject:
    """Make a case for converged SDC of a higher order than the points, with steps as small."""
    cases = [point.run.case for point in group]
    finest = min(cases, key=_longest_step)
    order = max(expected_order(case.method) for case in cases)
    kind = finest.method.kind
    widest = max((case.parallel for case in cases), key=lambda x: x.space * x.members)
    changes: dict[str, Any] = {
        "method": {
            "sweeper": "exponential" if kind.is_exponential else finest.method.sweeper,
            "nodes": min(MOST_NODES, max(3, (order + 3) // 2)),  # M nodes have order 2M - 1
            "residual": residual,
            "max_sweeps": 200,
        },
        "parallel": {"space": widest.space, "members": widest.members},
        "pint": None,
    }
    if isinstance(finest, Case):
        changes["diagnostics"] = None
    if tolerances := [case.time.tolerance for case in cases if case.time.tolerance]:
        changes["time.tolerance"] = max(min(tolerances) / 100, 1e-12) / 4**refinement
        changes["time.max_dt"] = min(filter(None, (c.time.max_dt for c in cases)), default=None)
    else:
        changes["time.dt"] = _longest_step(finest) / 2**refinement
    if limits := [case.time.cfl for case in cases if case.time.cfl]:
        strictest = {
            name: min(cfl[name] for cfl in limits if name in cfl) for cfl in limits for name in cfl
        }
        changes["time.cfl"] = {name: number / 2**refinement for name, number in strictest.items()}
    if len(shapes := set(map(_shape, cases))) > 1:
        growth = 1.25 + refinement / 4
        axes = zip(*shapes, strict=True)
        changes["domain.shape"] = [math.ceil(growth * max(sizes)) for sizes in axes]
    return finest.replace(changes)


def _longest_step(case: Subject) -> float:
    """Unless this bound shrinks, two references may take the same steps, and so seem exact."""
    time = case.time
    return min(time.dt or math.inf, time.max_dt or math.inf, time.end - time.start)


def _described(case: Subject) -> str:
    time, grid = case.time, "x".join(map(str, _shape(case)))
    step = f"tolerance {time.tolerance:g}" if time.tolerance else f"dt={time.dt:g}"
    step += f", cfl {text_of(time.cfl)}" if time.cfl else ""
    return f"{case.method.nodes} nodes, {step}" + f", grid {grid}" * bool(grid)
