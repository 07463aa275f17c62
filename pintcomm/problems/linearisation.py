"""Solving with mass - factor * J, for the Jacobian J of a function at some point."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pintcomm.problems.algebra import FlatSolver, LinearAlgebra
from pintcomm.problems.differences import Differences
from pintcomm.problems.problem import Matrix
from sweepers.kernels.backend import Array
from sweepers.scales import Shaker

Solvers = Callable[[float], FlatSolver]
"""A solver for each factor."""
_MOST_ON_OLD_BLOCKS = 60


@dataclass
class Linearisation:
    """From the user's Jacobian, or else by finite differences.

    Across space, GMRES makes all solves. A Jacobian that is a matrix is then a rank's own block,
    which leaves out what joins the parts, and so only preconditions.
    """

    algebra: LinearAlgebra
    differences: Differences
    jacobian: Callable[[float, Array], Matrix] | None
    mass: Matrix | None
    kept: int
    """How many factorisations to keep."""
    largest_dense: int
    """With no Jacobian or pattern, so many unknowns get a dense one, and more get GMRES."""
    preconditioners: Solvers | None = None

    def __post_init__(self) -> None:
        self.jacobians = 0
        self._is_operator = False
        self._fresh_iterations: int | None = None
        """What GMRES took when the blocks that precondition it were new."""

    def is_factorised(self, unknowns: int) -> bool:
        """Whether the solvers hold factorisations, and so are worth keeping, or use GMRES."""
        if self.algebra.space.is_split:
            return False
        if self.jacobian is not None:
            return not self._is_operator
        return self.differences.pattern is not None or unknowns <= self.largest_dense

    def weighed(self, u: Array) -> Array:
        return u if self.mass is None else self.mass @ u

    def at(self, t: float, u: Array, rate: Array, sizes: Array, factor: float) -> Solvers:
        """`rate` is the function's value there, `sizes` are the unknowns' own, all positive, and
        `factor` is a typical one."""
        self.jacobians += 1
        if self.jacobian is not None and not self._blocks_still_serve():
            jacobian = self.jacobian(t, u)
            self._is_operator = hasattr(jacobian, "matvec")
            if self._is_operator:
                return self._by_krylov(jacobian.matvec, *self._units(t, u, rate, sizes, factor))
            matrix = self.algebra.matrix(jacobian, "the Jacobian", (u.size, u.size))
            if not self.algebra.space.is_split:
                return self.algebra.solvers(self.mass, matrix, self.kept)
            self.preconditioners = self.algebra.solvers(self.mass, matrix, self.kept)
            self._fresh_iterations = None
        if not self.is_factorised(u.size):
            sizes, rows = self._units(t, u, rate, sizes, factor)
            product = functools.partial(self.differences.product, t, u, rate, sizes)
            return self._by_krylov(product, sizes, rows)
        xp, real = self.algebra.xp, np.finfo(u.dtype).dtype
        mass, inertia = None, 1.0
        if self.mass is not None:
            units = xp.eye(len(u.view(real)), dtype=real)
            mass = xp.stack([self.weighed(x.view(u.dtype)).view(real) for x in units], axis=1)
            inertia = abs(self.mass.diagonal())
        matrix = self.differences.jacobian(t, u, rate, sizes, inertia / abs(factor))
        solvers = self.algebra.solvers(mass, matrix, self.kept)
        return solvers if real == u.dtype else lambda factor: self._on_values(solvers(factor))

    def _blocks_still_serve(self) -> bool:
        if not (self.algebra.space.is_split and self.preconditioners):
            return False
        latest = self.algebra.latest_iterations
        self._fresh_iterations = self._fresh_iterations or latest
        return latest <= min(2 * self._fresh_iterations + 2, _MOST_ON_OLD_BLOCKS)

    def _units(
        self, t: float, u: Array, rate: Array, sizes: Array, factor: float
    ) -> tuple[Array, Array]:
        """Size the unknowns and the equations, so that none is lost in larger terms' round-off."""
        xp, epsilon = self.algebra.xp, float(np.finfo(u.dtype).eps)
        effect = Shaker(xp).effect(functools.partial(self.differences.f, t), u, rate)
        terms = abs(factor * effect) / epsilon + abs(factor * rate)
        rows = sizes if self.mass is None else abs(self.mass) @ sizes
        rows = xp.where(rows > 0, rows, xp.where(terms > 0, terms, sizes))
        largest = self.algebra.space.largest(sizes)
        raised = xp.minimum(xp.maximum(rows, terms / 20) * (sizes / rows), largest)
        return raised, raised * (rows / sizes)

    def _by_krylov(self, product: FlatSolver, sizes: Array, rows: Array) -> Solvers:
        """Unknowns and equations are scaled, since GMRES would neglect the small ones."""

        def solver(factor: float) -> FlatSolver:
            def scaled(x: Array) -> Array:
                return (self.weighed(x * sizes) - factor * product(x * sizes)) / rows

            near = self.preconditioners and self.preconditioners(factor)
            precondition = near and self._on_reals(lambda x: near(x * rows) / sizes)
            solve = self._on_values(
                lambda rhs: self.algebra.krylov(self._on_reals(scaled), rhs, precondition)
            )
            return lambda rhs: solve(rhs / rows) * sizes

        return solver

    def _on_reals(self, function: FlatSolver) -> FlatSolver:
        xp, dtype = self.algebra.xp, self.algebra.dtype
        return lambda x: xp.ascontiguousarray(
            function(xp.ascontiguousarray(x).view(dtype)), dtype
        ).view(np.finfo(dtype).dtype)

    def _on_values(self, solve: FlatSolver) -> FlatSolver:
        xp, dtype = self.algebra.xp, self.algebra.dtype
        real = np.finfo(dtype).dtype
        return lambda x: xp.ascontiguousarray(solve(x.view(real))).view(dtype)
