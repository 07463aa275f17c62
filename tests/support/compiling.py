"""Compiling kernels out of the sight of coverage, whose tracer doubles Numba's time."""

import sys

from sweepers.kernels import cache


def compile_untraced():
    load = cache._import

    def untraced(path, source):
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return load(path, source)
        finally:
            sys.settrace(tracer)

    cache._import = untraced
