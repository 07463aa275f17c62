"""Ending a command on an error: one message and one exit status, however many ranks there are.

An error may strike all ranks, as a typo does, or one, as a file missing on one host does. So rank 0
prints and tells the others. A rank that hears nothing in time prints too, and ends the whole job.
No rank leaves before the message is out, because a launcher kills the rest when one fails.
"""

import math
import signal
import sys
import time
from typing import Any, NoReturn

from pintcomm.comm.launcher import launcher_rank, load_mpi, was_launched
from pintcomm.errors import CommError, ConvergenceError, InputError, PintcommError

_TAG = 32767  # the largest that every MPI has
_SECONDS_FOR_OTHER_RANKS = 15.0
_SECONDS_AFTER_COMM_ERROR = 1.0
_SECONDS_FOR_MPI_TO_START = 120
_SECONDS_FOR_RANK_0_TO_PRINT = 2.0
_SECONDS_FOR_OUTPUT_TO_DRAIN = 0.3


def is_first_rank() -> bool:
    """Whether this is the process that prints. Loads no MPI."""
    return launcher_rank() == 0


def fail(error: PintcommError) -> NoReturn:
    message = f"error: {error}"
    status = 2 if isinstance(error, InputError) else 3 if isinstance(error, ConvergenceError) else 1
    first = is_first_rank()
    if first:
        _say(message)
    world = _world()
    if world is None:
        time.sleep(0 if first else _SECONDS_FOR_RANK_0_TO_PRINT)
        sys.exit(status)
    together = _all_ranks_failed(world, message, printed=first, patience=_patience(error))
    # After a failed transfer, MPI's orderly end may wait for ever.
    if not together or (isinstance(error, CommError) and world.rank == 0):
        time.sleep(_SECONDS_FOR_OUTPUT_TO_DRAIN)
        world.Abort(status)
    sys.exit(status)


def _patience(error: PintcommError) -> float:
    if isinstance(error, ConvergenceError):  # always on all ranks, but rank 0 may still be writing
        return math.inf
    return _SECONDS_AFTER_COMM_ERROR if isinstance(error, CommError) else _SECONDS_FOR_OTHER_RANKS


def _world() -> Any:
    """MPI's communicator of all ranks, if there are several that it joins."""
    if not was_launched():
        return None
    signal.alarm(_SECONDS_FOR_MPI_TO_START)  # it never starts if another rank has already left
    mpi, _ = load_mpi()
    signal.alarm(0)
    usable = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if usable and mpi.COMM_WORLD.size > 1 else None


def _all_ranks_failed(world: Any, message: str, printed: bool, patience: float) -> bool:
    """Rank 0's view is the whole truth; another rank knows only that rank 0 failed as well."""
    deadline = time.monotonic() + patience
    if world.rank == 0:
        others = range(1, world.size)
        sends = [world.isend(message, rank, _TAG) for rank in others]
        if not all(_receive(world, rank, deadline) for rank in others):
            return False
        for send in sends:
            send.wait()
        return True
    heard = _receive(world, 0, deadline)
    if heard != message and not printed:
        _say(f"rank {world.rank}: {message}")
    if heard:
        world.send("seen", 0, _TAG)
    return bool(heard)


def _receive(world: Any, source: int, deadline: float) -> str | None:
    while not world.iprobe(source, _TAG):
        if time.monotonic() > deadline:
            return None
        time.sleep(0.005)
    return str(world.recv(source=source, tag=_TAG))


def _say(message: str) -> None:
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
