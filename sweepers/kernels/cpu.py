"""The back end for NumPy arrays: Numba kernels, on one thread or several."""

import functools
import os
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from sweepers.kernels.backend import Array, Backend, Kernel, Work, in_sequence
from sweepers.kernels.cache import load_kernel
from sweepers.kernels.interpreter import InterpretedKernel
from sweepers.kernels.numba_source import numba_source, repetition_sizes
from sweepers.kernels.ops import Map
from sweepers.kernels.threads import even_shares, side_by_side, threads_for
from sweepers.kernels.tracing import BATCH, Place, Trace

Loop = Callable[[list[Array], np.ndarray], Work]
"""Binds a map's formula to an array for each of its stacks, and to memory for its totals."""


def is_interpreted() -> bool:
    """Whether kernels are run by NumPy, as in the tests, which spares Numba's compiler."""
    return os.environ.get("PINTCOMM_INTERPRET") == "1"


class _CompiledLoop:
    """A map's machine code, which serves any arrays that overlap as its own stacks do."""

    def __init__(self, op: Map, trace: Trace, members: int) -> None:
        self._trace = trace
        rows = _first_alike(trace.places, lambda place: op.row(place, 0))
        slots = _first_alike(trace.places, functools.partial(_pointer, op, trace))
        self._function = load_kernel(numba_source(trace, rows, slots, members > 1))
        self._constants = np.array(list(trace.constants), trace.real_dtype)
        self._batch, self._sizes = op.batch, repetition_sizes(trace)
        self._run = (trace.points // members,) if members > 1 else ()

    def __call__(self, arrays: list[Array], totals: np.ndarray, span: slice | None = None) -> Work:
        span = span or slice(0, max(array.shape[2] for array in arrays))
        table = [self._addresses(arrays, member) + self._sizes for member in range(self._batch)]
        arguments = (span.start, span.stop, np.array(table, np.uintp), self._constants, totals)
        work = functools.partial(self._function, *arguments, *self._run)
        vars(work)["arrays"] = arrays  # keeps the memory at those addresses
        return work

    def _addresses(self, arrays: list[Array], member: int) -> list[int]:
        return [
            arrays[number][member if block == BATCH else block, row].ctypes.data
            for number, block, row in self._trace.places
        ]


def _first_alike(places: Sequence[Place], key: Callable[[Place], Hashable]) -> dict[Place, int]:
    """For each place, the position of the first one with its key."""
    first: dict[Hashable, int] = {}
    return {place: first.setdefault(key(place), n) for n, place in enumerate(places)}


def _pointer(op: Map, trace: Trace, place: Place) -> Hashable:
    """What places have in common if one address serves them, for every member of the batch."""
    operand = trace.operands[place.operand]
    if not operand.is_whole:
        return place
    return op.row(place, 0), op.row(place, op.batch - 1), operand.dtype


def loop_of(op: Map) -> Loop:
    """The map's formula, for arrays that hold any stretch of one member's points."""
    trace = op.trace.without_repeats()
    if not is_interpreted():
        return _CompiledLoop(op, trace, 1)
    return lambda arrays, totals: InterpretedKernel(
        trace, arrays, op.batch, totals, max(array.shape[2] for array in arrays)
    )


def joining_totals(op: Map, parts: np.ndarray) -> Work | None:
    """Work that gives a map the totals of all its stretches, if it has any. Each is a row."""
    is_sum, out = np.array([total.kind == "sum" for total in op.trace.totals]), op.sink.values

    def join() -> None:
        with np.errstate(all="ignore"):
            out[:] = np.where(is_sum, parts.sum(axis=0), parts.max(axis=0))

    return join if op.trace.totals else None


class CpuKernel:
    """A compiled map on its arrays, whose points are shared among threads if they are many."""

    def __init__(self, op: Map, arrays: list[Array], threads: int) -> None:
        trace, self._totals = op.trace, op.sink.values
        loop = _CompiledLoop(op, trace, op.members)
        operands = (trace.operands[place.operand] for place in (*trace.loads, *trace.stores))
        size = op.batch * trace.points * sum(x.dtype.itemsize for x in operands if x.is_whole)
        spans = even_shares(trace.points // op.members, threads_for(threads, size))
        parts = np.zeros((len(spans), *self._totals.shape)) if spans[1:] else self._totals[None]
        shares = [loop(arrays, own, span) for own, span in zip(parts, spans, strict=True)]
        self._run = side_by_side(shares, threads)
        if spans[1:] and (join := joining_totals(op, parts)):
            self._run = in_sequence([self._run, join])

    def __call__(self) -> None:
        self._run()

    def totals(self) -> np.ndarray:
        return self._totals.copy()


class CpuBackend(Backend):
    xp = np
    on_gpu = False

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads

    def _compile_map(self, op: Map, arrays: list[Array]) -> Kernel:
        if is_interpreted():
            return InterpretedKernel(op.trace, arrays, op.batch, op.sink.values, op.trace.points)
        return CpuKernel(op, arrays, self.threads)

    def replayable(self, work: Work) -> Work:
        return work

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def upload(self, destination: Array, source: np.ndarray) -> None:
        destination[...] = source

    def mix(self, matrix: np.ndarray, stacked: Array) -> Array:
        # Not matmul: its BLAS starts threads of its own, which would fight the other ranks.
        return np.einsum("ij,j...->i...", matrix.astype(stacked.real.dtype), stacked)

    def wait(self) -> None:
        pass
