"""The CPU's tuned path: to the points, through the maps and back, a band of rows at a time.

Only the transforms along the first axis see whole fields, and those hold only the stored modes.
The values at the points never leave the cache. Members make that trip one after another.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.space.axes import ChebyshevAxis
from pintcomm.space.bands import Bands
from pintcomm.space.chebyshev import ChebyshevStage
from pintcomm.space.columns import Columns, column_sizes
from pintcomm.space.engines import make_engine
from pintcomm.space.grid import Grid
from pintcomm.space.regions import split_rows
from pintcomm.space.stages import FourierStage
from pintcomm.space.storage import Storage
from pintcomm.space.trips import Trip, memory_of, with_trips
from sweepers.kernels.arrays import Scratch, ScratchPool, Stack, in_memory, of_member
from sweepers.kernels.backend import in_sequence
from sweepers.kernels.cpu import CpuBackend, Loop, joining_totals, loop_of
from sweepers.kernels.fusion import with_copies_made_early
from sweepers.kernels.ops import Call, Op, Transform, Work
from sweepers.kernels.threads import TRANSFORM_WEIGHT, even_shares, side_by_side, threads_for

_BAND_BYTES = 1 << 19
"""The size of the values at the points that a thread holds at a time, unless one row is larger."""
_PLAIN_GROWTH = 4
"""The bands of a 2D grid with all its modes are not padded, and gain more from fewer calls."""
_CALL_BYTES = 1 << 19
"""The size of the modes that one library call transforms, where the grid can be cut so finely."""
_COLUMN_BYTES = 1 << 20
"""The size of the columns that are padded and then transformed while still in the cache."""
_LEAST_STRIP_BYTES = 1 << 12
"""The least size of a row of those columns. Shorter strips are slower to read than whole rows."""
_MOST_GROWTH = 8
"""Many threads take larger pieces, up to this factor, or they would queue for Python's lock."""


class _Share(NamedTuple):
    """One member's part of a trip."""

    array_of: Callable[[Stack], np.ndarray]
    """Gives its memory in each of the call's stacks."""
    threads: range
    """The numbers of the threads that may work on it."""


class _BoundLate:
    """A call's function that is bound when it first runs, since scratch has no place before."""

    def __init__(self, bind: Callable[[Sequence[np.ndarray]], Work]) -> None:
        self._bind = bind

    def __call__(self, *arrays: np.ndarray) -> None:
        if hasattr(self, "_bind"):
            self._work = self._bind(arrays)
            del self._bind  # It leads back to the space, which would then be freed only as garbage.
        self._work()


class PlaneTransformer:
    """Replaces a space's transforms, and the maps between them, by calls.

    All axes of its storage are periodic, but for the first, which may be a Chebyshev one.
    """

    def __init__(
        self, storage: Storage, dtype: np.dtype, threads: int, comm: Comm, members: int = 1
    ) -> None:
        """`dtype` is that of the coefficients."""
        if len(storage.grid.axes) == 1:  # It is the only row of a 2D grid.
            [axis], halved = storage.grid.axes, None if storage.halved_axis is None else 1
            storage = Storage(Grid((axis.resized(1), axis)), halved, 0, 1)
        self._storage, self._dtype, self._threads, self._comm = storage, dtype, threads, comm
        self._members = members
        rows = split_rows(storage.grid.shape[0], storage.ranks)[storage.rank]
        self._height, self._row_shape = rows.stop - rows.start, storage.grid.shape[1:]
        self._row_points = math.prod(self._row_shape)
        self._engine = make_engine(CpuBackend(threads=1))
        self._is_in_place = storage.ranks == members == 1 and not storage.drops_modes(0)
        """Whether the coefficients' own memory serves for their columns."""
        is_flat = storage.grid.is_periodic and len(storage.grid.axes) == 2
        self.inverse_copies = self._is_in_place and is_flat
        """In 3D the copy is better made a strip at a time, just before that is transformed."""
        self._band_bytes = _BAND_BYTES * (_PLAIN_GROWTH if self.inverse_copies else 1)
        self._pool = ScratchPool(np)
        self._pool_of_thread = functools.cache(lambda _: ScratchPool(np))

    def fuse(self, ops: Sequence[Op], owner: object) -> list[Op]:
        """The operations, with calls in place of the transforms of `owner` and their maps."""

        def is_ours(op: Op) -> bool:
            return isinstance(op, Transform) and op.transformer is owner

        call_of = functools.cache(self._call)  # A step makes the same trips in every sweep.
        points = self._members * self._height * self._row_points
        items = with_trips(with_copies_made_early(ops), is_ours, points, self._members)
        return [call_of(item) if isinstance(item, Trip) else item for item in items]

    def _call(self, trip: Trip) -> Call:
        modes = {op: self._mode_stacks(trip, op) for op in trip.transforms}
        stacks = [stack for stack in trip.point_stacks if not trip.passes(stack)]
        stacks += itertools.chain(*modes.values())

        def bind(arrays: Sequence[np.ndarray]) -> Work:
            return self._bind(trip, modes, dict(zip(map(id, stacks), arrays, strict=True)))

        return Call(_BoundLate(bind), tuple(stacks))

    def _side_by_side(self, trip: Trip) -> int:
        """How many members go at a time: a thread takes whole ones, if that lets more work."""
        size = TRANSFORM_WEIGHT * self._height * self._row_bytes(trip)
        count = min(self._members, threads_for(self._threads, self._members * size))
        return count if self._storage.ranks == 1 and count > threads_for(self._threads, size) else 1

    def _mode_stacks(self, trip: Trip, op: Transform) -> list[Stack]:
        """A transform's coefficients, and the memory of its `Columns`.

        A band's results take the place of its input. Across ranks the fields of a row lie
        together, so that needs equally many of both.
        """
        storage, fields, count = self._storage, _fields(op), self._side_by_side(trip)
        is_apart = storage.ranks > 1 and _fields(trip.transforms[0]) != fields
        most = max(map(_fields, trip.transforms)) if count > 1 else fields
        lines, packed = (
            Scratch(self._pool, (name, is_apart), (count, most, size), self._dtype)
            for name, size in zip(("lines", "packed"), column_sizes(storage), strict=True)
        )
        coefficients, spare = (op.out, op.out) if op.is_forward else (op.source, op.work)
        return [coefficients, spare if self._is_in_place else lines, packed]

    def _bind(
        self, trip: Trip, modes: dict[Transform, list[Stack]], memory: dict[int, np.ndarray]
    ) -> Work:
        members, count = self._members, self._side_by_side(trip)
        threads = self._threads if count == 1 else 1
        bands = self._bands(trip, threads)
        totals = [np.zeros((members, len(bands), len(op.trace.totals))) for op in trip.maps]
        loops = [loop_of(op) for op in trip.maps]

        def one(seat: int, member: int) -> Iterator[Work]:
            def array_of(stack: Stack) -> np.ndarray:
                if isinstance(stack, Scratch) and stack.pool is self._pool:
                    return memory[id(stack)][seat : seat + 1]
                return of_member(stack, memory[id(stack)], member, members)

            share = _Share(array_of, range(seat * threads, (seat + 1) * threads))
            columns, before, after = self._ends(modes, share)
            formulas = [(loop, sums[member]) for loop, sums in zip(loops, totals, strict=True)]
            yield from (*before, self._through_bands(trip, columns, formulas, share), *after)

        shares = [
            in_sequence([step for member in range(members)[own] for step in one(seat, member)])
            for seat, own in enumerate(even_shares(members, count))
        ]
        joins = [
            joining_totals(op, sums.reshape(op.members, -1, sums.shape[2]).swapaxes(0, 1))
            for op, sums in zip(trip.maps, totals, strict=True)
            if sums.size
        ]
        return in_sequence([side_by_side(shares, self._threads), *filter(None, joins)])

    def _ends(
        self, modes: dict[Transform, list[Stack]], share: _Share
    ) -> tuple[dict[Transform, Columns], list[Work], list[Work]]:
        """Each transform's columns, and the work on them before the bands and after."""
        is_chebyshev = isinstance(self._storage.grid.axes[0], ChebyshevAxis)
        stage = (
            ChebyshevStage(self._engine) if is_chebyshev else FourierStage(self._engine, range(1))
        )
        columns, before, after = {}, list[Work](), list[Work]()
        for op, stacks in modes.items():
            coefficients, lines, packed = map(share.array_of, stacks)
            fields = _fields(op)
            own = Columns(self._storage, stage, self._comm, lines[:, :fields], packed, fields)
            columns[op], transform = own, self._along_columns(op, own, coefficients, share)
            if op.is_forward:
                after = [own.to_columns, transform]
            else:
                before = [transform, own.to_rows]
        return columns, before, after

    def _along_columns(
        self, op: Transform, columns: Columns, coefficients: np.ndarray, share: _Share
    ) -> Work:
        storage, fields = self._storage, _fields(op)
        size = fields * column_sizes(storage)[0] * self._dtype.itemsize
        threads, growth = _sharing(len(share.threads), size)
        strip = _COLUMN_BYTES * growth // storage.grid.shape[0]
        width = math.ceil(storage.own_shape[1] / (threads // math.gcd(threads, fields)))
        if strip >= _LEAST_STRIP_BYTES:
            depth = math.prod(storage.own_shape[2:]) * self._dtype.itemsize
            width = min(width, max(1, strip // depth))
        transform = columns.forward if op.is_forward else columns.inverse
        tasks = transform(coefficients, [()] * fields, width)
        parts = (itertools.chain(*tasks[part]) for part in even_shares(len(tasks), threads))
        return side_by_side([in_sequence(list(steps)) for steps in parts], self._threads)

    def _row_bytes(self, trip: Trip) -> int:
        return self._row_points * sum(_point_bytes(op) for op in trip.transforms)

    def _bands(self, trip: Trip, most_threads: int) -> list[slice]:
        threads, growth = _sharing(most_threads, self._height * self._row_bytes(trip))
        height = max(1, self._band_bytes * growth // self._row_bytes(trip))
        count = min(self._height, threads * -(-self._height // (height * threads)))
        return even_shares(self._height, count)

    def _through_bands(
        self,
        trip: Trip,
        columns: dict[Transform, Columns],
        formulas: list[tuple[Loop, np.ndarray]],
        share: _Share,
    ) -> Work:
        """`formulas` has each map's loop, and memory for the totals of each band."""
        threads, growth = _sharing(len(share.threads), self._height * self._row_bytes(trip))
        bands = self._bands(trip, len(share.threads))

        def steps(thread: int, own: slice) -> Iterator[Work]:
            pool = self._pool_of_thread(share.threads[thread])
            within = Bands(self._storage, self._dtype, self._engine, pool, _CALL_BYTES * growth)

            def part(stack: Stack, rows: slice) -> np.ndarray:
                first, last = rows.start * self._row_points, rows.stop * self._row_points
                if isinstance(stack, Scratch) and trip.passes(stack):
                    shape = (*stack.shape[:2], last - first)
                    return in_memory(replace(stack, pool=pool, name=memory_of(stack), shape=shape))
                array = share.array_of(stack)
                return array[..., first:last] if array.shape[2] > 1 else array

            def values(stack: Stack, rows: slice) -> np.ndarray:
                return part(stack, rows).reshape(-1, rows.stop - rows.start, *self._row_shape)

            for stack in trip.point_stacks:  # so that none moves while the others are bound
                part(stack, slice(0, -(-self._height // len(bands))))
            for number, rows in list(enumerate(bands))[own]:
                if op := trip.inverse:
                    yield from within.inverse(columns[op].places, rows, values(op.out, rows))
                for formula, (loop, sums) in zip(trip.maps, formulas, strict=True):
                    yield loop([part(stack, rows) for stack in formula.stacks], sums[number])
                if op := trip.forward:
                    yield from within.forward(values(op.source, rows), columns[op].places, rows)

        shares = [list(steps(*entry)) for entry in enumerate(even_shares(len(bands), threads))]
        return side_by_side(list(map(in_sequence, shares)), self._threads)


def _sharing(most_threads: int, size: int) -> tuple[int, int]:
    """The threads that transform so many bytes, and the factor by which their pieces grow."""
    threads = threads_for(most_threads, TRANSFORM_WEIGHT * size)
    return threads, min(max(1, threads // 2), _MOST_GROWTH)


def _fields(op: Transform) -> int:
    return op.out.shape[0] * op.out.shape[1]


def _point_bytes(op: Transform) -> int:
    """The bytes that all the transform's fields take at one point."""
    return _fields(op) * (op.source if op.is_forward else op.out).dtype.itemsize
