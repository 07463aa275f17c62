"""The part of a transform that needs all rows: along the first axis, and between the ranks."""

import functools
import math
import operator
from collections.abc import Sequence
from itertools import accumulate

from pintcomm.comm.protocol import Comm
from pintcomm.space.axes import ChebyshevAxis
from pintcomm.space.regions import split_rows
from pintcomm.space.stages import AxisStage
from pintcomm.space.storage import Storage, boxes
from sweepers.kernels.arrays import Array, address_of
from sweepers.kernels.ops import Series, Work

Holding = tuple[tuple[slice, ...], Array]
"""Some modes of the later axes, as indices into their whole transform, and the view that holds
them for this rank's rows. That is shaped (fields, rows, *modes)."""


def assignment(source: Array | int, target: Array) -> Work:
    return functools.partial(operator.setitem, target, ..., source)


def column_sizes(storage: Storage) -> tuple[int, int]:
    """How many values of one field `Columns` needs for its `lines`, and for `packed`."""
    rows = split_rows(storage.grid.shape[0], storage.ranks)[storage.rank]
    own, stored = math.prod(storage.own_shape[1:]), math.prod(map(len, storage.stored_numbers[1:]))
    return storage.grid.shape[0] * own, (rows.stop - rows.start) * (stored - own)


class Columns:
    """Holds a stack halfway: at the points of the first axis, and the stored modes of the others.

    A rank transforms whole columns of its own modes, in `lines`. Its rows of the other ranks'
    modes travel in `packed`, in one exchange for all fields. What it keeps is never sent.
    """

    def __init__(
        self,
        storage: Storage,
        stage: AxisStage,
        comm: Comm,
        lines: Array,
        packed: Array,
        fields: int,
    ) -> None:
        """`stage` transforms along the first axis. `lines` and `packed` are contiguous memory."""
        self._storage, self._stage, self._comm = storage, stage, comm
        # A Chebyshev axis's stage pads by itself.
        self._pads = storage.drops_modes(0) and not isinstance(storage.grid.axes[0], ChebyshevAxis)
        self._memory, self._packed = lines.reshape(-1), packed.reshape(-1)
        length, own = storage.grid.shape[0], storage.own_shape[1:]
        deeper = [storage.runs(axis) for axis in range(2, len(storage.grid.axes))]
        rows = split_rows(length, storage.ranks)
        own_rows = rows[storage.rank]
        # The exchange needs each rank's rows together, with all their fields.
        self.lines = (
            lines.reshape(length, fields, *own).swapaxes(0, 1)
            if storage.ranks > 1
            else lines.reshape(fields, length, *own)
        )
        blocks = [(storage.own_runs(1), self.lines[:, own_rows])]
        if storage.ranks > 1:
            is_other = [rank != storage.rank for rank in range(storage.ranks)]
            shares, height = storage.shares(1, storage.ranks), own_rows.stop - own_rows.start
            size = height * fields * math.prod(own[1:])
            counts = [size * runs[-1][1].stop * is_other[n] for n, runs in enumerate(shares)]
            self._packed_layout = (counts, [0, *accumulate(counts[:-1])])
            for runs, count, first in zip(shares, *self._packed_layout, strict=True):
                if count:
                    block = self._packed[first : first + count]
                    blocks.append(
                        (runs, block.reshape(height, fields, -1, *own[1:]).swapaxes(0, 1))
                    )
            size = fields * math.prod(own)
            counts = [size * (part.stop - part.start) * is_other[n] for n, part in enumerate(rows)]
            self._lines_layout = (counts, [size * part.start for part in rows])
        self.places: list[Holding] = [
            (whole, block[..., *stored])
            for runs, block in blocks
            for whole, stored in boxes(runs, *deeper)
        ]

    def to_rows(self) -> None:
        """Send the transformed columns to the ranks that hold their rows."""
        if self._storage.ranks > 1:
            sent, received = [self._memory, self._lines_layout], [self._packed, self._packed_layout]
            self._comm.Alltoallv(sent, received)

    def to_columns(self) -> None:
        """Send what `places` hold to the ranks that store those modes."""
        if self._storage.ranks > 1:
            sent, received = [self._packed, self._packed_layout], [self._memory, self._lines_layout]
            self._comm.Alltoallv(sent, received)

    def inverse(
        self, spectral: Array, series: Sequence[Series], width: int, fields: int = 1
    ) -> list[list[Work]]:
        """Independent tasks that fill the columns, each for some `fields` and `width` modes."""
        storage, tasks = self._storage, list[list[Work]]()
        for stored, lines, own_series in self._pieces(spectral, series, width, fields):
            steps = []
            if self._pads:
                steps += [assignment(stored[:, at], lines[:, to]) for to, at in storage.runs(0)]
                steps.append(assignment(0, lines[:, storage.gap(0)]))
                stored = lines
            transform = functools.partial(self._stage.inverse, stored, lines, lines, own_series)
            tasks.append([*steps, transform])
        return tasks

    def forward(
        self, spectral: Array, series: Sequence[Series], width: int, fields: int = 1
    ) -> list[list[Work]]:
        """Independent tasks that take the columns to `spectral`, in the pieces of `inverse`."""
        storage, tasks = self._storage, list[list[Work]]()
        for stored, lines, own_series in self._pieces(spectral, series, width, fields):
            steps = []
            if self._pads:
                steps += [assignment(lines[:, at], stored[:, to]) for at, to in storage.runs(0)]
                stored = lines
            tasks.append(
                [functools.partial(self._stage.forward, lines, stored, own_series), *steps]
            )
        return tasks

    def _pieces(
        self, spectral: Array, series: Sequence[Series], width: int, fields: int
    ) -> list[tuple[Array, Array, Sequence[Series]]]:
        """Views of the coefficients and of the columns, which are one object if they coincide."""
        stored, pieces = self._storage.in_grid_order(spectral.reshape(len(self.lines), -1)), []
        is_in_place = address_of(spectral) == address_of(self._memory)
        for field in range(0, len(stored), fields):
            for first in range(0, stored.shape[2], width):
                piece = (slice(field, field + fields), slice(None), slice(first, first + width))
                lines = self.lines[piece]
                pieces.append((lines if is_in_place else stored[piece], lines, series[piece[0]]))
        return pieces
