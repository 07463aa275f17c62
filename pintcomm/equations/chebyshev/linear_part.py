"""A system's implicit part and wall conditions, as the plain data that a banded solver takes."""

import numpy as np

from pintcomm.equations.programs.evaluation import is_finite_everywhere, precision_hint
from pintcomm.equations.symbolic.multipliers import Multiplier, by_chebyshev_order, on_modes
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember, all_values, of_member
from pintcomm.space.space import Space
from sweepers.banded.system import Condition, LinearSystem, Term


def linear_parts(system: System, space: Space) -> list[LinearSystem]:
    """The linear terms and conditions at this rank's modes, for each of its members.

    It is collective. Members that share them all have one object.
    """
    grid, fields = space.grid, system.fields
    found: list[tuple[Term, Multiplier]] = []
    for row, column in system.couplings:
        parts = [x for x in system.implicit[fields[row]] if x.operand == fields[column]]
        _check_held_by_all(system, row, column, [x.coefficient for x in parts])
        by_order = by_chebyshev_order(((x.coefficient, x.operator) for x in parts), grid)
        found += [
            (Term(row, column, order, _on_horizontal_modes(multiplier, space)), multiplier)
            for order, multiplier in by_order.items()
            if any(size for size, _ in multiplier)
        ]
    place = {field.name: row for row, field in enumerate(fields)}
    vectors = system.vectors.values() if len(grid.axes) == 3 else ()
    length, (low, high) = space.mode_shape[0], grid.bounds[-1]

    def of(own: int) -> LinearSystem:
        member = system.share[own]
        terms = tuple(
            term._replace(coefficients=_plain(term.coefficients[own % len(term.coefficients)]))
            for term, multiplier in found
            if any(of_member(size, member) for size, _ in multiplier)
        )
        conditions = (x.of_member(member) for x in system.conditions)
        return LinearSystem(
            length,
            space.modes // length,
            high - low,
            system.is_differential,
            terms,
            tuple(Condition(place[x.field.name], x.side, x.weights) for x in conditions),
            tuple((place[x], place[y]) for x, y, _ in vectors),
        )

    differs = any(len(term.coefficients) > 1 for term, _ in found) or any(
        isinstance(weight, ByMember) for x in system.conditions for weight in x.weights
    )
    return list(map(of, range(system.members))) if differs else [of(0)] * system.members


def _check_held_by_all(system: System, row: int, column: int, sizes: list[complex]) -> None:
    """Which constrained fields a constraint holds decides the method, which members share."""
    is_held = sum(abs(all_values(size)) for size in sizes)
    if min(row, column) >= sum(system.is_differential) and not np.all(is_held):
        field, name = system.fields[row], system.fields[column].name
        raise InputError(
            f"{system.key_of(field)} holds {name} for some members of the ensemble, but not for "
            f"member {np.argmin(is_held)}. Between walls those need runs of their own."
        )


def _plain(values: np.ndarray) -> np.ndarray:
    return values if values.imag.any() else values.real


def _on_horizontal_modes(multiplier: Multiplier, space: Space) -> np.ndarray:
    """A row for each of this rank's members, or one for all."""
    values = on_modes(multiplier, space, space.grid.parity)
    if not is_finite_everywhere(values, space):
        raise InputError(
            "equations: the implicit part overflows at this grid's highest modes."
            + precision_hint(values, space)
        )
    count = len(values) if values.ndim > len(space.axes) else 1
    return np.broadcast_to(values, (count, *space.mode_shape))[:, 0].reshape(count, -1).copy()
