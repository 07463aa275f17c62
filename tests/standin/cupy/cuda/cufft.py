"""Plans as cuFFT's: unnormalised, for one size and layout, and destroying a C2R's input."""

import numpy as np
import scipy.fft

import cupy

CUFFT_FORWARD, CUFFT_INVERSE = -1, 1


class Plan:
    def __init__(self, example, lengths, axes, kind):
        self._size, self._dtype = example.size, example.dtype
        self._axes, self._lengths, self._kind = axes, tuple(lengths), kind

    def fft(self, a, out, direction):
        assert (a.size, a.dtype) == (self._size, self._dtype), "the plan is for another array"
        assert a.flags.c_contiguous
        assert out.flags.c_contiguous
        for real in (array for array in (a, out) if array.dtype.kind == "f"):
            assert real.data.ptr % (2 * real.itemsize) == 0, "CUFFT_INVALID_VALUE: misaligned"
        cupy.enqueue(self._run, a, out, direction)

    def _run(self, a, out, direction):
        options = {"s": self._lengths, "axes": tuple(self._axes)}
        if self._kind == "R2C":
            out[...] = scipy.fft.rfftn(a, **options)
        elif self._kind == "C2R":
            out[...] = scipy.fft.irfftn(a, norm="forward", **options)
            a[...] = np.nan
        elif direction == CUFFT_FORWARD:
            out[...] = scipy.fft.fftn(a, **options)
        else:
            out[...] = scipy.fft.ifftn(a, norm="forward", **options)
