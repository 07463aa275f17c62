"""The power of a field in shells of wavenumbers.

A Chebyshev axis has no wavenumber. The shells are then horizontal, and hold the mean along it.
"""

import math

import numpy as np

from pintcomm.space.chebyshev import ChebyshevStage
from pintcomm.space.engines import make_engine
from pintcomm.space.grid import Grid, Parity
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array

_MODES_AT_A_TIME = 1 << 18
"""Binning takes a few arrays of this length, and none as large as the grid."""


def shell_wavenumbers(grid: Grid) -> np.ndarray:
    """The shells' centres. They lie the largest fundamental apart, so that none is empty."""
    if not (axes := [grid.axes[number] for number in grid.wave_axes]):
        return np.zeros(0)
    highest = math.hypot(*(axis.fundamental * int(axis.mode_limit) for axis in axes))
    return _width(grid) * np.arange(math.floor(highest / _width(grid) + 0.5 + 1e-9) + 1)


def _width(grid: Grid) -> float:
    axes = [grid.axes[number] for number in grid.wave_axes]
    wide_axes = [axis for axis in axes if axis.mode_limit >= 1] or axes[:1]
    return max(axis.fundamental for axis in wide_axes)


def power_spectrum(space: Space, coefficients: Array, parity: Parity) -> np.ndarray:
    """Bin the power on the device. It is whole on every rank, and sums to the mean square.

    It is shaped (*member_shape, shells).
    """
    grid, xp, members = space.grid, space.backend.xp, space.members
    count, modes = len(shell_wavenumbers(grid)), coefficients.reshape(members, *space.mode_shape)
    if grid.has_chebyshev:
        modes = xp.stack([_root_mean_squares(space, own) for own in modes])
    weights = [xp.asarray(weight) for weight in multiplicities(space)]
    scales = [axis.fundamental / _width(grid) for axis in grid.axes]
    squares = [xp.asarray((scales[a] * space.signed_modes(a, parity)) ** 2) for a in grid.wave_axes]
    local, offsets = xp.zeros(members * count), xp.asarray(count * np.arange(members)[:, None])
    step = max(1, _MODES_AT_A_TIME // (members * math.prod(space.mode_shape[1:])))
    for first in range(0, modes.shape[1], step):
        rows = slice(first, first + step)
        power = xp.square(abs(modes[:, rows]).astype(float))
        for weight in _within(rows, weights):
            power *= weight
        # The margin puts a mode that lies between two shells in the outer one, on every device.
        shells = (xp.sqrt(sum(_within(rows, squares))) + (0.5 + 1e-9)).astype(np.int32)
        bins = shells.ravel() if members == 1 else (offsets + shells.ravel()).ravel()
        local += xp.bincount(bins, weights=power.ravel(), minlength=len(local))
    return space.gather(space.backend.to_host(local)).sum(axis=0).reshape(*space.member_shape, -1)


def _root_mean_squares(space: Space, modes: Array) -> Array:
    """Each horizontal mode's root mean square along the Chebyshev axis, by quadrature."""
    xp, axis, columns = space.backend.xp, space.grid.axes[-1], modes.reshape(len(modes), -1)
    stage, weights = ChebyshevStage(make_engine(space.backend)), xp.asarray(axis.weights()[:, None])
    squares, step = xp.empty(columns.shape[1]), max(1, _MODES_AT_A_TIME // axis.points)
    for first in range(0, len(squares), step):
        some = columns[:, first : first + step]
        values = xp.zeros((1, axis.points, some.shape[1]), modes.dtype)
        values[0, : len(some)] = some
        stage.inverse(values, values, values)
        squares[first : first + step] = (xp.square(abs(values[0]).astype(float)) * weights).sum(0)
    return xp.sqrt(squares).reshape(1, *modes.shape[1:])


def multiplicities(space: Space) -> list[np.ndarray]:
    """For how many waves each stored mode stands, as factors that each vary along one axis."""
    factors = (
        axis.multiplicity(space.numbers(number), number == space.halved_axis)
        for number, axis in enumerate(space.grid.axes)
    )
    return [factor.astype(float) for factor in factors if (factor != 1).any()]


def _within(rows: slice, factors: list[Array]) -> list[Array]:
    return [factor if len(factor) == 1 else factor[rows] for factor in factors]
