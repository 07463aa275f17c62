"""Turning what happens on one rank into the same outcome on all."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from pintcomm.errors import PintcommError


class World(Protocol):
    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def allgather(self, value: Any, /) -> list[Any]: ...


@dataclass(frozen=True)
class Failure:
    """An exception on its way to the other ranks, whether or not it can be pickled."""

    rank: int
    text: str
    pickled: bytes | None

    @classmethod
    def of(cls, error: BaseException | None, world: World) -> Self | None:
        if error is None:
            return None
        try:
            pickled = pickle.dumps(error)
        except Exception:
            pickled = None
        return cls(world.Get_rank(), f"{type(error).__name__}: {error}", pickled)

    def exception(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled or b"")
        except Exception:
            return PintcommError(f"rank {self.rank} raised {self.text}")
        if not isinstance(error, PintcommError):
            error.add_note(f"Raised on rank {self.rank}.")
        return error


def first_error(
    failures: Iterable[Failure | None], own: BaseException | None, world: World
) -> BaseException | None:
    """The exception of the lowest rank that has one; on that rank, with its traceback."""
    for failure in failures:
        if failure is not None:
            return own if failure.rank == world.Get_rank() else failure.exception()
    return None


def together(world: World, action: Callable[[], Any]) -> Any:
    """Collective: every rank does `action` and gets its own value, or all raise one error."""
    value = own = None
    try:
        value = action()
    except Exception as error:
        own = error
    if agreed := first_error(world.allgather(Failure.of(own, world)), own, world):
        raise agreed
    return value


def from_first(world: World, action: Callable[[], Any]) -> Any:
    """Collective: rank 0 does `action`, and every rank gets its value or raises its error."""
    value = together(world, lambda: action() if world.Get_rank() == 0 else None)
    return world.allgather(value)[0]
