"""Evaluating any expression of one state, by the cheapest way that its form allows."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pintcomm.equations.measuring.forms import Forms, outer_parts, outer_reductions
from pintcomm.equations.measuring.on_walls import WallPlane, place_of
from pintcomm.equations.measuring.readout import ForEachState, Known, Readout
from pintcomm.equations.measuring.totals import EXTREMES, SUMS, Totals
from pintcomm.equations.programs.evaluation import Evaluator, reduce_field
from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    ON_A_WALL,
    TIME,
    Applied,
    Expr,
    Reduction,
    as_number,
)
from pintcomm.equations.symbolic.multipliers import along_members
from pintcomm.equations.symbolic.pointwise import array_functions, compute
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.language.by_member import own_values
from pintcomm.space.grid import Parity
from pintcomm.space.interpolation import value_at, values_of_members
from pintcomm.space.space import Space
from pintcomm.space.spectrum import power_spectrum
from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Work
from sweepers.reuse import built_once


class Expansion(NamedTuple):
    """An expression's coefficients, and the space and the series that they belong to."""

    space: Space
    coefficients: Array
    parity: Parity

    def for_each_member(self, read: Callable[[Space, Array, Parity], np.ndarray]) -> np.ndarray:
        """What `read` gives, with any members along an axis in front of the grid's."""
        space = self.space
        if space.members == 1:
            return read(*self)
        rows = self.coefficients.reshape(space.members, -1)
        axes = len(space.axes)
        return np.stack([np.array(read(space.single, x, self.parity), ndmin=axes) for x in rows])


class Instruments:
    """The compiled work for one system on one grid, each piece made when it is first needed."""

    def __init__(self, system: System, space: Space) -> None:
        self.system, self.space, self.forms = system, space, Forms(system, space)
        self.evaluate = Evaluator(system, space, space.backend.xp, of_states=True)
        self.linear_parity = functools.cache(self.forms.linear_parity)
        self.is_on_wall = functools.cache(self.forms.is_on_wall)

    @functools.cached_property
    def wall_plane(self) -> WallPlane:
        return WallPlane(self.space)

    def at(self, t: float, state: Array) -> "Moment":
        return Moment(self, t, state)

    def announce(self, reduced: Iterable[Iterable[Expr]], on_grid: Iterable[Expr]) -> None:
        """Show the transforms this work before any runs, so that they can compile it at once."""
        space, fields = self.space, self.system.fields
        state = space.scratch_stack("state", 1, len(fields), spectral=True)
        for exprs in reduced:
            for totals, _ in self.rounds(tuple(exprs)):
                space.fuse(totals.ops(state) if totals else [])
        for expr in (expr for expr in on_grid if expr not in fields):
            at_points = self.linear_parity(expr) is None
            if store := self._stores(expr, at_points):
                space.fuse(store[0].ops(state, space.scratch(0, 1, 1, spectral=not at_points)))

    def run(self, expr: Expr, at_points: bool, state: Array, known: Known) -> Array | None:
        """Put the expression's values or coefficients in scratch, if kernels can give them."""
        if (store := self._stores(expr, at_points)) is None:
            return None
        readout, bound = store
        readout.prepare(known)

        def bind(stack: Array) -> tuple[Work, Array]:
            out = self.space.scratch(0, 1, 1, spectral=not at_points)
            return self.space.backend.compile(readout.ops(stack, out)), out

        work, out = bound(state, bind)
        work()
        return out

    @built_once
    def _stores(
        self, expr: Expr, at_points: bool
    ) -> tuple[Readout, ForEachState[tuple[Work, Array]]] | None:
        system, space = self.system, self.space
        if not self.forms.can_compile(expr) or (system.is_complex(expr) and not space.is_complex):
            return None
        try:
            readout = Readout(system, space, [expr], at_points)
        except InputError:  # A factor is not finite, which a diagnostic may show.
            if expr in self.forms.fields:
                raise
            return None
        return readout, ForEachState()

    @built_once
    def rounds(self, exprs: tuple[Expr, ...]) -> list[tuple[Totals | None, list[Expr]]]:
        """The reductions in the expressions, in groups that need only those of earlier groups."""
        if not (calls := outer_reductions(exprs)):
            return []
        on_walls = {call for call in calls if self.forms.wall_terms(call)}
        earlier = self.rounds(tuple(call.operands[0] for call in calls if call not in on_walls))
        done = {
            x for totals, others in earlier for x in (*others, *(totals.calls if totals else ()))
        }
        calls = [call for call in calls if call not in done]
        reducing = {call for call in calls if call.name in (*SUMS, *EXTREMES)}
        compiled = [
            call
            for call in calls
            if call in on_walls or (call in reducing and self.forms.can_compile(call.operands[0]))
        ]
        totals = None
        with contextlib.suppress(InputError):  # A factor is not finite, as above.
            totals = Totals(self.system, self.space, compiled) if compiled else None
        return [*earlier, (totals, [call for call in calls if not totals or call not in compiled])]


class Moment:
    """One state at one time. All methods are collective.

    An array on the device that a method gives may be scratch, which lasts until the next call.
    What differs among members has an axis for them, in front of as many axes as the grid has.
    """

    def __init__(self, instruments: Instruments, t: float, state: Array) -> None:
        self._instruments, self._t, self._state = instruments, t, state
        self._system, self._space = instruments.system, instruments.space
        self._known: dict[Expr, np.ndarray] = {TIME: np.asarray(float(t))}
        self._on_grid: dict[Expr, Array] = {}

    def reduced(self, exprs: Iterable[Expr]) -> list[np.ndarray]:
        """The host values of expressions that hold fields only inside reductions."""
        self.reduce(exprs := tuple(exprs))
        return [self._on_host(expr, self._known.get) for expr in exprs]

    def reduce(self, exprs: Iterable[Expr]) -> None:
        """Work out the reductions in these expressions, which the other methods then use."""
        known = self._known
        for totals, others in self._instruments.rounds(tuple(exprs)):
            if totals is not None:
                known |= totals(self._state, known)
                if self._space.real_dtype != np.float64:  # Whole arrays have a wider range.
                    lost = (x for x in totals.calls if not np.isfinite(known[x]).all())
                    others = [*others, *lost]
            known |= {call: self._reduction(call) for call in others}

    def values(self, expr: Expr) -> Array:
        """An array on the device that broadcasts over this rank's points."""
        space = self._space
        if expr in self._system.fields:
            values = space.to_physical(self._row(expr))
        elif expr in self._instruments.forms.prescribed:
            return self._instruments.evaluate(self._system.constrained[expr], self._t)
        elif series := self._linear_series(expr):
            values = space.to_physical(series.coefficients, series.parity)
        elif (values := self._instruments.run(expr, True, self._state, self._known)) is None:
            return self._by_arrays(expr)
        else:
            values = space.points_in_grid_order(values.reshape(-1))
        return values

    def profile(self, expr: Expr) -> np.ndarray:
        """The mean over all axes but the last, on the host. It is whole on every rank."""
        space = self._space
        members = space.member_shape
        values = space.backend.xp.broadcast_to(self.values(expr), (*members, *space.shape))
        across = tuple(len(members) + axis for axis in space.axes[:-1])
        dtype = np.result_type(values.dtype, np.float64)
        sums = np.zeros((*members, space.grid.shape[-1]), dtype)
        sums[..., space.region[-1]] = space.backend.to_host(
            values.sum(across, dtype) if across else values
        )
        means = space.gather(sums).sum(axis=0) / math.prod(space.grid.shape[:-1])
        return self._of_its_kind(np.expand_dims(means, across), expr)

    def on_wall(self, expr: Expr, wall: str = "low") -> np.ndarray:
        """Host values with one point along the last axis, or a number in 1D. All ranks have all."""
        plane, space = self._instruments.wall_plane, self._space
        places = [*plane.coordinates, np.asarray(place_of(wall, space.grid))]
        on_walls = {call: self._known[call] for call in self._known if _is_named(call, ON_A_WALL)}
        given = dict(zip(COORDINATES, places, strict=False)) | on_walls
        read = functools.partial(plane.values, wall=wall)
        values = self._sampled(expr, given, lambda series: series.for_each_member(read))
        has_axes = plane.coordinates or space.member_shape
        return np.broadcast_to(values, (*space.member_shape, *plane.shape) if has_axes else ())

    def _row(self, field: Expr) -> Array:
        return self._state[self._system.fields.index(field)]

    def _linear_series(self, expr: Expr) -> Expansion | None:
        if (parity := self._instruments.linear_parity(expr)) is None:
            return None
        coefficients = self._instruments.run(expr, False, self._state, self._known)
        return None if coefficients is None else Expansion(self._space, coefficients, parity)

    def _series(self, expr: Expr) -> Expansion:
        if expr in self._system.fields:
            return Expansion(self._space, self._row(expr), self._space.grid.parity)
        if series := self._linear_series(expr):
            return series
        whole, parity = self._space.whole(), self._system.basis.natural_parity(expr)
        return Expansion(whole, whole.to_spectral(self._by_arrays(expr), parity), parity)

    def _by_arrays(self, expr: Expr) -> Array:
        """The slow way, which any expression can take, and which holds its fields on the grid."""
        instruments, xp = self._instruments, self._space.backend.xp
        given = {}
        for part in outer_parts([expr]):
            if part in instruments.forms.fields:
                if part not in self._on_grid:
                    self._on_grid[part] = self._of_its_kind(self.values(part), part).copy()
                given[part] = self._on_grid[part]
            elif isinstance(part, Reduction):
                given[part] = xp.asarray(self._own_part(self._known[part]))
        return instruments.evaluate(expr, self._t, given)

    def _own_part(self, whole: np.ndarray) -> np.ndarray:
        """This rank's part of values that broadcast over the whole grid."""
        sides = zip(self._space.region, whole.shape[-len(self._space.axes) :], strict=False)
        own = tuple(side if length > 1 else slice(None) for side, length in sides)
        return whole[(slice(None),) * (whole.ndim - len(own)) + own]

    def _of_its_kind(self, values: Array, expr: Expr) -> Array:
        return values if self._system.is_complex(expr) else values.real

    def _reduction(self, call: Expr) -> np.ndarray:
        space, (operand, *point) = self._space, call.operands
        if call.name == "spectrum":
            power = power_spectrum(*self._series(operand))
            return np.expand_dims(power, tuple(space.axes[1:])) if space.member_shape else power
        if call.name == "at":
            return self._at(operand, [as_number(place).real for place in point])
        if call.name == "profile":
            return self.profile(operand)
        if call.name in ON_A_WALL:
            return self.on_wall(operand, call.name)
        if not self._known.keys() >= {*outer_reductions([operand])}:
            self.reduce([operand])  # A sum over the modes has overflowed, and had no need of them.
        if self._instruments.is_on_wall(operand):
            size = space.grid.volume if call.name == "integral" else 1
            how = "mean" if call.name in SUMS else call.name
            axes = tuple(1 + axis for axis in space.axes) if space.member_shape else None
            return np.asarray(size * getattr(self.on_wall(operand), how)(axes, keepdims=bool(axes)))
        values = reduce_field(call.name, self._by_arrays(operand), space)
        return values if isinstance(values, np.ndarray) else space.backend.to_host(values)

    def _at(self, expr: Expr, point: Sequence[float]) -> np.ndarray:
        def sample(series: Expansion) -> np.ndarray:
            places = [np.atleast_1d(own_values(place)) for place in point]
            if series.space.members > 1:
                return values_of_members(*series, places)
            return np.asarray(value_at(*series, [place.item() for place in places]))

        given = dict(zip(COORDINATES, map(self._lift, point), strict=False))
        return self._sampled(expr, given, sample)

    def _sampled(
        self,
        expr: Expr,
        given: Mapping[Expr, np.ndarray],
        sample: Callable[[Expansion], np.ndarray],
    ) -> np.ndarray:
        """Sample each field and derivative, so that their formula need not fit the grid."""

        @functools.cache
        def known(part: Expr) -> np.ndarray | None:
            is_array = isinstance(part, Reduction) and self._instruments.forms.is_array(part)
            if part in given or (part in self._known and not is_array):
                return given.get(part, self._known.get(part))
            if is_array or part.is_Symbol or isinstance(part, Applied):
                return self._of_its_kind(sample(self._series(part)), part)
            return None

        return self._on_host(expr, known)

    def _on_host(self, expr: Expr, known: Callable[[Expr], np.ndarray | None]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(compute(expr, known, array_functions(np), self._lift))

    def _lift(self, number: complex) -> np.ndarray:
        return np.asarray(along_members(number, len(self._space.axes)))


def _is_named(expr: Expr, names: Iterable[str]) -> bool:
    return isinstance(expr, Reduction) and expr.name in names
