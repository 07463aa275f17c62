"""Sweeping a time rank's steps until they have converged, in step with its neighbours.

A rank holds a row of `Levels`, in the order of their steps. Between two of its own steps the same
values pass, at the same point of an iteration, as between two ranks.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.levels import Levels, correct, predict
from pintcomm.controller.sdc.pipeline import Pipeline, Verdict
from pintcomm.controller.sdc.stopping import Outcome, Stopping
from sweepers.sweeper import Residual


def iterate_alone(levels: Levels, alone: Pipeline, step: Interval, stopping: Stopping) -> Outcome:
    """Sweep a step that has no neighbours, from the value that the finest level holds."""
    levels.begin(step.t, step.dt)
    if stopping.sweeps is None:
        return iterate([levels], alone, stopping, with_changes=False)[0]
    if stopping.predicts:
        levels.predict(alone)
    fine, residuals = levels.finest, []
    for sweep in range(stopping.sweeps):
        if sweep and levels.has_coarse:
            levels.correct(alone)
        fine.sweep()
        if stopping.records or sweep == stopping.sweeps - 1:
            residuals.append(fine.residual().relative)
    is_finite = math.isfinite(residuals[-1])
    verdict = Verdict.CONVERGED if is_finite else Verdict.FAILED
    return Outcome(verdict, stopping.sweeps, residuals, is_finite=is_finite)


@dataclass
class _Step:
    """A step that still iterates."""

    sweeps_left: int
    may_restart: bool
    outcome: Outcome = field(default_factory=Outcome)

    def judge(
        self, residual: Residual, predecessor: Verdict, was_listening: bool, stopping: Stopping
    ) -> bool:
        """Note a sweep and its verdict, and give whether the step is to start again."""
        outcome = self.outcome
        outcome.sweeps += 1
        outcome.residuals.append(residual.relative)
        outcome.is_finite = math.isfinite(residual.relative)
        # Only sweeps on the final start value count against the limit.
        self.sweeps_left -= not was_listening
        if predecessor != Verdict.CONVERGED:
            outcome.verdict = predecessor
            return False
        outcome.verdict = stopping.verdict(outcome, residual, self.sweeps_left)
        if outcome.verdict != Verdict.FAILED or not self.may_restart or stopping.is_spent(outcome):
            return False
        # Poor early start values may be to blame: try as a single rank would.
        outcome.verdict = Verdict.ITERATING
        self.may_restart, self.sweeps_left = False, stopping.max_sweeps
        return True


def iterate(
    row: Sequence[Levels], pipeline: Pipeline, stopping: Stopping, with_changes: bool
) -> list[Outcome]:
    """Iterate on steps that have just begun, until each has converged or failed."""
    positions = range(pipeline.first, pipeline.first + sum(len(levels.live) for levels in row))
    steps = deque(_Step(stopping.max_sweeps, may_restart=position > 0) for position in positions)
    outcomes, live = [step.outcome for step in steps], deque(row)
    if stopping.predicts:
        predict(row, pipeline)
    for levels in row if with_changes else ():
        fine = levels.finest
        levels.changes.reset(fine.end_value() if stopping.predicts else fine.values[0])
    if stopping.iterations == 0:
        return _as_predicted(row)
    while True:
        is_listening = pipeline.start_may_change
        residuals = _sweep(live, pipeline, with_changes)
        if with_changes:
            changes = (change for levels in live for change in levels.changes.read(levels.live))
            for step, change in zip(steps, changes, strict=True):
                step.outcome.changes.append(change)
        if is_listening:
            pipeline.receive_verdict()
        verdict = pipeline.predecessor
        for step, residual in zip(list(steps), residuals, strict=True):
            # Steps finish in order, so one that finishes or starts again is the first live one.
            if step.judge(residual, verdict, is_listening, stopping):
                _restart(live, with_changes)
            verdict, is_listening = step.outcome.verdict, True
            if verdict != Verdict.ITERATING:
                steps.popleft()
                live[0].retire()
                if not live[0].live:
                    live.popleft()
        if pipeline.has_successor:
            pipeline.send_verdict(verdict)
        if not live:
            pipeline.finish()
            return outcomes
        if live[0].has_coarse:
            correct(live, pipeline)


def _restart(live: deque[Levels], with_changes: bool) -> None:
    holder = live[0].restart()
    if holder is not live[0]:
        if not live[0].live:
            live.popleft()
        live.appendleft(holder)
    if with_changes:
        holder.changes.reset(holder.finest.values[0])


def _as_predicted(row: Sequence[Levels]) -> list[Outcome]:
    outcomes = []
    for levels in row:
        levels.changes.queue()
        for is_finite in map(math.isfinite, levels.changes.read(levels.live)):
            verdict = Verdict.CONVERGED if is_finite else Verdict.FAILED
            outcomes.append(Outcome(verdict, is_finite=is_finite))
            levels.retire()
    return outcomes


def _sweep(row: Sequence[Levels], pipeline: Pipeline, with_changes: bool) -> list[Residual]:
    """The end value leaves before the new right-hand sides are evaluated, and so overlaps them."""
    first, last = row[0], row[-1]
    talks = pipeline.start_may_change or pipeline.has_successor
    if not talks and first is last and first.capacity == 1:
        residuals = [first.finest.sweep_and_measure()]
        if with_changes:
            first.changes.queue()
        return residuals
    if pipeline.start_may_change:
        pipeline.expect()
    for levels in row:
        levels.finest.sweep()
    start = None
    if talks:
        end = last.end() if pipeline.has_successor else None
        start = pipeline.pass_values(end, meanwhile=last.finest.evaluate)
    residuals = []
    # From the last, since a new start may change the end that a step passes on.
    for index in reversed(range(len(row))):
        row[index].take_starts(row[index - 1].end() if index else start)
        if with_changes:
            row[index].changes.queue()
        residuals[:0] = row[index].residuals()
    return residuals
