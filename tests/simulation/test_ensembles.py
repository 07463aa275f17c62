"""Ensembles on one rank and on several, against single runs and closed forms."""

import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout
from pintcomm.equations.system import System
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.simulation.case.memory import memory_need
from tests.support import cases
from tests.support.cases import alone, by_one_rank, distance
from tests.support.ensembles import (
    DIAGNOSTICS,
    assert_members_are_single_runs,
    assert_same,
    blowing_up,
    burgers,
)
from tests.support.modes import long
from tests.support.overhead import untraced
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection

SDC = {"method.integrator": "sdc", "method.residual": 1e-13}
WHITE = {"equations.u": "nu*lap(u) + filter(white_noise(seed), exp(-nu*k))"}
ADAPTIVE = {"method.integrator": "ark324", "time.tolerance": 1e-5}
CFL = {"definitions.U": ["u", "nu"], "time.cfl": {"U": 0.02}, "time.end": 0.1}
MEMBER_2 = r"in member 2 \(a = 2.5\)"


def test_each_member_decays_at_its_own_rate():
    rates = np.array([0.1, 0.5, 2.0])
    tables = {"ensemble": {"nu": rates}, "exact": {"u": "exp(-nu*t)*sin(x) + nu"}}
    tables["diagnostics"] = {"energy": "mean(u**2)"}
    case = cases.case("nu*lap(u)", "sin(x)", {"method.integrator": "etdrk2"}, **tables)
    seen = []
    result = alone(case, callback=lambda step: seen.append((step["u"], step.diagnostics["energy"])))
    sizes = np.exp(-np.outer(result.diagnostics["t"], rates))
    assert distance(result["u"], sizes[[0, -1], :, None] * np.sin(result.x)) < 1e-14
    assert distance(result.diagnostics["energy"], sizes**2 / 2) < 1e-14
    assert (
        distance(seen[-1][0], result["u", -1]) + distance(seen[-1][1], sizes[-1] ** 2 / 2) < 1e-14
    )
    assert (result.summary.members, result.summary.error) == (3, pytest.approx(2))


@pytest.mark.parametrize(
    "changes",
    [
        {"diagnostics": DIAGNOSTICS},
        {"ensemble": {"nu": [0.3], "seed": [7]}, "diagnostics.power": "spectrum(u)"},
        WHITE,
        long({**SDC, "method.coarsen": [2]}),
        long({**SDC, "parallel.batch": 2}),
        long({"pint": {"method": "parareal", "ratio": 2, "tolerance": 1e-13}, "parallel.batch": 2}),
    ],
    ids=["diagnostics", "one member", "white noise", "levels", "batch", "parareal"],
)
def test_each_member_equals_its_single_run(changes):
    case = burgers(changes)
    assert_members_are_single_runs(alone(case), case, 1e-11, [case.members - 1])


def test_a_small_member_is_held_to_its_own_tolerance():
    tables = {"ensemble": {"size": [1, 1e-9], "w": [1, 20]}}
    changes = {"method.integrator": "ark324", "time.tolerance": 1e-5, "time.end": 0.3}
    case = cases.case("w*cos(w*t)*u", "size", changes, (4,), **tables)
    assert_members_are_single_runs(alone(case), case, members=[1])


def test_the_fastest_member_sets_the_courant_step():
    changes = {"method.integrator": "rk222", "time.cfl": {"c": 0.1}, "time.end": 0.1}
    tables = {"ensemble": {"a": [1, -3, 2]}, "definitions": {"c": "a"}}
    case = cases.case("-c*dx(u)", "sin(x)", changes, **tables)
    assert distance(alone(case).steps["dt"], alone(case.member(1)).steps["dt"]) < 1e-15


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, f"no longer finite, {MEMBER_2}. Try"),
        ({"ensemble.a": [0, 3, 3]}, r"in member 1 \(a = 3\) and member 2 \(a = 3\)"),
        ({"ensemble.a": [3] * 7}, r"member 3 \(a = 3\) and 3 more"),
        ({"method.integrator": "sdc"}, MEMBER_2),
        ({"time.cfl": {"u": 1e3}}, f"diverged (most likely )?{MEMBER_2}: the velocity in time.cfl"),
        long({**ADAPTIVE, "time.tolerance": 1e-2}, MEMBER_2),
    ],
)
def test_a_member_that_diverges_is_named(changes, words):
    with pytest.raises(ConvergenceError, match=words) as failure:
        alone(blowing_up(changes))
    assert failure.value.result["u"].shape[1] == blowing_up(changes).members


def test_the_member_whose_sweeps_stall_is_named_and_not_the_least_accurate():
    equation = {"implicit": "1j*w*u", "explicit": "a*u"}
    case = cases.case(equation, "1", shape=(4,), ensemble={"w": [60, 0], "a": [0, -25]})
    alone(case.member(0))
    for batch in (1, 2):
        with pytest.raises(ConvergenceError, match=r"did not converge .* in member 1 \("):
            alone(case.replace({"parallel.batch": batch}))


def test_a_warning_names_its_member():
    tables = {"ensemble": {"n": [1, 7]}}
    changes = {"domain.dealias": True, "method.integrator": "rk222", "time.end": 0.1}
    with pytest.warns(UserWarning, match=r"in member 1 \(n = 7\), initial.u: .* truncated away"):
        alone(cases.case("lap(u)", "sin(n*x)/n**9", changes, **tables))


def test_the_memory_check_counts_a_ranks_members():
    case = burgers({"ensemble": {"nu": "1..40", "seed": "1..40"}})

    def need(share):
        system = System(case, share=share)
        return memory_need(case, system, case.method, Layout(1, 1, 1), False).on_host

    assert need(range(40)) == 4 * need(range(10))
    with pytest.raises(InputError, match=r"\[65536, 65536\] with 40 members needs about"):
        alone(case.replace({"domain.shape": 65536}))


def test_a_problem_has_no_members_to_share():
    problem, parallel = pintcomm.Problem(lambda t, u: -u), pintcomm.Parallel(members=2)
    with pytest.raises(InputError, match="a Problem has none"):
        pintcomm.solve(problem, [1.0], pintcomm.Time(1, 0.5), parallel=parallel, comm=Alone())


def run_and_resume(world, case, layouts, device="cpu"):
    """Make the first half on one layout and the second on another, into one file."""
    folder = Path(world.bcast(tempfile.mkdtemp() if world.rank == 0 else None))
    half = {"time.end": case.time.end / 2}
    for changes, resume in zip(({**layouts[0], **half}, layouts[1]), (False, True), strict=True):
        with mock.patch("pintcomm.simulation.job.draw_picture"):
            path = folder / "a.h5"
            result = pintcomm.run(case.replace(changes), device, world, path, resume=resume)
    assert_same(result, by_one_rank(world, case), 1e-11)
    world.barrier()
    if world.rank == 0:
        shutil.rmtree(folder)


def rayleigh_benard(changes=None):
    diagnostics = {"stress": "low(dy(u.x))", "flux": "max(high(dy(T))) + mean(low(nu*dy(T)))"}
    short = {"time.end": 0.25, "output.every": 0.125, "method.integrator": "rk222"}
    members = {"ensemble.nu": [0.1, 0.2, 0.3], "equations.T": "nu*lap(T) - advect(u, T)"}
    case = convection({**short, **members, "diagnostics": diagnostics})
    return case.replace(changes or {})


@pytest.mark.long
def test_members_between_walls_equal_their_single_runs():
    case = rayleigh_benard()
    assert_members_are_single_runs(alone(case), case, 1e-11, members=[1])


@untraced()
@on_ranks(2, limit=180)
@pytest.mark.long
def test_a_file_between_walls_resumes_on_another_layout(world):
    run_and_resume(world, rayleigh_benard(), [{"parallel.members": 2}, {"parallel.space": 2}])


@untraced()
@on_ranks(2)
@pytest.mark.parametrize(
    "changes",
    [{"diagnostics.layers": "profile(u)", "diagnostics.top": "max(u)", **WHITE}, ADAPTIVE, CFL],
    ids=["white noise", "adaptive", "cfl"],
)
def test_uneven_shares_give_every_rank_all_members(world, changes):
    result = pintcomm.run(burgers({**changes, "parallel.members": 2}), "cpu", world)
    assert_same(result, by_one_rank(world, burgers(changes)), 1e-9)
    assert (result.summary.ranks, result.summary.layout["members"]) == (2, 2)


@untraced()
@on_ranks(2)
def test_a_file_resumes_on_another_layout(world):
    case = burgers({"diagnostics": {"power": "spectrum(u)", "flux": "mean(u**2*grad(u))"}})
    run_and_resume(world, case, [{"parallel.space": 2}, {"parallel.members": 2}])


@untraced()
@on_ranks(4, limit=180)
@pytest.mark.parametrize("other", [long("space"), long("time"), long("nodes")])
def test_members_combine_with_other_ranks(world, other):
    changes = {**SDC, "method.implicit": "MIN-SR-S", "diagnostics": DIAGNOSTICS}
    case = burgers({**changes, "output.fields": []})
    layouts = [{"parallel.members": 2, f"parallel.{other}": 2}, {"parallel.space": 4}]
    run_and_resume(world, case, layouts)


@untraced()
@on_ranks(2)
def test_trouble_in_one_share_stops_all_ranks(world):
    shared = {"parallel.members": 2}
    with pytest.raises(ConvergenceError, match=MEMBER_2):
        pintcomm.run(blowing_up(shared), "cpu", world)
    with pytest.raises(ConvergenceError, match=f"finite, {MEMBER_2}"):
        pintcomm.run(blowing_up({**shared, "method.integrator": "sdc"}), "cpu", world)
    with pytest.raises(InputError, match=r"initial.u of member 2 \(a = 2.5\) is not finite"):
        pintcomm.run(blowing_up({**shared, "initial.u": "sqrt(2 - a + x)"}), "cpu", world)


@pytest.mark.long
@on_ranks(1, gpu=True)
def test_a_gpu_gives_each_member_its_single_run(world):
    case = burgers({"diagnostics": DIAGNOSTICS})
    assert_members_are_single_runs(alone(case, "gpu"), case, members=[2])
    with pytest.raises(ConvergenceError, match=MEMBER_2):
        alone(blowing_up(), "gpu")


@pytest.mark.long
@on_ranks(2, gpu=True)
def test_two_gpu_ranks_share_the_members(world):
    run_and_resume(world, burgers(WHITE), [{"parallel.members": 2}, {"parallel.space": 2}], "gpu")
