"""The GPU's fused transforms of long lines. Each compiles for long, so they have their own file."""

import pytest

from pintcomm.space.lines.compiling import include_options
from tests.space.test_lines import check_against_numpy
from tests.support.comms import is_stand_in
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.skipif(include_options() is None, reason="needs nvidia-mathdx")


@on_ranks(1, gpu=True, limit=200)
@pytest.mark.parametrize(
    "grid",
    [
        ((546,), False, 1, "f8", 3),
        ((640,), True, 2 / 3, "f8", 300),
        ((120,), False, 1, "f4", 515),  # too many lines for helpers
        ((192, 1536), False, 1, "f4"),
        ((384, 22, 6), True, 2 / 3),
    ],
    ids=str,
)
def test_maps_inside_long_transforms_give_numpys_numbers(world, grid):
    if is_stand_in():
        pytest.skip("too slow for the stand-in")
    check_against_numpy(grid)
