"""Running a formula on symbolic values, to record its arithmetic at one point.

Complex arithmetic is recorded as real arithmetic, so a part that is known to be zero costs nothing.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from sweepers.kernels.arrays import Padded, Repeated, Stack

BATCH = "b"
"""Used as a first index, it picks the member of the batch that the kernel is working on."""
ZERO, ONE = "zero", "one"


class Statement(NamedTuple):
    name: str
    operation: str
    arguments: tuple[str, ...]


class Place(NamedTuple):
    """Element `[block, row, point]` of an operand."""

    operand: int
    block: int | str
    row: int


@dataclass(frozen=True)
class Total:
    """A real value that a formula wants reduced over all points. For a maximum, not negative."""

    kind: Literal["sum", "max"]
    value: Value


class Value:
    """A number at the kernel's point: the names of its real and imaginary parts."""

    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators below

    def __init__(self, trace: Trace, re: str, im: str = ZERO) -> None:
        self.trace, self.re, self.im = trace, re, im

    @property
    def is_real(self) -> bool:
        return self.im == ZERO

    @property
    def real(self) -> Value:
        return Value(self.trace, self.re)

    @property
    def imag(self) -> Value:
        return Value(self.trace, self.im)

    def conjugate(self) -> Value:
        return Value(self.trace, self.re, self.trace.subtract(ZERO, self.im))

    def __add__(self, other: Value | complex) -> Value:
        trace, other = self.trace, self.trace.lift(other)
        return Value(trace, trace.add(self.re, other.re), trace.add(self.im, other.im))

    def __sub__(self, other: Value | complex) -> Value:
        trace, other = self.trace, self.trace.lift(other)
        return Value(trace, trace.subtract(self.re, other.re), trace.subtract(self.im, other.im))

    def __mul__(self, other: Value | complex) -> Value:
        trace, other = self.trace, self.trace.lift(other)
        times = trace.multiply
        return Value(
            trace,
            trace.subtract(times(self.re, other.re), times(self.im, other.im)),
            trace.add(times(self.re, other.im), times(self.im, other.re)),
        )

    def __truediv__(self, other: Value | complex) -> Value:
        return self * self.trace.lift(other).reciprocal()

    def __rsub__(self, other: complex) -> Value:
        return self.trace.lift(other) - self

    def __rtruediv__(self, other: complex) -> Value:
        return self.reciprocal() * other

    def __neg__(self) -> Value:
        return 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    def reciprocal(self) -> Value:
        if not self.is_real:
            return self.conjugate() * self.squared_modulus().reciprocal()
        return self if self.re == ONE else self.call("divide_one")

    def squared_modulus(self) -> Value:
        return self.real * self.real + self.imag * self.imag

    def call(self, operation: str, *others: Value | float) -> Value:
        """Apply a real operation that both printers know to the real parts."""
        names = (self.trace.lift(value).re for value in (self, *others))
        return Value(self.trace, self.trace.record(operation, *names))


class Operand:
    """An array of shape (blocks, rows, points), indexed by `[block, row]` at the kernel's point.

    Reads see the array as it was before the kernel. One with a single point is uniform.
    """

    def __init__(self, trace: Trace, number: int, array: Stack) -> None:
        self.trace, self._number = trace, number
        self.dtype = np.dtype(array.dtype)
        self.is_complex = self.dtype.kind == "c"
        self.is_uniform = array.shape[2] == 1
        self.repeat: tuple[int, int] | None = None
        """Of a `Repeated` stack: the points that share a value, and the number of values."""
        if isinstance(array, Repeated) and not self.is_uniform:
            self.repeat = (array.run, array.array.shape[2])
        self.is_whole = not (self.is_uniform or self.repeat)
        self.padding: tuple[int, int, int, bool] | None = None
        """The fields of a `Padded` stack, but for its array."""
        if isinstance(array, Padded):
            self.padding = (array.run, array.low, array.gap, array.is_gap)

    def __getitem__(self, index: tuple[int | str, int]) -> Value:
        loads = self.trace.loads
        name = loads.setdefault(Place(self._number, *index), f"x{len(loads)}")
        return Value(self.trace, f"{name}r", f"{name}i" if self.is_complex else ZERO)

    def __setitem__(self, index: tuple[int | str, int], value: Value | complex) -> None:
        value = self.trace.lift(value)
        if not (value.is_real or self.is_complex):
            raise TypeError("a complex value cannot be stored in a real array")
        self.trace.stores[Place(self._number, *index)] = value


Formula = Callable[..., Iterable[Total] | None]
"""Takes an `Operand` for each array, assigns to some, and may return totals."""


def distinct(arrays: Sequence[Stack]) -> list[Stack]:
    """The array of each operand. One that is passed twice is one operand, as compilers must see."""
    return list({id(array): array for array in arrays}.values())


class Trace:
    """What a formula does at one point: loads, then statements, then stores and totals.

    It keeps no array: its values point back at it, so it is freed only as garbage, which is late.
    """

    def __init__(self, formula: Formula, arrays: Sequence[Stack]) -> None:
        self.loads: dict[Place, str] = {}
        self.stores: dict[Place, Value] = {}
        self.constants: dict[float, str] = {}
        self._names: dict[tuple[str, tuple[str, ...]], str] = {}
        own = distinct(arrays)
        self.operands = [Operand(self, *entry) for entry in enumerate(own)]
        operand_of = dict(zip(map(id, own), self.operands, strict=True))
        self.totals = list(formula(*(operand_of[id(array)] for array in arrays)) or ())
        self.real_dtype = np.finfo(arrays[0].dtype).dtype
        self.points = max(array.shape[2] for array in arrays)
        self.places = list({**self.loads, **self.stores})
        self._check_operands(own)

    def _check_operands(self, arrays: list[Stack]) -> None:
        """Kernels work on raw memory, where a misfit would go unnoticed."""
        for number, block, row in self.places:
            array = arrays[number]
            assert np.finfo(array.dtype).dtype == self.real_dtype
            assert array.shape[2] in (1, self.points)
            assert row < array.shape[1]
            assert isinstance(block, str) or block < array.shape[0]

    @property
    def statements(self) -> list[Statement]:
        return [Statement(name, *what) for what, name in self._names.items()]

    def without_repeats(self) -> Trace:
        """The same trace for a stretch of points in which each repeated row is whole or uniform."""
        trace = copy.copy(self)
        trace.operands = list(map(copy.copy, self.operands))
        for operand in trace.operands:
            if operand.repeat:
                operand.is_whole = operand.repeat[0] == 1
                operand.is_uniform, operand.repeat = not operand.is_whole, None
        return trace

    def needed_by(self, stores: Collection[Place]) -> set[str]:
        """The names that these stores and the totals depend on."""
        results = [*(self.stores[place] for place in stores), *(t.value for t in self.totals)]
        needed = {name for value in results for name in (value.re, value.im)}
        for (_, arguments), name in reversed(self._names.items()):
            if name in needed:
                needed.update(arguments)
        return needed

    def replay(
        self, other: Trace, read: Callable[[Place], Value], only: Collection[Place] | None = None
    ) -> tuple[dict[Place, Value], list[Total]]:
        """Record this arithmetic in another trace, and give what it stores and totals there.

        With `only`, the other stores are left out, and so is all that only they need.
        """
        kept = self.stores if only is None else only
        needed, names = self.needed_by(kept), {ZERO: ZERO, ONE: ONE}
        for number, name in self.constants.items():
            if name in needed:
                names[name] = other._constant(number)
        for place, name in self.loads.items():
            if {f"{name}r", f"{name}i"} & needed:
                value = read(place)
                names[f"{name}r"], names[f"{name}i"] = value.re, value.im
        simplifying = {"add": other.add, "subtract": other.subtract, "multiply": other.multiply}
        for (operation, arguments), name in self._names.items():
            if name in needed:
                record = simplifying.get(operation) or functools.partial(other.record, operation)
                names[name] = record(*(names[argument] for argument in arguments))

        def there(value: Value) -> Value:
            return Value(other, names[value.re], names[value.im])

        stores = {place: there(self.stores[place]) for place in kept}
        return stores, [Total(total.kind, there(total.value)) for total in self.totals]

    def record(self, operation: str, *arguments: str) -> str:
        """Name the result; an operation that was seen before keeps its first name."""
        return self._names.setdefault((operation, arguments), f"v{len(self._names)}")

    def lift(self, value: Value | complex) -> Value:
        if isinstance(value, Value):
            return value
        return Value(self, self._constant(value.real), self._constant(value.imag))

    def _constant(self, number: float) -> str:
        if number in (0, 1):
            return ONE if number else ZERO
        return self.constants.setdefault(float(number), f"c{len(self.constants)}")

    def add(self, a: str, b: str) -> str:
        return b if a == ZERO else a if b == ZERO else self.record("add", a, b)

    def subtract(self, a: str, b: str) -> str:
        return a if b == ZERO else self.record("subtract", a, b)

    def multiply(self, a: str, b: str) -> str:
        if ZERO in (a, b):
            return ZERO
        return b if a == ONE else a if b == ONE else self.record("multiply", a, b)
