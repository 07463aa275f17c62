"""Making a state consistent: with its walls, its constraints, and the pressure that they imply.

Both are solves of a step whose length h is next to nothing. One from the state projects it. One
from h times its rate leaves each multiplier with the value that keeps the constraints true.
"""

import functools
import math

import numpy as np

from pintcomm.equations.chebyshev.problem import ChebyshevSystem, RatesPlan
from pintcomm.equations.programs.evaluation import Evaluator
from pintcomm.equations.programs.program import Program
from pintcomm.equations.symbolic.expressions import TIME, total
from sweepers.collocation import differentiation_matrix
from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Op, Work
from sweepers.problems import Clock

_ROUNDS = 3
"""Where h cannot be next to nothing, each round of a projection gains a power of it."""
_DELAY = 1e-4
"""Between the times of a difference quotient, as a share of the pace."""


class Settler:
    """Makes states of shape (fields, modes) consistent. Its methods are collective across space."""

    def __init__(self, problem: ChebyshevSystem, pace: float) -> None:
        """Wall values and sources change little within the time `pace`."""
        self._problem, self._system, self._backend = problem, problem.system, problem.backend
        self._pace, self._evolving = pace, sum(problem.is_differential)
        self._multipliers = np.flatnonzero(problem.is_multiplier).tolist()
        self._rhs, self._value = self._backend.xp.zeros((2, 1, *problem.shape), problem.dtype)
        self._walls, self._clock = problem.walls.fixed.copy(), Clock(problem, 1)
        self.h = problem.projection().h
        self._solve = self._backend.compile(
            problem.solve([problem.projection()], self._rhs, self._value, self._walls)
        )
        self._rates = self._rate_ops() if self._multipliers else []
        problem.space.fuse(self._rates)  # A GPU then compiles them with a step's transforms.

    @property
    def unprojected(self) -> Array:
        """The fields that evolve, as the last `project` was given them."""
        return self._rhs[0, : self._evolving]

    def project(self, state: Array, t: float) -> None:
        """Impose the walls and constraints, which gives all constrained fields but multipliers."""
        problem = self._problem
        self._backend.upload(self._walls[0], problem.walls.at(t))
        self._rhs[0, : self._evolving] = state[: self._evolving]
        for row in range(self._evolving, len(state)):
            self._fill_source(row, {t: 1.0})
        for _ in range(1 if problem.projects_at_once else _ROUNDS):
            self._backend.xp.multiply(state, 0 if problem.projects_at_once else -1, self._value[0])
            self._solve()
            state[...] = self._value[0]
            for row in self._multipliers:
                state[row] = 0

    def find_multipliers(self, state: Array, t: float) -> None:
        """Give the multipliers the values that go with the other fields."""
        if not self._multipliers:
            return
        problem, fields, h = self._problem, self._system.fields, self.h
        self._clock.set([t])
        self._take_without_round_off(state)
        self._find_rates()
        self._rhs[0, : self._evolving] *= h
        change = {time: h * weight for time, weight in self._differences(t).items()}
        for row in self._rows_on_rates:
            self._fill_source(row, change)
        evolves = [fields.index(x.field) < self._evolving for x in self._system.conditions]
        of_evolving = problem.walls.combined(change) if problem.walls_move else 0
        walls = np.where(np.array(evolves, bool)[:, None], of_evolving, problem.walls.at(t))
        self._backend.upload(self._walls[0], walls)
        self._value.fill(0)
        self._solve()
        for row in self._multipliers:
            state[row] = self._value[0, row]

    def _take_without_round_off(self, state: Array) -> None:
        """Copy a state for a solve, without the modes that are only round-off.

        A second derivative at the walls would magnify those by the fourth power of the modes.
        """
        self._value[0] = state
        epsilon = float(np.finfo(state.dtype).eps)
        for rows in self._problem.groups:
            largest = self._problem.largest_modes(state[row] for row in rows)
            least = self._backend.xp.asarray(4 * epsilon * largest[:, None])
            for row in rows:
                self._value[0, row] *= (abs(state[row]).reshape(len(least), -1) > least).ravel()

    def _differences(self, t: float) -> dict[float, float]:
        """The times and weights of a difference quotient in time, which keep within the run."""
        start, _ = self._system.extent.box[TIME]
        delay = max(_DELAY * self._pace, 1000 * math.ulp(t))
        times = t + (delay if t - 2 * delay < start else -delay) * np.arange(3)
        weights = differentiation_matrix((times - t) / delay)[0] / delay
        return dict(zip(times.tolist(), weights.tolist(), strict=True))

    def _fill_source(self, row: int, weights: dict[float, float]) -> None:
        """Give a constraint the weighted sum of its source at some times, in double precision."""
        source = self._system.explicit[self._system.fields[row]]
        if source == 0 or (len(weights) > 1 and TIME not in source.free_symbols):
            self._rhs[0, row] = 0
            return
        evaluate = Evaluator(self._system, self._problem.space)
        values = sum(weight * evaluate(source, t) for t, weight in weights.items())
        self._problem.fill(self._rhs[0, row], np.asarray(values))

    @functools.cached_property
    def _rows_on_rates(self) -> list[int]:
        """The constraints that hold no constrained field, so that only their rates tell of one."""
        first = self._evolving
        direct = {row for row, column in self._system.couplings if column >= first}
        return [row for row in range(first, self._problem.shape[0]) if row not in direct]

    @functools.cached_property
    def _find_rates(self) -> Work:
        return self._backend.compile(self._rates)

    def _rate_ops(self) -> list[Op]:
        """Operations for all terms but the implicit ones in constrained fields.

        The solve supplies those.
        """
        system, evolving = self._system, self._system.fields[: self._evolving]
        exprs = [
            total(x for x in system.implicit[field] if x.operand in evolving)
            + system.explicit[field]
            for field in system.fields
        ]
        program = Program(system, self._problem.space, RatesPlan(system, exprs))
        return program.bind(self._value, self._rhs, self._clock.numbers)
