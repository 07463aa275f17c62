"""Taking a run through its blocks of steps: one step of a block to each time rank."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pintcomm.controller.iteration import Outcome, Stopping, iterate
from pintcomm.controller.levels import Levels
from pintcomm.controller.pipeline import Pipeline, Verdict
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.schedule import (
    AdaptiveSteps,
    FixedSteps,
    Interval,
    Schedule,
    SnapshotTimes,
)
from pintcomm.errors import ConvergenceError
from pintcomm.records import Activity, Fields, Pause, Position, Snapshot, Step
from pintcomm.settings import Time
from sweepers.kernels.backend import Array

Event = Step | Snapshot | Pause
_TIDY_EVERY = 16
_FIRST_STEP = 1e-4
"""As a share of the run, where adaptive steps are given no first guess."""


class Observer(Protocol):
    """Turns the sweeper's states into what users see."""

    has_scalars: bool

    def scalars(self, t: float, state: Array) -> dict[str, float | complex]: ...
    def fields(self, state: Array) -> dict[str, Array]: ...
    def host_fields(self, state: Array) -> Fields: ...
    def snapshot(self, t: float, state: Array) -> Snapshot: ...


class Faults(Protocol):
    """What went wrong in a user's functions, which then gave NaN and did not raise."""

    def take(self) -> Any:
        """A picklable account of this rank's fault since the last call, or None."""

    def explain(self, faults: list[Any]) -> str | None:
        """Raise a fault that must end the run. Else say what made the step fail, if known."""


class _Report(NamedTuple):
    outcome: Outcome | None
    error: float
    """Over what the tolerance allows; NaN if the step failed."""
    scalars: dict[str, float | complex]
    fault: Any
    activity: Activity


@dataclass
class Tally:
    steps: int = 0
    sweeps: int = 0
    rejected: int = 0
    seconds: float = 0.0


@dataclass
class Controller:
    """The finest level's `values[0]` is the state, and the same on all time ranks between blocks."""

    levels: Levels
    ranks: Ranks
    stopping: Stopping
    time: Time
    every: float | None
    observer: Observer
    faults: Faults | None = None
    stride: int = 1
    """How many steps of fixed sweeps may be queued before one check that they stayed finite."""

    def __post_init__(self) -> None:
        self._fine = self.levels.finest
        self.state = self._fine.values[0]
        xp = self._fine.backend.xp
        self._pipeline = Pipeline(self.ranks.time, self.ranks.timeline, xp, self.state)
        self._spare = xp.zeros_like(self.state)
        self._is_plain = bool(self.stopping.sweeps) and not (
            self.levels.has_coarse or self.time.tolerance
        )
        self.tally = Tally()

    def prepare(self) -> None:
        """Compile before the clock runs. On a GPU, two throw-away steps also capture the graph."""
        for sweeper in self.levels.sweepers:
            sweeper.prepare(
                self.stopping.sweeps, whole_steps=self._is_plain, levels=self.levels.has_coarse
            )
        if self._is_plain and self._fine.backend.on_gpu and self.faults is None:
            for _ in range(2):
                self._fine.advance(self.time.start, self.time.dt or 0.0, self.stopping.sweeps or 0)

    def events(self, resume: Position | None, with_fields: bool) -> Iterator[Event]:
        """The same on all ranks. The caller has filled `state`."""
        time, timeline = self.time, self.ranks.timeline
        first = Position(time.start, 0, time.dt or _FIRST_STEP * (time.end - time.start))
        self._with_fields, self.tally = with_fields, Tally()
        self._snapshots = SnapshotTimes(time, self.every, (resume or first).t)
        self.schedule: Schedule = (
            AdaptiveSteps(time, resume or first, len(self._fine.rule.nodes))
            if time.tolerance
            else FixedSteps(time, resume or first)
        )
        if resume is None:
            yield Step(0, time.start, 0.0, 0, diagnostics=self._scalars(time.start, self.state))
            yield self.observer.snapshot(time.start, self.state)
        yield self._pause()
        self.ranks.world.Barrier()
        timeline.reset()
        is_watched = with_fields or self.observer.has_scalars
        most = self.stride if self._is_plain and not is_watched else self.ranks.layout.time
        while steps := self.schedule.upcoming(most):
            made = self.schedule.position.steps
            began = timeline.now()
            if self._is_plain and not self._snapshots.falls_inside(steps[0]):
                events = self._stride(steps)
            else:
                events = self._block(steps[: self.ranks.layout.time])
            for event in events:
                self.tally.seconds += timeline.now() - began
                if isinstance(event, tuple):  # converting a snapshot is not stepping
                    event = self.observer.snapshot(*event)
                yield event
                began = timeline.now()
            if made // _TIDY_EVERY != self.schedule.position.steps // _TIDY_EVERY:
                self._fine.tidy()
            self.tally.seconds += timeline.now() - began
            yield self._pause()

    def _stride(self, steps: list[Interval]) -> Iterator[Event | tuple[float, Array]]:
        """Steps of fixed sweeps on one time rank, with nothing to decide between them."""
        fine, sweeps, snapshots = self._fine, self.stopping.sweeps or 0, self._snapshots
        for count, step in enumerate(steps):
            if snapshots.falls_by(step):
                steps = steps[: count if snapshots.falls_inside(step) else count + 1]
                break
        self._spare[...] = self.state
        for step in steps:
            fine.advance(step.t, step.dt, sweeps)
        if not fine.is_finite():
            self.state[...] = self._spare
            if len(steps) == 1:
                yield from self._fail(steps[0], Outcome(Verdict.FAILED, sweeps, [], False), None)
            for step in steps:  # again one by one, to name the step and keep those before it
                yield from self._stride([step])
            return
        scalars = self._scalars(steps[-1].end, self.state)
        activity = tuple(self.ranks.world.allgather(self.ranks.timeline.take()))
        for step in steps[:-1]:
            yield self._record(step, sweeps, (), {}, (), None)
        yield self._record(steps[-1], sweeps, (), scalars, activity, self.state)
        if snapshots.falls_by(steps[-1]):
            yield snapshots.take(), self.state

    def _block(self, steps: list[Interval]) -> Iterator[Event | tuple[float, Array]]:
        """Iterate the steps together, keep those up to the first that fails, and share the end."""
        ranks, snapshots = self.ranks, self._snapshots
        everyone = ranks.world.allgather(self._iterate(steps))
        team = ranks.team.size
        kept = 0
        for position, step in enumerate(steps):
            own = everyone[position * team : (position + 1) * team]
            report = own[0]
            if not report.error <= 1:
                break
            kept += 1
            for t in snapshots.take_inside(step):
                yield t, self._shared(position, (t - step.t) / step.dt)
            is_due = snapshots.falls_by(step)
            end = self._shared(position, None) if is_due or self._with_fields else None
            rest = everyone[len(steps) * team :] if step is steps[-1] else []
            activity = tuple(member.activity for member in (*own, *rest))
            outcome = report.outcome
            record = (outcome.sweeps, tuple(outcome.residuals), report.scalars, activity, end)
            yield self._record(step, *record, error=report.error)
            if is_due:
                yield snapshots.take(), end
        if kept and ranks.step_index == kept - 1:
            self.state[...] = self._fine.end_value()
        if ranks.layout.time > 1:
            ranks.time.Bcast(self.state, root=max(kept - 1, 0))
        if kept < len(steps):
            self.tally.rejected += len(steps) - kept
            yield from self._fail(steps[kept], report.outcome, [m.fault for m in own], report.error)

    def _iterate(self, steps: list[Interval]) -> _Report:
        fine, position, tolerance = self._fine, self.ranks.step_index, self.time.tolerance
        outcome, error, scalars = None, math.nan, {}
        if position < len(steps):
            self._pipeline.begin(len(steps))
            outcome = iterate(self.levels, self._pipeline, steps[position], self.stopping)
        if outcome and outcome.verdict == Verdict.CONVERGED:
            error = self._error(outcome, tolerance) if tolerance else 0.0
            if error <= 1 and self.observer.has_scalars:
                scalars = self._scalars(steps[position].end, fine.end_value())
        fault = self.faults.take() if self.faults else None
        return _Report(outcome, error, scalars, fault, self.ranks.timeline.take())

    def _error(self, outcome: Outcome, tolerance: float) -> float:
        error, stopping = self._fine.error(tolerance), self.stopping
        if stopping.sweeps:  # the estimate sees the collocation error, and not the sweeps' own
            return max(error, outcome.residuals[-1] / tolerance)
        # Where sweeps barely converge, a longer step would fail: ask for one as long.
        is_laboured = outcome.sweeps > stopping.max_sweeps / 2 + self.ranks.step_index
        return max(error, 0.8 ** len(self._fine.rule.nodes)) if is_laboured else error

    def _shared(self, position: int, theta: float | None) -> Array:
        """On all time ranks, the value at θ or at the end of the step at `position`."""
        if self.ranks.step_index == position:
            fine = self._fine
            self._spare[...] = fine.end_value() if theta is None else fine.value_at(theta)
        if self.ranks.layout.time > 1:
            self.ranks.time.Bcast(self._spare, root=position)
        return self._spare

    def _scalars(self, t: float, state: Array) -> dict[str, float | complex]:
        return self.observer.scalars(t, state) if self.observer.has_scalars else {}

    def _record(
        self,
        step: Interval,
        sweeps: int,
        residuals: tuple[float, ...],
        scalars: dict[str, float | complex],
        activity: tuple[Activity, ...],
        end: Array | None,
        error: float = 0.0,
    ) -> Step:
        self.schedule.accept(step, error)
        self.tally.steps += 1
        self.tally.sweeps += sweeps
        fields = self.observer.fields(end) if self._with_fields else {}
        index = self.schedule.position.steps
        return Step(index, step.end, step.dt, sweeps, residuals, scalars, activity, fields)

    def _pause(self) -> Pause:
        return Pause(self.schedule.position, lambda: self.observer.host_fields(self.state))

    def _fail(
        self, step: Interval, outcome: Outcome, faults: list[Any] | None, error: float = math.nan
    ) -> Iterator[Pause]:
        """Arrange to try the step again, or else stop all ranks."""
        cause = None
        if self.faults:
            cause = self.faults.explain(faults or self.ranks.world.allgather(self.faults.take()))
        if self.schedule.retry(step, error):
            return
        yield self._pause()
        name = f"step {self.schedule.position.steps + 1} (t = {step.t:.6g} to {step.end:.6g})"
        raise ConvergenceError(f"{name} {self._diagnosis(step, outcome, cause)}")

    def _diagnosis(self, step: Interval, outcome: Outcome, cause: str | None) -> str:
        if cause:
            what = f"failed: {cause}"
        elif not outcome.is_finite:
            what = "diverged: its values are no longer finite"
        elif outcome.verdict == Verdict.FAILED:
            what = (
                f"did not converge in method.max_sweeps = {self.stopping.max_sweeps} sweeps: its "
                f"residual is {outcome.residuals[-1]:.3g}, and {self.stopping.residual:.2g} is asked for"
            )
        else:
            what = "misses time.tolerance"
        if self.time.tolerance:
            return f"{what}, even with dt = {step.dt:.2g}. The solution may be singular here."
        return f"{what}. Try a smaller time.dt, or time.tolerance for adaptive steps."
