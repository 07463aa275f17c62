"""Matrices and linear solves, by SciPy or by CuPy's copy of it."""

import functools
import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import numpy as np

from pintcomm.errors import ConvergenceError, InputError
from pintcomm.problems.gmres import gmres
from pintcomm.problems.problem import Matrix
from pintcomm.problems.space_ranks import SpaceRanks
from sweepers.kernels.backend import Array

FlatSolver = Callable[[Array], Array]
"""Takes and gives flat arrays."""

_KRYLOV_TOLERANCE = 1e-4
"""Newton's iteration makes up for the rest. In single precision, differences allow still less."""
_KRYLOV_RESTART, _KRYLOV_ITERATIONS = 60, 3000
_OWN_BLOCK = (
    " With space_comm, a matrix acts on this rank's part alone: give what joins the parts as a "
    "function that exchanges its halos."
)


class SolveFailed(ConvergenceError):
    """An implicit solve failed, where one with a shorter step may not."""


def is_matrix(value: object) -> bool:
    return len(getattr(value, "shape", ())) == 2 and not callable(value)


class LinearAlgebra:
    """For arrays of the module `xp`, of one dtype. A matrix acts on this rank's part alone."""

    def __init__(self, xp: ModuleType, dtype: np.dtype, space: SpaceRanks | None = None) -> None:
        self.xp, self.dtype, self.space = xp, dtype, space or SpaceRanks()
        self.factorisations = 0
        self.latest_iterations = 0
        """Those of the last GMRES across space."""

    def _scipy(self, name: str) -> ModuleType:
        return import_module(f"scipy.{name}" if self.xp is np else f"cupyx.scipy.{name}")

    def matrix(self, value: Matrix, name: str, shape: tuple[int | None, int]) -> Matrix:
        """A dense or sparse matrix of the right shape, on this device and in this precision.

        An empty part is held as one unknown that stays zero, so its matrix gets a row or column.
        """
        value = np.asarray(value) if isinstance(value, list | tuple) else value
        if not is_matrix(value):
            raise InputError(f"{name} must be a matrix, not {type(value).__name__}.")
        expected = (value.shape[0] if shape[0] is None else shape[0], shape[1])
        if tuple(value.shape) != expected:
            raise InputError(
                f"{name} has shape {tuple(value.shape)}, where {expected} is needed."
                + _OWN_BLOCK * self.space.is_split
            )
        if 0 in expected:
            return self.xp.zeros((expected[0] or 1, expected[1] or 1), self.dtype)
        if value.dtype.kind == "c" and self.dtype.kind != "c":
            raise InputError(f"{name} is complex, so u0 must be complex too.")
        if hasattr(value, "tocsr"):
            return self._scipy("sparse").csr_matrix(value.tocsr().astype(self.dtype))
        return self.xp.asarray(value, self.dtype)

    def solvers(
        self, mass: Matrix, matrix: Matrix, kept: int | None
    ) -> Callable[[complex], FlatSolver]:
        """For each factor, a solver for mass - factor * matrix. The last `kept` are reused, or all.

        None is the identity as `mass`, and zero as `matrix`.
        """
        return functools.lru_cache(kept)(
            lambda factor: self.space.checked(lambda: self._factorise(mass, factor, matrix))
        )

    def _factorise(self, mass: Matrix, factor: complex, matrix: Matrix) -> FlatSolver:
        self.factorisations += 1
        if hasattr(mass if matrix is None else matrix, "tocsr"):
            return self._factorise_sparse(mass, factor, matrix)
        if mass is None:
            mass = self.xp.eye(len(matrix), dtype=matrix.dtype)
        mass = mass.toarray() if hasattr(mass, "tocsr") else mass
        linalg = self._scipy("linalg")
        with warnings.catch_warnings(action="ignore"):
            shifted = mass if matrix is None else mass - factor * matrix
            factors = linalg.lu_factor(shifted, check_finite=False)
        if not factors[0].diagonal().all():
            raise SolveFailed("the matrix of an implicit solve is singular")
        if self.xp is np:  # on a small system, lu_solve's checks take far longer than its solve
            [getrs] = linalg.get_lapack_funcs(["getrs"], factors[:1])
            return lambda rhs: getrs(*factors, rhs)[0]
        return functools.partial(linalg.lu_solve, factors, check_finite=False)

    def _factorise_sparse(self, mass: Matrix, factor: complex, matrix: Matrix) -> FlatSolver:
        sparse = self._scipy("sparse")
        if mass is None:
            mass = sparse.identity(matrix.shape[0], matrix.dtype, format="csr")
        shifted = mass if matrix is None else sparse.csr_matrix(mass) - factor * matrix
        try:
            return self._scipy("sparse.linalg").splu(shifted.tocsc()).solve
        except RuntimeError as error:
            raise SolveFailed("the matrix of an implicit solve is singular") from error

    def krylov(self, product: FlatSolver, rhs: Array, precondition: FlatSolver | None) -> Array:
        """An approximate x with product(x) = rhs, by GMRES."""
        size = float(self.space.largest(abs(rhs)))
        if not size:
            return rhs
        tolerance = max(_KRYLOV_TOLERANCE, 10 * float(np.finfo(rhs.dtype).eps) ** 0.5)
        if self.space.is_split:
            limits = (tolerance, _KRYLOV_RESTART, _KRYLOV_ITERATIONS)
            solution, self.latest_iterations = gmres(
                self.xp, self.space, product, rhs / size, precondition, limits
            )
            return solution * size
        linalg, shape = self._scipy("sparse.linalg"), (rhs.size, rhs.size)

        def operator(matvec: FlatSolver) -> Matrix:
            return linalg.LinearOperator(shape, lambda x: matvec(x.ravel()), dtype=rhs.dtype)

        # SciPy counts restarts, and CuPy iterations.
        most = _KRYLOV_ITERATIONS // (_KRYLOV_RESTART if self.xp is np else 1)
        solution, _ = linalg.gmres(
            operator(product),
            rhs / size,
            rtol=tolerance,
            restart=_KRYLOV_RESTART,
            maxiter=most,
            M=precondition and operator(precondition),
        )
        return solution * size
