"""Which terms fit a cosine or sine basis.

Such a series continues a field beyond each wall, evenly or oddly. A derivative is right only if its
operand continues in a known way, and a term keeps the boundary condition only if it continues as
the field does.
"""

import itertools
import math
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    TIME,
    Applied,
    Expr,
    Function,
    Operator,
    Reduction,
    Term,
    by_member,
    each_member,
    is_closed_form,
    operands,
    parts_of,
    total,
)
from pintcomm.equations.symbolic.multipliers import chebyshev_obstacle, filter_is_symmetric
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.symbolic.sampling import Extent
from pintcomm.errors import InputError
from pintcomm.space.grid import Parity

EVEN, ODD = 0, 1
_ODD_FUNCTIONS = {
    *("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "sign"),
    *("conj", "real", "imag", "group", "complex"),
}
_EVEN_FUNCTIONS = {"cos", "cosh", "abs"}
_MOST_LINES = 1 << 13
"""Across the domain, along which a formula is compared with its mirror images."""


class _Symmetry(NamedTuple):
    parity: int | None
    """None if the expression is neither even nor odd."""
    is_rough: bool = False
    """It has a factor, such as 1 + x, that is continued evenly although it is not even."""
    is_zero: bool = False
    """It has a factor that is switched off throughout the run, so it fits anywhere."""


class Basis:
    """The parities of expressions on a grid. Periodic and Chebyshev axes have none."""

    def __init__(self, extent: Extent, fields: Set[Expr]) -> None:
        self._extent, self._fields = extent, fields
        self._grid = extent.grid
        self._axes = extent.grid.mirrored_axes
        self._symmetries: dict[tuple[Expr, int], _Symmetry] = {}

    def operand_parity(self, operator: Operator, operand: Expr) -> Parity:
        """The series in which to expand an operand."""
        parities = list(self._grid.parity)
        for axis in self._axes:
            if self._follows_operand(operator, operand, axis):
                parities[axis] = self._symmetry(operand, axis).parity or EVEN
        return tuple(parities)

    def term_parity(self, operator: Operator) -> Parity:
        """The operand's series in a term of an equation, whose result is in the fields' series."""
        parities = list(self._grid.parity)
        for axis in self._axes:
            parities[axis] ^= operator.orders[axis] % 2
        return tuple(parities)

    def result_parity(self, operator: Operator, operand: Expr) -> Parity:
        parities = list(self.operand_parity(operator, operand))
        for axis in self._axes:
            parities[axis] ^= operator.orders[axis] % 2
        return tuple(parities)

    def natural_parity(self, expr: Expr) -> Parity:
        """The series that suits an expression best."""
        parities = list(self._grid.parity)
        for axis in self._axes:
            parities[axis] = self._symmetry(expr, axis).parity or EVEN
        return tuple(parities)

    def check_operators(self, expr: Expr, where: str) -> None:
        for applied in parts_of(expr, Applied):
            if obstacle := chebyshev_obstacle(applied.operator, self._grid):
                raise InputError(f"{where}: {show(applied)} cannot be worked out: {obstacle}.")
            for axis in self._axes:
                if obstacle := self._obstacle(applied.operator, applied.operand, axis):
                    raise self._misfit(where, applied, axis, obstacle)

    def check_terms(self, parts: list[Term], where: str) -> list[str]:
        """Refuse a term of an equation that breaks the boundary condition, or return warnings."""
        source = total(term for term in parts if is_closed_form(term.expr))
        # Formulas may fit only as a sum, as the terms of an exact derivative do.
        if all(self._symmetry(source, a) == _Symmetry(self._grid.parity[a]) for a in self._axes):
            parts = [term for term in parts if not is_closed_form(term.expr)]
        return [warning for term in parts if (warning := self._check_term(term, where))]

    def _check_term(self, term: Term, where: str) -> str | None:
        core, warning = term._replace(coefficient=1.0).expr, None
        sources = [x.operand for x in parts_of(core, Applied) if x.operator.inverse_laplacians]
        for axis, part in itertools.product(self._axes, [*sources, core]):
            symmetry = self._symmetry(part, axis)
            if symmetry.parity == self._grid.parity[axis] or symmetry.is_zero:
                continue
            kind = ("even", "odd")[self._grid.parity[axis]]
            subject = "it" if part is core else show(part)
            reason = f"{subject} is not {kind} about the walls in {'xyz'[axis]}, as the fields are"
            if part is core and self._differentiates(core, axis):
                raise self._misfit(where, core, axis, reason)
            warning = f"{where}: the term {show(term.expr)} limits the accuracy in space: {reason}."
        return warning

    def _misfit(self, where: str, expr: Expr, axis: int, reason: str) -> InputError:
        boundary = self._grid.axes[axis].boundary
        return InputError(f"{where}: {show(expr)} does not fit {boundary} walls: {reason}.")

    def _obstacle(self, operator: Operator, operand: Expr, axis: int) -> str | None:
        name = "xyz"[axis]
        if not all(filter_is_symmetric(x, self._grid, axis) for x in each_member(operator.filter)):
            return f"the filter is not even in k{name}"
        if operator.is_local and not operator.order_along(axis):
            return None
        if not self._follows_operand(operator, operand, axis):
            return None
        parity, is_rough, _ = self._symmetry(operand, axis)
        # A rough operand that vanishes at the wall has no jump and no kink there.
        smooth_orders = 2 if parity == ODD else 0
        if parity is None or (is_rough and operator.order_along(axis) > smooth_orders):
            return f"{show(operand)} is neither even nor odd about the walls in {name}"
        return None

    def _follows_operand(self, operator: Operator, operand: Expr, axis: int) -> bool:
        """If not, the series along this axis is the fields': inv_lap keeps their condition."""
        if operator.is_local:
            return True
        if operator.inverse_laplacians:
            return False
        parity, is_rough, _ = self._symmetry(operand, axis)
        return (parity is not None and not is_rough) or self._differentiates(operand, axis)

    def _varies_along(self, expr: Expr, axis: int) -> bool:
        """Whether it is a reduction that leaves this axis: a profile, or the values on a wall."""
        names = ("profile",) if axis == len(self._grid.axes) - 1 else ("low", "high")
        return isinstance(expr, Reduction) and expr.name in names

    def _differentiates(self, expr: Expr, axis: int) -> bool:
        if isinstance(expr, Applied) and expr.operator.order_along(axis):
            return True
        is_constant = isinstance(expr, Reduction) and not self._varies_along(expr, axis)
        return not is_constant and any(self._differentiates(x, axis) for x in operands(expr))

    def _symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        if (expr, axis) not in self._symmetries:
            self._symmetries[expr, axis] = self._find_symmetry(expr, axis)
        return self._symmetries[expr, axis]

    def _find_symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        if self._varies_along(expr, axis):
            return self._symmetry(expr.operands[0], axis)
        if expr.is_number or isinstance(expr, Reduction):
            return _Symmetry(EVEN)
        if expr in self._fields:
            return _Symmetry(self._grid.parity[axis])
        if is_closed_form(expr) and by_member(expr):
            found = [self._symmetry(own, axis) for own in each_member(expr)]
            kinds = {x for x in found if not x.is_zero} or {found[0]}
            return kinds.pop() if len(kinds) == 1 else _Symmetry(EVEN, is_rough=True)
        if is_closed_form(expr):
            return self._sampled_symmetry(expr, axis)
        if expr.is_Symbol:  # noise, or values from a file
            return _Symmetry(EVEN, is_rough=True)
        if isinstance(expr, Applied):
            if expr.operator.is_local and not expr.operator.order_along(axis):
                return self._symmetry(expr.operand, axis)
            parity = self.result_parity(expr.operator, expr.operand)[axis]
            return _Symmetry(parity, is_zero=self._symmetry(expr.operand, axis).is_zero)
        return self._symmetry_by_parts(expr, axis)

    def _symmetry_by_parts(self, expr: Expr, axis: int) -> _Symmetry:
        parts = [self._symmetry(part, axis) for part in operands(expr)]
        if any(part.is_zero for part in parts):
            if expr.is_Mul or (expr.is_Pow and expr.exp > 0):
                return _Symmetry(EVEN, is_zero=True)
            if expr.is_Add:
                parts = [part for part in parts if not part.is_zero] or parts
        parities = [part.parity for part in parts if part.parity is not None]
        parity = _combined(expr, parities) if len(parities) == len(parts) else None
        return _Symmetry(parity, any(part.is_rough for part in parts))

    def _sampled_symmetry(self, expr: Expr, axis: int) -> _Symmetry:
        x, (low, high), symbols = COORDINATES[axis], self._grid.bounds[axis], expr.free_symbols
        others = [other for other in (TIME, *COORDINATES) if other in symbols and other != x]
        lines = [self._extent.telling_values(expr, other) for other in others]
        while math.prod(map(len, lines)) > _MOST_LINES:
            longest = max(map(len, lines))
            lines = [line[::2] if len(line) == longest else line for line in lines]
        along = np.random.default_rng(1).uniform(low, high, 32)
        points = dict(zip([*others, x], np.ix_(*lines, along), strict=True))
        inside, *mirrored = (
            np.broadcast_to(compute_on_host(expr, {**points, x: at}), (*map(len, lines), 32))
            for at in (along, 2 * low - along, 2 * high - along)
        )
        is_defined = np.isfinite(inside)
        sizes = np.where(is_defined, abs(inside), 0).max(axis=-1, keepdims=True)
        if x in symbols and not sizes.any():
            # It may be a pulse that lies between the samples.
            parity, is_rough, is_zero = self._symmetry_by_parts(expr, axis)
            is_switch = isinstance(expr, Function) and expr.name == "where"
            is_zero |= is_switch and x not in expr.operands[0].free_symbols and 0 in expr.operands
            return _Symmetry(parity or EVEN, is_rough or parity is None, is_zero)
        # Each line is judged by its own size, unless that may be round-off.
        allowed = 1e-9 * np.maximum(sizes, np.median(sizes))
        for parity, sign in ((EVEN, 1), (ODD, -1)):
            with np.errstate(all="ignore"):
                fits = [(abs(image - sign * inside) <= allowed) | ~is_defined for image in mirrored]
            if np.all(fits):
                return _Symmetry(parity, is_zero=not sizes.any())
        return _Symmetry(EVEN, is_rough=True)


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
