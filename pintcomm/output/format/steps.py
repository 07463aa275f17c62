"""The record of steps, as columns that go by the paths of their datasets.

Columns under "steps/" have a row for each step. Those under "diagnostics/" have one more, at
the start, for the initial state. Those under "blocks/" have a row for each block whose steps were
iterated together, and are left out of a table that has none.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from pintcomm.output.format.header import DIAGNOSTICS
from pintcomm.records import Activity, Step, UnseenSteps

StepTable = dict[str, np.ndarray]

BLOCK_STEPS = 4096
TIMELINE_STEPS = 1000
RESIDUALS = "steps/residuals"
TIMELINE = "steps/timeline"
BLOCKS = "blocks/"
CHANGES, LAST_STEPS = BLOCKS + "changes", BLOCKS + "step"
_TIMELINE_COLUMNS = [
    ("rank", "i4"),
    ("step", "i8"),
    ("start", "f8"),
    ("end", "f8"),
    ("waiting", "i1"),
]


class StepLog:
    """Gathers steps cheaply, and hands them over in tables."""

    def __init__(self) -> None:
        self._rows: list[tuple[object, ...]] = []
        self._names: tuple[str, ...] = ()
        self._timeline: list[tuple[int, tuple[Activity, ...]]] = []
        self._tables: list[StepTable] = []
        self._tabled = self._last = 0
        """How many steps those tables hold, and the index of the latest step."""
        self._blocks: list[tuple[int, float, tuple[float, ...]]] = []

    def __len__(self) -> int:
        return self._tabled + len(self._rows)

    def add(self, step: Step) -> None:
        # The step itself is not kept, since it may hold the state.
        if step.earlier:
            self._add_unseen(step.earlier)
        if step.changes is not None:
            self._blocks.append((step.index, step.t, step.changes))
        self._last = step.index
        if not self._rows:
            self._names = tuple(step.diagnostics)
        values = [step.diagnostics[name] for name in self._names]
        self._rows.append((step.index, step.t, step.dt, step.sweeps, step.residuals, *values))
        if step.activity and len(self._timeline) < TIMELINE_STEPS:
            self._timeline.append((step.index, step.activity))

    def take(self) -> tuple[range, StepTable]:
        """The indices and the columns of the steps added since the last call."""
        indices = range(self._last + 1 - len(self), self._last + 1)
        self._tabulate()
        table = joined(self._tables) | (_block_columns(self._blocks) if self._blocks else {})
        self._tables, self._tabled, self._blocks = [], 0, []
        return indices, table

    def _add_unseen(self, steps: UnseenSteps) -> None:
        self._tabulate()
        count = len(steps.t)
        residuals = _padded(steps.residuals) if steps.residuals else np.full((count, 1), np.nan)
        columns = {"steps/t": steps.t, "steps/dt": steps.dt, "steps/sweeps": steps.sweeps}
        self._tables.append({**columns, RESIDUALS: residuals, DIAGNOSTICS + "t": steps.t})
        self._tabled += count

    def _tabulate(self) -> None:
        if not self._rows:
            return
        index, t, dt, sweeps, residuals, *values = zip(*self._rows, strict=True)
        self._rows = []
        made = slice(1 if index[0] == 0 else 0, None)
        table = {
            "steps/t": np.array(t[made], float),
            "steps/dt": np.array(dt[made], float),
            "steps/sweeps": np.array(sweeps[made], np.int64),
            RESIDUALS: _padded(residuals[made]),
            DIAGNOSTICS + "t": np.array(t, float),
        }
        for name, column in zip(self._names, map(np.array, values), strict=True):
            table[DIAGNOSTICS + name] = column.astype(np.result_type(column, float))
        self._tables.append(table)
        self._tabled += len(index)

    def timeline(self) -> StepTable:
        """A row for each rank's span on a step, and one for each wait within it."""
        rows: list[tuple[float, ...]] = []
        for index, activities in self._timeline:
            for activity in activities:
                rows.append((activity.rank, index, activity.started, activity.finished, 0))
                rows += [(activity.rank, index, *wait, 1) for wait in activity.waits]
        records = np.array(rows, _TIMELINE_COLUMNS)
        return {name: records[name].copy() for name, _ in _TIMELINE_COLUMNS} if rows else {}


def _block_columns(blocks: Sequence[tuple[int, float, tuple[float, ...]]]) -> StepTable:
    changes = [block[2] for block in blocks]
    return {
        LAST_STEPS: np.array([block[0] for block in blocks], np.int64),
        BLOCKS + "t": np.array([block[1] for block in blocks], float),
        BLOCKS + "iterations": np.array(list(map(len, changes)), np.int64),
        CHANGES: _padded(changes),
    }


def blocks_in(tables: Iterable[StepTable]) -> StepTable:
    """The columns of the blocks in all the tables."""
    columns = _block_columns(())
    return _concatenated([columns, *(t for t in tables if CHANGES in t)], columns, CHANGES)


def _concatenated(tables: Sequence[StepTable], paths: Iterable[str], padded: str) -> StepTable:
    width = max(table[padded].shape[1] for table in tables)
    tables = [{**table, padded: widened(table[padded], width)} for table in tables]
    return {path: np.concatenate([table[path] for table in tables]) for path in paths}


def _padded(rows: Sequence[Sequence[float]]) -> np.ndarray:
    lengths = np.fromiter(map(len, rows), int, len(rows))
    padded = np.full((len(rows), max(1, lengths.max(initial=0))), np.nan)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = [x for row in rows for x in row]
    return padded


def joined(tables: Sequence[StepTable]) -> StepTable:
    """The tables' steps one after another."""
    if not tables:
        return no_steps()
    return _concatenated(tables, without_blocks(tables[0]), RESIDUALS)


def without_blocks(table: StepTable) -> StepTable:
    return {path: column for path, column in table.items() if not path.startswith(BLOCKS)}


def widened(residuals: np.ndarray, width: int) -> np.ndarray:
    return np.pad(residuals, ((0, 0), (0, width - residuals.shape[1])), constant_values=np.nan)


def no_steps() -> StepTable:
    log = StepLog()
    log.add(Step(index=0, t=0.0, dt=0.0, sweeps=0))
    return {path: column[:0] for path, column in log.take()[1].items()}
