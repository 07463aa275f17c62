"""Which modes each rank across nodes holds, and the exchanges between shares and whole states."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array, Stack, in_memory
from sweepers.kernels.ops import Call, Op

_LONG_ROW_BYTES = 1 << 18
"""A longer row is worth a call of its own, which needs no packing and no memory to pack in."""
_Layout = tuple[list[int], list[int]]
Pieces = tuple[Array, _Layout]
"""A flat array, with the size and the offset of a piece for each rank."""


def exchange(comm: Comm, sent: Pieces, received: Pieces) -> None:
    """Give each rank its piece. A rank copies its own, which is quicker than sending it."""
    me, buffers, own = comm.Get_rank(), [], []
    for array, (counts, offsets) in (sent, received):
        buffers.append([array, ([*counts[:me], 0, *counts[me + 1 :]], offsets)])
        own.append(array[offsets[me] : offsets[me] + counts[me]])
    own[1][...] = own[0]
    comm.Alltoallv(*buffers)


class ModeShares:
    """Each member's modes, in a run for each rank of `comm`. All exchanges are collective.

    A share is shaped as a state, with `own` in the place of each member's modes. An exchange takes
    `blocks`: for each rank, those of a stack of shares that it holds whole.
    """

    def __init__(self, space: Space, fields: int, comm: Comm, most_modes: int) -> None:
        """`most_modes` is over the ranks across space, which must all make the same calls."""
        self.space, self.comm, self._fields = space, comm, fields
        self.rank, self.ranks = comm.Get_rank(), comm.Get_size()
        self.edges = np.arange(self.ranks + 1) * space.modes // self.ranks
        self._runs = list(itertools.starmap(slice, itertools.pairwise(self.edges.tolist())))
        self._sizes: list[int] = np.diff(self.edges).tolist()
        self.own, self._rows = self._sizes[self.rank], fields * space.members
        self.shape = (fields, space.members * self.own)
        self.has_long_rows = most_modes * space.spectral_dtype.itemsize >= _LONG_ROW_BYTES

    def own_part(self, whole: Array) -> Array:
        """A view of this rank's modes in rows of whole members, shaped (rows, own)."""
        return whole.reshape(-1, self.space.modes)[:, self._runs[self.rank]]

    def keep(self, whole: Array, share: Array) -> None:
        """Copy this rank's share of whole states. It exchanges nothing."""
        share.reshape(-1, self.own)[...] = self.own_part(whole)

    def to_whole(self, shares: Stack, whole: Stack, blocks: Sequence[range]) -> Op:
        return self._call(True, shares, whole, blocks)

    def to_shares(self, whole: Stack, shares: Stack, blocks: Sequence[range]) -> Op:
        return self._call(False, shares, whole, blocks)

    def to_all(self, share: Stack, whole: Stack) -> Call:
        """The operation that gives every rank the whole of one state."""
        return self._call(True, share, whole, [range(1)] * self.ranks)

    def gather(self, share: Array, whole: Array) -> None:
        """Do now what `to_all` lists."""
        call = self.to_all(self.space.backend.xp.ascontiguousarray(share), whole)
        call.function(*map(in_memory, call.stacks))

    def _call(self, gathers: bool, shares: Stack, whole: Stack, blocks: Sequence[range]) -> Call:
        longest = max(map(len, blocks))
        if longest == 1 and (self.has_long_rows or self._rows == 1):
            layouts = (self._in_shares(blocks, 1), self._in_whole(len(blocks[self.rank]), 1))
            return Call(functools.partial(self._row_by_row, gathers, *layouts), (shares, whole))
        rows = len(blocks[self.rank]) * self._rows
        layouts = (self._in_shares(blocks, self._rows), self._in_whole(rows, rows))
        packed = self.space.scratch_stack("packed", longest, self._fields, spectral=True)
        exchange = functools.partial(self._packed, gathers, rows, *layouts)
        return Call(exchange, (shares, whole, packed))

    def _in_shares(self, blocks: Sequence[range], rows: int) -> _Layout:
        """The counts and offsets of so many rows of each rank's blocks."""
        counts = [len(theirs) * rows * self.own for theirs in blocks]
        return counts, [theirs.start * self._rows * self.own for theirs in blocks]

    def _in_whole(self, rows: int, stride: int) -> _Layout:
        return [rows * size for size in self._sizes], [stride * run.start for run in self._runs]

    def _exchange(self, gathers: bool, of_shares: Pieces, of_whole: Pieces) -> None:
        exchange(self.comm, *((of_shares, of_whole) if gathers else (of_whole, of_shares)))

    def _row_by_row(
        self, gathers: bool, in_shares: _Layout, in_whole: _Layout, shares: Array, whole: Array
    ) -> None:
        flat, rows = shares.reshape(-1), whole.reshape(-1, self.space.modes)
        for row in range(self._rows):
            self._exchange(gathers, (flat[row * self.own :], in_shares), (rows[row], in_whole))

    def _packed(
        self, gathers: bool, count: int, in_shares: _Layout, in_packed: _Layout, *arrays: Array
    ) -> None:
        """`packed` holds the `count` rows of one rank's modes after those of another."""
        shares, whole, packed = (array.reshape(-1) for array in arrays)
        rows = whole.reshape(-1, self.space.modes)[:count]
        pieces = [
            (rows[:, run], packed[count * run.start : count * run.stop].reshape(count, size))
            for run, size in zip(self._runs, self._sizes, strict=True)
        ]
        for in_rows, piece in pieces if count and not gathers else ():
            piece[...] = in_rows
        self._exchange(gathers, (shares, in_shares), (packed, in_packed))
        for in_rows, piece in pieces if count and gathers else ():
            in_rows[...] = piece
