import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest

from pintcomm import Case, Domain, InputError, Method, Time
from pintcomm.settings import FromFile, Split
from pintcomm.settings.layout import KEYS, TABLES
from tests.support.launch import run_python


def make(**tables):
    given = {
        "equations": {"u": "D*lap(u)"},
        "initial": {"u": "sin(x)"},
        "parameters": {"L": 2, "D": "L/4"},
        "domain": Domain(16, (0, "L")),
        "time": {"end": "10*D", "dt": 0.1},
    }
    return Case(**{**given, **tables})


def test_numbers_and_dictionaries_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = make(
        equations={"u": {"Implicit": "lap(u)"}, "v": 0},
        initial={"v": np.float32(0.5), "U": {"file": "a.h5", "snapshot": "2"}},
        definitions={"V": Path("v.npy")},
        method={"Max-Sweeps": 9},
    )
    assert case.equations == {"u": Split("lap(u)", "0"), "v": "0"}
    assert list(case.initial.items()) == [("u", FromFile(tmp_path / "a.h5", 2)), ("v", "0.5")]
    assert case.definitions["V"].file == tmp_path / "v.npy"
    assert case.method == Method(max_sweeps=9)


def test_a_case_survives_json_and_pickle():
    case = make(
        equations={"u": Split("c*lap(u)", "V*u")},
        parameters={"L": 0.1 + 0.2, "D": 1 / 3, "c": "-1e-20 - 2j/3"},
        definitions={"V": {"file": "v.h5", "field": "u"}},
        method=Method(coarsen=[2], coarse_nodes=[2]),
        name="mine",
    )
    for copy in (
        Case.from_dict(json.loads(json.dumps(case.to_dict()))),
        pickle.loads(pickle.dumps(case)),
    ):
        assert (copy, hash(copy), copy.name) == (case, hash(case), "mine")
    with pytest.raises(TypeError):
        case.parameters["L"] = 1


def test_constants_follow_a_replaced_parameter():
    case = make().replace({"time.dt": 0.05}).replace({"parameters.L": 8})
    assert case.parameters == {"L": 8, "D": 2}
    assert (case.domain.bounds, case.time) == (((0, 8),), Time(20, 0.05))
    assert case.replace({"time.end": 3}).replace({"parameters.L": 1}).time.end == 3


def test_an_override_drops_what_contradicts_it():
    case = make(method=Method(sweeps=4, coarsen=[2], coarse_nodes=[2], predictor="coarse"))
    by_residual = case.replace({"method.residual": 1e-8, "method.coarsen": []})
    assert by_residual.method == Method(residual=1e-8)
    assert by_residual.replace({"Method.Sweeps": 2}).method == Method(sweeps=2)
    assert case.replace({"method.sweeps": None}).method.sweeps is None


def test_entries_and_tables_can_be_added_changed_and_removed():
    case = make(equations={"u": Split("lap(u)")}, exact={"u": "0"}).replace(
        {"equations.u.explicit": "a*u", "parameters.a": 3, "exact.u": None, "time": Time(2, 1)}
    )
    assert case.equations["u"] == Split("lap(u)", "a*u")
    assert (case.parameters["a"], case.exact, case.time) == (3, {}, Time(2, 1))


@pytest.mark.parametrize("name", ["k", "lambda", "gamma", "I", "E", "ε"])
def test_names_that_are_free(name):
    assert make(parameters={name: 2, "L": f"3*{name}", "D": 1}).domain.bounds == ((0, 6),)
    assert list(make(equations={name: f"-{name}"}, initial={name: 1}).equations) == [name]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time.dtt": 1}, "unknown key time.dtt. Did you mean 'dt'?"),
        ({"dt": 1}, "Did you mean time.dt?"),
        ({"time.nodes": 1}, "Did you mean method.nodes or parallel.nodes?"),
        ({"metod.nodes": 1}, "Did you mean 'method'?"),
        ({"time.dt.x": 1}, "unknown key time.dt.x"),
        ({"time": 1}, "time must be a table"),
        ({"exact": "sin(x)"}, "exact.NAME"),
        ({"exact.u": None}, "cannot be removed"),
        ({"time.end": None}, "time.end is missing"),
        ({"parameters.d": 1}, "does not use this name. Did you mean 'D'?"),
        ({"parameters.L": "2*D"}, "parameters.L uses 'D', which must be given above it"),
        ({"parameters.L": "x"}, "'x' is not a constant"),
        ({"parameters.dx": 1}, "'dx' already has a meaning in expressions"),
        ({"parameters.π": 3}, "'pi' already has a meaning"),
        ({"parameters.u": 1}, "already a name in [equations]"),
        ({"definitions.D": "1"}, "already a name in [parameters]"),
        ({"equations.steps": "1"}, "result files"),
        ({"diagnostics.t": "1"}, "result files"),
        ({"equations": {}}, "[equations] is empty"),
        ({"equations": {"du/dt": "1"}}, "'du/dt' is not a name"),
        ({"equations": {"ε": "1", "ϵ": "1"}}, "given twice"),
        ({"equations": {f"u{i}": "1" for i in range(1001)}}, "more than 1000"),
        ({"equations.v": "1"}, "initial.v is missing"),
        ({"equations.u": {}}, "needs an implicit part"),
        ({"equations.u": {"implict": "u"}}, "Did you mean 'implicit'?"),
        ({"equations.u.implicit": "u"}, "is not split"),
        ({"equations.u": [["u"]]}, "must be an expression"),
        ({"exact.w": "1"}, "no equation for 'w'"),
        ({"initial.U": "1"}, "one field twice"),
        ({"initial.u": "u0.npy"}, '{ file = "u0.npy" }'),
        ({"initial.u": np.array([1.0, np.nan])}, "not finite"),
        ({"initial.u": {"snapshot": 1}}, "initial.u.file is missing"),
        ({"initial.u": {"file": 3}}, "initial.u.file must be a path"),
        ({"initial.u": {"file": "a", "field": 3}}, "initial.u.field must be"),
        ({"method.sweeps": 2, "method.residual": 1e-9}, "exclude each other"),
        ({"method.sweeper": "implicit"}, "for problems written in Python"),
        ({"method.predictor": "coarse"}, "needs a level"),
        ({"output.every": 1e-9}, "snapshots"),
    ],
)
def test_a_bad_change_is_refused(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make().replace(changes)


def test_the_name_cannot_leave_the_folder():
    with pytest.raises(InputError, match="file name"):
        make(name="../case")


def test_fuzzed_values_give_a_case_or_an_input_error():
    keys = [*TABLES, *(f"{table}.{key}" for table in KEYS for key in KEYS[table])]
    keys += [f"{table}.u{part}" for table in TABLES for part in ("", ".file", ".implicit")]
    values = [None, True, 0, -1, 2, 1e308, 10**400, 1j, "", "2", "x", "L", "gauss", b"1", [], {}]
    values += [[[]], [1, [2]], [[0, 1], 2], [["L", None]], {1: 2}, {"u": {}}, np.zeros((2, 0))]
    generator, case, accepted = random.Random(4), make(), 0
    for _ in range(1000):
        changes = {generator.choice(keys): generator.choice(values)}
        try:
            changed = case.replace(changes)
        except InputError:
            continue
        assert Case.from_dict(json.loads(json.dumps(changed.to_dict()))) == changed
        accepted += 1
    assert accepted > 30


def test_settings_load_no_heavy_library():
    program = "import sys, pintcomm.settings; print(*sys.modules)"
    loaded = set(run_python("-c", program, fresh=True).stdout.split())
    assert "pintcomm.settings" in loaded
    assert not loaded & {"numpy", "sympy", "numba", "mpi4py"}
