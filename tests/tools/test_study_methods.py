"""Studies of a `Problem`, of keys in pairs, across methods, and of iterations against ranks.

Most solve u' = -u from 1, on which each method has a closed form.
"""

import csv
import math
import re
from dataclasses import replace

import numpy as np
import pytest

import pintcomm
from pintcomm import InputError, Method, Pint, Problem, Time
from pintcomm.cli.options import read_variations
from pintcomm.tools.scan import scan
from pintcomm.tools.study import conduct, figure, runner
from tests.support.cases import case, decay
from tests.support.overhead import blank_pictures, untraced
from tests.support.ranks import on_ranks

DECAY = Problem(implicit=-np.eye(1))
EULER = Method(integrator="euler")
FOUR = pintcomm.Parallel(batch=4)


def exact(t):
    return np.exp([-t])


def of_decay(problem=DECAY, **options):
    given = {"u0": np.ones(1), "time": Time(end=1, dt=0.25), "exact": exact}
    return pintcomm.study(problem, **(given | options))


def column(found, name):
    return [row[name] for row in found.rows]


def radau_error(steps):
    """Three Radau nodes multiply by the (2, 3) Padé approximant of the exponential."""
    z = -1 / steps
    factor = (1 + 2 * z / 5 + z**2 / 20) / (1 - 3 * z / 5 + 3 * z**2 / 20 - z**3 / 60)
    return abs(factor**steps - math.exp(-1))


@pytest.fixture
def drawn(monkeypatch):
    """The figure's panels by title, drawn but not saved."""
    panels = {}

    def note(points, folder):
        panels.update({axes.get_title("left")[4:]: axes for axes in figure.draw(points).axes})

    monkeypatch.setattr(conduct, "save_figure", note)
    return panels


@pytest.mark.parametrize("truth", [exact, exact(1), None])
def test_a_problems_errors_are_those_of_its_scheme(truth):
    found = of_decay(method=EULER, exact=truth)
    wanted = [(1 + 1 / n) ** -n - math.exp(-1) for n in (4, 8, 16)]
    assert column(found, "error") == pytest.approx(wanted, rel=1e-6)
    assert not found.failures
    assert ("reference run" in str(found)) == (truth is None)


def test_a_problems_levels_serve_only_the_methods_that_have_any():
    same = np.eye(1)
    levels = Problem(implicit=-same, coarse=DECAY, restrict=same, interpolate=same)
    vary = {"method.integrator": ["sdc", "euler"], "method.coarsen": [[], [1]]}
    flat, layered, euler = of_decay(levels, vary=vary).rows
    assert flat["evaluations"] == of_decay(dt=[0.25]).rows[0]["evaluations"]
    assert layered["sweeps"] < flat["sweeps"]
    assert (euler["method.coarsen"], euler["evaluations"] < 9) == (None, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"u0": None}, "needs its start and its interval"),
        ({"time": 1}, "time must be a pintcomm.Time"),
        ({"exact": np.ones(2)}, "in the shape of u0"),
        ({"exact": lambda t: [np.inf]}, "exact is not finite"),
        ({"exact": exact(1), "vary": {"time.end": [1, 2]}}, "Give a function of t"),
        ({"vary": {"domain.shape": [8]}}, "domain.shape has no meaning for a Problem"),
        ({"problem": "wave"}, "u0= is for a study of a Problem"),
        ({"vary": {("time.dt", "method.nodes"): [0.1, 2]}}, "each entry needs 2 values"),
        ({"vary": {"time.dt,time.end": [(1, 2)], "time.end": [1]}}, "time.end is varied twice"),
        ({"vary": {"method.nodes": "4..2"}}, "method.nodes: the range 4..2 is empty"),
        ({"method": EULER, "vary": {"method.nodes": [2]}}, "method.nodes has no meaning"),
        ({"vary": {"seed": "1..4"}}, "seed is not a parameter"),
        ({"vary": {"pint.alpha": [0.1]}}, "pint.alpha has no meaning"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        of_decay(**options)


@on_ranks(2)
def test_a_problem_on_ranks_of_which_one_may_sleep(comm):
    problem = Problem(explicit=lambda t, u: -u)  # which cannot be pickled
    found = of_decay(problem, vary={"parallel.time": [1, 2]}, comm=comm)
    assert comm.allgather(found) == [found, found]
    assert column(found, "error") == pytest.approx([radau_error(4)] * 2, rel=0.01)
    assert [block["time_ranks"] for block in found.blocks] == [1, 1, 1, 1, 2, 2]

    broken = Problem(explicit=lambda t, u: u * (1 // int(t < 0.5)))
    with pytest.raises(ZeroDivisionError):
        of_decay(broken, vary={"parallel.time": [1]}, comm=comm)
    pairs = [(1, 2), (0.5, 3), (0.5, 2) if comm.rank else (1, 3)]
    with pytest.raises(InputError, match="the list of points differs between the ranks"):
        of_decay(vary={"time.dt,method.nodes": pairs}, comm=comm)


@on_ranks(1, gpu=True)
def test_a_problem_runs_where_its_start_is_or_on_both_devices(comm):
    problem, start = Problem(explicit=lambda t, u: -u), pintcomm.to_device(np.ones(1), "gpu")
    options = {"u0": start, "dt": [0.5], "method": EULER, "comm": comm}
    assert column(of_decay(problem, **options), "device") == ["gpu"]
    found = of_decay(problem, devices=["cpu", "gpu"], **options)
    assert column(found, "error") == pytest.approx([math.exp(-1) - 0.25] * 2)
    assert found.rows[1]["gpu_cpu_difference"] < 1e-15


@on_ranks(1, gpu=True)
def test_both_devices_make_the_same_iterations(comm):
    parareal = decay({"method": EULER, "pint": Pint("parareal", 2), "time.end": 0.8})
    found = pintcomm.study(parareal, None, ["cpu", "gpu"], {"parallel.batch": [4]}, comm=comm)
    cpu, gpu = found.blocks
    assert gpu["changes"] == pytest.approx(cpu["changes"], rel=1e-6, abs=1e-14)
    assert not found.failures


@on_ranks(2, gpu=True)
def test_a_study_on_one_and_two_gpu_ranks(comm):
    problem, vary = Problem(explicit=lambda t, u: -u), {"parallel.time": [1, 2]}
    found = of_decay(problem, devices=["cpu", "gpu"], vary=vary, comm=comm)
    assert comm.allgather(found) == [found, found]
    assert column(found, "error") == pytest.approx([radau_error(4)] * 4, rel=0.01)
    on_gpu = [row for row in found.rows if row["device"] == "gpu"]
    assert [row["parallel.time"] for row in on_gpu] == [1, 2]
    assert max(row["gpu_cpu_difference"] for row in on_gpu) < 1e-14


def test_space_and_time_are_refined_in_pairs(tmp_path, drawn):
    vary = read_variations(["time.dt,domain.shape=(0.1,8),(0.05,12)", "method.sweeps=1..2"])
    found = pintcomm.study(decay({"time.end": 0.2}), devices="cpu", vary=vary, out=tmp_path)
    points = [(row["method.sweeps"], row["dt"], row["domain.shape"]) for row in found.rows]
    assert points == [(1, 0.1, [8]), (1, 0.05, [12]), (2, 0.1, [8]), (2, 0.05, [12])]
    assert column(found, "order")[1::2] == pytest.approx([1, 2], abs=0.2)
    curve = drawn["Error against evaluations"].lines[0]
    assert curve.get_xydata().tolist() == [[x["evaluations"], x["error"]] for x in found.rows[:2]]


def test_each_integrator_may_have_its_own_steps():
    pairs = [("euler", 0.02), ("euler", 0.01), ("rk222", 0.25), ("rk222", 0.125)]
    found = of_decay(vary={("method.integrator", "time.dt"): pairs})
    assert column(found, "order") == pytest.approx([None, 1, None, 2], abs=0.05)


def test_keys_without_meaning_do_not_block_other_integrators():
    vary = {"method.integrator": ["rk222", "sdc", "ark324"], "method.nodes": [2, 3]}
    found = of_decay(vary=vary | {"time.tolerance": [1e-3, 1e-5]})
    assert [[row[key] for key in (*vary, "time.tolerance")] for row in found.rows] == [
        ["rk222", None, None],
        *(["sdc", nodes, tolerance] for nodes in (2, 3) for tolerance in (1e-3, 1e-5)),
        *(["ark324", None, tolerance] for tolerance in (1e-3, 1e-5)),
    ]
    assert "rk222 has no error estimate" in str(found)
    found = of_decay(time=Time(1, tolerance=1e-3), vary={"method.integrator": ["rk222", "ark324"]})
    assert column(found, "method.integrator") == ["ark324"]
    assert "rk222 is left out" in str(found)


@untraced()
def test_a_residual_that_would_set_the_error_is_tightened():
    found = of_decay(dt=[1, 0.5, 0.125], method=Method(residual=1e-5), exact=None)
    assert column(found, "error") == pytest.approx(list(map(radau_error, (1, 2, 8))), rel=0.06)
    assert column(found, "residual")[0] == 1e-5, "the largest step's error is its own"
    assert re.search(r"method.residual = 1e-05 would have set the error of [12] of", str(found))
    assert not found.failures


@pytest.mark.parametrize("method", ["pfasst", "paradiag"])
def test_a_blocks_tolerance_that_would_set_the_error_is_tightened(method):
    problem = Problem(explicit=lambda t, u: -0.5 * u, implicit=-0.5 * np.eye(1))
    found = of_decay(problem, dt=[0.25], pint=Pint(method, tolerance=1e-3), parallel=FOUR)
    assert found.rows[0]["error"] == pytest.approx(radau_error(4), rel=0.06)
    assert (found.rows[0]["residual"], found.rows[0]["pint_tolerance"] < 1e-3) == (None, True)
    assert "pint.tolerance = 0.001 would have set" in str(found)


def test_an_error_that_tightening_left_as_it_was_is_no_residual_floor():
    # On u' = -u², three Radau nodes have more than their order. The 100 raises the bound.
    problem = Problem(lambda t, u: -(u**2) * [1, 0])
    given = {"u0": np.array([1.0, 100.0]), "exact": lambda t: np.array([1 / (1 + t), 100])}
    found = of_decay(problem, dt=[0.5, 0.25], **given)
    assert column(found, "status") == ["ok", "ok"]
    assert found.rows[1]["order"] > 6
    assert not found.failures


def test_long_values_are_cut_in_a_legend_but_kept_apart(tmp_path, drawn):
    matrices = [np.diag([1 / 7, 3 / 7, last]) for last in (1 / 3, 2 / 3)]
    vary = {"method.implicit": matrices}
    of_decay(dt=[1, 0.5], vary=vary, method=Method(sweeps=1), out=tmp_path)
    labels = {text.get_text() for text in drawn["Convergence"].figure.legends[0].get_texts()}
    assert len(labels) == 2
    assert max(map(len, labels)) < 80


def test_a_residual_that_is_asked_about_is_kept():
    found = of_decay(dt=[0.25, 0.125], vary={"method.residual": [1e-4]})
    assert (column(found, "residual"), found.rows[1]["error"] > 1e-8) == ([1e-4] * 2, True)
    assert found.rows[1]["status"] == "residual floor"
    found = of_decay(method=Method(residual=1e-4), vary={"method.implicit": ["LU", "IE"]})
    assert column(found, "residual") == [1e-4] * 2


def parareal_iterations(slices, ratio, dt, tolerance):
    """Count them for implicit Euler on both levels, from the recurrence itself."""
    fine, coarse = (1 + dt) ** -ratio, 1 / (1 + ratio * dt)
    u = coarse ** np.arange(slices + 1)
    for iteration in range(1, slices):
        old = u.copy()
        for n in range(slices):
            u[n + 1] = coarse * u[n] + (fine - coarse) * old[n]
        if max(abs(u - old) / u) <= tolerance:
            return iteration
    return slices


def test_each_blocks_iterations_are_shown_against_ranks(tmp_path, drawn):
    options = {
        "method": EULER,
        "pint": Pint("parareal", 2, tolerance=1e-6),
        "time": Time(1, 1 / 32),
    }
    found = of_decay(vary={"parallel.batch": [1, 8, 16]}, out=tmp_path, **options)
    each = [parareal_iterations(slices, 2, 1 / 32, 1e-6) for slices in (1, 8, 16)]
    assert column(found, "iterations") == [16 * each[0], 2 * each[1], each[2]]
    with open(tmp_path / "blocks.csv") as file:
        rows = [(x["time_ranks"], x["t"], int(x["iterations"])) for x in csv.DictReader(file)]
    assert rows[16:] == [("8", "0.5", each[1]), ("8", "1.0", each[1]), ("16", "1.0", each[2])]
    assert "flatters the speed-up" in str(found)
    means = drawn["Iterations of each block"].lines[0].get_xydata().tolist()
    assert means == [[1, each[0]], [8, each[1]], [16, each[2]]]

    of_decay(dt=[0.5], out=tmp_path)
    assert not (tmp_path / "blocks.csv").exists(), "it would pass for the later study's"
    (tmp_path / "blocks.csv").write_text("my own")
    of_decay(dt=[0.5], out=tmp_path)
    with pytest.raises(InputError, match=r"blocks\.csv"):
        of_decay(vary={"parallel.batch": [1, 2]}, out=tmp_path, **options)


def test_the_speed_up_is_over_the_fastest_serial_run_that_is_as_accurate(monkeypatch):
    """A clock that counts steps, shared among the batch, stands in for the real one."""

    def counted(self, case, device, label):
        run = self.run(case, device, label)
        seconds = run.summary.steps / case.parallel.batch
        return replace(run, summary=replace(run.summary, seconds=seconds))

    monkeypatch.setattr(runner.Runner, "timed_run", counted)
    keys = ("method.integrator", "time.dt", "parallel.batch")
    serial = [("euler", 1 / 2, 1), ("rk222", 1 / 4, 1), ("rk222", 1 / 8, 1), ("euler", 1 / 32, 1)]
    pairs = [*serial, ("euler", 1 / 32, 16), ("rk443", 1 / 32, 16)]
    found = of_decay(vary={keys: pairs}, pint=Pint("parareal", 2))
    rows = {tuple(row[key] for key in (keys[0], "dt", keys[2])): row for row in found.rows}
    assert rows[pairs[4]]["parallel_speedup"] == 16
    assert rows[pairs[4]]["speedup_over_serial"] == 2
    assert rows[pairs[4]]["fastest_serial"].startswith("method.integrator=rk222")
    assert rows[pairs[5]]["speedup_over_serial"] is None
    assert "none in the study is as accurate" in str(found)


def test_the_fine_steps_alone_take_part_once_and_a_scan_counts_iterations(tmp_path):
    steps = decay({"method.integrator": "euler", "time.end": 0.8})
    vary = read_variations(["pint.method=none,parareal", "pint.ratio=2", "parallel.batch=2,4"])
    with blank_pictures(), pytest.warns(UserWarning, match="pint.iterations = 1"):
        rows = scan(steps, vary | {"pint.iterations": [1]}, tmp_path, device="cpu").rows
    counts = [(row["parallel.batch"], row.get("iterations")) for row in rows]
    assert counts == [(1, None), (2, 2), (4, 1)]


def test_a_scan_does_not_skip_fixed_iterations_on_other_blocks(tmp_path):
    steps = decay({"method.integrator": "euler", "pint": Pint("parareal", 2, iterations=1)})
    with blank_pictures():
        scan(steps, {"time.end": [0.8]}, tmp_path, device="cpu")
    with pytest.raises(InputError, match="time x batch was 1 and is now 4"):
        scan(steps.replace({"parallel.batch": 4}), {"time.end": [0.8]}, tmp_path, device="cpu")


def test_ensembles_are_studied_by_their_worst_member_and_scanned_by_their_spread(tmp_path):
    tables = {"exact": {"u": "exp(-a*t)"}, "diagnostics": {"m": "mean(u)"}, "ensemble": {"a": [1]}}
    members = case({"explicit": "-a*u"}, "1", {"method": EULER, "time.end": 0.1}, **tables)
    found = pintcomm.study(members, [0.1], "cpu", read_variations(["ensemble.a=1..3,[2,0.5]"]))
    assert column(found, "ensemble.a") == ["1..3", "[2.0, 0.5]"]
    assert column(found, "error") == pytest.approx([math.exp(-a) - 1 + a for a in (0.3, 0.2)])
    with blank_pictures():
        [row] = scan(members, {"ensemble.a": [[1, 3]]}, tmp_path, device="cpu").rows
    assert (row["m.mean"], row["m.std"]) == pytest.approx((0.8, 0.1))


def test_a_grid_is_refined_from_smooth_noise_alone():
    def refined_from(start):
        heat = case("lap(u)", start, {"time.end": 0.1})
        return pintcomm.study(heat, devices="cpu", vary={"domain.shape": [8, 12]})

    assert "another field on each grid" in str(refined_from("noise(1)"))
    found = refined_from("smooth_noise(1, 2)")
    assert "another field" not in str(found)
    assert found.rows[0]["error"] == pytest.approx(found.rows[1]["error"], rel=1e-3)


def test_white_noise_is_studied_at_one_step_size_and_has_no_errors():
    noisy = case("-u + white_noise(1)", "0", {"time.end": 0.2, "method.integrator": "euler"})
    found = pintcomm.study(noisy, devices="cpu")
    assert column(found, "error") == [None]
    assert "would draw other white_noise" in str(found)
    with pytest.raises(InputError, match="no meaning with white_noise"):
        pintcomm.study(noisy, [0.1, 0.05], "cpu")


def test_a_scan_takes_ranges_pairs_and_a_parameters_bare_name(tmp_path):
    seeded = case("-u", "noise(seed)", {"time.end": 0.1}, parameters={"seed": 1})
    vary = read_variations(["seed=1..2", "method.integrator,method.sweeps=(sdc,2),(euler,none)"])
    with blank_pictures():
        rows = scan(seeded, vary, tmp_path, device="cpu").rows
    assert [row["parameters.seed"] for row in rows] == [1, 1, 2, 2]
    starts = [pintcomm.load(tmp_path / row["file"])["u", 0] for row in rows]
    assert [np.array_equal(starts[0], start) for start in starts] == [True, True, False, False]
