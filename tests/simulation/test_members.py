"""Members as one more axis of the arrays: each must give what it gives alone."""

import os
import random
from unittest import mock

import numpy as np
import pytest

from pintcomm.comm.protocol import Alone
from pintcomm.comm.world import open_world
from pintcomm.simulation.assembly import Assembly
from sweepers.steppers import make_stepper
from sweepers.team import Team
from tests.equations.harness import make_case
from tests.space.test_planes import cut_finely
from tests.support.cases import case, wave_train
from tests.support.members import TIMES, check_slices
from tests.support.modes import in_turn, long
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection, driven_potential, heat_wave, vortices, walled

SOURCE = "sin(x - t)*cos(3*t)"


def burgers():
    return case(f"0.1*lap(u) - dx(u**2)/2 + {SOURCE}", "sin(x)", {"domain.dealias": True})


def cubic():
    return case(
        f"1j*lap(u) + 1j*abs(u)**2*dx(u) + {SOURCE}",
        "exp(2*sin(x)) - 1j*cos(5*x)",
        {"domain.dealias": True},
    )


def with_means():
    equation = f"0.1*lap(u) - u*dy(u) + cos(y)*u*(1 - mean(u**2)) + max(u)*{SOURCE}"
    return case(equation, "sin(x)*cos(2*y)", shape=(9, 12))


def mirrored():
    equations = {"u": "0.1*lap(u) - dx(u)*dx(v) + cos(t)*u**2", "v": "0.2*lap(v) + dy(u*v)"}
    initial = {"u": "cos(pi*x)*sin(2*pi*y/3)", "v": "cos(pi*x/2)"}
    return make_case(equations, (8, 6), ["neumann", "periodic"], initial=initial)


def flow(shape=(12, 12)):
    depth = [0] * (len(shape) - 2)
    return make_case(
        {"u": "0.1*lap(u) - grad(p) - advect(u, u) + sin(t)*sin(y)*ex"},
        shape,
        dealias=True,
        bounds=[(0, 2 * np.pi)] * len(shape),
        constraints={"p": "div(u)"},
        initial={"u": ["sin(x + 2*y)", "cos(x)*cos(y)", *depth]},
    )


CASES = [burgers, with_means, mirrored, flow, wave_train]
METHODS = [
    {"integrator": "rk222"},
    {"coarsen": [2]},
    {"sweeper": "exponential", "quadrature": "gauss"},
    {"integrator": "etdrk4", "precision": "single"},
    {"integrator": "ark324"},
]


@pytest.mark.parametrize(("make", "method"), in_turn(CASES, METHODS))
def test_slices_step_together_as_each_does_alone(make, method):
    check_slices(make().replace({"method": method}))


def robin():
    walls = {"T": {"low": "sin(x - 2*t)", "high": "dy(T) + 2*T = t*cos(2*x)"}}
    equations, start = {"T": "lap(T) - T*dy(T) + sin(t)"}, {"T": "sin(x)*(1 - y)**2"}
    bounds = [(0, 2 * np.pi), (0, 1)]
    return walled((8, 10), bounds, dealias=True, equations=equations, walls=walls, initial=start)


def rolls():
    return convection(shape=(6, 6, 10))


@pytest.mark.parametrize(
    ("make", "method"),
    in_turn(
        [heat_wave, vortices, driven_potential, robin, rolls],
        [{"integrator": "ark324"}, {"coarsen": [2]}, {"integrator": "rk222"}, {"nodes": 2}],
    ),
)
def test_slices_between_walls(make, method):
    check_slices(make().replace({"method": method}))


@pytest.mark.parametrize(
    ("make", "seed"), [(burgers, 0), (with_means, 1), long(flow, 2), (robin, 3)]
)
def test_slices_by_planes_on_threads(monkeypatch, make, seed):
    monkeypatch.setenv("PINTCOMM_TRANSFORMS", "tuned")
    with cut_finely(random.Random(seed).choice):
        check_slices(make().replace({"parallel.threads": 1 + seed % 3}), path="planes")


@pytest.mark.compiled
def test_compiled_kernels_keep_slices_apart(monkeypatch):
    monkeypatch.setenv("PINTCOMM_TRANSFORMS", "tuned")
    check_slices(burgers().replace({"method.nodes": 2}), path="planes")


@on_ranks(2)
def test_slices_on_space_ranks(world):
    for wish, make in (("tuned", with_means), ("library", robin)):
        with open_world(world) as ranks, mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS=wish):
            check_slices(make().replace({"parallel.space": 2}), world=ranks)


@on_ranks(1, gpu=True)
@pytest.mark.parametrize(
    ("name", "method"),
    [("burgers", {"integrator": "etdrk4"}), ("cubic", {"nodes": 2}), long("robin", {"nodes": 2})],
)
def test_slices_on_a_gpu(world, name, method):
    check_slices(globals()[name]().replace({"method": method}), "gpu")


@pytest.mark.long
@on_ranks(1, gpu=True, limit=400)
@pytest.mark.parametrize(
    ("name", "method"),
    [("burgers", {"integrator": "ark324"}), ("flow", {"nodes": 2}), ("robin", {"nodes": 2})],
)
def test_slices_inside_fused_transforms(world, name, method):
    with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS="tuned"):
        check_slices(globals()[name]().replace({"method": method}), "gpu", path="fused")


@pytest.mark.long
@on_ranks(2, gpu=True, limit=400)
def test_slices_inside_fused_transforms_on_space_ranks(world):
    split = with_means().replace({"method.integrator": "rk222", "parallel.space": 2})
    with open_world(world) as ranks, mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS="tuned"):
        check_slices(split, "gpu", ranks, path="fused")


def test_a_slice_that_is_not_finite_spoils_no_other():
    with Assembly(burgers(), "cpu", Alone()) as assembly:
        [problem] = assembly.discrete.batched(3).problems
    stepper = make_stepper("rk222", problem, Team())
    stepper.state.reshape(3, -1)[1, 2] = np.nan
    stepper.advance(TIMES, 0.1)
    assert stepper.finite_members().tolist() == [True, False, True]
    assert not stepper.is_finite()
