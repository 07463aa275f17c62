"""The loop that hands a run's events to a recorder and a callback, and stops all ranks together."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pintcomm.comm.agreement import Failure, World, first_error
from pintcomm.errors import ConvergenceError, Stop
from pintcomm.output.format.header import vectors_among
from pintcomm.output.format.times import is_at
from pintcomm.output.recording.signals import Signals
from pintcomm.records import Event, Fields, Pause, Position, Snapshot, Step

# Ranks confer about this often, and at least every so many pauses, in case steps slow down.
_CONFER_SECONDS = 0.05
_MOST_PAUSES_BETWEEN = 64


class Recorder(Protocol):
    """Keeps a run's steps and snapshots."""

    def step(self, step: Step) -> None: ...
    def snapshot(self, snapshot: Snapshot) -> None: ...


class Checkpoints(Protocol):
    """Keeps states from which a run can go on."""

    @property
    def needs_last_state(self) -> bool: ...
    def due(self) -> bool: ...
    def write(self, position: Position, fields: Fields) -> None: ...
    def written(self) -> None:
        """Every rank has written its part of the checkpoint."""


@dataclass
class Ending:
    """Why the loop ended, the same on every rank. With no cause, the run reached its end."""

    pause: Pause | None = None
    """The latest."""
    error: BaseException | None = None
    """From the callback, or the `ConvergenceError`."""
    recording_error: BaseException | None = None
    signal: int = 0
    is_stopped: bool = False
    """Whether a callback has raised `Stop`."""

    @property
    def position(self) -> Position | None:
        return self.pause.position if self.pause else None

    @property
    def early(self) -> bool:
        return bool(self.error or self.recording_error or self.signal or self.is_stopped)


def follow(
    events: Iterable[Event],
    world: World,
    recorder: Recorder,
    callback: Callable[[Step], object] | None = None,
    *,
    checkpoints: Checkpoints | None = None,
    signals: Signals | None = None,
    progress: Callable[[Position], None] | None = None,
    present: Callable[[], Snapshot] | None = None,
) -> Ending:
    """Collective: consume `events` to their end, or until any rank has a reason to stop.

    `present` gives the last snapshot of a run that a callback stops.
    """
    loop = _Loop(world, recorder, callback, checkpoints, signals or Signals(), progress, present)
    return loop.run(events)


def _with_vectors(step: Step) -> Step:
    """The step with an array for each vector among its numbers, beside the components."""
    numbers: dict[str, Any] = dict(step.diagnostics)
    for vector, components in vectors_among(step.diagnostics).items():
        numbers[vector] = np.array([numbers[name] for name in components])
    return replace(step, diagnostics=numbers)


@dataclass
class _Loop:
    world: World
    recorder: Recorder
    callback: Callable[[Step], object] | None
    checkpoints: Checkpoints | None
    signals: Signals
    progress: Callable[[Position], None] | None
    present: Callable[[], Snapshot] | None

    def __post_init__(self) -> None:
        self.ending = Ending()
        self.alone = self.world.Get_size() == 1
        self.callback_error: BaseException | None = None
        self.recording_error: BaseException | None = None
        self.wants_stop = False
        self.snapshot_t: float | None = None
        self.stride = self.pauses_left = 1
        self.conferred_at = time.monotonic()

    def run(self, events: Iterable[Event]) -> Ending:
        pause = None
        try:
            for event in events:
                if isinstance(event, Step):
                    self._step(event)
                elif isinstance(event, Snapshot):
                    self._record(self.recorder.snapshot, event)
                    self.snapshot_t, self.pauses_left = event.t, 1
                elif self._pause(pause := event):
                    return self.ending
        except ConvergenceError as error:
            self._confer()
            self.ending.error = self.ending.error or error
        else:
            self._confer()
            if pause and self.checkpoints and self.checkpoints.needs_last_state:
                self._checkpoint(pause)
                self._confer()
        return self.ending

    def _record(self, action: Callable[..., None], *arguments: object) -> None:
        # Nothing is recorded after a failure, so that what was recorded has no gaps.
        if self.recording_error is None:
            try:
                action(*arguments)
            except Exception as error:
                self.recording_error = error

    def _step(self, step: Step) -> None:
        self._record(self.recorder.step, step)
        if (
            self.callback is not None
            and step.index
            and not (self.callback_error or self.wants_stop)
        ):
            try:
                self.callback(_with_vectors(step))
            except Stop:
                self.wants_stop = True
            except (Exception, SystemExit) as error:
                self.callback_error = error

    def _pause(self, pause: Pause) -> bool:
        """Whether to stop here."""
        self.ending.pause = pause
        self.pauses_left -= 1
        if self.pauses_left:
            return False
        due = self._confer()
        if pause.is_inside_block and not self.ending.is_stopped:
            return False  # A run that was resumed from here would have other blocks.
        if self.ending.is_stopped and self.present and not is_at(self.snapshot_t, pause.position):
            self._record(self.recorder.snapshot, self.present())
            self._confer()
        if due or self.ending.early:
            self._checkpoint(pause)
        if self.progress is not None:
            self.progress(pause.position)
        return self.ending.early

    def _checkpoint(self, pause: Pause) -> None:
        if self.checkpoints and not self.ending.recording_error:
            self._record(self.checkpoints.write, pause.position, pause.fields())
            self._confer()
            if not self.ending.recording_error:
                self._record(self.checkpoints.written)

    def _confer(self) -> bool:
        """Collective: share the reasons to stop, and say whether a checkpoint is due."""
        world = self.world
        due = self.checkpoints is not None and self.checkpoints.due()
        if self.alone:
            self.ending.error = self.callback_error
            self.ending.recording_error = self.recording_error
            self.ending.is_stopped = self.wants_stop
            self.ending.signal, self.pauses_left = self.signals.received, 1
            return due
        report = (
            Failure.of(self.callback_error, world),
            Failure.of(self.recording_error, world),
            self.signals.received,
            self.wants_stop,
            due,
            self._next_stride(),
        )
        errors, recording_errors, signals, stops, dues, strides = zip(
            *world.allgather(report), strict=True
        )
        self.ending.error = first_error(errors, self.callback_error, world)
        self.ending.recording_error = first_error(recording_errors, self.recording_error, world)
        self.ending.signal, self.ending.is_stopped = max(signals), any(stops)
        self.stride = self.pauses_left = min(strides)
        return any(dues)

    def _next_stride(self) -> int:
        """How many pauses this rank would let pass before conferring again."""
        if self.callback is not None:
            return 1
        earlier, self.conferred_at = self.conferred_at, time.monotonic()
        fitting = self.stride * _CONFER_SECONDS / max(self.conferred_at - earlier, 1e-9)
        return max(1, min(int(fitting), 2 * self.stride, _MOST_PAUSES_BETWEEN))
