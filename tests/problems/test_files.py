"""`solve` with `out`, `overwrite` and `resume`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pintcomm
from pintcomm import ConvergenceError, InputError, Method, Output, Problem, Time

DECAY = Problem(lambda t, u: -u)


def solve(path, end=0.4, problem=DECAY, u0=(1.0, 2.0), **more):
    more = {"output": Output(every=0.2), **more}
    return pintcomm.solve(problem, u0, Time(end=end, dt=0.1), out=path, **more)


@pytest.mark.parametrize("shape", [(2,), (12, 3), (2, 3, 2, 4)])
def test_a_file_holds_the_snapshots_and_has_a_picture(tmp_path, shape):
    u0 = (1 + 1j * (len(shape) == 2)) * np.arange(np.prod(shape)).reshape(shape)
    solve(tmp_path / "a.h5", u0=u0 if len(shape) == 2 else u0.real)
    result = pintcomm.load(tmp_path / "a.h5")
    assert result["u"][:] == pytest.approx(np.multiply.outer(np.exp(-result.t), u0), rel=1e-7)
    assert (result.case, result.summary.steps) == (None, 4)
    assert (tmp_path / "a.png").exists()


def test_a_result_is_only_replaced_or_continued_on_request(tmp_path):
    path = tmp_path / "a.h5"
    solve(path)
    before = path.read_bytes()
    for arguments, message in [
        ({}, "overwrite"),
        ({"overwrite": True, "resume": True}, "choose one"),
        ({"resume": True, "u0": [1.0, 3.0]}, "u0 is not the start"),
        ({"resume": True, "u0": [1.0]}, "shape of u"),
        ({"resume": True, "problem": Problem(lambda t, u: -1.001 * u)}, "explicit gives other"),
        ({"resume": True, "problem": Problem(implicit=-np.eye(2))}, "explicit was given"),
        ({"overwrite": True, "problem": Problem(lambda t, u: None)}, "returned nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            solve(path, 0.8, **arguments)
        assert path.read_bytes() == before
    with pytest.raises(InputError, match="`solve` made it"):
        pintcomm.run("allen-cahn", out=path, resume=True)
    with pytest.raises(InputError, match="give it as `out`"):
        solve(None, resume=True)
    assert solve(path, 0.2, overwrite=True).t[-1] == 0.2


@pytest.mark.parametrize("is_in_callback", [False, True])
def test_a_run_that_raised_resumes_to_the_same_bits(tmp_path, is_in_callback):
    def check(t):
        if t > 0.55:
            raise KeyError("mine")

    path = tmp_path / "a.h5"
    failing = {"problem": Problem(lambda t, u: check(t) or -u)}
    with pytest.raises(KeyError, match="mine"):
        solve(
            path, 0.8, **({"callback": lambda step: check(step.t)} if is_in_callback else failing)
        )
    assert list(pintcomm.load(path).t[:3]) == pytest.approx([0, 0.2, 0.4])
    with pytest.warns(UserWarning, match="keeps its method"):
        resumed = solve(path, 0.8, resume=True, method=Method(nodes=5))
    assert np.array_equal(resumed["u"][:], solve(None, 0.8)["u"])


def test_a_stored_file_of_version_3_opens_and_resumes(tmp_path):
    """Never write it anew. It is what `solve(path)` gives."""
    path = shutil.copy(Path(__file__).parents[1] / "output/data/version3/problem.h5", tmp_path)
    assert pintcomm.load(path)["u", -1] == pytest.approx(np.exp(-0.4) * np.array([1, 2]))
    assert solve(path, 0.6, resume=True)["u"][:, 0] == pytest.approx(np.exp([0, -0.2, -0.4, -0.6]))


def test_a_run_that_diverges_names_its_file(tmp_path):
    with pytest.raises(ConvergenceError, match=r"snapshots so far are in .*a\.h5"):
        solve(tmp_path / "a.h5", 2, Problem(lambda t, u: u**2))
    assert pintcomm.load(tmp_path / "a.h5")["u", 1] == pytest.approx([1.25, 2 / 0.6], rel=1e-4)
