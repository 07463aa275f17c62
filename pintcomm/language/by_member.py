"""Numbers that differ among the members of an ensemble."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from pintcomm.language.member_errors import naming_member

_MOST_SHOWN = 4


def _arithmetic(function: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[..., Any]:
    def method(self: "ByMember", other: Any) -> Any:
        if not isinstance(other, ByMember | int | float | complex | np.number):
            return NotImplemented
        theirs = other.values if isinstance(other, ByMember) else other
        operands = (theirs, self.values) if swapped else (self.values, theirs)
        with np.errstate(all="ignore"):
            return self.like(function(*operands))

    return method


class ByMember:
    """A number with one of `values` for each member, of which this rank works on a `share`.

    It does arithmetic as a number does, and a result that all members agree on is a plain number.
    It is true if any value is. Making an array or a float of it is an error, and never a guess.
    """

    __array_ufunc__ = None

    def __init__(self, values: Sequence[complex] | np.ndarray, share: range | None = None) -> None:
        array = np.asarray(values)
        self.values = array.astype(complex if array.dtype.kind == "c" else float) + 0.0  # no -0
        self.values.flags.writeable = False
        self.share = range(len(array)) if share is None else share
        self.key = (self.values.tobytes(), self.share.start, self.share.stop)
        """What tells it from other such numbers, and sorts them alike on every rank."""

    @property
    def own(self) -> np.ndarray:
        """The values of this rank's members."""
        return self.values[self.share.start : self.share.stop]

    def like(self, values: Sequence[complex] | np.ndarray) -> Any:
        """The number that has these values for the same members."""
        return per_member(values, self.share)

    @property
    def real(self) -> Any:
        return self.like(self.values.real)

    @property
    def imag(self) -> Any:
        return self.like(self.values.imag)

    def conjugate(self) -> Any:
        return self.like(self.values.conj())

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, swapped=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swapped=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, swapped=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swapped=True)
    __pow__ = _arithmetic(operator.pow)

    def __neg__(self) -> Any:
        return self.like(-self.values)

    def __abs__(self) -> Any:
        return self.like(abs(self.values))

    def __bool__(self) -> bool:
        return bool(self.values.any())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByMember) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"{self} differs among members, and is used as if it were one number")

    def __repr__(self) -> str:
        texts = [f"{value:.6g}" for value in self.values[: _MOST_SHOWN + 1].tolist()]
        if len(texts) > _MOST_SHOWN:
            texts[2:] = ["...", f"{self.values[-1].item():.6g}"]
        return f"{{{', '.join(texts)}}}"


def per_member(values: Sequence[complex] | np.ndarray, share: range | None = None) -> Any:
    """A `ByMember`, or a plain number if all the values are the same."""
    number = ByMember(values, share)
    return number.values[0].item() if (number.values == number.values[0]).all() else number


def all_values(number: Any) -> np.ndarray:
    """Every member's value, or the one value of a plain number, as a vector."""
    return number.values if isinstance(number, ByMember) else np.array([number])


def own_values(number: Any) -> Any:
    """The values of this rank's members as a vector. A plain number stays as it is."""
    return number.own if isinstance(number, ByMember) else number


def of_member(number: Any, member: int) -> Any:
    """One member's value, by its number in the whole ensemble."""
    return number.values[member].item() if isinstance(number, ByMember) else number


def for_each_member(function: Callable[..., complex], *numbers: Any) -> Any:
    """Apply a function of plain numbers. An `InputError` from it comes to name the member."""
    varying = [number for number in numbers if isinstance(number, ByMember)]
    if not varying:
        return function(*numbers)
    results = []
    for member in range(len(varying[0].values)):
        with naming_member(member):
            results.append(function(*(of_member(number, member) for number in numbers)))
    return varying[0].like(results)
