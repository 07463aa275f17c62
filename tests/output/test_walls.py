"""Results with a Chebyshev axis: files, resuming, starts and pictures, on a closed form.

Never write data/version2/walls.h5 anew. It ran data/walls.toml to t = 0.1, and was then resumed on
two ranks across space, and killed at t = 0.225 on its way to 0.3.
"""

import shutil
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import xarray
from numpy.polynomial import chebyshev

import pintcomm
from pintcomm.output.plots import View, choose_view, figure_of
from pintcomm.output.plots.fields import Drawing
from tests.cli.test_main import call
from tests.equations.harness import make_case
from tests.equations.oracle import assert_close
from tests.output.scripted import Killed, kill_at
from tests.output.test_plots import images
from tests.support.cases import alone
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.usefixtures("no_picture")
DATA = Path(__file__).parent / "data"
CASE = pintcomm.Case.load(DATA / "walls.toml")
KEPT = DATA / "version2/walls.h5"


def gauss_points(count):
    return (1 + chebyshev.chebpts1(count)) / 2


def patch(t):
    return np.exp(-0.1 * (np.pi**2 + 1) * t)


def temperature(t, x, y):
    return y + patch(t) * np.sin(np.pi * y) * np.cos(x[:, None])


def assert_right(result, end):
    x, y = result.x, result.y
    assert_close(y, gauss_points(15))
    np.testing.assert_allclose(result.t, np.arange(round(10 * end) + 1) / 10)
    assert_close(result.diagnostics["heat"], 1 / 3, 1e-9)
    for index, t in enumerate(result.t):
        shear = np.exp(-0.1 * np.pi**2 * t) * np.sin(np.pi * y)
        assert_close(result["T", index], temperature(t, x, y), 1e-9)
        assert_close(result.diagnostics["layers"][index], shear, 1e-9)
        assert_close(result.diagnostics["flux"][index], 1 + np.pi * patch(t) * np.cos(x), 1e-9)
        if "p" in result.fields:
            assert_close(result["u.x", index, 2], shear, 1e-9)
            assert_close(result["p", index, 1], y - 0.5, 1e-9)


def copy_of_kept(folder):
    return shutil.copytree(KEPT.parent, folder / "copy") / KEPT.name


def test_a_kept_file_opens_and_resumes(tmp_path):
    path = copy_of_kept(tmp_path)
    killed = pintcomm.load(path)
    assert_right(killed, 0.2)
    assert_close(
        killed["T", 2, 1::2, 12:3:-2], temperature(0.2, killed.x, killed.y)[1::2, 12:3:-2], 1e-9
    )
    result = pintcomm.run(CASE.replace({"time.end": 0.3}), "cpu", out=path, resume=True)
    assert result.summary.steps == 4
    assert_right(result, 0.3)
    with xarray.open_dataset(path, engine="h5netcdf") as data:
        assert_close(data["T"].y, gauss_points(15))
    with xarray.open_dataset(path, engine="h5netcdf", group="diagnostics") as data:
        assert (data.flux.dims, data.layers.dims) == (("snapshot_t", "x"), ("snapshot_t", "y"))


def test_changed_walls_are_refused(tmp_path):
    with pytest.raises(pintcomm.InputError, match=r"another case: walls\.T was"):
        pintcomm.run(CASE.replace({"walls.T.high": 2}), out=copy_of_kept(tmp_path), resume=True)


def test_a_piece_of_another_shape_is_found(tmp_path):
    path = copy_of_kept(tmp_path)
    first, second = sorted(path.parent.glob("walls.h5.parts/checkpoints/*.h5"))
    shutil.copy(first, second)
    with pytest.raises(pintcomm.InputError, match=r"rows7-15\.h5 is damaged"):
        pintcomm.run(CASE.replace({"time.end": 0.3}), out=path, resume=True)


@on_ranks(2)
def test_a_run_moves_between_layouts(comm, tmp_path):
    case = CASE.replace({"output.fields": ["T"], "output.checkpoint_seconds": 0})
    split, path = case.replace({"parallel.space": 2}), tmp_path / "a.h5"
    with (
        mock.patch("pintcomm.simulation.job.Job._draw"),
        mock.patch("pintcomm.output.recording.merge.SLAB_BYTES", 100),
    ):
        pintcomm.run(split.replace({"time.end": 0.1}), "cpu", comm, path)
        if comm.rank == 0:
            with pytest.raises(Killed):
                alone(case, out=path, resume=True, callback=kill_at(7))
        comm.Barrier()
        result = pintcomm.run(split, "cpu", comm, path, resume=True)
    assert result.summary.steps == 2
    assert_right(result, 0.2)


@pytest.mark.parametrize(
    ("boundary", "version"),
    [(["neumann"] * 2, 1), (["periodic", "neumann"], 2), (["chebyshev"], 2)],
)
def test_the_first_reader_is_kept_from_what_it_would_misread(tmp_path, boundary, version):
    case = make_case("-u", (4,) * len(boundary), boundary, time={"end": 1e-3, "dt": 1e-3})
    pintcomm.run(case, "cpu", out=tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["format_version"] == version


def started(source, shape=(5, 15), **changes):
    changes |= {"initial.T": source, "domain.shape": shape, "time.end": 0.025, "method.sweeps": 1}
    return pintcomm.run(CASE.replace(changes), "cpu")


@pytest.mark.parametrize("shape", [(8, 22), (4, 14)])
def test_a_start_from_a_result_of_another_size(shape):
    result = started({"file": KEPT}, shape)
    assert_close(result["T", 0], temperature(0.2, result.x, result.y), 1e-9)


@on_ranks(2)
def test_a_start_and_a_coefficient_from_an_array(comm, tmp_path):
    x, y = np.arange(4) * np.pi / 2, gauss_points(20)
    if comm.rank == 0:
        np.save(tmp_path / "T.npy", temperature(0, x, y))
    comm.Barrier()
    file = {"file": tmp_path / "T.npy"}
    changes = {"definitions.c": file, "diagnostics.product": "c*T", "parallel.space": 2}
    result = started(file, **changes)
    assert_close(result["product", 0], temperature(0, result.x, result.y) ** 2, 1e-10)


@pytest.mark.parametrize(
    ("y", "named"),
    [
        (np.linspace(0, 1, 15), "evenly spaced points"),
        ((1 + chebyshev.chebpts2(33)) / 2, "the Gauss-Lobatto points"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is projected onto")
def test_an_array_on_other_points_is_noticed(tmp_path, y, named):
    np.save(tmp_path / "T.npy", temperature(0, np.arange(5) * 0.4 * np.pi, y))
    with pytest.warns(UserWarning, match=rf"y it seems to lie on {named}.* 0\.5\)/n\)\)/2"):
        started({"file": tmp_path / "T.npy"})


def test_a_result_on_another_kind_of_axis_is_refused():
    case = make_case("-u", (5, 15), "neumann", bounds=CASE.domain.bounds)
    case = case.replace({"initial.u": {"file": KEPT, "field": "T"}})
    with pytest.raises(pintcomm.InputError, match="another domain: periodic x chebyshev on"):
        pintcomm.run(case, "cpu")


def test_an_image_is_to_scale_and_puts_each_value_in_its_place():
    result = pintcomm.load(KEPT)
    figure = figure_of(result, "state")
    image = images(figure)["T"]
    *_, bottom, top = image.get_extent()
    assert (bottom, top, image.axes.get_aspect()) == pytest.approx((0, 1, 1))
    heights = (np.arange(512) + 0.5) / 512
    assert_close(image.get_array(), temperature(0.2, result.x, heights).T, 0.01)
    assert len({axes.get_subplotspec().rowspan for axes in figure.axes}) == 3, "one below another"
    [arrows] = images(figure)["|u|"].axes.collections
    assert_close(arrows.U, np.exp(-0.02 * np.pi**2) * np.sin(np.pi * arrows.Y), 0.02)


def test_profiles_and_values_on_a_wall_are_curves():
    result = pintcomm.load(KEPT)
    layers, flux, *_ = figure_of(result, "profiles", View(snapshot=0)).axes
    assert (layers.get_xlabel(), layers.get_xlim(), flux.get_xlabel()) == ("y", (0, 1), "x")
    assert_close(layers.lines[0].get_xydata().T, [result.y, np.sin(np.pi * result.y)], 1e-9)
    assert_close(flux.lines[0].get_xydata().T, [result.x, 1 + np.pi * np.cos(result.x)], 1e-9)


def still(start, boundary, points=16, **tables):
    steps = {"time": {"end": 8, "dt": 1}, "output": {"every": 1}, "method": {"sweeps": 1}}
    case = make_case(
        "0", (4, 5, points)[-len(boundary) :], boundary, initial={"u": start}, **steps, **tables
    )
    return pintcomm.run(case, "cpu")


def test_a_line_lies_at_the_points_and_its_history_is_even():
    result = still("x", ["chebyshev"])
    line, history, _ = figure_of(result, "state").axes
    assert line.get_xlim() == (0, 2)
    assert_close(line.lines[0].get_xydata().T, [2 * gauss_points(16)] * 2)
    assert_close(history.collections[0].get_array()[-1], (np.arange(512) + 0.5) / 256, 2e-3)


def test_a_volume_is_cut_and_a_wall_is_an_image():
    boundary = ["periodic", "periodic", "chebyshev"]
    result = still("z*cos(pi*x)", boundary, diagnostics={"top": "high(u)"})
    drawn = images(Drawing(result, choose_view(result, planes=["x=0", "z=1"]), [0]).show(0))
    assert list(drawn) == ["u at x = 0", "u at z = 1.01", "top"]
    assert_close(drawn["u at x = 0"].get_array()[:, 0], 1 + (np.arange(512) + 0.5) / 204.8, 2e-3)
    assert_close(drawn["top"].get_array()[0], 3.5 * np.cos(np.pi * result.x))


def test_the_command_reports_the_walls(tmp_path, capsys):
    changes = ["--set", "time.end=0.025", "--set", "walls.T.high=dy(T) + T = 2 - pi*cos(x)"]
    status, out, _ = call(
        capsys, "run", str(DATA / "walls.toml"), "--out", str(tmp_path / "a.h5"), *changes
    )
    assert status == 0
    assert "5 x 15 points (periodic x chebyshev)" in out
    assert "low wall   u.x = 0, u.y = 0, T = 0\n  high wall  u.x = 0, u.y = 0, " in out
    assert "dy(T)" in out


def test_thin_layers_at_the_walls_do_not_set_the_colours():
    result = still("(2*y - 1)/3 + 9*((2*y - 1)/3)**47", ["periodic", "chebyshev"], points=48)
    image = images(figure_of(result, "state"))["u"]
    assert image.get_clim() == pytest.approx((-0.97, 0.97), abs=0.02)
    assert image.colorbar.extend == "both"
