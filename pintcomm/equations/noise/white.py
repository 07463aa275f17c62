"""Drawing `white_noise`: a point's value follows from the seed, the step's number and the point.

So nothing is stored for a resumed run, and any rank or device can draw its own part. The bits are
NumPy's Philox 4x64, with the key (seed, step). Box and Muller's formula makes them normal.
"""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from pintcomm.equations.noise.calendar import RADIX
from pintcomm.equations.reading.fixed_fields import WhiteNoise
from pintcomm.space.grid import Grid
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Call, Op

_THREADS = 128
_PIECE = 1 << 14
"""The points that the CPU draws at once, so that they stay in the cache."""


class WhiteDraw:
    """Holds one white noise for all the members of a space, in `values`."""

    def __init__(self, noise: WhiteNoise, space: Space, finest: Grid) -> None:
        """On a coarser grid it stays zero: there, the fine level's correction carries it."""
        xp, axis = space.backend.xp, space.split_axis
        seeds = noise.seeds * (space.members // len(noise.seeds))
        self._is_drawn = space.grid.shape == finest.shape
        self.values: Array = xp.zeros((1, 1, len(seeds) * space.points), space.real_dtype)
        self._seeds, self._points, self._backend = seeds, space.points, space.backend
        self._first = space.region[axis].start * (space.points // space.shape[axis])
        self._held: bytes | None = None
        if space.backend.on_gpu:
            self._kernel = _cuda_kernel(xp, space.real_dtype)
            self._device_seeds = xp.asarray(np.array(seeds, np.uint64))

    def ops(self, times: Array) -> list[Op]:
        """Make `values` those of the step that this part of a `Clock` is marked with."""
        draw = self._on_gpu if self._backend.on_gpu else self._on_cpu
        call = Call(functools.partial(draw, times[0, 1:]), (self.values,), is_replayable=True)
        return [call] if self._is_drawn else []

    def _on_cpu(self, marks: np.ndarray, values: np.ndarray) -> None:
        if self._held == marks.tobytes():
            return
        self._held, rows = marks.tobytes(), values.reshape(len(self._seeds), -1)
        by_member = marks.T.repeat(len(rows) // marks.shape[1], axis=0).tolist()
        for row, seed, (high, low, scale) in zip(rows, self._seeds, by_member, strict=True):
            step = int(high) * RADIX + int(low)
            for at in range(0, len(row), _PIECE):
                piece = row[at : at + _PIECE]
                piece[...] = scale * normal_values(seed, step, self._first + at, len(piece))

    def _on_gpu(self, marks: Array, values: Array) -> None:
        members = len(self._seeds)
        quads = (self._first + self._points - 1) // 4 - self._first // 4 + 1
        sizes = map(np.int64, (self._first, self._points, quads, members, marks.shape[1]))
        blocks = -(-quads * members // _THREADS)
        self._kernel((blocks,), (_THREADS,), (values, marks, self._device_seeds, *sizes))


def normal_values(seed: int, step: int, first: int, count: int) -> np.ndarray:
    """A step's standard normal values at some consecutive points."""
    skipped_quads, offset = divmod(first, 4)
    generator = np.random.Philox(key=np.array([seed, step], np.uint64), counter=skipped_quads)
    bits = generator.random_raw((offset + count + 1) // 2 * 2).reshape(-1, 2)
    uniform = ((bits >> 12) + 0.5) * 2.0**-52
    radius, angle = np.sqrt(-2 * np.log(uniform[:, 0])), 2 * math.pi * uniform[:, 1]
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return pairs.reshape(-1)[offset : offset + count]


def cuda_source(real: np.dtype) -> str:
    """The kernel that gives `normal_values` on a GPU."""
    header = f"typedef {'float' if real.itemsize == 4 else 'double'} real;\n#define RADIX {RADIX}\n"
    return header + Path(__file__).with_name("white.cu").read_text()


@functools.cache
def _cuda_kernel(xp: Any, real: np.dtype) -> Any:
    kernel = xp.RawKernel(cuda_source(real), "draw_white_noise", options=("--std=c++17",))
    kernel.compile()
    return kernel
