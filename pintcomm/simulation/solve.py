"""`solve`: a problem on plain arrays, through the same assembly as a case."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pintcomm.comm.agreement import together
from pintcomm.comm.world import open_world
from pintcomm.errors import InputError
from pintcomm.output.result import Result
from pintcomm.problems.guard import UserCodeFailed
from pintcomm.problems.problem import Problem
from pintcomm.records import Step
from pintcomm.settings import Method, Output, Parallel, Pint, Time
from pintcomm.settings.methods import integrators_that
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.job import Job, Listener
from pintcomm.simulation.problem_model import ProblemModel
from sweepers.kernels.backend import Array


@explaining_memory_errors()
def solve(
    problem: Problem,
    u0: Array,
    time: Time,
    method: Method | None = None,
    *,
    parallel: Parallel | None = None,
    output: Output | None = None,
    comm: Any = None,
    callback: Callable[[Step], object] | None = None,
    pint: Pint | None = None,
) -> Result:
    """Integrate `problem` from `u0`, on the device that holds `u0`. Collective over `comm`.

    The snapshots are `result["u"]`, at the times `result.t`. `callback(step)` sees every step,
    with its end value as `step["u"]`.
    """
    method, parallel, output = method or Method(), parallel or Parallel(), output or Output()
    pint = Pint() if pint is None else pint
    with open_world(comm) as world:
        together(world, lambda: _check_settings(time, method, parallel, output, pint, callback))
        model = ProblemModel(problem, u0, time, method, parallel, output, world, pint)
        with (
            Assembly(model, model.device, world) as assembly,
            # Values that overflow end in a ConvergenceError, which says more than the warnings.
            np.errstate(over="ignore", invalid="ignore"),
        ):
            outcome = Job(assembly, world, Listener(), callback).in_memory()
    # Raised only here, so that the simulation and the communicator close in good order.
    if isinstance(outcome, BaseException):
        raise outcome.error if isinstance(outcome, UserCodeFailed) else outcome
    return outcome


def _check_settings(
    time: Time, method: Method, parallel: Parallel, output: Output, pint: Pint, callback: object
) -> None:
    for value, kind in (
        (time, Time),
        (method, Method),
        (parallel, Parallel),
        (output, Output),
        (pint, Pint),
    ):
        if not isinstance(value, kind):
            name = kind.__name__
            raise InputError(f"{name.lower()} must be a pintcomm.{name}, not {value!r}.")
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one step, not {callback!r}.")
    if parallel.space > 1:
        raise InputError("parallel.space needs a grid that pintcomm can split: use a Case.")
    if output.fields not in (None, ("u",)):
        raise InputError(
            "output.fields has no meaning for a Problem, whose snapshots hold its one field, u. "
            "Leave it out."
        )
    if time.cfl:
        raise InputError(
            "time.cfl needs a velocity on a grid, which a Problem does not have: use a Case, or "
            "give time.dt or time.tolerance alone."
        )
    if not method.kind.serves_problems:
        choices = (
            'method.sweeper to "imex", "implicit" or "explicit"'
            if method.kind.iterates
            else f"method.integrator to {integrators_that('serves_problems')}"
        )
        raise InputError(
            f"{method.title} needs a diagonal linear part: use a Case, or set {choices}."
        )
