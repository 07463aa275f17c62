"""Vectors, profiles and `output.fields` in results, on a flow with a closed form.

Never write data/version2 anew. finished.h5 ran data/flow.toml to t = 0.1. killed.h5 did the same
with output.fields = ["p"], and was then resumed and killed at t = 0.15.
"""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import xarray

import pintcomm
from pintcomm.equations.measuring.moment import Moment
from pintcomm.output.plots import View, choose_pictures, choose_view, figure_of
from pintcomm.space.lines.compiling import include_options
from tests.equations.harness import make_case
from tests.output.scripted import Killed, kill_at
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.usefixtures("no_picture")
DATA = Path(__file__).parent / "data"
FLOW = pintcomm.Case.load(DATA / "flow.toml")
NEEDS_MATHDX = pytest.mark.skipif(include_options() is None, reason="needs nvidia-mathdx")
X, Y = np.ix_(np.arange(9) * 2 * np.pi / 9, np.arange(8) * np.pi / 4)


def velocity(t, x=X, y=Y):
    size = np.exp(-0.2 * t)
    return np.array([1 + size * np.sin(x - t) * np.cos(y), -size * np.cos(x - t) * np.sin(y)])


def pressure(t):
    return np.exp(-0.4 * t) * (np.cos(2 * (X - t)) + np.cos(2 * Y)) / 4


def force(t):
    return -np.exp(-0.4 * t) / 2 * np.array(np.broadcast_arrays(np.sin(2 * (X - t)), np.sin(2 * Y)))


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def assert_right(result, fields=("u", "p"), end=0.2):
    t, diagnostics = np.arange(round(10 * end) + 1) / 10, result.diagnostics
    assert_close(result.t, t)
    assert result.fields == fields
    truths = {"u": velocity, "u.y": lambda t: velocity(t)[1], "p": pressure}
    for name in fields:
        assert_close(result[name], list(map(truths[name], t)))
    assert set(diagnostics) == {"t", "k", "drift", "probe", "force", "stress", "power"}
    assert_close(diagnostics["force"], list(map(force, t)))
    assert_close(diagnostics["stress"], [(velocity(s)[1] ** 2).mean(axis=0) for s in t])
    assert_close(diagnostics["power"][:, :2], [[0.5, np.exp(-0.4 * s) / 4] for s in t])
    assert_close(diagnostics["drift"], [[1, 0]] * len(diagnostics["t"]))
    assert_close(diagnostics["probe"], velocity(diagnostics["t"], 1, 2)[1])
    assert list(result.numbers) == ["drift.x", "drift.y", "probe"]


@pytest.fixture(scope="module")
def in_memory():
    steps = []
    return pintcomm.run(FLOW, "cpu", callback=steps.append), steps


def copy_of(name, tmp_path):
    return shutil.copytree(DATA / "version2", tmp_path / "copy") / f"{name}.h5"


def test_in_memory_and_in_a_callback(in_memory):
    result, steps = in_memory
    assert_right(result)
    assert result.components == ("u.x", "u.y", "p")
    for step in steps:
        assert_close(step["u"], velocity(step.t))
        assert_close(step["u.y"], velocity(step.t)[1])
        assert_close(step["p"], pressure(step.t))
        assert_close(step.diagnostics["drift"], [1, step.diagnostics["drift.y"]])


@pytest.mark.parametrize(
    "index", [(-1,), (0, 1), (slice(None), slice(None, None, -1), 2, slice(3))]
)
def test_parts_of_a_vector(index):
    whole = np.array([velocity(0), velocity(0.1)])
    assert_close(pintcomm.load(DATA / "version2/finished.h5")["u", *index], whole[index])


def test_a_component_is_the_same_before_and_after_its_vector_is_read():
    result = pintcomm.load(DATA / "version2/finished.h5")
    first = result["u.y", :]
    np.testing.assert_array_equal(result["u"][:, 1], first)
    np.testing.assert_array_equal(result["u.y"], first)
    assert_close(result.diagnostics["force.x"][1], force(0.1)[0])


@pytest.mark.parametrize(("name", "fields"), [("finished", None), ("killed", ["p"])])
def test_version_2_opens_and_resumes(tmp_path, name, fields):
    path, kept = copy_of(name, tmp_path), tuple(fields or "up")
    assert_right(pintcomm.load(path), kept, end=0.1)
    result = pintcomm.run(FLOW.replace({"output.fields": fields}), "cpu", out=path, resume=True)
    assert result.summary.steps <= 4
    assert_right(result, kept)
    with xarray.open_dataset(path, engine="h5netcdf", group="diagnostics") as data:
        assert data.force.dims == ("snapshot_t", "component", "x", "y")
        assert data.stress.dims == ("snapshot_t", "y")


def test_xarray_names_the_components():
    with xarray.open_dataset(DATA / "version2/finished.h5", engine="h5netcdf") as data:
        assert_close(data.u.sel(component="y").isel(t=-1), velocity(0.1)[1])


@pytest.mark.parametrize("fields", [(), ("u.y",)])
def test_a_run_that_leaves_fields_out_is_resumed_and_extended(tmp_path, fields):
    case = FLOW.replace({"output.fields": list(fields), "output.checkpoint_seconds": 0})
    short, path = case.replace({"time.end": 0.1}), tmp_path / "a.h5"
    with pytest.raises(Killed):
        pintcomm.run(short, "cpu", out=path, callback=kill_at(3))
    short = short.replace({"output.checkpoint_seconds": 300})
    assert pintcomm.run(short, "cpu", out=path, resume=True).summary.steps == 2
    with pytest.warns(UserWarning, match="output.fields stays"):
        result = pintcomm.run(FLOW, "cpu", out=path, resume=True)
    assert result.summary.steps == 4
    assert_right(result, fields)
    with pytest.raises(KeyError, match=r"output\.fields"):
        result["u"]


def test_a_field_that_is_not_kept_is_not_transformed(monkeypatch):
    asked, values = [], Moment.values
    monkeypatch.setattr(Moment, "values", lambda self, x: asked.append(str(x)) or values(self, x))
    pintcomm.run(FLOW.replace({"output.fields": ["u.x"], "diagnostics": None}), "cpu")
    assert asked == ["u.x"] * 3


def test_a_name_that_is_no_field_is_refused():
    with pytest.raises(pintcomm.InputError, match=r"output\.fields: .* no field 'u\.z'"):
        pintcomm.run(FLOW.replace({"output.fields": ["u.z"]}), "cpu")


@pytest.mark.parametrize(("name", "t"), [("finished", 0.1), ("killed", 0.125)])
def test_a_run_starts_from_a_vector_in_a_snapshot_or_a_checkpoint(name, t):
    start = {"file": DATA / f"version2/{name}.h5"}
    result = pintcomm.run(FLOW.replace({"initial.u": start, "time.end": 0.025}), "cpu")
    assert_close(result["u", 0], velocity(t))


def test_a_start_takes_kept_and_left_out_fields_from_one_time(tmp_path):
    def stop(step):
        if step.index == 3:
            raise ArithmeticError

    source = FLOW.replace({"output.fields": ["u.x"], "output.every": 0.2})
    with pytest.raises(ArithmeticError):
        pintcomm.run(source, "cpu", out=tmp_path / "a.h5", callback=stop)
    start = {"initial.u": {"file": tmp_path / "a.h5"}, "time.end": 0.025}
    assert_close(pintcomm.run(FLOW.replace(start), "cpu")["u", 0], velocity(0.075))


def test_a_start_from_a_snapshot_that_lacks_the_field_is_refused():
    start = {"file": DATA / "version2/killed.h5", "field": "u.x", "snapshot": 0}
    with pytest.raises(pintcomm.InputError, match=r"output\.fields left that out"):
        pintcomm.run(FLOW.replace({"initial.u": [start, 0]}), "cpu")


@on_ranks(2)
@pytest.mark.parametrize("across", ["space", "time"])
def test_on_ranks(comm, tmp_path, across):
    case = FLOW.replace({f"parallel.{across}": 2, "output.fields": ["u.y", "p"]})
    pintcomm.run(case.replace({"time.end": 0.1}), "cpu", comm, tmp_path / "a.h5")
    assert_right(pintcomm.run(case, "cpu", comm, tmp_path / "a.h5", resume=True), ("u.y", "p"))


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("path", ["library", pytest.param("tuned", marks=NEEDS_MATHDX)])
def test_the_gpu_reports_what_the_cpu_does(comm, path):
    changes = {"domain.shape": [16, 24], "time.end": 0.025, "method": {"nodes": 1, "sweeps": 1}}
    changes |= {"diagnostics.least": "min(p*u.x)", "diagnostics.speed": "sqrt(dot(u, u))"}
    case, steps = FLOW.replace(changes), []
    with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS=path):
        result = pintcomm.run(case, "gpu", comm, callback=steps.append)
    expected = pintcomm.run(case, "cpu", comm)
    for name in expected.fields:
        assert_close(result[name], expected[name])
        assert_close(steps[-1][name].get(), expected[name, -1])
    for name, values in expected.diagnostics.items():
        assert_close(result.diagnostics[name], values)


@pytest.mark.parametrize(
    ("changes", "version"),
    [
        ({"diagnostics.a": "spectrum(u)/2"}, 1),
        ({"diagnostics.a": "mean(grad(u))"}, 2),
        ({"diagnostics.a": "grad(u)"}, 2),
        ({"diagnostics.a": "profile(u)"}, 2),
        ({"output.fields": []}, 2),
    ],
)
def test_only_a_file_that_needs_it_has_version_2(tmp_path, changes, version):
    case = make_case("-u", (4,), time={"end": 0.1, "dt": 0.1}).replace(changes)
    pintcomm.run(case, "cpu", out=tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as new, h5py.File(DATA / "version1/finished.h5") as old:
        assert new.attrs["format_version"] == version
        if version == 1:
            assert keys_in(new, "summary") == keys_in(old, "summary")
            assert keys_in(new, "case") <= keys_in(old, "case") | {"diagnostics.a", "time.max_dt"}


def keys_in(file, attribute):
    tables = json.loads(file.attrs[attribute])
    inner = [name for name in tables if attribute == "case" and name != "name"]
    return {*tables, *(f"{name}.{key}" for name in inner for key in tables[name])}


def test_a_vector_is_drawn_as_its_length_with_arrows_or_by_component(in_memory):
    result, u = in_memory[0], velocity(0.2)
    drawn = {axes.get_title(): axes for axes in figure_of(result, "state").axes}
    assert list(drawn) == ["|u|", "p", "|force|"]
    assert_close(drawn["|u|"].images[0].get_array(), np.hypot(*u).T)
    [arrows] = drawn["|u|"].collections
    assert_close([arrows.U, arrows.V], velocity(0.2, arrows.X, arrows.Y))
    [axes] = figure_of(result, "state", choose_view(result, ["u.y"])).axes
    assert_close(axes.images[0].get_array(), u[1].T)


def test_profiles_and_vectors_of_numbers_are_drawn(in_memory):
    result = in_memory[0]
    [axes] = figure_of(result, "profiles", View(snapshot=0)).axes
    assert_close(axes.lines[0].get_data(), [Y[0], np.sin(Y[0]) ** 2 / 2])
    drift, probe = figure_of(result, "diagnostics").axes
    assert [line.get_label() for line in drift.lines] == ["x", "y"]
    assert_close(probe.lines[0].get_ydata(), velocity(result.diagnostics["t"], 1, 2)[1])


def test_a_dealiased_spectrum_is_shown_over_its_kept_range():
    changes = {"initial": {"u": "sin(x) + 1e-3*sin(2*x)"}, "diagnostics": {"s": "spectrum(u)"}}
    case = make_case("-u", (24,), dealias=True, bounds=[0, "2*pi"], **changes)
    axes, _ = figure_of(pintcomm.run(case, "cpu"), "spectra").axes
    assert axes.get_xlim()[1] < 9
    assert 1e-11 < axes.get_ylim()[0] < 1e-7 < 0.5 < axes.get_ylim()[1] < 10


def test_a_spectrum_that_is_drawn_without_its_sign_says_so():
    changes = {"initial": {"u": "sin(x)"}, "diagnostics": {"s": "spectrum(u) - spectrum(2*u)"}}
    case = make_case("-u", (4,), bounds=[0, "2*pi"], **changes)
    axes, _ = figure_of(pintcomm.run(case, "cpu"), "spectra").axes
    assert axes.get_ylabel() == "|s|"


@pytest.mark.parametrize(
    ("diagnostics", "labels"),
    [({}, ["step size", "sweeps"]), ({"m": "max(u)", "s": "spectrum(u)"}, ["m", "s", "t"])],
)
def test_a_result_without_fields_is_drawn_by_what_it_has(diagnostics, labels):
    case = make_case("-u", (4,), diagnostics=diagnostics, output={"fields": []})
    result = pintcomm.run(case, "cpu")
    assert [axes.get_ylabel() for axes in figure_of(result, "state").axes] == labels
    with pytest.raises(pintcomm.InputError, match="keeps no fields"):
        choose_pictures(result, "animation", View(), Path("a.h5"), None)
