"""The playgrounds about solving, run as a user runs them."""

import csv
import re
import runpy

import numpy as np
import pytest

import pintcomm
from tests.support.comms import UNMEASURED
from tests.support.launch import ROOT, run_python
from tests.support.overhead import blank_pictures, untraced


def numbers_from(script, pattern, folder, ranks=None):
    finished = run_python(ROOT / "playgrounds" / script, cwd=folder, ranks=ranks, env=UNMEASURED)
    assert (finished.returncode, finished.stderr) == (0, "")
    return np.array(re.findall(pattern, finished.stdout), float)


def test_first_simulation(tmp_path):
    t, peaks = numbers_from("first_simulation.py", r"t = (\S+): max \|u\| = (\S+)", tmp_path).T
    exact = abs((np.cosh(t) + 1j * np.sinh(t)) / (np.cosh(t) - 0.5**0.5) - 1) / 2**0.5
    assert list(t) == [0, 0.25, 0.5, 0.75, 1]
    assert peaks == pytest.approx(exact, abs=1e-6)
    assert (tmp_path / "breather.png").exists()


def test_own_pde(tmp_path):
    [rms] = numbers_from("own_pde.py", r"rms of u: ([\d.]+)", tmp_path)
    assert rms == pytest.approx(0.2**0.5, rel=0.1)  # weakly nonlinear theory, less the defects
    energy = pintcomm.load(tmp_path / "stripes.h5").diagnostics["energy"]
    assert (np.diff(energy) < 0).all()  # the equation is its gradient flow


def test_own_sparse_matrix(tmp_path):
    errors = numbers_from("own_sparse_matrix.py", r"error (\S+)", tmp_path)
    assert errors[:-1] / errors[1:] == pytest.approx([4, 4], rel=0.02)  # linear elements


@untraced()
def test_paper_figures(tmp_path):
    script = runpy.run_path(ROOT / "playgrounds" / "paper_figures.py")
    with blank_pictures():
        script["main"](["--small", f"--out={tmp_path}"])
    assert len(list(tmp_path.rglob("*.pdf"))) == 7
    with open(tmp_path / "iterations.csv") as file:
        last_changes = {name: float(changes[-1]) for name, *changes in csv.reader(file)}
    assert list(last_changes) == ["pfasst", "paradiag", "parareal", "mgrit"]
    assert max(last_changes.values()) < 1e-7
