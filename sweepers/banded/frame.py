"""New variables in which the matrices are smaller, real, and alike for many modes."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components, shortest_path

from sweepers.banded.polynomials import Walls
from sweepers.banded.system import LinearSystem, Term

ROUND_OFF = 64 * np.finfo(float).eps
Mixture = list[dict[int, np.ndarray]]
"""For each new field or equation, its share of each old one at every mode. It is unitary."""


def walls_of(system: LinearSystem, field: int) -> Walls:
    return tuple((c.side, tuple(c.weights)) for c in system.conditions if c.field == field)


def order_of(system: LinearSystem, row: int, column: int | None = None) -> int:
    """The highest derivative in an equation, of one field or of any."""
    own = (t for t in system.terms if t.row == row and column in (None, t.column))
    return max((term.order for term in own), default=0)


def tau_basis(system: LinearSystem, row: int) -> int:
    """The ultraspherical family of an equation's tau terms.

    Those of C^(2) suit plain diffusion and constraints. With waves, advection or a higher order
    they give spurious modes that grow, and those of C^(1), which is Chebyshev's U, do not.
    """
    system = system.original or system
    order, own = order_of(system, row), [term for term in system.terms if term.row == row]
    only_diffuses = all(
        term.column == row
        and not term.coefficients.imag.any()
        and term.coefficients.real.min(initial=0) >= 0
        if term.order == 2
        else (term.column, term.order) != (row, 1)
        for term in own
    )
    return 2 if order == 2 and (only_diffuses or not system.is_differential[row]) else min(order, 1)


def spare_conditions(system: LinearSystem, field: int) -> int:
    """How many more conditions a field has than its order in its own equation."""
    return len(walls_of(system, field)) - order_of(system, field, field)


class Frame(NamedTuple):
    """The system in the new variables."""

    terms: list[Term]
    """Without those that are zero at every mode."""
    fields: Mixture
    equations: Mixture
    stages: list[list[int]]
    """Fields that must be solved for together. Each stage depends on earlier ones only."""
    levels: list[int]
    """For each stage, the length of the longest chain of those that it depends on."""

    def old_fields(self, fields: Iterable[int]) -> tuple[int, ...]:
        """The system's own fields of which these new ones are made."""
        return tuple(sorted({old for field in fields for old in self.fields[field]}))


def frame_of(system: LinearSystem) -> Frame:
    """Turn horizontal vectors along and across the wave vector if that helps, and choose phases."""
    ones = np.ones(system.modes)
    turn: Mixture = [{field: ones} for field in range(len(system.is_differential))]
    terms = mixed(list(system.terms), turn, turn)
    stages, levels = _stages(system)
    if (along_waves := _turn(system, terms, turn)) is not None:
        turned = mixed(terms, along_waves, along_waves)
        if len(turned) < len(terms) or _distinct(turned) < _distinct(terms):
            turn, terms = along_waves, turned
            stages, levels = _stages(system, terms)
    fields, equations = (
        [{old: share / phase for old, share in new.items()} for new, phase in zip(turn, phases)]  # noqa: B905
        for phases in _phases(system, terms, stages)
    )
    return Frame(mixed(list(system.terms), equations, fields), fields, equations, stages, levels)


def mixed(terms: list[Term], equations: Mixture, fields: Mixture) -> list[Term]:
    """The terms between new equations and new fields. What cancels becomes exactly zero."""
    summands = defaultdict(list)
    for (row, rows), (column, columns) in itertools.product(
        enumerate(equations), enumerate(fields)
    ):
        for term in terms:
            if term.row in rows and term.column in columns:
                share = rows[term.row] * columns[term.column].conj()
                summands[row, column, term.order].append(share * term.coefficients)
    result = []
    for place, parts in summands.items():
        total, noise = np.sum(parts, axis=0), ROUND_OFF * np.abs(parts).sum(axis=0)
        real, imaginary = (np.where(abs(x) <= noise, 0.0, x) for x in (total.real, total.imag))
        if real.any() or imaginary.any():
            result.append(Term(*place, real + 1j * imaginary if imaginary.any() else real))
    return result


def alike(columns: list[np.ndarray]) -> np.ndarray:
    """A label for each mode, which it shares with those whose numbers are equal to round-off."""
    labels = np.zeros(len(columns[0]), int)
    for values in (part for column in columns for part in (column.real, column.imag)):
        if (values != values[0]).any():
            order = np.argsort(values)
            is_new = np.diff(values[order]) > ROUND_OFF * abs(values[order][1:])
            labels *= len(values)
            labels[order[1:]] += np.cumsum(is_new)
            labels = np.unique(labels, return_inverse=True)[1]
    return labels


def _distinct(terms: list[Term]) -> int:
    return alike([term.coefficients for term in terms]).max()


def _turn(system: LinearSystem, terms: list[Term], plain: Mixture) -> Mixture | None:
    """The fields with each horizontal vector turned along and across the wave vector.

    That is read off a term that both components have, such as a gradient. With no such term, the
    result is None.
    """
    by_place = {term[:3]: term.coefficients for term in terms}
    gradients = [
        (coefficients, by_place[y, column, order])
        for x, y in system.pairs
        for (row, column, order), coefficients in by_place.items()
        if row == x and (y, column, order) in by_place
        if not any(column in pair for pair in system.pairs)
        if (coefficients != coefficients[0]).any()
    ]
    if not gradients:
        return None
    size = np.hypot(*map(abs, gradients[0]))
    along_x, along_y = (component / np.where(size, size, 1) for component in gradients[0])
    at_rest = np.exp(1j * np.angle(along_x[abs(along_x).argmax()])) if along_x.imag.any() else 1
    along_x = np.where(size, along_x, at_rest)
    turn = list(plain)
    for x, y in system.pairs:
        kinds = {
            (
                system.is_differential[f],
                walls_of(system, f),
                order_of(system, f),
                tau_basis(system, f),
            )
            for f in (x, y)
        }
        if len(kinds) == 1:
            turn[x], turn[y] = {x: along_x.conj(), y: along_y.conj()}, {x: -along_y, y: along_x}
    return turn


def _stages(
    system: LinearSystem, turned: list[Term] | None = None
) -> tuple[list[list[int]], list[int]]:
    """The strongly connected components of the fields, in order, and their levels."""
    count = len(system.is_differential)
    reads = np.zeros((count, count), bool)
    for term in (*system.terms, *(turned or ())):
        reads[term.row, term.column] = True
    spare = np.array([spare_conditions(system, field) for field in range(count)])
    # A field that lacks conditions is only determined together with those that hold them.
    reads |= np.outer(spare < 0, spare > 0) & np.isfinite(shortest_path(reads)).T
    labels = connected_components(reads, connection="strong")[1]
    levels = np.zeros(labels.max() + 1, int)
    for _ in levels:
        for row, column in labels[np.argwhere(reads)]:
            levels[row] = max(levels[row], levels[column] + (row != column))
    order = np.argsort(levels, kind="stable")
    return [np.flatnonzero(labels == s).tolist() for s in order], levels[order].tolist()


def _phases(
    system: LinearSystem, terms: list[Term], stages: list[list[int]]
) -> tuple[list[complex], list[complex]]:
    """Units for the fields and for the equations, by which a stage is real if any can make it so.

    A walk over the terms gives each new field or equation the phase that makes its term real.
    """
    count = len(system.is_differential)
    links = [(f, count + f, 1 + 0j) for f in range(count) if system.is_differential[f]]
    for row, column, _, values in terms:
        if any(row in stage and column in stage for stage in stages):
            largest = complex(values[abs(values).argmax()])
            links.append((column, count + row, largest / abs(largest) if largest.imag else 1))
    links += [(end, start, 1 / phase) for start, end, phase in links]
    phases: dict[int, complex] = {}
    for first in range(2 * count):
        phases.setdefault(first, 1)
        while link := next((x for x in links if x[0] in phases and x[1] not in phases), None):
            phase = phases[link[0]] * link[2]
            phases[link[1]] = phase if phase.imag else 1
    # A field that evolves and its equation need one phase, for M to stay 1.
    fields = [phases[f] for f in range(count)]
    return fields, [phases[f if system.is_differential[f] else count + f] for f in range(count)]
