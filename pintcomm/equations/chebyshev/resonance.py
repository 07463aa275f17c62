"""Finding a constraint that resonates between its walls, as lap(s) + pi**2*s does on [0, 1].

On few points its matrix misses being singular by the discretisation's error, so a trial solve
passes and the field is huge. The exact solutions exp(λz) tell on any grid.
"""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval

from pintcomm.equations.walls.orders import strong_groups
from sweepers.banded.system import Condition, LinearSystem, Trouble, UnsolvableError

_SINGULAR = 1e-11


def check_resonances(members: Sequence[LinearSystem]) -> None:
    """Refuse a constraint that, with its own conditions, leaves a shape of its field free."""
    for linear in dict.fromkeys(members):
        _check(linear, members.index(linear))


def _check(linear: LinearSystem, member: int) -> None:
    depends = np.zeros((len(linear.is_differential),) * 2, bool)
    for term in linear.terms:
        depends[term.row, term.column] = not linear.is_differential[term.row]
    for row, *others in strong_groups(depends):
        own = [term for term in linear.terms if term.row == term.column == row]
        conditions = [x for x in linear.conditions if x.field == row]
        if others or not depends[row, row] or not 0 < len(conditions) == max(x.order for x in own):
            continue
        polynomials = np.zeros((linear.modes, len(conditions) + 1), complex)
        for term in own:
            polynomials[:, term.order] += term.coefficients / linear.height**term.order
        # Without the lowest term a constant may be free, which a gauge settles.
        modes = np.flatnonzero(polynomials[:, [0, -1]].all(axis=1))
        distinct, first = np.unique(polynomials[modes], axis=0, return_index=True)
        for mode in modes[first[_resonates(_roots(distinct), conditions, linear.height)]]:
            raise UnsolvableError(Trouble("singular", (row,), int(mode), member=member))


def _roots(polynomials: np.ndarray) -> np.ndarray:
    count, order = len(polynomials), polynomials.shape[1] - 1
    companions = np.tile(np.eye(order, k=-1, dtype=complex), (count, 1, 1))
    companions[:, :, -1] = -polynomials[:, :-1] / polynomials[:, -1:]
    return np.linalg.eigvals(companions)


def _resonates(roots: np.ndarray, conditions: list[Condition], height: float) -> np.ndarray:
    """For each set of roots, whether a sum of the exp(λz/height) meets all conditions with 0."""
    values, bounds = [], []
    for _, side, weights in conditions:
        on_wall = np.exp(roots * ((side == "high") - (roots.real > 0).astype(float)))
        values.append(polyval(roots / height, weights) * on_wall)
        bounds.append(polyval(abs(roots) / height, np.abs(weights)) * abs(on_wall))
    matrices, sizes = np.stack(values, axis=1), np.stack(bounds, axis=1)
    for axis in (2, 1):
        largest = np.maximum(sizes.max(axis=axis, keepdims=True), 1e-300)
        matrices, sizes = matrices / largest, sizes / largest
    # The solutions of roots that nearly repeat are nearly dependent under any conditions.
    is_close = abs(roots[:, None] - roots[:, :, None]) < 1 + 1e-2 * abs(roots[:, None])
    are_distinct = is_close.sum(axis=(1, 2)) == len(conditions)
    return are_distinct & (np.linalg.svd(matrices, compute_uv=False)[:, -1] < _SINGULAR)
