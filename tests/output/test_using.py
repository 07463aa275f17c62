"""What Python does with a run: stopping it, and saving, plotting and converting its result."""

import contextlib
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import pintcomm
from pintcomm import ConvergenceError, InputError
from pintcomm.output.recording import saving
from tests.simulation.test_steering import PARAREAL, RK, flow, heat
from tests.support.cases import alone, case, decay, distance
from tests.support.overhead import blank_pictures
from tests.support.ranks import on_ranks


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path):
    with contextlib.chdir(tmp_path), blank_pictures():
        yield


def stop_at(index):
    def callback(step):
        assert step.index <= index
        if step.index == index:
            raise pintcomm.Stop

    return callback


@pytest.mark.parametrize("out", [None, "a.h5"])
@pytest.mark.parametrize("fields", [None, []])
def test_a_stopped_run_ends_with_its_last_state_and_can_be_resumed(out, fields):
    cooling = heat({"output.every": 0.2, "output.fields": fields, "diagnostics.copy": "u"})
    result = alone(cooling, out=out, callback=stop_at(3))
    assert (result.status, result.summary.steps) == ("stopped", 3)
    assert result.t == pytest.approx([0, 0.2, 0.3])
    if not out:
        result.save("a.h5")
    left = 7 if out or fields is None else 10  # The state was not kept, so the steps start over.
    resumed = alone(cooling, out="a.h5", resume=True, callback=stop_at(10))
    assert (resumed.status, resumed.summary.steps, len(resumed.steps["t"])) == (
        "finished",
        left,
        10,
    )
    assert resumed.t == pytest.approx([0, 0.2, 0.3, 0.4, 0.6, 0.8, 1])
    assert distance(resumed["copy"], np.outer(np.exp(-resumed.t), np.sin(resumed.x))) < 1e-14


def test_a_stop_inside_a_block_ends_at_its_own_step():
    result = alone(decay(PARAREAL), callback=stop_at(3))
    serial = alone(decay({**RK, "time.end": 0.3}))
    assert distance(result["u"], serial["u"]) < 1e-14
    assert result.summary.error == pytest.approx(serial.summary.error)


def test_a_solve_is_stopped_saved_and_converted():
    problem, time = pintcomm.Problem(explicit=lambda t, u: -u), pintcomm.Time(end=1, dt=0.1)
    result = pintcomm.solve(problem, np.ones((1, 2, 1, 3)), time, callback=stop_at(2))
    result.save("a.h5")
    data = pintcomm.load("a.h5").to_xarray()
    assert data.u.shape == (2, 1, 2, 1, 3)
    assert distance(data.u.sel(t=0.2), np.exp(-0.2)) < 1e-9
    with pytest.raises(InputError, match="only a solve with `out`"):
        pintcomm.solve(problem, np.ones((1, 2, 1, 3)), time, out="a.h5", resume=True)


@pytest.mark.parametrize("out", [None, "a.h5"])
def test_a_failure_carries_the_result_so_far(out):
    changes = {"time.end": 2, "time.dt": 0.05, "output.every": 0.25, "diagnostics.m": "mean(u)"}
    with pytest.raises(ConvergenceError) as failure:
        alone(case("u**2", "1", changes), out=out)
    result = failure.value.result
    assert (result.status, result.t.tolist()) == ("failed", [0, 0.25, 0.5, 0.75])
    assert result["u"][:, 0] == pytest.approx(1 / (1 - result.t), rel=1e-4)
    assert f"step {len(result.diagnostics['m'])} " in str(failure.value)
    assert pickle.loads(pickle.dumps(failure.value)).args == failure.value.args


def test_a_saved_result_is_the_file_that_the_run_would_have_written():
    numbers = {"m": "mean(u)", "s": "spectrum(u)", "w": "curl(u)", "layers": "profile(p)"}
    vortices = flow({"diagnostics": numbers, "output.every": 0.25})
    written, result = alone(vortices, out="run.h5"), alone(vortices)
    result.save("saved.h5")
    written.save("copied.h5")
    for name in ("saved.h5", "copied.h5"):
        assert pintcomm.load(name).to_xarray().identical(written.to_xarray())
        np.testing.assert_equal(dict(pintcomm.load(name).steps), dict(written.steps))
    data = result.to_xarray()
    assert {name: x.dims for name, x in data.items()} == {
        "u": ("t", "component", "x", "y"),
        "p": ("t", "x", "y"),
        "w": ("t", "x", "y"),
        "s": ("t", "k"),
        "layers": ("t", "y"),
        "m": ("step", "component"),
    }
    assert distance(data.u.sel(t=0, component="x"), np.sin(data.x) * np.cos(data.y)) < 1e-15
    Path("mine.h5").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        result.save("mine.h5")
    assert Path("mine.h5").read_text() == "mine"
    result.save("mine.h5", overwrite=True)
    assert pintcomm.load("mine.h5").summary == result.summary
    assert sorted(os.listdir()) == ["copied.h5", "mine.h5", "run.h5", "run.png", "saved.h5"]


def test_plot_takes_the_options_of_the_command_and_writes_nothing():
    result = alone(heat({"output.every": 0.5, "diagnostics.top": "max(u)"}))
    [line] = result.plot(time=0.6).axes[0].lines
    assert distance(line.get_ydata(), np.exp(-0.5) * np.sin(line.get_xdata())) < 1e-14
    [line] = result.plot("diagnostics", "top").axes[0].lines
    assert distance(line.get_ydata(), np.exp(-line.get_xdata())) < 1e-14
    for arguments, words in [
        ({"kind": "u"}, "field='u'"),
        ({"kind": "spectra"}, "no diagnostic is a spectrum"),
        ({"snapshot": 7}, "^snapshot 7"),
        ({"time": "late"}, "must be a number"),
    ]:
        with pytest.raises(InputError, match=words):
            result.plot(**arguments)
    assert not os.listdir()


@on_ranks(2)
def test_one_rank_stops_all_but_cannot_save_its_part_alone(world, tmp_path):
    callback = stop_at(3) if world.rank else None
    result = pintcomm.run(decay(), "cpu", world, callback=callback)
    assert distance(result["u", -1], np.exp(-0.6) * np.sin(result.x)) < 1e-7
    part = pintcomm.run(heat({"parallel.space": 2}, (9, 4)), "cpu", world)
    if world.rank == 0:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(saving, "_PATIENCE_SECONDS", 0.05)
            with pytest.raises(InputError, match="Call save on every rank"):
                part.save(tmp_path / "a.h5")
        assert not os.listdir(tmp_path)


@on_ranks(2)
def test_ranks_that_save_under_their_own_names_do_not_meet(world, tmp_path):
    result, merge = pintcomm.run(decay(), "cpu", world), saving.merge

    def merge_together(*arguments):
        world.Barrier()
        merge(*arguments)
        world.Barrier()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saving, "merge", merge_together)
        result.save(path := tmp_path / f"{world.rank}.h5")
    assert np.array_equal(pintcomm.load(path)["u"], result["u"])
