"""`pintcomm run` on scripted events: what it prints and writes."""

import io
import json
import signal
from dataclasses import fields
from unittest import mock

import pytest
from PIL import Image

import pintcomm
from pintcomm.cli import main
from pintcomm.records import Summary
from tests.output.scripted import Scripted, assert_complete, scripted, scripted_case


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pintcomm.Case, "load", lambda source: scripted_case((6,)))

    def call(*options, pictures=False):
        with scripted(pictures), pytest.raises(SystemExit) as ended:
            main(["run", "scripted", *options])
        return ended.value.code, *capsys.readouterr()

    return call


def test_it_prints_the_split_and_a_summary_and_leaves_two_files(command, tmp_path):
    status, out, err = command(pictures=True)
    assert (status, err) == (0, "")
    for text in ("du/dt", "explicit: -u", "16 steps", "2.000e-09", "mpi (host)", "scripted.png"):
        assert text in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scripted.h5", "scripted.png"]
    assert_complete(pintcomm.load("scripted.h5"))
    with Image.open("scripted.png") as picture:
        assert picture.width > 500


def test_json_is_alone_on_standard_output(command):
    status, out, err = command("--json", "--set", "time.dt=0.25", "--out", "a.h5")
    assert (status, err) == (0, "warning: a long step\nwarning: a late doubt\n")
    assert json.loads(out).keys() == {field.name for field in fields(Summary)} | {"result"}
    assert json.loads(out)["steps"] == 4


def test_exit_statuses_and_the_way_back(command):
    status, _, err = command("--set", "parameters.diverges_at=6")
    assert (status, "step 6 diverged" in err) == (3, True)
    assert command()[0] == 2

    numbers = Scripted._numbers

    def numbers_then_signal(simulation):
        if simulation.t == 0.5:
            signal.raise_signal(signal.SIGTERM)
        return numbers(simulation)

    with mock.patch.object(Scripted, "_numbers", numbers_then_signal):
        status, out, err = command("--overwrite", "--json")
    assert (status, out) == (143, "")
    assert "stopped by SIGTERM at t = 0.5" in err
    status, out, _ = command("--resume")
    assert (status, "at t = 0.5, after step 8" in out) == (0, True)


def test_a_terminal_gets_a_progress_bar(command, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr("pintcomm.output.recording.progress._REDRAW_SECONDS", 0)
    assert command()[0] == 0
    assert "50%" in terminal.getvalue()
    assert "t = 0.5, step 8" in terminal.getvalue()
