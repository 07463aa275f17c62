"""Ranks across nodes, which share out the modes for a sweep and the nodes for its evaluations."""

import gc
import tracemalloc

import numpy as np
import pytest

import pintcomm
from pintcomm import Method, Parallel, Problem, Time
from pintcomm.comm.protocol import Alone
from pintcomm.comm.world import open_world
from pintcomm.controller.ranks import Layout
from pintcomm.equations.shares import modes
from pintcomm.equations.system import System
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.case.memory import memory_need
from pintcomm.space.lines.compiling import include_options
from tests.support.cases import bistable, by_one_rank, case, decay, distance, wave_train
from tests.support.modes import long
from tests.support.overhead import untraced
from tests.support.ranks import on_ranks

SHORT = {"time.end": 0.2, "method.implicit": "LU", "output.every": 0.15}


def pair(changes):
    """Two coupled fields, with a term of t, a linear explicit term and diagnostics."""
    return pintcomm.Case(
        equations={"u": "0.1*lap(u) + dx(v) - u*dx(u) + cos(x)*sin(t)", "v": "dx(u) - sin(y)*v"},
        initial={"u": "sin(x)*cos(y)", "v": "0.5*cos(x + y)"},
        diagnostics={"energy": "integral(u**2 + v**2)", "product": "u*v"},
        domain=pintcomm.Domain(shape=(9, 8), bounds=((0, 2 * np.pi),) * 2),
        time=Time(end=1, dt=0.1),
    ).replace(changes)


def noisy(changes):
    return case("lap(u) + white_noise(1)", "sin(x)", changes)


def flow(changes):
    shape = {"domain.shape": [12, 12], "time.dt": 0.1, "method.integrator": "sdc"}
    return pintcomm.Case.load("shear-flow").replace({**shape, **changes})


def tiny(changes):
    return case("lap(u) - u**3", "cos(x)", changes, shape=(4,))


def members(changes):
    parameters = {"parameters": {"nu": 1.0}, "ensemble": {"nu": [0.1, 0.2, 0.4]}}
    return case("nu*lap(u) - u*dx(u)", "sin(x)", changes, **parameters)


VARIANTS = {
    "fixed sweeps": (bistable, {"method.nodes": 4, "method.sweeps": 3}),
    "residual": (pair, {"method.implicit": "IE"}),
    "gauss, adaptive": (wave_train, {"method.quadrature": "gauss", "time.tolerance": 1e-4}),
    "exponential": (wave_train, {"method.sweeper": "exponential", "method.quadrature": "lobatto"}),
    "levels": (bistable, {"method.coarsen": [2], "pint.interpolate": "rates"}),
    "noise": (noisy, {"method.sweeps": 2}),
    "constraint": (flow, {"time.cfl": {"u": 0.5}, "method.sweeps": 2}),
    "batch": (members, {"parallel.batch": 2, "method.coarsen": [2], "method.residual": 1e-6}),
    "parareal": (decay, {"pint.method": "parareal", "pint.coarse": "euler", "parallel.batch": 2}),
    "too few modes": (tiny, {}),
}


def assert_same(world, make, changes, device="cpu", tolerance=1e-13):
    """Every rank has the snapshots of one rank, after the same steps, sweeps and evaluations."""
    across = make({**SHORT, "parallel.nodes": world.size, **changes})
    result = pintcomm.run(across, device=device, comm=world)
    expected = by_one_rank(world, make({**SHORT, **changes}))
    for name in expected.fields:
        assert distance(result[name], expected[name]) < tolerance
    for name, values in expected.diagnostics.items():
        assert distance(result.diagnostics[name], values) < 100 * tolerance
    np.testing.assert_array_equal(result.steps["sweeps"], expected.steps["sweeps"])
    residuals = (x.steps["residuals"] for x in (result, expected))
    np.testing.assert_allclose(*residuals, rtol=1e-4, atol=1e-13)
    return result.summary, expected.summary


@on_ranks(2)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_triangular_preconditioner_makes_the_sweeps_of_one_rank(world, variant):
    ours, theirs = assert_same(world, *VARIANTS[variant])
    if variant != "parareal":
        assert (ours.evaluations, ours.solves) == (theirs.evaluations, theirs.solves)
    assert ours.error == pytest.approx(theirs.error, abs=1e-12)


@on_ranks(2)
def test_a_simulation_reads_and_changes_the_whole_state(world):
    from mpi4py import MPI

    def steered(comm):
        with pintcomm.Simulation(pair({**SHORT, "parallel.nodes": comm.size}), "cpu", comm) as sim:
            sim.step()
            sim["u"] = sim["u"] * sim["v"]
            sim.advance(to=0.2)
            return sim["u"], sim["v"], sim.evaluate("integral(u*v)")

    for ours, theirs in zip(steered(world), steered(MPI.COMM_SELF), strict=True):
        assert distance(ours, theirs) < 1e-13


@on_ranks(3)
@pytest.mark.parametrize("variant", ["fixed sweeps", "residual"])
def test_long_rows_go_one_by_one_and_some_ranks_sit_out_a_turn(world, variant):
    make, changes = VARIANTS[variant]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modes, "_LONG_ROW_BYTES", 0)
        assert_same(world, make, {**changes, "method.nodes": 4})


@on_ranks(2, gpu=True, job={"env": {"PINTCOMM_TRANSPORT": "nccl"}})
@pytest.mark.parametrize("longest", [0, 1 << 18])
def test_shares_on_a_gpu(world, longest):
    changes = {"method.sweeps": 2, "time.end": 0.1, "method.coarsen": [2] * bool(longest)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modes, "_LONG_ROW_BYTES", longest)
        ours, _ = assert_same(world, bistable, changes, "gpu", 1e-12)
    assert ours.bytes["nccl"] > 0 == ours.bytes["staged"]


def tuned(world, make, changes, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PINTCOMM_TRANSFORMS", "tuned")
        patch.setattr(modes, "_LONG_ROW_BYTES", 0)
        short = {"time.end": 0.1, "method.nodes": 2, "method.residual": 1e-4}
        return assert_same(world, make, {**short, **changes}, device, 1e-12)[0].transforms


@on_ranks(2)
def test_the_cpus_tuned_transforms_evaluate_in_place(world):
    for changes in ({}, {"domain.dealias": True}):
        assert tuned(world, bistable, changes, "cpu") == "planes"


@pytest.mark.skipif(include_options() is None, reason="needs nvidia-mathdx")
@on_ranks(2, gpu=True, job={"env": {"PINTCOMM_TRANSPORT": "nccl"}}, limit=300)
@pytest.mark.parametrize("shape", [long((16, 16)), long((32,))], ids=["2D", "1D"])
def test_fused_transforms_evaluate_in_place(world, shape):
    def make(changes):
        return case("0.1*lap(u) - u**3", "sin(x)" + "*cos(y)" * (len(shape) - 1), changes, shape)

    assert tuned(world, make, {}, "gpu") == "fused"


@on_ranks(2)
def test_walls_take_a_triangular_preconditioner(world):
    def make(changes):
        return pintcomm.Case(
            equations={"u": "0.1*lap(u) - u*dx(u)"},
            initial={"u": "sin(pi*x)"},
            walls={"u": 0},
            domain=pintcomm.Domain(shape=(16,), bounds=((-1, 1),), boundary="chebyshev"),
            time=Time(end=1, dt=0.05),
        ).replace(changes)

    for changes in ({}, {"method.sweeps": 3}):
        ours, theirs = assert_same(world, make, changes)
        assert (ours.evaluations, ours.solves) == (theirs.evaluations, theirs.solves)


@on_ranks(2, 3)
def test_a_problem_takes_a_triangular_preconditioner(world):
    from mpi4py import MPI

    problem = Problem(lambda t, u: np.cos(t) - u**3, np.array([[-30.0, 1.0], [2.0, -1.0]]))
    given = (problem, [1.0, 0.5], Time(end=0.3, dt=0.1), Method(implicit="LU", sweeps=2))
    result = pintcomm.solve(*given, parallel=Parallel(nodes=world.size), comm=world)
    expected = pintcomm.solve(*given, comm=MPI.COMM_SELF)
    assert distance(result["u"], expected["u"]) < 1e-15
    assert result.summary.evaluations == expected.summary.evaluations


@on_ranks(2)
@pytest.mark.compiled
@untraced()
def test_a_rank_holds_less_memory_and_saves_what_is_estimated(world):
    def peak(comm):
        sizes = {"domain.shape": [640, 640], "method.nodes": 4, "method.sweeps": 2}
        layout = {"parallel.nodes": comm.Get_size(), "parallel.threads": 1}
        large = bistable({**SHORT, "time.dt": 1e-5, "time.end": 1e-5, **sizes, **layout})
        for _ in range(2):  # the first compiles
            gc.collect()
            tracemalloc.start()
            with open_world(comm) as ranks, Assembly(large, "cpu", ranks) as assembly:
                for event in assembly.events():
                    del event
            measured = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        layout = Layout(1, large.parallel.nodes, 1)
        return measured, sum(memory_need(large, System(large), assembly.method, layout, False))

    (one, one_estimate), (two, two_estimate) = peak(Alone()), peak(world)
    assert two < 0.65 * one, two / one
    saved = (one_estimate - two_estimate) / (one - two)
    assert saved == pytest.approx(1, abs=0.1), saved
