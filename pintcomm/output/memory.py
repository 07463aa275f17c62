"""Recording a run in memory."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pintcomm.output.header import Header, Variable, arrays_of, variables_of
from pintcomm.output.steps import BLOCK_STEPS, StepLog, StepTable
from pintcomm.output.stored import FINISHED, Checkpoint
from pintcomm.records import Fields, Snapshot, Step, Summary
from pintcomm.space.regions import Region


class MemoryRecorder:
    """Keeps this rank's part of a run. When it is complete, `Result(recorder)` reads it."""

    path = None
    status = FINISHED

    def __init__(
        self,
        coordinates: Mapping[str, np.ndarray] | None = None,
        wavenumbers: np.ndarray | None = None,
        case: Mapping[str, Any] | None = None,
    ) -> None:
        self._variables: dict[str, Variable] = {}
        self.header = Header(self._variables, coordinates or {}, wavenumbers, case)
        self.id = uuid.uuid4().hex
        self.summary: Summary | None = None
        self.checkpoint: Checkpoint | None = None
        self._state: Fields = {}
        self._times: list[float] = []
        self._arrays: dict[str, list[np.ndarray] | np.ndarray] = {}
        self._log = StepLog()
        self._tables: list[StepTable] = []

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
            snapshots.append(np.array(array, self._variables[path].dtype))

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
        return self._log.timeline()
