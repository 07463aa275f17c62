import functools

import scipy.fft
from cupy._array import call
from cupy.cuda.cufft import Plan

fftn, ifftn, rfftn, irfftn, dct, dst = (
    functools.partial(call, getattr(scipy.fft, name))
    for name in ("fftn", "ifftn", "rfftn", "irfftn", "dct", "dst")
)


def get_fft_plan(a, shape, axes, value_type):
    is_trailing = tuple(axes) == tuple(range(a.ndim - len(axes), a.ndim))
    assert is_trailing or tuple(axes) == (0, 1), "CuPy would plan another transform"
    return Plan(a, shape, axes, value_type)
