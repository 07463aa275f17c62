"""Each parallel-in-time method follows a `Problem`'s unknowns by their own sizes."""

import numpy as np
import pytest

import pintcomm
from pintcomm import Method, Parallel, Pint, Problem, Time
from pintcomm.comm.protocol import Alone
from tests.support.ranks import on_ranks

TIME, RK = Time(end=0.4, dt=0.02), Method(integrator="ark548")
METHODS = {
    "pfasst": (Method(), Pint(tolerance=1e-10)),
    "parareal": (RK, Pint("parareal", ratio=2, coarse="euler")),
    "mgrit": (RK, Pint("mgrit", ratio=[2], coarse="euler")),
    "paradiag": (Method(), Pint("paradiag")),
}


def solved(name, rate, start, comm, batch):
    method, pint = METHODS[name]
    parallel = Parallel(batch=batch)
    return pintcomm.solve(
        Problem(rate), start, TIME, method, parallel=parallel, pint=pint, comm=comm
    )


def check_rotation(name, comm, batch, xp=np):
    turn = xp.asarray(np.array([[0, 0, 0], [0, 0, -3.0], [0, 3, 0]]))
    result = solved(name, lambda t, u: turn @ u, xp.asarray(np.array([1e19, 1, 0])), comm, batch)
    assert result["u", -1][1:] == pytest.approx([np.cos(1.2), np.sin(1.2)], rel=1e-8)


@pytest.mark.parametrize("name", METHODS)
def test_a_huge_unknown_hides_no_small_ones(name):
    check_rotation(name, Alone(), 10)


@on_ranks(2, gpu=True)
def test_also_where_a_rank_has_no_steps(comm):
    import cupy

    check_rotation("parareal", comm, 10, cupy)
    check_rotation("paradiag", comm, 8, cupy)


@pytest.mark.parametrize("name", ["parareal", "paradiag"])
def test_unknowns_that_are_only_round_off_cost_no_iterations(name):
    def rate(t, u):
        return np.array([-u[0], -u[1] * (0.1 * 3 / 0.3), u[0] * 0.1 * 3 - u[1] * 0.3, u[2]])

    noisy = solved(name, rate, [1.0, 1, 0, 0], Alone(), 20)
    plain = solved(name, lambda t, u: -u, [1.0], Alone(), 20)
    assert 0 < abs(noisy["u", -1][3]) < 1e-15
    assert noisy.summary.iterations == plain.summary.iterations
