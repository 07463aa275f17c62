"""Taking a run forward on demand, and recording it in memory."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pintcomm.comm.protocol import Comm
from pintcomm.controller.controller import TIDY_EVERY
from pintcomm.controller.schedule import slack_of
from pintcomm.errors import ConvergenceError, PintcommError
from pintcomm.output.format.stored import FAILED, FINISHED, STOPPED
from pintcomm.output.notebook import progress_in_cell
from pintcomm.output.recording.signals import CtrlC
from pintcomm.output.result import Result
from pintcomm.records import Event, Position, Snapshot, Step
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.recording import join_members, recorder_in_memory
from sweepers.kernels.backend import Array


class Course:
    """Draws the controller's events up to one of its pauses at a time. All of it is collective."""

    def __init__(self, assembly: Assembly, world: Comm, digests: Mapping[str, str]) -> None:
        self._assembly, self._world, self._digests = assembly, world, digests
        self._controller, self._time = assembly.controller, assembly.time
        self._goal = self._time.end
        self._fault: BaseException | None = None
        """What broke off the work between two pauses, which leaves no state to go on from."""
        self._changed: tuple[Position, Array] | None = None
        """The latest change, from which a broken run can be resumed."""
        self._quick: Iterator[Step] | None = None
        self._progress, self._ctrl_c = progress_in_cell(), CtrlC()
        # Several ranks would have to confer on a signal at every pause.
        self._holding = self._ctrl_c if world.Get_size() == 1 else contextlib.nullcontext()
        self._begin(assembly.events())

    @property
    def position(self) -> Position:
        """How far the steps have been made."""
        return self._controller.schedule.position

    @property
    def next_goal(self) -> float:
        """The case's end, or from there a time so far ahead that no block is cut short for it."""
        time, steps = self._time, max(self._controller.block_steps, TIDY_EVERY)
        if max(self.t, self.position.t) < time.end:
            return time.end
        reach = max(time.end - time.start, 2 * steps * self.position.dt)
        return self._goal if self.t + reach < self._goal else self.t + 2 * reach

    def quick_step(self) -> bool:
        """Make a step if it follows another, and nothing is due at it. Say whether that was so."""
        if self._quick is None:
            return False
        try:
            with self._holding:
                if step := next(self._quick, None):
                    self._recorder.step(step)
                    self.t = step.t
        except BaseException as error:
            self._fault, self._quick = error, None
            raise
        if self._ctrl_c.received:
            raise KeyboardInterrupt
        if step and self._progress:
            self._progress(self._time.start, max(self._time.end, step.t), self.position)
        return step is not None

    def step(self) -> None:
        last = self.position.steps + 1
        self._aim(self.next_goal)
        self._draw(lambda: self.position.steps >= last, last, max(self._time.end, self.t))
        if self._controller.queues_steps:
            quick = self._controller.quick_steps()
            self._quick = quick if self._watched(quick) is quick else None

    def require_whole(self) -> None:
        if self._fault:
            raise PintcommError(
                f"this simulation cannot go on, since {type(self._fault).__name__} broke off a "
                "step. Its result() holds the snapshots so far."
            ) from self._fault

    def advance(self, to: float) -> None:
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
        self._quick = None
        if self._controller.leave_block():
            self._events = self._watched(self._controller.further_events())

    def move_to(self, assembly: Assembly) -> None:
        """Go on with an assembly that has taken the place of this one."""
        self._assembly, self._controller = assembly, assembly.controller
        join_members(assembly)
        self._events = self._watched(self._controller.further_events())

    def note_change(self) -> None:
        """Keep the changed state, which is the start if no step has been made."""
        self._changed = None  # before the copy, so that there are never two
        self._changed = self.position, self._controller.state.copy()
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
        elif self._changed:  # Steps made again from the start would lack the changes.
            changed, state = self._changed
            fields = functools.partial(controller.fields_of, changed.t, state)
            recorder.keep_checkpoint(changed, fields, may_share=False)
        if position.t > self._time.end:
            recorder.extend_case(position.t)
        recorder.id = self._world.allgather(recorder.id)[0]
        recorder.summary = self._assembly.summary()
        return Result(recorder)

    def close(self) -> None:
        """Let go of all but `t`."""
        del self._events, self._recorder, self._controller, self._assembly
        self._quick = self._changed = None

    @property
    def is_broken(self) -> bool:
        return self._fault is not None

    def _begin(self, events: Iterator[Event]) -> None:
        self._events, self._recorder = recorder_in_memory(
            events, self._assembly, self._world, self._digests
        )
        self._to_next_pause()
        self.t = self.position.t
        """The position's time, or the one asked for if that differs only by round-off."""

    def _watched(self, events: Iterator[Event]) -> Iterator[Event]:
        controller = self._controller
        watched = self._assembly.discrete.watched
        return watched(events, controller.integrator.points, controller.warn)

    def _aim(self, goal: float) -> None:
        if goal != self._goal:
            self._controller.aim(goal)
            self._goal = goal

    def _draw(self, is_done: Callable[[], bool], last_step: float, shown_end: float) -> None:
        """Draw events until it is done. Ctrl-C waits for a pause, so that the state survives."""
        controller, signals, self._quick = self._controller, self._ctrl_c, None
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
        error.result = self.result(has_failed=True)
