"""Ranges such as "1..256"."""

import pytest

from pintcomm import InputError
from pintcomm.settings.ranges import with_ranges


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1..4", [1, 2, 3, 4]),
        (" -1 .. +1 ", [-1, 0, 1]),
        ("7..7", [7]),
        (["1..2", 0.5, "8..9"], [1, 2, 0.5, 8, 9]),
        (range(2), [0, 1]),
        ("../start.npy", ["../start.npy"]),
        ([[1, 2], "2*pi"], [[1, 2], "2*pi"]),
    ],
)
def test_ranges_are_written_out_and_the_rest_is_kept(typed, values):
    assert with_ranges(typed, "seed") == values


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("4..1", "is empty. Write 1..4"),
        ("0.1..0.5", "from one whole number to another"),
        ("1...4", "from one whole number to another"),
        ("1..", "from one whole number to another"),
        ("1..9..2", "from one whole number to another"),
        ("1..1e3", "from one whole number to another"),
        ("1..10000000000", "10,000,000,000 values"),
        (["1..60000", "1..60000"], "more than 100,000 values"),
    ],
)
def test_a_bad_range_is_refused_under_its_key(typed, message):
    with pytest.raises(InputError, match=f"^seed.*{message}"):
        with_ranges(typed, "seed")
