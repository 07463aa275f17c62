"""Spectral deferred corrections (SDC) as the controller's `Integrator`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import DIVERGED, Attempt, Counts, Workload
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.iteration import iterate_alone
from pintcomm.controller.sdc.levels import COARSEST_SWEEPS, Levels
from pintcomm.controller.sdc.lookahead import Lookahead
from pintcomm.controller.sdc.pipeline import Pipeline
from pintcomm.controller.sdc.stopping import Stopping
from sweepers.kernels.backend import Array

_ROUGH_SWEEPS = 6


class SdcIntegrator:
    """Sweeps one step at a time, until `stopping` is met. `PfasstIntegrator` makes blocks."""

    def __init__(
        self,
        levels: Levels,
        ranks: Ranks,
        stopping: Stopping,
        tolerance: float | None,
        lookahead: Lookahead | None = None,
    ) -> None:
        self.levels, self._stopping, self._tolerance = levels, stopping, tolerance
        self._fine = fine = levels.finest
        self.backend, self.team, self.state = fine.backend, fine.team, fine.values[0]
        self.points, self.error_order = fine.rule.points, len(fine.rule.nodes)
        measures = levels.has_coarse or tolerance or stopping.records
        self._plain_sweeps = 0 if measures else stopping.sweeps or 0
        self._lookahead = lookahead
        self.is_plain = bool(self._plain_sweeps or lookahead)
        self._alone = Pipeline(Alone(), ranks.timeline, self.backend.xp, self.state)

    def brief(self) -> Stopping:
        """Give a rule that stops after enough sweeps to meet every kernel."""
        count = len(self._fine.scheme.implicit) + 1
        stopping = self._stopping
        if stopping.sweeps:
            return replace(stopping, sweeps=count)
        return Stopping(None, -1, count, stopping.predicts, iterations=count + 1)

    def warm_up(self, step: Interval, dense: bool) -> None:
        fine = self._fine
        if self._plain_sweeps:
            self.advance([step])
        if self._lookahead:
            self._lookahead.warm_up(step)
        if dense or not self._plain_sweeps:
            iterate_alone(self.levels, self._alone, step, self.brief())
            fine.end_value()
        if dense:
            fine.value_at(0.5)
        if self._tolerance:
            fine.error(self._tolerance)

    def attempt(self, block: Sequence[Interval]) -> Attempt:
        stopping, tolerance = self._stopping, self._tolerance
        attempt = stopping.attempt(iterate_alone(self.levels, self._alone, block[0], stopping))
        if self._lookahead and not attempt.error:
            self._lookahead.note(attempt.residuals)
        if tolerance and not attempt.error:
            return stopping.with_estimate(attempt, self._fine.error(tolerance), tolerance)
        return attempt

    def advance(self, steps: Sequence[Interval]) -> list[Attempt]:
        if self._lookahead:
            return self._lookahead.advance(steps)
        for step in steps:
            self._fine.advance(step.t, step.dt, self._plain_sweeps)
        attempt = Attempt(sweeps=self._plain_sweeps) if self._fine.is_finite() else DIVERGED
        return [attempt] * len(steps)

    def residuals_by_member(self, step: Interval) -> np.ndarray:
        """Sweep a step from `state` once more, and give each member's last residual."""
        residuals = self.attempt([step]).residuals
        several = self._fine.member_residuals
        return np.array(residuals[-1:]) if several is None else several

    def value_at(self, theta: float | None) -> Array:
        return self._fine.end_value() if theta is None else self._fine.value_at(theta)

    def rough_step(self, step: Interval) -> None:
        if self._plain_sweeps:
            self._fine.advance(step.t, step.dt, self._plain_sweeps)
            return
        brief = replace(self._stopping, max_sweeps=_ROUGH_SWEEPS, residual=self._fine.epsilon)
        iterate_alone(self.levels, self._alone, step, brief)
        self.state[...] = self._fine.end_value()

    def tidy(self) -> None:
        self._fine.tidy()

    def counts(self) -> Counts:
        return self.levels.counts()

    def workload(self, step: Interval, in_pipeline: bool) -> Workload:
        if self._plain_sweeps:
            return Workload(lambda: self.rough_step(step))
        levels, fine, stopping = self.levels, self._fine, self._stopping
        coarsest = levels.sweepers[-1]

        def sweep() -> None:
            if stopping.sweeps and not stopping.records:
                fine.sweep()
            elif in_pipeline or stopping.sweeps:  # where the two are not one graph
                fine.sweep()
                fine.residual()
            else:
                fine.sweep_and_measure()

        def first() -> None:
            # A new step size has a price of its own.
            levels.begin(step.t, step.dt / 2 if self._tolerance and fine.dt == step.dt else step.dt)
            if stopping.predicts:
                levels.predict(self._alone)
            sweep()
            if self._tolerance:
                fine.error(self._tolerance)

        def further() -> None:
            if levels.has_coarse:
                levels.correct(self._alone)
            sweep()

        def turn() -> None:
            for _ in range(COARSEST_SWEEPS * levels.has_coarse):
                coarsest.sweep()

        coarse_bytes = levels.has_coarse * coarsest.values[0].nbytes
        return Workload(first, further, turn, coarse_bytes, stopping.predicts)
