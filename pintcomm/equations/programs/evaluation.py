"""Evaluating an expression on whole arrays: for start values, coefficients and diagnostics."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.equations.files import StoredField
from pintcomm.equations.noise.fixed import fixed_noise
from pintcomm.equations.reading.fixed_fields import Noise, WhiteNoise
from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    IDENTITY,
    TIME,
    Applied,
    Expr,
    Operator,
    Reduction,
    by_member,
)
from pintcomm.equations.symbolic.multipliers import along_members, by_chebyshev_order, on_modes
from pintcomm.equations.symbolic.pointwise import array_functions, compute
from pintcomm.equations.system import System
from pintcomm.space.grid import Parity
from pintcomm.space.paths import BRIEF_USE
from pintcomm.space.space import Space
from pintcomm.space.transfer import resample
from sweepers.kernels.backend import Array

_MOST_KEPT_FACTORS = 1 << 16
"""A longer multiplier over all modes of a dealiased grid is made anew for each use."""
PRECISION_ADVICE = 'Rescale the case, or set method.precision = "double".'


class Evaluator:
    """Gives arrays of `xp` that broadcast over this rank's points. All methods are collective.

    Set-up uses NumPy on every device, so that a CPU and a GPU start from the same bits.
    What differs among members has an axis for them in front.
    """

    def __init__(
        self, system: System, space: Space, xp: ModuleType = np, of_states: bool = False
    ) -> None:
        """With `of_states`, its fields have no mode that `space` does not store."""
        self._of_states = of_states
        self._system, self._space, self._xp = system, space, xp
        self._fixed: dict[Expr, Array] = {}
        self._multipliers: dict[Expr, dict[int, Array]] = {}

    def __call__(
        self, expr: Expr, t: float = 0.0, fields: Mapping[Expr, Array] | None = None
    ) -> Array:
        return self.varied(expr, t, fields, [{}])[0]

    def varied(
        self,
        expr: Expr,
        t: float,
        fields: Mapping[Expr, Array] | None,
        changes: Iterable[Mapping[Expr, Array]],
    ) -> list[Array]:
        """The values after each change of symbols, which operators and reductions do not see."""
        values = {TIME: self._xp.asarray(float(t)), **(fields or {})}

        def known(change: Mapping[Expr, Array], part: Expr) -> Array | None:
            return change[part] if part in change else self._leaf(part, values)

        with np.errstate(all="ignore"):
            return [self._compute(expr, functools.partial(known, change)) for change in changes]

    def _own_copy(self, field: Array, expr: Expr) -> Array:
        field = field if self._system.is_complex(expr) else field.real
        if self._xp is np and self._space.backend.on_gpu:
            return self._space.backend.to_host(field)
        return field.copy()

    def _compute(self, expr: Expr, known: Callable[[Expr], Array | None]) -> Array:
        def lift(number: complex) -> Array:
            return self._xp.asarray(along_members(number, len(self._space.axes)))

        return compute(expr, known, array_functions(self._xp), lift)

    def _leaf(self, expr: Expr, values: dict[Expr, Array]) -> Array | None:
        if expr in values:
            return values[expr]
        if expr.is_Symbol:
            if expr not in self._fixed:
                self._fixed[expr] = self._xp.asarray(self._fixed_field(expr))
            return self._fixed[expr]
        if not isinstance(expr, Applied | Reduction):
            return None
        inner = expr.operand if isinstance(expr, Applied) else expr.operands[0]
        operand = self._compute(inner, lambda part: self._leaf(part, values))
        if isinstance(expr, Applied):
            values[expr] = self._apply(expr, operand)
        else:
            values[expr] = self._xp.asarray(reduce_field(expr.name, operand, self._space))
        return values[expr]

    def _apply(self, applied: Expr, operand: Array) -> Array:
        """Nothing is dealiased here, so any operand but a state's field needs all the modes."""
        basis, parts = self._system.basis, (applied.operator, applied.operand)
        is_stored = self._of_states and applied.operand in self._system.fields
        differs = operand.ndim > len(self._space.axes) or by_member(applied.operator.filter)
        own = self._space if differs else self._space.single
        space = own if is_stored else own.whole()
        parity = basis.operand_parity(*parts)
        if (multipliers := self._multipliers.get(applied)) is None:
            multipliers = {}
            for order, across in by_chebyshev_order([(1.0, applied.operator)], space.grid).items():
                factor = on_modes(across, space, parity)
                dtype = space.complex_dtype if np.iscomplexobj(factor) else space.real_dtype
                multipliers[order] = space.backend.xp.asarray(factor.astype(dtype))
            # By the whole grid's size, since making a multiplier is collective.
            size = math.prod(space.storage.whole_shape)
            if space is own or size <= _MOST_KEPT_FACTORS or _is_one_axis(applied.operator):
                self._multipliers[applied] = multipliers
        modes = space.to_spectral(operand, parity)
        terms = (_slope(modes, order, space) * factor for order, factor in multipliers.items())
        coefficients = functools.reduce(space.backend.xp.add, terms)
        return self._own_copy(space.to_physical(coefficients, basis.result_parity(*parts)), applied)

    def _fixed_field(self, symbol: Expr) -> np.ndarray:
        system = self._system
        if symbol in COORDINATES:
            return self._space.coordinates(COORDINATES.index(symbol))
        source = system.sources[symbol]
        if isinstance(source, WhiteNoise):
            return np.zeros([1] * len(self._space.axes))
        if isinstance(source, Noise):
            origin, parity = self._space.single.whole(system.grid), system.grid.parity
            fields = fixed_noise(source, origin.grid, origin.region)
        else:
            terms = (*system.explicit.values(), *system.diagnostics.values())
            parity = source.parity(is_coefficient=any(symbol in x.free_symbols for x in terms))
            members = system.share if system.agree(source.differs_among_members) else [0]
            origins, fields = zip(
                *(self._from_file(source, parity, m) for m in members), strict=True
            )
            origin = origins[0]
        fields = [self._on_grid(values, origin, parity, symbol) for values in fields]
        return np.stack(fields) if fields[1:] else fields[0]

    def _on_grid(self, values: Array, origin: Space, parity: Parity, symbol: Expr) -> Array:
        """One member's values, taken from the grid of `origin` to this one."""
        if origin.grid.shape == self._space.grid.shape:
            return values
        space = self._space.single.whole()
        coefficients = resample(origin.to_spectral(values, parity), origin, space, parity)
        return self._own_copy(space.to_physical(coefficients, parity), symbol)

    def _from_file(
        self, source: StoredField, parity: Parity, member: int
    ) -> tuple[Space, np.ndarray]:
        """A grid on these ranks that holds all the file's modes, and this rank's values on it."""
        space, agree = self._space.single, self._system.agree
        grid, is_complex = agree(source.describe)
        least = np.minimum(space.grid.shape, 2 * space.comm.Get_size())
        wide = grid.resized(np.maximum(grid.shape, least).tolist())
        if wide == grid or not space.is_split:
            origin = space.whole(grid)
            return origin, agree(lambda: source.read(origin.region, member))
        # Too thin to share out, so each rank widens it alone first.
        device = (space.real_dtype, space.backend)
        thin = Space(grid.dealiased(1), is_complex, *device, Alone(), path=BRIEF_USE)
        whole, origin = thin.whole(wide), space.whole(wide)
        coefficients = thin.to_spectral(agree(lambda: source.read(thin.region, member)), parity)
        values = whole.to_physical(resample(coefficients, thin, whole, parity), parity)
        return origin, space.backend.to_host(values)[origin.region]


def _slope(coefficients: Array, order: int, space: Space) -> Array:
    """A derivative of this order along the Chebyshev axis, in the shape of the modes."""
    if order:
        source = coefficients.reshape(1, 1, -1)
        coefficients = space.backend.xp.empty_like(source)
        space.backend.compile([space.differentiation(source, coefficients, [(0, order)])])()
    return coefficients.reshape(*space.member_shape, *space.mode_shape)


def _is_one_axis(operator: Operator) -> bool:
    """Whether it is a derivative along a single axis, whose multiplier is a vector."""
    return (
        operator._replace(orders=IDENTITY.orders) == IDENTITY
        and sum(map(bool, operator.orders)) < 2
    )


def relative_weights(space: Space) -> np.ndarray:
    """The quadrature weights of this rank's points along the last axis, over their mean."""
    axis = space.grid.axes[-1]
    return axis.points * axis.weights()[space.region[-1]]


def reduce_field(name: str, values: Array, space: Space) -> Array:
    """Reduce values that broadcast over this rank's points, to an array of no axes. Collective.

    Values that differ between members give a number for each, shaped to broadcast as they do.
    """
    xp = np if isinstance(values, np.ndarray | np.generic) else space.backend.xp
    members = values.shape[: -len(space.axes)]
    rows = space.in_point_order(xp.broadcast_to(values, (*members, *space.shape)))
    reduced = _reduce_members(name, rows.reshape(-1, space.points), space)
    return reduced.reshape((*members, *(1,) * len(space.axes)) if members else ())


def reduce(name: str, rows: Array, space: Space) -> Array:
    """Reduce rows of values over the whole domain, to (rows, *member_shape). Collective."""
    reduced = _reduce_members(name, rows.reshape(-1, space.points), space)
    return reduced.reshape(len(rows), *space.member_shape)


def _reduce_members(name: str, rows: Array, space: Space) -> Array:
    is_sum = name in ("integral", "mean")
    if is_sum:
        scale = (space.grid.volume if name == "integral" else 1) / math.prod(space.grid.shape)
        dtype = np.result_type(rows.dtype, np.float64)
        if space.grid.has_chebyshev:
            xp = np if isinstance(rows, np.ndarray) else space.backend.xp
            planes = rows.reshape(len(rows), space.shape[-1], -1).sum(axis=2, dtype=dtype)
            rows = planes * xp.asarray(relative_weights(space))
        local = scale * rows.sum(axis=1, dtype=dtype)
    else:
        local = getattr(rows.real, name)(axis=1)
    if not space.is_split:
        return local
    on_host = local if isinstance(local, np.ndarray) else space.backend.to_host(local)
    return getattr(space.gather(on_host), "sum" if is_sum else name)(axis=0)


def is_finite_everywhere(values: np.ndarray, space: Space) -> bool:
    """Whether every rank's host values are finite in the grid's precision. Collective."""
    fits = _largest_modulus(values) <= float(np.finfo(space.real_dtype).max)
    return bool(space.gather(np.asarray(fits)).all())


def peak(values: np.ndarray, space: Space) -> float:
    """The largest finite modulus among all ranks' host values. Collective."""
    if not math.isfinite(size := _largest_modulus(values)):
        size = np.max(abs(values), initial=0, where=np.isfinite(abs(values)))
    return float(space.gather(np.asarray(size, float)).max())


def _largest_modulus(values: np.ndarray) -> float:
    """NaN if there is one. Real values need no second array, which on a huge grid takes long."""
    ends = values if np.iscomplexobj(values) else [values.min(initial=0), values.max(initial=0)]
    return float(np.abs(ends).max(initial=0))


def precision_hint(values: np.ndarray, space: Space) -> str:
    """What to add to an error if double precision would hold these values. Collective."""
    if (
        space.real_dtype == np.float64
        or not space.gather(np.asarray(np.isfinite(values).all())).all()
    ):
        return ""
    return f" It is too large for single precision, which ends at 3.4e+38. {PRECISION_ADVICE}"
