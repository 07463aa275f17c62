"""The one-step integrators in a run: keys, layouts, counts, snapshots, resuming and tools."""

import csv
import dataclasses
import json

import numpy as np
import pytest

import pintcomm
from pintcomm import Case, InputError, Method, Problem, Time
from pintcomm.settings.methods import ONE_STEP, SDC_KEYS
from pintcomm.tools.plan.model import Link
from pintcomm.tools.plan.planner import Planner
from pintcomm.tools.scan import scan
from tests.cli.test_main import call
from tests.controller.test_ranks import same_as_alone
from tests.support.cases import alone, bistable, decay, distance, forced, wave_train
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.usefixtures("no_picture")
RK = {"method.integrator": "rk443"}
SINGULAR = Problem(implicit=-np.eye(2), mass=np.diag([1.0, 0]))
OTHER_VALUES = {
    "sweeper": "exponential",
    "nodes": 4,
    "quadrature": "gauss",
    "implicit": "IE",
    "explicit": "EE",
    "sweeps": 2,
    "residual": 1e-6,
    "max_sweeps": 9,
    "coarsen": [2],
    "coarse_nodes": [2],
    "predictor": "spread",
    "node_type": "equidistant",
    "record_residuals": True,
}


@pytest.mark.parametrize("key", SDC_KEYS)
def test_a_key_of_sdc_is_refused_by_name_even_at_its_default(key):
    for value in filter(None, (OTHER_VALUES[key], getattr(Method, key))):
        for make in (
            lambda: Method(integrator="rk443", **{key: value}),  # noqa: B023
            lambda: decay({**RK, f"method.{key}": value}),  # noqa: B023
            lambda: decay(RK).replace({f"method.{key}": value}),  # noqa: B023
        ):
            with pytest.raises(InputError, match=rf"method\.{key} has no meaning .* 'rk443'"):
                make()


def test_another_integrator_drops_the_keys_of_sdc():
    case = decay({"method.sweeps": 3, "method.nodes": 4, "method.precision": "single"})
    changed = case.replace({"method.integrator": "ETD-RK4"})
    assert changed.method == Method(precision="single", integrator="etdrk4")
    assert changed.to_dict()["method"] == {"precision": "single", "integrator": "etdrk4"}
    assert Case.from_dict(changed.to_dict()) == changed
    assert dataclasses.replace(Method(), integrator="euler").integrator == "euler"


def test_a_case_without_the_new_keys_stores_none_of_them():
    tables = decay().to_dict()
    assert not {"integrator", "cfl", "fields"} & {
        *tables["method"],
        *tables["time"],
        *tables["output"],
    }


@pytest.mark.parametrize("name", [name for name, kind in ONE_STEP.items() if not kind.adapts])
def test_a_tolerance_needs_an_error_estimate(name):
    with pytest.raises(InputError, match=r"time\.tolerance .* sdc, ark324 or ark548"):
        decay({"method.integrator": name, "time.tolerance": 1e-3})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": Method(integrator="etdrk2")}, "etdrk2 integrator needs a diagonal"),
        ({"time": Time(1, tolerance=1e-3)}, r"time\.tolerance has no meaning"),
        ({"time": Time(1, 0.1, cfl={"u": 1})}, r"time\.cfl needs a velocity"),
        ({"output": pintcomm.Output(fields=[])}, r"output\.fields has no meaning"),
        ({"problem": SINGULAR, "method": Method(integrator="ark324")}, "singular"),
    ],
)
def test_solve_refuses_what_has_no_meaning(changes, message):
    arguments = {"problem": Problem(lambda t, u: -u), "time": Time(1, 0.1)}
    with pytest.raises(InputError, match=message):
        pintcomm.solve(**{**arguments, "method": Method(integrator="rk222"), **changes}, u0=[1, 0])


@pytest.mark.parametrize("method", [Method(integrator="rk443"), Method(sweeps=2), Method()])
def test_the_counts_are_those_of_a_problems_own_calls(method):
    calls = {"explicit": 0, "solve": 0}

    def explicit(t, u):
        calls["explicit"] += 1
        return -(u**2)

    def solve(t, factor, rhs, guess):
        calls["solve"] += 1
        return rhs / (1 + factor)

    def counted(end):
        calls.update(explicit=0, solve=0)
        problem = Problem(explicit, lambda t, u: -u, solve=solve)
        summary = pintcomm.solve(problem, [1.0], Time(end, 0.125), method).summary
        return np.array(
            [[calls["explicit"], calls["solve"]], [summary.evaluations, summary.solves]]
        )

    made, reported = counted(1) - counted(0.5)  # which leaves out the checks of the set-up
    assert made.all()
    assert made.tolist() == reported.tolist()


@pytest.mark.parametrize(
    ("changes", "evaluations", "solves"),
    [
        ({"method.integrator": "euler"}, 1, 1),
        (RK, 4, 4),
        ({"method.integrator": "etdrk4"}, 4, 0),
        ({"method.sweeps": 4}, 10, 12),
    ],
)
def test_the_counts_leave_out_the_warm_up(changes, evaluations, solves):
    summary = alone(decay(changes)).summary
    assert (summary.evaluations, summary.solves) == (10 * evaluations, 10 * solves)


@on_ranks(2)
def test_ranks_across_space_or_nodes_add_nothing_to_the_counts(world):
    across_nodes = {"method.sweeps": 3, "method.implicit": "MIN-SR-S", "parallel.nodes": 2}
    for changes in ({**RK, "parallel.space": 2}, across_nodes):
        shared = same_as_alone(world, bistable, changes, 1e-13).summary
        one = alone(bistable({k: v for k, v in changes.items() if "parallel" not in k})).summary
        assert (shared.evaluations, shared.solves) == (one.evaluations, one.solves)


@on_ranks(2)
def test_only_space_ranks_serve_a_one_step_method(world):
    for changes, key in (({}, "time"), ({"parallel.nodes": 2}, "nodes")):
        with pytest.raises(InputError, match=rf"'rk443' .* parallel\.{key} = 2"):
            pintcomm.run(decay({**RK, **changes}), "cpu", world)


@pytest.mark.parametrize(
    "changes",
    [{"method.integrator": "etdrk4"}, {"method.integrator": "ark548", "time.tolerance": 1e-6}],
)
def test_snapshots_inside_steps_are_accurate_and_change_no_step(changes):
    result = alone(forced({**changes, "output.every": 0.035}))
    assert distance(result["u"], np.sin(3 * result.t)[:, None] * np.sin(result.x)) < 1e-5
    assert distance(result["u", -1], alone(forced(changes))["u", -1]) < 1e-14


def test_a_step_that_diverges_is_named_with_advice_that_suits():
    blowing_up = decay({**RK, "equations.u": "u**3", "initial.u": "30 + sin(x)", "exact": None})
    with pytest.raises(pintcomm.ConvergenceError, match=r"diverged.* smaller time\.dt\. "):
        alone(blowing_up)


def test_a_resumed_run_keeps_its_integrator(tmp_path):
    alone(wave_train({**RK, "time.end": 0.5}), out=tmp_path / "a.h5")
    with pytest.warns(UserWarning, match=r"method\.integrator stays rk443"):
        resumed = alone(wave_train(), out=tmp_path / "a.h5", resume=True)
    assert distance(resumed["u", -1], alone(wave_train(RK))["u", -1]) < 1e-14
    assert pintcomm.load(tmp_path / "a.h5").summary.evaluations == 5 * 4


def test_a_study_compares_integrators(tmp_path, monkeypatch):
    monkeypatch.setattr("pintcomm.tools.study.conduct.save_figure", lambda *_: None)
    vary = {"method.integrator": ["sdc", "rk222", "etdrk4"]}
    case = wave_train({"method.sweeps": 3, "exact": None, "time.end": 0.2})
    found = pintcomm.study(case, [0.05, 0.025], ["cpu"], vary, out=tmp_path)
    assert not found.failures
    with open(tmp_path / "study.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))[1::2]
    columns = ("method.integrator", "expected_order", "evaluations", "solves")
    assert [[row[column] for column in columns] for row in rows] == [
        ["sdc", "3", "56", "72"],
        ["rk222", "2", "16", "16"],
        ["etdrk4", "4", "32", "0"],
    ]


def test_a_scan_knows_its_integrators_results(tmp_path):
    vary = {"method.integrator": ["sdc", "euler"]}
    assert [scan(decay(), vary, tmp_path, device="cpu").skipped for _ in range(2)] == [0, 2]
    scan(decay(), {"time.dt": [0.5]}, tmp_path, device="cpu")
    with pytest.raises(InputError, match=r"method\.integrator was sdc and is now rk443"):
        scan(decay(RK), {"time.dt": [0.5]}, tmp_path, device="cpu")


def test_a_plan_offers_only_ranks_across_space():
    plan = Planner(bistable(RK), 2, pintcomm.cpu_device).plan(Link(1e10, 2e-5))
    assert plan.steps == 7
    assert {dataclasses.astuple(e.layout)[:3] for e in plan.possible} == {(1, 1, 1), (1, 1, 2)}
    assert all("rk443" in e.obstacle for e in plan.estimates if e.obstacle)


def test_the_command_reports_the_work(tmp_path, capsys):
    words = ["run", "heat", "--device", "cpu", "--out", str(tmp_path / "a.h5"), "--overwrite"]
    words += ["--set", "method.integrator=etdrk2", "--set", "domain.shape=8"]
    summary = json.loads(call(capsys, *words, "--json")[1])
    assert summary["solves"] == 0
    text = call(capsys, *words)[1]
    assert f"{summary['evaluations']} evaluations, 0 solves" in text
    assert f"{summary['transforms']} ({summary['transforms_reason']})" in text
    assert "sweep" not in text
