"""An operator's factor on each mode."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from pintcomm.equations.symbolic.expressions import WAVENUMBER, WAVENUMBERS, Expr, Operator
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.equations.symbolic.printing import show
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember
from pintcomm.space.axes import Axis
from pintcomm.space.grid import Grid, Parity
from pintcomm.space.space import Space

Multiplier = tuple[tuple[complex, Operator], ...]
"""A sum of operators, each with its coefficient."""

_MOST_SAMPLES = 1 << 18


def along_members(number: complex | ByMember, axes: int) -> complex | np.ndarray:
    """A number, shaped to broadcast with this rank's members in front of so many axes."""
    if not isinstance(number, ByMember):
        return number
    return number.own.reshape(-1, *[1] * axes) if len(number.own) > 1 else number.own.item()


def on_modes(
    multiplier: Iterable[tuple[complex, Operator]], space: Space, parity: Parity
) -> np.ndarray:
    """Host values that broadcast over this rank's modes of a series of this parity. Collective.

    With a Chebyshev axis, the multiplier must be one of those that `by_chebyshev_order` gives.
    If it differs among members, the values have an axis for them in front.
    """
    sized = [(along_members(size, len(space.axes)), part) for size, part in multiplier]
    with np.errstate(all="ignore"):
        values = np.asarray(sum(size * _factor(part, space, parity) for size, part in sized))
    return values if values.imag.any() else values.real


def by_chebyshev_order(
    multiplier: Iterable[tuple[complex, Operator]], grid: Grid
) -> dict[int, Multiplier]:
    """For each order of derivative along the Chebyshev axis, the horizontal multiplier beside it.

    The orders ascend. A grid without such an axis has only order 0.
    """
    if not grid.has_chebyshev:
        return {0: tuple(multiplier)}
    last, sums = len(grid.axes) - 1, dict[int, dict[Operator, complex]]()
    for size, operator in multiplier:
        if obstacle := chebyshev_obstacle(operator, grid):
            raise InputError(f"{obstacle}.")
        for chosen in itertools.product(range(last + 1), repeat=operator.laplacians):
            orders = [order + 2 * chosen.count(axis) for axis, order in enumerate(operator.orders)]
            terms, orders[last] = sums.setdefault(orders[last], {}), 0
            horizontal = Operator(tuple(orders), filter=operator.filter)
            terms[horizontal] = terms.get(horizontal, 0) + size
    return {
        order: tuple((size, horizontal) for horizontal, size in sums[order].items())
        for order in sorted(sums)
    }


def chebyshev_obstacle(operator: Operator, grid: Grid) -> str | None:
    """Why the grid's Chebyshev axis, if it has one, gives this operator no meaning."""
    if not grid.has_chebyshev:
        return None
    last = len(grid.axes) - 1
    if operator.inverse_laplacians:
        return (
            "inv_lap has no wall conditions along a Chebyshev axis. Name its result as a field "
            'under [constraints], such as psi = "lap(psi) - w", and give that its [walls]'
        )
    if operator.filter.free_symbols & {WAVENUMBER, WAVENUMBERS[last]}:
        return f"a filter cannot hold k or k{'xyz'[last]}, since a Chebyshev axis has no wavenumber"
    return None


def kept_modes(space: Space, parity: Parity, fraction: float) -> np.ndarray:
    """True for the modes that dealiasing keeps, shaped to broadcast. As a rule it is one True.

    A coarse level also stores the finest level's modes beyond its own share, as far as it can.
    """
    kept = np.ones((), bool)
    for number, axis in enumerate(space.grid.dealiased(fraction).axes):
        stored, own = space.storage.stored_numbers[number], space.numbers(number)
        if number in space.grid.wave_axes:
            stored, own = (axis.signed_modes(x, parity[number]) for x in (stored, own))
        if (abs(stored) >= axis.cutoff).any():
            kept = kept & (abs(own) < axis.cutoff)
    return kept


def _factor(operator: Operator, space: Space, parity: Parity) -> np.ndarray:
    axes = space.grid.axes
    assert not (space.grid.has_chebyshev and operator.order_along(space.axes[-1]))
    k = [axes[axis].fundamental * space.signed_modes(axis, parity) for axis in space.grid.wave_axes]
    factor = np.ones(())
    for axis, order in enumerate(operator.orders[: len(k)]):
        if order:
            factor = factor * axes[axis].derivative(order, space.numbers(axis), parity[axis])
    if operator.laplacians or operator.inverse_laplacians:
        laplacian = -sum(component**2 for component in k)
        power = operator.laplacians - operator.inverse_laplacians
        factor = factor * np.where(laplacian, np.where(laplacian, laplacian, 1) ** power, 0)
    if operator.filter is not sympy.S.One:
        factor = factor * _filter_on_modes(operator.filter, space, k)
    return factor


def _filter_on_modes(function: Expr, space: Space, k: list[np.ndarray]) -> np.ndarray:
    values = filter_values(function, k)
    axes = space.grid.wave_axes
    signless = [space.grid.axes[axis].is_signless(space.numbers(axis)) for axis in axes]
    if any(part.any() for part in signless):
        mirrored = [np.where(signless[axis], -k[axis], k[axis]) for axis in axes]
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


@functools.lru_cache(maxsize=256)
def filter_is_symmetric(function: Expr, grid: Grid, axis: int | None = None) -> bool:
    """Whether it is even in the wavenumber along `axis`; with none, whether it keeps reals real."""
    k = np.ix_(*(_sample_of_wavenumbers(grid.axes[n], len(grid.axes)) for n in grid.wave_axes))
    mirror = [-part if axis in (None, other) else part for other, part in enumerate(k)]
    here, mirrored = filter_values(function, k), filter_values(function, mirror)
    expected = here.conj() if axis is None else here
    with np.errstate(all="ignore"):
        return bool(np.allclose(mirrored, expected, rtol=1e-9, atol=0, equal_nan=True))


def _sample_of_wavenumbers(axis: Axis, dimensions: int) -> np.ndarray:
    """All wavenumbers of a short axis, or else the lowest and an even spread of the others."""
    highest, count = int(axis.mode_limit), int(_MOST_SAMPLES ** (1 / dimensions)) // 4
    numbers = np.union1d(np.arange(min(highest, count)), np.linspace(0, highest, count).round())
    return axis.fundamental * np.concatenate([-numbers, numbers])
