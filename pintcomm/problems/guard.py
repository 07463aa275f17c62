"""Keeping ranks in step when a user's function fails on one of them.

A failure is noted and gives NaN. That reaches the other ranks with the data they wait for, the step
fails everywhere, and then all ranks learn the cause together.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pintcomm.comm.agreement import Failure, World, first_error
from pintcomm.errors import ConvergenceError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.space_ranks import SpaceRanks
from sweepers.kernels.arrays import Array, Stack
from sweepers.kernels.ops import Call, Op


class UserCodeFailed(ConvergenceError):
    """Carries what a user's function raised, on all ranks, through an orderly shutdown."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(str(error))
        self.error = error


class _Fault(NamedTuple):
    exception: Failure | None
    failed_solve: str | None


class Guard:
    """Meets the controller's `Faults`. A `ConvergenceError` fails a step; others end the run."""

    def __init__(self, world: World, space: SpaceRanks | None = None) -> None:
        self._world, self._space = world, space or SpaceRanks()
        self._exception: Exception | None = None
        self._failed_solve: str | None = None
        self._reported: Exception | None = None

    def around(self, function: Callable[..., Array], problem: FlatProblem) -> Callable[..., Array]:
        """`function`, which gives a state of `problem` and takes a flat array last."""
        xp, space = problem.backend.xp, self._space
        failed = xp.full(problem.shape, math.nan, problem.dtype)

        def is_finite(values: Array) -> bool:
            # On a small array, counting takes far less time than `all` does.
            return int(xp.count_nonzero(xp.isfinite(values))) == values.size

        def guarded(*arguments: float | Array) -> Array:
            # Users' code never sees NaN, at which it might raise and hide the first cause.
            if self._exception is not None:
                return failed
            arrays = [value for value in arguments if not isinstance(value, float)]
            if not space.everywhere(all(map(is_finite, arrays))):
                return failed
            try:
                return function(*arguments)
            except ConvergenceError as error:
                self._failed_solve = str(error)
            except Exception as error:
                if space.is_split and error is not space.agreed_error:
                    raise  # such as a lack of memory, after which the ranks are out of step
                self._exception = error
            return failed

        return guarded

    def take(self) -> _Fault:
        own = self._exception if self._space.is_origin else None
        fault = _Fault(Failure.of(own, self._world), self._failed_solve)
        self._reported, self._exception, self._failed_solve = self._exception, None, None
        return fault

    def explain(self, faults: list[_Fault]) -> str | None:
        if error := first_error((fault.exception for fault in faults), self._reported, self._world):
            raise UserCodeFailed(error)
        return next((fault.failed_solve for fault in faults if fault.failed_solve), None)


class GuardedProblem:
    """Meets `sweepers.problems.Problem`, with all unknowns as one field, by guarded calls."""

    symbol = drivers = None
    is_autonomous = restricts_equations = False
    reads_times_on_host = True
    is_differential: tuple[bool, ...] = (True,)

    def __init__(self, problem: FlatProblem, guard: Guard) -> None:
        self.backend, self.dtype = problem.backend, problem.dtype
        self.shape, self.flat, self.guard = (1, problem.shape[0]), problem, guard
        self.has_explicit, self.has_implicit = bool(problem.explicit), bool(problem.implicit)
        self.has_mass, self.scales = problem.mass is not None, problem.scales
        self._explicit = problem.explicit and guard.around(problem.explicit, problem)
        self._implicit = problem.implicit and guard.around(problem.implicit, problem)
        self._solve = guard.around(problem.solve, problem)

    def explicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        assert self._explicit is not None
        return [Call(functools.partial(_evaluate, self._explicit, times), (values, rates))]

    def implicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        assert self._implicit is not None
        return [Call(functools.partial(_evaluate, self._implicit, times), (values, rates))]

    def mass(self, values: Stack, out: Stack) -> list[Op]:
        assert self.flat.mass is not None
        return [Call(functools.partial(_apply, self.flat.mass), (values, out))]

    def solver(self, rhs: Stack, value: Stack, time: Array) -> "_CallSolver":
        return _CallSolver(self._solve, rhs, value, time)

    def gauge(self, state: Stack) -> "_LargestEntry":
        return _LargestEntry(state)

    def tidy(self, state: Array) -> None:
        """Plain arrays hold no round-off that their equations cannot see."""


def _evaluate(part: Callable[..., Array], times: np.ndarray, values: Array, rates: Array) -> None:
    for i in range(len(values)):
        rates[i, 0] = part(times.item(i), values[i, 0])


def _apply(function: Callable[[Array], Array], values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i, 0] = function(values[i, 0])


class _CallSolver:
    def __init__(self, solve: Callable[..., Array], rhs: Stack, value: Stack, time: Array) -> None:
        self._factor = factor = [0.0]  # shared with the call, which must not point back here

        def call(given: Array, u: Array) -> None:
            u[0, 0] = solve(time.item(), factor[0], given[0, 0], u[0, 0])

        self.ops: list[Op] = [Call(call, (rhs, value))]

    def set_factor(self, factor: float) -> None:
        self._factor[0] = factor


class _LargestEntry:
    def __init__(self, state: Stack) -> None:
        self._size = size = np.zeros(1)
        self.ops: list[Op] = [Call(lambda u: size.fill(float(abs(u).max())), (state,))]

    def totals(self) -> np.ndarray:
        return self._size.copy()
