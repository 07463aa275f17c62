"""A change keeps the domain's number of axes, unless it says otherwise."""

import pytest

from pintcomm import Case, InputError
from pintcomm.tools.variants import combinations

SQUARES = [
    ([8, 8], [0, "L"]),
    ([8, 8], [0, 2]),
    ("8x8", ["0", "2"]),
    (8, [[0, "L"], [0, 2]]),
    ([8, 8], [[0, 2], [0, 2]]),
]


def case_on(shape, bounds):
    return Case(
        equations={"u": "lap(u)"},
        initial={"u": "L"},
        parameters={"L": 2},
        domain={"shape": shape, "bounds": bounds},
        time={"end": 1, "dt": 1},
    )


@pytest.mark.parametrize(("shape", "bounds"), SQUARES)
@pytest.mark.parametrize(
    ("changes", "points", "high"),
    [
        ([{"domain.shape": 32}], 32, 2),
        ([{"Domain.Shape": "32"}], 32, 2),
        ([{"domain.bounds": [0, 3]}], 8, 3),
        ([{"domain.shape": 32, "domain.bounds": [0, "L + 1"]}], 32, 3),
        ([{"domain.shape": 16}, {"domain.bounds": [0, 3]}, {"domain.shape": 32}], 32, 3),
        ([{"domain.bounds": [0, "L"]}, {"domain.shape": 32}, {"parameters.L": 3}], 32, 3),
    ],
)
def test_one_value_serves_every_axis_of_the_case(shape, bounds, changes, points, high):
    case = case_on(shape, bounds)
    for change in changes:
        case = case.replace(change)
    assert (case.domain.shape, case.domain.bounds) == ((points,) * 2, ((0, high),) * 2)


@pytest.mark.parametrize(("shape", "bounds"), SQUARES)
def test_studies_and_scans_vary_the_points_on_every_axis(shape, bounds):
    variants = combinations(case_on(shape, bounds), {("domain.shape",): [(16,), (32,)]}, [])
    assert [variant.case.domain.shape for variant in variants] == [(16, 16), (32, 32)]


@pytest.mark.parametrize(
    ("shape", "bounds", "change", "expected"),
    [
        ([8, 8], [0, "L"], {"domain.shape": [32]}, (32,)),
        ([8, 8], [0, 2], {"domain.shape": "4x6x8"}, (4, 6, 8)),
        (8, [[0, 2]] * 2, {"domain.bounds": [[0, 2]] * 3}, (8, 8, 8)),
        ([8, 8], [0, 2], {"domain.shape": 4, "domain.bounds": [[0, 2]]}, (4,)),
        ([8, 8], [0, 2], {"domain": {"shape": 4, "bounds": [0, 2]}}, (4,)),
    ],
)
def test_a_change_may_say_that_the_axes_are_others(shape, bounds, change, expected):
    domain = case_on(shape, bounds).replace(change).domain
    assert (domain.shape, domain.bounds) == (expected, ((0, 2),) * len(expected))


def test_axes_that_were_listed_are_not_dropped():
    with pytest.raises(InputError, match="differ in their number of axes"):
        case_on([8, 8], [[0, 1], [0, 2]]).replace({"domain.shape": [32]})
