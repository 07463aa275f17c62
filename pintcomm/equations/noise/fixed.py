"""Random fields that are fixed in time. They use RandomState, whose streams NumPy never changes."""

import functools
import math

import numpy as np
import scipy.fft

from pintcomm.equations.reading.fixed_fields import Noise, SmoothNoise
from pintcomm.space.axes import SINES, Axis, ChebyshevAxis
from pintcomm.space.grid import Grid
from pintcomm.space.regions import Region

_MARGIN = 1 + 1e-12
"""Keeps a mode whose wavenumber is the limit itself, whatever the round-off."""


def fixed_noise(noise: Noise, grid: Grid, region: Region) -> list[np.ndarray]:
    """The values in a region, for each of the seeds."""
    if isinstance(noise, SmoothNoise):
        return [_smooth_noise(seed, noise.k, grid, region) for seed in noise.seeds]
    return [_point_noise(seed, grid, region) for seed in noise.seeds]


def _point_noise(seed: int, grid: Grid, region: Region) -> np.ndarray:
    """Independent normal values. Each row has a stream, so any rank can make its own."""
    if len(grid.shape) == 1:
        return np.random.RandomState([seed, 0]).standard_normal(grid.shape)
    (count, *shape), (own_rows, *own_part) = grid.shape, region
    streams = (np.random.RandomState([seed, row]) for row in range(count)[own_rows])
    values = np.empty([side.stop - side.start for side in region])
    for row, stream in zip(values, streams, strict=True):
        row[...] = stream.standard_normal(shape)[tuple(own_part)]
    return values


def _smooth_noise(seed: int, limit: float, grid: Grid, region: Region) -> np.ndarray:
    """A sum of the waves up to a wavenumber, with normal weights and a mean square of 1."""
    waves = [_wavenumbers(axis, limit) for axis in grid.axes]
    weights = np.random.RandomState([seed, 0, 1]).standard_normal([len(k) for k in waves])
    weights *= functools.reduce(np.add.outer, [k**2 for k in waves]) <= (_MARGIN * limit) ** 2
    values = weights / math.sqrt(np.sum(weights**2))
    # The axis that the ranks split comes first, so that none holds the whole grid.
    for n in sorted(range(len(waves)), key=lambda n: region[n] == slice(0, grid.shape[n])):
        along = _summed(np.moveaxis(values, n, -1), grid.axes[n])
        values = np.moveaxis(along[..., region[n]], -1, n)
    return np.ascontiguousarray(values)


def smooth_noise_obstacle(limit: float, grid: Grid) -> str | None:
    """Say why the grid cannot hold `smooth_noise` up to this wavenumber, if it cannot."""
    lowest = [_fundamental(axis) for axis in grid.axes]
    sines = [k for k, axis in zip(lowest, grid.axes, strict=True) if axis.series == SINES]
    if _MARGIN * limit < (least := math.hypot(*sines) or min(lowest)):
        return f"holds no wave, since the domain's least wavenumber is {least:.6g}. Raise k"
    for name, axis, fundamental in zip("xyz", grid.axes, lowest, strict=False):
        # A Chebyshev series needs π/2 coefficients for each half wave.
        needed = (_MARGIN * limit // fundamental) * (math.pi / 2) ** isinstance(axis, ChebyshevAxis)
        if needed >= min(axis.mode_limit, axis.cutoff):
            kept = " after dealiasing" * (needed < axis.mode_limit)
            return (
                f"has shorter waves than the {axis.points} points along {name} hold{kept}. "
                "Raise domain.shape, or lower k"
            )
    return None


def _fundamental(axis: Axis) -> float:
    return (1 + axis.is_periodic) * math.pi / (axis.high - axis.low)


def _wavenumbers(axis: Axis, limit: float) -> np.ndarray:
    """One for each real wave. If periodic: the constant, and then cosine and sine in turn."""
    most = int(_MARGIN * limit // _fundamental(axis))
    numbers = np.arange(1, 2 * most + 2) // 2 if axis.is_periodic else np.arange(most + 1)
    return _fundamental(axis) * numbers[int(axis.series == SINES) :]


def _summed(weights: np.ndarray, axis: Axis) -> np.ndarray:
    """The values at the axis's points, from the weights of waves that have a mean square of 1."""
    if axis.is_periodic:
        pairs = (weights[..., 1::2] - 1j * weights[..., 2::2]) / math.sqrt(2)
        modes = np.concatenate([weights[..., :1], pairs], axis=-1)
        return scipy.fft.irfft(modes, axis.points, norm="forward")
    if isinstance(axis, ChebyshevAxis):
        numbers = np.arange(weights.shape[-1])[:, None]
        phases = numbers * _fundamental(axis) * (axis.coordinates() - axis.low)
        return weights @ (np.cos(phases) * np.where(numbers, math.sqrt(2), 1))
    inverse = scipy.fft.idst if axis.series == SINES else scipy.fft.idct
    return inverse(weights, n=axis.points, norm="ortho") * math.sqrt(axis.points)
