"""Fields and diagnostics that have names which the file uses too."""

import h5py
import numpy as np
import pytest

import pintcomm
from pintcomm.output.plots import View, fields
from tests.equations.harness import make_case
from tests.output.scripted import Killed, kill_at

pytestmark = pytest.mark.usefixtures("no_picture")
FIELDS = ["_complex128", "_complex128_", "_complex64", "sweep", "step", "k", "snapshot", "id", "é"]
NUMBERS = ["sweep", "sweeps", "dt", "residuals", "timeline", "span", "steps", "_complex128", "é"]


def test_every_legal_name_is_stored_and_resumed(tmp_path):
    diagnostics = {name: f"{i}*mean(_complex128)" for i, name in enumerate(NUMBERS, 1)}
    diagnostics |= {"id": "2*id", "checkpoint": "spectrum(k)"}
    equations = {name: "1j" if i % 2 == 0 else "1" for i, name in enumerate(FIELDS)}
    case = make_case(equations, (4,), diagnostics=diagnostics, output={"checkpoint_seconds": 0})
    path = tmp_path / "a.h5"
    with pytest.raises(ZeroDivisionError):
        pintcomm.run(case, "cpu", out=path, callback=lambda step: 1 / (step.index - 3))
    with pytest.raises(Killed):
        pintcomm.run(case, "cpu", out=path, callback=kill_at(7), resume=True)
    assert set(pintcomm.load(path).diagnostics) == {"t", "k", *diagnostics}
    result = pintcomm.run(case, "cpu", out=path, resume=True)
    for name, rate in equations.items():
        np.testing.assert_allclose(result[name, -1], 1 + 0.1 * complex(rate))
    for i, name in enumerate(NUMBERS, 1):
        np.testing.assert_allclose(result.diagnostics[name], i * (1 + 1j * np.arange(11) / 100))
    np.testing.assert_allclose(result.diagnostics["id"], 2 * result["id"])
    assert set(result.steps) == {"t", "dt", "sweeps", "residuals"}
    assert fields.names(result, View(("id",))) == ["id", "diagnostics/id"]


def test_a_result_that_lacks_its_diagnostic_named_sweep_resumes(tmp_path):
    case, path = make_case("1", (4,), diagnostics={"sweep": "mean(u)"}), tmp_path / "a.h5"
    pintcomm.run(case.replace({"time.end": 0.02}), "cpu", out=path)
    with h5py.File(path, "r+") as file:
        del file["diagnostics/sweep"]
    result = pintcomm.run(case.replace({"time.end": 0.04}), "cpu", out=path, resume=True)
    np.testing.assert_allclose(result.diagnostics["sweep"], [np.nan] * 3 + [1.03, 1.04])
