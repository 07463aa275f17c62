"""`NCCLComm`'s versions of MPI's methods, by family.

Each first tries the short way, for plain arrays, and else hands over to the general code.
"""

from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from pintcomm.comm.endpoint import Endpoint


class Methods(MPI.Intracomm):
    _endpoint: Endpoint


def named(name: str, method: Callable[..., Any], base: type = MPI.Intracomm) -> Any:
    """Give a generated method the name and the help text of the one it replaces."""
    method.__name__ = method.__qualname__ = name
    method.__doc__ = getattr(base, name).__doc__
    return method
