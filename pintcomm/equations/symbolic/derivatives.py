"""Exact derivatives of smooth formulas of place and time.

A series would take `x` for a sawtooth, so such formulas go by the rules of calculus. One with a
jump, a kink or a singularity in the domain is left to the series, which gives the spike that those
rules would miss.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import sympy

from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    IDENTITY,
    ZERO,
    Expr,
    Function,
    Operator,
    Term,
    by_member,
    constant,
    each_member,
    is_closed_form,
    is_uniform,
    operands,
    parts_of,
    terms,
    total,
)
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.equations.symbolic.sampling import Extent

MOST_DERIVED_PARTS = 10_000
"""A derivative that is longer than this is left to the series."""

_of = Function.of
_SLOPES: dict[str, Callable[[Expr], Expr]] = {
    "sin": lambda g: _of("cos", g),
    "cos": lambda g: -_of("sin", g),
    "tan": lambda g: 1 + _of("tan", g) ** 2,
    "sinh": lambda g: _of("cosh", g),
    "cosh": lambda g: _of("sinh", g),
    "tanh": lambda g: 1 - _of("tanh", g) ** 2,
    "exp": lambda g: _of("exp", g),
    "log": lambda g: 1 / g,
    "log10": lambda g: constant(1 / math.log(10)) / g,
    "sqrt": lambda g: 0.5 / _of("sqrt", g),
    "asin": lambda g: 1 / _of("sqrt", 1 - g**2),
    "acos": lambda g: -1 / _of("sqrt", 1 - g**2),
    "asinh": lambda g: 1 / _of("sqrt", 1 + g**2),
    "acosh": lambda g: 1 / (_of("sqrt", g - 1) * _of("sqrt", g + 1)),
    "atanh": lambda g: 1 / (1 - g**2),
    "erf": lambda g: constant(2 / math.sqrt(math.pi)) * _of("exp", -(g**2)),
    **dict.fromkeys(("group", "complex"), lambda g: sympy.S.One),
    **dict.fromkeys(("sign", "floor", "ceil"), lambda g: ZERO),
}


def _off_the_cut(g: Expr) -> Expr:
    """Zero where `g` is zero or negative."""
    return _of("abs", _of("imag", g)) + _of("maximum", _of("real", g), ZERO)


_CRITICAL: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("abs", "sign"), lambda g: g),
    **dict.fromkeys(("floor", "ceil"), lambda g: _of("sin", math.pi * g)),
    **dict.fromkeys(("less", "less_equal", "minimum", "maximum"), lambda a, b: a - b),
    **dict.fromkeys(("sqrt", "log", "log10", "power"), lambda g, *_: _off_the_cut(g)),
    **dict.fromkeys(("asin", "acos", "atanh"), lambda g: _off_the_cut(1 - g**2)),
    **dict.fromkeys(("asinh", "atan"), lambda g: _off_the_cut(1 + g**2)),
    "acosh": lambda g: _off_the_cut(g - 1),
    "atan2": lambda y, x: _off_the_cut(x + sympy.I * y),
    "tan": lambda g: _of("cos", g),
    "tanh": lambda g: _of("cosh", g),
}
"""Each function that is not smooth everywhere maps to what is zero at its kinks and poles."""


class Calculus:
    """Differentiates the formulas of one case, and remembers what it has found."""

    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._vanishes = functools.cache(extent.vanishes)
        self._slopes: dict[tuple[Expr, Expr], Expr] = {}
        self._results: dict[tuple[Operator, Expr], Expr | None] = {}

    def split(self, operator: Operator, expr: Expr) -> tuple[Expr, Expr]:
        """The derivative of the sum's smooth formulas, and the terms that remain to be done."""
        parts = terms(expr)
        formulas = [term for term in parts if is_closed_form(term.expr)]
        exact = {term: self._exact(operator, term.operand) for term in formulas}
        rough = total(term for term in formulas if exact[term] is None)
        # In a triangle wave such as x - 2*maximum(x - pi, 0), only the whole is periodic.
        if any(self._jumps(rough, axis) for axis in self._axes(operator)):
            return ZERO, expr
        done, rest = [], []
        for term in parts:
            slope, left = self._split_term(operator, term, exact.get(term))
            done.append(slope)
            rest.append(left)
        return sympy.Add(*done), sympy.Add(*rest)

    def _split_term(self, operator: Operator, term: Term, exact: Expr | None) -> tuple[Expr, Expr]:
        if exact is not None:
            return constant(term.coefficient) * exact, ZERO
        factors = sympy.Mul.make_args(term.operand if term.operator == IDENTITY else ZERO)
        varying = [factor for factor in factors if not is_uniform(factor)]
        if 0 < len(varying) < len(factors):  # as in x/integral(u), or t*(x + u)
            slope, left = self.split(operator, sympy.Mul(*varying))
            if slope != ZERO or left == ZERO:
                scale = constant(term.coefficient) * sympy.Mul(*filter(is_uniform, factors))
                return scale * slope, scale * left
        return ZERO, term.expr

    def _axes(self, operator: Operator) -> list[int]:
        return [axis for axis in range(len(self._extent.grid.shape)) if operator.order_along(axis)]

    def _jumps(self, expr: Expr, axis: int) -> bool:
        if by_member(expr):
            return any(self._jumps(own, axis) for own in each_member(expr))
        grid, points = self._extent.grid, self._extent.lattice(expr)
        if not grid.axes[axis].is_periodic or COORDINATES[axis] not in points:
            return False
        low, high = (
            compute_on_host(expr, {**points, COORDINATES[axis]: np.asarray(edge)})
            for edge in grid.axes[axis].inner_bounds
        )
        with np.errstate(all="ignore"):
            return bool(abs(high - low).max() > 1e-6 * abs(compute_on_host(expr, points)).max())

    def _exact(self, operator: Operator, formula: Expr) -> Expr | None:
        if (operator, formula) not in self._results:
            self._results[operator, formula] = self._find_exact(operator, formula)
        return self._results[operator, formula]

    def _find_exact(self, operator: Operator, formula: Expr) -> Expr | None:
        """`operator` is one of dx, dy, dz and lap."""
        formula, slopes = _without_idle_roots(formula), []
        for axis in self._axes(operator):
            slope, x = formula, COORDINATES[axis]
            if not self._is_smooth(formula, x):
                return None
            for _ in range(operator.order_along(axis)):
                slope = self._slope(slope, x)
                if size_of(slope) > MOST_DERIVED_PARTS:
                    return None
            slopes.append(slope)
        result, points = sympy.Add(*slopes), self._extent.lattice(formula)
        # The chain rule can multiply an overflow by zero, as it does for exp(-exp(1000*x)).
        for pair in each_member(sympy.Tuple(formula, result)):
            before, after = (np.isfinite(compute_on_host(x, points)) for x in pair)
            if (before & ~after).any():
                return None
        return result

    def _is_smooth(self, formula: Expr, x: Expr) -> bool:
        for part in parts_of(formula):
            if part.is_Pow and part.exp < 0:
                critical = part.base
            elif isinstance(part, Function) and part.name in _CRITICAL:
                critical = _CRITICAL[part.name](*part.operands)
            else:
                continue
            if x in part.free_symbols and self._vanishes(critical):
                return False
        return True

    def _slope(self, expr: Expr, x: Expr) -> Expr:
        if (expr, x) not in self._slopes:
            self._slopes[expr, x] = self._find_slope(expr, x)
        return self._slopes[expr, x]

    def _find_slope(self, expr: Expr, x: Expr) -> Expr:
        if expr.is_number or expr.is_Symbol:
            return sympy.S.One if expr == x else ZERO
        if expr.is_Pow:
            base, slope = expr.base, self._slope(expr.base, x)
            if expr.exp < 0 and _may_overflow(base):
                return expr.exp * expr * _quotient(slope, base)
            return expr.exp * base ** (expr.exp - 1) * slope
        parts = operands(expr)
        slopes = [self._slope(part, x) for part in parts]
        if all(slope == ZERO for slope in slopes):
            return ZERO
        if expr.is_Add:
            return sympy.Add(*slopes)
        if expr.is_Mul:
            varying = ((i, slope) for i, slope in enumerate(slopes) if slope != ZERO)
            return sympy.Add(*(sympy.Mul(*parts[:i], s, *parts[i + 1 :]) for i, s in varying))
        return _chain_rule(expr, slopes)


def _chain_rule(call: Expr, slopes: list[Expr]) -> Expr:
    name, (g, *others), slope = call.name, call.operands, slopes[0]
    if name in _SLOPES:
        return _SLOPES[name](g) * slope
    match name:
        case "conj" | "real" | "imag":
            return _of(name, slope)
        case "abs":
            return _of("real", _of("conj", g) * slope) / call
        case "atan":
            return _quotient(slope, 1 + g**2)
        case "atan2":
            return _quotient(others[0] * slope - g * slopes[1], g**2 + others[0] ** 2)
        case "power":
            return call * (others[0] * _quotient(slope, g) + _of("log", g) * slopes[1])
        case "quotient":
            return _quotient(slope, others[0]) - call * _quotient(slopes[1], others[0])
        case "where":
            return _of("where", g, *slopes[1:])
        case "minimum" | "maximum":
            in_order = slopes if name == "minimum" else slopes[::-1]
            return _of("where", _of("less", g, others[0]), *in_order)
    return ZERO  # a comparison


def _may_overflow(expr: Expr) -> bool:
    return any(call.name in ("exp", "sinh", "cosh", "power") for call in parts_of(expr, Function))


def _quotient(above: Expr, below: Expr) -> Expr:
    """Kept whole if `below` may overflow, as it does in the tail of 1/cosh(x) or 1/(1 + exp(x))."""
    if above == ZERO:
        return ZERO
    return _of("quotient", above, below) if _may_overflow(below) else above / below


def _without_idle_roots(formula: Expr) -> Expr:
    """The squares of `sqrt(g)` and `abs(g)` are smooth where these are not."""
    new: dict[Expr, Expr] = {}
    for part in parts_of(formula):
        if part.is_Pow and part.exp % 2 == 0 and isinstance(part.base, Function):
            g = new[part.base].operands[0]
            squares = {"sqrt": g, "abs": _of("real", g) ** 2 + _of("imag", g) ** 2}
            if part.base.name in squares:
                new[part] = _of("group", squares[part.base.name]) ** (part.exp // 2)
                continue
        args = tuple(new.get(arg, arg) for arg in part.args)
        new[part] = part if args == part.args else part.func(*args)
    return new[formula]


def size_of(expr: Expr) -> int:
    """Its parts, each counted as often as it occurs."""
    sizes: dict[Expr, int] = {}
    for part in parts_of(expr):
        sizes[part] = 1 + sum(sizes[operand] for operand in operands(part))
    return sizes[expr]
