"""Where a run stands, and the events that tell of it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from pintcomm.controller.blocks import BlockIntegrator, count_sweeps, unseen_steps
from pintcomm.controller.members import Members
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import Attempt, Counts, Integrator, StateReader
from pintcomm.controller.schedule import FixedSteps, Interval, make_schedule
from pintcomm.controller.snapshot_times import SnapshotTimes
from pintcomm.records import (
    Activity,
    Event,
    Fields,
    Numbers,
    Pause,
    Position,
    Snapshot,
    Step,
    UnseenSteps,
)
from pintcomm.settings import Time
from sweepers.kernels.backend import Array


@dataclass
class RunTally:
    """What has been done since the first step."""

    bytes_before: Counter[str]
    """What this rank had sent before that step."""
    not_counted: Counts
    """The integrator's work before that step, and in trials that are no part of the run."""
    steps: int = 0
    sweeps: int = 0
    own_sweeps: int = 0
    """The sweeps that this rank has made, in rejected steps too."""
    rejected: int = 0
    seconds: float = 0.0
    iterations: int | None = None
    """The sum over the blocks that were kept, if the method iterates on blocks."""


@dataclass
class Reporter:
    """The part of the `Controller` that counts accepted steps, and reports them as events.

    Between blocks, `state` is the same on all time ranks.
    """

    integrator: Integrator | BlockIntegrator
    ranks: Ranks
    time: Time
    every: float | None
    reader: StateReader
    _: KW_ONLY
    members: Members = field(default_factory=Members)
    completed: Callable[[float, Array], Array] = lambda t, state: state
    """Gives a state as a checkpoint keeps it, with all its fields of one time."""

    def __post_init__(self) -> None:
        self.state, self._with_fields = self.integrator.state, False

    def _restart(self, position: Position | None) -> None:
        epsilon = float(np.finfo(self.state.dtype).eps)
        self.schedule = make_schedule(self.time, position, self.integrator.error_order, epsilon)
        self._snapshots = SnapshotTimes(self.time, self.every, self.schedule.position.t)
        self.tally = RunTally(self.ranks.bytes_sent(), self.integrator.counts())
        self.shown, self.block_end = self.state, -math.inf
        """The state at the schedule's position, and the time up to which steps have been made."""

    def leave_block(self) -> bool:
        """At a pause inside a block, give up its later steps and its events. Say if that was so."""
        if is_inside := self.shown is not self.state:
            self.state[...] = self.shown
            self.shown, self.block_end = self.state, -math.inf
        return is_inside

    def present(self) -> Snapshot:
        """Give a snapshot of the state at a pause."""
        return self.reader.snapshot(self.schedule.position.t, self.shown)

    def present_fields(self) -> Fields:
        """Give the state at a pause, for a checkpoint."""
        return self.fields_of(self.schedule.position.t, self.shown)

    def fields_of(self, t: float, state: Array) -> Fields:
        return self.reader.host_fields(self.completed(t, state))

    def counts(self) -> Counts:
        """Give this rank's work on the run's steps, the rejected ones included."""
        return self.integrator.counts().since(self.tally.not_counted)

    def _accept(
        self,
        step: Interval,
        attempt: Attempt,
        scalars: Numbers,
        activity: tuple[Activity, ...],
        end: Array | None,
        changes: tuple[float, ...] | None = None,
        earlier: UnseenSteps | None = None,
    ) -> Iterator[Event]:
        index, (_, sweeps, residuals, _) = self._count(step, attempt), attempt
        fields = self.reader.fields(step.end, end) if self._with_fields else {}
        yield Step(
            index, step.end, step.dt, sweeps, residuals, scalars, activity, fields, changes, earlier
        )
        if self._snapshots.falls_by(step):
            yield self._snapshot(self._snapshots.take(), end)

    def _count(self, step: Interval, attempt: Attempt) -> int:
        """Move the schedule past an accepted step, and give the step's number."""
        self.schedule.accept(step, attempt.error)
        self.tally.steps += 1
        self.tally.sweeps += attempt.sweeps
        return self.schedule.position.steps

    def _count_all(self, steps: Sequence[Interval], attempts: Sequence[Attempt]) -> UnseenSteps:
        """Move the schedule past many fixed steps at once."""
        assert isinstance(self.schedule, FixedSteps)
        self.schedule.accept_all(steps)
        self.tally.steps += len(steps)
        self.tally.sweeps += count_sweeps(attempts)
        return unseen_steps(steps, attempts)

    def _scalars(self, t: float, state: Array) -> Numbers:
        return (
            self.members.numbers(self.reader.scalars(t, state)) if self.reader.has_scalars else {}
        )

    def _snapshot(self, t: float, state: Array) -> Snapshot:
        began = self.ranks.timeline.now()
        snapshot = self.reader.snapshot(t, state)
        self.tally.seconds -= self.ranks.timeline.now() - began  # output is not stepping
        return snapshot

    def _pause(self) -> Pause:
        return Pause(self.schedule.position, self.present_fields, self.shown is not self.state)
