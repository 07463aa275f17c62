"""Jacobians by finite differences, in which each unknown is moved by a share of its own size.

A complex array counts as twice as many reals, since a right-hand side need not be analytic.
"""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np
from scipy import sparse

from pintcomm.errors import InputError
from pintcomm.problems.problem import Matrix
from sweepers.kernels.backend import Array
from sweepers.whole import UNSPLIT, Whole


class Pattern:
    """Where a Jacobian may be other than zero. Columns of one colour share no row, so one call
    of the function gives them all (Curtis, Powell and Reid 1974)."""

    def __init__(self, given: Matrix, unknowns: int, is_complex: bool) -> None:
        try:
            pattern = sparse.csc_matrix(sparse.csc_matrix(given) != 0)
        except (TypeError, ValueError):
            raise InputError(f"jac_sparsity must be a matrix, not {given!r}.") from None
        if pattern.shape != (unknowns, unknowns):
            raise InputError(
                f"jac_sparsity has shape {pattern.shape}, where {(unknowns, unknowns)} is needed."
            )
        if is_complex:
            pattern = sparse.kron(pattern, np.ones((2, 2), bool), format="csc")
        self.rows, self.columns = pattern.nonzero()
        self.colours = _colours(pattern)


def _colours(pattern: Matrix) -> np.ndarray:
    """Each column gets the first colour that none of its rows has yet."""
    taken = [0] * pattern.shape[0]  # a bit for each colour
    colours = []
    for rows in np.split(pattern.indices, pattern.indptr[1:-1]):
        near = 0
        for row in rows:
            near |= taken[row]
        first_free = ~near & (near + 1)
        for row in rows:
            taken[row] |= first_free
        colours.append(first_free.bit_length() - 1)
    return np.array(colours)


class Differences:
    """`f(t, u)` takes flat arrays. `f_of_columns(t, U)`, if given, takes many at once."""

    def __init__(
        self,
        xp: ModuleType,
        f: Callable[[float, Array], Array],
        pattern: Pattern | None = None,
        f_of_columns: Callable[[float, Array], Array] | None = None,
        whole: Whole = UNSPLIT,
    ) -> None:
        self._whole = whole
        self._xp, self.f, self.pattern, self._f_of_columns = xp, f, pattern, f_of_columns
        self.calls = 0
        """How many the last Jacobian took."""

    def jacobian(self, t: float, u: Array, rate: Array, sizes: Array, lag: Array) -> Matrix:
        """The Jacobian on reals. `lag` is |mass| over the solve's factor, by unknown or for all."""
        xp, real = self._xp, np.finfo(u.dtype)
        self.calls, reals = 0, u.view(real.dtype)
        repeats = len(reals) // len(u)
        reaches = xp.repeat(sizes, repeats)
        matrix = self._columns(t, u, rate, reaches, None)
        # An unknown far smaller than the other terms of its equation is lost in their round-off.
        terms = abs(rate.view(real.dtype)) + abs(matrix) @ abs(reals)
        damping = xp.repeat(lag + xp.zeros_like(sizes), repeats) + abs(matrix.diagonal())
        fed = xp.minimum(terms / xp.maximum(damping, real.tiny), reaches.max())
        is_lost = fed * real.eps**0.25 > reaches
        if not is_lost.any():
            return matrix
        again = self._columns(t, u, rate, xp.where(is_lost, fed, reaches), is_lost)
        if self.pattern:
            return matrix.multiply(~is_lost).tocsr() + again.multiply(is_lost).tocsr()
        return xp.where(is_lost, again, matrix)

    def _columns(
        self, t: float, u: Array, rate: Array, reaches: Array, only: Array | None
    ) -> Matrix:
        xp, pattern, real = self._xp, self.pattern, np.finfo(u.dtype)
        reals, rate = u.view(real.dtype), rate.view(real.dtype)
        # Away from zero, so that a square root or a logarithm stays defined.
        steps = xp.maximum(math.sqrt(real.eps) * reaches, real.tiny / real.eps)
        moved = reals + xp.where(reals < 0, -steps, steps).astype(real.dtype)
        steps = moved - reals
        colours = pattern.colours if pattern else xp.arange(len(reals))
        wanted = xp.unique(colours if only is None else colours[only]).tolist()
        states = (xp.where(colours == colour, moved, reals).view(u.dtype) for colour in wanted)
        if self._f_of_columns:
            rates = xp.ascontiguousarray(self._f_of_columns(t, xp.stack(list(states), axis=1)).T)
        else:
            rates = (self.f(t, state) for state in states)
        self.calls += 1 if self._f_of_columns else len(wanted)
        changes = xp.zeros((int(colours.max()) + 1, len(reals)), real.dtype)
        for colour, moved_rate in zip(wanted, rates, strict=True):
            changes[colour] = moved_rate.view(real.dtype) - rate
        if not pattern:
            return changes.T / steps
        entries = changes[colours[pattern.columns], pattern.rows] / steps[pattern.columns]
        return sparse.csr_matrix((entries, (pattern.rows, pattern.columns)), (len(reals),) * 2)

    def product(self, t: float, u: Array, rate: Array, sizes: Array, direction: Array) -> Array:
        """The Jacobian times `direction`, with no matrix."""
        reach = float(self._whole.largest(abs(direction) / sizes))
        if self._whole.is_split and not math.isfinite(reach):
            return self._xp.full_like(u, math.nan)
        length = reach / math.sqrt(np.finfo(u.dtype).eps) or 1.0
        return (self.f(t, u + direction / length) - rate) * length
