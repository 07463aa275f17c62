"""Choosing the implicit terms of equations whose split the case leaves open."""

from collections.abc import Mapping, Set

import numpy as np

from pintcomm.equations.constraints import Constraints
from pintcomm.equations.symbolic.expressions import IDENTITY, Expr, Term
from pintcomm.equations.walls.orders import ABSENT, strong_groups
from pintcomm.space.grid import Grid


def implicit_terms(
    rows: Mapping[Expr, list[Term]], constraints: Constraints, grid: Grid
) -> dict[Expr, list[Term]]:
    """The terms of each equation that are constants times an operator on its own field.

    With a Chebyshev axis, they are joined by the linear terms that differentiate along that axis,
    that hold a constrained field, or that carry a wave.
    """
    axis, every = len(grid.axes) - 1, {**rows, **constraints.rows}
    loops = _wave_loops(every, constraints.reactions, axis) if grid.has_chebyshev else []

    def is_implicit(field: Expr, term: Term) -> bool:
        if term.operand == field:
            return term.operator != IDENTITY
        if not (grid.has_chebyshev and term.operand in every):
            return False
        in_loop = any({field, term.operand} <= loop for loop in loops)
        return in_loop or term.operand not in rows or term.operator.order_along(axis) > 0

    return {field: [x for x in row if is_implicit(field, x)] for field, row in rows.items()}


def linear_terms(
    rows: Mapping[Expr, list[Term]], usual: Mapping[Expr, list[Term]]
) -> dict[Expr, list[Term]]:
    """The `usual` implicit terms and the other linear ones, which ParaDiag then need not iterate.

    A nonlinear system's multiples of an equation's own field are left out: other terms often
    cancel them, and the iteration would then be slower.
    """
    operands = {term.operand for row in rows.values() for term in row} - rows.keys()
    is_linear = all(operand.free_symbols.isdisjoint(rows) for operand in operands)

    def is_solved(field: Expr, term: Term) -> bool:
        return term.operand in rows and (is_linear or term.operand != field)

    return {f: [x for x in row if x in usual[f] or is_solved(f, x)] for f, row in rows.items()}


def _wave_loops(
    rows: Mapping[Expr, list[Term]], reactions: Set[Expr], axis: int
) -> list[set[Expr]]:
    """The sets of fields that drive each other through a derivative along the axis.

    In u' = v and v' = lap(u), an explicit v would leave the wave as stiff as ever. A loop through
    a pressure carries no wave.
    """
    fields = [field for field in rows if field not in reactions]
    orders = np.full((len(fields), len(fields)), ABSENT)
    for row, field in enumerate(fields):
        for term in rows[field]:
            if term.operand in fields and term.operand != field:
                place = row, fields.index(term.operand)
                orders[place] = max(orders[place], term.operator.order_along(axis))
    groups = (x for x in strong_groups(orders != ABSENT) if (orders[np.ix_(x, x)] > 0).any())
    return [{fields[row] for row in group} for group in groups]
