"""The value of a series at any point of the domain."""

import math
from collections.abc import Sequence

import numpy as np

from pintcomm.space.grid import Parity
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array


def value_at(space: Space, coefficients: Array, parity: Parity, point: Sequence[float]) -> complex:
    """Sum the series at a point, in one pass over its modes. Collective."""
    factors = [_waves(space, axis, parity, place) for axis, place in enumerate(point)]
    first = np.ones(space.mode_shape[0]) * math.prod(x.ravel() for x in factors if x.size == len(x))
    others = math.prod(x[0] for x in factors if x.size != len(x))
    # The device sums along the first axis, which leaves the host at most two planes.
    modes = coefficients.reshape(space.mode_shape)
    real, imag = space.backend.to_host(space.backend.mix(np.stack([first.real, first.imag]), modes))
    local = np.sum((real + 1j * imag) * others, dtype=complex)
    value = complex(space.gather(np.asarray(local)).sum())
    return value if space.is_complex else value.real


def values_of_members(
    space: Space, coefficients: Array, parity: Parity, point: Sequence[np.ndarray]
) -> np.ndarray:
    """`value_at` for all members at once. A coordinate has one value, or one for each member."""
    xp, modes = space.backend.xp, coefficients.reshape(space.members, *space.mode_shape)
    for axis, places in enumerate(point):
        waves = np.stack([_waves(space, axis, parity, place) for place in places.tolist()])
        along = 1 + space.along_modes(axis, np.empty(0)).shape.index(0)
        modes = (modes * xp.asarray(waves)).sum(axis=along, keepdims=True)
    values = space.gather(space.backend.to_host(modes)).sum(axis=0)
    return values if space.is_complex else values.real


def _waves(space: Space, number: int, parity: Parity, place: float) -> np.ndarray:
    """What each mode of one axis contributes at a place, shaped to broadcast over the modes."""
    axis, numbers = space.grid.axes[number], space.numbers(number)
    waves = axis.waves_at(place, numbers, parity[number])
    return waves * axis.multiplicity(numbers, number == space.halved_axis)
