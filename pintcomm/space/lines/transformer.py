"""Turning planned passes into launches, and giving their lines memory."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pintcomm.comm.protocol import Comm
from pintcomm.space.lines.blocks import ThreadBlock, block_for, stages
from pintcomm.space.lines.compiling import Compiler, include_options
from pintcomm.space.lines.geometry import Geometry, Kind
from pintcomm.space.lines.planning import Leg, LinePass, PassPlanner
from pintcomm.space.lines.source import KernelSource, formula_source, middle_source
from sweepers.kernels.arrays import Array, Scratch, ScratchPool, Stack, address_of, single_row
from sweepers.kernels.ops import Call, Map, Op, Series, Transform, Work

if TYPE_CHECKING:
    from sweepers.kernels.gpu import GpuBackend

MOST_VALUES = 2**32
"""The passes find a field's values by unsigned integers."""


class _Lines(NamedTuple):
    """Where each row of a transform lies between two passes."""

    rows: list[Stack]
    stride: int = 0
    """From one rank's block to the next, in a buffer of the exchange."""


def obstacle(geometry: Geometry, backend: "GpuBackend") -> str | None:
    """Why these passes cannot transform a grid, if they cannot."""
    if include_options() is None:
        return "cuFFTDx is not installed (pintcomm's extras cuda12 and cuda13 bring it)"
    for kind in geometry.kinds:
        line = geometry.line(kind)
        if line.points not in (line.length, 2 * line.length):
            return f"the last periodic axis of a real grid has an odd length, {line.points}"
        if not stages(line.length):
            return f"a length of {line.points} is too short, or has a prime factor over 13"
        if not block_for(geometry, kind, 1, backend.shared_bytes):
            return f"a line of {line.points} points does not fit a processor's shared memory"
    return "a rank's grid has over 2³² modes" if geometry.field_size >= MOST_VALUES else None


class LineTransformer:
    """A `Transformer` whose passes take in the maps before and after them."""

    inverse_copies = False

    def __init__(self, geometry: Geometry, backend: "GpuBackend", comm: Comm) -> None:
        self._geometry, self._backend, self._comm = geometry, backend, comm
        self.is_replayable = not geometry.is_split
        self._pool, self._compiler = (
            ScratchPool(backend.xp),
            Compiler(geometry.precision, backend.announce),
        )
        self._block_for = functools.partial(block_for, geometry, shared_limit=backend.shared_bytes)
        self._planner = PassPlanner(geometry, ScratchPool(backend.xp), self._block_for)
        self._places = backend.xp.asarray(geometry.places())
        self._roots = {kind: backend.xp.asarray(geometry.roots(kind)) for kind in geometry.kinds}

    def forward(self, physical: Array, spectral: Array, series: Sequence[Series]) -> Work:
        return self._backend.compile([Transform(self, physical, spectral, series)])

    def inverse(
        self, spectral: Array, work: Array, physical: Array, series: Sequence[Series]
    ) -> Work:
        return self._backend.compile([Transform(self, spectral, physical, series, work)])

    def fuse(self, ops: Sequence[Op], owner: object = None) -> list[Op]:
        """The operations, with launches in place of the transforms of `owner`, or of this one."""

        def is_ours(op: Op) -> bool:
            return isinstance(op, Transform) and op.transformer is (owner or self)

        fused: list[Op] = []
        lines = _Lines([])
        for item in self._planner.plan(ops, is_ours):
            if isinstance(item, LinePass):
                leaving = self._leaving(item, lines)
                fused += self._formula_launches(item, lines, leaving)
                lines = leaving
            elif isinstance(item, Leg):
                lines = self._between(item.transform, lines, fused)
            else:
                fused.append(item)
        return fused

    # Where the lines lie.

    def _slot(self, number: int) -> Scratch:
        shape = (1, 1, self._geometry.field_size)
        return Scratch(self._pool, number, shape, self._geometry.dtype)

    def _exchanged(self, name: str, count: int) -> tuple[Scratch, _Lines]:
        geometry = self._geometry
        shape = (len(geometry.rows), count, geometry.block_size)
        buffer = Scratch(self._pool, name, shape, geometry.dtype)
        return buffer, _Lines(_single_rows(buffer)[:count], count * geometry.block_size)

    def _leaving(self, step: LinePass, arriving: _Lines) -> _Lines:
        """A part overwrites its own lines, and no other part's, since all run side by side."""
        geometry = self._geometry
        if step.leaving is None:
            return _Lines([])
        if len(geometry.shape) == 1:
            return _Lines(_single_rows(step.leaving.out))
        count = len(_single_rows(step.leaving.source))
        if geometry.is_split and (step.kind == "column" or len(geometry.shape) == 2):
            return self._exchanged("sent", count)[1]
        taken = arriving.rows if step.arriving else []
        unused = (slot for slot in map(self._slot, itertools.count()) if slot not in taken)
        slots: dict[int, Stack] = {}
        for part in step.parts:
            own = [arriving.rows[line] for line in part.lines(part.roles.arriving)]
            slots.update(
                zip(part.lines(part.roles.leaving), itertools.chain(own, unused), strict=False)
            )
        return _Lines([slots[line] for line in range(count)])

    def _between(self, transform: Transform, lines: _Lines, ops: list[Op]) -> _Lines:
        """Add the exchange and the middle pass to `ops`, and give where they leave the lines."""
        geometry, count = self._geometry, len(lines.rows)
        if len(geometry.shape) == 1:
            return _Lines(_single_rows(transform.source)) if not transform.is_forward else lines
        has_middle = "middle" in geometry.kinds
        if not geometry.is_split:
            ops += self._middle_launches(lines, lines, transform.is_forward) if has_middle else ()
            return lines
        (sent, sending), (received, got) = (self._exchanged(n, count) for n in ("sent", "received"))
        if has_middle and transform.is_forward:
            ops += self._middle_launches(lines, sending, True)
        ops.append(Call(functools.partial(_exchange, self._comm), (sent, received)))
        if has_middle and not transform.is_forward:
            lines = _Lines([self._slot(number) for number in range(count)])
            ops += self._middle_launches(got, lines, False)
            return lines
        return got

    # Launches.

    def _middle_launches(self, before: _Lines, after: _Lines, is_forward: bool) -> Iterator[Call]:
        block = self._block_for("middle", 1)
        assert block is not None
        source = middle_source(self._geometry, block, is_forward)
        parts = [list(ends) for ends in zip(before.rows, after.rows, strict=True)]
        return self._launches("middle", source, block, parts, (before.stride, after.stride), None)

    def _formula_launches(self, step: LinePass, before: _Lines, after: _Lines) -> Iterator[Call]:
        """Parts that differ only in their arrays share a launch."""
        alike: dict[tuple[KernelSource, ThreadBlock], list[list[Stack]]] = {}
        for part in step.parts:
            trace, roles = part.formula.trace, part.roles
            source = formula_source(self._geometry, step.kind, part.block, trace, roles)
            stacks = [before.rows[line] for line in part.lines(roles.arriving)]
            stacks += [after.rows[line] for line in part.lines(roles.leaving)]
            stacks += [part.formula.stacks[operand] for operand in roles.rows]
            alike.setdefault((source, part.block), []).append(stacks)
        totals = next((part.formula for part in step.parts if part.formula.trace.totals), None)
        for (source, block), parts in alike.items():
            strides = (before.stride, after.stride)
            yield from self._launches(step.kind, source, block, parts, strides, totals)

    def _launches(
        self,
        kind: Kind,
        source: KernelSource,
        block: ThreadBlock,
        parts: list[list[Stack]],
        strides: tuple[int, int],
        totals: Map | None,
    ) -> Iterator[Call]:
        self._compiler.expect(source)
        blocks, memory = (
            -(-self._geometry.count(kind) // block.lanes),
            [self._roots[kind], self._places],
        )
        tables = [*map(address_of, memory), *strides, 0, 0]
        if totals:
            blocks = min(blocks, block.resident * self._backend.processors)
            memory.append(self._backend.totals_of(totals))
            tables[-2:] = memory[-1].addresses
        for first in range(0, len(parts), source.parts):
            some = parts[first : first + source.parts]
            launch = _Launch(self._compiler, source, block, (blocks, len(some)), tables, memory)
            yield Call(launch, tuple(itertools.chain(*some)), is_replayable=True)


class _Launch:
    def __init__(
        self,
        compiler: Compiler,
        source: KernelSource,
        block: ThreadBlock,
        grid: tuple[int, int],
        tables: list[int],
        memory: list[Any],
    ) -> None:
        self._compiler, self.source, self.block, self._grid = compiler, source, block, grid
        self._tables, self._memory = _structure(tables, len(tables)), memory
        self._queue: Work | None = None

    def __call__(self, *arrays: Array) -> None:
        if self._queue is None:
            source, block = self.source, self.block
            pointers = _structure(list(map(address_of, arrays)), source.parts * source.pointers)
            numbers = _structure(source.numbers, len(source.numbers), self._compiler.precision)
            self._queue = functools.partial(
                self._compiler.kernel(source, block.shared_bytes),
                *(self._grid, (block.threads,), (pointers, self._tables, numbers)),
                shared_mem=block.shared_bytes,
            )
        self._queue()


def _structure(words: Sequence[float], size: int, dtype: DTypeLike = np.uint64) -> np.ndarray:
    """An array of one element, which CuPy passes by value."""
    structure = np.zeros(1, [("words", dtype, (size,))])
    structure["words"][0, : len(words)] = words
    return structure


def _single_rows(stack: Stack) -> list[Stack]:
    return [single_row(stack, *index) for index in np.ndindex(*stack.shape[:2])]


def _exchange(comm: Comm, sent: Array, received: Array) -> None:
    """One all-to-all for all fields. A rank's own block bypasses the communicator."""
    me, size = comm.Get_rank(), sent[0].size
    ranks = range(comm.Get_size())
    layout = ([size * (rank != me) for rank in ranks], [size * rank for rank in ranks])
    received[me] = sent[me]
    comm.Alltoallv([sent, layout], [received, layout])
