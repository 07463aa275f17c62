"""Eliminating the fields, such as a pressure, that are there to keep a constraint true.

With u' = L u + N + G p and C u = 0, the constraint's time derivative gives

    p = -(C G)⁻¹ C (L u + N),   and so   u' = P (L u + N),   where P = 1 - G (C G)⁻¹ C.

If L acts alike on the fields in a constraint, then P L u = L u: a diagonal L stays diagonal.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

import sympy

from pintcomm.equations.constraints import Constraints, keys_of, matrix_of
from pintcomm.equations.symbolic.algebra import ONE, MultiplierMatrix, scaled
from pintcomm.equations.symbolic.expressions import IDENTITY, Expr, Term, terms, total
from pintcomm.equations.symbolic.multipliers import Multiplier
from pintcomm.equations.symbolic.printing import show
from pintcomm.errors import InputError
from sweepers.modes.mode import coupled_groups


class RateParts(NamedTuple):
    """A field's time derivative. `reaction` has its terms in the fields that are eliminated."""

    implicit: list[Term]
    explicit: Expr
    reaction: list[Term]


def separated(implicit: list[Term], explicit: Expr, unknowns: Set[Expr], where: str) -> RateParts:
    """The equation with the terms in `unknowns` taken out of both its parts."""
    every = [*implicit, *terms(explicit)]
    for term in every:
        if term.operand not in unknowns and (held := term.operand.free_symbols & unknowns):
            name = min(unknown.name for unknown in held)
            raise InputError(
                f"{where}: {show(term.expr)} is not linear in {name} with a constant coefficient. "
                f"It must be, as grad({name}) is, for {name} to keep its constraint true."
            )
    if explicit.free_symbols & unknowns:
        explicit = total(term for term in terms(explicit) if term.operand not in unknowns)
    implicit = [term for term in implicit if term.operand not in unknowns]
    return RateParts(implicit, explicit, [term for term in every if term.operand in unknowns])


class Elimination:
    """The equations become u' = `implicit` + `projection` applied to the explicit parts.

    Both keep the constraints true by themselves, so every stage of a step does. `automatic` are the
    fields whose split the case leaves open.
    """

    def __init__(
        self, constraints: Constraints, parts: Mapping[Expr, RateParts], automatic: Set[Expr]
    ) -> None:
        self._constraints, self._algebra = constraints, constraints.algebra
        self._fields, self.parts = constraints.fields, dict(parts)
        algebra, fields, rows = self._algebra, self._fields, constraints.open
        self._check_rows()
        reactions = matrix_of((parts[field].reaction for field in fields), list(rows))
        direct = matrix_of(rows.values(), list(rows))
        # One that holds a constrained field is solved as it stands, and the others by their rates.
        self._held: MultiplierMatrix = [
            [()] * len(fields) if any(own) else row
            for own, row in zip(direct, matrix_of(rows.values(), fields), strict=True)
        ]
        acting = [
            own if any(own) else row
            for own, row in zip(direct, algebra.product(self._held, reactions), strict=True)
        ]
        inverse = constraints.inverse(acting, list(rows))
        self._check_means(acting)
        response = algebra.product(reactions, inverse)
        identity = [[ONE if i == j else () for j in fields] for i in fields]
        self.projection = algebra.difference(identity, algebra.product(response, self._held))

        for group in self._groups():
            if all(fields[i] in automatic for i in group):
                self._even_out(group)
        drift = self._drift()
        explicit = [self.parts[field].explicit for field in fields]
        given = [
            total(term for term in row if term.operand not in rows) if any(own) else sympy.S.Zero
            for own, row in zip(direct, rows.values(), strict=True)
        ]
        weights = [algebra.product(inverse, matrix) for matrix in (drift, self._held)]
        self.values = {
            unknown: -constraints.apply([*a, *b, *c], [*fields, *explicit, *given])
            for unknown, a, b, c in zip(rows, *weights, inverse, strict=True)
        }
        """The eliminated fields, as expressions of the evolving ones."""
        self.explicit = {
            field: own - constraints.apply(row, given)
            for field, own, row in zip(fields, explicit, response, strict=True)
        }
        implicit = algebra.difference(self._linear(), algebra.product(response, drift))
        self.implicit = dict(zip(fields, map(self._as_terms, implicit), strict=True))

    def _check_rows(self) -> None:
        rows = self._constraints.open
        for field, parts in self.parts.items():
            self._constraints.check_operators(parts.reaction, f"equations.{field.name}")
        used = [*rows.values(), *(parts.reaction for parts in self.parts.values())]
        for unknown, row in rows.items():
            if not any(term.operand == unknown for other in used for term in other):
                raise InputError(
                    f"{keys_of([unknown])}: {unknown.name} is in no equation, so nothing keeps "
                    f"this constraint true. For div(u), add -grad({unknown.name}) to u's equation."
                )
            sources = [term for term in row if term.operand not in (*self._fields, *rows)]
            if sources and not any(term.operand in rows for term in row):
                raise InputError(
                    f"{keys_of([unknown])}: {show(total(sources))} holds no field, but a "
                    f"constraint without {unknown.name} in it must be linear. Write the equations "
                    "for the difference from a known field that meets the constraint."
                )

    def _check_means(self, acting: MultiplierMatrix) -> None:
        means = self._algebra.at_zero(self._held)
        unmet = self._constraints.unmet_at_zero(acting) @ means
        for unknown, row in zip(self._constraints.open, unmet.swapaxes(0, 1), strict=True):
            if (abs(row).max(axis=1) > 1e-9 * abs(means).max(axis=(1, 2))).any():
                raise InputError(
                    f"{keys_of([unknown])}: this also binds the fields' means, on which "
                    f"{unknown.name} does not act, so nothing keeps it true."
                )

    def _linear(self) -> MultiplierMatrix:
        return matrix_of((self.parts[field].implicit for field in self._fields), self._fields)

    def _as_terms(self, row: list[Multiplier]) -> list[Term]:
        pairs = zip(self._fields, row, strict=True)
        return [Term(size, operator, field) for field, entry in pairs for size, operator in entry]

    def _groups(self) -> list[tuple[int, ...]]:
        """The sets of fields that share constraints."""
        held = [[j for j, entry in enumerate(row) if entry] for row in self._held]
        groups = coupled_groups(len(self._fields), [(row[0], j) for row in held for j in row])
        return [group for group in groups if len(group) > 1]

    def _even_out(self, group: tuple[int, ...]) -> None:
        """Give fields with unlike implicit parts a common one: the mean of what they are under P.

        For -curl(curl(u)) that is lap(u). Whatever it leaves out becomes explicit.
        """
        algebra, linear, fields = self._algebra, self._linear(), self._fields
        first = scaled(linear[group[0]][group[0]], -1)
        if not any(algebra.total([linear[i][i], first]) for i in group):
            return
        rows = ([*parts.implicit, *terms(parts.explicit)] for parts in self.parts.values())
        stiff = matrix_of(([t for t in row if t.operator != IDENTITY] for row in rows), fields)
        pairs = [(i, j) for i in group for j in group]
        trace = algebra.dot(
            (stiff[i][j] for i, j in pairs), (self.projection[j][i] for i, j in pairs)
        )
        free = len(group) - sum(any(row[i] for i in group) for row in self._held)
        common = scaled(trace, 1 / free) if free > 0 else ()
        for field in (fields[i] for i in group):
            old, new = self.parts[field], [Term(size, part, field) for size, part in common]
            explicit = total([*terms(old.explicit), *old.implicit]) - total(new)
            self.parts[field] = RateParts(new, explicit, old.reaction)

    def _drift(self) -> MultiplierMatrix:
        """C L, less multiples of C: how fast the implicit part alone breaks the constraints."""
        algebra, linear = self._algebra, self._linear()
        own = []
        for row in self._held:
            first = next((linear[j][j] for j, entry in enumerate(row) if entry), ())
            own.append([algebra.times(first, entry) for entry in row])
        drift = algebra.difference(algebra.product(self._held, linear), own)
        kept = algebra.product(drift, self.projection)
        return [row if any(rest) else rest for row, rest in zip(drift, kept, strict=True)]
