"""Solving with a user's linear part at the complex shifts that ParaDiag needs.

They only precondition. So a matrix that merely stands for that part costs iterations, and does not
change the result.
"""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from pintcomm.errors import MethodError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.algebra import LinearAlgebra, is_matrix
from pintcomm.problems.differences import Differences
from pintcomm.problems.guard import Guard
from pintcomm.problems.problem import Matrix
from sweepers.kernels.backend import Array
from sweepers.paradiag.general import ComplexShifts
from sweepers.scales import nearby, positive

_LARGEST_DENSE = 256
"""Each frequency and node keeps the factors of a matrix that differences have found."""
Jacobian = Callable[[float, Array], Matrix]


def complex_shifts(problem: FlatProblem, guard: Guard) -> ComplexShifts:
    """Choose the best way that the problem allows, or refuse it. Collective over space."""
    functions = [name for name in problem.solved if name in problem.functions]
    if not functions:
        return MatrixShifts(problem, guard, None)
    if problem.users_solve and (own := OwnShifts(problem, guard)).passes_trial():
        return own
    if problem.jacobian and is_matrix(problem.jacobian(*problem.beginning)):
        return MatrixShifts(problem, guard, problem.jacobian)
    if problem.size <= _LARGEST_DENSE and not problem.space.is_split:
        return MatrixShifts(problem, guard, functools.partial(_by_differences, problem, functions))
    raise MethodError(
        'pint.method = "paradiag" cannot solve this problem\'s implicit part with a complex shift. '
        "Give its linear part as a dense or sparse matrix in implicit=, with the rest as "
        "explicit=; or a jacobian= that is such a matrix or returns one; or, if it is linear, a "
        "solve= that takes a complex factor and right side."
    )


def _by_differences(problem: FlatProblem, names: list[str], t: float, u: Array) -> Matrix:
    """The dense Jacobian of these parts. For a complex u, its share that is linear in u alone."""
    xp = problem.backend.xp

    def rate(t: float, u: Array) -> Array:
        return sum(problem.parts[name](t, u).copy() for name in names)

    matrix = Differences(xp, rate).jacobian(t, u, rate(t, u), positive(xp, abs(u)), math.inf)
    if u.dtype.kind != "c":
        return matrix
    a, b, c, d = (matrix[i::2, j::2] for i in (0, 1) for j in (0, 1))
    return (a + d + 1j * (c - b)) / 2


class MatrixShifts:
    """Meets `ComplexShifts`, with the parts that are matrices and the Jacobian of the others."""

    def __init__(self, problem: FlatProblem, guard: Guard, jacobian: Jacobian | None) -> None:
        dtype = np.result_type(problem.dtype, np.complex64)
        self._algebra = LinearAlgebra(problem.backend.xp, dtype, problem.space)
        self._mass = self._sum([] if problem.mass_matrix is None else [problem.mass_matrix])
        self._constant = [problem.matrices[x] for x in problem.solved if x in problem.matrices]
        self._jacobian, self._shape = jacobian, (problem.shape[0], problem.shape[0])
        self.exists = bool(jacobian or self._constant)
        self._use(self._constant)
        self._renew = guard.around(self._linearise, problem)
        self._solve = guard.around(self._solve_shifted, problem)

    def _sum(self, matrices: list[Matrix]) -> Matrix | None:
        if not all(hasattr(matrix, "tocsr") for matrix in matrices):
            matrices = [x.toarray() if hasattr(x, "tocsr") else x for x in matrices]
        total = functools.reduce(operator.add, matrices) if matrices else None
        return None if total is None else total.astype(self._algebra.dtype)

    def _use(self, matrices: list[Matrix]) -> None:
        self._matrix, self._is_sound = self._sum(matrices), True
        self.forget()

    def forget(self) -> None:
        self._solvers = self._algebra.solvers(self._mass, self._matrix, None)

    def begin(self, t: float, start: Array) -> None:
        if self._jacobian:
            self._is_sound = False
            self._renew(t, start)

    def _linearise(self, t: float, start: Array) -> Array:
        assert self._jacobian is not None
        matrix = self._algebra.matrix(self._jacobian(t, start), "the Jacobian", self._shape)
        self._use([*self._constant, matrix])
        return start

    def product(self, x: Array) -> Array:
        return self._matrix @ x if self._is_sound else x * math.nan

    def solve(self, shift: complex, rhs: Array) -> Array:
        if not self._is_sound:
            return rhs * math.nan
        if not self.exists and self._mass is None:
            return rhs
        return self._solve(shift.real * self.exists, shift.imag * self.exists, rhs)

    def _solve_shifted(self, real: float, imag: float, rhs: Array) -> Array:
        return self._solvers(complex(real, imag))(rhs)


class OwnShifts:
    """Meets `ComplexShifts`, with the user's `solve`, for an implicit part L u + b.

    Arguments are scaled to the size of b's effect, lest that drown a small update.
    """

    exists = True

    def __init__(self, problem: FlatProblem, guard: Guard) -> None:
        self._problem, self._xp = problem, problem.backend.xp
        self._dtype = np.result_type(problem.dtype, np.complex64)
        self._users_solve = problem.space.in_step(self._call_solve)
        self._renew = guard.around(self._freeze, problem)
        self.product = guard.around(self._product, problem)
        self._solve = guard.around(self._solve_shifted, problem)

    def passes_trial(self) -> bool:
        """Whether the part is linear, and `solve` is right for a complex factor."""
        problem, (t, start) = self._problem, self._problem.beginning
        x = nearby(self._xp, start) + 1j * nearby(self._xp, start, seed=1)
        largest = problem.space.largest
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                self._freeze(t, start)
                weighed, rate = problem.mass(x) if problem.mass else x, self._product(x)
                shift = (0.6 + 0.8j) * float(largest(abs(weighed)) / largest(abs(rate)))
                found = self._solve_shifted(shift.real, shift.imag, weighed - shift * rate)
                error = float(largest(abs(found - x)) / largest(abs(x)))
        except Exception:  # such as a routine for real numbers only
            return False
        return error <= 10 * math.sqrt(np.finfo(self._dtype).eps)

    def forget(self) -> None:
        """The user's `solve` keeps any factors itself."""

    def begin(self, t: float, start: Array) -> None:
        self._renew(t, start)

    def _freeze(self, t: float, start: Array) -> Array:
        self._t, self._size = t, float(self._problem.space.largest(abs(start))) or 1.0
        self._source = self._rate(0 * start)
        return start

    def _rate(self, u: Array) -> Array:
        assert self._problem.implicit is not None
        return self._problem.implicit(self._t, self._xp.ascontiguousarray(u)).copy()

    def _scale_of(self, x: Array) -> float:
        tiny = math.sqrt(np.finfo(self._dtype).tiny)
        return max(float(self._problem.space.largest(abs(x))) / self._size, tiny)

    def _product(self, x: Array) -> Array:
        x = x / (scale := self._scale_of(x))
        if self._problem.dtype.kind == "c":
            return (self._rate(x) - self._source) * scale
        real, imag = (self._rate(part) - self._source for part in (x.real, x.imag))
        return (real + 1j * imag) * scale

    def solve(self, shift: complex, rhs: Array) -> Array:
        return self._solve(shift.real, shift.imag, rhs)

    def _solve_shifted(self, real: float, imag: float, rhs: Array) -> Array:
        shift, scale = complex(real, imag), self._scale_of(rhs)
        return self._users_solve(shift, rhs / scale - shift * self._source) * scale

    def _call_solve(self, shift: complex, rhs: Array) -> Array:
        problem, xp, given = self._problem, self._xp, self._problem.given(rhs)
        solve: Any = problem.users_solve
        solved = xp.asarray(solve(self._t, shift, given, xp.zeros_like(given)), self._dtype)
        return solved.reshape(rhs.shape) if problem.size else 0 * rhs
