"""Finding what the equations leave free at some modes, such as a pressure's constant.

Each such freedom comes with a row that the others imply, if the data allow a solution at all.
A new diagonal entry mends both: its unknown is then zero, or else is what that row fails by.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy import sparse

from sweepers.banded.equations import Equations, Part, Scaling, scalings
from sweepers.banded.frame import alike
from sweepers.banded.system import Trouble, UnsolvableError

_MODEL_LENGTH = 16
"""The free unknowns are the first or last of a field, so a short model shows which they are."""
_SINGULAR = 1e-12
_NEGLIGIBLE = 1e-6
Freedom = Literal["constant", "field", "other"]
"""A free constant is chosen for a zero mean, and a field that is free as a whole is zero."""


class Gauge(NamedTuple):
    """A diagonal entry that fixes what the equations leave free in a field, at some modes."""

    field: int
    indices: np.ndarray
    """Of the field's unknowns and of its equation's rows. Negative ones count from the end."""
    modes: np.ndarray
    size: float
    freedom: Freedom

    def part(self, equations: Equations) -> Part:
        shape = (equations.kept[self.field], len(equations.bases[self.field].degrees))
        places = tuple(self.indices % count for count in shape)
        matrix = sparse.csr_array((np.full(len(self.indices), self.size), places), shape)
        weights = np.zeros(equations.system.modes)
        weights[self.modes] = 1
        return Part(self.field, self.field, matrix, weights, Scaling.FIXED)


def gauges_of(equations: Equations) -> list[Gauge]:
    """The gauges that a system needs.

    Only a mode at which a term vanishes may need one, or the single mode in 1D.
    """
    system, frame, gauges = equations.system, equations.frame, list[Gauge]()
    stages = [stage for stage in frame.stages if not all(system.is_differential[f] for f in stage)]
    terms = [*frame.terms, *(term for term in system.terms if not term.coefficients.any())]
    length = min(equations.length, _MODEL_LENGTH + equations.length % 2)
    for stage in stages:
        model = _Model(Equations(system, frame, length), stage)
        own = [term for term in terms if term.row in stage and term.column in stage]
        vanishes = [term.coefficients == 0 for term in own] or [np.ones(system.modes, bool)]
        labels = alike([each.astype(float) for each in vanishes])
        for label in range(labels.max() + 1):
            modes = np.flatnonzero(labels == label)
            if (system.original or system).modes == 1 or any(each[modes[0]] for each in vanishes):
                gauges += model.gauges(modes, equations)
    return gauges


class _Model:
    """One stage with few coefficients, as a dense matrix."""

    def __init__(self, equations: Equations, stage: list[int]) -> None:
        self._equations, self._stage = equations, stage
        self._terms = [t for t in equations.frame.terms if t.row in stage and t.column in stage]
        self._parts = [p for p in equations.on_unknowns() if p.row in stage and p.column in stage]
        shapes = [(equations.kept[field], len(equations.bases[field].degrees)) for field in stage]
        self._row_fields, self._column_fields = (np.repeat(stage, n) for n in np.transpose(shapes))

    def _matrix(self, mode: int) -> np.ndarray:
        """A mode's matrix, for a step so short that only the constraints can make it singular."""
        equations, units = self._equations, self._equations.units
        rates = [
            equations.size(term)[mode] * units[term.column] / units[term.row]
            for term in self._terms
            if equations.system.is_differential[term.row]
            and not equations.is_multiplier[term.column]
        ]
        factors = scalings(0.037 / (max(rates, default=0) or 1))
        matrix = np.zeros((len(self._row_fields), len(self._column_fields)), complex)
        for row, column, entries, weights, scaling, _ in self._parts:
            own = np.ix_(self._row_fields == row, self._column_fields == column)
            matrix[own] += entries.toarray() * weights[mode] * factors[scaling]
        return _balanced(matrix)

    def _diagonal(self) -> list[tuple[int, int, int, int]]:
        """The constraints' entries, from both ends inward: field, index, row and column."""
        entries = []
        for field in self._stage:
            rows, columns = (
                np.flatnonzero(x == field) for x in (self._row_fields, self._column_fields)
            )
            count = (
                0 if self._equations.system.is_differential[field] else min(len(rows), len(columns))
            )
            indices = sorted(range(-(count // 2), (count + 1) // 2), key=abs)
            entries += [(field, index, rows[index], columns[index]) for index in indices]
        return entries

    def _mend(self, matrix: np.ndarray, mode: int) -> dict[int, list[int]]:
        """Add entries where the left and right null vectors overlap, until there are none."""
        evolves = np.array(self._equations.system.is_differential)[self._column_fields]
        candidates, (left, right) = self._diagonal(), _null_spaces(matrix)
        chosen: dict[int, list[int]] = {}
        while left.size:
            overlaps = np.array([norm(left[i]) * norm(right[j]) for *_, i, j in candidates])
            if overlaps.max(initial=0) < _NEGLIGIBLE or norm(right[evolves]) > _NEGLIGIBLE:
                free = self._column_fields[norm(right, axis=1) > _NEGLIGIBLE]
                fields = self._equations.frame.old_fields(free)
                raise UnsolvableError(Trouble("singular", fields, mode))
            field, index, row, column = candidates.pop(np.argmax(overlaps > 1e-3 * overlaps.max()))
            chosen.setdefault(field, []).append(index)
            matrix[row, column] += 1
            left, right = _null_spaces(matrix)
        return chosen

    def gauges(self, modes: np.ndarray, whole: Equations) -> Iterator[Gauge]:
        """The gauges for a set of modes at which the same terms vanish."""
        mode, equations = int(modes[0]), self._equations
        matrix = self._matrix(mode)
        free = _null_spaces(matrix)[1]
        for field, indices in self._mend(matrix, mode).items():
            basis = equations.bases[field]
            sizes = [equations.size(term)[mode] for term in self._terms if term.row == field]
            size = (max(sizes, default=0) or 1.0) * equations.units[field]
            if len(indices) == len(basis.degrees):
                everything = np.arange(len(whole.bases[field].degrees))
                yield Gauge(field, everything, modes, size, "field")
                continue
            is_constant = basis.functions[:, [0]].nnz == 1 and basis.lifts.dtype.kind == "f"
            is_free = norm(free[np.argmax(self._column_fields == field)]) > 1 - _NEGLIGIBLE
            kind: Freedom = "constant" if is_constant and is_free else "other"
            holds_itself = any(
                term.row == term.column == field and term.coefficients[mode] for term in self._terms
            )
            if holds_itself and (kind != "constant" or len(indices) > 1):
                # A whole shape is free, as at a resonance, and no size of it is the natural one.
                fields = equations.frame.old_fields(np.array([field]))
                raise UnsolvableError(Trouble("singular", fields, mode))
            yield Gauge(field, np.array(indices), modes, size, kind)


def _balanced(matrix: np.ndarray) -> np.ndarray:
    """The matrix with rows and columns scaled to like sizes, so that units decide nothing."""
    for axis in (1, 0) * 20:
        sizes = norm(matrix, axis=axis, keepdims=True)
        matrix = matrix / np.where(sizes, sizes, 1)
    return matrix


def _null_spaces(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left and right null vectors, as columns."""
    left, values, right = np.linalg.svd(matrix)
    is_null = values <= _SINGULAR * values[0]
    return left[:, is_null], right[is_null].T
