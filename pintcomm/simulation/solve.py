"""`solve`: a problem on plain arrays, through the same controller as a case."""

import functools
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from pintcomm.comm.agreement import together
from pintcomm.comm.placement import choose_device
from pintcomm.comm.protocol import Comm
from pintcomm.comm.world import open_world
from pintcomm.controller.controller import Controller
from pintcomm.controller.levels import Levels
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.device import get_array_module, get_device
from pintcomm.errors import InputError
from pintcomm.output.loop import follow
from pintcomm.output.memory import MemoryRecorder
from pintcomm.output.result import Result
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.guard import Guard, GuardedProblem, UserCodeFailed
from pintcomm.problems.levels import UserTransfer, chain_of, restricted
from pintcomm.problems.problem import Problem
from pintcomm.records import Fields, Snapshot, Step
from pintcomm.settings import Method, Output, Parallel, Time
from pintcomm.simulation.machine import occupy
from pintcomm.simulation.scheme import make_schemes, make_stopping, precision_of, with_defaults
from pintcomm.simulation.summary import summarise
from sweepers.general import GeneralSweeper
from sweepers.kernels.backend import Array, Backend
from sweepers.preconditioners import Scheme


def solve(
    problem: Problem,
    u0: Any,
    time: Time,
    method: Method | None = None,
    *,
    parallel: Parallel | None = None,
    output: Output | None = None,
    comm: Any = None,
    callback: Callable[[Step], object] | None = None,
) -> Result:
    """Integrate `problem` from `u0`, on the device that holds `u0`. Collective over `comm`.

    The snapshots are `result["u"]`, at the times `result.t`. `callback(step)` sees every step,
    with its end value as `step["u"]`.
    """
    method, parallel, output = method or Method(), parallel or Parallel(), output or Output()
    with open_world(comm) as world:
        together(world, lambda: _check_settings(time, method, parallel, output, callback))
        chain = together(world, lambda: chain_of(problem))
        layout = Layout.of(parallel, world.Get_size())
        method = with_defaults(_with_levels(method, len(chain)), layout)
        stopping, schemes = make_stopping(method, time, layout), make_schemes(method, layout)
        start = together(world, lambda: _start_value(u0, precision_of(method)))
        _check_same_start(world, start)
        device = choose_device(get_device(start), world)
        with occupy(world, layout, device, parallel) as (ranks, backend):
            guard = Guard(world)
            tolerance = max(stopping.residual / 100, 100 * float(np.finfo(start.dtype).eps))
            build = functools.partial(_levels, chain, start, method, schemes, tolerance)
            levels = together(world, lambda: build(ranks, backend, guard))
            observer = _Observer(backend, start.shape)
            controller = Controller(levels, ranks, stopping, time, output.every, observer, guard)
            controller.state[...] = start.reshape(-1)
            recorder = MemoryRecorder()
            events = controller.events(None, with_fields=any(world.allgather(callback is not None)))
            # Values that overflow end in a ConvergenceError, which says more than the warnings.
            with np.errstate(over="ignore", invalid="ignore"):
                ending = follow(events, world, recorder, callback)
            recorder.summary = summarise(controller, None)
    if isinstance(ending.error, UserCodeFailed):
        raise ending.error.error
    ending.raise_error()
    return Result(recorder)


def _check_settings(
    time: object, method: Any, parallel: Any, output: object, callback: object
) -> None:
    for value, kind in ((time, Time), (method, Method), (parallel, Parallel), (output, Output)):
        if not isinstance(value, kind):
            name = kind.__name__
            raise InputError(f"{name.lower()} must be a pintcomm.{name}, not {value!r}.")
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one step, not {callback!r}.")
    if parallel.space > 1:
        raise InputError("parallel.space needs a grid that pintcomm can split: use a Case.")
    if method.sweeper == "exponential":
        raise InputError("the exponential sweeper needs a diagonal linear part: use a Case.")


def _with_levels(method: Method, levels: int) -> Method:
    """`coarsen` only counts the levels here, since the problem brings its own."""
    if method.coarsen and len(method.coarsen) != levels - 1:
        raise InputError(
            f"the method asks for {len(method.coarsen) + 1} levels, but the problem has "
            f"{levels}. Give it coarse=, restrict= and interpolate=."
        )
    return replace(method, coarsen=method.coarsen or (1,) * (levels - 1))


def _start_value(u0: Any, precision: np.dtype) -> Array:
    xp = get_array_module(u0)
    try:
        start = xp.atleast_1d(xp.asarray(u0))
    except ValueError as error:
        raise InputError(f"u0 must be an array of numbers: {error}") from None
    if start.dtype.kind not in "biufc" or not start.size or not xp.isfinite(start).all():
        raise InputError("u0 must be an array of finite numbers, and not empty.")
    is_complex = start.dtype.kind == "c"
    return start.astype(np.result_type(precision, np.complex64) if is_complex else precision)


def _check_same_start(world: Comm, start: Array) -> None:
    first, *others = world.allgather((start.shape, start.dtype, float(abs(start).sum())))
    for rank, (shape, dtype, size) in enumerate(others, 1):
        if (shape, dtype) != first[:2] or not np.isclose(size, first[2], rtol=1e-6, atol=0):
            raise InputError(
                f"u0 differs between ranks 0 and {rank}, which solve one problem together. "
                "For a problem on each rank, pass comm=MPI.COMM_SELF."
            )


def _levels(
    chain: list[Problem],
    start: Array,
    method: Method,
    schemes: list[Scheme],
    tolerance: float,
    ranks: Ranks,
    backend: Backend,
    guard: Guard,
) -> Levels:
    flats: list[FlatProblem] = []
    for problem, scheme in zip(chain, schemes, strict=True):
        if flats:
            start = restricted(chain[len(flats) - 1], flats[-1], start)
        kept = len(scheme.implicit) * len(scheme.rule.unknowns)
        flats.append(FlatProblem(problem, backend, start, method.sweeper, tolerance, kept))
    sweepers = [
        GeneralSweeper(
            GuardedProblem(flat, guard), scheme, ranks.team, is_coarse=flat is not flats[0]
        )
        for flat, scheme in zip(flats, schemes, strict=True)
    ]
    pairs = zip(chain, pairwise(flats), strict=False)
    return Levels(sweepers, [UserTransfer(problem, *pair, guard) for problem, pair in pairs])


class _Observer:
    has_scalars = False

    def __init__(self, backend: Backend, shape: tuple[int, ...]) -> None:
        self._backend, self._shape = backend, shape

    def scalars(self, t: float, state: Array) -> dict[str, float | complex]:
        return {}

    def fields(self, state: Array) -> dict[str, Array]:
        return {"u": state.reshape(self._shape).copy()}

    def host_fields(self, state: Array) -> Fields:
        return {"u": self._backend.to_host(self.fields(state)["u"])}

    def snapshot(self, t: float, state: Array) -> Snapshot:
        return Snapshot(t, self.host_fields(state))
