"""Arranging a job's ranks by the communicators across space that a user has made of them."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from pintcomm.comm.agreement import together
from pintcomm.comm.protocol import Alone, Comm
from pintcomm.errors import ConvergenceError, InputError


@contextlib.contextmanager
def by_space_comm(world: Comm, space_comm: Any) -> Iterator[tuple[Comm, int]]:
    """Give the ranks with those of each `space_comm` in a row, and its size. Collective.

    Nothing is ever sent on `space_comm`, so no message can be mistaken for one of the user's.
    """
    groups = world.allgather(together(world, lambda: _members(world, space_comm)))
    _check(groups)
    order = [rank for group in sorted(set(groups), key=min) for rank in group]
    if order == sorted(order):
        yield world, len(groups[0])
        return
    ordered = world.Split(0, order.index(world.Get_rank()))
    try:
        yield ordered, len(groups[0])
    except (InputError, ConvergenceError):  # These are raised on all ranks together.
        ordered.Free()
        raise
    ordered.Free()


def _members(world: Any, space_comm: Any) -> tuple[int, ...]:
    """The ranks of `space_comm`, in its order, by their numbers in `world`."""
    if space_comm is None:
        return (world.Get_rank(),)
    mpi: Any = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(space_comm, mpi.Intracomm) or not space_comm:
        is_null = mpi is not None and isinstance(space_comm, mpi.Comm) and not space_comm
        given = "a null or freed one" if is_null else repr(space_comm)
        raise InputError(f"space_comm must be an MPI intracommunicator, not {given}.")
    own = space_comm.Get_group()
    everyone = (mpi.COMM_SELF if isinstance(world, Alone) else world).Get_group()
    members = tuple(mpi.Group.Translate_ranks(own, range(own.Get_size()), everyone))
    own.Free()
    everyone.Free()
    if mpi.UNDEFINED in members:
        raise InputError("space_comm has ranks that comm lacks. Make it by splitting comm.")
    return members


def _check(groups: list[tuple[int, ...]]) -> None:
    for rank, group in enumerate(groups):
        if len(group) != len(groups[0]):
            raise InputError(
                f"space_comm has {len(groups[0])} ranks on rank 0 and {len(group)} on rank {rank}. "
                "Every rank must pass one, and all must be of one size."
            )
    for rank, group in enumerate(groups):
        if others := [member for member in group if groups[member] != group]:
            raise InputError(
                f"rank {others[0]} is in the space_comm of rank {rank}, but passed another one."
            )
