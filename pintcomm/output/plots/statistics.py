"""The mean of an ensemble's members and their spread, which is their standard deviation."""

from typing import Any

import numpy as np

from pintcomm.output.contents import Contents

BAND: dict[str, Any] = {"alpha": 0.25, "linewidth": 0}
SPREAD = "± standard deviation"
_VALUES_AT_A_TIME = 1 << 22


def mean_and_spread(
    result: Contents, name: str, snapshot: int, index: tuple[int | slice, ...] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Both at this part of a snapshot. Few members are in memory at a time."""
    assert result.members

    def read(members: int | slice) -> np.ndarray:
        place: tuple[int | slice, ...] = (snapshot, members, *index)
        return result[(name, *place)]

    # Measured from the first member, a small spread about a large mean keeps its digits.
    first = read(0)
    first = first.astype(np.result_type(first, float))
    sums, squares = np.zeros_like(first), np.zeros(first.shape)
    step = max(1, _VALUES_AT_A_TIME // first.size)
    with np.errstate(all="ignore"):
        for start in range(1, result.members, step):
            gaps = read(slice(start, start + step)) - first
            sums += gaps.sum(axis=0)
            squares += np.square(abs(gaps)).sum(axis=0)
        shift = sums / result.members
        return first + shift, np.sqrt(np.maximum(squares / result.members - abs(shift) ** 2, 0))
