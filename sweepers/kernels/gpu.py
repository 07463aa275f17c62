"""The back end for CuPy arrays: CUDA kernels on the current stream, and CUDA graphs."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from sweepers.kernels.backend import Array, Backend, Work
from sweepers.kernels.cuda_source import BLOCK, cuda_source
from sweepers.kernels.ops import Map

_BYTES_IN_FLIGHT = 32
"""Each thread loads this many. With fewer, memory latency and not bandwidth sets the speed."""
_REDUCING_BLOCKS_PER_PROCESSOR = 4
_MOST_BLOCKS_DEEP = 65535


@functools.cache
def _compile(source: str) -> Any:
    return cupy.RawKernel(source, "formula", options=("--std=c++17",))


class GpuTotals:
    """The memory in which a kernel joins its totals, and the host's, where it leaves them."""

    def __init__(self, op: Map, wait: Callable[[], None]) -> None:
        shape, count = op.sink.values.shape, op.sink.values.size
        self.on_device, self._wait = cupy.zeros(count + op.members), wait
        pinned = cupy.cuda.alloc_pinned_memory(8 * (count + 1))
        self.on_host = np.frombuffer(pinned, float, count).reshape(shape)
        self.addresses = (self.on_device.data.ptr, self.on_host.ctypes.data)

    def __call__(self) -> np.ndarray:
        self._wait()
        return self.on_host.copy()


class GpuKernel:
    def __init__(self, op: Map, arrays: list[Array], backend: "GpuBackend") -> None:
        trace, batch = op.trace, op.batch
        loaded = (trace.operands[place.operand] for place in trace.loads)
        loaded_bytes = sum(operand.dtype.itemsize for operand in loaded if operand.is_whole)
        points_per_thread = max(1, _BYTES_IN_FLIGHT // max(loaded_bytes, 8))
        self._function = _compile(cuda_source(trace, points_per_thread, op.members))
        self._function.compile()
        blocks = -(-trace.points // (op.members * BLOCK * points_per_thread))
        if trace.totals:
            most = _REDUCING_BLOCKS_PER_PROCESSOR * backend.processors
            blocks = min(blocks, -(-most // op.members))
        self._grid = (blocks, batch, min(op.members, _MOST_BLOCKS_DEEP))
        self.totals = backend.totals_of(op)
        on_host = np.uintp(self.totals.addresses[1])
        self._arguments = (
            *(np.int64(trace.points), np.int32(batch), self.totals.on_device, on_host),
            *arrays,
            *(np.int64(array.shape[1]) for array in arrays),
        )

    def __call__(self) -> None:
        self._function(self._grid, (BLOCK,), self._arguments)


class _Replay:
    """Runs work directly once, which loads its kernels, and from then on as a CUDA graph."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._has_run = False
        self._graph: Any = None

    def __call__(self) -> None:
        stream = cupy.cuda.get_current_stream()
        # Inside another capture, the work becomes part of that graph.
        if not self._has_run or (stream.ptr and stream.is_capturing()):
            self._work()
            self._has_run = True
            return
        if self._graph is None:
            self._graph = self._capture()
        self._graph.launch(stream)

    def _capture(self) -> Any:
        # Collecting an old cuFFT plan or graph in the middle would invalidate the capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            # The default stream cannot be captured, though a graph can be launched on it.
            with cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                self._work()
                return stream.end_capture()
        finally:
            if was_collecting:
                gc.enable()


class GpuBackend(Backend):
    xp = cupy
    on_gpu = True
    threads = 1

    def __init__(self, wait: Callable[[], None] | None = None) -> None:
        """`wait` replaces a plain wait for the stream where other ranks must make progress."""
        self._wait = wait
        attributes = cupy.cuda.Device().attributes
        self.processors = attributes["MultiProcessorCount"]
        self.shared_bytes = attributes["MaxSharedMemoryPerBlockOptin"]

    def _compile_map(self, op: Map, arrays: list[Array]) -> GpuKernel:
        return GpuKernel(op, arrays, self)

    def totals_of(self, op: Map) -> GpuTotals:
        """Where every kernel that holds this map leaves its totals."""
        if not isinstance(op.sink.read, GpuTotals):
            op.sink.read = GpuTotals(op, self.wait)
            op.sink.values = op.sink.read.on_host
        return op.sink.read

    def replayable(self, work: Work) -> Work:
        return _Replay(work)

    def to_host(self, array: Array) -> np.ndarray:
        if self._wait is not None:
            self._wait()
        return cupy.asnumpy(array)

    def upload(self, destination: Array, source: np.ndarray) -> None:
        destination.set(source)

    def mix(self, matrix: np.ndarray, stacked: Array) -> Array:
        flat = cupy.asarray(matrix.astype(stacked.dtype)) @ stacked.reshape(len(stacked), -1)
        return flat.reshape(len(matrix), *stacked.shape[1:])

    def wait(self) -> None:
        (self._wait or cupy.cuda.get_current_stream().synchronize)()
