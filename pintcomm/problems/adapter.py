"""A user's problem, checked and completed for the general sweeper and schemes."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from pintcomm.device import get_array_module
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.problems.algebra import FlatSolver, LinearAlgebra, is_matrix
from pintcomm.problems.differences import Differences
from pintcomm.problems.linearisation import Linearisation
from pintcomm.problems.newton import Newton
from pintcomm.problems.problem import LinearMap, Matrix, Part, Problem
from pintcomm.problems.space_ranks import SpaceRanks
from pintcomm.settings.methods import SWEEPERS
from sweepers.kernels.backend import Array, Backend
from sweepers.scales import Scales, nearby

Rate = Callable[[float, Array], Array]
_LARGEST_DENSE = 200


class FlatProblem:
    """The user's parts as functions of flat arrays, which raise what the user's code does.

    `sweeper` may move the whole right-hand side to the "explicit" or the "implicit" part.
    Making one, and calling its functions, are collective over `space`. A rank whose part is empty
    holds one unknown that stays zero, which the user's functions never see.
    """

    def __init__(
        self,
        problem: Problem,
        backend: Backend,
        like: Array,
        sweeper: str,
        tolerance: float,
        kept: int,
        t: float,
        space: SpaceRanks | None = None,
    ) -> None:
        """`tolerance` is for Newton's method, and `kept` is how many factorisations to keep.

        `like` is the start, and `t` a time soon after it.
        """
        self.backend, self.dtype, self.user_shape = backend, np.dtype(like.dtype), like.shape
        self.size = math.prod(like.shape)
        self.shape: tuple[int, ...] = (self.size or 1,)
        self.space = space = space or SpaceRanks()
        self.algebra = LinearAlgebra(backend.xp, self.dtype, space)
        self._kept = kept
        self.mass_matrix = None if problem.mass is None else self._square(problem.mass, "mass")
        if self.mass_matrix is not None and not self.size:
            self.mass_matrix = self.mass_matrix + 1
        self.mass = None if self.mass_matrix is None else self.mass_matrix.dot
        self._mass_solvers = self.algebra.solvers(self.mass_matrix, None, 1)

        given = {"explicit": problem.explicit, "implicit": problem.implicit}
        given = {name: part for name, part in given.items() if part is not None}
        if not given:
            raise InputError("the problem has neither an explicit nor an implicit part.")
        self.matrices = {
            n: self._square(part, n) for n, part in given.items() if not callable(part)
        }
        rates = self.parts = {name: self._rate(name, part) for name, part in given.items()}
        self.functions = {name: rates[name] for name in rates if name not in self.matrices}
        """The parts that are not constant matrices."""
        start = self.padded(like)
        self.beginning = (t, start)
        """A time and a value near which the parts can be tried."""
        self.scales = Scales(backend.xp, start, lambda: self._is_coupled(t, start), space)
        if joined := SWEEPERS[sweeper].joins_parts_as:
            rates = {joined: _sum_of(*rates.values())}
        self.explicit, self.implicit = rates.get("explicit"), rates.get("implicit")
        if not joined and not self.implicit and (problem.solve or problem.jacobian is not None):
            raise InputError(
                "the problem has a solve or a jacobian, but no implicit part. Pass the function as "
                'implicit=, or set method.sweeper to "implicit" or "explicit".'
            )
        self.solved = list(given) if joined == "implicit" else ["implicit"] * bool(self.implicit)
        """The names of the parts that make up `implicit`."""
        # The user's `solve` and `jacobian` are those of one part, and do not serve a sum.
        self.users_solve = problem.solve if len(self.solved) == 1 else None
        self.jacobian = self._jacobian(problem.jacobian) if len(self.solved) == 1 else None
        if self.implicit:
            self._solve = self._choose_solve(self.implicit, tolerance)

    def solve(self, t: float, factor: float, rhs: Array, guess: Array) -> Array:
        if factor:
            return self._solve(t, factor, rhs, guess)
        return rhs if self.mass_matrix is None else self._mass_solvers(0.0)(rhs)

    def given(self, u: Array) -> Array:
        """A flat array in the shape that the user's functions take."""
        return (u if self.size else u[:0]).reshape(self.user_shape)

    def padded(self, u: Array) -> Array:
        """The flat array that stands for one in the user's shape, on the same device."""
        return u.reshape(-1) if self.size else get_array_module(u).zeros(1, self.dtype)

    def flat(self, value: Array, name: str) -> Array:
        """What one of the user's functions returned, checked."""
        if value is None:
            raise InputError(f"{name} returned nothing. It must return an array shaped as u.")
        xp = self.backend.xp
        value = xp.asarray(value)
        if value.shape != self.user_shape and not value.size == self.size <= 1:
            raise InputError(f"{name} returned shape {value.shape}, not u's {self.user_shape}.")
        if value.dtype.kind == "c" and self.dtype.kind != "c":
            raise InputError(f"{name} returned complex values, so u0 must be complex too.")
        if value.dtype.kind not in "biufc":
            raise InputError(f"{name} must return an array of numbers, not {value!r}.")
        return self.padded(xp.ascontiguousarray(value, self.dtype))

    def _is_coupled(self, t: float, start: Array) -> bool:
        """Whether any unknown's equation changes when only other unknowns do."""
        xp = self.backend.xp
        u, other = nearby(xp, start), nearby(xp, start, seed=1)
        is_moved = xp.asarray(np.random.default_rng(2 + self.space.rank).random(self.shape) < 0.5)
        functions = [functools.partial(part, t) for part in self.parts.values()]
        try:
            with np.errstate(all="ignore"):
                for function in [*functions, *([self.mass] if self.mass else [])]:
                    before = function(u).copy()
                    for moved in (is_moved, ~is_moved):
                        changed = function(xp.where(moved, other, u)) != before
                        if self.space.anywhere((changed & ~moved).any()):
                            return True
        except (ArithmeticError, ValueError, ConvergenceError):
            return True  # the run may never come here, and raises it if it does
        return False

    def _square(self, matrix: Matrix, name: str) -> Matrix:
        return self.space.checked(lambda: self.algebra.matrix(matrix, name, (self.size,) * 2))

    def _rate(self, name: str, part: Part) -> Rate:
        if name in self.matrices:
            return lambda t, u: self.matrices[name] @ u
        if hasattr(part, "matvec"):
            product = self._product(part, name)
            return lambda t, u: product(u)
        return self.space.in_step(lambda t, u: self.flat(part(t, self.given(u)), name))

    def _product(self, operator: Matrix, name: str) -> FlatSolver:
        if not self.space.is_split:
            return operator.matvec
        return self.space.in_step(
            lambda u: self.flat(operator.matvec(u[: self.size]).reshape(self.user_shape), name)
        )

    def _choose_solve(self, rate: Rate, tolerance: float) -> Callable[..., Array]:
        given = self.given
        if (solve := self.users_solve) is not None:
            return self.space.in_step(
                lambda t, factor, rhs, guess: self.flat(
                    solve(t, factor, given(rhs), given(guess)), "solve"
                )
            )
        solvers: Callable[[float], FlatSolver] | None = None
        if (matrix := self.matrices.get(self.solved[-1])) is not None:
            solvers = linear = self.algebra.solvers(self.mass_matrix, matrix, self._kept)
            if len(self.solved) == 1:
                return lambda t, factor, rhs, guess: linear(factor)(rhs)
        differences, mass = Differences(self.backend.xp, rate, whole=self.space), self.mass_matrix
        linearisation = Linearisation(
            self.algebra, differences, self.jacobian, mass, self._kept, _LARGEST_DENSE, solvers
        )
        return Newton(linearisation, self.scales, tolerance)

    def _jacobian(self, given: Part | None) -> Callable[[float, Array], Matrix] | None:
        if given is None:
            return None
        is_constant = not callable(given) or hasattr(given, "matvec")
        at = self.space.in_step(lambda t, u: given if is_constant else given(t, self.given(u)))
        return (lambda t, u: self._across_space(at(t, u))) if self.space.is_split else at

    def _across_space(self, jacobian: Matrix) -> Matrix:
        """Check a Jacobian on all ranks, before any of them relies on the others to use it."""
        if not self.space.anywhere(is_operator := hasattr(jacobian, "matvec")):
            return self._square(jacobian, "the Jacobian")
        if not self.space.everywhere(is_operator):
            self.space.checked(_refuse_mixed_jacobians)
        return SimpleNamespace(matvec=self._product(jacobian, "the Jacobian"))


def _refuse_mixed_jacobians() -> None:
    raise InputError("jacobian gave a LinearOperator on some ranks of space_comm, and not on all.")


def _sum_of(first: Rate, second: Rate | None = None) -> Rate:
    return first if second is None else lambda t, u: first(t, u).copy() + second(t, u)


def linear_map(given: LinearMap, name: str, source: FlatProblem) -> FlatSolver:
    """`restrict` or `interpolate`, as a function of a flat array. A matrix gives a flat one."""
    if is_matrix(given):
        return source.algebra.matrix(given, name, (None, source.size)).dot
    if not callable(given):
        raise InputError(f"a problem with a coarse level needs {name}, as a function or a matrix.")
    return lambda u: given(source.given(u))
