"""Studies of u' = lap(u) - rate*u**2, which has closed forms.

From u = 1 the solution is 1/(1 + rate*t). With rate = 0, each sine decays on its own.
"""

import contextlib
import csv
import math
import re
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm import InputError
from pintcomm.simulation.run import observed_run
from pintcomm.tools.study import conduct, runner, verdicts
from pintcomm.tools.study.distance import refined
from pintcomm.tools.study.figure import draw
from tests.cli.test_main import call
from tests.support.comms import UNMEASURED
from tests.support.launch import ROOT, has_real_gpu, run_python
from tests.support.overhead import blank_pictures, untraced
from tests.support.ranks import on_ranks
from tests.support.walled_cases import heat_wave

TEXT = """
[equations]
u = "lap(u) - rate*u**2"
[initial]
u = "1"
[exact]
u = "1/(1 + rate*t)"
[parameters]
rate = 1
[domain]
shape = 8
bounds = [0, "2*pi"]
[time]
end = 1
dt = 0.1
"""
STEPS = [0.1, 0.05, 0.025]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "decay.toml").write_text(TEXT)
    return tmp_path / "decay.toml"


@pytest.fixture
def study(path):
    def study(changes=(), *arguments, **options):
        case = pintcomm.Case.load(path).replace(dict(changes))
        return pintcomm.study(case, *arguments, **{"devices": "cpu", **options})

    return study


@pytest.fixture
def panels(monkeypatch):
    """The titles of the figure's panels, drawn but not saved."""
    titles = []

    def note(points, folder):
        titles.extend(axes.get_title("left")[4:] for axes in draw(points).axes)

    monkeypatch.setattr(conduct, "save_figure", note)
    return titles


def column(found, name):
    return [row[name] for row in found.rows]


def test_errors_are_those_of_the_scheme(study):
    """One sweep on one Radau node is forward Euler for the explicit part."""
    found = study({"method.nodes": 1, "method.explicit": "EE", "method.sweeps": 1})
    assert column(found, "dt") == STEPS
    for row in found.rows:
        u = 1.0
        for _ in range(round(1 / row["dt"])):
            u -= row["dt"] * u**2
        assert row["error"] == pytest.approx(abs(u - 0.5), rel=1e-10)
    assert column(found, "order")[1:] == pytest.approx([1, 1], abs=0.06)
    assert not found.failures


def test_the_command_prints_and_writes(path, tmp_path, capsys):
    options = [
        "--dt",
        "0.025,0.1,0.05",
        "--vary",
        "method.sweeps=2,3",
        "--devices",
        "cpu",
        "--check",
        "--out",
    ]
    status, out, _ = call(capsys, "study", str(path), *options, str(tmp_path / "a" / "b"))
    assert status == 0
    assert out.split()[:6] == ["device", "method.sweeps", "dt", "error", "order", "expected"]
    with (tmp_path / "a/b/study.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["dt"]) for row in rows] == 2 * STEPS
    assert [round(float(rows[i]["order"])) for i in (2, 5)] == [2, 3]
    assert all(float(row["seconds"]) > 0 for row in rows)
    assert (tmp_path / "a/b/study.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "a/b/study.pdf").read_bytes().startswith(b"%PDF")


def test_check_fails_on_a_missed_order_and_on_nothing(path, tmp_path, capsys, monkeypatch, panels):
    monkeypatch.chdir(tmp_path)
    command = ["study", str(path), "--devices", "cpu", "--set", "method.sweeps=2", "--check"]
    assert call(capsys, *command, "--dt", "0.1")[0] == 2
    monkeypatch.setattr(verdicts, "expected_order", lambda method: 3)
    status, _, err = call(capsys, *command)
    assert status == 1
    assert re.search(r"order 2\.\d\d, but 3 is expected", err)
    assert call(capsys, *command[:-1])[0] == 0
    assert (tmp_path / "decay-study" / "study.csv").exists()


@untraced()
def test_a_reference_gives_the_errors_of_the_exact_solution(study):
    vary = {"parameters.rate": [1, 2]}
    exact = study({"method.sweeps": 3}, STEPS, vary=vary)
    referred = study({"method.sweeps": 3, "exact": None}, STEPS, vary=vary)
    assert column(referred, "error") == pytest.approx(column(exact, "error"), rel=1e-4)
    assert sum("reference run" in note for note in referred.notes) == 2


def test_a_reference_is_refined_where_max_dt_limits_the_steps(study):
    changes = {"time.dt": None, "time.max_dt": 0.25, "time.cfl.u": 100, "parameters.rate": 4}
    vary = {"method.integrator": ["ark324"]}
    exact, referred = study(changes, vary=vary), study({**changes, "exact": None}, vary=vary)
    [own_error] = re.findall(r"within (\S+) of a coarser", str(referred))
    assert abs(column(referred, "error")[0] - column(exact, "error")[0]) < float(own_error)


def test_without_a_reference_there_is_no_error_and_no_pass(study):
    """The solution blows up at t = 1/2, which a few large steps do not notice."""
    found = study({"parameters.rate": -2, "method.sweeps": 1, "exact": None}, [1, 0.5])
    assert column(found, "error") == [None, None]
    assert "reference runs did not converge" in str(found)
    assert found.failures


def test_a_wrong_exact_solution_does_not_pass(study):
    found = study({"method.sweeps": 3, "exact.u": "1/(1 + rate*t) + 0.01"})
    assert "no order" in found.failures[0]
    assert "check [exact]" in str(found)


@pytest.mark.parametrize(
    ("changes", "floor"),
    [
        ({"method.residual": 1e-15, "parameters.rate": 0.2}, "round-off"),
        ({"method.residual": 1e-14, "exact.u": "1/(1 + rate*t) + 1e-10"}, "grid"),
    ],
)
def test_points_at_a_floor_give_no_order(study, changes, floor):
    found = study(changes, [1, 0.5, 0.25, 0.02, 0.01])
    assert (found.rows[-1]["status"], found.rows[-1]["order"]) == (f"{floor} floor", None)
    assert not found.failures


def test_a_diverged_point_is_marked_and_the_rest_go_on(study, tmp_path, panels):
    changes = {"parameters.rate": 100, "method.sweeps": 2}
    found = study(changes, [0.1, 0.002, 0.001], out=tmp_path)
    assert column(found, "status") == ["diverged", "ok", "ok"]
    assert "step" in found.rows[0]["message"]
    assert not found.failures
    assert panels == ["Convergence", "Error against time", "Error against evaluations"]
    assert "no run reached the end" in study(changes, [0.1], out=tmp_path).failures[0]


def test_grids_are_compared_with_a_finer_one(study, tmp_path, panels):
    """Six points take sin(5x) for -sin(x), which decays more slowly."""
    changes = {"parameters.rate": 0, "initial.u": "sin(5*x)", "exact": None, "time.dt": 0.01}
    found = study(changes, vary={"domain.shape": [6, 16]}, out=tmp_path)
    assert found.rows[0]["error"] == pytest.approx(math.exp(-1), rel=1e-6)
    assert found.rows[1]["error"] < 1e-9
    assert column(found, "domain.shape") == [[6], [16]]


@untraced()
def test_tolerances(study):
    found = study({"exact": None}, vary={"time.tolerance": [1e-3, 1e-7]})
    exact = study(vary={"time.tolerance": [1e-3, 1e-7]})
    assert column(found, "dt") == [None, None]
    assert column(found, "error") == pytest.approx(column(exact, "error"), rel=0.1, abs=1e-12)
    assert column(study({"time.tolerance": 1e-3}, [0.5]), "steps") == [2]


@pytest.mark.parametrize("boundary", ["periodic", "neumann", "dirichlet"])
@pytest.mark.parametrize("points", [6, 7])
def test_refining_keeps_every_mode(boundary, points):
    def sample(n):
        x = (np.arange(n) + (boundary != "periodic") / 2) / n
        line = {
            "periodic": sum(np.cos(2 * np.pi * k * x) for k in range(points // 2 + 1)),
            "neumann": sum(np.cos(np.pi * k * x) for k in range(points)),
            "dirichlet": sum(np.sin(np.pi * k * x) for k in range(points + 1)),
        }[boundary]
        return np.outer(line, line) * (1 + 2j)

    np.testing.assert_allclose(refined(sample(points), (11, 11), boundary), sample(11), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": []}, "no values"),
        ({"dt": [0.1, "0.1"]}, "asked for twice"),
        ({"dt": [0.1], "vary": {"time.dt": [0.2]}}, "given twice"),
        ({"dt": [0.1], "vary": {"time.tolerance": [1e-3]}}, "either the step size"),
        ({"vary": ["method.sweeps"]}, "must map keys"),
        ({"vary": {"method": [1]}}, "is a table"),
        ({"vary": {"method.nodes": [2], "Method.Nodes": [3]}}, "varied twice"),
        ({"vary": {"method.nodes": range(400), "time.end": range(400)}}, "160,000 combinations"),
        ({"vary": {"parallel.time": [1, 2]}}, "mpiexec -n 2"),
        ({"vary": {"method.implicit": ["LUX"]}}, "in the run with cpu, method.implicit=LUX"),
        ({"devices": ["tpu"]}, "devices cannot be 'tpu'"),
        ({"devices": []}, "devices is empty"),
        ({"out": __file__}, "cannot write to the folder"),
    ],
)
def test_bad_input(study, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        study(**options)


@on_ranks(2)
def test_layouts(comm, path, tmp_path):
    case = pintcomm.Case.load(path).replace({"method.residual": 1e-13})
    with blank_pictures():
        found = pintcomm.study(case, vary={"parallel.time": [1, 2]}, comm=comm, out=tmp_path)
    one, two = found.rows
    assert comm.allgather(found) == [found, found]
    assert "No GPU was found" in str(found)
    assert (one["ranks"], two["ranks"]) == (1, 2)
    assert two["error"] == pytest.approx(one["error"], abs=1e-11)
    assert two["parallel_speedup"] == one["seconds"] / two["seconds"]

    changes = {"domain.bounds": [0, "2*pi"], "domain.shape": [7, 4], "initial.u": "1 + sin(x)/2"}
    case = case.replace({**changes, "exact": None, "method.sweeps": 2})
    with contextlib.chdir(tmp_path):
        found = pintcomm.study(case, vary={"parallel.space": [1, 2]}, comm=comm)
    comm.Barrier()
    assert found.rows[1]["error"] == pytest.approx(found.rows[0]["error"], rel=1e-9)
    assert not list(tmp_path.glob(".*"))


@on_ranks(1, gpu=True)
def test_the_gpu_agrees_and_a_difference_is_caught(comm, path, tmp_path):
    case = pintcomm.Case.load(path).replace({"method.sweeps": 3, "time.end": 0.4})
    with blank_pictures():
        found = pintcomm.study(case, dt=STEPS[:2], comm=comm, out=tmp_path)
    assert column(found, "device") == ["cpu", "cpu", "gpu", "gpu"]
    assert max(column(found, "gpu_cpu_difference")[2:]) < 1e-12
    assert found.rows[3]["gpu_speedup"] == found.rows[1]["seconds"] / found.rows[3]["seconds"]
    assert not found.failures

    for rate, missed in ((1 + 1e-9, "differs from the CPU by 2.9e-10"), (1e9, "only this device")):

        def run(listener, case, device, *options, rate=rate):
            changes = {} if device == pintcomm.cpu_device else {"parameters.rate": rate}
            return observed_run(listener, case.replace(changes), device, *options)

        with mock.patch.object(runner, "observed_run", run):
            assert missed in pintcomm.study(case, dt=[0.1], comm=comm).failures[-1]


@pytest.mark.gpu
def test_the_playground(tmp_path):
    """The stand-in would be slow on so many steps, so with no GPU it runs on the CPU alone."""
    gpu = has_real_gpu()
    done = run_python(
        ROOT / "playgrounds" / "gpu_versus_cpu.py", gpu=gpu, cwd=tmp_path, env=UNMEASURED
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("Largest GPU-CPU difference" if gpu else "No GPU was found") in done.stdout
    assert (tmp_path / "gpu-versus-cpu" / "study.png").exists()


def test_moving_walls_lower_the_order_to_expect():
    case = heat_wave({"domain.shape": 16, "time.end": 0.2, "method.residual": 1e-13})
    found = pintcomm.study(case, [0.1, 0.05], "cpu", {"method.nodes": [4]})
    assert (found.rows[-1]["expected_order"], found.failures) == (5, [])
    assert found.rows[-1]["order"] < 6, "which is well under the 7 of four nodes"
    assert "Wall values that depend on t" in str(found)


def test_grids_with_a_chebyshev_axis_are_compared_through_their_series():
    def field(nx, ny):
        x, y = np.arange(nx) * 2 * np.pi / nx, np.polynomial.chebyshev.chebpts1(ny)
        return np.sin(x)[:, None] * y**4 + y**3

    finer = refined(field(4, 5), (7, 9), ("periodic", "chebyshev"))
    np.testing.assert_allclose(finer, field(7, 9), atol=1e-14)
