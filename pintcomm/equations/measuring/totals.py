"""Means, integrals and extremes as the totals of kernels, so that no grid is stored for them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pintcomm.equations.measuring.forms import Forms
from pintcomm.equations.measuring.on_walls import modes_on
from pintcomm.equations.measuring.readout import ForEachState, Known, Readout
from pintcomm.equations.programs.evaluation import relative_weights
from pintcomm.equations.programs.program import Summing
from pintcomm.equations.symbolic.expressions import (
    IDENTITY,
    Expr,
    Function,
    as_number,
    constant,
    terms,
    total,
)
from pintcomm.equations.system import System
from pintcomm.language.by_member import ByMember, all_values, own_values
from pintcomm.space.space import Space
from pintcomm.space.spectrum import multiplicities
from sweepers.kernels.arrays import Array, Repeated, Stack
from sweepers.kernels.functions import absolute, select
from sweepers.kernels.ops import Map, Op, Work
from sweepers.kernels.tracing import Operand, Total, Value

SUMS, EXTREMES = ("mean", "integral"), ("max", "min")

_Pair = tuple[Expr, Expr | str | None]
"""Linear expressions a and b in a*conj(b), or one alone, or one and the wall that it is read on."""


class Totals:
    """Some reductions whose operands `Forms.can_compile`, as one list of operations. Collective.

    Linear terms of a mean, and those that Parseval's theorem serves, are summed over the modes,
    and all else at the points. It also takes the calls that have `Forms.wall_terms`.
    """

    def __init__(self, system: System, space: Space, calls: Sequence[Expr]) -> None:
        self._system, self._space, self.calls = system, space, calls
        forms = Forms(system, space)
        self._pairs: dict[Expr, list[tuple[complex, _Pair]]] = {call: [] for call in calls}
        self._constants: dict[Expr, complex] = dict.fromkeys(calls, 0.0)
        self._at_points = {call: call.operands[0] for call in calls if call.name in EXTREMES}
        for call in (call for call in calls if call.name not in EXTREMES):
            if on_walls := forms.wall_terms(call):
                self._pairs[call] = [_sized(size, (expr, wall)) for size, expr, wall in on_walls]
            else:
                self._share_out(call, forms)
        pairs = [pair for parts in self._pairs.values() for _, pair in parts]
        self._linear = list(dict.fromkeys(x for pair in pairs for x in pair if not _is_place(x)))
        exprs = list(self._at_points.values())
        self._modes = Readout(system, space, self._linear, at_points=False) if pairs else None
        self._points = Readout(system, space, exprs, at_points=True) if exprs else None
        self._work: ForEachState[tuple[Work, list[Map]]] = ForEachState()

    def __call__(self, state: Array, known: Known) -> dict[Expr, np.ndarray]:
        for readout in filter(None, (self._modes, self._points)):
            readout.prepare(known)
        work, maps = self._work(state, self._bind)
        work()
        space = self._space
        by_rank = space.gather(np.concatenate([op.totals() for op in maps], axis=-1))
        with np.errstate(all="ignore"):
            values = self._values(iter(by_rank.T))
        shape = (space.members, *(1,) * len(space.axes)) if space.member_shape else ()
        return {call: np.asarray(x).reshape(shape) for call, x in values.items()}

    def _share_out(self, call: Expr, forms: Forms) -> None:
        rest = []
        for term in terms(call.operands[0]):
            if term.operand.is_number and term.operator == IDENTITY:
                self._constants[call] += term.coefficient * as_number(term.operand)
            elif pair := forms.pair_in(term):
                self._pairs[call].append(_sized(term.coefficient, pair))
            else:
                rest.append(term)
        if rest and not forms.can_compile(total(rest)):  # It holds no field, as in u**2 + x*t.
            self._pairs[call], self._constants[call] = [], 0.0
        if rest:
            self._at_points[call] = total(rest) if self._pairs[call] else call.operands[0]
            self._constants[call] *= bool(self._pairs[call])

    def ops(self, state: Stack) -> list[Op]:
        """The operations for a stack of one state."""
        return [
            *(self._modes.ops(state, self._over_modes()) if self._modes else ()),
            *(self._points.ops(state, self._over_points()) if self._points else ()),
        ]

    def _bind(self, state: Array) -> tuple[Work, list[Map]]:
        ops = self.ops(state)
        maps = [op for op in ops if isinstance(op, Map) and op.trace.totals]
        return self._space.backend.compile(ops), maps

    def _over_modes(self) -> Summing:
        space, seconds = self._space, [b for parts in self._pairs.values() for _, (_, b) in parts]
        weights = {b: _mean_factors(space, b) for b in seconds if _is_place(b)}
        weights["pair"] = [] if all(map(_is_place, seconds)) else multiplicities(space)

        def formula(rows: list[Value], *operands: Operand) -> list[Total]:
            value = dict(zip(self._linear, rows, strict=True))
            factors = (operand[0, 0] for operand in operands)
            weight = {key: math.prod(next(factors) for _ in own) for key, own in weights.items()}

            def product(a: Expr, b: Expr | str | None) -> Value:
                if _is_place(b):
                    return value[a] * weight[b]
                return value[a] * value[b].conjugate() * weight["pair"]

            totals = []
            for call, parts in self._pairs.items():
                if parts:
                    first, *others = (product(*pair) * size for size, pair in parts)
                    totals += self._sums(call, sum(others, first))
            return totals

        factors = (_along_one_axis(factor, space) for own in weights.values() for factor in own)
        return Summing(formula, tuple(factors))

    def _over_points(self) -> Summing:
        def formula(rows: list[Value], *weights: Operand) -> list[Total]:
            totals = []
            for call, value in zip(self._at_points, rows, strict=True):
                if call.name in SUMS:
                    totals += self._sums(call, value * weights[0][0, 0] if weights else value)
                else:
                    totals += _greatest(value if call.name == "max" else -value, _is_modulus(call))
            return totals

        space = self._space
        if not space.grid.has_chebyshev or all(call.name in EXTREMES for call in self._at_points):
            return Summing(formula)
        vector = relative_weights(space).astype(space.real_dtype).reshape(1, 1, -1)
        plane = math.prod(space.shape[:-1])
        weights = Repeated(space.backend.xp.asarray(vector), plane, space.all_points)
        return Summing(formula, (weights,))

    def _sums(self, call: Expr, value: Value) -> list[Total]:
        parts = (value.real, value.imag) if self._system.is_complex(call) else (value.real,)
        return [Total("sum", part) for part in parts]

    def _values(self, columns: Iterator[np.ndarray]) -> dict[Expr, np.ndarray]:
        """Read the totals, each shaped (*member_shape, ranks), in the order of the formulas."""

        def next_sum(call: Expr) -> np.ndarray:
            real = next(columns).sum(axis=-1)
            return real + 1j * next(columns).sum(axis=-1) if self._system.is_complex(call) else real

        grid = self._space.grid
        values = {call: own_values(number) for call, number in self._constants.items()}
        for call in (call for call, parts in self._pairs.items() if parts):
            values[call] = values[call] + next_sum(call)
        for call in self._at_points:
            if call.name in SUMS:
                values[call] = values[call] + next_sum(call) / math.prod(grid.shape)
            else:
                sign = 1 if call.name == "max" else -1
                values[call] = values[call] + sign * _read_greatest(columns, _is_modulus(call))
        return {c: x * grid.volume if c.name == "integral" else x for c, x in values.items()}


def _sized(size: complex | ByMember, pair: _Pair) -> tuple[complex, _Pair]:
    """A factor that differs among members is no constant of a kernel, so it joins the pair."""
    return (
        (1.0, (constant(size) * pair[0], pair[1])) if isinstance(size, ByMember) else (size, pair)
    )


def _is_place(second: Expr | str | None) -> bool:
    """Whether a pair's second entry is a wall or the whole domain, and so no expression."""
    return second is None or isinstance(second, str)


def _mean_factors(space: Space, wall: str | None) -> list[np.ndarray]:
    """Each mode's mean over the domain or over a wall, as a factor for each axis."""
    factors = [space.grid.axes[axis].mode_means(space.numbers(axis)) for axis in space.axes]
    if wall:
        factors[-1] = modes_on(wall, space, space.grid.parity)
    return factors


def _along_one_axis(factor: np.ndarray, space: Space) -> Repeated:
    """A factor that broadcasts over the modes and varies along one axis, as a kernel's operand."""
    run = math.prod(space.mode_shape[int(np.argmax(factor.shape)) + 1 :])
    vector = factor.astype(space.real_dtype).reshape(1, 1, -1)
    return Repeated(space.backend.xp.asarray(vector), run, space.all_modes)


def _is_modulus(call: Expr) -> bool:
    """Whether it is the maximum of a sum of moduli, which is never negative."""
    return call.name == "max" and all(
        isinstance(term.operand, Function)
        and (term.operand.name, term.operator) == ("abs", IDENTITY)
        and (all_values(term.coefficient).real > 0).all()
        for term in terms(call.operands[0])
    )


def _greatest(value: Value, is_modulus: bool) -> list[Total]:
    """A kernel's maximum takes no negative value or NaN, so these get totals of their own.

    Of negative values, the greatest has the largest reciprocal modulus.
    """
    is_positive = value.trace.lift(0).call("less", value)
    parts = [select(value.call("less_equal", value), 0, 1), select(is_positive, value, 0)]
    if not is_modulus:
        parts.append(select(value.call("less_equal", 0), 1 / absolute(value), 0))
    return [Total("max", part) for part in parts]


def _read_greatest(columns: Iterator[np.ndarray], is_modulus: bool) -> np.ndarray:
    has_nan, positive = next(columns).max(axis=-1), next(columns).max(axis=-1)
    negative = 0.0 if is_modulus else -1 / next(columns).max(axis=-1)
    return np.where(has_nan, math.nan, np.where(positive, positive, negative))
