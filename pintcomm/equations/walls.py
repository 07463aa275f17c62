"""Which terms fit a cosine or sine basis.

Such a series continues a field beyond each wall, evenly or oddly. A derivative is right only if its
operand continues in a known way, and a term keeps the boundary condition only if it continues as
the field does.
"""

import itertools
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from pintcomm.equations.expressions import (
    COORDINATES,
    TIME,
    Applied,
    Expr,
    Function,
    Operator,
    Reduction,
    Term,
    operands,
    parts_of,
)
from pintcomm.equations.multipliers import filter_is_symmetric
from pintcomm.equations.pointwise import compute_on_host
from pintcomm.equations.printing import show
from pintcomm.errors import InputError
from pintcomm.space.grid import Grid, Parity

EVEN, ODD = 0, 1
_ODD_FUNCTIONS = {
    *("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "sign"),
    *("conj", "real", "imag", "group", "complex"),
}
_EVEN_FUNCTIONS = {"cos", "cosh", "abs"}


class _Symmetry(NamedTuple):
    parity: int | None
    """None if the expression is neither even nor odd."""
    is_rough: bool = False
    """It has a factor, such as 1 + x, that is continued evenly although it is not even."""


class Basis:
    """The parities of expressions on a grid. A periodic grid accepts everything."""

    def __init__(self, grid: Grid, fields: Set[Expr]) -> None:
        self._grid, self._fields = grid, fields
        self._axes = range(0 if grid.is_periodic else len(grid.shape))
        self._symmetries: dict[tuple[Expr, int], _Symmetry] = {}

    def operand_parity(self, operator: Operator, operand: Expr) -> Parity:
        """The series in which to expand an operand."""
        parities = list(self._grid.parity)
        for axis in self._axes:
            if self._follows_operand(operator, operand, axis):
                parities[axis] = self._symmetry(operand, axis).parity or EVEN
        return tuple(parities)

    def result_parity(self, operator: Operator, operand: Expr) -> Parity:
        parities = list(self.operand_parity(operator, operand))
        for axis in self._axes:
            parities[axis] ^= operator.orders[axis] % 2
        return tuple(parities)

    def natural_parity(self, expr: Expr) -> Parity:
        """The series that suits an expression best."""
        return (
            tuple(self._symmetry(expr, axis).parity or EVEN for axis in self._axes)
            or self._grid.parity
        )

    def check_operators(self, expr: Expr, where: str) -> None:
        for applied in parts_of(expr, Applied):
            for axis in self._axes:
                if obstacle := self._obstacle(applied.operator, applied.operand, axis):
                    raise self._misfit(where, applied, obstacle)

    def check_term(self, term: Term, where: str) -> str | None:
        """Refuse a term of an equation that breaks the boundary condition, or return a warning."""
        core, warning = term._replace(coefficient=1.0).expr, None
        sources = [x.operand for x in parts_of(core, Applied) if x.operator.inverse_laplacians]
        for axis, part in itertools.product(self._axes, [*sources, core]):
            if self._symmetry(part, axis).parity == self._grid.parity[axis]:
                continue
            kind = ("even", "odd")[self._grid.parity[axis]]
            subject = "it" if part is core else show(part)
            reason = f"{subject} is not {kind} about the walls in {'xyz'[axis]}, as the fields are"
            if part is core and _differentiates(core, axis):
                raise self._misfit(where, core, reason)
            warning = f"{where}: the term {show(term.expr)} limits the accuracy in space: {reason}."
        return warning

    def _misfit(self, where: str, expr: Expr, reason: str) -> InputError:
        boundary = self._grid.boundary
        return InputError(f"{where}: {show(expr)} does not fit {boundary} walls: {reason}.")

    def _obstacle(self, operator: Operator, operand: Expr, axis: int) -> str | None:
        name = "xyz"[axis]
        if not filter_is_symmetric(operator.filter, self._grid, axis):
            return f"the filter is not even in k{name}"
        if not self._follows_operand(operator, operand, axis):
            return None
        parity, is_rough = self._symmetry(operand, axis)
        # A rough operand that vanishes at the wall has no jump and no kink there.
        smooth_orders = 2 if parity == ODD else 0
        if parity is None or (is_rough and operator.order_along(axis) > smooth_orders):
            return f"{show(operand)} is neither even nor odd about the walls in {name}"
        return None

    def _follows_operand(self, operator: Operator, operand: Expr, axis: int) -> bool:
        """If not, the series along this axis is the fields': inv_lap keeps their condition."""
        if operator.is_local:
            return bool(operator.order_along(axis))
        return not operator.inverse_laplacians and _differentiates(operand, axis)

    def _symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        if (expr, axis) not in self._symmetries:
            self._symmetries[expr, axis] = self._find_symmetry(expr, axis)
        return self._symmetries[expr, axis]

    def _find_symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        if expr.is_number or isinstance(expr, Reduction):
            return _Symmetry(EVEN)
        if expr in self._fields:
            return _Symmetry(self._grid.parity[axis])
        if _is_closed_form(expr):
            return self._sampled_symmetry(expr, axis)
        if expr.is_Symbol:  # noise, or values from a file
            return _Symmetry(EVEN, is_rough=True)
        if isinstance(expr, Applied):
            if expr.operator.is_local and not expr.operator.order_along(axis):
                return self._symmetry(expr.operand, axis)
            return _Symmetry(self.result_parity(expr.operator, expr.operand)[axis])
        parts = [self._symmetry(part, axis) for part in operands(expr)]
        parities = [part.parity for part in parts if part.parity is not None]
        parity = _combined(expr, parities) if len(parities) == len(parts) else None
        return _Symmetry(parity, any(part.is_rough for part in parts))

    def _sampled_symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        random, bounds = np.random.default_rng(0), self._grid.bounds
        points = {
            x: random.uniform(*ends, 32) for x, ends in zip(COORDINATES, bounds, strict=False)
        }
        points[TIME] = random.uniform(size=32)
        inside, x = compute_on_host(expr, points), COORDINATES[axis]
        mirrored = [
            compute_on_host(expr, {**points, x: 2 * wall - points[x]}) for wall in bounds[axis]
        ]
        for parity, sign in ((EVEN, 1), (ODD, -1)):
            with np.errstate(all="ignore"):
                gap = np.max([abs(image - sign * inside).max() for image in mirrored])
            if gap <= 1e-9 * abs(inside).max():
                return _Symmetry(parity)
        return _Symmetry(EVEN, is_rough=True)


def _is_closed_form(expr: Expr) -> bool:
    """Whether it is a pointwise function of time and place."""
    if expr.is_Symbol:
        return expr == TIME or expr in COORDINATES
    return not isinstance(expr, Applied | Reduction) and all(map(_is_closed_form, operands(expr)))


def _combined(expr: Expr, parities: list[int]) -> int | None:
    if expr.is_Mul:
        return sum(parities) % 2
    if expr.is_Pow:
        return parities[0] * int(expr.exp) % 2
    if expr.is_Add or (isinstance(expr, Function) and expr.name in _ODD_FUNCTIONS):
        return parities[0] if len(set(parities)) == 1 else None
    if expr.name == "where" and parities[0] == EVEN:
        branches = {p for p, x in zip(parities[1:], expr.operands[1:], strict=True) if x != 0}
        return None if len(branches) > 1 else max(branches, default=EVEN)
    return EVEN if expr.name in _EVEN_FUNCTIONS or ODD not in parities else None


def _differentiates(expr: Expr, axis: int) -> bool:
    if isinstance(expr, Applied) and expr.operator.order_along(axis):
        return True
    return not isinstance(expr, Reduction) and any(_differentiates(x, axis) for x in operands(expr))
