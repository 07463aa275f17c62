"""Steps with a Chebyshev axis on one rank: orders, constraints, starts and step sizes."""

import functools
import tracemalloc

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.protocol import Alone
from pintcomm.simulation.assembly import Assembly
from tests.support.cases import alone, distance
from tests.support.overhead import blank_pictures, untraced
from tests.support.walled_cases import (
    convection,
    driven_potential,
    heat_wave,
    method,
    rod,
    vortices,
    walled,
)

pytestmark = pytest.mark.filterwarnings("error")


def order_of(error, dt):
    with untraced():
        return float(np.log2(error(dt) / error(dt / 2)))


@untraced()
@pytest.mark.parametrize(
    ("name", "order"),
    [
        *[("euler", 1), ("rk222", 2), ("rk443", 3), ("ark324", 3), ("ark548", 5)],
        *[((2, 3, "MIN-SR-S"), 3), ((3, 8), 5), ((3, 8, "IE", "EE"), 5)],
    ],
    ids=str,
)
def test_the_full_order_with_a_constraint_whose_source_moves(name, order):
    def error(dt):
        return alone(driven_potential({**method(name), "time.dt": dt})).summary.error

    assert order_of(error, 1 / 8) == pytest.approx(order, abs=0.25)


@pytest.mark.parametrize(
    ("name", "least"), [("rk443", 2.7), ((2, 3, "MIN-SR-S"), 2.7), ((3, 12), 4.0)], ids=str
)
def test_the_order_with_moving_walls(name, least):
    def error(dt):
        return alone(heat_wave({**method(name), "time.dt": dt})).summary.error

    assert order_of(error, 1 / 16) > least


def rolls(name, dt):
    """The temperature at t = 3, for a Rayleigh number of 20,000."""
    equations = {
        "u": "0.00707*lap(u) - grad(p) + cross(u, curl(u)) + T*ey",
        "T": "0.00707*lap(T) - advect(u, T)",
    }
    changes = {**method(name), "equations": equations, "time.end": 3, "time.dt": dt}
    return alone(convection(changes))["T", -1]


@functools.cache
def converged_rolls():
    return rolls((4, 8), 1 / 8)


@untraced()
@pytest.mark.parametrize(
    ("name", "order"), [("rk443", 3), ((2, 3, "MIN-SR-S"), 3), ((3, 4), 4), ((3, 8), 5)], ids=str
)
def test_the_order_of_convection(name, order):
    """The order of the largest error rounds to the scheme's, though the walls cost a little."""
    found = order_of(lambda dt: distance(rolls(name, dt), converged_rolls()), 1 / 4)
    assert order - 0.5 < found < order + 1


@pytest.mark.parametrize(
    ("name", "shape", "evaluations", "solves"),
    [
        ((3, 4), (12, 24), 10, 12),
        ((4, 2, "MIN-SR-S"), (12, 24), 5, 5),
        ((2, 2, "MIN-SR-FLEX"), (6, 6, 18), 3, 3),
        ("rk443", (12, 24), 4, 4),
        ("ark324", (12, 24), 4, 5),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:method.sweeps")
def test_steps_do_no_more_than_they_need_and_leave_no_divergence(name, shape, evaluations, solves):
    changes = {**method(name), "diagnostics.worst": "max(abs(div(u)))", "time.end": 0.5}
    result = alone(convection(changes, shape))
    assert abs(result["u", -1]).max() > 0.01
    assert result.diagnostics["worst"].max() < 1e-15
    assert (result.summary.evaluations, result.summary.solves) == (4 * evaluations, 4 * solves)


@pytest.mark.parametrize(("name", "error"), [((3, 8), 1e-5), ("rk443", 2e-3), ("ark548", 2e-4)])
def test_snapshots_between_steps_have_the_pressure_and_no_divergence(name, error):
    changes = {"diagnostics.d": "div(u)", "output.every": 0.11, "time.end": 0.25}
    result = alone(vortices({**method(name), **changes, "time.dt": 1 / 16}))
    x, y, t = result.x[:, None], result.y, result.t[:, None, None]
    level = (np.sin(3.0) - np.sin(0.6)) / 2.4
    pressure = (np.cos(2 * x) + np.cos(2 * y) - level) * np.exp(-2 * t) / 4
    assert len(t) == 4
    assert distance(result["p", 0], pressure[0]) < 1e-8
    assert distance(result["p"], pressure) < 5 * error
    assert distance(result["u.x"], np.sin(x) * np.cos(y) * np.exp(-t)) < error / 10
    assert abs(result.diagnostics["d"][:]).max() < 1e-14


@pytest.mark.parametrize("name", [(4, None, "MIN-SR-S"), (4, 3, "MIN-SR-S"), (4, 2, "IE")], ids=str)
@pytest.mark.filterwarnings("ignore:method.sweeps")
def test_the_pressure_is_right_however_few_the_sweeps(name):
    case = walled(
        (8,),
        [(0, 1)],
        {**method(name), "time.dt": 0.05},
        equations={"u": "0.1*lap(u) - grad(p) + sin(t)*ex"},
        constraints={"p": "div(u)"},
        walls={"u": 0},
        initial={"u": [0]},
        exact={"u": [0], "p": "sin(t)*(x - 0.5)"},
    )
    assert alone(case).summary.error < 1e-14


@pytest.mark.parametrize("name", [(3, 5), (3, 5, "MIN-SR-FLEX"), "ark548"], ids=str)
def test_a_pressure_that_moves_on_a_wall_drives_a_flow(name):
    case = walled(
        (8,),
        [(0, 1)],
        method(name),
        equations={"u": "-grad(p)"},
        constraints={"p": "div(u)"},
        walls={"p": {"low": "cos(t)", "high": 0}},
        initial={"u": [0]},
        exact={"u": ["sin(t)"], "p": "cos(t)*(1 - x)"},
    )
    assert alone(case).summary.error < 1e-8


def test_a_field_that_a_pressure_gives_may_be_shown_but_not_used():
    case = vortices({"constraints.q": "q - p - u.x", "time.end": 0.125})
    result = alone(case)
    assert distance(result["q"], result["p"] + result["u.x"]) < 1e-13
    with pytest.raises(pintcomm.InputError, match=r"equations\.u.* q"):
        alone(case.replace({"equations.u": "0.5*lap(u) - grad(p) + q*ex"}))


def test_round_off_does_not_spoil_the_first_pressure_of_a_long_axis_in_single_precision():
    changes = {"domain.shape": [12, 768], "method.precision": "single", "time.end": 1e-3}
    assert alone(vortices({**changes, "method.integrator": "euler"})).summary.error < 2e-3


def test_a_stokes_flow_is_there_from_the_start():
    case = walled(
        (8, 20),
        [(0, 2), (0, 1)],
        {"time.end": 0.125},
        equations={"T": "lap(T) - advect(u, T)"},
        constraints={"u": "lap(u) - grad(p) + 4*pi**2*T*ey", "p": "div(u)"},
        walls={"u.x": "dy(u.x) = 0", "u.y": 0, "T": 0},
        initial={"T": "sin(pi*y)*cos(pi*x)"},
    )
    result = alone(case)
    x, y = np.pi * result.x[:, None], np.pi * result.y
    assert distance(result["u.y", 0], np.cos(x) * np.sin(y)) < 1e-12
    assert distance(result["p", 0], -2 * np.pi * np.cos(x) * np.cos(y)) < 1e-11


def test_a_streamfunction_that_holds_all_conditions_is_there_from_the_start():
    case = walled(
        (8, 32),
        [(0, 2), (0, 1)],
        {"time.end": 0.125},
        equations={"w": "0.01*lap(w)"},
        constraints={"psi": "lap(psi) + w"},
        walls={"psi": ["psi = 0", "dy(psi) = 0"]},
        initial={"w": "-lap(sin(pi*x)*sin(pi*y)**2)"},
    )
    result = alone(case)
    expected = np.sin(np.pi * result.x[:, None]) * np.sin(np.pi * result.y) ** 2
    assert distance(result["psi", 0], expected) < 1e-10


def test_a_start_that_breaks_the_walls_and_the_constraint_is_projected_with_a_warning():
    changes = {"initial.u": ["sin(pi*x)", 0], "time.end": 0.125}
    measures = {"slip": "max(abs(low(u.x)))", "worst": "max(abs(div(u)))"}
    with pytest.warns(UserWarning, match=r"initial\.u: .*u\.x = 0 at the low wall.*constraints\.p"):
        result = alone(convection({**changes, "diagnostics": measures}))
    assert max(result.diagnostics[name].max() for name in measures) < 1e-13


@pytest.mark.parametrize("name", [(3, 4), "ark324"], ids=str)
def test_a_resumed_run_gives_the_numbers_of_an_unbroken_one(name, tmp_path):
    path = tmp_path / "run.h5"
    case = vortices({**method(name), "time.end": 0.5, "output.every": 0.25})
    with blank_pictures():
        alone(case.replace({"time.end": 0.25}), out=path)
        resumed, whole = alone(case, out=path, resume=True), alone(case)
    assert distance(resumed["u"], whole["u"]) < 1e-14
    assert distance(resumed["p"], whole["p"]) < 1e-12


@pytest.mark.parametrize(
    "changes",
    [{"method.coarsen": [2]}, {"method.coarsen": [2], "method.coarse_nodes": [2]}],
    ids=str,
)
def test_coarse_levels_save_sweeps_and_leave_the_answer(changes):
    plain, levels = (alone(vortices({"time.end": 0.25, **own})) for own in ({}, changes))
    assert distance(levels["u"], plain["u"]) < 1e-10
    assert levels.summary.sweeps < plain.summary.sweeps


def adaptive(integrator, tolerance):
    return {"method.integrator": integrator, "time.tolerance": tolerance, "time.dt": None}


@pytest.mark.parametrize("integrator", ["sdc", "ark324", "ark548"])
def test_adaptive_steps_meet_their_tolerance_with_moving_walls(integrator):
    with untraced():
        loose, tight = (alone(heat_wave(adaptive(integrator, x))).summary for x in (1e-3, 1e-5))
    assert tight.error < min(3e-5, loose.error / 10)
    assert loose.steps < tight.steps < 100


@pytest.mark.parametrize("integrator", ["sdc", "ark324"])
def test_adaptive_steps_follow_a_fluid_from_rest(integrator):
    case = convection({"time.end": 0.5})
    result, expected = alone(case.replace(adaptive(integrator, 1e-3))), alone(case)["u", -1]
    assert result.summary.steps < 15
    assert distance(result["u", -1], expected) < 1e-3 * abs(expected).max()


@pytest.mark.parametrize("integrator", ["sdc", "ark548"])
def test_a_fluid_that_only_its_pressure_holds_at_rest_takes_long_steps(integrator):
    case = walled(
        (6, 18),
        [(0, 2), (0, 1)],
        {**adaptive(integrator, 1e-6), "time.end": 100},
        equations={"u": "0.1*lap(u) - grad(p) - advect(u, u) - 9.8*exp(y)*ey"},
        constraints={"p": "div(u)"},
        walls={"u": 0},
        initial={"u": [0, 0]},
    )
    result = alone(case)
    assert result.summary.steps < 10
    assert distance(result["p"], -9.8 * (np.exp(result.y) - np.e + 1)) < 1e-10


@pytest.mark.parametrize("integrator", ["sdc", "ark548"])
def test_adaptive_steps_pass_a_jump_of_a_wall_value(integrator):
    walls = {"low": "where(t > 0.33, 1, 0)", "high": 0}
    result = alone(rod(walls, {**adaptive(integrator, 1e-3), "time.end": 0.5}))
    k = np.pi * np.arange(1, 20)[:, None]
    switched = 1 - result.x - (2 / k * np.sin(k * result.x) * np.exp(-0.17 * k**2)).sum(axis=0)
    decayed = np.sin(np.pi * result.x) * np.exp(-0.5 * np.pi**2)
    assert distance(result["T", -1], switched + decayed) < 1e-3


def test_a_pulse_on_a_wall_that_adaptive_steps_pass_over_is_reported():
    case = rod({"low": "exp(-((t - 70)/0.2)**2)", "high": 0}, adaptive("sdc", 1e-3))
    with pytest.warns(UserWarning, match=r"walls\.T\.low has a short event near t = 70"):
        alone(case.replace({"time.end": 100, "initial.T": 0}))


@pytest.mark.parametrize("name", [(3, 4), "rk443"], ids=str)
def test_steps_that_follow_the_flow_keep_the_answer(name):
    result = alone(vortices({**method(name), "time.cfl": {"u": 0.4}, "time.end": 0.25}))
    assert len(set(result.steps["dt"])) == result.summary.steps > 3
    exact = np.sin(result.x[:, None]) * np.cos(result.y) * np.exp(-0.25)
    assert distance(result["u.x", -1], exact) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method.quadrature": "gauss"}, 'method.quadrature = "gauss" cannot serve'),
        ({"method.sweeper": "exponential"}, "the exponential sweeper needs a diagonal"),
        ({"method.integrator": "etdrk4"}, "the etdrk4 integrator needs a diagonal"),
        ({"method.implicit": "PIC"}, "need a solve at every node"),
        ({"walls.u": {"low": [0, 1], "high": 0}}, "walls.u: there is a net flux .* mean of 1"),
        ({"walls.u": {"low": [0, "where(t > 0.5, 1, 0)"], "high": 0}}, r"at t = 0\.[5-9].* flux"),
        ({"walls.T": {"low": "sqrt(1 - 2*t)", "high": 0}}, "walls.T.low: .* not finite .* at t ="),
        ({"domain.shape": [12, 3]}, "2 Chebyshev modes are too few"),
        (
            {
                "method.integrator": "euler",
                "equations.T": {"implicit": "lap(T) + (8 + pi**2)*T", "explicit": "0"},
            },
            r"T are .* at the horizontal mode \[0\] in a solve over a time of 0.125",
        ),
        (
            {"constraints.q": "lap(q) + 2*pi**2*q + T", "walls.q": 0},
            r"q are (singular|too badly conditioned) at the horizontal mode \[1\]",
        ),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore")
def test_what_has_no_answer_is_refused_before_any_step(changes, message):
    with pytest.raises(pintcomm.InputError, match=message):
        Assembly(convection(changes), "cpu", Alone())


def test_flow_may_pass_through_both_walls():
    walls = {"low": [0, "0.1*sin(t)*(1 + t*sin(pi*x))"], "high": [0, "0.1*sin(t)"]}
    result = alone(convection({"walls.u": walls, "time.end": 0.25, **method("rk222")}))
    assert distance(result["u.y", -1].mean(axis=0), 0.1 * np.sin(0.25)) < 1e-15


@pytest.mark.parametrize(
    "walls", [{"walls.T.low": "1 + sin(t)"}, {"walls.u.x.low": "sin(t)"}], ids=str
)
def test_round_off_in_a_fluid_at_rest_is_no_flux(walls):
    slip = {"u.x": {"low": 0, "high": "dy(u.x) = 0"}, "u.y": 0, "T": {"low": 1, "high": 0}}
    case = convection({"walls": slip, "initial.T": "1 - y", "time.end": 0.25}).replace(walls)
    assert abs(alone(case)["u.y"]).max() < 1e-15


def test_a_constraint_that_cannot_balance_its_mean_is_reported():
    changes = {"constraints.q": "lap(q) + T", "walls.q": "dx(q) = 0", "time.end": 0.125}
    with pytest.warns(UserWarning, match="constraints.q starts with a mean of 0.637"):
        alone(rod(0, changes))


def test_fixed_sweeps_that_amplify_stiff_modes_are_reported():
    with pytest.warns(UserWarning, match="amplifies a mode"):
        alone(rod(0, {**method((4, 1, "MIN-SR-S")), "time.end": 0.125}))


@pytest.mark.parametrize("name", [(3, 4), "rk443"], ids=str)
@pytest.mark.compiled
def test_a_step_of_a_new_size_allocates_no_arrays(name):
    with untraced(), Assembly(convection(method(name), (384, 192)), "cpu", Alone()) as simulation:
        simulation.fill()
        controller = simulation.controller
        [step] = controller.schedule.upcoming(1)
        tracemalloc.start()
        controller.integrator.advance([step._replace(dt=0.01)])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < controller.state.nbytes / 10


def test_round_off_that_no_nonlinear_term_sees_does_not_grow():
    """The modes ±kx of a real field are conjugates, and the linear part alone would part them."""
    case = walled(
        (6, 6, 8),
        [(0, 2), (0, 2), (0, 1)],
        {"time.end": 8, "time.dt": 1 / 20, **method("euler")},
        equations={"u": {"implicit": "0.01*lap(u) + 8*u", "explicit": "-8*u**3"}},
        walls={"u": "dz(u) = 0"},
        initial={"u": "1 + 0.1*sin(pi*x + 1)*cos(pi*y + 1) + 0.1*cos(pi*x + 2)"},
    )
    with untraced():
        assert distance(alone(case)["u", -1], 1) < 1e-12
