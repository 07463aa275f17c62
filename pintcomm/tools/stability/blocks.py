"""By how much an iteration over a block of steps shrinks the error, from its steps' factors."""

import math
from collections.abc import Sequence

import numpy as np


def multigrid_factor(
    factors: Sequence[np.ndarray], ratios: Sequence[int], is_fcf: bool, slices: float
) -> np.ndarray:
    """The most that a V-cycle of MGRIT can leave of the largest error at the first coarse points.

    `factors` has each level's R for one of its own steps, and a block has so many `slices`, which
    are steps of the coarsest level. For Parareal on an endless block this is |F - G| / (1 - |G|),
    where F and G are the fine and the coarse factor over a slice (Gander and Vandewalle 2007).
    """
    # Between the first coarse points the finest level is solved exactly, so only those are kept.
    factors, ratios = [factors[0] ** ratios[0], *factors[1:]], [1, *ratios[1:]]
    period, coarsest = math.prod(ratios), abs(factors[-1])
    # Relaxation reaches a few slices. Beyond them, an error's effect falls as the coarsest R does.
    near = int(min(slices, 2 * len(ratios) + 3))
    beyond = coarsest * _geometric_sum(coarsest, slices - near) if slices > near else 0
    sums = np.zeros((period, len(coarsest)))
    for point in range(1, period + 1):
        error = np.zeros((near * period + 1, len(coarsest)), complex)
        error[point] = 1
        _cycle(error, np.zeros_like(error), factors, ratios, is_fcf)
        effects = abs(error[1:]).reshape(near, period, -1)
        sums += effects.sum(axis=0) + np.where(effects[-1], effects[-1] * beyond, 0)
    return sums.max(axis=0)


def _geometric_sum(ratio: np.ndarray, terms: float) -> np.ndarray:
    return np.where(ratio == 1, terms, (1 - ratio**terms) / (1 - ratio))


def _cycle(
    u: np.ndarray,
    source: np.ndarray,
    factors: Sequence[np.ndarray],
    ratios: Sequence[int],
    is_fcf: bool,
) -> None:
    """Bring u nearer to u[n] = R u[n - 1] + source[n], in place."""
    R = factors[0]
    if not ratios:
        for n in range(1, len(u)):
            u[n] = R * u[n - 1] + source[n]
        return
    m = ratios[0]

    def stepped(offset: int) -> np.ndarray:
        return R * u[offset - 1 : -1 : m] + source[offset::m]

    def relax_fine_points() -> None:
        for offset in range(1, m):
            u[offset::m] = stepped(offset)

    relax_fine_points()
    if is_fcf:
        u[m::m] = stepped(m)
        relax_fine_points()
    correction, residual = np.zeros((2, *u[::m].shape), complex)
    residual[1:] = stepped(m) - u[m::m]
    _cycle(correction, residual, factors[1:], ratios[1:], is_fcf)
    u[::m] += correction
    relax_fine_points()
