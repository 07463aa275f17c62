"""Warning of a start value or a source that dealiasing removes, wholly or largely."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pintcomm.equations.cautions.members import about_member, peaks
from pintcomm.equations.constraints import ALL_BUT_NYQUIST
from pintcomm.equations.programs.evaluation import Evaluator, is_finite_everywhere
from pintcomm.equations.symbolic.expressions import COORDINATES, TIME, Expr, terms, total
from pintcomm.equations.symbolic.multipliers import kept_modes
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.records import Fields
from pintcomm.space.axes import SINES
from pintcomm.space.space import Space
from pintcomm.space.spectrum import power_spectrum

_MOST_LOST = 0.25
"""Of a formula's power, apart from that of its mean."""
_VALUES_IN_A_SLAB = 1 << 20


def truncation_warnings(system: System, space: Space, fields: Fields) -> Iterator[str]:
    if system.kept_fraction == 1:
        return
    cause, advice = "dealiasing", "Raise domain.shape, or turn domain.dealias off."
    if system.kept_fraction == ALL_BUT_NYQUIST:
        cause, advice = "the constraints' loss of the Nyquist modes", "Raise domain.shape."
    is_noisy = set(system.sources)
    for field, start in system.initial.items():
        is_noisy |= {field} if start.free_symbols & is_noisy else set()
        for share, member in _first_loss(system, space, fields[field.name], field in is_noisy):
            yield member + (
                f"initial.{field.name}: the start value is truncated away by {cause}, which "
                f"removes {share:.0%} of its variation. {advice}"
            )
    evaluate, (start, end) = Evaluator(system, space), system.extent.box[TIME]
    t = start + 0.382 * (end - start)  # where no sine of t is zero
    for condition in system.conditions:
        wall = {COORDINATES[space.axes[-1]]: np.asarray(condition.position(space.grid))}
        [values] = evaluate.varied(condition.value, t, None, [wall])
        for share, member in _first_loss(system, space, values, is_noisy=False):
            yield member + (
                f"{condition.key}: the value {show(condition.value)} is truncated away by {cause}, "
                f"which removes {share:.0%} of its variation. {advice}"
            )
    for field, explicit in system.explicit.items():
        source = total(x for x in terms(explicit) if _is_source(x.operand, system))
        if source.is_number:
            continue
        values, has_noise = evaluate(source, t), bool(source.free_symbols & is_noisy)
        for share, member in _first_loss(system, space, values, has_noise):
            yield member + (
                f"{system.key_of(field)}: the source {show(source)} is truncated away by "
                f"{cause}, which removes {share:.0%} of its variation. {advice}"
            )


def _is_source(expr: Expr, system: System) -> bool:
    return expr.free_symbols.isdisjoint(system.fields)


def _first_loss(
    system: System, space: Space, values: np.ndarray, is_noisy: bool
) -> Iterator[tuple[float, str]]:
    """What the first member that loses too much loses, and the words that name it."""
    differs = values.ndim > len(space.axes)
    shares = _lost_shares(system, space if differs else space.single, values, is_noisy)
    for number in np.flatnonzero(shares)[:1].tolist():
        yield shares[number], about_member(system, number) if len(shares) == system.members else ""


def _lost_shares(system: System, space: Space, values: np.ndarray, is_noisy: bool) -> np.ndarray:
    """Each member's share of the power that is lost, or 0 if that is no cause for a warning."""
    over_grid = tuple(1 + axis for axis in space.axes)

    def mean(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Each member's mean, slab by slab: a huge grid has no room for copies."""
        slabs = np.array_split(rows, -(-rows.size // _VALUES_IN_A_SLAB), axis=1)
        # Each value of an array that is broadcast stands for equally many of a rank's points.
        weight = space.points / rows[0].size / math.prod(space.grid.shape)
        local = sum(function(slab).sum(over_grid, keepdims=True) for slab in slabs)
        return space.gather(np.asarray(weight * local)).sum(axis=0)

    sizes, parity = np.expand_dims(peaks(values, space), over_grid), space.grid.parity
    if not sizes.any():
        return np.zeros(len(sizes))
    sizes = np.where(sizes, sizes, 1)
    if not is_finite_everywhere(values, space):
        values = np.nan_to_num(
            values / sizes.reshape(sizes.shape[: values.ndim]), posinf=0, neginf=0
        )
        sizes = np.ones_like(sizes)
    rows = values.reshape((1,) * (sizes.ndim - values.ndim) + values.shape)
    level = 0 if SINES in parity else mean(lambda slab: slab / sizes, rows)
    power = mean(lambda slab: np.square(abs(slab / sizes - level)), rows).ravel()
    if not (varies := power >= (1000 * np.finfo(space.real_dtype).eps) ** 2).any():
        return np.zeros(len(sizes))
    xp, kept = space.backend.xp, kept_modes(space, parity, system.kept_fraction)
    coefficients = space.to_spectral(np.atleast_1d(values)).reshape(len(rows), *space.mode_shape)
    coefficients *= xp.asarray(kept)
    coefficients /= xp.asarray(sizes)
    if SINES not in parity and all(0 in numbers for numbers in space.mode_numbers):
        coefficients[:, *(0 for _ in space.axes)] = 0  # the mean
    if space.grid.has_chebyshev:  # Its spectrum weighs the points unlike `mean`.
        rows = space.backend.to_host(space.to_physical(coefficients)).reshape(-1, *space.shape)
        left = mean(lambda slab: np.square(abs(slab), dtype=float), rows).ravel()
    else:
        left = power_spectrum(space, coefficients.reshape(-1), parity).sum(axis=-1)
    shares = 1 - left / np.where(varies, power, 1)
    # Noise is meant to lose its share of the modes. It gets a warning at half of what it keeps.
    most = 1 - system.kept_fraction ** len(space.axes) / 2 if is_noisy else _MOST_LOST
    return np.where(varies & (shares > most), shares, 0)
