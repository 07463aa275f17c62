"""Turning what happens on one rank into the same outcome on all."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, Self, TypeVar, cast

from pintcomm.errors import InputError, PintcommError

ONE_PROBLEM = (
    "The ranks solve one problem together. For a problem on each rank, pass comm=MPI.COMM_SELF."
)
RAISED_ON = "Raised on rank"
_LONGEST_SHOWN = 200
_Value = TypeVar("_Value")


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
        is_passed_on = any(note.startswith(RAISED_ON) for note in getattr(error, "__notes__", ()))
        if not (isinstance(error, PintcommError) or is_passed_on):
            error.add_note(f"{RAISED_ON} {self.rank}.")
        return error


def first_error(
    failures: Iterable[Failure | None], own: BaseException | None, world: World
) -> BaseException | None:
    """The exception of the lowest rank that has one; on that rank, with its traceback."""
    for failure in failures:
        if failure is not None:
            return own if failure.rank == world.Get_rank() else failure.exception()
    return None


def together(world: World, action: Callable[[], _Value]) -> _Value:
    """Collective: every rank does `action` and gets its own value, or all raise one error."""
    value = own = None
    try:
        value = action()
    except Exception as error:
        own = error
    if agreed := first_error(world.allgather(Failure.of(own, world)), own, world):
        raise agreed
    return cast(_Value, value)


def from_first(world: World, action: Callable[[], _Value]) -> _Value:
    """Collective: rank 0 does `action`, and every rank gets its value or raises its error."""
    value = together(world, lambda: action() if world.Get_rank() == 0 else None)
    return world.allgather(value)[0]


def require_same(world: World, settings: Mapping[str, object]) -> None:
    """Collective: raise an `InputError` on all ranks unless all give rank 0's settings.

    Mappings and dataclasses among the values are compared key by key, and in their order. Other
    values must be plain data that `==` compares, and None stands for a value that is not given.
    """
    if world.Get_size() == 1:
        return
    own = together(world, lambda: dict(_flattened(settings)))
    first = from_first(world, lambda: own)

    def compare() -> None:
        # A value says more than the order of its table, which differs too if a key is missing.
        for key in sorted({**first, **own}, key=lambda key: key.startswith("the order")):
            theirs, ours = first.get(key), own.get(key)
            # NaN is unequal to itself, but reads the same.
            if theirs != ours and repr(theirs) != repr(ours):
                raise InputError(
                    f"{key} differs between the ranks: it is {_shown(theirs)} on rank 0 and "
                    f"{_shown(ours)} on rank {world.Get_rank()}. {ONE_PROBLEM}"
                )

    together(world, compare)


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, object]]:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if not isinstance(value, Mapping):
        yield key, value
        return
    for name, part in value.items():
        yield from _flattened(part, f"{key}.{name}" if key else name)
    if key:
        yield f"the order of {key}", list(value)


def _shown(value: object) -> str:
    text = "not given" if value is None else repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
