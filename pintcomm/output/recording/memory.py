"""Recording a run in memory."""

import copy
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pintcomm.output.format.header import Header, Variable, arrays_of, variables_of
from pintcomm.output.format.steps import BLOCK_STEPS, StepLog, StepTable
from pintcomm.output.format.stored import FINISHED, Checkpoint
from pintcomm.output.format.times import is_at
from pintcomm.records import Fields, Position, Snapshot, Step, Summary
from pintcomm.space.regions import Region


class MemoryRecorder:
    """Keeps this rank's part of a run. When it is complete, `Result(recorder)` reads it."""

    path = None
    status = FINISHED
    misfit = ""
    """Why no file can join the ranks' parts, if none can."""

    def __init__(
        self,
        coordinates: Mapping[str, np.ndarray] | None = None,
        wavenumbers: np.ndarray | None = None,
        case: Mapping[str, Any] | None = None,
    ) -> None:
        self._variables: dict[str, Variable] = {}
        self.header = Header(self._variables, coordinates or {}, wavenumbers, case)
        self.whole = self.header
        """The header of all ranks' parts together, among which this one has `region`."""
        self.region: Region = (slice(None),) * len(self.header.coordinates)
        self.id = uuid.uuid4().hex
        self.summary: Summary | None = None
        self.checkpoint: Checkpoint | None = None
        self._state: Fields = {}
        self._times: list[float] = []
        self._arrays: dict[str, list[np.ndarray] | np.ndarray] = {}
        self._log = StepLog()
        self._tables: list[StepTable] = []
        self._timeline: StepTable = {}
        self._owns_fields = False

    @classmethod
    def for_part(cls, whole: Header, region: Region) -> Self:
        """A recorder for this region of the run that the header describes."""
        sides = zip(whole.coordinates.items(), region, strict=False)
        recorder = cls()
        own = {name: np.asarray(x[side]) for (name, x), side in sides}
        recorder.header = replace(whole, variables=recorder._variables, coordinates=own)
        recorder.whole, recorder.region = whole, region
        recorder._owns_fields = True  # A run's are new arrays, and copies would raise its peak.
        return recorder

    def copy(self) -> Self:
        """Another result, which stays as it is while this one goes on."""
        other = copy.copy(self)
        other.id, other._log, other._timeline = uuid.uuid4().hex, StepLog(), self.timeline()
        other._tables, other._times = list(self.tables()), list(self._times)
        other._arrays = {path: list(arrays) for path, arrays in self._arrays.items()}
        return other

    def ending_with(self, snapshot: Snapshot, position: Position) -> Self:
        """A copy whose last snapshot is this one, which is of that position."""
        other = self.copy()
        if is_at(other._times[-1], position):
            snapshot = replace(snapshot, t=other._times.pop())
            other._arrays = {path: arrays[:-1] for path, arrays in other._arrays.items()}
        other.snapshot(snapshot)
        return other

    def extend_case(self, end: float) -> None:
        """Give the result's case the later end that the run has reached."""
        assert self.header.case
        case = {**self.header.case, "time": {**self.header.case["time"], "end": end}}
        self.header, self.whole = replace(self.header, case=case), replace(self.whole, case=case)

    def keep_checkpoint(
        self, position: Position, state: Callable[[], Fields], may_share: bool = True
    ) -> None:
        """Note where to resume, and take the state there unless the last snapshot may serve."""
        is_kept = self.header.keeps_state and may_share
        self.checkpoint = Checkpoint(position, len(self._times) - 1 if is_kept else None)
        self._state = {} if is_kept else state()

    def step(self, step: Step) -> None:
        self._log.add(step)
        if len(self._log) >= BLOCK_STEPS:
            self._tables.append(self._log.take()[1])

    def snapshot(self, snapshot: Snapshot) -> None:
        if not self._times:
            self._variables.update(variables_of(snapshot))
        self._times.append(snapshot.t)
        for path, array in arrays_of(snapshot).items():
            snapshots = self._arrays.setdefault(path, [])
            assert isinstance(snapshots, list)  # They are stacked only once the run is over.
            keep = np.asarray if self._owns_fields and path in snapshot.fields else np.array
            snapshots.append(keep(array, self._variables[path].dtype))

    @property
    def t(self) -> np.ndarray:
        return np.array(self._times, float)

    def read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray:
        values = self._arrays[path] = np.asarray(self._arrays[path])
        return values[(slice(snapshots.start, snapshots.stop, snapshots.step), *region)]

    def read_checkpoint(self, name: str, region: Region) -> np.ndarray:
        assert self.checkpoint
        if (index := self.checkpoint.snapshot) is not None:
            return self.read(name, range(index, index + 1), region)[0]
        return self._state[name][region]

    def tables(self) -> Iterator[StepTable]:
        if self._log:
            self._tables.append(self._log.take()[1])
        return iter(self._tables)

    def timeline(self) -> StepTable:
        return self._timeline or self._log.timeline()
