"""Steps limited by `time.cfl`, in a uniform flow whose speed is known at every time."""

import math

import numpy as np
import pytest

import pintcomm
from pintcomm import InputError
from pintcomm.tools.plan.model import Link
from pintcomm.tools.plan.planner import Planner
from tests.support.cases import alone, distance
from tests.support.ranks import on_ranks

DX, DY = 2 * math.pi / 16, 2 * math.pi / 8


def drift(changes=None):
    """The velocity is (1 + a t, -2), and carries a wave along."""
    return pintcomm.Case(
        equations={"c": "-advect(v, c)"},
        definitions={"v": ["1 + a*t", "-2"]},
        parameters={"a": 4},
        initial={"c": "sin(x + y)"},
        exact={"c": "sin(x - t - a*t**2/2 + y + 2*t)"},
        domain={"shape": (16, 8), "bounds": (0, "2*pi")},
        time={"end": 1, "dt": 0.08, "cfl": {"v": 0.5}},
    ).replace(changes or {})


def limits(result, a=4):
    starts = np.array([0, *result.steps["t"][:-1]])
    return 0.5 / ((1 + a * starts) / DX + 2 / DY)


def assert_steps_follow_the_flow(result, longest=0.08):
    dt, wanted = result.steps["dt"], np.minimum(limits(result), longest)
    assert dt[0] == longest
    np.testing.assert_allclose(dt[:-1], wanted[:-1], rtol=1e-12)
    assert 0 < dt[-1] <= wanted[-1]
    assert result.steps["t"][-1] == 1 == pytest.approx(dt.sum(), abs=1e-14)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"method.sweeps": 4},
        {"method.sweeper": "exponential"},
        {"method.integrator": "rk443"},
        {"method.integrator": "etdrk4"},
    ],
)
def test_each_step_is_the_courant_number_over_the_rate_at_its_start(changes):
    result = alone(drift({**changes, "output.every": 0.25}))
    assert_steps_follow_the_flow(result)
    assert result.t.tolist() == [0, 0.25, 0.5, 0.75, 1]
    phase = (result.t - 2 * result.t**2)[:, None, None] + np.add.outer(result.x, result.y)
    assert distance(result["c"], np.sin(phase)) < (1e-3 if "rk443" in changes.values() else 2e-4)


@pytest.mark.parametrize("changes", [{"time.max_dt": 0.06}, {"time.max_dt": 0.06, "time.dt": None}])
def test_max_dt_bounds_the_steps_too(changes):
    assert_steps_follow_the_flow(alone(drift({**changes, "method.integrator": "euler"})), 0.06)


def test_a_flow_at_rest_takes_whole_steps_and_no_sliver():
    result = alone(drift({"definitions.v": [0, 0], "time.dt": 0.1, "method.integrator": "euler"}))
    np.testing.assert_allclose(result.steps["dt"], [0.1] * 10, rtol=1e-14)


@pytest.mark.parametrize("integrator", ["sdc", "ark324"])
def test_the_stricter_of_the_limit_and_a_tolerance_sets_the_step(integrator):
    loose, tight = (
        alone(drift({"time.tolerance": tolerance, "method.integrator": integrator}))
        for tolerance in (1e-1, 1e-6)
    )
    assert_steps_follow_the_flow(loose)
    assert (tight.steps["dt"] <= limits(tight) * (1 + 1e-12)).all()
    assert tight.summary.steps > loose.summary.steps
    assert tight.summary.error < loose.summary.error


def test_a_resumed_run_takes_the_same_steps(tmp_path, no_picture):
    case = drift({"method.integrator": "rk222"})

    def stop(step):
        if step.index == 5:
            raise RuntimeError("stopped")

    with pytest.raises(RuntimeError, match="stopped"):
        alone(case, out=tmp_path / "a.h5", callback=stop)
    resumed, whole = alone(case, out=tmp_path / "a.h5", resume=True), alone(case)
    assert resumed.steps["dt"].tolist() == whole.steps["dt"].tolist()
    assert distance(resumed["c", -1], whole["c", -1]) < 1e-13


def test_a_velocity_that_grows_without_bound_ends_the_run():
    case = drift(
        {"definitions.v": ["1/(0.3 - t)", 0], "initial.c": "1", "method.integrator": "euler"}
    )
    with pytest.raises(pintcomm.ConvergenceError, match=r"time\.cfl allows only dt = .*e-1"):
        alone(case)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time.cfl": 0.5}, r"time\.cfl must name a velocity"),
        ({"time.cfl": {"v": 0}}, r"time\.cfl\.v must be greater than 0"),
        ({"time.dt": None}, r"time\.cfl needs time\.dt"),
    ],
)
def test_a_limit_without_meaning_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        drift(changes)


@on_ranks(2)
def test_ranks_across_space_and_nodes_take_the_steps_of_one(world):
    for key in ("parallel.space", "parallel.nodes"):
        assert_steps_follow_the_flow(pintcomm.run(drift({key: 2}), "cpu", world))


@on_ranks(3)
def test_a_later_step_of_a_block_is_made_again_if_it_is_far_over_its_limit(world):
    case = drift({"parameters.a": 20, "time.end": 0.5})
    result = pintcomm.run(case, "cpu", world)
    assert 1 < (result.steps["dt"] / limits(result, a=20)).max() <= 1.1
    assert result.summary.rejected > 0
    assert result.summary.error < 1.1**5 * alone(case).summary.error


@on_ranks(1, gpu=True)
def test_the_gpu_takes_the_same_steps(world):
    case = drift({"method.integrator": "etdrk4", "output.every": 0.25})
    on_gpu = alone(case, "gpu")
    assert_steps_follow_the_flow(on_gpu)
    assert distance(on_gpu["c"], alone(case)["c"]) < 1e-12


def test_a_study_of_step_sizes_sets_the_limit_aside():
    case = drift({"method.integrator": "rk222", "time.end": 0.32})
    found = pintcomm.study(case, [0.16, 0.08], ["cpu"])
    assert [row["steps"] for row in found.rows] == [2, 4]
    assert any("time.cfl is set aside" in note for note in found.notes)
    with pytest.raises(InputError, match=r"either the step size or time\.cfl\.v"):
        pintcomm.study(case, [0.1], ["cpu"], {"time.cfl.v": [0.5, 1]})


def test_a_study_of_courant_numbers_finds_their_errors():
    case = drift({"method.integrator": "rk222", "time.end": 0.3})
    exact, measured = (
        pintcomm.study(each, devices=["cpu"], vary={"time.cfl.v": [0.4, 0.2]}).rows
        for each in (case, case.replace({"exact": None}))
    )
    assert [row["dt"] for row in exact] == [None, None]
    assert [row["error"] for row in measured] == pytest.approx(
        [r["error"] for r in exact], rel=0.01
    )


def test_a_plan_counts_the_limited_steps():
    case = drift({"method.integrator": "euler"})
    plan = Planner(case, 1, pintcomm.cpu_device).plan(Link(1e10, 2e-5))
    assert plan.steps == alone(case).summary.steps
