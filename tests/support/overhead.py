"""Sparing the long-lived test processes work that tests nothing."""

import atexit
import contextlib
import gc
import sys

from sweepers.kernels import cache


@contextlib.contextmanager
def untraced():
    """For other projects' code, which coverage's tracer slows without measuring it."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)


def cut_overhead():
    cache._import = untraced()(cache._import)  # Numba compiles twice as fast
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
