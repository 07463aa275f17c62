"""Moving coefficients between two grids of one domain, by truncating or padding."""

import functools

import numpy as np

from pintcomm.space.space import Space
from sweepers.kernels.backend import Array


class Transfer:
    """Between levels. It carries the modes that both grids hold whole, along the last axis."""

    def __init__(self, fine: Space, coarse: Space) -> None:
        xp = fine.backend.xp
        from_fine, to_coarse, _ = _match_modes(fine, coarse, split_nyquist=False)
        self._fine, self._coarse = xp.asarray(from_fine), xp.asarray(to_coarse)
        self._xp, self._coarse_modes = xp, coarse.modes

    def restrict(self, fine: Array) -> Array:
        coarse = self._xp.zeros((*fine.shape[:-1], self._coarse_modes), fine.dtype)
        coarse[..., self._coarse] = fine[..., self._fine]
        return coarse

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        fine[..., self._fine] += coarse[..., self._coarse]


def resample(coefficients: Array, source: Space, target: Space) -> Array:
    """One field's coefficients on another grid. Refining keeps the whole series."""
    xp = target.backend.xp
    taken, placed, weights = map(xp.asarray, _match_modes(source, target, split_nyquist=True))
    result = xp.zeros(target.modes, target.spectral_dtype)
    result[placed] = coefficients[taken] * weights
    return result


def _match_modes(source: Space, target: Space, split_nyquist: bool) -> tuple[np.ndarray, ...]:
    """Flat indices into the source's and the target's modes, and a weight for each pair."""
    taken, placed, weights = zip(
        *(_match_axis(source, target, axis, split_nyquist) for axis in source.axes), strict=True
    )
    return (
        np.ravel_multi_index(np.ix_(*taken), source.mode_shape).ravel(),
        np.ravel_multi_index(np.ix_(*placed), target.mode_shape).ravel(),
        functools.reduce(np.multiply.outer, weights).ravel(),
    )


def _match_axis(
    source: Space, target: Space, axis: int, split_nyquist: bool
) -> tuple[np.ndarray, ...]:
    have, want = (space.signed_modes(axis, space.grid.parity).ravel() for space in (source, target))
    if source.grid.shape[axis] == target.grid.shape[axis]:
        return np.arange(len(have)), np.arange(len(want)), np.ones(len(want))
    limit = min(source.grid.mode_limit(axis), target.grid.mode_limit(axis))
    pairs = {number: (index, 1.0) for index, number in enumerate(have) if abs(number) < limit}
    if split_nyquist and limit < target.grid.mode_limit(axis):
        for index in np.flatnonzero(abs(have) == limit):
            pairs.update({sign * have[index]: (int(index), 0.5) for sign in (1, -1)})
    placed = np.array([index for index, number in enumerate(want) if number in pairs], int)
    found = [pairs[number] for number in want[placed]]
    return np.array([index for index, _ in found], int), placed, np.array([w for _, w in found])
