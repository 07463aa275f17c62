"""Counting and measuring, beside real ranks, and the command."""

import json
import shlex

import pytest

import pintcomm
from pintcomm.cli import main
from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout
from pintcomm.tools.plan import costs, planner
from pintcomm.tools.plan.counts import Pace, count_sweeps, residual_of_fixed_sweeps
from pintcomm.tools.plan.model import Link
from tests.support.cases import alone, bistable, decay
from tests.support.launch import run_pintcomm
from tests.support.ranks import call_on_ranks, on_ranks

CPU = pintcomm.cpu_device
LINK = Link(1e10, 2e-5)


def _real_sweeps(world, changes):
    return pintcomm.run(bistable(changes), device="cpu", comm=world).steps["sweeps"].tolist()


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("changes", [{}, {"method.coarsen": [2]}, {"time.tolerance": 1e-2}])
def test_counts_equal_those_of_real_ranks(ranks, changes):
    case = bistable(changes)
    counts = count_sweeps(case, ranks, Pace(case), steps=100)
    counted = [sweeps for block in counts.blocks for sweeps in block.sweeps]
    real = (
        call_on_ranks(ranks, _real_sweeps, changes)
        if ranks > 1
        else [_real_sweeps(Alone(), changes)]
    )
    assert counted == real[0]
    assert counts.remaining == 0


def test_counting_stops_after_the_steps_asked_for():
    case = decay({"time.end": 10, "method.sweeps": 4})
    counts = count_sweeps(case, 1, Pace(case), steps=6)
    assert [block.sweeps for block in counts.blocks] == [(4,)] * 6
    assert (counts.remaining, counts.blocks_to_come) == (94, 94)


def test_adaptive_steps_are_counted_or_else_extrapolated(monkeypatch):
    case = decay({"time.tolerance": 1e-5})
    steps = alone(case).summary.steps
    assert (Pace(case).steps, Pace(case).is_extrapolated) == (steps, False)
    monkeypatch.setattr("pintcomm.tools.plan.counts._EFFORT", 1e5)
    assert Pace(case).is_extrapolated
    assert Pace(case).steps == pytest.approx(steps, rel=0.2)


def test_the_residual_for_fixed_sweeps_is_as_accurate_as_they_are():
    case = decay({"method.sweeps": 4, "method.record_residuals": True})
    result = alone(case.replace({"method.residual": residual_of_fixed_sweeps(case)}))
    assert set(result.steps["sweeps"]) <= {4, 5}
    assert result.summary.error <= 1.01 * alone(case).summary.error


@pytest.mark.parametrize(
    ("nodes", "space", "messages", "modes"),
    [
        (1, 1, 0, 0),
        (3, 1, 4, 85 + 2 * 43),  # the others' modes of its node, and its modes of their terms
        (1, 2, 2, 6 * 8 * 4),  # for three nodes at once, there and back: half of half the modes
    ],
)
def test_what_a_sweep_exchanges(nodes, space, messages, modes):
    cases = [bistable({"method.sweeps": sweeps}, shape=(16, 14)) for sweeps in (2, 3)]
    two, three = (costs.measure_costs(case, nodes, space, CPU).first for case in cases)
    assert (three.messages - two.messages, three.bytes - two.bytes) == (messages, 16 * modes)


@pytest.mark.parametrize("changes", [{"time.tolerance": 1e-2}, {"diagnostics.peak": "max(u)"}])
def test_error_estimates_and_diagnostics_are_paid_once_a_step(changes):
    plain, more = (costs.measure_costs(bistable(x), 1, 2, CPU) for x in ({}, changes))
    assert more.first.bytes > plain.first.bytes
    assert more.further.bytes == plain.further.bytes


@on_ranks(1, gpu=True)
def test_costs_on_a_gpu_move_the_same_bytes(world):
    case = bistable({"method.coarsen": [2]})
    cpu = costs.measure_costs(case, 3, 2, CPU)
    gpu = costs.measure_costs(case, 3, 2, pintcomm.Device("gpu"), in_pipeline=True)
    assert gpu.further.bytes == cpu.further.bytes > 0
    assert (gpu.state_bytes, gpu.coarse_bytes) == (cpu.state_bytes, cpu.coarse_bytes)


def test_a_grid_too_large_for_this_machine_is_extrapolated(monkeypatch):
    monkeypatch.setattr(planner, "_MOST_COUNTED_VALUES", 256)
    monkeypatch.setitem(costs._MOST_VALUES, False, 256)
    case = bistable(shape=(1 << 18, 1 << 18))
    found = planner.Planner(case, 4, CPU)
    whole = found.costs(Layout(1, 1, 1), {})
    assert whole.state_bytes == pytest.approx(8 * 2**36, rel=0.15)
    assert "memory" in found.estimate(Layout(1, 1, 1), LINK, whole.memory / 2).obstacle
    split = found.estimate(Layout(1, 1, 4), LINK, whole.memory / 2)
    assert (split.obstacle, split.extrapolated) == (None, ("counted grid", "timed grid"))


def test_more_than_sixteen_time_ranks_are_extrapolated():
    found = planner.Planner(decay({"time.dt": 0.025}), 32, CPU)
    counted, beyond = (found.estimate(Layout(ranks, 1, 1), LINK) for ranks in (16, 32))
    assert (counted.extrapolated, beyond.extrapolated) == ((), ("time ranks",))
    assert beyond.sweeps > counted.sweeps


@pytest.mark.parametrize(
    ("case", "layout", "cause"),
    [
        (decay(), (1, 4, 1), "across nodes than method.nodes = 3"),
        (decay(), (1, 1, 2), "2 or 3 dimensions"),
        (decay(), (12, 1, 1), "10 steps would leave time ranks idle"),
        (bistable({"method.coarsen": [2]}), (1, 1, 6), "a grid of 9 x 8 fits at most 5"),
        (decay({"method.sweeps": 4, "method.max_sweeps": 2}), (2, 1, 1), "did not converge"),
        (decay({"pint.iterations": 8}), (8, 1, 1), "with pint.iterations = 8, a block"),
    ],
)
def test_an_impossible_layout_says_why(case, layout, cause):
    assert cause in planner.Planner(case, 12, CPU).estimate(Layout(*layout), LINK).obstacle


def call(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["plan", "heat", "--device", "cpu", *arguments])
    return end.value.code, *capsys.readouterr()


def test_the_recommended_command_runs(capsys, tmp_path):
    # Only ranks across space fit in this memory, so the answer does not rest on timings.
    memory = 0.65 * costs.measure_costs(pintcomm.Case.load("heat"), 1, 1, CPU).memory / 2**30
    options = ["--ranks", "2", "--memory", str(memory), "--set", "time.end=0.2", "--json"]
    status, out, _ = call(capsys, *options, "--bandwidth", "2", "--latency", "5")
    plan = json.loads(out)
    assert (status, plan["modelled"], plan["steps"]) == (0, True, 4)
    assert plan["link"] == {"bytes_per_second": 2e9, "latency_seconds": 5e-6}
    words = shlex.split(plan["command"])
    assert words[:4] == ["mpiexec", "-n", "2", "pintcomm"]
    done = run_pintcomm(*words[4:], "--json", "--out", str(tmp_path / "u.h5"), ranks=2, limit=90)
    summary = json.loads(done.stdout)
    assert summary["layout"]["space"] == plan["recommended"]["space"] == 2
    assert summary["sweeps"] == pytest.approx(4 * plan["recommended"]["sweeps_per_block"])


def test_a_batch_is_planned_as_ranks_and_the_command_resets_it(capsys):
    keys = ["time.end=0.2", "parallel.batch=4", "pint.tolerance=1e-8"]
    status, out, _ = call(capsys, "--ranks", "1", *(f"--set={key}" for key in keys))
    assert status == 0
    assert out.endswith("--device cpu --set parallel.batch=1\n")


def test_a_slow_link_leaves_one_rank(capsys):
    status, out, _ = call(capsys, "--ranks", "2", "--latency", "1e6", "--set", "time.end=0.2")
    assert status == 0
    assert "Time parallelism would not pay" in out
    assert out.endswith("\npintcomm run heat --set time.end=0.2 --device cpu\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "--ranks"),
        (["--ranks", "0"], 2, "--ranks"),
        (["--ranks", "2", "--bandwidth", "0"], 2, "--bandwidth must be a positive number"),
        (["--ranks", "2", "--latency", "nan"], 2, "--latency must be a positive number"),
        (["--ranks", "2", "--set", "equations.u=lap(w)"], 2, "equations.u"),
        (["--ranks", "2", "--set", "method.max_sweeps=1"], 3, "on one rank, step 1"),
        (["--ranks", "2", "--set", "pint.method=paradiag"], 2, "no model of pint.method"),
        (["--ranks", "2", "--set", "pint.iterations=0"], 2, "pint.iterations = 0"),
        (["--ranks", "2", "--set", "ensemble.nu=[1, 2]"], 2, "no model of an [ensemble]"),
    ],
)
def test_what_cannot_be_planned_gets_one_message(capsys, arguments, status, message):
    code, out, err = call(capsys, *arguments)
    assert (code, out) == (status, "")
    assert message in err
