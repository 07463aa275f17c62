"""A failed allocation is a clear error, and leaves no rank waiting."""

import resource
from unittest import mock

import numpy as np
import psutil
import pytest

import pintcomm
from pintcomm import Case, CommError, InputError
from pintcomm.cli.plan import plan
from pintcomm.controller.controller import Controller
from pintcomm.simulation import allocation
from tests.support.comms import environment, gpu, is_stand_in
from tests.support.launch import run_python
from tests.support.ranks import on_ranks

BEYOND_ANY_MACHINE = 2**55


def heat(shape=16, **changes):
    case = Case(
        equations={"u": "lap(u)"},
        initial={"u": "sin(x)"},
        domain={"shape": shape, "bounds": [0, "2*pi"]},
        time={"end": 0.2, "dt": 0.05},
    )
    return case.replace(changes)


def failing(stage, xp=np):
    """Makes the controller allocate far too much, in set-up or after the first events."""
    events = Controller.events

    def greedy(*arguments, **options):
        xp.empty(BEYOND_ANY_MACHINE, "uint8")

    def greedy_later(self, *arguments, **options):
        yield next(iter(events(self, *arguments, **options)))
        greedy()

    name, replacement = ("__init__", greedy) if stage == "set-up" else ("events", greedy_later)
    return mock.patch.object(Controller, name, replacement)


def run(world, **options):
    return pintcomm.run(heat(), "cpu", world, **options)


def solve(world, rhs=lambda t, u: -u):
    problem, time = pintcomm.Problem(explicit=rhs), pintcomm.Time(end=0.2, dt=0.05)
    return pintcomm.solve(problem, np.ones(2), time, comm=world)


@on_ranks(1, 2)
def test_where_all_ranks_fail_all_raise_and_can_go_on(world):
    for call in (run, solve):
        for stage in ("set-up", "stepping"):
            with failing(stage), pytest.raises(InputError, match=r"host ran out of memory .*PiB"):
                call(world)
    np.testing.assert_allclose(solve(world)["u"][-1], np.exp(-0.2), rtol=1e-6)


@on_ranks(2)
def test_one_rank_fails_in_a_users_function_or_a_callback(world):
    def greedy(*arguments):
        return np.empty(BEYOND_ANY_MACHINE * world.rank, "uint8").size + np.zeros(2)

    with pytest.raises(InputError, match="host ran out of memory"):
        solve(world, lambda t, u: greedy() if t > 0 else -u)
    with pytest.raises(InputError, match="host ran out of memory"):
        run(world, callback=greedy)


@on_ranks(2)
def test_a_limit_on_one_rank_is_found_before_set_up(world):
    earlier = resource.getrlimit(resource.RLIMIT_AS)
    if world.rank == 1:
        limit = psutil.Process().memory_info().vms + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (limit, earlier[1]))
    try:
        with pytest.raises(InputError, match=r"\[2048, 2048\] needs about .* could not get it"):
            pintcomm.run(heat([2048, 2048]), "cpu", world)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, earlier)


def test_plan_explains_a_device_too_full_to_ask_for_its_size():
    full = mock.patch("pintcomm.tools.plan.planner._memory_of", side_effect=MemoryError)
    with full, pytest.raises(InputError, match="ran out of memory"):
        plan("nls-breather", ranks=2, device="cpu")


ONE_FAILS = """
import contextlib
from mpi4py import MPI
from tests.simulation.test_allocation import allocation, failing, run

allocation._SECONDS_FOR_OTHER_RANKS = 0.1
with failing("stepping") if MPI.COMM_WORLD.rank else contextlib.nullcontext():
    with contextlib.suppress(Exception):
        run(MPI.COMM_WORLD)
"""


def test_a_rank_that_fails_alone_ends_the_job_even_if_errors_are_caught():
    job = run_python("-c", ONE_FAILS, ranks=2, limit=90)
    assert job.returncode != 0
    assert "error: the host ran out of memory for rank 1 on " in job.stderr
    assert "Traceback" not in job.stderr


@on_ranks(1)
def test_the_job_is_not_ended_against_the_users_wish(world):
    with environment(PINTCOMM_ABORT="0"), pytest.raises(CommError, match="do not know of it"):
        allocation._end_job(MemoryError(), "Use less.")


@on_ranks(1, gpu=True)
def test_cupys_errors_are_explained(world):
    cp = gpu()
    if is_stand_in():
        error = type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})
        greedy = mock.Mock(empty=mock.Mock(side_effect=error("Out of memory allocating")))
        runtime, cufft = (
            type(name, (RuntimeError,), {"__module__": "cupy", code: property(lambda e: e.args[0])})
            for name, code in (("CUDARuntimeError", "status"), ("CuFFTError", "result"))
        )
    else:
        greedy = mock.Mock(empty=lambda count, dtype: cp.empty(2**42, dtype))
        runtime, cufft = cp.cuda.runtime.CUDARuntimeError, cp.cuda.cufft.CuFFTError
    with failing("set-up", greedy), pytest.raises(InputError, match=r"GPU ran out of memory \(Out"):
        pintcomm.run(heat(), "gpu", world)
    for kind in (runtime, cufft):
        with pytest.raises(InputError, match="GPU ran"), allocation.explaining_memory_errors():
            raise kind(2)
        with pytest.raises(kind), allocation.explaining_memory_errors():
            raise kind(1)
