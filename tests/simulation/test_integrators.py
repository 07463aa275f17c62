"""The one-step integrators in whole runs of cases and problems, on both devices and on ranks."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.integrate import solve_ivp

import pintcomm
from pintcomm import Method, Output, Problem, Time
from pintcomm.comm.protocol import Alone
from pintcomm.simulation.assembly import Assembly
from tests.controller.test_ranks import same_as_alone
from tests.support.cases import alone, bistable, case, distance, forced, wave_train
from tests.support.ranks import on_ranks

RUNGE_KUTTA = {"euler": 1, "rk222": 2, "rk443": 3, "ark324": 3, "ark548": 5}
ORDERS = {**RUNGE_KUTTA, "etdrk2": 2, "etdrk4": 4}
ADAPTIVE = ("ark324", "ark548")


def by(name, **time):
    return {"method.integrator": name, **{f"time.{key}": value for key, value in time.items()}}


def solved(problem, u0, name, every=None, **time):
    method, output = Method(integrator=name), Output(every=every)
    return pintcomm.solve(
        problem, u0, time=Time(**time), method=method, output=output, comm=Alone()
    )


def assert_order(errors, order):
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_on_a_closed_form_at_the_end_and_inside_a_step(name):
    at_end, inside = [], []
    for dt in (1 / 16, 1 / 32):
        result = alone(wave_train({**by(name, dt=dt), "output.every": 2 / 3}))
        exact = 0.8 * np.exp(1j * (2 * np.pi * np.arange(16) / 16 + 0.28 * result.t[1]))
        at_end.append(result.summary.error)
        inside.append(distance(result["u", 1], exact))
    assert_order(at_end, ORDERS[name])
    assert_order(inside, ORDERS[name])
    assert (alone(wave_train(by(name, dt=dt)))["u", -1] == result["u", -1]).all()


@pytest.mark.parametrize("name", ["etdrk2", "etdrk4"])
def test_exponential_steps_are_exact_for_a_stiff_linear_part_and_a_steady_source(name):
    exact = "exp(-t)*sin(x + 2*t) + (1 - exp(-49*t))*cos(7*y)/49 + t"
    equation = "lap(u) + 2*dx(u) + cos(7*y) + 1"
    stiff = case(equation, "sin(x)", by(name, dt=0.3), (8, 16), exact={"u": exact})
    assert alone(stiff).summary.error < 1e-14


def test_a_coupled_linear_part_is_solved_implicitly():
    waves = pintcomm.Case(
        equations={"u": {"implicit": "v"}, "v": {"implicit": "lap(u)"}},
        initial={"u": "sin(x)", "v": "0"},
        exact={"u": "sin(x)*cos(t)", "v": "-sin(x)*sin(t)"},
        domain={"shape": [256], "bounds": [0, "2*pi"]},
        time={"end": 1, "dt": 0.1},
    )
    assert_order([alone(waves.replace(by("rk443", dt=dt))).summary.error for dt in (0.1, 0.05)], 3)


@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive_steps_follow_the_tolerance_and_find_a_jump(name):
    loose, tight = (alone(wave_train(by(name, tolerance=x))).summary for x in (1e-4, 1e-7))
    assert tight.error < 1e-6 > loose.error / 1000
    assert tight.error < loose.error / 100
    for when in (0.137, 0.5, 0.871):
        exact = {"u": f"sin(x)*(exp(-t) + 1 - exp({when} - t))"}
        source = f"lap(u) + where(t > {when}, 1, 0)*sin(x)"
        assert (
            alone(case(source, "sin(x)", by(name, tolerance=1e-7), exact=exact)).summary.error
            < 1e-6
        )


def test_a_small_field_is_held_to_its_own_size():
    pair = pintcomm.Case(
        equations={
            "big": "0*big",
            "u": "lap(u) + 1e-9*(sin(9*t) + 9*cos(9*t))*sin(x) + 1e-9*sin(x)",
        },
        initial={"big": "1", "u": "1e-9*sin(x)"},
        exact={"u": "1e-9*(1 + sin(9*t))*sin(x)"},
        domain={"shape": [8], "bounds": [0, "2*pi"]},
        time={"end": 1, "dt": 0.5, "tolerance": 1e-4},
    )
    assert alone(pair.replace(by("ark548"))).summary.error < 1e-12


def test_etdrk4_holds_one_real_table_for_like_fields():
    flow = pintcomm.Case.load("taylor-green").replace({**by("etdrk4"), "domain.shape": [8] * 3})
    with Assembly(flow, "cpu", Alone()) as simulation:
        stepper = simulation.controller.integrator.stepper
        [table] = stepper._table.stacks
        assert table.nbytes == stepper.state.nbytes


SIZE = 6
STIFFNESS = 0.5 * sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(SIZE, SIZE))
MASS = sparse.diags_array([1 / 6, 4 / 6, 1 / 6], offsets=[-1, 0, 1], shape=(SIZE, SIZE))
U0 = np.sin(np.linspace(0.3, 2.5, SIZE))


def source(t, u):
    return np.cos(2 * t) - u**2


def own_solve(t, factor, rhs, guess):
    return linalg.solve((MASS - factor * STIFFNESS).toarray(), rhs)


PROBLEMS = {
    "a matrix": Problem(source, STIFFNESS, mass=MASS),
    "a solve": Problem(source, lambda t, u: STIFFNESS @ u, mass=MASS, solve=own_solve),
    "Newton": Problem(lambda t, u: STIFFNESS @ u, source, mass=MASS),
    "no implicit part": Problem(lambda t, u: STIFFNESS @ u + source(t, u), mass=MASS),
}


@pytest.fixture(scope="module")
def by_scipy():
    def rate(t, u):
        return linalg.solve(MASS.toarray(), STIFFNESS @ u + source(t, u))

    return solve_ivp(rate, (0, 1), U0, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]


@pytest.mark.parametrize(
    ("name", "kind"),
    [*((name, "a matrix") for name in RUNGE_KUTTA), *(("ark324", x) for x in list(PROBLEMS)[1:])],
)
def test_the_order_on_a_problem_with_a_mass(by_scipy, name, kind):
    ends = [solved(PROBLEMS[kind], U0, name, end=1, dt=dt)["u", -1] for dt in (1 / 32, 1 / 64)]
    assert_order([distance(end, by_scipy) for end in ends], RUNGE_KUTTA[name])


def test_a_problem_is_called_as_often_as_the_summary_says():
    calls = []
    problem = Problem(lambda t, u: calls.append(t) or source(t, u), STIFFNESS)
    summary = solved(problem, U0, "rk443", end=1, dt=0.1).summary
    assert (len(calls), summary.evaluations, summary.solves) == (40, 40, 40)


def test_adaptive_steps_follow_each_unknown_of_a_stiff_problem():
    def robertson(t, u):
        slow, fast = 0.04 * u[0] - 1e4 * u[1] * u[2], 3e7 * u[1] ** 2
        return np.array([-slow, slow - fast, fast])

    exact = solve_ivp(robertson, (0, 10), [1, 0, 0], "LSODA", rtol=1e-10, atol=1e-16).y[:, -1]
    result = solved(Problem(implicit=robertson), [1, 0, 0], "ark548", end=10, tolerance=1e-5)
    assert result["u", -1] == pytest.approx(exact, rel=1e-4)
    assert result.summary.steps < 200


def constrained(mixing, explicit_share):
    """u' = -v and 0 = u² - v, whose solution is 1/(1 + t), with its equations mixed."""
    return Problem(
        lambda t, u: mixing @ [-u[1], explicit_share * u[0] ** 2],
        lambda t, u: mixing @ [0, (1 - explicit_share) * u[0] ** 2 - u[1]],
        mass=mixing @ np.diag([1.0, 0.0]),
    )


@pytest.mark.parametrize("mixing", [np.eye(2), np.array([[1, 2], [0.3, -1]])], ids=["rows", "sums"])
def test_a_singular_mass_keeps_the_order_or_is_refused(mixing):
    for name in ("euler", "rk222", "rk443"):
        ends = [solved(constrained(mixing, 0), [1, 5], name, end=1, dt=dt) for dt in (0.05, 0.025)]
        assert_order([distance(end["u", -1], [0.5, 0.25]) for end in ends], RUNGE_KUTTA[name])
        assert ends[0]["u", 0] == pytest.approx([1, 1], abs=1e-12)
    with pytest.raises(pintcomm.InputError, match='"ark324" needs its inverse'):
        solved(constrained(mixing, 0), [1, 1], "ark324", end=1, dt=0.1)
    with pytest.raises(pintcomm.InputError, match="its constraints have explicit terms"):
        solved(constrained(mixing, 0.5), [1, 1], "rk443", end=1, dt=0.1)


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("name", ["rk443", "ark324", "etdrk4"])
def test_a_gpu_gives_the_cpus_numbers(world, name):
    changes = by(name, dt=0.03, end=0.2, tolerance=1e-4 if name in ADAPTIVE else None)
    chosen = (wave_train if name == "etdrk4" else forced)({**changes, "output.every": 0.08})
    if name == "etdrk4":  # with a field that has no linear part, whose table is a single point
        chosen = chosen.replace(
            {"equations.v": "u*v", "initial.v": "1j", "equations.u": "1j*lap(u) + v*u"}
        )
    assert distance(alone(chosen, "gpu")["u"], alone(chosen)["u"]) < 1e-12


@on_ranks(1, gpu=True)
def test_a_step_is_one_graph_launch_whatever_its_time_and_size(world):
    from sweepers.kernels import gpu

    ends = []
    for device in ("gpu", "cpu"):
        with Assembly(forced(by("rk443")), device, Alone()) as simulation:
            stepper = simulation.controller.integrator.stepper
            stepper.state.fill(0)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(gpu.GpuKernel, "__call__", lambda _: pytest.fail("launched alone"))
                for t, dt in [(0, 0.1), (0.1, 0.2), (0.3, 0.05)]:
                    stepper.advance(t, dt)
            ends.append(
                stepper.backend.to_host(stepper.problem.space.to_physical(stepper.state[0]))
            )
    assert ends[1].max() == pytest.approx(np.sin(3 * 0.35), rel=0.01)
    assert distance(*ends) < 1e-13


@on_ranks(2)
@pytest.mark.parametrize("name", ["ark324", "etdrk4"])
def test_ranks_across_space_give_one_ranks_numbers(world, name):
    changes = {**by(name, tolerance=1e-4 if name in ADAPTIVE else None), "output.every": 0.25}
    shared = same_as_alone(world, bistable, {**changes, "parallel.space": 2}, 1e-12)
    assert shared.summary.evaluations == alone(bistable(changes)).summary.evaluations
