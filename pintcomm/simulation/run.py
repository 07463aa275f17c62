"""`run`: a case goes in, its events are recorded, and a result comes out."""

import contextlib
import os
from pathlib import Path
from typing import Any

from pintcomm.comm.agreement import from_first, require_same, together
from pintcomm.comm.protocol import Comm
from pintcomm.comm.world import open_world
from pintcomm.device import Device
from pintcomm.errors import InputError, MethodError
from pintcomm.output.claim import claimed
from pintcomm.output.result import Result
from pintcomm.output.resume import Resumption, plan_resumption
from pintcomm.output.stored import exists, find
from pintcomm.settings import Case
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.inputs import InputFiles, shared_settings
from pintcomm.simulation.job import Callback, Job, Listener

PathLike = str | os.PathLike[str]


def run(
    case: Case | PathLike,
    device: str | int | Device = "auto",
    comm: Any = None,
    out: PathLike | None = None,
    callback: Callback | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
) -> Result:
    """Run a case, given as a `Case`, a path or a built-in name. Collective over `comm`.

    With `out`, the result goes to that HDF5 file, with a picture of the last state beside it. An
    existing one is continued with `resume` or replaced with `overwrite`. Without `out` nothing
    is written, and a rank across space gets its own rows. `callback(step)` sees every step.
    """
    return observed_run(Listener(), case, device, comm, out, callback, overwrite, resume)


@explaining_memory_errors()
def observed_run(
    listener: Listener,
    case: Case | PathLike,
    device: str | int | Device,
    comm: Any,
    out: PathLike | None,
    callback: Callback | None,
    overwrite: bool,
    resume: bool,
) -> Result:
    """Do what `run` does, and tell `listener` how it goes."""
    with open_world(comm) as world, contextlib.ExitStack() as held:
        case, path = together(world, lambda: (_checked(case, callback), _path_of(out)))
        options = {"out": path and str(path), "overwrite": bool(overwrite), "resume": bool(resume)}
        require_same(world, {**shared_settings(case), **options})
        from_first(world, lambda: _claim(path, overwrite, resume, held))
        files = InputFiles(world)
        digests = files.digests(case) if path or world.Get_size() > 1 else {}
        listener = listener if world.Get_rank() == 0 else _Deaf()
        resumption = (
            from_first(world, lambda: _plan(case, path, digests, listener))
            if resume and path
            else None
        )
        with _set_up(case, device, world, resumption, listener) as assembly:
            for message in (*files.warnings(case), *assembly.discrete.warnings):
                listener.warn(message)
            assembly.controller.warn = listener.warn
            job = Job(assembly, world, listener, callback, files.refuse_changes)
            if path is None:
                outcome = job.in_memory()
            else:
                outcome = job.in_file(path, resumption, digests, overwrite)
            if isinstance(outcome, Result):
                for message in assembly.warnings_at_end():
                    listener.warn(message)
    # Raised only here, so that the simulation and the communicator close in good order.
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class _Deaf(Listener):
    def warn(self, message: str) -> None:
        """Say nothing, since rank 0 gives the same warning."""


def _checked(case: Case | PathLike, callback: Callback | None) -> Case:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one step, not {callback!r}")
    if not isinstance(case, Case | str | os.PathLike):
        raise InputError(f"case must be a Case, a path or a built-in name, not {case!r}")
    return case if isinstance(case, Case) else Case.load(case)


def _path_of(out: PathLike | None) -> Path | None:
    if out is not None and not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be a path, not {out!r}")
    return None if out is None else Path(out).expanduser().resolve()


def _claim(path: Path | None, overwrite: bool, resume: bool, held: contextlib.ExitStack) -> None:
    if overwrite and resume:
        raise InputError("--resume continues a result and --overwrite replaces it: choose one")
    if path is not None:
        held.enter_context(claimed(path, may_exist=overwrite or resume))
    elif resume:
        raise InputError("resume needs the result to continue: give it as `out`")


def _plan(case: Case, path: Path, digests: dict[str, str], listener: Listener) -> Resumption | None:
    if not exists(path):
        # So that one command line serves a job's first start and its restarts.
        listener.warn(f"there is no {path} to resume, so the run starts from the beginning")
        return None
    resumption = plan_resumption(case, find(path), digests)
    for message in resumption.warnings:
        listener.warn(message)
    return resumption


def _set_up(
    case: Case,
    device: str | int | Device,
    world: Comm,
    resumption: Resumption | None,
    listener: Listener,
) -> Assembly:
    try:
        return Assembly(resumption.case if resumption else case, device, world, listener.announce)
    except MethodError as error:
        if resumption is None:
            raise
        raise InputError(
            f"{str(error).rstrip('.')}. A resumed run keeps its stored method, though: resume on "
            "a layout that suits it, or start a new run from the result's last state"
        ) from None
