"""A one-step scheme whose step is one list of operations, compiled once."""

import functools
from abc import abstractmethod

import numpy as np

from sweepers.kernels.backend import Array, Work
from sweepers.kernels.ops import Map, Op
from sweepers.problems import Clock, Equations, Times, members_of
from sweepers.reuse import all_finite, built_once, finite_members, summing
from sweepers.steppers.series import MOST_SERIES_VALUES, SERIES_STEPS, Series
from sweepers.steppers.stepper import Stepper
from sweepers.team import Team


class ListedStepper(Stepper):
    """Runs the operations that a subclass lists for a step.

    `evaluated` are the stages whose explicit terms a step needs.
    """

    _solves_per_step = 0

    def __init__(
        self, problem: Equations, team: Team, points: np.ndarray, evaluated: range
    ) -> None:
        super().__init__(problem, team, points)
        self._evaluated, self._dt = evaluated, 0.0
        self._t: Times = 0.0
        self._reads_times = not problem.is_autonomous
        self._clock = Clock(problem, 1 + len(points))
        """It holds dt and then the stages' times."""
        self._steps: dict[bool, Work] = {}
        self._series: dict[bool, Series] = {}

    @abstractmethod
    def _listed(self, is_attempt: bool) -> list[Op]:
        """A step's operations, which leave its end in `_end` if it is an attempt."""

    def _step_size_changed(self) -> None:
        """Queue the renewal of what depends on dt."""

    def advance(self, t: Times, dt: float) -> None:
        self._step(t, dt, False)

    def advance_many(self, times: np.ndarray, dt: float, added: Array | None = None) -> None:
        if len(times) != SERIES_STEPS or not self.makes_series():
            super().advance_many(times, dt, added)
            return
        if dt != self._dt:
            self._prepare(times[0], dt)
        if (is_forced := added is not None) not in self._series:
            clock = self._clock.numbers if self._reads_times else None
            series = Series(self.backend, self._work(False), self._start, clock, is_forced)
            self._series[is_forced] = series
        clocks = np.full((SERIES_STEPS, 1 + len(self.points), times.shape[1]), dt)
        clocks[:, 1:] = (dt * self.points)[:, None] + times[:, None]
        self._series[is_forced](clocks, added)
        self._count(SERIES_STEPS)

    @built_once
    def makes_series(self) -> bool:
        is_small = self._start.size <= MOST_SERIES_VALUES and self.team.size == 1
        has_only_times = self._clock.numbers.shape[1] == 1
        if not (self.backend.on_gpu and is_small and has_only_times):
            return False
        return all(op.is_replayable for op in self._listed(False))

    def attempt(self, t: Times, dt: float) -> None:
        self._step(t, dt, True)

    def end_value(self) -> Array:
        return self._end[0]

    def release(self) -> None:
        self._steps.clear()
        self._series.clear()

    def _step(self, t: Times, dt: float, is_attempt: bool) -> None:
        self._prepare(t, dt)
        self._work(is_attempt)()
        self._count(1)

    def _prepare(self, t: Times, dt: float) -> None:
        self._t = t
        if dt != self._dt or self._reads_times:
            self._clock.set_step(t, dt, self.points)
        if dt != self._dt:
            self._dt = dt
            self._step_size_changed()

    def _work(self, is_attempt: bool) -> Work:
        if is_attempt not in self._steps:
            self._steps[is_attempt] = self.backend.compile(self._listed(is_attempt))
        return self._steps[is_attempt]

    def _count(self, steps: int) -> None:
        self.evaluations += steps * len(self._evaluated)
        self.solves += steps * self._solves_per_step

    @functools.cached_property
    def _end(self) -> Array:
        return self.backend.xp.zeros_like(self._start)

    def is_finite(self, of_end: bool = False) -> bool:
        sums, work = self._sums(of_end)
        work()
        return all_finite(sums, self.team)

    def finite_members(self, of_end: bool = False) -> np.ndarray:
        sums, work = self._sums(of_end)
        work()
        return finite_members(sums, self.team)

    @built_once
    def _sums(self, of_end: bool) -> tuple[Map, Work]:
        sums = summing(self._end if of_end else self._start, members_of(self.problem))
        return sums, self.backend.compile([sums])
