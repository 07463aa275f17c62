"""One rank: where steps and snapshots fall, and how a run ends."""

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.protocol import Alone
from pintcomm.controller.schedule import FixedSteps
from pintcomm.records import Position, Snapshot
from pintcomm.simulation.assembly import Assembly
from tests.support.cases import alone, bistable, case, decay, distance, forced, wave_train
from tests.support.overhead import untraced

STOPPINGS = pytest.mark.parametrize(
    "stopping", [{}, {"method.sweeps": 6}], ids=["residual", "fixed"]
)


@STOPPINGS
@pytest.mark.parametrize(("dt", "end", "steps"), [(0.1, 10, 100), (0.3, 1, 4), (5, 0.2, 1)])
def test_a_run_ends_exactly_at_its_end(stopping, dt, end, steps):
    result = alone(decay({**stopping, "time.dt": dt, "time.end": end}))
    assert (result.summary.steps, result.summary.t_end, result.t[-1]) == (steps, end, end)
    assert result.summary.error < 1e-5


def test_round_off_never_adds_or_drops_a_step():
    random = np.random.default_rng(1)
    for _ in range(2000):
        start = float(random.choice([0, -3.7, 1e3]))
        dt, count = float(10 ** random.uniform(-5, 1)), int(random.integers(1, 10**6))
        time = pintcomm.Time(start=start, end=start + count * dt, dt=dt)
        nearly = Position(start + (count - 1) * dt, count - 1, dt)
        [last] = FixedSteps(time, nearly).upcoming(5)
        assert (last.end, last.dt) == (time.end, dt)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"method.sweeps": 6},
        {"time.tolerance": 1e-6},
        *({"method.quadrature": name} for name in ("gauss", "lobatto")),
        {"method.sweeper": "exponential"},
    ],
    ids=str,
)
def test_snapshots_fall_at_the_times_asked_for(changes):
    result = alone(forced({**changes, "output.every": 0.03, "time.dt": 0.04}))
    np.testing.assert_array_equal(result.t, [*(0.03 * np.arange(34)), 1])
    assert distance(result["u"], np.outer(np.sin(3 * result.t), np.sin(result.x))) < 1e-6


@STOPPINGS
def test_snapshots_do_not_change_the_steps(stopping):
    plain, watched = (
        alone(bistable({**stopping, **more})) for more in ({}, {"output.every": 0.15})
    )
    assert distance(plain["u", -1], watched["u", -1]) < 1e-14


@untraced()
@pytest.mark.parametrize(
    "changes",
    [{}, {"method.sweeper": "exponential"}, {"method.quadrature": "lobatto"}, {"method.sweeps": 4}],
    ids=str,
)
def test_a_tighter_tolerance_gives_a_smaller_error(changes):
    tolerances = np.array([1e-3, 1e-5, 1e-7])
    errors = [alone(forced({**changes, "time.tolerance": x})).summary.error for x in tolerances]
    assert (errors < tolerances).all()
    assert errors[0] > 10 * errors[1] > 100 * errors[2]


def test_a_step_whose_sweeps_fail_is_tried_again_shorter():
    result = alone(wave_train({"time.tolerance": 1e-5, "time.dt": 8, "time.end": 8}))
    assert result.summary.rejected > 0
    assert result.summary.error < 1e-5


def test_adaptive_steps_stop_at_a_singularity():
    with pytest.raises(pintcomm.ConvergenceError, match=r"t = 0\.5 .* may be singular"):
        alone(case("lap(u) + u**2", "2", {"time.tolerance": 1e-3}))


@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_size_of_a_field_does_not_matter(precision):
    def run(size):
        result = alone(case("lap(u) - u", f"{size}*sin(x)", {"method.precision": precision}))
        return result["u", -1] / size, result.summary.sweeps

    unit, sweeps = run(1)
    assert distance(unit, np.exp(-2) * np.sin(np.arange(16) * np.pi / 8)) < 1e-5
    for scaled, scaled_sweeps in map(run, (1e-12, 1e12)):
        assert distance(scaled, unit) < 20 * np.finfo(unit.dtype).eps
        assert scaled_sweeps == sweeps


def test_sweeps_stop_at_round_off_and_for_a_field_of_zeros():
    assert alone(bistable({"method.residual": 1e-30})).steps["sweeps"].max() < 25
    assert not alone(case("lap(u) - u", "0"))["u"].any()


def test_reaching_max_sweeps_names_the_step():
    with pytest.raises(
        pintcomm.ConvergenceError, match=r"step 1 \(t = 0 to 0.1\) did not converge"
    ):
        alone(bistable({"method.max_sweeps": 2}))


@STOPPINGS
def test_divergence_names_the_step_and_keeps_the_snapshots(stopping, tmp_path):
    poisoned = case("lap(u) + sqrt(0.75 - t)", "0", {**stopping, "output.every": 0.4})
    with pytest.raises(pintcomm.ConvergenceError, match=r"step 8 \(t = 0.7 to 0.8\) diverged"):
        alone(poisoned, out=tmp_path / "r.h5")
    kept = pintcomm.load(tmp_path / "r.h5")
    assert (list(kept.t[:2]), len(kept.steps["t"])) == ([0, 0.4], 7)
    assert np.isfinite(kept["u"]).all()


@pytest.mark.parametrize("changes", [{"method.coarsen": [2]}, {"time.tolerance": 1e-4}], ids=str)
def test_a_second_run_inherits_nothing(changes):
    with Assembly(bistable(changes), "cpu", Alone()) as simulation:
        first, second = (
            [event.fields["u"] for event in simulation.events() if isinstance(event, Snapshot)]
            for _ in range(2)
        )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "changes",
    [
        {"method.coarsen": [2]},
        {"method.coarsen": [2, 2], "method.predictor": "spread"},
        {"method.coarsen": [2], "method.coarse_nodes": [2]},
        {"method.coarsen": [2], "method.sweeps": 8},
    ],
    ids=str,
)
def test_levels_leave_the_answer_alone(changes):
    assert distance(alone(bistable(changes))["u", -1], alone(bistable())["u", -1]) < 1e-9


def test_a_callback_sees_every_step():
    seen = []
    result = alone(decay({"method.sweeps": 6}), callback=seen.append)
    assert [step.index for step in seen] == list(range(1, 11))
    assert all(distance(s["u"], np.exp(-2 * s.t) * np.sin(result.x)) < 1e-6 for s in seen)
