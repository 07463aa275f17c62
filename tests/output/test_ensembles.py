"""An ensemble's result: its file, starts from it, and its pictures."""

import functools
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import pintcomm
from pintcomm.errors import InputError
from pintcomm.output import plots
from pintcomm.output.format.parts import SNAPSHOTS, Parts, Piece, State
from pintcomm.output.recording import merge
from tests.support import cases
from tests.support.cases import alone, distance
from tests.support.ensembles import assert_same, burgers

DIAGNOSTICS = {
    "top": "max(u)",
    "flux": "mean(u**2*grad(u))",
    "slope": "grad(u)",
    "power": "spectrum(u)",
    "layers": "profile(u)",
}
CASE = burgers({"diagnostics": DIAGNOSTICS})
ONE_STEP = {"time.end": 0.05, "output.every": None}


@functools.cache
def in_memory():
    return alone(CASE)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ensemble") / "flow.h5"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merge, "SLAB_BYTES", 400)  # less than one member
        in_memory().save(path)
    return path


def test_members_follow_the_snapshots_in_memory_and_in_the_file(path):
    result, slope = pintcomm.load(path), in_memory()["slope"]
    assert (result.members, slope.shape) == (3, (3, 3, 2, 12, 10))
    assert np.array_equal(result["slope", 1, ::-2, 1, 3:], slope[1, ::-2, 1, 3:])
    assert np.array_equal(result["slope.y", :, 2], slope[:, 2, 1])
    assert_same(result, in_memory(), 0)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 3
        assert np.array_equal(file["diagnostics/slope"], slope)


def test_a_file_of_version_3_opens_and_resumes(tmp_path, monkeypatch):
    """Never write it anew. It holds u = sin(x) exp(-nu t) up to t = 0.2."""
    monkeypatch.setattr("pintcomm.simulation.job.draw_picture", lambda *_: None)
    path = shutil.copy(Path(__file__).parent / "data/version3/ensemble.h5", tmp_path)
    result = alone(pintcomm.load(path).case.replace({"time.end": 0.4}), out=path, resume=True)
    sizes = np.exp(-np.outer([0, 0.1, 0.2, 0.3, 0.4], [0.5, 1, 2]))
    assert distance(result["u"], sizes[..., None] * np.sin(result.x)) < 1e-14
    assert distance(result.diagnostics["energy"], sizes**2 / 2) < 1e-14


def test_xarray_sees_the_members_and_their_parameters(path):
    converted = in_memory().to_xarray()
    assert converted.slope.dims == ("t", "member", "component", "x", "y")
    assert converted.flux.dims == ("step", "member", "component")
    with xarray.open_dataset(path, engine="h5netcdf") as opened:
        for data in (converted, opened):
            assert data.u.dims == ("t", "member", "x", "y")
            assert (data.member.values.tolist(), float(data.u[0, 2].nu)) == ([0, 1, 2], 0.4)
    with xarray.open_dataset(path, engine="h5netcdf", group="diagnostics") as opened:
        assert (opened.top.dims, opened.power.dims[1:]) == (("step", "member"), ("member", "k"))


def test_a_snapshot_counts_once_every_member_has_every_row(tmp_path):
    parts, whole = Parts(tmp_path / "a.h5"), Piece(range(8), range(3))
    parts.create()
    pieces = [Piece(range(5), range(2)), Piece(range(8), range(2, 3)), Piece(range(5, 8), range(2))]
    for piece in pieces:
        assert not parts.states(SNAPSHOTS, whole)
        parts.piece(State(SNAPSHOTS, 0, 0.5, ()), piece).touch()
    assert {*parts.states(SNAPSHOTS, whole)[0].pieces} == {*pieces}
    parts.remove()
    assert not parts.folder.exists()


def test_other_members_cannot_resume_it(path):
    with pytest.raises(InputError, match=r"ensemble.nu was \[0.1, 0.2, 0.4\] and is now \[1.0, "):
        alone(CASE.replace({"ensemble.nu": "1..3"}), out=path, resume=True)


def test_a_member_can_be_saved_and_resumed_as_a_single_run(path, tmp_path, monkeypatch):
    monkeypatch.setattr("pintcomm.simulation.job.draw_picture", lambda *_: None)
    pintcomm.load(path).member(1).save(tmp_path / "one.h5")
    longer = CASE.member(1).replace({"time.end": 0.3})
    assert_same(alone(longer, out=tmp_path / "one.h5", resume=True), alone(longer))


def test_each_member_starts_from_its_own_values(path, tmp_path):
    last = in_memory()["u", -1]
    np.save(tmp_path / "last.npy", last)
    for start in ({"file": path}, {"file": tmp_path / "last.npy"}, in_memory(), last):
        case = burgers({"initial.u": start, "equations.u": "-nu*seed*u", **ONE_STEP})
        assert distance(alone(case)["u", 0], last) < 1e-14
        assert distance(alone(case.member(-1))["u", 0], last[-1]) < 1e-14
    picked = case.replace({"initial.u": {"file": path, "member": 1}, "domain.shape": [24, 20]})
    assert distance(alone(picked)["u", 0, :, ::2, ::2], last[1]) < 1e-14


@pytest.mark.parametrize(
    ("member", "words"),
    [({}, r"has 3 members, but the case has no \[ensemble\]"), ({"member": 3}, "none numbered 3")],
)
def test_a_start_must_say_which_member(path, member, words):
    with pytest.raises(InputError, match=words):
        alone(cases.bistable({"initial.u": {"file": path, **member}}))


def test_as_many_members_as_axes_can_be_told_from_a_vector():
    start = np.arange(2.0)[:, None, None] + np.zeros((4, 4))
    case = cases.case("-a*u", start, {"method.integrator": "rk222"}, (4, 4), ensemble={"a": [1, 2]})
    with pytest.warns(UserWarning, match="taken for a vector that all members share"):
        assert alone(case.replace(ONE_STEP))["u", 0].shape == (2, 2, 4, 4)
    assert (
        distance(alone(case.replace({"initial.u": start[:, None], **ONE_STEP}))["u", 0], start)
        < 1e-15
    )


def images_of(figure):
    return {axes.get_title(): axes.images[0].get_array().T for axes in figure.axes if axes.images}


def test_images_show_the_mean_and_the_spread(monkeypatch):
    monkeypatch.setattr(plots.statistics, "_VALUES_AT_A_TIME", 1)
    result = in_memory()
    images, u, slope = images_of(result.plot()), result["u", -1], result["slope", -1]
    assert distance(images["mean u"], u.mean(axis=0)) < 1e-14
    assert distance(images["spread of u"], u.std(axis=0)) < 1e-14
    assert distance(images["spread of slope"], np.sqrt(slope.var(axis=0).sum(axis=0))) < 1e-14
    assert distance(images_of(result.member(1).plot(field="u"))["u"], u[1]) == 0


def assert_band(axes, values):
    """The last line is the mean over the first axis, and the band reaches a deviation further."""
    mean, spread = values.mean(axis=0), values.std(axis=0)
    assert distance(axes.lines[-1].get_ydata(), mean) < 1e-14
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert np.isclose(heights, np.r_[mean - spread, mean + spread][:, None]).any(axis=1).all()


def test_curves_show_the_mean_within_a_band():
    result = in_memory()
    assert_band(result.plot("diagnostics", "top").axes[0], result.diagnostics["top"].T)
    assert_band(result.plot("profiles").axes[0], result["layers", -1])
    spectrum = result.plot("spectra").axes[0].lines[-1].get_ydata()
    assert distance(spectrum, result["power", -1].mean(axis=0)[1 : 1 + len(spectrum)]) < 1e-14
    line = alone(burgers({"domain.shape": [12], "domain.bounds": [0, "2*pi"], **ONE_STEP}))
    assert_band(line.plot().axes[0], line["u", -1])


def test_a_phase_is_masked_where_the_modulus_is_near_zero():
    start = "exp(3*cos(x) + 1j*y)"
    result = alone(cases.case("0", start, {"method.integrator": "rk222", **ONE_STEP}, (16, 8)))
    phase, u = images_of(result.plot())["arg u"], result["u", -1]
    assert 0 < phase.mask.sum() < phase.size / 2
    assert np.array_equal(phase.mask, abs(u) < 0.01 * np.exp(3))
    assert distance(phase.compressed(), np.angle(u)[~phase.mask]) == 0


@pytest.mark.parametrize(
    ("values", "words"), [([0, 1j], "u as an array of complex128"), ([0, 1], "gives a number")]
)
def test_a_member_whose_own_run_has_other_arrays_is_not_resumed(values, words, tmp_path):
    members = pintcomm.Case(
        equations={"u": "a*lap(u)"},
        initial={"u": "sin(x)"},
        diagnostics={"w": "a*u"},
        ensemble={"a": values},
        domain={"shape": [4], "bounds": (0, "2*pi")},
        time={"end": 0.1, "dt": 0.1},
        method={"integrator": "euler"},
    )
    alone(members).member(0).save(path := tmp_path / "one.h5")
    with pytest.raises(pintcomm.InputError, match=words):
        alone(members.member(0).replace({"time.end": 0.2}), out=path, resume=True)
    assert pintcomm.load(path).status == "finished"
