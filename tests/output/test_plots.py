import numpy as np
import pytest
from PIL import Image

import pintcomm
from pintcomm.cli import main
from pintcomm.output.plots import View, choose_view, figure_of
from pintcomm.output.plots.fields import Drawing
from tests.output.scripted import axes_of, exact, killed_run, run, scripted, scripted_case


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    shapes = {1: (9,), 2: (7, 5), 3: (4, 5, 6)}
    every = {1: 0.125, 2: 0.5, 3: 0.5}
    return {
        axes: run(scripted_case(shape, output__every=every[axes]), out=folder / f"d{axes}.h5")
        for axes, shape in shapes.items()
    }


def images(figure):
    return {axes.get_title(): axes.images[0] for axes in figure.axes if axes.images}


def plot(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["plot", *map(str, arguments)])
    return ended.value.code


def test_a_line_shows_each_part_of_a_complex_field_and_its_history(results):
    line, history, _ = figure_of(results[1], "state", View(("w",), snapshot=4)).axes
    w = exact("w", 0.5, (9,))
    drawn = {curve.get_label(): curve.get_ydata() for curve in line.lines}
    for label, values in {"|w|": abs(w), "Re w": w.real, "Im w": w.imag}.items():
        np.testing.assert_allclose(drawn[label], values)
    np.testing.assert_allclose(history.collections[0].get_array(), abs(results[1]["w"]))


def test_an_image_has_x_across_and_y_up(results):
    drawn = images(figure_of(results[2], "state"))
    assert list(drawn) == ["u", "|w|", "arg w", "twice"]
    np.testing.assert_allclose(drawn["u"].get_array(), exact("u", 1, (7, 5)).T)
    np.testing.assert_allclose(drawn["arg w"].get_array(), np.angle(exact("w", 1, (7, 5))).T)
    assert drawn["u"].origin == "lower"
    np.testing.assert_allclose(drawn["u"].get_extent(), np.pi * np.array([-1, 13, -1.4, 12.6]) / 7)


def test_a_volume_is_cut_at_its_middles_or_where_asked(results):
    u = exact("u", 0.5, (4, 5, 6))
    middles = images(figure_of(results[3], "state", choose_view(results[3], ["u"], time=0.4)))
    assert list(middles) == ["u at z = 3.14", "u at y = 2.51", "u at x = 3.14"]
    for image, cut in zip(middles.values(), [u[:, :, 3], u[:, 2], u[2]], strict=True):
        np.testing.assert_allclose(image.get_array(), cut.T)
    view = choose_view(results[3], ["u"], snapshot=1, planes=["Y = 1.2"])
    (image,) = images(figure_of(results[3], "state", view)).values()
    np.testing.assert_allclose(image.get_array(), u[:, 1].T)


def test_frames_share_one_scale(results):
    drawing, reach = Drawing(results[2], View(("u",)), [0, 2]), abs(exact("u", 0, (7, 5))).max()
    assert images(drawing.show(2))["u"].get_clim() == pytest.approx((-reach, reach))


@pytest.mark.parametrize(
    ("value", "limits"), [(0, (-1, 1)), (2, (1.998, 2.002)), (np.nan, (-1, 1))]
)
def test_a_flat_or_missing_field_gets_a_scale(value, limits):
    result = run(scripted_case())
    result["u"][...] = value
    assert images(figure_of(result, "state"))["u"].get_clim() == pytest.approx(limits)


def test_curves_hold_the_recorded_values(results):
    result, t = results[2], np.arange(17) / 16
    decay, turn = figure_of(result, "diagnostics").axes
    np.testing.assert_allclose(decay.lines[0].get_xydata().T, [t, np.exp(-t)])
    np.testing.assert_allclose(turn.lines[1].get_ydata(), np.exp(-t / 2) * np.sin(2 * t))
    spectra = figure_of(result, "spectra").axes[0].lines
    np.testing.assert_allclose(spectra[-1].get_ydata(), np.exp(-2.0 * np.arange(1, 6)))
    residuals = figure_of(result, "residuals").axes[0].lines
    np.testing.assert_allclose(residuals[-1].get_ydata()[:5], 10.0 ** -np.arange(1, 6))
    sizes, sweeps = figure_of(result, "steps").axes
    np.testing.assert_allclose(sizes.lines[0].get_xydata().T, [t, np.full(17, 1 / 16)])
    assert sweeps.lines[0].get_ydata()[1:].tolist() == result.steps["sweeps"].tolist()


def test_a_conserved_quantity_shows_its_drift():
    result = run(scripted_case())
    result.diagnostics["decay"][:] = 3 + 1e-10 * np.arange(17)
    (axes,) = figure_of(result, "diagnostics", View(("decay",))).axes
    assert (axes.get_ylabel(), axes.get_title("right")) == ("change in decay", "starts at 3")
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 1e-10 * np.arange(17), atol=1e-15)


def test_the_timeline_divides_computing_from_waiting(results):
    _, total = figure_of(results[2], "timeline").axes
    assert [bar.get_width() for bar in total.patches] == pytest.approx([16 * 6e-4, 16 * 3e-4])
    assert total.texts[0].get_text() == "33% waiting"


def test_the_command_writes_every_kind(results, tmp_path, capsys):
    assert plot(results[2].path, "--kind", "all", "--out", tmp_path / "all") == 0
    written = capsys.readouterr().out.split()
    assert sorted(written) == sorted(map(str, (tmp_path / "all").iterdir()))
    assert len(written) == 7
    with Image.open(tmp_path / "all" / "d2-animation.gif") as film:
        assert film.n_frames == 3
    assert plot(results[1].path, "--kind", "steps", "--out", tmp_path / "a.pdf") == 0
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("axes", "options", "named"),
    [
        (2, "--kind spectrum", "'spectra'"),
        (2, "--field v", "and no 'v'"),
        (2, "--field decay", "names no field"),
        (2, "--kind diagnostics --field u", "no diagnostic is a number"),
        (2, "--kind spectra --field u", "no diagnostic is a spectrum"),
        (2, "--snapshot 3", "has 3"),
        (2, "--snapshot 1 --time 1", "give one"),
        (2, "--time nan", "no snapshot near"),
        (2, "--slice z=0", "three dimensions"),
        (3, "--slice w=0", "takes x, y or z"),
        (3, "--slice z=7", "runs from 0 to 6.28"),
        (2, "--out a.txt", "must end in"),
        (2, "--out d1.h5/a.png", "cannot write"),
    ],
)
def test_what_cannot_be_drawn_is_named(results, monkeypatch, capsys, axes, options, named):
    monkeypatch.chdir(results[axes].path.parent)
    assert plot(results[axes].path, *options.split()) == 2
    assert named in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "named"),
    [("animation", "one snapshot"), ("steps", "no steps"), ("timeline", "timings")],
)
def test_a_killed_run_says_what_it_lacks(tmp_path, capsys, kind, named):
    killed_run(scripted_case(), tmp_path / "a.h5", 1)
    assert plot(tmp_path / "a.h5", "--kind", kind) == 2
    assert named in capsys.readouterr().err


def test_a_picture_that_fails_costs_only_a_warning(tmp_path):
    (tmp_path / "a.png").mkdir()
    with scripted(pictures=True), pytest.warns(UserWarning, match="could not draw"):
        result = pintcomm.run(scripted_case((3,)), out=tmp_path / "a.h5")
    np.testing.assert_array_equal(result.x, axes_of((3,))["x"])
