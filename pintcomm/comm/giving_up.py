"""Ending the job when one rank has failed, and the others wait where no error can reach them."""

import sys
import time
from typing import Protocol

from pintcomm.comm.launcher import load_mpi

_SECONDS_TO_FORWARD_OUTPUT = 0.3


class Pending(Protocol):
    def Test(self) -> bool: ...


def completes_within(request: Pending, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def end_job(message: str) -> None:
    """Print the error and abort all ranks. It returns only if PINTCOMM_ABORT forbids that.

    An exception would not do: whoever caught it would leave the other ranks waiting for ever.
    """
    from pintcomm.comm.options import switch

    if switch("PINTCOMM_ABORT") is not False:
        sys.stdout.flush()
        print(f"error: {message}", file=sys.stderr, flush=True)
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        load_mpi()[0].COMM_WORLD.Abort(2)
