"""Solving a case's constraints, which are linear, for the fields that they determine.

Some hold their own fields, as lap(psi) + w does, and give those as expressions of the others. The
rest, such as div(u), are kept true by a field in the equations: elimination.py deals with them.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sympy

from pintcomm.equations.symbolic.algebra import (
    Algebra,
    MultiplierMatrix,
    applied,
    as_filter,
    plain_forms,
)
from pintcomm.equations.symbolic.expressions import Expr, Term, WalledFields, constant, terms, total
from pintcomm.equations.symbolic.multipliers import Multiplier, filter_values
from pintcomm.equations.symbolic.naming import keys_in
from pintcomm.equations.symbolic.printing import show
from pintcomm.errors import InputError
from pintcomm.language.member_errors import naming_member
from pintcomm.space.axes import SINES
from pintcomm.space.grid import Grid
from sweepers.modes.mode import coupled_groups

MOST_SOLVED_TOGETHER = 6
"""The inverse is written out, and its length grows faster than any power of their number."""
ALL_BUT_NYQUIST = 1 - 2.0**-40
"""The kept fraction that drops only the modes whose odd derivatives a grid cannot hold."""


def keys_of(unknowns: Iterable[Expr]) -> str:
    """The keys of the case that give these constraints, for the start of a message."""
    return keys_in("constraints", unknowns)


def matrix_of(rows: Iterable[Sequence[Term]], columns: Sequence[Expr]) -> MultiplierMatrix:
    """What each sum of terms does to each of these fields."""
    return [
        [tuple((t.coefficient, t.operator) for t in row if t.operand == x) for x in columns]
        for row in rows
    ]


class Constraints:
    """`typed` has, for each constrained field, the expression that is zero."""

    def __init__(
        self,
        typed: Mapping[Expr, Expr],
        fields: Sequence[Expr],
        grid: Grid,
        kept_fraction: float,
        walled_fields: WalledFields,
        share: range | None = None,
    ) -> None:
        self.algebra, self.fields = Algebra(len(grid.shape), share), tuple(fields)
        self._grid, self.kept_fraction, self._walled_fields = grid, kept_fraction, walled_fields
        self.solved: dict[Expr, Expr] = {}
        """The fields that the constraints alone give, as expressions of the evolving ones."""
        self.means: dict[Expr, Expr] = {}
        """For a constraint that its field cannot meet at k = 0: what must have a mean of zero."""
        self.rows = rows = {unknown: terms(expr) for unknown, expr in typed.items()}
        for unknown, row in rows.items():
            self._check_linear(unknown, row, {*fields, *typed})
            self.check_operators(row, keys_of([unknown]))
        self_contained = _self_contained(rows)
        self.reactions = rows.keys() - set(self_contained)
        """The fields that keep a constraint true by their terms in the equations."""
        if grid.has_chebyshev:  # Its banded systems hold the constraints as they stand.
            rows, self_contained = {}, []
        self._solve({unknown: rows[unknown] for unknown in self_contained})
        self.open = {
            unknown: terms(sympy.Add(*map(self._written_out, row)))
            for unknown, row in rows.items()
            if unknown not in self.solved
        }
        """The other constraints, with the solved fields written out."""

    def _check_linear(self, unknown: Expr, row: list[Term], known: set[Expr]) -> None:
        for term in row:
            if term.operand not in known and term.operand.free_symbols & known:
                raise InputError(
                    f"{keys_of([unknown])}: {show(term.expr)} is not linear in the fields with a "
                    "constant coefficient, as a constraint must be."
                )
        if not any(term.operand in known for term in row):
            raise InputError(
                f"{keys_of([unknown])}: this comes to {show(total(row))}, which holds no field, so "
                f"it does not determine {unknown.name}."
            )

    def check_operators(self, parts: Iterable[Term], where: str) -> None:
        """Look at terms that will be solved for, since an odd derivative needs care."""
        for term, axis in itertools.product(parts, self._grid.wave_axes):
            if not term.operator.orders[axis] % 2:
                continue
            if not self._grid.axes[axis].is_periodic:
                raise InputError(
                    f"{where}: {show(term._replace(coefficient=1).expr)} does not fit "
                    f"{self._grid.axes[axis].boundary} walls: between them, constraints and their "
                    "fields can only have derivatives of even order along each axis."
                )
            self.kept_fraction = min(self.kept_fraction, ALL_BUT_NYQUIST)

    def apply(self, row: Sequence[Multiplier], exprs: Iterable[Expr]) -> Expr:
        """The sum of the expressions, each under its multiplier."""
        pairs = zip(row, exprs, strict=True)
        return sympy.Add(*(applied(entry, expr, self._walled_fields) for entry, expr in pairs))

    def _written_out(self, term: Term) -> Expr:
        if term.operand not in self.solved:
            return term.expr
        return self.apply([((term.coefficient, term.operator),)], [self.solved[term.operand]])

    def _solve(self, rows: dict[Expr, list[Term]]) -> None:
        if not rows:
            return
        unknowns, matrix = list(rows), matrix_of(rows.values(), list(rows))
        rest = [total(term for term in row if term.operand not in rows) for row in rows.values()]
        inverse = self.inverse(matrix, unknowns)
        self.solved = {x: -self.apply(row, rest) for x, row in zip(rows, inverse, strict=True)}
        for unknown, row in zip(
            unknowns, np.moveaxis(self.unmet_at_zero(matrix), 0, 2), strict=True
        ):
            weights = map(self.algebra.number, row)
            if (unmet := sympy.Add(*map(sympy.Mul, map(constant, weights), rest))) != 0:
                self.means[unknown] = unmet

    def unmet_at_zero(self, matrix: MultiplierMatrix) -> np.ndarray:
        """What is left of a right side at k = 0 once the unknowns have met all that they can.

        It is shaped as `Algebra.at_zero` gives it.
        """
        if any(axis.series == SINES for axis in self._grid.axes):  # A sine series has no k = 0.
            return np.zeros((1, len(matrix), len(matrix)))
        numbers = self.algebra.at_zero(matrix)
        return (np.eye(len(matrix)) - numbers @ np.linalg.pinv(numbers)).round(12)

    def inverse(self, matrix: MultiplierMatrix, unknowns: Sequence[Expr]) -> MultiplierMatrix:
        """Of the matrix by which these fields act in their constraints, a block at a time."""
        places = [(i, j) for i, row in enumerate(matrix) for j, entry in enumerate(row) if entry]
        result: MultiplierMatrix = [[() for _ in matrix] for _ in matrix]
        for group in coupled_groups(len(matrix), places):
            block = [[matrix[i][j] for j in group] for i in group]
            self._check_regular(block, [unknowns[i] for i in group])
            for i, row in zip(group, self.algebra.inverse(block), strict=True):
                for j, entry in zip(group, row, strict=True):
                    result[i][j] = entry
        return result

    def _check_regular(self, block: MultiplierMatrix, unknowns: list[Expr]) -> None:
        where, names = keys_of(unknowns), ", ".join(unknown.name for unknown in unknowns)
        if len(block) > MOST_SOLVED_TOGETHER:
            raise InputError(
                f"{where}: at most {MOST_SOLVED_TOGETHER} constrained fields or components can "
                "depend on each other."
            )
        for member, determinant in plain_forms(self.algebra.determinant(block)).items():
            with naming_member(member):
                self._check_determinant(determinant, where, names)

    def _check_determinant(self, determinant: Multiplier, where: str, names: str) -> None:
        if self.algebra.is_zero_away_from_zero(determinant):
            raise InputError(
                f"{where}: there is no unique answer for {names}. Each constraint must say "
                "something of its own, and its field must act on it: directly, as psi does in "
                "lap(psi) + w, or through the equations, as p does on div(u) by -grad(p)."
            )
        if not self.algebra.is_plain(determinant) and (k := self._zero_of(determinant)):
            raise InputError(
                f"{where}: there is no unique answer for {names} at the wave vector "
                f"({', '.join(f'{part:g}' for part in k)}), where a change of it changes no "
                "constraint."
            )

    def _zero_of(self, determinant: Multiplier) -> list[float] | None:
        """A kept wave vector, other than 0, at which it vanishes."""
        lines = [self._kept_wavenumbers(axis) for axis in range(len(self._grid.shape))]
        formulas = list(itertools.starmap(as_filter, determinant))
        for first in np.array_split(lines[0], 1 + (math.prod(map(len, lines)) >> 20)):
            k = np.meshgrid(first, *lines[1:], indexing="ij")
            values = np.array(np.broadcast_arrays(*(filter_values(x, k) for x in formulas)))
            is_zero = (abs(values.sum(0)) <= 1e-12 * abs(values).sum(0)) & np.any(k, axis=0)
            if is_zero.any():
                return [float(part.flat[is_zero.argmax()]) for part in k]
        return None

    def _kept_wavenumbers(self, axis: int) -> np.ndarray:
        """The lowest first."""
        along, fraction = self._grid.axes[axis], self.kept_fraction
        limit = fraction * along.mode_limit
        numbers = np.arange(along.series, int(limit - 1e-9 * (fraction < 1)) + 1)
        return along.fundamental * np.stack([numbers, 0 - numbers], axis=1).ravel()


def _self_contained(rows: Mapping[Expr, list[Term]]) -> list[Expr]:
    """The most constrained fields whose constraints hold all of them, and no other such field."""
    held = {x: {term.operand for term in row} & rows.keys() for x, row in rows.items()}
    chosen = list(rows)
    while True:
        used = set().union(*(held[x] for x in chosen))
        kept = [x for x in chosen if x in used and held[x] and held[x].issubset(chosen)]
        if kept == chosen:
            return kept
        chosen = kept
