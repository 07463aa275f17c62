"""Arrays, functions and results as start values and fixed fields."""

import contextlib
import json
import shutil

import h5py
import numpy as np
import pytest

import pintcomm
from pintcomm import InputError
from tests.simulation.test_steering import EXACT, RK, flow, heat
from tests.support.cases import alone, case, distance
from tests.support.launch import ROOT
from tests.support.modes import long
from tests.support.overhead import blank_pictures
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection, rod

X = np.arange(16) * np.pi / 8


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path):
    with contextlib.chdir(tmp_path), blank_pictures():
        yield


@pytest.mark.parametrize("wave", [np.sin(X), long(np.sin(X[::2])), long(np.sin), np.exp(1j * X)])
def test_a_file_holds_the_values_that_it_needs_to_be_resumed(wave):
    """u' = u'' + 2 w from w, whose solution is (2 - exp(-t)) w."""
    forced = case("lap(u) + 2*w", wave, {**EXACT, "time.end": 0.5}, definitions={"w": wave})
    alone(forced, out="a.h5")
    stored = pintcomm.load("a.h5").case
    assert json.dumps(stored.to_dict()["initial"]) == json.dumps(forced.to_dict()["initial"])
    result = alone(stored.replace({"time.end": 1}), out="a.h5", resume=True)
    shape = np.exp(1j * X) if np.iscomplexobj(wave) else np.sin(X)
    assert distance(result["u"], np.outer(2 - np.exp(-result.t), shape)) < 1e-13
    with pytest.raises(InputError, match=r"definitions\.w was"):
        alone(forced.replace({"definitions.w": np.cos, "time.end": 2}), out="a.h5", resume=True)
    again = alone(pintcomm.load("a.h5").case, out="a.h5", overwrite=True)
    assert distance(again["u", -1], result["u", -1]) < 1e-13
    with h5py.File("a.h5") as file:
        assert file.attrs["format_version"] == 3


def test_a_file_of_the_third_version_still_gives_its_arrays():
    shutil.copy(ROOT / "tests/output/data/version3/arrays.h5", "a.h5")
    result = alone(pintcomm.load("a.h5").case, out="a.h5", resume=True)
    assert result.t.tolist() == [0, 0.5, 1]
    assert distance(result["u"], np.outer(2 - np.exp(-result.t), np.sin(X))) < 1e-13


def test_a_case_keeps_a_copy_of_an_array_and_samples_a_function_on_each_grid():
    values = np.sin(X)
    from_array = heat({"initial.u": values})
    values[:] = 0
    assert distance(alone(from_array)["u", 0], np.sin(X)) < 1e-15
    finer = alone(heat({"initial.u": lambda x: np.sin(11 * x)}).replace({"domain.shape": 32}))
    assert distance(finer["u", 0], np.sin(11 * finer.x)) < 1e-14
    walled = alone(rod(0, {**RK, "time.end": 0.125, "initial.T": lambda x: x * (1 - x)}))
    assert distance(walled["T", 0], walled.x * (1 - walled.x)) < 1e-12


def test_a_result_starts_a_run_with_any_snapshot_of_any_field():
    first = alone(flow({"output.every": 0.25}))
    assert distance(alone(flow({"initial": first}))["u", 0], first["u", -1]) < 1e-14
    chosen = {"result": first, "snapshot": 1, "field": "p"}
    assert distance(alone(heat({"initial.u": chosen}, (8, 8)))["u", 0], first["p", 1]) < 1e-14
    with pytest.raises(InputError, match="another domain"):
        alone(flow({"initial.u": first, "domain.bounds": [0, 1]}))


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (np.ones((4, 4)), "initial.u: the array"),
        (np.array(["a", "b"]), "must hold numbers"),
        (np.ma.masked_less(X, 1), "masked"),
        (lambda x, y: x, r"called as f\(x\)"),
        (lambda x: x[1:], r"shape \(15,\)"),
        (lambda x: None, "returned None"),
        ({"array": "sha256:0"}, "only its digest"),
    ],
)
def test_values_that_do_not_fit_are_refused(start, words):
    with pytest.raises(InputError, match=words):
        alone(heat({"initial.u": start}))


def _broken_off(case, steps):
    def fail(step):
        if step.index == steps:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        alone(case, out="a.h5", callback=fail)


@pytest.mark.parametrize("as_result", [False, True])
def test_a_checkpoint_and_an_earlier_snapshot_do_not_start_a_run_together(as_result):
    _broken_off(flow({"output.fields": ["p"], "output.every": 0.2}), 3)
    source = pintcomm.load("a.h5") if as_result else {"file": "a.h5"}
    relaxing = pintcomm.Case(
        equations={"u": "-grad(p)", "p": "-div(u)"},
        initial={"u": source, "p": source},
        domain=flow().domain,
        time=flow().time,
    )
    with pytest.raises(InputError, match=r"initial\.p: .* at t = 0\.2, but initial\.u.* t = 0\.3"):
        alone(relaxing)
    expected = alone(flow({"time.end": 0.3}))["u", -1]
    assert distance(alone(flow({"initial.u": source}))["u", 0], expected) < 1e-14


def test_a_checkpoint_between_walls_has_the_pressure_of_its_own_time():
    rolls = convection({**RK, "time.end": 0.5}, (4, 10))
    _broken_off(rolls.replace({"output.fields": ["T"]}), 2)
    changes = {"definitions.q": {"file": "a.h5", "field": "p"}, "diagnostics.before": "q"}
    found = alone(rolls.replace({**changes, "time.end": 0.25}))
    assert distance(found.diagnostics["before"][0], found["p", -1]) < 1e-12


@on_ranks(2)
def test_ranks_across_space_start_from_their_parts_of_a_result(world):
    split = heat({"parallel.space": 2, "initial.u": lambda x, y: np.sin(x + y)}, (9, 4))
    first = pintcomm.run(split, "cpu", world)
    second = pintcomm.run(split.replace({"initial.u": first, "parallel.space": 2}), "cpu", world)
    assert distance(second["u", -1], np.exp(-4) * np.sin(second.x[:, None] + second.y)) < 1e-14
    with pytest.raises(InputError, match="one rank's part"):
        alone(heat({"initial.u": first}, (9, 4)))
    with pytest.raises(InputError, match="differs between the ranks"):
        pintcomm.run(heat({"initial.u": X + world.rank}), "cpu", world)


@pytest.mark.parametrize("key", ["equations.u", "exact.u", "diagnostics.e"])
def test_a_function_in_another_table_is_pointed_to_the_definitions(key):
    with pytest.raises(InputError, match=rf"{key} .* name it under \[definitions\]"):
        heat({key: np.sin})
