"""Letting a GPU's maps pad and cut the modes of one periodic axis, in place of copies.

Many members of a short line take no longer than their launches, and this spares three in seven.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pintcomm.space.engines import LibraryEngine
from pintcomm.space.storage import Storage
from sweepers.kernels.arrays import Array, Padded, ScratchPool
from sweepers.kernels.ops import Call, Map, Op, Transform
from sweepers.kernels.tracing import BATCH, Operand
from sweepers.reuse import copying

_MOST_BYTES = 1 << 24
"""Beyond this the launches no longer count, and padding in pieces saves memory."""


class PaddingMaps:
    """Rewrites a space's transforms as the library's whole ones, with maps beside them."""

    def __init__(self, storage: Storage, engine: LibraryEngine, pool: ScratchPool) -> None:
        self._storage, self._engine, self._pool = storage, engine, pool
        is_line = storage.ranks == len(storage.grid.axes) == 1 and storage.grid.is_periodic
        self._serves = is_line and 0 < storage.whole_shape[0] - storage.shape[0] <= storage.shape[0]

    def fuse(self, ops: Sequence[Op], owner: object) -> Iterator[Op]:
        """The operations, with maps and a call in place of each transform of `owner`."""
        for op in ops:
            if self._serves and isinstance(op, Transform) and op.transformer is owner:
                yield from self._rewritten(op)
            else:
                yield op

    def _rewritten(self, op: Transform) -> list[Op]:
        modes, values = (op.out, op.source) if op.is_forward else (op.source, op.out)
        (blocks, rows, size), storage = modes.shape, self._storage
        [points], [whole], [run] = storage.grid.shape, storage.whole_shape, storage.shape
        shape = (blocks, rows, size // run * whole)
        if blocks * rows * shape[2] * modes.dtype.itemsize > _MOST_BYTES:
            return [op]
        memory = self._pool.array(("whole lines", op.is_forward), shape, modes.dtype)
        kept = Padded(memory, run, storage.gap(0).start, whole - run)

        def forward(values: Array, lines: Array) -> None:
            self._engine.forward(values.reshape(-1, points), lines.reshape(-1, whole), (1,))

        def inverse(values: Array, lines: Array, _: Array) -> None:
            lines = lines.reshape(-1, whole)
            self._engine.inverse(lines, lines, values.reshape(-1, points), (1,))

        def pad(source: Operand, kept: Operand, dropped: Operand) -> None:
            for row in range(rows):
                kept[BATCH, row], dropped[BATCH, row] = source[BATCH, row], 0

        if op.is_forward:
            return [Call(forward, (values, kept), is_replayable=True), copying(kept, modes)]
        both = (kept, replace(kept, is_gap=True))
        return [Map(pad, modes, *both, batch=blocks), Call(inverse, (values, *both), True)]
