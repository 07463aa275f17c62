"""The arrays that operations work on: real ones, and scratch that may never need memory."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

Array = Any
"""A NumPy or a CuPy array."""
Row = Hashable
"""Tells one row of memory from all others, through whichever view it is reached."""


class ScratchPool:
    """Memory that all who ask by one name share, so it keeps nothing from one work to the next."""

    def __init__(self, xp: ModuleType) -> None:
        self._xp = xp
        self._memory: dict[Hashable, Array] = {}

    def array(self, name: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        key, count = (name, dtype), math.prod(shape)
        if key not in self._memory or self._memory[key].size < count:
            self._memory[key] = self._xp.zeros(count, dtype)
        return self._memory[key][:count].reshape(shape)


@dataclass(frozen=True)
class Scratch:
    """A stack in a pool. It gets memory only if compiled work still has to store it."""

    pool: ScratchPool
    name: Hashable
    shape: tuple[int, int, int]
    dtype: np.dtype
    first_row: int = 0
    rows_after: int = 0
    """With `first_row`, where a part lies in the whole that has this name."""

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True, eq=False)
class Repeated:
    """A stack that varies along one axis of the points only, such as a wavenumber, to be read.

    Point i has the value `array[block, row, i // run % array.shape[2]]`.
    """

    array: Array
    run: int
    points: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.array.shape[0], self.array.shape[1], self.points)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype


@dataclass(frozen=True, eq=False)
class Padded:
    """A stack within longer lines, for a GPU's maps: each `run` of points has a `gap` after `low`.

    With `is_gap` the stack is those gaps, to be filled with one value. None may exceed a run.
    """

    array: Array
    run: int
    low: int
    gap: int
    is_gap: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        blocks, rows, length = self.array.shape
        return (blocks, rows, length // (self.run + self.gap) * self.run)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype


Stack = Array | Scratch | Repeated | Padded
"""Values of shape (blocks, rows, points), in C order."""


def per_member(array: Array, points: int) -> Stack:
    """A stack to be read, whose points fall into a run for each number in a row of `array`."""
    count = array.shape[2]
    return array if count in (1, points) else Repeated(array, points // count, points)


def tiled(array: Array, points: int) -> Stack:
    """A stack to be read, whose rows repeat those of `array`, as for members that share them."""
    return array if array.shape[2] in (1, points) else Repeated(array, 1, points)


def is_plain_by_member(stack: Stack, points: int) -> bool:
    """Whether each member of so many points has a number of its own in a row, or a stretch."""
    if not isinstance(stack, Repeated):
        return True
    return (stack.array.shape[2] if stack.run == 1 else stack.run) % points == 0


def of_member(stack: Stack, array: Array, member: int, members: int) -> Array:
    """One member's view of a stack's memory. The stack must be `is_plain_by_member`."""
    points = stack.shape[2] // members
    run = stack.run if isinstance(stack, Repeated) else 1
    first = member * points // run % array.shape[2]
    return array if array.shape[2] == 1 else array[..., first : first + (points if run == 1 else 1)]


def in_memory(stack: Stack) -> Array:
    """The array behind a stack, which is allocated now if it is scratch."""
    if isinstance(stack, Scratch):
        blocks, rows, points = stack.shape
        end = stack.first_row + blocks * rows
        whole = stack.pool.array(stack.name, (end + stack.rows_after, points), stack.dtype)
        return whole[stack.first_row : end].reshape(stack.shape)
    if isinstance(stack, Repeated | Padded):
        return stack.array
    assert stack.flags.c_contiguous  # kernels work on raw memory
    return stack


def address_of(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def row_of(stack: Stack, block: int, row: int) -> Row:
    if isinstance(stack, Repeated):
        return f"{row_of(stack.array, block, row)} in runs of {stack.run}"
    if isinstance(stack, Padded):
        return f"{row_of(stack.array, block, row)} {'within' if stack.is_gap else 'around'} gaps"
    _, rows, points = stack.shape
    if isinstance(stack, Scratch):
        return (id(stack.pool), stack.name, stack.dtype, stack.first_row + block * rows + row)
    return address_of(stack) + (block * rows + row) * points * stack.dtype.itemsize


def is_scratch_row(row: Row) -> bool:
    return isinstance(row, tuple)


def single_row(stack: Stack, block: int, row: int) -> Stack:
    """A view of one row, as a stack of its own."""
    if isinstance(stack, Repeated | Padded):
        return replace(stack, array=single_row(stack.array, block, row))
    if not isinstance(stack, Scratch):
        return stack[block : block + 1, row : row + 1]
    blocks, rows, points = stack.shape
    before = block * rows + row
    after = stack.rows_after + blocks * rows - before - 1
    return replace(
        stack, shape=(1, 1, points), first_row=stack.first_row + before, rows_after=after
    )


def rows_of(stack: Stack) -> list[Row]:
    """Those of all blocks, in the order of memory."""
    return [row_of(stack, *index) for index in np.ndindex(*stack.shape[:2])]
