"""Sparing the test processes work that tests nothing.

Coverage's tracer makes all Python code two or three times slower, also what it does not measure.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import itertools
import os
import pkgutil
import sys
import threading
from unittest import mock

PROJECT = (
    *("pintcomm.cli", "pintcomm.comm.arrays", "pintcomm.output.plots", "pintcomm.simulation.run"),
    *("pintcomm.simulation.solve", "sweepers.kernels.cpu", "sweepers.kernels.interpreter"),
    *("pintcomm.simulation.case.chebyshev.case", "sweepers.banded.cpu"),
)
"""What the fork server imports. Coverage of those imports comes from the pytest process."""

_LIBRARY_CALLS = {
    "matplotlib.figure:Figure": "__init__ savefig draw",
    "matplotlib.figure:FigureBase": "add_subplot colorbar legend",
    "sympy.core.operations:AssocOp": "__new__",
    "sympy:Pow": "__new__",
    "sympy:Float": "__new__",
    "sympy:Expr": "__add__ __sub__ __mul__ __truediv__ __complex__ sort_key",
    "sympy.core.assumptions:": "_ask",
    "h5py:File": "__init__ close",
    "h5py:Group": "create_dataset create_group __getitem__",
    "h5py:Dataset": "__getitem__ __setitem__",
    "h5py:AttributeManager": "create __getitem__",
}
"""Where the time goes in libraries. Of the project, they call back only `GuardedFile`."""
_paused = threading.local()


@contextlib.contextmanager
def untraced():
    """Run without the tracer: for other projects' code, or a long loop over what is measured.

    As a decorator it serves a whole test. Put it above `on_ranks`.
    """
    tracer, outer = sys.gettrace(), getattr(_paused, "tracer", None)
    _paused.tracer = tracer or outer
    sys.settrace(None)
    try:
        yield
    finally:
        _paused.tracer = outer
        sys.settrace(tracer)


def _draw_nothing(figure, renderer):
    """Unlike a mock, this holds on to no figure."""


def blank_pictures():
    """Within this, figures are built and saved but not drawn, which is most of their cost."""
    return mock.patch("matplotlib.figure.Figure.draw", _draw_nothing)


def _wrap(place, names, wrapper):
    owner = pkgutil.resolve_name(place)
    for name in names:
        function = getattr(owner, name)
        wrapped = functools.wraps(function)(wrapper(function))
        setattr(owner, name, staticmethod(wrapped) if name == "__new__" else wrapped)


def _untrace(place, *names, but_every=None):
    """Run these functions without the tracer, except for one call in `but_every`."""

    def wrapper(function):
        count = itertools.count()

        def call(*args, **kwargs):
            if sys.gettrace() is None or (but_every and next(count) % but_every == 0):
                return function(*args, **kwargs)
            tracer = _paused.tracer = sys.gettrace()
            sys.settrace(None)  # `untraced` would cost as much as a small kernel.
            try:
                return function(*args, **kwargs)
            finally:
                _paused.tracer = None
                sys.settrace(tracer)

        return call

    _wrap(place, names, wrapper)


def _traced_again(function):
    """For the project's code that an untraced library calls back."""

    def call(*args, **kwargs):
        tracer = getattr(_paused, "tracer", None)
        if tracer is None or sys.gettrace():
            return function(*args, **kwargs)
        sys.settrace(tracer)
        try:
            return function(*args, **kwargs)
        finally:
            sys.settrace(None)
            _paused.tracer = tracer

    return call


def _traced_for_the_project(exec_module):
    """A module's top level runs only once, and so must be measured wherever that happens."""
    traced = _traced_again(exec_module)

    def call(loader, module):
        is_ours = module.__name__.startswith(("pintcomm.", "sweepers."))
        return (traced if is_ours else exec_module)(loader, module)

    return call


def _traced_less_in_long_runs(attempt):
    """A run's later steps go over the lines of its first ones again."""

    def call(controller, steps):
        count = vars(controller).setdefault("_attempts", itertools.count())
        if (number := next(count)) < 10 or number % 13 == 0:
            return attempt(controller, steps)
        with untraced():
            return attempt(controller, steps)

    return call


def _blank_after_a_run(draw):
    """Every run to a file leaves a picture, of a kind that the tests of `plot` draw."""

    def call(*args, **options):
        with blank_pictures() if "mark" in options else contextlib.nullcontext():
            return draw(*args, **options)

    return call


@functools.cache
def load_project():
    """Import it, take the tracer off libraries and long loops, and spare runs their picture."""
    for name in PROJECT:
        importlib.import_module(name)
    for place, names in _LIBRARY_CALLS.items():
        _untrace(place, *names.split())
    _wrap("pintcomm.output.plots", ["draw"], _blank_after_a_run)
    _wrap("pintcomm.output.format.files:GuardedFile", ["write", "truncate"], _traced_again)
    _untrace("sweepers.kernels.interpreter:InterpretedKernel", "__call__", but_every=47)
    _wrap("pintcomm.controller.controller:Controller", ["_attempt"], _traced_less_in_long_runs)


def cut_overhead():
    """For the processes that run many tests."""
    load_project()
    if sys.gettrace():
        _untrace("sweepers.kernels.cache", "_start_numba")
        _untrace("sweepers.kernels.cache", "_import", but_every=8)
        _wrap("importlib.machinery:SourceFileLoader", ["exec_module"], _traced_for_the_project)
    os.fsync = os.fstat  # No test cuts the power, so none need wait for the disk.
    gc.freeze()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
