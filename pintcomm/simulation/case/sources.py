"""Warning of what a run cannot follow in a typed source: a short event, or the time itself."""

from typing import NamedTuple

import numpy as np
import sympy

from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    TIME,
    Applied,
    Expr,
    Function,
    first_members,
    for_member,
    is_closed_form,
    operands,
)
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.equations.system import System
from pintcomm.records import Step
from pintcomm.settings import Time
from sweepers.collocation import interpolation_matrix

_TIMES, _PLACES, _MOST_SOURCES = 1 << 14, 16, 24
_MOST_FORMS = 8
_FEWEST_SAMPLES = 16
"""A step that holds fewer samples than this is not looked at."""


class _Source(NamedTuple):
    expr: Expr
    wall: float | None
    """Where it holds along the last axis, if it is a part of a wall's value."""


class SourceWatch:
    """Samples the parts of equations and walls that depend on t and on no field, all over the run.

    An event is a brief departure from the polynomial through a source's values at a step's points.
    """

    def __init__(self, system: System, time: Time, points: np.ndarray) -> None:
        self._points = np.union1d(points, [0.0, 1.0])
        self._least_share = min(max(10 * (time.tolerance or 0), 1e-3), 0.1)
        self._times = np.linspace(time.start, time.end, _TIMES)
        random, grid = np.random.default_rng(0), system.grid
        self._places = {
            COORDINATES[axis]: random.permutation(_spread(grid.axes[axis].coordinates()))[:, None]
            for axis in range(len(grid.shape))
        }
        formulas: list[tuple[str, Expr, float | None]]
        formulas = [(system.key_of(f), x, None) for f, x in system.explicit.items()]
        self._across, walls = COORDINATES[len(grid.shape) - 1], grid.bounds[-1]
        formulas += [(x.key, x.value, walls[x.side == "high"]) for x in system.conditions]
        formulas = [(key, own, wall) for key, x, wall in formulas for own in _some_members(x)]
        parts = {_Source(part, wall): key for key, x, wall in formulas for part in _sources(x)}
        # Two steps in different terms can make a pulse.
        parts |= {_Source(_outline(x), wall): key for key, x, wall in formulas if _has_time(x)}
        self._sources = list(parts.items())[:_MOST_SOURCES]
        self._ranges = [np.ptp(self._at(x, self._times), axis=1).max() for x, _ in self._sources]

    def _at(self, source: _Source, times: np.ndarray) -> np.ndarray:
        """A row for each place, with the real and imaginary parts in rows of their own."""
        on_wall = {} if source.wall is None else {self._across: np.asarray(source.wall)}
        values = compute_on_host(source.expr, {TIME: times, **self._places, **on_wall})
        values = np.atleast_2d(values + 0 * times)
        values = np.nan_to_num(values, posinf=0, neginf=0) / 4  # so that no range overflows
        return np.concatenate([values.real, values.imag]) if np.iscomplexobj(values) else values

    def rounded_times(self) -> list[str]:
        """A warning if a source changes much when its time is rounded to single precision."""
        with np.errstate(over="ignore"):
            rounded = self._times.astype(np.float32).astype(float)
        for source, key in self._sources:
            values = self._at(source, self._times)
            if abs(self._at(source, rounded) - values).sum() > 1e-3 * abs(values).sum():
                return [
                    f"{key} changes faster than single precision can follow, since that rounds t "
                    f"by up to {abs(rounded - self._times).max():.1g} in this run. Count the time "
                    'from a nearer origin, or set method.precision = "double".'
                ]
        return []

    def missed_in(self, step: Step) -> str | None:
        """A warning, once."""
        if not self._sources:
            return None
        start = step.t - step.dt
        times = self._times[slice(*np.searchsorted(self._times, [start, step.t]))]
        if len(times) < _FEWEST_SAMPLES:
            return None
        interpolation = interpolation_matrix(self._points, (times - start) / step.dt).T
        for (source, key), extent in zip(self._sources, self._ranges, strict=True):
            seen = self._at(source, start + step.dt * self._points)
            departures = abs(self._at(source, times) - seen @ interpolation)
            usual = np.median(departures, axis=1, keepdims=True)
            away = np.where(departures.max(axis=1, keepdims=True) > 100 * usual, departures, 0)
            away = away.max(axis=0)
            if away.max() > self._least_share * extent + 1e-12 * abs(seen).max():
                width = (away > away.max() / 2).sum() * (self._times[1] - self._times[0])
                self._sources = []
                return (
                    f"{key} has a short event near t = {times[away.argmax()]:.4g}, "
                    f"and the step from {start:.4g} to {step.t:.4g} passed over it unseen. "
                    f"Set time.max_dt to about {width:.1g} or less."
                )
        return None


def _spread(coordinates: np.ndarray) -> np.ndarray:
    return coordinates[np.linspace(0, len(coordinates) - 1, _PLACES).astype(int)]


def _some_members(expr: Expr) -> list[Expr]:
    """The forms that it takes in an ensemble, or as many as can be watched, evenly among them."""
    members = first_members(expr) if _has_time(expr) else []
    chosen = np.linspace(0, len(members) - 1, min(len(members), _MOST_FORMS)).round().astype(int)
    return [for_member(expr, members[number]) for number in chosen] or [expr]


def _has_time(expr: Expr) -> bool:
    return TIME in expr.free_symbols


def _outline(expr: Expr) -> Expr:
    """The formula that is left when each factor with a field in it counts as 1."""
    if is_closed_form(expr):
        return expr
    if expr.is_Add or expr.is_Mul:
        return expr.func(*map(_outline, expr.args))
    if isinstance(expr, Applied):
        return _outline(expr.operand)
    if isinstance(expr, Function) and expr.name == "where" and is_closed_form(expr.operands[0]):
        return Function.of("where", *map(_outline, expr.operands))
    return sympy.S.One


def _sources(expr: Expr) -> list[Expr]:
    """The largest parts that depend on t, and on nothing else but the coordinates."""
    if not _has_time(expr) or expr == TIME:
        return []
    if is_closed_form(expr):
        return [expr] if not expr.is_Add else [x for term in expr.args for x in _sources(term)]
    return [source for part in operands(expr) for source in _sources(part)]
