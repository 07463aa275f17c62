"""An operator's factor on each mode."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from pintcomm.equations.expressions import WAVENUMBER, WAVENUMBERS, Expr, Operator, show
from pintcomm.equations.pointwise import compute_on_host
from pintcomm.errors import InputError
from pintcomm.space.grid import Parity
from pintcomm.space.space import Space

Multiplier = tuple[tuple[complex, Operator], ...]
"""A sum of operators, each with its coefficient."""


def on_modes(
    multiplier: Iterable[tuple[complex, Operator]], space: Space, parity: Parity
) -> np.ndarray:
    """Host values that broadcast over this rank's modes of an operand of this parity. Collective."""
    values = np.asarray(sum(scale * _factor(part, space, parity) for scale, part in multiplier))
    return values if values.imag.any() else values.real


def kept_modes(space: Space, parity: Parity, fraction: float) -> np.ndarray:
    """True for the modes that dealiasing keeps."""
    # The margin drops a mode right at the limit, n/3 say, which would alias onto itself.
    limits = (fraction * space.grid.mode_limit(axis) - 1e-9 for axis in space.axes)
    kept = (abs(space.signed_modes(axis, parity)) < limit for axis, limit in enumerate(limits))
    return functools.reduce(np.logical_and, kept)


def _factor(operator: Operator, space: Space, parity: Parity) -> np.ndarray:
    k = [space.grid.fundamental(axis) * space.signed_modes(axis, parity) for axis in space.axes]
    factor = np.ones(())
    for axis, order in enumerate(operator.orders[: len(k)]):
        if order:
            # Between walls, each derivative of a cosine brings a minus sign.
            sign = (
                1j**order if space.grid.is_periodic else (-1) ** ((order + 1 - parity[axis]) // 2)
            )
            derivative = (sign if order % 2 else sign.real) * k[axis] ** order
            factor = factor * np.where(space.is_unpaired(axis) & bool(order % 2), 0, derivative)
    if operator.laplacians or operator.inverse_laplacians:
        laplacian = -sum(component**2 for component in k)
        power = operator.laplacians - operator.inverse_laplacians
        factor = factor * np.where(laplacian, np.where(laplacian, laplacian, 1) ** power, 0)
    if operator.filter is not sympy.S.One:
        factor = factor * _filter_on_modes(operator.filter, space, k)
    return factor


def _filter_on_modes(function: Expr, space: Space, k: list[np.ndarray]) -> np.ndarray:
    values = filter_values(function, k)
    if space.grid.is_periodic:
        # A Nyquist mode stands for both signs of its wavenumber.
        mirrored = [np.where(space.is_unpaired(axis), -k[axis], k[axis]) for axis in space.axes]
        values = values / 2 + filter_values(function, mirrored) / 2
    if not space.gather(np.asarray(np.isfinite(values).all())).all():
        raise InputError(
            f"the filter {show(function)} is not finite at every wavenumber. "
            "For one that divides by k, write where(k > 0, ..., 0)."
        )
    return values


def filter_values(function: Expr, k: Sequence[np.ndarray]) -> np.ndarray:
    symbols = dict(zip(WAVENUMBERS, k, strict=False))
    return compute_on_host(function, {**symbols, WAVENUMBER: np.sqrt(sum(part**2 for part in k))})


def filter_is_symmetric(function: Expr, axes: Iterable[int], conjugated: bool) -> bool:
    """Whether mirroring these axes' wavenumbers leaves it alone, or conjugates it. By sampling."""
    k = np.random.default_rng(0).normal(size=(3, 400)) * np.logspace(-4, 6, 400)
    signs = np.where(np.isin(range(3), list(axes)), -1, 1)[:, None]
    here, mirrored = (filter_values(function, list(sample)) for sample in (k, signs * k))
    expected = here.conj() if conjugated else here
    return bool(np.allclose(mirrored, expected, rtol=1e-9, atol=0, equal_nan=True))
