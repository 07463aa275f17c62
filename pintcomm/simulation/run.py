"""`run`: a case goes in, its events are recorded, and a result comes out."""

import contextlib
from typing import Any

from pintcomm.comm.agreement import require_same, together
from pintcomm.comm.world import open_world
from pintcomm.device import Device
from pintcomm.output.recording.resume import plan_resumption
from pintcomm.output.result import Result
from pintcomm.settings import Case
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.case.inputs import (
    InputFiles,
    case_from,
    shared_settings,
    with_whole_arrays,
)
from pintcomm.simulation.destination import Destination, PathLike, explaining_kept_method
from pintcomm.simulation.job import Callback, Job, Listener, check_callback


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
    is written, and a rank across space gets its own rows. `callback(step)` sees every step,
    and may end the run by raising `Stop`.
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
        given, destination = together(
            world, lambda: (_checked(case, callback), Destination.of(out, overwrite, resume))
        )
        case = given = with_whole_arrays(given, world)
        path = destination.path
        require_same(world, {**shared_settings(case), **destination.options()})
        destination.claim(world, held)
        files = InputFiles(world)
        digests = files.digests(case) if path or world.Get_size() > 1 else {}
        listener = listener if world.Get_rank() == 0 else _Deaf()
        resumption = destination.resumption(
            world, lambda stored: plan_resumption(given, stored, digests), listener.warn
        )
        with explaining_kept_method(resumption is not None):
            kept = resumption.case if resumption else case
            assembly = Assembly(kept, device, world, listener.announce)
        with assembly:
            for message in (*files.warnings(case), *assembly.discrete.warnings):
                listener.warn(message)
            assembly.controller.warn = listener.warn
            job = Job(assembly, world, listener, callback, files.refuse_changes)
            if path is None:
                outcome = job.in_memory(digests)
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
    check_callback(callback)
    return case_from(case)
