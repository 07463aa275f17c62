"""Parameters that differ among members, wherever a number may stand, against single runs."""

import os
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.world import open_world
from tests.equations.harness import make_case
from tests.support.cases import alone, case
from tests.support.members import check_members
from tests.support.modes import in_turn, long
from tests.support.ranks import on_ranks
from tests.support.walled_cases import walled

SHORT = {"time.end": 0.04, "time.dt": 0.02}
SQUARE = [(0, 2 * np.pi), (0, 1)]


def periodic():
    """One member lacks a term, and they differ in a filter, a power and a fixed field."""
    equation = (
        "a*lap(u) + b*dy(u) - b*u*dx(u) + filter(u**2, exp(-a*k)) + cos(a*x - b*t)*u"
        " + a*noise(seed) + b*mean(u**2) - u**power"
    )
    ensemble = {"a": [0.1, 0.3, 0.2], "b": [1, 0, -2], "seed": "1..3", "power": [3, 1, 3]}
    start = "a*sin(x)*cos(y) + 0.1*smooth_noise(seed, 2)"
    return case(equation, start, {"domain.dealias": True}, (12, 8), ensemble=ensemble)


def waves():
    equation = "1j*a*lap(u) + (b + 1j*a)*abs(u)**2*u + a*white_noise(seed)"
    ensemble = {"a": [1, 0.5], "b": [0, -1], "seed": [4, 7]}
    return case(equation, "exp(1j*x) + b*sin(2*x)", ensemble=ensemble)


def mirrored():
    equations = {"u": "a*lap(u) - a*dx(u)*dx(v) + cos(a*t)*u**2", "v": "0.2*lap(v) + a*dy(u*v)"}
    initial = {"u": "cos(pi*x)*sin(2*pi*y/3)", "v": "a*cos(pi*x/2)"}
    kinds = ["neumann", "periodic"]
    return make_case(equations, (8, 6), kinds, initial=initial, ensemble={"a": [0.1, 0.4]})


def constrained():
    return make_case(
        {"u": "a*lap(u) - a*grad(p) - advect(u, u) + s*ex"},
        (8, 8),
        dealias=True,
        bounds=[(0, 2 * np.pi)] * 2,
        constraints={"p": "div(u)", "s": "lap(s) - b*s + u.y"},
        initial={"u": ["sin(x + 2*y)", "b*cos(x)*cos(y)"]},
        ensemble={"a": [0.1, 0.4], "b": [1, 3]},
    )


def rod():
    """Its members need different tau terms and wall conditions, so their solves part."""
    return walled(
        (16,),
        [(0, 1)],
        equations={"T": "a*lap(T) - b*dx(T) - a*T**3"},
        walls={"T": {"low": "sin(a*t)*b", "high": "c*dx(T) + T = a*t"}},
        initial={"T": "a*x*(1 - x)**2"},
        ensemble={"a": [1, 0.5, 0.2, 0.3], "b": [0, 1, 2, 1], "c": [1, 1, 1, 0]},
    )


def channel():
    return walled(
        (8, 12),
        SQUARE,
        dealias=True,
        equations={"u": "a*lap(u) - grad(p) - advect(u, u) + b*sin(x)*ey"},
        constraints={"p": "div(u)"},
        walls={"u": {"low": [0, 0], "high": ["b + t*sin(a*x/0.1)", 0]}},
        initial={"u": ["b*y", 0]},
        ensemble={"a": [0.1, 0.2, 0.1], "b": [1, 0.5, 1e-3]},
    )


def screened():
    """Between its walls one member's constraint leaves a constant free, and the other's not."""
    return walled(
        (14,),
        [(0, 1)],
        equations={"c": "0.1*lap(c) + s"},
        constraints={"s": "lap(s) - a*s + cos(pi*x)*(1 + a*t)"},
        walls={"c": 0, "s": "dx(s) = 0"},
        initial={"c": "sin(pi*x)"},
        ensemble={"a": [2, 0, 1]},
    )


SWEEPS = {"nodes": 2, "sweeps": 2}
FOR_ALL = [{"integrator": "rk222"}, {**SWEEPS, "coarsen": [2]}, {"integrator": "ark324"}]
EXPONENTIAL = [{"integrator": "etdrk4"}, {**SWEEPS, "sweeper": "exponential"}]


@pytest.mark.parametrize(
    ("make", "method"),
    [
        *in_turn([constrained, rod, channel, screened], FOR_ALL),
        *in_turn([periodic, waves, mirrored], [*EXPONENTIAL, FOR_ALL[1]]),
        long(periodic, FOR_ALL[0]),
    ],
)
def test_each_member_ends_as_it_does_alone(make, method):
    check_members(make().replace({**SHORT, "method": method}))


@pytest.mark.parametrize("make", [periodic, long(channel), long(waves), long(constrained)])
def test_and_so_it_does_by_planes(monkeypatch, make):
    monkeypatch.setenv("PINTCOMM_TRANSFORMS", "tuned")
    check_members(make().replace({**SHORT, "method.integrator": "rk222"}))


@pytest.mark.filterwarnings("ignore:with pint.iterations")
@pytest.mark.parametrize("make", [rod, long(periodic), long(channel)])
@pytest.mark.parametrize("method", ["parareal", long("pfasst"), long("mgrit"), long("paradiag")])
def test_and_in_a_batch_of_steps(make, method):
    pint = {"method": method, "iterations": 2}
    pint |= {"parareal": {"ratio": 2}, "mgrit": {"ratio": [2]}}.get(method, {})
    changes = {"time.end": 0.04, "time.dt": 0.01, "parallel.batch": 2, "pint": pint}
    sweeps = SWEEPS if "ratio" in pint else {"nodes": 2}
    check_members(make().replace({**changes, "method": sweeps}), tolerance=1e-9)


@pytest.mark.long
@on_ranks(2)
def test_and_on_space_ranks(world):
    with open_world(world) as ranks:
        for make in (periodic, mirrored, constrained, channel):
            changes = {**SHORT, "parallel.space": 2, "method": SWEEPS}
            check_members(make().replace(changes), world=ranks)


@pytest.mark.long
@on_ranks(1, gpu=True, limit=400)
@pytest.mark.parametrize("name", ["periodic", "mirrored", "channel"])
def test_and_on_a_gpu(world, name):
    check_members(globals()[name]().replace({**SHORT, "method.integrator": "rk222"}), "gpu")


@pytest.mark.long
@on_ranks(1, gpu=True, limit=400)
@pytest.mark.parametrize(
    ("equation", "dealias", "method"),
    [
        ("a*lap(u) - u*dx(u) + sin(x - a*t)", True, {"integrator": "etdrk4"}),
        ("1j*a*lap(u) + exp(1j*(x - t))", False, SWEEPS),
    ],
    ids=["real", "complex"],
)
def test_and_inside_the_fused_transforms_of_one_axis(world, equation, dealias, method):
    changes = {**SHORT, "domain.dealias": dealias, "method": method}
    with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS="tuned"):
        check_members(case(equation, "a*sin(x)", changes, ensemble={"a": [0.1, 0.2, 0.5]}), "gpu")


@pytest.mark.parametrize(
    ("make", "changes", "words"),
    [
        (
            channel,
            {"walls.u": {"low": [0, 0], "high": [0, "where(b < 0.1, 1e-6*b, 0)"]}},
            "net flux.*member 2",
        ),
        (rod, {"walls.T.low": "1/(b - 2 + x)"}, "not finite.*member 2"),
        (screened, {"ensemble.a": [1, -(np.pi**2)]}, "singular.*member 1"),
        (channel, {"constraints.p": "div(u) + (b - 1)*p"}, "not for member 0"),
    ],
)
def test_a_member_that_has_no_answer_between_walls_is_named(make, changes, words):
    with pytest.raises(pintcomm.InputError, match=words):
        alone(make().replace({**SHORT, **changes}))
