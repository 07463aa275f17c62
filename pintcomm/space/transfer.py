"""Moving coefficients between two grids of one domain, by truncating or padding."""

import numpy as np

from pintcomm.space.grid import Parity
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array


class ModeTransfer:
    """Moves the modes that two levels both hold whole. They lie along the arrays' last axis."""

    def __init__(self, fine: Space, coarse: Space) -> None:
        xp = fine.backend.xp
        pairs = (_common_modes(fine, coarse, axis, fine.grid.parity) for axis in fine.axes)
        from_fine, to_coarse = zip(*pairs, strict=True)
        members = np.arange(fine.members)[:, None]
        self._fine, self._coarse = (
            xp.asarray((members * space.modes + space.storage.flat_indices(indices)).ravel())
            for space, indices in ((fine, from_fine), (coarse, to_coarse))
        )
        self._xp, self._coarse_modes = xp, coarse.all_modes

    def restrict(self, fine: Array) -> Array:
        coarse = self._xp.zeros((*fine.shape[:-1], self._coarse_modes), fine.dtype)
        coarse[..., self._coarse] = fine[..., self._fine]
        return coarse

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        fine[..., self._fine] += coarse[..., self._coarse]


def resample(coefficients: Array, source: Space, target: Space, parity: Parity) -> Array:
    """One field's coefficients on another grid, with every mode that it can hold. Collective.

    Both spaces store all their modes.
    """
    modes = source.in_grid_order(coefficients)
    for axis in source.axes:
        if source.grid.shape[axis] != target.grid.shape[axis]:
            along = _resampled(modes.swapaxes(0, axis), source, target, axis, parity)
            modes = along.swapaxes(0, axis)
    result = target.backend.xp.empty(target.modes, target.spectral_dtype)
    target.in_grid_order(result)[...] = modes
    halved = target.halved_axis
    if halved is not None and target.grid.shape[halved] < source.grid.shape[halved]:
        _pair_highest_modes(result, target, halved)
    return result


def _shared_limit(source: Space, target: Space, axis: int) -> float:
    """The mode number below which both grids hold every mode of an axis whole."""
    first, second = (space.grid.axes[axis] for space in (source, target))
    return np.inf if first.points == second.points else min(first.mode_limit, second.mode_limit)


def _common_modes(
    source: Space, target: Space, axis: int, parity: Parity
) -> tuple[np.ndarray, np.ndarray]:
    """The indices, in each space, of this rank's modes that both store and hold whole."""
    have, want = (space.signed_modes(axis, parity).ravel() for space in (source, target))
    numbers, taken, placed = np.intersect1d(have, want, return_indices=True)
    is_whole = abs(numbers) < _shared_limit(source, target, axis)
    order = np.argsort(placed[is_whole])
    return taken[is_whole][order], placed[is_whole][order]


def _resampled(modes: Array, source: Space, target: Space, axis: int, parity: Parity) -> Array:
    """Truncate or pad the array's first axis, which is this axis of the grids.

    The coarser grid has one coefficient for the modes ±limit, where the finer has one for each.
    """
    backend, limit = target.backend, _shared_limit(source, target, axis)
    result = backend.xp.zeros((len(target.mode_numbers[axis]), *modes.shape[1:]), modes.dtype)
    taken, placed = map(backend.xp.asarray, _common_modes(source, target, axis, parity))
    if len(taken):
        result[placed] = modes[taken]
    have, want = (
        np.flatnonzero(abs(space.signed_modes(axis, parity)) == limit).tolist()
        for space in (source, target)
    )
    highest = sum((modes[index] for index in have), backend.xp.zeros_like(modes[0, ...]))
    count = len(have)
    if axis == source.storage.shared_axis:  # A sine series has its highest mode on the first rank.
        highest = backend.xp.asarray(source.gather(backend.to_host(highest)).sum(axis=0))
        count = int(source.gather(np.asarray(count)).sum())
    for index in want if count else ():
        # Walls and the halved axis store one of the two, which stands for both.
        is_refining = limit < target.grid.axes[axis].mode_limit
        result[index] = highest * (0.5 if is_refining else 2 / count)
    return result


def _pair_highest_modes(coefficients: Array, space: Space, halved: int) -> None:
    """Give the halved axis's highest mode the conjugate symmetry of a real field, in place."""
    highest = np.flatnonzero(space.is_unpaired(halved))
    if not len(highest):
        return
    own = [np.arange(len(numbers)) for numbers in space.mode_numbers]
    own[halved] = highest
    mirrored = list(own)
    for axis in (axis for axis in range(halved) if space.grid.axes[axis].has_complex_modes):
        numbers, points = space.mode_numbers[axis], space.grid.shape[axis]
        index_of = {number % points: index for index, number in enumerate(numbers)}
        mirrored[axis] = np.array([index_of[-number % points] for number in numbers])
    here, there = (space.backend.xp.asarray(space.storage.flat_indices(i)) for i in (own, mirrored))
    coefficients[here] = (coefficients[here] + coefficients[there].conj()) / 2
