"""Spectral deferred corrections (SDC) as the controller's `Integrator`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import DIVERGED, Attempt, Counts, Workload
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.iteration import Outcome, Stopping, iterate
from pintcomm.controller.sdc.levels import COARSEST_SWEEPS, Levels
from pintcomm.controller.sdc.lookahead import Lookahead
from pintcomm.controller.sdc.pipeline import Pipeline, Verdict
from sweepers.kernels.backend import Array

_ROUGH_SWEEPS = 6


class SdcIntegrator:
    """Sweeps each step of a block on its own time rank, until `stopping` is met."""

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
        xp, overlaps = self.backend.xp, ranks.team.size == 1
        self._pipeline = Pipeline(ranks.time, ranks.timeline, xp, self.state, overlaps)
        self._alone = Pipeline(Alone(), ranks.timeline, xp, self.state)

    def warm_up(self, step: Interval, dense: bool) -> None:
        fine, stopping = self._fine, self._stopping
        if self._plain_sweeps:
            self.advance([step])
        if self._lookahead:
            self._lookahead.warm_up(step)
        if dense or not self._plain_sweeps:
            count = len(fine.scheme.implicit) + 1  # enough sweeps to meet every kernel
            sweeps = stopping.sweeps and count
            brief = replace(stopping, sweeps=sweeps, max_sweeps=count, residual=-1)
            iterate(self.levels, self._alone, step, brief)
            fine.end_value()
        if dense:
            fine.value_at(0.5)
        if self._tolerance:
            fine.error(self._tolerance)

    def attempt(self, block: Sequence[Interval]) -> Attempt:
        self._pipeline.begin(len(block))
        step = block[self._pipeline.position]
        outcome = iterate(self.levels, self._pipeline, step, self._stopping)
        error = 0.0 if outcome.verdict == Verdict.CONVERGED else math.nan
        if self._lookahead and not error:
            self._lookahead.note(tuple(outcome.residuals))
        if self._tolerance and not error:
            error = self._fine.error(self._tolerance)
            if self._stopping.sweeps:  # the estimate sees the collocation error, not the sweeps'
                error = max(error, outcome.residuals[-1] / self._tolerance)
        return Attempt(error, outcome.sweeps, tuple(outcome.residuals), self._failure(outcome))

    def _failure(self, outcome: Outcome) -> str | None:
        if not outcome.is_finite:
            return DIVERGED.failure
        if outcome.verdict == Verdict.CONVERGED:
            return None
        return (
            f"did not converge in method.max_sweeps = {self._stopping.max_sweeps} sweeps: its "
            f"residual is {outcome.residuals[-1]:.3g}, and {self._stopping.residual:.3g} is "
            "asked for"
        )

    def advance(self, steps: Sequence[Interval]) -> list[Attempt]:
        if self._lookahead:
            return self._lookahead.advance(steps)
        for step in steps:
            self._fine.advance(step.t, step.dt, self._plain_sweeps)
        attempt = Attempt(sweeps=self._plain_sweeps) if self._fine.is_finite() else DIVERGED
        return [attempt] * len(steps)

    def value_at(self, theta: float | None) -> Array:
        return self._fine.end_value() if theta is None else self._fine.value_at(theta)

    def rough_step(self, step: Interval) -> None:
        if self._plain_sweeps:
            self._fine.advance(step.t, step.dt, self._plain_sweeps)
            return
        brief = replace(self._stopping, max_sweeps=_ROUGH_SWEEPS, residual=self._fine.epsilon)
        iterate(self.levels, self._alone, step, brief)
        self.state[...] = self._fine.end_value()

    def tidy(self) -> None:
        self._fine.tidy()

    def counts(self) -> Counts:
        sweepers = self.levels.sweepers
        return Counts(sum(s.evaluations for s in sweepers), sum(s.solves for s in sweepers))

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
