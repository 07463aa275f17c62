"""Taking a run through its blocks of steps: each time rank has a share of a block."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pintcomm.controller.blocks import (
    Block,
    BlockIntegrator,
    RankReport,
    SingleSteps,
    count_good,
    count_sweeps,
)
from pintcomm.controller.courant import CourantLimit, CourantRate
from pintcomm.controller.failures import Advice, failure_text
from pintcomm.controller.reporter import Reporter
from pintcomm.controller.roles import Attempt, Faults, Integrator
from pintcomm.controller.rounding import RoundingWatch
from pintcomm.controller.schedule import Interval, StepRange
from pintcomm.controller.trouble import trouble_in
from pintcomm.errors import ConvergenceError
from pintcomm.records import Activity, Event, Numbers, Pause, Position, Step
from sweepers.kernels.backend import Array

TIDY_EVERY = 16


@dataclass
class Controller(Reporter):
    """Chooses the steps, has the integrator make them, and accepts or rejects them."""

    advice: Advice
    faults: Faults | None = None
    stride: int = 1
    """How many plain steps may be queued before one check that they stayed finite."""
    cfl_rate: CourantRate | None = None
    calls_user_code: bool = False
    warn: Callable[[str], None] = warnings.warn
    """Is told, on rank 0, of what turns out to be doubtful while stepping."""
    plan_steps: Callable[[int, Sequence[Interval]], None] = lambda first, steps: None
    """Is told of the next steps, and of how many the run has made before them."""
    pauses_in_blocks: bool = False
    """Whether every step has a pause after it, and not only the last of a block."""
    last_step: float = math.inf
    """The number of a step beyond which none is queued."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._xp = self.integrator.backend.xp
        self._spare = self._xp.zeros_like(self.state)
        blame = self.members.blame if self.members.count else None
        self._courant = CourantLimit(self.cfl_rate, self.time, self.ranks.everyone, blame)
        self._plain: Integrator | None = None
        """The integrator, if its steps can be queued."""
        if isinstance(self.integrator, BlockIntegrator):
            self._blocks = self.integrator
        else:
            self._blocks = SingleSteps(self.integrator)
            self._plain = self.integrator if self.integrator.is_plain else None
        self._share = self.ranks.layout.batch * self._blocks.slice_steps
        """The steps of a full block that each time rank makes."""
        self.block_steps = self.ranks.layout.time * self._share
        self._has_warned = False
        self._restart(None)

    @property
    def queues_steps(self) -> bool:
        """Whether nothing is decided or observed between steps."""
        is_watched = self._with_fields or self.reader.has_scalars or self.cfl_rate
        return bool(self._plain and not is_watched)

    def _restart(self, position: Position | None) -> None:
        super()._restart(position)
        self._watch = RoundingWatch(self.integrator, self._try_step, self.calls_user_code)
        self._tidied = self.schedule.position.steps // TIDY_EVERY

    def prepare(self) -> None:
        """Compile before the clock runs, by a throw-away step. A second captures a GPU's graphs."""
        [step] = self.schedule.upcoming(1)
        for _ in range(1 + self.integrator.backend.on_gpu):
            self.integrator.warm_up(step, self._snapshots.may_fall_inside_steps)
            self._courant.rate(step.t, self.state)

    def events(self, resume: Position | None, with_fields: bool) -> Iterator[Event]:
        """Run from `state`, which the caller has filled. All ranks get the same events."""
        start = self.time.start
        self._restart(resume)
        self._with_fields = with_fields
        if resume is None:
            yield Step(0, start, 0.0, 0, diagnostics=self._scalars(start, self.state))
            yield self.reader.snapshot(start, self.state)
        yield self._pause()
        self.ranks.everyone.Barrier()
        self.ranks.timeline.reset()
        yield from self.further_events()

    def further_events(self) -> Iterator[Event]:
        """Go on from a pause between blocks."""
        timeline = self.ranks.timeline
        began = timeline.now()
        for event in self._steps():
            self.tally.seconds += timeline.now() - began
            yield event
            began = timeline.now()

    def quick_steps(self) -> Iterator[Step]:
        """From a pause, make and check one step at each draw, with the least bookkeeping.

        They end before the last step of what a run would queue, or before one that fails, and
        `further_events` makes that one. Drop them when the state or the aim changes.
        """
        integrator, now, self.last_step = self._plain, self.ranks.timeline.now, math.inf
        if not (integrator and self.queues_steps and (upcoming := self._upcoming())):
            return
        self.plan_steps(self.schedule.position.steps, upcoming)
        for made, step in enumerate(steps := self._snapshots.up_to_next(upcoming)[:-1]):
            began = now()
            if not made:
                self._spare[...] = self.state
            attempts = self.members.attempts(integrator.advance([step]))
            if not attempts:
                return
            [attempt] = attempts
            has_fault = self.faults and any(self.ranks.everyone.allgather(self.faults.take()))
            if attempt.failure or has_fault:
                self.state[...] = self._spare  # A copy at every step would cost more than this.
                integrator.advance(steps[:made])
                return
            self.tally.own_sweeps += attempt.sweeps
            index = self._count(step, attempt)
            self.tally.seconds += now() - began
            yield Step(index, step.end, step.dt, attempt.sweeps, attempt.residuals)

    def carry_on(self, other: "Controller") -> None:
        """Take the place of one that is at a pause between blocks. `state` has been filled."""
        self.time, self.schedule, self._snapshots = other.time, other.schedule, other._snapshots
        self._tidied, self._has_warned = other._tidied, other._has_warned
        self._courant.end, self.warn = other._courant.end, other.warn
        self.ranks.timeline.carry_on(other.ranks.timeline)
        before = self.ranks.bytes_sent()
        before.subtract(other.ranks.bytes_sent() - other.tally.bytes_before)
        not_counted = self.integrator.counts().since(other.counts())
        self.tally = replace(other.tally, bytes_before=before, not_counted=not_counted)

    def aim(self, end: float) -> None:
        """Let the next steps land on this time, which may lie past the run's end once there."""
        if end > self.time.end:
            self.time = replace(self.time, end=end)
            self._snapshots.go_past_end()
            self._courant.end = end
        self.schedule.aim(end)

    def _steps(self) -> Iterator[Event]:
        schedule, in_a_block, watch = self.schedule, self.block_steps, self._watch
        while steps := self._upcoming():
            made, (t, dt, _) = schedule.position.steps, steps[0]
            self.plan_steps(made, steps)
            can_grow = self.time.tolerance and dt < (self.time.max_dt or math.inf)
            watch.before_steps(self.tally.steps, 0 if can_grow else (self.time.end - t) / dt)
            if self._plain and not self._snapshots.falls_inside(steps[0]):
                yield from self._stride(self._plain, self._snapshots.up_to_next(steps))
            elif self._blocks.needs_equal_steps and steps[-1].dt != dt:
                yield from self._block(steps[:-1])
            else:
                yield from self._block(steps[:in_a_block])
            count, t = schedule.position.steps - made, schedule.position.t
            warning = watch.after_steps(count, t, dt, self.time.end, self._spare)
            if warning and self.ranks.world.Get_rank() == 0:
                self.warn(warning)
            yield self._pause()

    def _upcoming(self) -> Sequence[Interval]:
        """Tidy the state if that is due, and choose the steps to make from it."""
        position, most = self.schedule.position, self.block_steps
        if self._tidied != (period := position.steps // TIDY_EVERY):
            self._tidied = period
            self.integrator.tidy()
        if self.queues_steps:  # Tidying at the same steps gives the same bits, however they queue.
            last = min((period + 1) * TIDY_EVERY, self.last_step)
            most = min(self.stride, int(last) - position.steps)
        return self.schedule.upcoming(most, self._courant.at(position, self.state))

    def _try_step(self, t: float, dt: float) -> None:
        """Move `state` on by a step that is no part of the run, so its faults are not either."""
        counted = self.counts()
        self.integrator.rough_step(Interval(t, dt, t + dt))
        self.tally.not_counted = self.integrator.counts().since(counted)
        self._take_fault()

    def _block(self, steps: Sequence[Interval]) -> Iterator[Event]:
        """Make the steps together, keep those before the first that fails, and share the end."""
        ranks, team, share = self.ranks, self.ranks.team.size, self._share
        own = self.members.report(self._attempt(steps))
        reports, activity = zip(*ranks.world.allgather((own, ranks.timeline.take())), strict=True)
        block, faults = Block(steps, reports[::team]), [report.fault for report in reports]
        kept = block.kept
        # Ranks that started from a value that is not kept are not to blame for their faults.
        sound = (kept // share if block.has_failed else math.ceil(kept / share)) * team
        self._explain(faults[:sound])
        yield from self._kept_steps(block, steps[:kept], activity)
        root, last = divmod(max(kept - 1, 0), share)
        if kept and ranks.step_index == root:
            self.state[...] = self._blocks.value_of(last, None)
        if ranks.layout.time > 1:
            ranks.time.Bcast(self.state, root=root)
        self.tally.rejected += len(steps) - kept
        if kept and block.changes is not None:
            self.tally.iterations = (self.tally.iterations or 0) + len(block.changes)
        if block.warning and not self._has_warned and ranks.world.Get_rank() == 0:
            self._has_warned = True
            self.warn(block.warning)
        if block.failure:
            failed = Attempt(math.nan, failure=block.failure)
            yield from self._reject(steps, failed, self._explain(faults))
        elif block.has_failed:
            cause = self._explain(faults[sound : sound + team])
            yield from self._reject([steps[kept]], block.attempts[kept], cause)

    def _attempt(self, steps: Sequence[Interval]) -> RankReport:
        first, outcome = self.ranks.step_index * self._share, self._blocks.attempt_block(steps)
        attempts = outcome.attempts
        self.tally.own_sweeps += count_sweeps(attempts)
        if self.time.tolerance:
            pairs = zip(steps[first:], attempts, strict=False)
            attempts = [a._replace(error=self.schedule.weigh(step, a.error)) for step, a in pairs]
        good = 0 if outcome.failure else count_good(attempts)
        if self._share > 1 and good:
            wanted = range(len(steps)) if self._shows_ends else self._snapshots.all_due(steps)
            own = [n - first for n in wanted if 0 <= n - first < good]
            self._blocks.expect(own, self._snapshots.may_fall_inside_steps)
        scalars: list[Numbers] = [{}] * (good * self.reader.has_scalars)
        rates = [0.0] * (min(good, len(steps) - first - 1) if self.cfl_rate else 0)
        for index, end in self._blocks.own_ends(max(len(scalars), len(rates))):
            t = steps[first + index].end
            if index < len(rates):
                rates[index] = self._courant.rate(t, end)
            if scalars:
                scalars[index] = self.reader.scalars(t, end)
        return RankReport(outcome._replace(attempts=attempts), scalars, rates, self._take_fault())

    def _kept_steps(
        self, block: Block, steps: Sequence[Interval], activity: tuple[Activity, ...]
    ) -> Iterator[Event]:
        team, index, last = self.ranks.team.size, 0, len(steps) - 1
        is_unseen = isinstance(steps, StepRange) and not (self._shows_ends or block.scalars)
        while index <= last:
            earlier = None
            if is_unseen and (seen := min(self._snapshots.first_due(steps, index), last)) > index:
                earlier = self._count_all(steps[index:seen], block.attempts[index:seen])
                index = seen
            step = steps[index]
            for t in self._snapshots.take_inside(step):
                yield self._snapshot(t, self._interpolated(index, step, t))
            pauses = self.pauses_in_blocks and index < last
            is_wanted = self._with_fields or pauses or self._snapshots.falls_by(step)
            end = self._shared(index, None) if is_wanted else None
            # The last step kept also answers for the ranks that have no step of their own.
            count = len(activity) if index == last else team * (self._share == 1)
            its_ranks, activity = activity[:count], activity[count:]
            scalars = block.scalars[index] if block.scalars else {}
            changes = block.changes if index == last else None
            attempt = block.attempts[index]
            yield from self._accept(step, attempt, scalars, its_ranks, end, changes, earlier)
            if pauses:
                self.shown, self.block_end = end, steps[last].end
                yield self._pause()
                self.shown = self.state
            index += 1

    @property
    def _shows_ends(self) -> bool:
        return self._with_fields or self.pauses_in_blocks

    def _stride(self, integrator: Integrator, steps: Sequence[Interval]) -> Iterator[Event]:
        """Make steps with nothing to decide between them, so that the device is never idle."""
        self._spare[...] = self.state
        attempts = self.members.attempts(integrator.advance(steps))
        if not attempts:
            yield from self._block(steps[:1])
            return
        steps = steps[: len(attempts)]
        # A fault in the last evaluation leaves the values finite.
        faults = self.ranks.everyone.allgather(self.faults.take()) if self.faults else []
        cause = self._explain(faults)
        if not (attempts[-1].failure or cause):
            self.tally.own_sweeps += sum(attempt.sweeps for attempt in attempts)
            scalars = self._scalars(steps[-1].end, self.state)
            activity = tuple(self.ranks.world.allgather(self.ranks.timeline.take()))
            # Nothing is observed before the last step, and no snapshot is due.
            for step, attempt in zip(steps[:-1], attempts[:-1], strict=True):
                index = self._count(step, attempt)
                yield Step(index, step.end, step.dt, attempt.sweeps, attempt.residuals)
            yield from self._accept(steps[-1], attempts[-1], scalars, activity, self.state)
            return
        self.state[...] = self._spare
        if len(steps) > 1:  # again one by one, to name the step and keep those before it
            for step in steps:
                yield from self._stride(integrator, [step])
            return
        yield from self._reject(steps, attempts[0]._replace(error=math.nan), cause)

    def _reject(
        self, steps: Sequence[Interval], attempt: Attempt, cause: str | None
    ) -> Iterator[Pause]:
        """Arrange to try the steps again, or else stop all ranks."""
        if self.schedule.retry(steps[0], attempt.error):
            return
        yield self._pause()
        number, members, culprits = self.schedule.position.steps + 1, self.members, ""
        if members.count:
            trouble = self._blocks.changes_by_member() if len(steps) > 1 else None
            sweep_again = getattr(self.integrator, "residuals_by_member", None)
            if sweep_again and attempt.failure and len(steps) == 1:
                trouble = sweep_again(steps[0])
            if trouble is None:
                trouble = trouble_in(steps, self.integrator, self._try_step, len(members.share))
            culprits = members.blame(trouble)
        raise ConvergenceError(failure_text(number, steps, attempt, cause, self.advice, culprits))

    def _take_fault(self) -> object:
        return self.faults and self.faults.take()

    def _explain(self, faults: Sequence[object]) -> str | None:
        """Raise, on all ranks, what a user's function raised. Else name a failed solve, if any."""
        return self.faults.explain(list(faults)) if self.faults else None

    def _interpolated(self, position: int, step: Interval, t: float) -> Array:
        """Give the state at a time inside the step. Finding it may call a user's functions."""
        state, world = self._shared(position, (t - step.t) / step.dt), self.ranks.everyone
        if self.faults and not all(world.allgather(bool(self._xp.isfinite(state).all()))):
            cause = self._explain(world.allgather(self.faults.take())) or "it is not finite"
            raise ConvergenceError(f"the snapshot at t = {t:.6g} failed: {cause}")
        return state

    def _shared(self, position: int, theta: float | None) -> Array:
        """Give all time ranks the value at θ, or at the end, of the block's step at `position`."""
        owner, index = divmod(position, self._share)
        if self.ranks.step_index == owner:
            self._spare[...] = self._blocks.value_of(index, theta)
        if self.ranks.layout.time > 1:
            self.ranks.time.Bcast(self._spare, root=owner)
        return self._spare
