"""Sweeping one step until it has converged, in step with its neighbours."""

import math
from dataclasses import dataclass, field

from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.levels import Levels
from pintcomm.controller.sdc.pipeline import Pipeline, Verdict
from sweepers.sweeper import Residual, Sweeper


@dataclass(frozen=True)
class Stopping:
    """A step makes exactly `sweeps` if given, or else up to `max_sweeps` to reach `residual`."""

    sweeps: int | None
    residual: float
    max_sweeps: int
    predicts: bool
    records: bool = False
    """Whether a fixed number of sweeps measures the residual after each, and not just the last."""


@dataclass
class Outcome:
    verdict: Verdict
    sweeps: int
    residuals: list[float] = field(default_factory=list)
    is_finite: bool = True


def iterate(levels: Levels, pipeline: Pipeline, step: Interval, stopping: Stopping) -> Outcome:
    """Sweep a step from the block's start value, which the finest level holds."""
    levels.begin(step.t, step.dt)
    if stopping.predicts:
        levels.predict(pipeline)
    if stopping.sweeps is None:
        return _until_converged(levels, pipeline, step, stopping)
    fine, residuals = levels.finest, []
    for sweep in range(stopping.sweeps):
        if sweep and levels.has_coarse:
            levels.correct(pipeline)
        fine.sweep()
        if stopping.records or sweep == stopping.sweeps - 1:
            residuals.append(fine.residual().relative)
    is_finite = math.isfinite(residuals[-1])
    verdict = Verdict.CONVERGED if is_finite else Verdict.FAILED
    return Outcome(verdict, stopping.sweeps, residuals, is_finite)


def _until_converged(
    levels: Levels, pipeline: Pipeline, step: Interval, stopping: Stopping
) -> Outcome:
    fine, residuals = levels.finest, [math.inf]
    may_restart = pipeline.start_may_change
    sweeps_left = stopping.max_sweeps
    while True:
        is_listening = pipeline.start_may_change
        residual = _sweep(fine, pipeline)
        if is_listening:
            pipeline.receive_verdict()
        else:
            sweeps_left -= 1  # only sweeps on the final start value count against the limit
        verdict = _judge(residual, residuals[-1], pipeline.predecessor, stopping, sweeps_left)
        residuals.append(residual.relative)
        if verdict == Verdict.FAILED and may_restart and pipeline.predecessor == Verdict.CONVERGED:
            # Poor early start values may be to blame: try as a single rank would.
            levels.begin(step.t, step.dt)
            verdict, may_restart, sweeps_left = Verdict.ITERATING, False, stopping.max_sweeps
        if pipeline.has_successor:
            pipeline.send_verdict(verdict)
        if verdict != Verdict.ITERATING:
            pipeline.finish()
            return Outcome(verdict, len(residuals) - 1, residuals[1:], math.isfinite(residuals[-1]))
        if levels.has_coarse:
            levels.correct(pipeline)


def _sweep(fine: Sweeper, pipeline: Pipeline) -> Residual:
    """The end value leaves before the new right-hand sides are evaluated, and so overlaps them."""
    if not (pipeline.start_may_change or pipeline.has_successor):
        return fine.sweep_and_measure()
    if pipeline.start_may_change:
        pipeline.expect()
    fine.sweep()
    end = fine.end_value() if pipeline.has_successor else None
    if (start := pipeline.pass_values(end, meanwhile=fine.evaluate)) is not None:
        fine.values[0] = start
        fine.changed(start=True, nodes=False)
    return fine.residual()


def has_converged(residual: Residual, previous: float, goal: float) -> bool:
    """Whether the residual has reached its goal, or has stalled at round-off."""
    has_stalled = residual.is_round_off and residual.relative >= 0.9 * previous
    return residual.relative <= goal or has_stalled


def _judge(
    residual: Residual, previous: float, predecessor: Verdict, stopping: Stopping, sweeps_left: int
) -> Verdict:
    if predecessor != Verdict.CONVERGED:
        return predecessor
    if has_converged(residual, previous, stopping.residual):
        return Verdict.CONVERGED
    return Verdict.ITERATING if sweeps_left and math.isfinite(residual.relative) else Verdict.FAILED
