"""The path that serves every grid: whole transforms by a library, of modes that are padded out."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.space.columns import Columns, assignment, column_sizes
from pintcomm.space.engines import LibraryEngine
from pintcomm.space.stages import AxisStage, stage_for
from pintcomm.space.storage import Storage, boxes
from sweepers.kernels.arrays import Array, ScratchPool
from sweepers.kernels.backend import Backend
from sweepers.kernels.ops import Series, Work

_BAND_BYTES = 1 << 19
"""A CPU thread transforms this much, and picks out its modes while they are still in the cache."""
_GPU_BYTES = 1 << 24
"""A GPU pads as many fields at a time as take this much, which saves launches on a small grid."""


class LibraryTransforms:
    """Gives the steps of a transform, bound to their memory, so that a graph can hold them.

    Values are shaped (fields, *points) and coefficients (fields, modes), with a series for each.
    """

    def __init__(
        self,
        storage: Storage,
        dtype: np.dtype,
        engine: LibraryEngine,
        backend: Backend,
        comm: Comm,
        pool: ScratchPool,
        members: int = 1,
    ) -> None:
        self._storage, self._dtype, self._comm, self._pool = storage, dtype, comm, pool
        self._engine, self._on_gpu = engine, backend.on_gpu
        self._bytes = _GPU_BYTES if backend.on_gpu else _BAND_BYTES * backend.threads
        fitting = self._bytes * storage.ranks // (math.prod(storage.whole_shape) * dtype.itemsize)
        self._together = max(1, min(members, fitting))
        """How many fields share a call where one would have its own, so that members cost few."""
        self._axes = axes = range(len(storage.grid.axes))
        self.is_direct = not (
            storage.ranks > 1 or storage.is_reversed or any(map(storage.drops_modes, axes))
        )
        """Whether the library reads and writes the coefficients where they are stored."""
        # If only the first axis is periodic, a real field is still real when ranks exchange it.
        self._halves_columns = storage.halved_axis == 0
        self._halfway_dtype = np.finfo(dtype).dtype if self._halves_columns else dtype

    def _stage(self, axes: range) -> AxisStage:
        kinds = self._storage.grid.axes
        return stage_for(self._engine, {axis: kinds[axis].is_periodic for axis in axes})

    def forward(self, physical: Array, spectral: Array, series: Sequence[Series]) -> Iterator[Work]:
        storage = self._storage
        if storage.ranks > 1:
            yield from self._forward_across_ranks(physical, spectral, series)
            return
        transform, stored = self._stage(self._axes).forward, storage.in_grid_order(spectral)
        if self.is_direct:
            yield functools.partial(transform, physical, stored, series)
            return
        for some, padded in self._padded(physical):
            yield functools.partial(transform, physical[some], padded, series[some])
            for at, to in boxes(*map(storage.runs, self._axes)):
                yield assignment(padded[:, *at], stored[some, *to])

    def inverse(
        self, spectral: Array, work: Array, physical: Array, series: Sequence[Series]
    ) -> Iterator[Work]:
        """Only `work`, which is shaped as `spectral` and may be it, is overwritten."""
        storage = self._storage
        if storage.ranks > 1:
            yield from self._inverse_across_ranks(spectral, physical, series)
            return
        transform, stored = self._stage(self._axes).inverse, storage.in_grid_order(spectral)
        if self.is_direct:
            spare = stored if work is spectral else storage.in_grid_order(work)
            yield functools.partial(transform, stored, spare, physical, series)
            return
        for some, padded in self._padded(physical):
            yield assignment(0, padded)
            for to, at in boxes(*map(storage.runs, self._axes)):
                yield assignment(stored[some, *at], padded[:, *to])
            yield functools.partial(transform, padded, padded, physical[some], series[some])

    def _padded(self, physical: Array) -> Iterator[tuple[slice, Array]]:
        """The fields that go at a time, with memory for all their modes."""
        shape, fields = self._storage.whole_shape, len(physical)
        step = max(1, self._bytes // (math.prod(shape) * self._dtype.itemsize))
        if self._on_gpu and physical[0].size % 2:
            step += step % 2  # cuFFT needs real values to begin where a complex one could
        memory = self._pool.array("padded", (min(step, fields), *shape), self._dtype)
        for first in range(0, fields, step):
            yield slice(first, first + step), memory[: min(step, fields - first)]

    def _forward_across_ranks(
        self, physical: Array, spectral: Array, series: Sequence[Series]
    ) -> Iterator[Work]:
        columns, transform = self._columns(len(physical)), self._stage(self._axes[1:]).forward
        for band, halfway in self._bands(physical):
            yield functools.partial(transform, physical[band], halfway, series[band[0]])
            yield from (assignment(halfway[..., *at], place[band]) for at, place in columns.places)
        yield columns.to_columns
        if self._halves_columns:
            transform = self._stage(self._axes[:1]).forward
            for lines, padded, stored in self._real_columns(columns, spectral):
                yield functools.partial(transform, lines, padded, series)
                yield assignment(padded[:, : stored.shape[1]], stored)
            return
        for task in columns.forward(spectral, series, self._storage.own_shape[1], self._together):
            yield from task

    def _inverse_across_ranks(
        self, spectral: Array, physical: Array, series: Sequence[Series]
    ) -> Iterator[Work]:
        columns, transform = self._columns(len(physical)), self._stage(self._axes[1:]).inverse
        if self._halves_columns:
            along = self._stage(self._axes[:1]).inverse
            for lines, padded, stored in self._real_columns(columns, spectral):
                yield assignment(stored, padded[:, : stored.shape[1]])
                yield assignment(0, padded[:, stored.shape[1] :])
                yield functools.partial(along, padded, padded, lines, series)
        else:
            width = self._storage.own_shape[1]
            for task in columns.inverse(spectral, series, width, self._together):
                yield from task
        yield columns.to_rows
        for band, halfway in self._bands(physical):
            if any(map(self._storage.drops_modes, self._axes[1:])):
                yield assignment(0, halfway)
            yield from (assignment(place[band], halfway[..., *to]) for to, place in columns.places)
            yield functools.partial(transform, halfway, halfway, physical[band], series[band[0]])

    def _real_columns(self, columns: Columns, spectral: Array) -> Iterator[tuple[Array, ...]]:
        """Some fields' columns, memory for all their modes, and those that are stored."""
        storage = self._storage
        shape = (self._together, storage.whole_shape[0], *storage.own_shape[1:])
        padded = self._pool.array("padded", shape, self._dtype)
        for first in range(0, len(spectral), self._together):
            some = slice(first, first + self._together)
            lines = columns.lines[some]
            yield lines, padded[: len(lines)], storage.in_grid_order(spectral[some])

    def _columns(self, fields: int) -> Columns:
        lines, packed = (
            self._pool.array(name, (fields * size,), self._halfway_dtype)
            for name, size in zip(("lines", "packed"), column_sizes(self._storage), strict=True)
        )
        stage = self._stage(self._axes[:1])
        return Columns(self._storage, stage, self._comm, lines, packed, fields)

    def _bands(self, physical: Array) -> Iterator[tuple[tuple[slice, slice], Array]]:
        """The fields, or the rows of one, that go at a time, with memory for all their modes."""
        (fields, height), shape = physical.shape[:2], self._storage.whole_shape[1:]
        fitting = -(-self._bytes // (math.prod(shape) * self._dtype.itemsize))
        count = self._together
        step = height if self._on_gpu or count > 1 else min(height, fitting)
        memory = self._pool.array("padded", (count, step, *shape), self._halfway_dtype)
        for field in range(0, fields, count):
            for first in range(0, height, step):
                band = (slice(field, field + count), slice(first, first + step))
                yield band, memory[: fields - field, : height - first]
