"""One integrator's steps on one grid, from several start values at once."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pintcomm.controller.roles import Attempt, Counts
from pintcomm.controller.sdc.pipeline import Verdict
from pintcomm.controller.sdc.stopping import Outcome, Stopping
from sweepers.kernels.backend import Array
from sweepers.problems import Times, slices_of
from sweepers.steppers.series import SERIES_STEPS
from sweepers.steppers.stepper import Stepper
from sweepers.sweeper import Residual, Sweeper


class Propagator(ABC):
    """Holds up to `slices` states, each with its own time, and moves them on together."""

    points: np.ndarray
    """The times at which a step evaluates the equations, as shares of its length."""
    usual: Attempt = Attempt()
    """How a step goes, unless `step` says otherwise."""
    tidy_every: int = SERIES_STEPS
    """So many steps lie between two removals of harmful round-off."""

    def __init__(self, worker: Stepper | Sweeper, state: Array, slices: int) -> None:
        self._worker, self._state, self.slices = worker, state, slices
        self._by_slice = state.reshape(len(state), slices, -1).swapaxes(0, 1)
        self.values: Array = self._by_slice
        """The states that were loaded, shaped (states, fields, unknowns)."""
        self._untidy = 0
        self._unneeded = Counts()

    def load(self, starts: Array) -> None:
        """Take these states. Spare slices repeat the last, so that they stay as finite as it."""
        self.values = self._by_slice[: len(starts)]
        self._untidy = self.tidy_every  # or short runs would hand round-off on and on
        self.values[...] = starts
        if len(starts) < self.slices:
            self._by_slice[len(starts) :] = starts[-1]

    def step(self, times: np.ndarray, dt: float) -> list[Attempt] | None:
        """Make a step from each state's time. Say how each went, if they may differ."""
        self._tidy_if_due(1)
        before = self._made()
        attempts = self._step(self._padded(times), dt)
        self._discount(before)
        return attempts

    def steps(
        self, times: np.ndarray, dt: float, added: Array | None = None
    ) -> list[list[Attempt] | None]:
        """Make a step for each row of `times`, and list what `step` gives unless it is all None.

        With one slice, `added[j]` is added to the end of step j, and is replaced by that sum.
        """
        attempts = []
        for index, row in enumerate(times):
            attempts.append(self.step(row, dt))
            if added is not None:
                self._state += added[index]
                added[index] = self._state
        return attempts

    def warm_up(self, t: float, dt: float, is_forced: bool) -> None:
        """Compile the steps, and with `is_forced` those with `added`. It spoils the states."""
        self._state[...] = 0
        self.steps(np.full((1, len(self.values)), t), dt)

    def counts(self) -> Counts:
        """Count the work for each state that was loaded."""
        return Counts(*(self.slices * n for n in self._made())).since(self._unneeded)

    @abstractmethod
    def inside(self, t: float, dt: float, theta: float) -> Array:
        """Give the value at t + θ dt in a step from the one state, which may be spoilt."""

    @abstractmethod
    def _step(self, times: Times, dt: float) -> list[Attempt] | None: ...

    def _padded(self, times: np.ndarray) -> Times:
        if self.slices == 1:
            return times.item()
        return times if len(times) == self.slices else _with_last_repeated(times, self.slices)

    def _tidy_if_due(self, upcoming: int) -> None:
        if self._untidy >= self.tidy_every:
            self._worker.tidy()
            self._untidy = 0
        self._untidy += upcoming

    def _made(self) -> Counts:
        return Counts(self._worker.evaluations, self._worker.solves)

    def _discount(self, before: Counts, needed: int | None = None) -> None:
        """Take out of the counts what slices have done since `before` without being needed."""
        if spare := self.slices - (len(self.values) if needed is None else needed):
            made, unneeded = self._made().since(before), self._unneeded
            self._unneeded = Counts(*(n + spare * m for n, m in zip(unneeded, made, strict=True)))


def _with_last_repeated(times: np.ndarray, count: int) -> np.ndarray:
    return times[..., np.minimum(np.arange(count), times.shape[-1] - 1)]


class OneStepPropagator(Propagator):
    """The steps of a Runge-Kutta or exponential method."""

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper, stepper.state, slices_of(stepper.problem))
        self._stepper, self.points = stepper, stepper.points

    def _step(self, times: Times, dt: float) -> None:
        self._stepper.advance(times, dt)

    def steps(
        self, times: np.ndarray, dt: float, added: Array | None = None
    ) -> list[list[Attempt] | None]:
        before, times = self._made(), _with_last_repeated(times, self.slices)
        for first in range(0, len(times), self.tidy_every):
            part = slice(first, first + self.tidy_every)
            self._tidy_if_due(len(times[part]))
            self._stepper.advance_many(times[part], dt, None if added is None else added[part])
        self._discount(before)
        return []

    def warm_up(self, t: float, dt: float, is_forced: bool) -> None:
        super().warm_up(t, dt, is_forced)
        if self.tidy_every == SERIES_STEPS and self._stepper.makes_series():
            xp, shape = self._stepper.backend.xp, (SERIES_STEPS, *self._state.shape)
            added = xp.zeros(shape, self._state.dtype) if is_forced else None
            self.steps(np.full((SERIES_STEPS, 1), t), dt, added)

    def inside(self, t: float, dt: float, theta: float) -> Array:
        self._stepper.advance(t, theta * dt)
        return self._state


class SdcPropagator(Propagator):
    """The steps of SDC on one level. Each slice stops at its own residual, as it would alone."""

    def __init__(self, sweeper: Sweeper, slices: int, stopping: Stopping) -> None:
        super().__init__(sweeper, sweeper.values[0], slices)
        self._sweeper, self._stopping, self.points = sweeper, stopping, sweeper.rule.points
        self.usual = Attempt(sweeps=stopping.sweeps or 0)
        self._ends = sweeper.backend.xp.empty_like(self._by_slice) if slices > 1 else None

    def step(self, times: np.ndarray, dt: float) -> list[Attempt] | None:
        stopping = self._stopping
        if stopping.sweeps and not stopping.records:
            return super().step(times, dt)
        self._tidy_if_due(1)
        attempts = self._sweep_until_done(self._padded(times), dt)
        if self._ends is None:
            self._state[...] = self._sweeper.end_value()
        else:
            self._by_slice[...] = self._ends[len(attempts) - 1]
            self.values[...] = self._ends[: len(attempts)]
        return attempts

    def _step(self, times: Times, dt: float) -> None:
        assert self._stopping.sweeps
        self._sweeper.advance(times, dt, self._stopping.sweeps)

    def inside(self, t: float, dt: float, theta: float) -> Array:
        self._sweep_until_done(t, dt)
        return self._sweeper.value_at(theta)

    def _sweep_until_done(self, times: Times, dt: float) -> list[Attempt]:
        sweeper, stopping = self._sweeper, self._stopping
        outcomes = [Outcome() for _ in range(len(self.values))]
        pending = list(range(len(outcomes)))
        sweeper.begin(times, dt)
        while pending:
            before = self._made()
            if self.slices == 1:
                residuals = [sweeper.sweep_and_measure()]
            else:
                sweeper.sweep()
                residuals = sweeper.residuals()
            for index in pending:
                self._judge(outcomes[index], residuals[index])
            done = [n for n in pending if outcomes[n].verdict != Verdict.ITERATING]
            if self._ends is not None and done:
                ends = sweeper.end_value().reshape(len(self._state), self.slices, -1)
                chosen = sweeper.backend.xp.asarray(np.array(done))
                self._ends[chosen] = ends.swapaxes(0, 1)[chosen]
            self._discount(before, len(pending))
            pending = [n for n in pending if outcomes[n].verdict == Verdict.ITERATING]
        return list(map(stopping.attempt, outcomes))

    def _judge(self, outcome: Outcome, residual: Residual) -> None:
        stopping = self._stopping
        outcome.sweeps += 1
        outcome.residuals.append(residual.relative)
        outcome.is_finite = math.isfinite(residual.relative)
        if not (stopping.sweeps and outcome.is_finite):
            left = stopping.max_sweeps - outcome.sweeps
            outcome.verdict = stopping.verdict(outcome, residual, left)
        elif outcome.sweeps == stopping.sweeps:
            outcome.verdict = Verdict.CONVERGED
