"""Taking a run forward on demand, and recording it in memory."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pintcomm.comm.protocol import Comm
from pintcomm.controller.controller import TIDY_EVERY
from pintcomm.controller.schedule import FixedSteps, slack_of
from pintcomm.errors import ConvergenceError, PintcommError
from pintcomm.output.notebook import progress_in_cell
from pintcomm.output.result import Result
from pintcomm.output.signals import CtrlC
from pintcomm.output.stored import FAILED, FINISHED, STOPPED
from pintcomm.records import Event, Position, Snapshot, Step
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.recording import recorder_in_memory


class Course:
    """Draws the controller's events up to one of its pauses at a time. All of it is collective.

    A run queues steps, and checks only the last. To cost no more, single steps that follow each
    other unobserved are owed, and then made together, in groups that double up to the run's size.
    """

    def __init__(self, assembly: Assembly, world: Comm, digests: Mapping[str, str]) -> None:
        self._assembly, self._world, self._digests = assembly, world, digests
        self._controller, self._time = assembly.controller, assembly.time
        self._most_owed = self._controller.stride if self._controller.queues_steps else 1
        self._owed, self._group = 0, 0.5
        self._goal = self._time.end
        self._fault: BaseException | None = None
        """What broke off the work between two pauses, which leaves no state to go on from."""
        self._progress, self._ctrl_c = progress_in_cell(), CtrlC()
        # Several ranks would have to confer on a signal at every pause.
        self._holding = self._ctrl_c if world.Get_size() == 1 else contextlib.nullcontext()
        self._begin(assembly.events())

    @property
    def position(self) -> Position:
        """How far the steps have been made."""
        return self._controller.schedule.position

    @property
    def has_reached_end(self) -> bool:
        return max(self.t, self.position.t) >= self._time.end

    def step(self) -> None:
        if self._fault:
            self.catch_up()
        end, schedule = self._time.end, self._controller.schedule
        if not self._owed:
            self._aim(self._horizon() if self.has_reached_end else end)
        self._owed += 1
        may_wait = self._owed < self._group and (self.position.steps + self._owed) % TIDY_EVERY
        if may_wait and isinstance(schedule, FixedSteps) and (t := schedule.end_after(self._owed)):
            self.t = t
            if self._progress:
                owed = Position(t, self.position.steps + self._owed, self.position.dt)
                self._progress(self._time.start, max(end, t), owed)
            return
        self._make_owed()
        self._group = min(2 * self._group, self._most_owed)

    def catch_up(self) -> None:
        """Make the steps that are owed, so that the state is that of `t`."""
        if self._fault:
            raise PintcommError(
                f"this simulation cannot go on, since {type(self._fault).__name__} broke off a "
                "step. Its result() holds the snapshots so far."
            ) from self._fault
        self._group = 0.5
        if self._owed:
            self._make_owed()

    def advance(self, to: float) -> None:
        self.catch_up()
        if self.t < to < self._controller.block_end - self.slack(to):
            self.leave_block()
        # The case's end has a snapshot, and its last step is that of a run.
        end = self._time.end
        for goal in (end, to) if self.position.t < end < to + self.slack(to) else (to,):
            if self.position.t < goal - self.slack(goal):
                self._aim(goal)
                self._draw(lambda: self.position.t >= self._goal, math.inf, to)
        self.t = to

    def slack(self, t: float) -> float:
        """Within this, a time is the same as `t`."""
        return slack_of(self.position.dt if self._time.has_fixed_steps else 0, self._time.start, t)

    def leave_block(self) -> None:
        """Give up the steps that were made ahead, so that the state can change."""
        if self._controller.leave_block():
            self._events = self._watched(self._controller.further_events())

    def restart(self) -> None:
        """Record the state as the start, if no step has been made."""
        if not self.position.steps:
            self._goal = self._time.end
            self._begin(self._watched(self._controller.events(None, with_fields=False)))

    def result(self, has_failed: bool = False) -> Result:
        """What has been recorded, and then the present state, unless a step has just failed."""
        controller, position = self._controller, self.position
        if has_failed or self._fault:
            recorder = self._recorder.copy()
            recorder.status = FAILED
        else:
            recorder = self._recorder.ending_with(controller.present(), position)
            recorder.status = FINISHED if position.t >= self._time.end else STOPPED
        if not self._fault:
            recorder.keep_checkpoint(position, controller.present_fields, may_share=not has_failed)
        if position.t > self._time.end:
            recorder.extend_case(position.t)
        recorder.id = self._world.allgather(recorder.id)[0]
        recorder.summary = self._assembly.summary()
        return Result(recorder)

    def close(self) -> None:
        """Let go of all but `t`."""
        del self._events, self._recorder, self._controller, self._assembly

    @property
    def is_broken(self) -> bool:
        return self._fault is not None

    def _begin(self, events: Iterator[Event]) -> None:
        self._events, self._recorder = recorder_in_memory(
            events, self._assembly, self._world, self._digests
        )
        self._to_next_pause()
        self.t = self.position.t
        """The time after the steps that are owed."""

    def _watched(self, events: Iterator[Event]) -> Iterator[Event]:
        controller = self._controller
        watched = self._assembly.discrete.watched
        return watched(events, controller.integrator.points, controller.warn)

    def _horizon(self) -> float:
        """A goal past the case's end, so far ahead that no block is cut short to land on it."""
        time, steps = self._time, max(self._controller.block_steps, TIDY_EVERY)
        reach = max(time.end - time.start, 2 * steps * self.position.dt)
        return self._goal if self.t + reach < self._goal else self.t + 2 * reach

    def _aim(self, goal: float) -> None:
        if goal != self._goal:
            self._controller.aim(goal)
            self._goal = goal

    def _make_owed(self) -> None:
        last, self._owed = self.position.steps + self._owed, 0
        self._draw(lambda: self.position.steps >= last, last, max(self._time.end, self.t))

    def _draw(self, is_done: Callable[[], bool], last_step: float, shown_end: float) -> None:
        """Draw events until it is done. Ctrl-C waits for a pause, so that the state survives."""
        controller, signals = self._controller, self._ctrl_c
        controller.last_step, controller.pauses_in_blocks = last_step, last_step < math.inf
        try:
            with self._holding:
                while not (is_done() or signals.received):
                    self._to_next_pause()
                    if self._progress:
                        self._progress(self._time.start, shown_end, self.position)
        except ConvergenceError as error:
            self._fail(error)
            raise
        except BaseException as error:
            self._fault = error
            raise
        finally:
            self.t = self.position.t
        if signals.received:
            raise KeyboardInterrupt

    def _to_next_pause(self) -> None:
        self._is_at_pause = True
        for event in self._events:
            if isinstance(event, Step):
                self._recorder.step(event)
            elif isinstance(event, Snapshot):
                self._recorder.snapshot(event)
            else:
                return
            self._is_at_pause = False
        raise AssertionError("steps were asked for beyond their goal")

    def _fail(self, error: ConvergenceError) -> None:
        """A step that fails leaves the state before it, which may be changed and tried again."""
        self._fault = None if self._is_at_pause else error
        self._events = self._watched(self._controller.further_events())
        self._controller.schedule.position = replace(self.position, ceiling=math.inf)
        self._group = 0.5
        error.result = self.result(has_failed=True)
