"""What a sweep's formula sees of one mode: small vectors over the fields."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from sweepers.kernels.tracing import Operand, Value


class Vector:
    """A value for each field. Products with another `Vector` are taken field by field."""

    __array_ufunc__ = None

    def __init__(self, entries: Iterable[Value]) -> None:
        self.entries = tuple(entries)

    def __add__(self, other: Vector | int) -> Vector:
        if not isinstance(other, Vector):  # the 0 of an empty sum
            return self
        return Vector(a + b for a, b in zip(self.entries, other.entries, strict=True))

    def __sub__(self, other: Vector | int) -> Vector:
        if not isinstance(other, Vector):
            return self
        return Vector(a - b for a, b in zip(self.entries, other.entries, strict=True))

    def __mul__(self, factor: Vector | Value | float) -> Vector:
        if isinstance(factor, Vector):
            return Vector(a * b for a, b in zip(self.entries, factor.entries, strict=True))
        return Vector(entry * factor for entry in self.entries)

    __radd__ = __add__
    __rmul__ = __mul__


class Stack:
    """An operand of shape (blocks, fields, modes), read and written a block at a time."""

    def __init__(self, operand: Operand, fields: int, only_block: int | None = None) -> None:
        self._operand, self._fields, self._only_block = operand, fields, only_block

    def __getitem__(self, block: int) -> Vector:
        block = block if self._only_block is None else self._only_block
        return Vector(self._operand[block, field] for field in range(self._fields))

    def __setitem__(self, block: int, vector: Vector) -> None:
        for field, value in enumerate(vector.entries):
            self._operand[block, field] = value


class Matrix:
    """A sparse matrix over the fields."""

    def __init__(self, entries: dict[tuple[int, int], Value]) -> None:
        self.entries = entries

    def __matmul__(self, vector: Vector) -> Vector:
        rows = [0 * value for value in vector.entries]
        for (row, column), entry in self.entries.items():
            rows[row] += entry * vector.entries[column]
        return Vector(rows)

    def solve_shifted(self, factor: Value, rhs: Vector) -> Vector:
        """The x with (I - factor * self) x = rhs. Cramer's rule needs no pivots, so no branches."""
        one = factor.trace.lift(1)
        shifted = {(field, field): one for field in range(len(rhs.entries))}
        for place, entry in self.entries.items():
            shifted[place] = shifted.get(place, 0) - factor * entry

        @functools.cache
        def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Value:
            terms = (
                (-1) ** i * shifted[rows[0], column] * minor(rows[1:], _without(columns, i))
                for i, column in enumerate(columns)
                if (rows[0], column) in shifted
            )
            return sum(terms, 0 * one) if rows else one

        solution = list(rhs.entries)
        for group in coupled_groups(len(solution), self.entries):
            scale = minor(group, group).reciprocal()
            for j, field in enumerate(group):
                solution[field] = scale * sum(
                    (-1) ** (i + j) * minor(_without(group, i), _without(group, j)) * rhs.entries[f]
                    for i, f in enumerate(group)
                )
        return Vector(solution)


def _without(items: tuple[int, ...], position: int) -> tuple[int, ...]:
    return items[:position] + items[position + 1 :]


def coupled_groups(fields: int, entries: Iterable[tuple[int, int]]) -> list[tuple[int, ...]]:
    """The sets of fields that matrix entries at these places tie together."""
    group_of = {field: frozenset([field]) for field in range(fields)}
    for row, column in entries:
        joined = group_of[row] | group_of[column]
        group_of.update(dict.fromkeys(joined, joined))
    return sorted({tuple(sorted(group)) for group in group_of.values()})


@dataclass(frozen=True)
class Mode:
    """A step's data at one mode. Reads give what was there before the kernel."""

    u: Stack
    N: Stack
    """The explicit term at each point."""
    L: Matrix
    dt: Value
    table: Stack
    """The sweeper's own coefficients, if it has any that vary with the mode."""
    correction: Stack | None
    """The FAS correction, on a coarse level."""

    def corrected(self, m: int, value: Vector) -> Vector:
        return value if self.correction is None else value + self.correction[m]
