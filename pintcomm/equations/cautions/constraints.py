"""Warning of a start value that breaks a constraint."""

from collections.abc import Iterator

import numpy as np

from pintcomm.equations.cautions.members import of_first_member, rows_of
from pintcomm.equations.constraints import keys_of
from pintcomm.equations.problem import DiscreteEquations
from pintcomm.equations.programs.evaluation import Evaluator, peak, reduce_field
from pintcomm.equations.symbolic.expressions import Expr, total
from pintcomm.equations.symbolic.naming import keys_in
from pintcomm.equations.symbolic.printing import show
from pintcomm.records import Fields
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array

_LEAST_SHARE = {8: 1e-6, 4: 1e-4}
"""By the bytes of a real. Less may be the round-off of a file, or a formula's unresolved tail."""


def constraint_warnings(problem: DiscreteEquations, t: float, fields: Fields) -> Iterator[str]:
    if problem.system.projection:
        yield from _projection_warnings(problem, fields)
    system, space = problem.system, problem.space
    given = {field: fields[field.name] for field in system.initial}
    for unknown, expr in system.constraints.means.items():
        rows = rows_of(Evaluator(system, space)(expr, t, given), space)
        yield from of_first_member(system, (_mean_warning(unknown, expr, x, space) for x in rows))


def _mean_warning(unknown: Expr, expr: Expr, values: np.ndarray, space: Space) -> Iterator[str]:
    mean = reduce_field("mean", values, space)
    if abs(mean) > _LEAST_SHARE[space.real_dtype.itemsize] * peak(values, space):
        yield (
            f"{keys_of([unknown])}: {show(expr)} starts with a mean of {mean:.3g}, which no "
            f"{unknown.name} can balance. The constraint is met apart from its mean."
        )


def _projection_warnings(problem: DiscreteEquations, fields: Fields) -> Iterator[str]:
    system, space = problem.system, problem.space

    def largest(rows: Array) -> np.ndarray:
        """Shaped (members, fields)."""
        local = np.zeros((space.members, len(rows)))
        for number, row in enumerate(rows if space.modes else ()):
            local[:, number] = space.backend.to_host(abs(row).reshape(len(local), -1).max(axis=1))
        return space.gather(local).max(axis=0)

    given = space.backend.xp.zeros(problem.shape, problem.dtype)
    for row, field in enumerate(system.fields):
        problem.fill(given[row], fields[field.name])
    change = given.copy()
    problem.constrain(change)
    change -= given
    pairs = zip(largest(given), largest(change), strict=True)
    yield from of_first_member(system, (_breaches(problem, *pair) for pair in pairs))


def _breaches(problem: DiscreteEquations, given: np.ndarray, change: np.ndarray) -> Iterator[str]:
    """Judge one member, by each field's largest mode and the most that the projection changes."""
    system, space = problem.system, problem.space
    sizes, changes = (dict(zip(system.fields, x, strict=True)) for x in (given, change))
    for unknown, parts in system.constraints.open.items():
        held = [term.operand for term in parts]
        if not sizes.keys() >= set(held):
            continue
        size, removed = (max(found[field] for field in held) for found in (sizes, changes))
        if removed > _LEAST_SHARE[space.real_dtype.itemsize] * size > 0:
            yield (
                f"{keys_in('initial', held)}: the start value breaks {keys_of([unknown])}, since "
                f"{show(total(parts))} is not zero. It is projected onto that constraint, which "
                f"changes its modes by up to {removed / size:.2g} times the largest of them."
            )
