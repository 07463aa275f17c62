"""Moving coefficients between two grids of one domain, by truncating or padding."""

import numpy as np

from pintcomm.space.grid import Parity
from pintcomm.space.space import Space
from pintcomm.space.storage import Run, boxes
from sweepers.kernels.backend import Array


class ModeTransfer:
    """Moves the modes that two levels both hold whole. They lie along the arrays' last axis."""

    keeps_symbol = True
    """A linear part that is local to a mode acts on those modes alike on both levels."""

    def __init__(self, fine: Space, coarse: Space) -> None:
        self._fine, self._coarse = fine, coarse
        runs = (_runs(*_common_modes(fine, coarse, axis, fine.grid.parity)) for axis in fine.axes)
        self._boxes = [((..., *there), (..., *here)) for there, here in boxes(*runs)]

    def restrict(self, fine: Array) -> Array:
        coarse = self._coarse.backend.xp.zeros(
            (*fine.shape[:-1], self._coarse.all_modes), fine.dtype
        )
        source, target = self._fine.in_grid_order(fine), self._coarse.in_grid_order(coarse)
        for in_fine, in_coarse in self._boxes:
            target[in_coarse] = source[in_fine]
        return coarse

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        source, target = self._coarse.in_grid_order(coarse), self._fine.in_grid_order(fine)
        for in_fine, in_coarse in self._boxes:
            part = target[in_fine]
            part += source[in_coarse]


def _runs(first: np.ndarray, second: np.ndarray) -> list[Run]:
    """Cut two lists of indices into pairs of slices, which are far quicker to copy."""
    breaks = np.flatnonzero((np.diff(first) != 1) | (np.diff(second) != 1)) + 1
    return [
        (slice(int(one[0]), int(one[-1]) + 1), slice(int(other[0]), int(other[-1]) + 1))
        for one, other in zip(np.split(first, breaks), np.split(second, breaks), strict=True)
        if len(one)
    ]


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
