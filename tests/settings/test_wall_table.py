"""A boundary for each axis, and the [walls] table."""

import json

import pytest

from pintcomm import Case, Domain, InputError
from pintcomm.settings.lenient_toml import read_value
from pintcomm.simulation.case.inputs import shared_settings

FREE = "dy(u.x) = 0"


def case_with(walls, **changes):
    tables = {
        "equations": {"u": "lap(u)", "T": "lap(T)"},
        "initial": {"u": [0, 0], "T": 0},
        "domain": {"shape": 8, "bounds": [0, 1], "boundary": ["periodic", "chebyshev"]},
        "time": {"end": 1, "dt": 1},
    }
    return Case(**tables | changes, walls=walls)


@pytest.mark.parametrize(
    ("shape", "boundary", "kept", "axes"),
    [
        (8, "Chebyshev", "chebyshev", 1),
        ([8], ["chebyshev"], "chebyshev", 1),
        (8, ["Neumann", "chebyshev"], ("neumann", "chebyshev"), 2),
        ([8, 8, 8], "periodic, dirichlet,neumann", ("periodic", "dirichlet", "neumann"), 3),
        ([8, 8], ["periodic", "periodic"], "periodic", 2),
    ],
)
def test_boundaries_are_one_name_or_a_list(shape, boundary, kept, axes):
    domain = Domain(shape, [0, 1], boundary)
    assert (domain.boundary, domain.shape, len(domain.boundaries)) == (kept, (8,) * axes, axes)


@pytest.mark.parametrize(
    ("boundary", "message"),
    [
        ("chebyshev", r'only the last axis .* \["periodic", "chebyshev"\]'),
        (["chebyshev", "periodic"], "only the last axis"),
        (["periodic"], "one for each axis: 2, not 1"),
        (["periodic", "chebychev"], "Did you mean 'chebyshev'"),
        ([], "domain.boundary cannot be"),
    ],
)
def test_bad_boundaries_are_refused(boundary, message):
    with pytest.raises(InputError, match=message):
        Domain([8, 8], [0, 1], boundary)


@pytest.mark.parametrize(
    "walls",
    [
        {"u": {"x": {"low": 0, "high": FREE}, "y": {"low": 0, "high": 0}}},
        {"u": {"High": {"x": FREE, "y": 0.0}, "LOW": {"y": "0", "x": 0}}},
        {"u.y.low": 0, "u.y.high": 0, "U.x": {"high": f" {FREE} ", "low": 0}},
    ],
)
def test_any_nesting_gives_the_same_case(walls):
    case = case_with(walls)
    assert case.walls == {"u.x": {"low": "0", "high": FREE}, "u.y": {"low": "0", "high": "0"}}
    copy = Case.from_dict(json.loads(json.dumps(case.to_dict())))
    assert (copy, hash(copy)) == (case, hash(case))


def test_a_file_needs_no_quotes_round_a_condition(tmp_path):
    (tmp_path / "rod.toml").write_text(
        "[equations]\nT = lap(T)\n[initial]\nT = 0\n[walls]\nT.low = 1\nT.high = dx(T) + 2*T = 0\n"
        "[domain]\nshape = 8\nbounds = [0, 1]\nboundary = chebyshev\n[time]\nend = 1\ndt = 1\n"
    )
    assert Case.load(tmp_path / "rod.toml").walls == {"T": {"low": "1", "high": "dx(T) + 2*T = 0"}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"walls.T.low": "2"}, {"T": {"low": "2", "high": "1"}}),
        ({"walls.t.high": "none"}, {"T": {"low": "1"}}),
        ({"walls.T": '[0, "dy(T) = 0"]'}, {"T": ("0", "dy(T) = 0")}),
        ({"walls.u.x.low": FREE}, {"u.x": {"low": FREE, "high": FREE}}),
        ({"walls.u": "1"}, {"u": "1", "u.x": None}),
        ({"walls.u.high": "ex"}, {"u": {"low": "0", "high": "ex"}, "u.x": None}),
        ({"walls.u.y": "2", "walls.u.high.x": "none"}, {"u.y": "2", "u.x": None}),
        ({"parameters.h": "2", "walls.T": "dy(T) = h"}, {"T": "dy(T) = h"}),
    ],
)
def test_a_change_keeps_what_it_does_not_name(changes, expected):
    case = case_with({"u": 0, "u.x": {"high": FREE}, "T": 1})
    changed = case.replace({key: read_value(text) for key, text in changes.items()})
    assert changed.walls == {key: x for key, x in {**case.walls, **expected}.items() if x}


@pytest.mark.parametrize(
    ("walls", "message"),
    [
        ({"Tt": 0}, "walls.Tt: there is no equation for 'Tt'. Did you mean 'T'"),
        ({"low": {"T": 0}}, "name the field first"),
        ({"T": {"bottom": 0}}, "unknown key walls.T.bottom. Choose from: low, high"),
        ({"u": {"z": 0}}, "unknown key walls.u.z"),
        ({"T": 0, "T.low": 1}, "walls.T.low is given twice"),
        ({"T": {}}, "walls.T is empty"),
        ({"T": []}, "must list 1 to 4 conditions"),
        ({"T": {"low": [[0]]}}, "walls.T.low must be a value, or an equation"),
        ({"T": "T = dy(T) = 0"}, "a condition has one '='"),
        ({"T": "dy(T) ="}, "a condition has one '='"),
        ({"T": "dy(T) = 2t"}, "an operator is missing"),
        ({"T": "Neumann"}, r'''For 'Neumann', write T = "dy\(T\) = 0"'''),
        ({"u.high": "free-slip"}, r'write u.x = "dy\(u.x\) = 0" and u.y = 0'),
        ({"T": "{low=1, high=sin(t)}"}, "put a formula in quotes"),
        ({"T": True}, "walls.T must be a number"),
        (0, "walls must be a table"),
    ],
)
def test_bad_tables_are_refused(walls, message):
    with pytest.raises(InputError, match=message):
        case_with(walls)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"domain.boundary": "neumann"}, r'Set domain.boundary = \["neumann", "chebyshev"\]'),
        ({"walls.T.top": 0}, "unknown key walls.T.top"),
        ({"walls.u": None}, "walls.u is not in the case"),
    ],
)
def test_bad_changes_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        case_with({"T": 0}).replace(change)


def test_a_parameter_may_have_the_name_of_a_kind_of_wall():
    assert case_with({"T": "robin"}, parameters={"robin": 1}).walls == {"T": "robin"}


def test_ranks_with_other_walls_have_other_cases():
    same, reordered, other = ({"u": 0, "T": 1}, {"T": 1.0, "u": "0"}, {"u": 0, "T": 2})
    first, *others = (json.dumps(shared_settings(case_with(x))) for x in (same, reordered, other))
    assert [text == first for text in others] == [True, False]


def test_a_case_without_walls_is_stored_as_before():
    assert "walls" not in case_with({"T": 0}).replace({"walls": None}).to_dict()
