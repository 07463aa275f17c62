"""Moving a block's states between its steps and its frequencies, on one time rank or several."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.fft

from sweepers.kernels.backend import Array, Backend
from sweepers.team import Group

BAND_BYTES = {False: 1 << 20, True: 1 << 26}
"""On a CPU and a GPU: the size up to which rows are transformed together."""


class StepExchange:
    """Each time rank holds `batch` consecutive steps, and an equal share of the frequencies.

    Arrays have the shape (rows, steps or frequencies, unknowns). A real state needs only half of
    the frequencies. All calls between ranks are blocking collectives.
    """

    def __init__(self, backend: Backend, ranks: Group, batch: int, dtype: np.dtype) -> None:
        self._backend, self._xp, self._ranks = backend, backend.xp, ranks
        self._size, self._rank = ranks.Get_size(), ranks.Get_rank()
        self.batch, self._dtype, self._is_real = batch, dtype, dtype.kind != "c"
        self.complex_dtype = np.result_type(dtype, np.complex64)
        self.room = math.ceil(self._frequency_count(batch * self._size) / self._size)
        """The most frequencies that a rank holds."""
        self.set(batch * self._size, 1.0)

    def _frequency_count(self, steps: int) -> int:
        return steps // 2 + 1 if self._is_real else steps

    def set(self, steps: int, alpha: float) -> None:
        """Prepare for blocks of so many steps."""
        self._count, frequencies = steps, self._frequency_count(steps)
        self._steps = self._shares(steps, self.batch)
        self._frequencies = self._shares(frequencies, math.ceil(frequencies / self._size))
        self.own_steps = self._steps[self._rank]
        self.own_frequencies = self._frequencies[self._rank]
        scales = alpha ** (np.array(self.own_steps)[:, None] / steps)
        real = np.finfo(self._dtype).dtype
        self._scales, self._inverses = (self._xp.asarray(x, real) for x in (scales, 1 / scales))

    def _shares(self, count: int, each: int) -> list[range]:
        return [range(count)[rank * each : (rank + 1) * each] for rank in range(self._size)]

    def forward(self, by_step: Array, out: Array) -> None:
        """Scale the steps in place and transform them. Empty slots of `out` are not written."""
        fft = self._fft("rfft" if self._is_real else "fft")
        for rows in self._bands(by_step):
            by_step[rows, : len(self.own_steps)] *= self._scales
            self._across(fft, by_step[rows], out[rows], self._steps, self._frequencies)

    def inverse(self, by_frequency: Array, out: Array) -> None:
        """Undo `forward`, and spoil `by_frequency`."""
        fft = self._fft("irfft" if self._is_real else "ifft")
        for rows in self._bands(out):
            self._across(fft, by_frequency[rows], out[rows], self._frequencies, self._steps)
            out[rows, : len(self.own_steps)] *= self._inverses

    def _bands(self, by_step: Array) -> list[slice]:
        """The rows that go together: several save calls, and few need little memory."""
        count = max(1, BAND_BYTES[self._backend.on_gpu] // by_step[0].nbytes)
        return [slice(first, first + count) for first in range(0, len(by_step), count)]

    def _fft(self, name: str) -> Callable[[Array], Array]:
        if self._backend.on_gpu:
            return functools.partial(getattr(self._xp.fft, name), n=self._count, axis=-2)
        options = {"workers": self._backend.threads, "overwrite_x": True}
        return functools.partial(getattr(scipy.fft, name), n=self._count, axis=-2, **options)

    def _across(
        self,
        transform: Callable[[Array], Array],
        source: Array,
        out: Array,
        before: list[range],
        after: list[range],
    ) -> None:
        """Give each rank all steps of a share of the unknowns, transform, and hand them back."""
        xp, size = self._xp, self._size
        given, wanted = len(before[self._rank]), len(after[self._rank])
        if size == 1:
            out[:, :wanted] = transform(source[:, :given])
            return
        rows, _, unknowns = source.shape
        width = math.ceil(rows * unknowns / size)
        padded = xp.zeros((given, size * width), source.dtype)
        padded[:, : rows * unknowns] = (
            source[:, :given].swapaxes(0, 1).reshape(given, rows * unknowns)
        )
        sent = xp.ascontiguousarray(padded.reshape(given, size, width).swapaxes(0, 1))
        lines = self._swap(sent, [given] * size, list(map(len, before)), width)
        sent = xp.ascontiguousarray(transform(lines), out.dtype)
        back = self._swap(sent, list(map(len, after)), [wanted] * size, width)
        padded = back.reshape(size, wanted, width).swapaxes(0, 1).reshape(wanted, size * width)
        out[:, :wanted] = (
            padded[:, : rows * unknowns].reshape(wanted, rows, unknowns).swapaxes(0, 1)
        )

    def _swap(self, sent: Array, to_each: list[int], from_each: list[int], width: int) -> Array:
        """Send each rank so many lines of this width, and stack the lines that arrive."""
        # An empty array has no address to give.
        arrived = self._xp.empty((max(sum(from_each), 1), width), sent.dtype)
        sent = sent if sent.size else self._xp.zeros(1, sent.dtype)
        self._ranks.Alltoallv(
            [sent, [count * width for count in to_each]],
            [arrived, [count * width for count in from_each]],
        )
        return arrived[: sum(from_each)]

    def pass_ends(self, ends: Array, starts: Array) -> None:
        """Start each step from the end of the one before. The block's first start stays."""
        starts[:, 1:] = ends[:, :-1]
        if self._size > 1:
            rank, ranks = self._rank, range(self._size)
            last = self._xp.ascontiguousarray(ends[:, -1])
            to_each, from_each = ([int(other == rank + n) for other in ranks] for n in (1, -1))
            arrived = self._swap(last, to_each, from_each, last.size)
            if rank:
                starts[:, 0] = arrived.reshape(last.shape)
