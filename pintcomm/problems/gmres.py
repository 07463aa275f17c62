"""GMRES for vectors whose parts lie on several ranks, which SciPy's and CuPy's cannot serve."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.whole import Whole

Product = Callable[[Array], Array]


def gmres(
    xp: ModuleType,
    whole: Whole,
    product: Product,
    rhs: Array,
    precondition: Product | None,
    limits: tuple[float, int, int],
) -> tuple[Array, int]:
    """An approximate x with product(x) = rhs, for real arrays, and the iterations that it took.

    `limits` are the relative residual, the iterations between restarts, and the most in all. The
    preconditioner acts from the right (Saad and Schultz 1986). Collective over `whole`.
    """
    tolerance, restart, most = limits
    near = precondition or (lambda x: x)

    def dots(rows: Array, vector: Array) -> np.ndarray:
        own = rows @ vector
        return whole.total(own if xp is np else own.get())

    def norm(vector: Array) -> float:
        return float(dots(vector[None], vector)[0]) ** 0.5

    def combined(weights: np.ndarray) -> Array:
        return xp.asarray(weights.astype(rhs.dtype)) @ basis[: len(weights)]

    basis, solution = xp.empty((restart + 1, rhs.size), rhs.dtype), xp.zeros_like(rhs)
    residual, left, made = rhs, norm(rhs), 0
    goal = tolerance * left
    while made < most and left > goal:
        basis[0], cycle = residual / left, _LeastSquares(left, restart)
        for j in range(restart):
            vector, column = product(near(basis[j])), np.zeros(j + 2)
            for _ in range(2):  # classical Gram-Schmidt, twice: few reductions, and as stable
                overlaps = dots(basis[: j + 1], vector)
                vector = vector - combined(overlaps)
                column[:-1] += overlaps
            column[-1], made = norm(vector), made + 1
            if not np.isfinite(column).all():
                return xp.full_like(rhs, np.nan), made
            if (estimate := cycle.add(column)) <= goal or not column[-1]:
                break
            basis[j + 1] = vector / float(column[-1])
        solution = solution + near(combined(cycle.solution()))
        if estimate <= goal:
            break
        residual, before = rhs - product(solution), left
        if not (left := norm(residual)) < before:
            break
    return solution, made


class _LeastSquares:
    """The y that minimises |size e_1 - H y|, for a Hessenberg H that grows by columns."""

    def __init__(self, size: float, most: int) -> None:
        self._upper, self._rhs = np.zeros((most, most)), np.zeros(most + 1)
        self._rhs[0] = size
        self._rotations: list[tuple[float, float]] = []

    def add(self, new: np.ndarray) -> float:
        """Take another column, and give the minimum."""
        column, j = new.tolist(), len(self._rotations)
        for i, (cos, sin) in enumerate(self._rotations):
            upper, lower = column[i : i + 2]
            column[i : i + 2] = cos * upper + sin * lower, cos * lower - sin * upper
        length = float(np.hypot(*column[j:]))
        cos, sin = (column[j] / length, column[j + 1] / length) if length else (0.0, 1.0)
        self._rotations.append((cos, sin))
        self._upper[: j + 1, j] = [*column[:j], length]
        self._rhs[j : j + 2] = cos * self._rhs[j], -sin * self._rhs[j]
        return abs(float(self._rhs[j + 1]))

    def solution(self) -> np.ndarray:
        count = len(self._rotations)
        return np.linalg.lstsq(self._upper[:count, :count], self._rhs[:count], rcond=None)[0]
