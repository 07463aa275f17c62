"""Derivatives along a Chebyshev axis, by the recurrence d[n - 1] = d[n + 1] + 2 n c[n].

The kernels see a field as (count, width) real numbers, and run down its columns side by side.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebder

from sweepers.kernels.arrays import Array, Stack
from sweepers.kernels.backend import Backend
from sweepers.kernels.cache import load_kernel
from sweepers.kernels.cpu import is_interpreted
from sweepers.kernels.ops import Call

_NUMBA = """\
import numba
import numpy as np


@numba.njit("void(REAL[:, ::1], REAL[:, ::1], int64, REAL)", cache=True, nogil=True)
def kernel(source, out, order, scale):
    count, width = source.shape
    sums, values = np.zeros((order, 2, width), source.dtype), np.empty(width, source.dtype)
    for n in range(count - 1, -1, -1):
        weight, share = numba.REAL(2 * n) * scale, numba.REAL(1.0 if n else 0.5)
        given, result = source[n], out[n]
        for level in range(order):
            own, other = sums[level, n % 2], sums[level, 1 - n % 2]
            for i in range(width):
                other[i] += weight * given[i]
            given = values if level + 1 < order else result
            for i in range(width):
                given[i] = share * own[i]
        if order == 0:
            for i in range(width):
                result[i] = given[i]
"""

_CUDA = """\
extern "C" __global__ void differentiate(
    const REAL* __restrict__ source, REAL* __restrict__ out, const int* __restrict__ table,
    long long tasks, long long width, int count, int source_rows, int out_rows, REAL scale
) {
    const long long stride = (long long)gridDim.x * blockDim.x;
    for (long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x; task < tasks;
         task += stride) {
        const long long field = task / width, column = task % width;
        const int row = (int)(field % out_rows), order = table[2 * row + 1];
        const long long given = field / out_rows * source_rows + table[2 * row];
        const REAL* from = source + given * count * width + column;
        REAL* to = out + field * count * width + column;
        REAL own[MOST] = {}, other[MOST] = {};
        #pragma unroll 8
        for (int n = count - 1; n >= 0; --n) {
            REAL value = from[n * width];
            #pragma unroll
            for (int level = 0; level < MOST; ++level) {
                if (level < order) {
                    const REAL next = other[level] + (REAL)(2 * n) * scale * value;
                    other[level] = own[level];
                    value = n ? own[level] : (REAL)0.5 * own[level];
                    own[level] = next;
                }
            }
            to[n * width] = value;
        }
    }
}
"""
_THREADS = 128


def differentiation(
    backend: Backend,
    source: Stack,
    out: Stack,
    rows: Sequence[tuple[int, int]],
    count: int,
    height: float,
    members: int = 1,
) -> Call:
    """Fill each row of `out` with a row of `source`, differentiated to an order, in every block.

    Each of a row's `members` has `count` coefficients along an axis of this height. The stacks
    must not overlap.
    """
    assert out.shape == (source.shape[0], len(rows), source.shape[2])
    real = np.finfo(out.dtype).dtype
    bind = _on_gpu if backend.on_gpu else _on_cpu
    of_members = [(row * members + m, order) for row, order in rows for m in range(members)]
    function = bind(backend, of_members, count, real.type(2 / height))

    def run(*stacks: Array) -> None:
        function(*(stack.reshape(len(stack), -1, stack.shape[2] // members) for stack in stacks))

    return Call(function if members == 1 else run, (source, out), is_replayable=True)


def _on_cpu(
    backend: Backend, rows: list[tuple[int, int]], count: int, scale: np.floating
) -> Callable[[Array, Array], None]:
    kernel = (
        _by_numpy if is_interpreted() else load_kernel(_NUMBA.replace("REAL", scale.dtype.name))
    )

    def run(source: np.ndarray, out: np.ndarray) -> None:
        given, results = (
            x.view(scale.dtype).reshape(*x.shape[:2], count, -1) for x in (source, out)
        )
        for fields, targets in zip(given, results, strict=True):
            for (row, order), target in zip(rows, targets, strict=True):
                kernel(fields[row], target, order, scale)

    return run


def _by_numpy(source: np.ndarray, out: np.ndarray, order: int, scale: np.floating) -> None:
    with np.errstate(all="ignore"):
        derivative = chebder(source, order, scale)
    out[: len(derivative)], out[len(derivative) :] = derivative, 0


@functools.cache
def _cuda_kernel(xp: Any, real: np.dtype, most: int) -> Any:
    kernel = xp.RawKernel(cuda_source(real, most), "differentiate", options=("--std=c++17",))
    kernel.compile()
    return kernel


def cuda_source(real: np.dtype, most: int) -> str:
    """The kernel for derivatives up to order `most`."""
    return _CUDA.replace("REAL", "float" if real.itemsize == 4 else "double").replace(
        "MOST", str(most)
    )


def _on_gpu(
    backend: Backend, rows: list[tuple[int, int]], count: int, scale: np.floating
) -> Callable[[Array, Array], None]:
    kernel = _cuda_kernel(backend.xp, scale.dtype, max(1, *(order for _, order in rows)))
    table = backend.xp.asarray(np.array(rows, np.int32))

    def run(source: Array, out: Array) -> None:
        width = out.shape[2] // count * (out.itemsize // scale.itemsize)
        tasks = out.shape[0] * len(rows) * width
        sizes = (
            *map(np.int64, (tasks, width)),
            *map(np.int32, (count, source.shape[1], len(rows))),
        )
        kernel((-(-tasks // _THREADS),), (_THREADS,), (source, out, table, *sizes, scale))

    return run
