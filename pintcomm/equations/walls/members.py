"""Judging the walls of a case with a Chebyshev axis, for each member of an ensemble by itself."""

from collections.abc import Mapping, Sequence

import sympy

from pintcomm.equations.symbolic.expressions import (
    Expr,
    Term,
    first_members,
    for_member,
    terms,
    total,
)
from pintcomm.equations.symbolic.sampling import Extent
from pintcomm.equations.walls.conditions import WallCondition
from pintcomm.equations.walls.counting import ConditionCount
from pintcomm.equations.walls.inflow import layer_warnings
from pintcomm.language.member_errors import naming_member


def check_walls(
    implicit: Mapping[Expr, list[Term]],
    explicit: Mapping[Expr, Expr],
    keys: Mapping[Expr, str],
    conditions: Sequence[WallCondition],
    extent: Extent,
) -> list[str]:
    """Refuse wrong conditions, and give warnings. `keys` says where the case gives each row."""
    evolves = [key.startswith("equations.") for key in keys.values()]

    def check(
        implicit: Mapping[Expr, list[Term]],
        explicit: Mapping[Expr, Expr],
        conditions: Sequence[WallCondition],
    ) -> list[str]:
        warnings = ConditionCount(implicit, explicit, evolves, conditions, extent).check()
        for field, parts in implicit.items():
            warnings += layer_warnings(field, parts, extent.grid, keys[field])
        return warnings

    linear = {field: total(parts) for field, parts in implicit.items()}
    on_walls = (x for condition in conditions for x in condition.as_expressions())
    members = first_members(sympy.Tuple(*linear.values(), *explicit.values(), *on_walls))
    if not members:
        return check(implicit, explicit, conditions)
    found: dict[tuple[str, ...], str] = {}
    for member in members:
        with naming_member(member):
            warnings = check(
                {field: terms(for_member(expr, member)) for field, expr in linear.items()},
                {field: for_member(expr, member) for field, expr in explicit.items()},
                [condition.of_member(member) for condition in conditions],
            )
        for warning in warnings:  # One of each kind is enough.
            found.setdefault(tuple(warning.split()[:4]), f"{warning} (Found in member {member}.)")
    return list(found.values())
