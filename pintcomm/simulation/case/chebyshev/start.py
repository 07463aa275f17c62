"""The consistent start of a case with a Chebyshev axis, and what is refused before it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pintcomm.equations.chebyshev.flux import flux_rows
from pintcomm.equations.chebyshev.problem import ChebyshevSystem
from pintcomm.equations.chebyshev.settling import Settler
from pintcomm.equations.chebyshev.solvability import found_in
from pintcomm.equations.constraints import keys_of
from pintcomm.equations.symbolic.naming import entry_of
from pintcomm.errors import InputError
from pintcomm.records import Fields
from pintcomm.settings import Time
from sweepers.kernels.backend import Array

_NOTICEABLE = 1e-4
"""A share of a field's largest mode. Less may be a formula's unresolved tail."""


def pace_of(time: Time) -> float:
    """A time within which the case's formulas change little."""
    span = time.end - time.start
    return min(time.dt or math.inf, time.max_dt or math.inf, span if time.dt else span / 100)


def settle_start(
    problem: ChebyshevSystem, settler: Settler, state: Array, fields: Fields, t: float
) -> list[str]:
    """Fill the state from the fields that evolve, and give any warnings. It is collective."""
    system = problem.system
    state.fill(0)
    problem.solves.unmet_means()  # Those of earlier solves say nothing of this start.
    for row, field in enumerate(system.fields[: sum(problem.is_differential)]):
        problem.fill(state[row], fields[field.name])
    settler.project(state, t)
    warnings = [*_mean_warnings(problem, state), *_projection_warnings(problem, settler, state)]
    settler.find_multipliers(state, t)
    return warnings


def refuse_trouble(problems: Sequence[ChebyshevSystem]) -> None:
    """Raise, on this rank, if a factoring has failed."""
    for problem in problems:
        if trouble := problem.solves.trouble():
            raise InputError(trouble)


def _mean_warnings(problem: ChebyshevSystem, state: Array) -> Iterator[str]:
    means, sizes = problem.solves.unmet_means(), problem.solves.term_sizes(state)
    is_unmet = means > _NOTICEABLE * sizes
    for row in np.flatnonzero(is_unmet.any(axis=0)).tolist():
        member = int(is_unmet[:, row].argmax())
        field, mean = problem.system.fields[row], means[member, row]
        if row in flux_rows(problem.system):  # They have been judged already.
            continue
        yield (
            f"{keys_of([field])} starts with a mean of {mean:.3g}, which no {field.name} can "
            "balance between these walls. The constraint is met apart from its mean."
        ) + found_in(problem.system, member)


def _projection_warnings(problem: ChebyshevSystem, settler: Settler, state: Array) -> Iterator[str]:
    system, axis, given = problem.system, problem.space.axes[-1], settler.unprojected
    for rows in problem.groups:
        change = problem.largest_modes(state[row] - given[row] for row in rows)
        before, after = (problem.largest_modes(x[row] for row in rows) for x in (given, state))
        # Even next to no time sets a field at rest in motion.
        has_only_stirred = (before == 0) & (after < 1e6 * settler.h)
        size = np.maximum(before, after)
        if (is_kept := (change <= _NOTICEABLE * size) | has_only_stirred).all():
            continue
        member = int(is_kept.argmin())
        fields = [system.fields[row] for row in rows]
        demands = [
            f"{x.text(axis)} at the {x.side} wall" for x in system.conditions if x.field in fields
        ]
        holders = [system.fields[row] for row, column in system.couplings if column in rows]
        kept = [x for x in holders if system.fields.index(x) in flux_rows(system)]
        demands += [keys_of(kept)] if kept else []
        yield (
            f"initial.{entry_of(fields[0])}: the start value does not meet all that "
            f"is asked of it ({', '.join(demands) or 'the constraints'}). It is "
            "projected onto that, which changes its modes by up to "
            f"{change[member] / size[member]:.2g} times the largest of them."
        ) + found_in(system, member)
