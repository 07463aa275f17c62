"""`Simulation`, against `run` and against closed forms."""

import gc
import os
import signal
import weakref

import numpy as np
import pytest

import pintcomm
from pintcomm import ConvergenceError, InputError
from pintcomm.comm.protocol import Alone
from tests.support.cases import alone, bistable, case, decay, distance, forced
from tests.support.modes import long
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection, rod

RK = {"method.integrator": "rk222"}
EXACT = {"method.integrator": "etdrk4"}
PARAREAL = {**RK, "parallel.batch": 3, "pint": {"method": "parareal", "ratio": 2, "iterations": 3}}


def steered(case, device="cpu"):
    return pintcomm.Simulation(case, device, Alone())


def heat(changes=None, shape=(16,)):
    """`etdrk4` is exact for it."""
    return case("lap(u)", "sin(x)", {**EXACT, **(changes or {})}, shape)


def flow(changes=None):
    return pintcomm.Case(
        equations={"u": "0.1*lap(u) - grad(p) - advect(u, u)"},
        constraints={"p": "div(u)"},
        initial={"u": ["sin(x)*cos(y)", "-cos(x)*sin(y)"]},
        domain={"shape": (8, 8), "bounds": (0, "2*pi")},
        time={"end": 0.5, "dt": 0.1},
        method={"integrator": "rk222"},
    ).replace(changes or {})


LIKE_RUN = {
    "queued and tidied": lambda: bistable({**RK, "time.dt": 0.02, "output.every": 0.25}, (8, 6)),
    "a short last step": lambda: forced({"time.dt": 0.3, "diagnostics.e": "integral(u**2)"}),
    "adaptive": lambda: decay({"time.tolerance": 1e-4, "output.every": 0.4}),
    "cfl": lambda: flow({"time.cfl": {"u": 0.1}}),
    "walls": lambda: convection({**RK, "time.end": 0.375}, (4, 10)),
    "noise": lambda: case("-u + white_noise(3)", "0", {**RK, "time.dt": 0.05}),
    "pfasst": lambda: decay({"parallel.batch": 3, "time.end": 0.5, "method.residual": 1e-4}),
    "parareal": lambda: decay({**PARAREAL, "output.every": 0.25}),
    "paradiag": lambda: decay({"parallel.batch": 4, "time.end": 0.6, "pint.method": "paradiag"}),
    "ensemble": lambda: case("-a*u", "sin(x)", RK, ensemble={"a": [1, 2, 3]}),
}


def assert_steps_are_those_of(expected, sim):
    for t in expected.steps["t"]:
        sim.step()
        assert sim.t == t
    found = sim.result()
    assert (found.status, found.summary.steps) == ("finished", expected.summary.steps)
    np.testing.assert_array_equal(found.t, expected.t)
    for name in expected.fields:
        np.testing.assert_array_equal(found[name], expected[name])
        np.testing.assert_array_equal(pintcomm.to_device(sim[name]), expected[name, -1])
    for table in ("steps", "blocks", "numbers"):
        np.testing.assert_equal(dict(getattr(found, table)), dict(getattr(expected, table)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LIKE_RUN)
def test_single_steps_give_the_bits_of_a_run(name):
    with steered(LIKE_RUN[name]()) as sim:
        assert_steps_are_those_of(alone(LIKE_RUN[name]()), sim)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        long({"method": {}, "time.tolerance": 1e-8}),
        {"method": {"nodes": 4}, "parallel.batch": 3},
    ],
)
def test_any_mixture_of_calls_follows_the_closed_form(changes):
    random, factor = np.random.default_rng(1), 1.0
    with steered(heat({"output.every": 0.5, **changes})) as sim:
        while sim.t < 1.6:  # past the case's end
            before, choice = sim.t, random.integers(4)
            if choice == 0:
                sim.advance(to=(to := sim.t + random.choice([0, 0.03, 0.1, 0.27])))
                assert sim.t == to
            elif choice == 1:
                sim["u"], factor = 1.5 * sim["u"], 1.5 * factor
            else:
                sim.step()
                assert before < sim.t <= before + (0.1 + 1e-15 if sim.case.time.dt else 1)
            if random.integers(2):
                assert distance(sim["u"] / factor, np.exp(-sim.t) * np.sin(sim.x)) < 1e-7
        result = sim.result()
    assert result.t.tolist() == [0, 0.5, 1, 1.5, sim.t] == [*result.t[:-1], result.case.time.end]
    assert result.steps["dt"].sum() == pytest.approx(sim.t, abs=1e-13)
    assert distance(result["u", -1] / factor, np.exp(-sim.t) * np.sin(result.x)) < 1e-7


def test_round_off_in_a_time_adds_no_step_and_draws_no_other_noise():
    noisy, to = LIKE_RUN["noise"](), 0.0
    with steered(noisy) as sim:
        for _ in range(10):
            sim.advance(to := to + 0.1)
            sim.advance(np.nextafter(to, 2))
        assert sim.result().summary.steps == 20
        assert distance(sim["u"], alone(noisy)["u", -1]) < 1e-13


def test_a_result_ends_with_the_present_state_and_stays_as_it_was(tmp_path):
    with steered(heat({"output.every": 0.5, "diagnostics.top": "max(u)"})) as sim:
        sim["u"] = lambda x: 2 * np.sin(x)
        sim.advance(to=0.3)
        early = sim.result()
        sim.advance(to=0.5)
        sim["u"] = 0
        assert not sim.result()["u", -1].any()
        sim.step()
        late = sim.result()
    assert (early.status, early.t.tolist()) == ("stopped", [0, 0.3])
    assert early.diagnostics["top"] == pytest.approx(2 * np.exp(-early.diagnostics["t"]))
    assert late["u"].max(axis=1) == pytest.approx([2, 2 * np.exp(-0.5), 0])
    early.save(path := tmp_path / "early.h5")
    resumed = alone(early.case, out=path, resume=True)
    assert resumed["u"].max(axis=1) == pytest.approx(2 * np.exp(-np.array([0, 0.3, 0.5, 1])))


def test_any_kind_of_diagnostic_is_evaluated():
    tables = {"definitions": {"g": lambda x, y: np.cos(y)}, "diagnostics": {"e": "mean(u**2)"}}
    with steered(case("lap(u)", "sin(x)", EXACT, (8, 6), **tables)) as sim:
        sim.advance(to=0.5)
        size, x, y = np.exp(-0.5), sim.x[:, None], sim.y
        assert sim.evaluate("integral(u**2)") == pytest.approx(2 * (np.pi * size) ** 2)
        assert type(sim.evaluate("e")) is float
        assert sim.evaluate("t + at(dx(u), 0, 1)") == pytest.approx(0.5 + size)
        assert sim.evaluate("mean(cos(x)*grad(u))") == pytest.approx([size / 2, 0])
        assert distance(sim.evaluate("g*u/max(u)"), np.sin(x) * np.cos(y)) < 1e-14
        assert distance(sim.evaluate("grad(u)")[0], size * np.cos(x)) < 1e-14
        assert distance(sim.evaluate("profile(g*u**2)"), size**2 / 2 * np.cos(y)) < 1e-14
        assert sim.evaluate("spectrum(u)").sum() == pytest.approx(size**2 / 2)
        assert sim.evaluate("mean(smooth_noise(1, 2)**2)") == pytest.approx(1)
        sim["u"] = "u + g"
        assert distance(sim["u"], size * np.sin(x) + np.cos(y)) < 1e-14


def test_constraints_are_imposed_once_all_components_are_set():
    with steered(flow()) as sim:
        velocity, pressure = sim["u"], sim["p"]
        for name in ("u.x", "u.y"):
            sim[name] = 0.5 * sim[name]
        assert distance(sim["u"], velocity / 2) < 1e-14
        assert distance(sim["p"], pressure / 4) < 1e-14
        sim["u"] = lambda x, y: (np.sin(x) + np.sin(y), 0 * x)
        with pytest.warns(UserWarning, match="u.x, u.y does not meet"):
            assert distance(sim["u.x"], np.sin(sim.y)) < 1e-14
        with pytest.raises(InputError, match=r"\[constraints\] determines it"):
            sim["p"] = 0


def test_a_change_between_walls_equals_a_new_run_from_the_changed_values():
    flow = convection({**RK, "time.end": 0.25}, (4, 10))
    with steered(flow) as sim:
        sim.advance(to=0.25)
        changed = {"u": 3 * sim["u"], "T": sim["T"]}
        sim["u"] = changed["u"]
        pressure = sim["p"]
        sim.advance(to=0.5)
        expected = alone(flow.replace({"initial": changed}))
        assert distance(pressure, expected["p", 0]) < 1e-11
        assert max(distance(sim[name], expected[name, -1]) for name in sim) < 1e-11
    with steered(rod({"low": 1, "high": 0}, {"initial.T": "1 - x"})) as sim:
        sim["T"] = 0.5 * sim["T"]
        with pytest.warns(UserWarning, match="walls"):
            assert sim.evaluate("low(T)") == pytest.approx(1)


def test_each_member_is_read_set_and_measured():
    with steered(case("a*lap(u)", "sin(x)", EXACT, ensemble={"a": [1, 2]})) as sim:
        sim["u"] = np.cos(sim.x)
        sim["u"] = sim["u"] * [[1], [3]]
        sim.advance(to=0.2)
        assert sim.evaluate("max(u)") == pytest.approx([np.exp(-0.2), 3 * np.exp(-0.4)])
        assert sim.evaluate("grad(u)").shape == (2, 1, 16)


def test_a_failed_step_is_named_and_leaves_the_state_before_it():
    blowing_up = case("u**2", "1", {**RK, "time.end": 9, "time.dt": 0.05, "output.every": 0.5})
    with pytest.raises(ConvergenceError) as in_run:
        alone(blowing_up)
    with steered(blowing_up) as sim:
        with pytest.raises(ConvergenceError) as failure:
            [sim.step() for _ in range(100)]
        assert str(failure.value) == str(in_run.value)
        np.testing.assert_array_equal(failure.value.result["u"], in_run.value.result["u"])
        start = sim.t
        assert start == in_run.value.result.steps["t"][-1]
        assert np.isfinite(sim["u"]).all()
        sim["u"] = -1
        sim.advance(to=start + 1)
        assert distance(sim["u"], -0.5) < 1e-3


@pytest.mark.parametrize("method", [RK, {"method.sweeps": 2}])
def test_the_call_that_makes_a_failing_step_raises(method):
    blowing_up = case("u**2", "1", {**method, "time.end": 9, "time.dt": 0.05})
    with steered(blowing_up) as sim, steered(blowing_up) as other:
        shown = []
        with pytest.raises(ConvergenceError) as failure:  # noqa: PT012
            while True:
                sim.step()
                shown.append(sim.t)
        assert shown == failure.value.result.steps["t"].tolist()
        other.advance(to=shown[-1])
        assert (sim.t, distance(sim["u"], other["u"])) == (other.t, 0)


@pytest.mark.parametrize("changes", [RK, long({"parallel.batch": 3})])
def test_formulas_of_the_time_go_past_the_end_as_a_longer_run_does(changes):
    changes = {"output.every": 0.75, "time.dt": 0.125, **changes}
    expected = alone(forced({**changes, "time.end": 3.75}))
    with steered(forced({**changes, "time.end": 0.75})) as sim:
        sim.advance(to=1.125)
        while sim.t < 3.75:
            sim.step()
        found = sim.result()
    assert (found.t.tolist(), found.summary.steps) == (expected.t.tolist(), 30)
    assert distance(found["u"], expected["u"]) < 1e-12
    if "parallel.batch" not in changes:
        assert found.summary.evaluations == expected.summary.evaluations


@pytest.mark.long
def test_a_formula_that_goes_wrong_after_the_end_is_refused_there():
    leak = {"low": [0, "where(t > 0.5, 1, 0)"], "high": 0}
    with steered(convection({**RK, "time.end": 0.125, "walls.u": leak}, (4, 10))) as sim:
        sim.advance(to=0.375)
        before = sim["T"]
        with pytest.raises(InputError, match=r"cannot go past t = 0.375, .* net flux"):
            sim.advance(to=1)
        assert (sim.t, distance(sim["T"], before)) == (0.375, 0)


@pytest.mark.parametrize("t", [0, 0.25])
def test_a_broken_simulation_resumes_with_its_changes(t, monkeypatch, tmp_path):
    with steered(heat({"time.dt": 0.025, "output.every": 0.2})) as sim:
        sim.advance(to=t)
        sim["u"] = 3 * sim["u"]
        monkeypatch.setattr(sim._assembly.controller.integrator, "tidy", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sim.advance(to=1)
        with pytest.raises(pintcomm.PintcommError, match="cannot go on"):
            sim.step()
        sim.result().save(path := tmp_path / "broken.h5")
    resumed = alone(sim.case, out=path, resume=True)
    expected = np.where(resumed.t >= t, 3, 1) * np.exp(-resumed.t)
    assert (len(resumed.t), len(resumed.steps["t"])) == (6, 40)
    assert resumed["u"].max(axis=1) == pytest.approx(expected)


def test_ctrl_c_leaves_a_state_to_go_on_from(monkeypatch):
    with steered(heat({"time.dt": 0.01})) as sim:
        integrator = sim._assembly.controller.integrator
        with monkeypatch.context() as patch:
            patch.setattr(integrator, "tidy", lambda: os.kill(os.getpid(), signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                sim.advance(to=1)
        assert 0 < sim.t < 1
        sim.advance(to=1)
        assert distance(sim["u"], np.exp(-1) * np.sin(sim.x)) < 1e-13


def test_mistakes_are_named_and_change_nothing():
    with steered(forced({**RK, "method.precision": "single"})) as sim:
        sim.advance(to=0.5)
        before = sim["u"]
        for value, words in [
            (np.ones(8), r"shape \(16,\), and gets \(8,\)"),
            (np.ones((1, 16)), "shape"),
            (np.full(16, np.nan), "not finite"),
            (1e60, "not finite in float32"),
            (1j, "is real"),
            (None, "numbers"),
            (sim.result(), "one snapshot"),
            ([[1], [1, 2]], "numbers"),
            (lambda: 1, r"called as f\(x\)"),
            ("v", "'v'"),
        ]:
            with pytest.raises(InputError, match=words):
                sim["u"] = value
        for call, words in [
            (lambda: sim["U"], "no field 'U'"),
            (lambda: sim.advance(to=0.4), "is at t = 0.5"),
            (lambda: sim.advance(to=np.inf), "finite time"),
            (lambda: sim.evaluate("__import__('os')"), "evaluate"),
            (lambda: sim.evaluate("white_noise(1)"), "no value at an instant"),
            (lambda: sim.evaluate("max(1j*u)"), "needs real values"),
            (lambda: sim.evaluate(3), "takes an expression"),
        ]:
            with pytest.raises(InputError, match=words):
                call()
        sim["u"][:] = 7
        assert (sim.t, distance(sim["u"], before)) == (0.5, 0)
    with pytest.raises(InputError, match="closed"):
        sim.step()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_simulations_end_in_any_order_or_are_dropped():
    first, second, dropped = (steered(heat()) for _ in range(3))
    first.close()
    del dropped
    gc.collect()
    with second:
        second.advance(to=1)
        assert second.evaluate("max(u)") == pytest.approx(np.exp(-1))


def test_closing_lets_go_of_the_run_without_a_garbage_collection():
    gc.disable()
    try:
        with steered(heat()) as sim:
            sim.step()
            sim.evaluate("mean(u)")
            controller = weakref.ref(sim._assembly.controller)
        assert controller() is None
    finally:
        gc.enable()


def _changed_half_way(case, device, comm):
    with pintcomm.Simulation(case, device, comm) as sim:
        for _ in range(3):
            sim.step()
        sim["u"] = 0.5 * sim["u"] + pintcomm.Device(device).xp.asarray(np.cos(sim.y))
        sim.advance(to=0.55)
        return sim.evaluate("integral(u**2)"), sim.result()


@on_ranks(2)
@pytest.mark.parametrize("across", ["time", long("nodes"), "space"])
def test_ranks_step_as_they_run_and_change_as_one(world, across, tmp_path):
    serial = bistable({"method.nodes": 2, "method.residual": 1e-12, "time.end": 0.3}, (9, 6))
    shared = serial.replace({f"parallel.{across}": 2})
    with pintcomm.Simulation(shared, "cpu", world) as sim:
        assert_steps_are_those_of(pintcomm.run(shared, "cpu", world), sim)
        with pytest.raises(InputError, match="not finite"):
            sim["u"] = np.nan if world.rank else 0.0
        with pytest.raises(InputError, match="differs between the ranks"):
            sim.advance(to=1 + world.rank)
        if across != "space":
            with pytest.raises(InputError, match="different values"):
                sim["u"] = np.roll(sim["u"], world.rank)
        sim["u"] = np.arange(9.0)[:, None]
        assert sim.evaluate("mean(u)") == pytest.approx(4)
    energy, result = _changed_half_way(shared, "cpu", world)
    expected_energy, expected = _changed_half_way(serial, "cpu", Alone())
    result.save(tmp_path / "joined.h5")
    assert energy == pytest.approx(expected_energy, rel=1e-10)
    assert distance(pintcomm.load(tmp_path / "joined.h5")["u"], expected["u"]) < 1e-10


@on_ranks(2, gpu=True, limit=150)
def test_gpu_ranks_change_as_one(world):
    serial = bistable({"method.nodes": 2, "method.residual": 1e-12, "time.end": 0.3}, (9, 6))
    expected, _ = _changed_half_way(serial, "cpu", Alone())
    for across in ("time", "nodes", "space"):
        energy, _ = _changed_half_way(serial.replace({f"parallel.{across}": 2}), "gpu", world)
        assert energy == pytest.approx(expected, rel=1e-10)


@on_ranks(1, gpu=True)
def test_a_gpu_steps_as_it_runs_and_keeps_values_on_the_device(world):
    import cupy

    queued = bistable({"time.dt": 0.005, "time.end": 0.5, "method.residual": 1e-6}, (8, 6))
    with steered(queued, "gpu") as sim:
        assert_steps_are_those_of(alone(queued, "gpu"), sim)
    with steered(heat({"initial.u": cupy.ones(16)}), "gpu") as sim:
        sim.step()
        sim["u"] = 0.5 * sim["u"] + cupy.asarray(np.sin(sim.x))
        sim.advance(to=0.35)
        assert all(isinstance(x, cupy.ndarray) for x in (sim["u"], sim.evaluate("dx(u)")))
        assert distance(sim["u"].get(), 0.5 + np.exp(-0.25) * np.sin(sim.x)) < 1e-14
        assert sim.evaluate("mean(u**2)") == pytest.approx(0.25 + np.exp(-0.5) / 2)
