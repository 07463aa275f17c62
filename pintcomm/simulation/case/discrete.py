"""A case's equations on one rank's device."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pintcomm.controller.ranks import Ranks
from pintcomm.controller.schedule import Interval
from pintcomm.equations.cautions import Cautions
from pintcomm.equations.observation import CaseObserver
from pintcomm.equations.problem import DiscreteEquations, DiscreteSystem
from pintcomm.equations.system import System
from pintcomm.records import Event, Fields, Step
from pintcomm.settings import Case
from pintcomm.simulation.advice import split_advice
from pintcomm.simulation.case.amplification import amplification_warning
from pintcomm.simulation.case.sources import SourceWatch
from pintcomm.simulation.case.start import round_off_rows
from pintcomm.simulation.case.tuning import note_compiled, repays_compiling
from pintcomm.simulation.methods import precision_of
from pintcomm.simulation.models import Batched, Demands, Discretisation
from pintcomm.space.space import Space
from pintcomm.space.spectrum import shell_wavenumbers
from pintcomm.space.transfer import ModeTransfer
from sweepers.kernels.backend import Array, Backend

_STRIDE_POINTS = {False: 1 << 22, True: 1 << 28}
"""On a CPU and a GPU: the points stepped between two checks, about half a second's worth."""


class DiscreteCase(Discretisation):
    """A case's equations on the grid of each level."""

    compiles = True

    def __init__(
        self, case: Case, system: System, ranks: Ranks, backend: Backend, demands: Demands
    ) -> None:
        method, grid = demands.method, system.grid
        self._time, self._system, self._is_leader = case.time, system, ranks.world.Get_rank() == 0
        self._space = Space(
            grid,
            system.needs_complex_grid,
            precision_of(method),
            backend,
            ranks.space,
            backend.on_gpu and repays_compiling(case, system, method, ranks.layout),
            ranks.world,
            members=system.members,
        )
        if self._space.path.name == "fused":
            note_compiled(case, method, ranks.layout)
        spaces = [self._space]
        for factor in method.coarsen:
            spaces.append(spaces[-1].like(spaces[-1].grid.coarsened(factor)))
        finest = self._make_problems(spaces)
        self.transfers = [ModeTransfer(*pair) for pair in pairwise(spaces)]
        self._spaces, self._kind = spaces, type(finest)
        self._batches = {1: Batched(self.problems, self.transfers)}
        self.reader = self._observer = observer = CaseObserver(finest, case.output.fields)
        self._observer.check_exact(case.time.end)
        self.cfl_rate = self._observer.cfl_rate if case.time.cfl else None
        path = self._space.path
        self.transforms = (path.name, path.reason or "the tuned path serves this grid and device")
        self.advice = split_advice(system)
        # By the largest share of an ensemble, since all shares must pause at the same steps.
        points = math.prod(grid.shape) * math.ceil((case.members or 1) / ranks.layout.members)
        self.stride = min(16, max(1, _STRIDE_POINTS[backend.on_gpu] // points))

        self.coordinates = {"xyz"[axis]: grid.axes[axis].coordinates() for axis in self._space.axes}
        self.wavenumbers = shell_wavenumbers(grid)
        self.region = self._space.region
        self.dtypes = {field.name: self._observer.dtype_of(field) for field in system.fields}
        self.split = system.split_as_text()
        amplifies = amplification_warning(finest, demands, case.time)
        self._cautions = Cautions(finest, self._observer)
        self._start = functools.cache(functools.partial(observer.initial_fields, case.time.start))
        cautions = self._early_cautions()
        self.warnings = [*system.warnings, *cautions, *([amplifies] if amplifies else [])]
        if case.method.precision == "single" and (system.walls_move or not system.is_autonomous):
            self.warnings += SourceWatch(system, case.time, np.ones(1)).rounded_times()

    def _early_cautions(self) -> list[str]:
        return self._cautions.at_start(self._time.start, self._start)

    @abstractmethod
    def _make_problems(self, spaces: list[Space]) -> DiscreteEquations:
        """Fill `problems`, and give the finest."""

    def batched(self, slices: int) -> Batched | None:
        if slices not in self._batches:
            spaces = [space.batched(slices) for space in self._spaces]
            problems: list[Any] = [self._kind(self._system, space) for space in spaces]
            transfers = [ModeTransfer(*pair) for pair in pairwise(spaces)]
            self._batches[slices] = Batched(problems, transfers)
        return self._batches[slices]

    def plan_steps(self, made: int, steps: Sequence[Interval]) -> None:
        self._system.calendar.plan(made, steps)

    def watched(
        self, events: Iterator[Event], points: np.ndarray, warn: Callable[[str], None]
    ) -> Iterator[Event]:
        def watching() -> Iterator[Event]:
            watch = SourceWatch(self._system, self._time, points)
            for event in events:
                if isinstance(event, Step) and (warning := watch.missed_in(event)):
                    warn(warning)
                yield event

        return watching() if self._time.tolerance and self._is_leader else events

    def error(self, t: float, state: Array) -> float | None:
        return self._observer.error(t, state)

    def warnings_at_end(self, t: float, state: Array) -> list[str]:
        return self._cautions.at_end(t, state)


class SymbolCase(DiscreteCase):
    """A case whose implicit part is local to each mode."""

    def _make_problems(self, spaces: list[Space]) -> DiscreteEquations:
        self.problems = problems = [DiscreteSystem(self._system, space) for space in spaces]
        return problems[0]

    def fill(self, state: Array, fields: Fields | None) -> None:
        time = self._time
        given = self._start() if fields is None else fields
        self._start.cache_clear()
        self._observer.fill(state, given)
        if time.tolerance and fields is None:
            kept = self._observer.host_fields(state)
            for row, member in round_off_rows(self._system, self._space, time.start, given, kept):
                state[row].reshape(self._space.members, -1)[member] = 0
