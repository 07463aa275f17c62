"""Recording a simulation's events, in memory or in a file, as a result."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pintcomm.comm.agreement import from_first, together
from pintcomm.comm.protocol import Comm
from pintcomm.errors import ConvergenceError, InputError, PintcommError
from pintcomm.output.format.header import DIAGNOSTICS, variables_of
from pintcomm.output.format.stored import FAILED, FINISHED, INTERRUPTED, STOPPED
from pintcomm.output.notebook import inline_progress
from pintcomm.output.picture import draw_picture, picture_of
from pintcomm.output.recording.loop import Ending, Recorder, follow
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.output.recording.resume import Resumption, refuse_other_types
from pintcomm.output.recording.signals import Signals, stop_for
from pintcomm.output.recording.writer import FileRecorder, begin_afresh, begin_after
from pintcomm.output.result import Result
from pintcomm.records import Event, Fields, Position, Step
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.recording import header_from, recorder_in_memory, region_of

Callback = Callable[[Step], object]


def check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one step, not {callback!r}.")


class Listener:
    """Hears how a run goes, on rank 0. `run` warns, and shows its progress in a notebook."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def announce(self, activity: str) -> None:
        """A slow part of the set-up begins."""

    def starting(self, assembly: Assembly, position: Position | None) -> None:
        """Set-up is done. `position` is where a resumed run goes on."""

    def progress(
        self, start: float, end: float
    ) -> contextlib.AbstractContextManager[Callable[[Position], None] | None]:
        return inline_progress(start, end)

    def drawn(self, picture: Path) -> None:
        """The picture of the last state has been written."""


@dataclass
class Job:
    """Follows a simulation to its end. What stops it early is given back, and not raised."""

    assembly: Assembly
    world: Comm
    listener: Listener
    callback: Callback | None
    check_inputs: Callable[[], None] = lambda: None
    """Is called once the start values have been read."""
    problem: Mapping[str, Any] | None = None
    """What a file says of a `Problem`, in the place of a case."""

    def in_memory(self, digests: Mapping[str, str] | None = None) -> Result | BaseException:
        assembly = self.assembly
        events, recorder = recorder_in_memory(
            self._events(None), assembly, self.world, digests or {}
        )
        ending = self._follow(events, None, recorder)
        error = ending.error or ending.recording_error
        if error and not isinstance(error, ConvergenceError):
            return error
        recorder.status, recorder.summary = self._status(ending), assembly.summary()
        # A state that output.fields leaves out is not wanted in memory.
        if ending.pause and not error and recorder.header.keeps_state:
            recorder.keep_checkpoint(ending.pause.position, ending.pause.fields)
        return _carrying(error, Result(recorder)) if error else Result(recorder)

    def in_file(
        self,
        path: Path,
        resumption: Resumption[Any] | None,
        digests: dict[str, str],
        overwrite: bool,
    ) -> Result | BaseException:
        assembly, world = self.assembly, self.world
        region = region_of(assembly)
        kept = resumption.kept if resumption and assembly.case else None
        if kept:
            state = {name: x.dtype for name, x in kept.header.state.items()}
            refuse_other_types(kept, state, assembly.discrete.dtypes)
        start = together(world, lambda: resumption.start(region) if resumption else None)
        position, events = start[0] if start else None, self._events(start)
        del start
        if kept and any(path.startswith(DIAGNOSTICS) for path in kept.header.variables):
            t = position.t if position else assembly.time.start
            made = variables_of(assembly.controller.reader.snapshot(t, assembly.controller.state))
            types = ({p: x.dtype for p, x in of.items()} for of in (kept.header.variables, made))
            refuse_other_types(kept, *types)
        if resumption and resumption.complete:
            self._follow(events, position, MemoryRecorder())
            return Result(replace(resumption.kept, summary=assembly.summary()))

        events, recorder = self._begin(path, events, resumption, digests)
        signals = Signals()
        with signals.held_back():
            ending = self._follow(events, position, recorder, checkpoints=recorder, signals=signals)
            stored = None
            if not ending.recording_error:
                status, summary = self._status(ending), assembly.summary()
                try:
                    stored = from_first(
                        world, lambda: recorder.finish(status, ending.position, summary)
                    )
                except OSError as error:
                    ending.recording_error = error
            ending.signal = max(world.allgather(signals.received))
        if stored and not ending.signal and world.Get_rank() == 0:
            self._draw(Result(stored), path, overwrite)
        if not stored:
            return _cause(ending, path)
        if ending.error or ending.signal:
            return _carrying(_cause(ending, path), Result(stored))
        return Result(stored)

    def _status(self, ending: Ending) -> str:
        if ending.error or ending.signal:
            return FAILED if ending.error else INTERRUPTED
        is_short = ending.position and ending.position.t < self.assembly.time.end
        return STOPPED if ending.is_stopped and is_short else FINISHED

    def _events(self, start: tuple[Position, Fields] | None) -> Iterator[Event]:
        with_fields = any(self.world.allgather(self.callback is not None))
        self.assembly.controller.pauses_in_blocks = with_fields
        events = iter(self.assembly.events(resume=start, with_fields=with_fields))
        self.check_inputs()
        return events

    def _follow(
        self,
        events: Iterator[Event],
        position: Position | None,
        recorder: Recorder,
        checkpoints: FileRecorder | None = None,
        signals: Signals | None = None,
    ) -> Ending:
        self.listener.starting(self.assembly, position)
        time = self.assembly.time
        with self.listener.progress(time.start, time.end) as progress:
            return follow(
                events,
                self.world,
                recorder,
                self.callback,
                checkpoints=checkpoints,
                signals=signals,
                progress=progress,
                present=self.assembly.controller.present,
            )

    def _begin(
        self,
        path: Path,
        events: Iterator[Event],
        resumption: Resumption[Any] | None,
        digests: dict[str, str],
    ) -> tuple[Iterator[Event], FileRecorder]:
        assembly = self.assembly
        case = assembly.case.to_dict() if assembly.case else None
        kept = resumption.kept if resumption else None
        if kept:
            header = replace(kept.header, case=case, inputs=digests, problem=self.problem)
        else:
            # An old result goes only now that the first state has been made.
            events, header = header_from(events, assembly, digests, self.problem)
        try:
            from_first(
                self.world,
                lambda: begin_after(kept, header) if kept else begin_afresh(path, header),
            )
        except OSError as error:
            raise PintcommError(f"cannot write {path}: {error.strerror or error}") from error
        region = region_of(assembly) if assembly.writes else None
        leader = self.world.Get_rank() == 0
        seconds = (case or self.problem or {})["output"]["checkpoint_seconds"]
        return events, FileRecorder(path, header, region, leader, seconds, kept)

    def _draw(self, result: Result, path: Path, overwrite: bool) -> None:
        picture = picture_of(path)
        try:
            draw_picture(result, path, overwrite)
        except Exception as error:  # The result is safe, and matters more than its picture.
            self.listener.warn(f"could not draw {picture}: {error}")
        else:
            self.listener.drawn(picture)


def _carrying(error: BaseException, result: Result) -> BaseException:
    """Give a failure the result so far, unless a callback passed it on from another run."""
    if isinstance(error, ConvergenceError) and error.result is None:
        error.result = result
    return error


def _cause(ending: Ending, path: Path) -> BaseException:
    """Give the exception that says why a run ended early, and what is left of it."""
    if isinstance(ending.error, ConvergenceError):
        kept = f"{path}.parts" if ending.recording_error else path
        ending.error.args = (
            f"{str(ending.error).rstrip('.')}. The snapshots so far are in {kept}",
        )
    if ending.error is not None:
        return ending.error
    if (error := ending.recording_error) is None:
        where = f" at t = {ending.position.t:g}" if ending.position else ""
        return stop_for(ending.signal, f"{where}. Continue {path} with --resume")
    if not isinstance(error, OSError):
        return error
    failure = PintcommError(
        f"cannot write {path}: {error.strerror or error}. The finished snapshots are kept in "
        f"{path}.parts. Put that right, and continue with --resume"
    )
    failure.__cause__ = error
    return failure
