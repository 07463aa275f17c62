"""The ranks of this job: finding them, and opening a private communicator over them."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

from pintcomm.comm.protocol import Alone, Comm
from pintcomm.errors import ConvergenceError, InputError

# Each launcher's variables for (size, rank). Slurm's come last: an mpiexec inside a job inherits
# them. Its step's size is used, because a batch script that runs alone also has SLURM_NTASKS.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_RANK_ONLY = ("PMIX_RANK", "PALS_RANKID", "PMI_RANK", "PMI_ID", "ALPS_APP_PE", "FLUX_TASK_RANK")


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _launcher_size() -> tuple[int, str] | None:
    return next(((size, name) for name, _ in _LAUNCHERS if (size := _number(name))), None)


def launcher_rank() -> int:
    """This process's rank according to the launcher, without loading MPI; 0 if there is none."""
    names = [*(rank for size, rank in _LAUNCHERS if _number(size)), *_RANK_ONLY]
    return next((rank for name in names if (rank := _number(name)) is not None), 0)


def _was_launched() -> bool:
    return _launcher_size() is not None or any(name in os.environ for name in _RANK_ONLY)


def load_mpi() -> tuple[Any, str]:
    """mpi4py's MPI module, or None and the reason."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        return None, str(error).strip().partition("\n")[0]
    return MPI, ""


def launcher_mismatch() -> str | None:
    """What is wrong, if several ranks were started but MPI does not join them."""
    size, variable = _launcher_size() or (1, "")
    if size == 1:
        return None
    mpi, obstacle = load_mpi()
    started = f"{size} ranks were started ({variable}={size})"
    if mpi is None:
        return (
            f"{started}, but no MPI library loads ({obstacle}). "
            "Load your site's MPI, or install pintcomm[mpich] and use the mpiexec that it brings"
        )
    if mpi.COMM_WORLD.Get_size() > 1:
        return None
    return (
        f"{started}, but the loaded MPI ({mpi.get_vendor()[0]}) sees one, so each would run the "
        "whole job alone. Start them with the mpiexec that belongs to that library"
    )


def _default_comm() -> Any:
    if mismatch := launcher_mismatch():
        raise InputError(mismatch)
    if not _was_launched() and "mpi4py.MPI" not in sys.modules:
        return Alone()
    mpi, _ = load_mpi()
    usable = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if usable else Alone()


@contextlib.contextmanager
def open_world(comm: Any = None) -> Iterator[Comm]:
    """A private duplicate of `comm` (by default, of all ranks), freed on leaving.

    NCCL starts on it, and on what is split from it, only at `start()` or a device collective,
    so that a device can be chosen first.
    """
    comm = _default_comm() if comm is None else comm
    if isinstance(comm, Alone):
        yield comm
        return
    if "mpi4py.MPI" not in sys.modules:
        raise InputError(f"comm must be an MPI intracommunicator, not {comm!r}")
    from pintcomm.comm.nccl_comm import private_duplicate

    world = private_duplicate(comm)
    try:
        yield world
    except (InputError, ConvergenceError):  # These are raised on all ranks together.
        world.Free()
        raise
    except BaseException:
        world.__exit__(*sys.exc_info())
        raise
    world.Free()


def host_ranks(comm: Comm) -> tuple[int, int]:
    """This rank's index among the ranks on its host, and their number. Collective."""
    here = socket.gethostname()
    hosts = comm.allgather(here)
    return hosts[: comm.Get_rank()].count(here), hosts.count(here)
