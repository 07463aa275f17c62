"""ParaDiag on a `Problem`: each way to solve with a complex shift, against SciPy."""

import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import solve_ivp

import pintcomm
from pintcomm import Method, Output, Parallel, Pint, Problem, Time
from pintcomm.comm.protocol import Alone
from pintcomm.errors import MethodError
from tests.problems.test_space import MATRIX, START, N, reaction, stencil
from tests.support.cases import distance
from tests.support.launch import has_real_gpu
from tests.support.ranks import call_on_ranks, on_ranks

DENSE, SOURCE = MATRIX.toarray(), np.linspace(3, 0, N)
MASS = np.eye(N) + 0.1 * DENSE
TIME = Time(end=0.07, dt=0.01)


def paradiag(problem, batch, start=START, comm=None, pint=None, **more):
    return pintcomm.solve(
        problem,
        start,
        TIME,
        Method(nodes=4),
        parallel=Parallel(batch=batch),
        pint=Pint(method="paradiag", **(pint or {})),
        comm=comm or Alone(),
        **more,
    )


def truth(rate, start=START, t=TIME.end):
    return solve_ivp(rate, (0, t), start, "DOP853", rtol=1e-13, atol=1e-14).y[:, -1]


def whole(t, u):
    return MATRIX @ u + reaction(t, u)


def shifted(t, factor, rhs, guess):
    return linalg.solve(np.eye(N) - factor * DENSE, rhs + factor * SOURCE)


def real_only(t, factor, rhs, guess):
    return shifted(t, factor, rhs, guess).real


@pytest.mark.parametrize(
    "problem",
    [
        Problem(reaction, MATRIX),
        Problem(reaction, DENSE),
        Problem(whole),
        Problem(implicit=whole),
        Problem(implicit=whole, jacobian=lambda t, u: DENSE + np.diag(np.cos(t) - 3 * u**2)),
        Problem(lambda t, u: MASS @ reaction(t, u), MASS @ DENSE, mass=MASS),
    ],
    ids=["sparse", "dense", "explicit", "differences", "jacobian", "mass"],
)
def test_each_form_of_one_equation_gives_its_solution(problem):
    result = paradiag(problem, 4, output=Output(every=0.035))
    assert distance(result["u", -1], truth(whole)) < 1e-9
    assert distance(result["u", 1], truth(whole, t=0.035)) < 1e-5


@pytest.mark.parametrize("solve", [shifted, real_only])
def test_a_solve_serves_if_it_takes_a_complex_factor_and_is_passed_over_if_not(solve):
    calls = []

    def rate(t, u):
        return MATRIX @ u + SOURCE

    def counted(*arguments):
        calls.append(arguments[1])
        return solve(*arguments)

    result = paradiag(Problem(implicit=rate, solve=counted), 7)
    assert distance(result["u", -1], truth(rate)) < 1e-11
    assert result.summary.iterations == 3
    assert (len(calls) == 1) == (solve is real_only)


def test_a_complex_state_with_terms_that_are_not_analytic():
    def rate(t, u):
        return 1j * (MATRIX @ u + 0.1 * abs(u) ** 2 * u)

    result = paradiag(Problem(implicit=rate), 7, START + 0j)
    assert distance(result["u", -1], truth(rate, START + 0j)) < 1e-10


def test_constraints_of_a_singular_mass_hold():
    problem = Problem(implicit=np.array([[-1.0, 1], [1, -2]]), mass=np.diag([1.0, 0]))
    end = paradiag(problem, 7, np.array([1, 0.5]))["u", -1]
    assert distance(end, np.exp(-TIME.end / 2) * np.array([1, 0.5])) < 1e-14


def test_a_huge_unknown_hides_no_small_one():
    problem = Problem(lambda t, u: np.array([0, -10 * u[1]]))
    assert paradiag(problem, 7, np.array([1e12, 1]))["u", -1][1] == pytest.approx(
        np.exp(-0.7), 1e-9
    )


def test_a_large_function_with_no_way_to_shift_it_is_refused_by_name():
    with pytest.raises(MethodError, match=r'"paradiag" cannot solve .* complex shift'):
        paradiag(Problem(implicit=lambda t, u: -u), 2, np.ones(300))


@on_ranks(3)
def test_time_ranks_make_the_iterates_of_a_batch_and_share_a_users_error(world):
    problem = Problem(reaction, MATRIX)
    shared, one = paradiag(problem, 2, comm=world), paradiag(problem, 6)
    assert distance(shared["u"], one["u"]) < 1e-13
    assert np.allclose(shared.blocks["changes"], one.blocks["changes"], 1e-4, 1e-14, True)

    def failing(t, u):
        if t > 0.05 and t < 0.06:
            raise KeyError("late")
        return -u

    with pytest.raises(KeyError, match="late"):
        paradiag(Problem(failing, MATRIX), 2, comm=world)


@on_ranks(4)
def test_a_users_own_space_ranks_solve_with_the_shifts(world):
    space = world.Split(world.rank // 2)
    rows, diffusion = stencil(space, [4])

    def solve(t, factor, rhs, guess):
        return linalg.solve(np.eye(N) - factor * DENSE, np.concatenate(space.allgather(rhs)))[rows]

    problem = Problem(reaction, diffusion, solve=solve)
    result = paradiag(problem, 2, START[rows], world, space_comm=space)
    one = paradiag(Problem(reaction, MATRIX), 4)
    space.Free()
    assert distance(result["u"], one["u"][:, rows]) < 1e-12
    assert result.summary.iterations == one.summary.iterations


@pytest.mark.gpu
def test_cupy_arrays():
    call_on_ranks(2, _check_cupy_arrays, has_real_gpu(), gpu=True, limit=150)


def _check_cupy_arrays(world, has_matrices):
    import cupy

    own = Problem(reaction, lambda t, u: -5 * u, solve=lambda t, h, rhs, _: rhs / (1 + 5 * h))
    for problem in [own, *[Problem(reaction, MATRIX), Problem(implicit=reaction)] * has_matrices]:
        result = paradiag(problem, 2, cupy.asarray(START), world)
        assert result.summary.device == "gpu"
        assert distance(result["u"], paradiag(problem, 4)["u"]) < 1e-11
