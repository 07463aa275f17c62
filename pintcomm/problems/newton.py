"""Newton's method for mass @ u - factor * f(t, u) = rhs, on flat arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pintcomm.problems.algebra import Algebra, SolveFailed, Solver
from sweepers.kernels.backend import Array

_MOST_ITERATIONS = 30
_SLOW = 0.25
"""An update that shrinks by less than this factor calls for a new Jacobian."""
_LARGEST_DENSE = 200
"""With no Jacobian given, up to so many unknowns get a dense one; more are solved matrix-free."""


@dataclass
class Newton:
    """A Jacobian that is a matrix serves, with its factorisations, until convergence slows.

    Finite differences treat a complex array as twice as many reals, since f need not be analytic.
    """

    algebra: Algebra
    f: Callable[[float, Array], Array]
    jacobian: Callable[[float, Array], Any] | None
    mass: Any
    tolerance: float
    """On the update, relative to the solution's largest value."""
    kept: int
    """How many factorisations to keep."""
    preconditioners: Callable[[float], Solver] | None = None

    def __post_init__(self) -> None:
        self._real = np.finfo(self.algebra.dtype)
        self._solvers: Callable[[float], Solver] | None = None
        self.jacobians = 0

    def __call__(self, t: float, factor: float, rhs: Array, guess: Array) -> Array:
        u, previous, is_fresh = guess, math.inf, False
        for _ in range(_MOST_ITERATIONS):
            rate = self.f(t, u).copy()
            residual = rhs - self._weighed(u) + factor * rate
            is_fresh = self._solvers is None
            update = self._linearised(t, u, rate)(factor)(residual)
            change, size = float(abs(update).max()), float(abs(u + update).max())
            if not change < previous and not is_fresh:
                self._solvers = None  # an old Jacobian led astray: try again from here
                continue
            if not math.isfinite(change):
                break
            u = u + update
            # A small update alone may come of a poor Jacobian; one that has shrunk does not.
            has_shrunk = change <= previous / 2 < math.inf
            if change <= size * (self.tolerance if has_shrunk else 4 * self._real.eps):
                return u
            if change > _SLOW * previous:
                if is_fresh and change <= self.tolerance * size:  # stalled at round-off
                    return u
                self._solvers = None
            previous = change
        self._solvers = None
        raise SolveFailed(f"Newton's method did not converge at t = {t:.6g}")

    def _weighed(self, u: Array) -> Array:
        return u if self.mass is None else self.mass @ u

    def _linearised(self, t: float, u: Array, rate: Array) -> Callable[[float], Solver]:
        if self._solvers is not None:
            return self._solvers
        self.jacobians += 1
        if self.jacobian is None:
            return self._by_differences(t, u, rate)
        jacobian = self.jacobian(t, u)
        if hasattr(jacobian, "matvec"):
            return lambda factor: (
                lambda residual: self.algebra.krylov(
                    lambda x: self._weighed(x) - factor * jacobian.matvec(x), residual, None
                )
            )
        matrix = self.algebra.matrix(jacobian, "the Jacobian", (u.size, u.size))
        self._solvers = self.algebra.solvers(self.mass, matrix, self.kept)
        return self._solvers

    def _by_differences(self, t: float, u: Array, rate: Array) -> Callable[[float], Solver]:
        xp, dtype, real = self.algebra.xp, self.algebra.dtype, self._real.dtype
        root, size = math.sqrt(self._real.eps), float(abs(u).max()) or 1.0

        def on_reals(function: Solver) -> Solver:
            return lambda x: function(xp.ascontiguousarray(x).view(dtype)).view(real)

        def on_values(solve: Solver) -> Solver:
            return lambda x: xp.ascontiguousarray(solve(x.view(real))).view(dtype)

        def derivative(direction: Array, reach: float) -> Array:
            length = float(abs(direction).max()) or 1.0
            return (self.f(t, u + direction * (root * reach / length)) - rate) * (
                length / root / reach
            )

        if u.size > _LARGEST_DENSE:

            def matrix_free(factor: float) -> Solver:
                product = on_reals(lambda x: self._weighed(x) - factor * derivative(x, size))
                precondition = self.preconditioners and on_reals(self.preconditioners(factor))
                return on_values(lambda rhs: self.algebra.krylov(product, rhs, precondition))

            return matrix_free
        # Each unknown is moved by its own size, as they may differ by many orders.
        reaches = xp.maximum(abs(u.view(real)), 1e-5 * size).tolist()
        units = [unit.view(dtype) for unit in xp.eye(len(reaches), dtype=real)]
        columns = [derivative(*pair).view(real) for pair in zip(units, reaches, strict=True)]
        mass = xp.stack([self._weighed(unit).view(real) for unit in units], axis=1)
        solvers = self.algebra.solvers(mass, xp.stack(columns, axis=1), self.kept)
        self._solvers = lambda factor: on_values(solvers(factor))
        return self._solvers
