"""Turning a failed allocation into a clear error, without leaving other ranks waiting."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pintcomm.comm.giving_up import completes_within, end_job
from pintcomm.comm.launcher import load_mpi
from pintcomm.comm.protocol import Comm
from pintcomm.errors import CommError, ConvergenceError, InputError

_SECONDS_FOR_OTHER_RANKS = 5.0
_SMALLER_RUN = (
    "Use a smaller problem, fewer nodes or snapshots, single precision, or more memory for each "
    "rank."
)
# CuPy's pool raises a MemoryError. These come from CUDA itself, and each has the code 2 for it.
_CODE_ATTRIBUTES = {
    "CUDARuntimeError": "status",
    "CUDADriverError": "status",
    "CuFFTError": "result",
}


def is_out_of_memory(error: BaseException) -> bool:
    """Whether NumPy, CuPy or CUDA raised this because an allocation failed."""
    attribute = _CODE_ATTRIBUTES.get(type(error).__name__, "")
    return isinstance(error, MemoryError) or getattr(error, attribute, None) == 2


def _explanation(error: BaseException, remedy: str, where: str = "") -> str:
    on_gpu = type(error).__module__.startswith("cupy")
    detail = f" ({str(error).rstrip('.')})" if str(error) else ""
    return f"{'the GPU' if on_gpu else 'the host'} ran out of memory{where}{detail}. {remedy}"


@contextmanager
def explaining_memory_errors() -> Iterator[None]:
    """Raise an `InputError` for a failed allocation. As a decorator, it covers a whole function."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(_explanation(error, _SMALLER_RUN)) from error


@contextmanager
def sharing_memory_errors(world: Comm, remedy: str = _SMALLER_RUN) -> Iterator[None]:
    """Collective. A failed allocation raises an `InputError` on all ranks, or else ends the job.

    Ranks that did get their memory may be deep in a transfer, where no error can reach them.
    """
    meeting = world.Split()  # Its barrier cannot be mistaken for a call that the others are in.
    try:
        yield
    except (InputError, ConvergenceError):
        meeting.Free()
        raise
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        is_alone = world.Get_size() == 1
        if not (is_alone or completes_within(meeting.Ibarrier(), _SECONDS_FOR_OTHER_RANKS)):
            _end_job(error, remedy)
        meeting.Free()
        raise InputError(_explanation(error, remedy)) from error
    meeting.Free()


def _end_job(error: Exception, remedy: str) -> NoReturn:
    rank = load_mpi()[0].COMM_WORLD.rank
    message = _explanation(error, remedy, f" for rank {rank} on {socket.gethostname()}")
    end_job(message)
    raise CommError(f"{message} The other ranks do not know of it.") from error
