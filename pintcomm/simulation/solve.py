"""`solve`: a problem on plain arrays, through the same assembly as a case."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pintcomm.comm.agreement import require_same, together
from pintcomm.comm.protocol import Comm
from pintcomm.comm.space_groups import by_space_comm
from pintcomm.comm.world import open_world
from pintcomm.errors import InputError
from pintcomm.output.result import Result
from pintcomm.problems.guard import UserCodeFailed
from pintcomm.problems.problem import Problem
from pintcomm.settings import Method, Output, Parallel, Pint, Time
from pintcomm.settings.layout import require_tables
from pintcomm.settings.methods import integrators_that
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.destination import Destination, PathLike, explaining_kept_method
from pintcomm.simulation.job import Callback, Job, Listener, check_callback
from pintcomm.simulation.problem_file import ProblemSettings, described, plan_problem_resumption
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
    callback: Callback | None = None,
    pint: Pint | None = None,
    space_comm: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> Result:
    """Integrate `problem` from `u0`, on the device that holds `u0`. Collective over `comm`.

    The snapshots are `result["u"]`, at the times `result.t`. `callback(step)` sees every step,
    with its end value as `step["u"]`. `out`, `overwrite` and `resume` are those of `run`.

    With `space_comm`, each rank of it passes its own part of `u0`, and all call the problem's
    functions together. A file holds the parts joined along the first axis; without one, a rank
    gets its own part.
    """
    method, asked, output = method or Method(), parallel or Parallel(), output or Output()
    pint = Pint() if pint is None else pint
    with contextlib.ExitStack() as held:
        world = held.enter_context(open_world(comm))
        together(world, lambda: _check_settings(time, method, asked, output, pint, callback))
        destination = together(world, lambda: Destination.of(out, overwrite, resume))
        require_same(world, destination.options())
        world, parts = held.enter_context(by_space_comm(world, space_comm))
        layout = together(world, lambda: _with_space(asked, parts))

        def model_of(kept: ProblemSettings) -> ProblemModel:
            tables = (kept.time, kept.method, layout, kept.output)
            return ProblemModel(problem, u0, *tables, world, kept.pint)

        settings = ProblemSettings(time, method, output, pint)
        outcome = _outcome(model_of, settings, destination, world, callback)
    # Raised only here, so that the simulation and the communicator close in good order.
    if isinstance(outcome, BaseException):
        raise outcome.error if isinstance(outcome, UserCodeFailed) else outcome
    return outcome


def _outcome(
    model_of: Callable[[ProblemSettings], ProblemModel],
    settings: ProblemSettings,
    destination: Destination,
    world: Comm,
    callback: Callback | None,
) -> Result | BaseException:
    model, path = model_of(settings), destination.path
    if path:
        model.sharing.require_joinable()
    with contextlib.ExitStack() as held:
        destination.claim(world, held)
        resumption = destination.resumption(
            world, lambda stored: plan_problem_resumption(model, stored), warnings.warn
        )
        if resumption:
            model = model_of(resumption.case)
        with explaining_kept_method(resumption is not None):
            assembly = held.enter_context(Assembly(model, model.device, world))
        # Values that overflow end in a ConvergenceError, which says more than the warnings.
        held.enter_context(np.errstate(over="ignore", invalid="ignore"))
        job = Job(assembly, world, Listener(), callback)
        if path is None:
            return job.in_memory()
        job.problem = described(model, assembly, world, resumption.kept if resumption else None)
        return job.in_file(path, resumption, {}, destination.overwrite)


def _with_space(parallel: Parallel, parts: int) -> Parallel:
    if parallel.members > 1:
        raise InputError(
            "parallel.members shares the [ensemble] of a Case, and a Problem has none."
        )
    if parallel.space not in (1, parts):
        raise InputError(
            f"parallel.space = {parallel.space}, but space_comm has {parts} ranks. Leave it out."
            if parts > 1
            else "parallel.space needs a grid that pintcomm can split: use a Case, or split u "
            "yourself and pass space_comm."
        )
    return replace(parallel, space=parts)


def _check_settings(
    time: Time, method: Method, parallel: Parallel, output: Output, pint: Pint, callback: object
) -> None:
    require_tables(time=time, method=method, parallel=parallel, output=output, pint=pint)
    check_callback(callback)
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
