"""IMEX Runge-Kutta steps between walls. With γ on the implicit tableau's diagonal, stage i solves

    U_i - dt γ L (U_i + c)  =  u + dt Σ_j explicit[i, j] N_j,    c = Σ_{j<i} implicit[i, j] U_j / γ

and meets the walls and the constraints at its own time.

A scheme that adds explicit terms to its last stage U ends on their sum r, which breaks both. So
v - dt γ L (v - v_old) = r is solved a few times, from v_old = U. Each round gains a power of dt.
A plain projection would keep the order too, but would leave a spike at the walls.
"""

import math

import numpy as np

from sweepers.kernels.arrays import Array
from sweepers.kernels.backend import Work
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import Operand, Value
from sweepers.problems import Gauge
from sweepers.reuse import built_once
from sweepers.steppers.listed import ListedStepper
from sweepers.steppers.tableaux import Tableau
from sweepers.team import Team
from sweepers.walled.errors import ErrorGauges
from sweepers.walled.problem import WalledProblem
from sweepers.walled.sums import weighted


class WalledRungeKutta(ListedStepper):
    """An IMEX Runge-Kutta scheme whose solves impose the walls and constraints.

    A stage's right side lies where its explicit term will, and its offset where its value will.
    """

    problem: WalledProblem

    def __init__(self, problem: WalledProblem, team: Team, tableau: Tableau, order: int) -> None:
        super().__init__(problem, team, tableau.points, tableau.evaluated)
        self._tableau, self._last = tableau, len(tableau.points) - 1
        self._gamma = float(tableau.implicit[-1, -1])
        assert np.allclose(tableau.implicit.diagonal()[1:], self._gamma, rtol=1e-14, atol=0)
        self._reads_times |= problem.walls_move
        # The added terms are of about half the scheme's order.
        self._rounds = 0 if tableau.is_stiffly_accurate else (order + 1) // 2
        self._solves_per_step = self._last + self._rounds
        xp, stages = self.backend.xp, len(tableau.evaluated)
        self._values, self._rates = xp.zeros((2, stages, *problem.shape), problem.dtype)
        self._start, self.state = self._values[:1], self._values[0]
        self._factors = problem.factors()
        self._walls, self._renewing_walls = problem.wall_values(self._clock.numbers[2:])

    def _step_size_changed(self) -> None:
        self._factors.set(self._dt * self._gamma)

    def _listed(self, is_attempt: bool) -> list[Op]:
        problem, out = self.problem, self._end if is_attempt else self._values
        ops = [*self._renewing_walls, *self._evaluation(0)]
        for i in self._evaluated[1:]:
            ops += [*self._stage(i), *self._evaluation(i)]
        if self._tableau.is_stiffly_accurate:
            return ops + self._solved(self._last, self._stage_map(self._last, out, 0), out, 0)
        if is_attempt and self._tableau.error_weights is not None:
            ops.append(self._estimate_map())
        ops += self._sources(self._last, self._sum_map(out))
        solve = problem.solve([self._factors], self._rates[:1], out[:1], self._walls[-1:])
        return [*ops, *solve, *[self._next_round_map(out), *solve] * (self._rounds - 1)]

    @built_once
    def _evaluation(self, i: int) -> list[Op]:
        if not self.problem.has_explicit:
            return []
        stacks = (self._values, self._rates, self._clock.numbers[1:])
        return self.problem.explicit(*(stack[i : i + 1] for stack in stacks))

    @built_once
    def _stage(self, i: int) -> list[Op]:
        return self._solved(i, self._stage_map(i, self._values, i), self._values, i)

    def _solved(self, i: int, fill: Map, out: Array, block: int) -> list[Op]:
        stacks = (self._rates[block:][:1], out[block:][:1], self._walls[i - 1 : i])
        return [*self._sources(i, fill), *self.problem.solve([self._factors], *stacks)]

    def _sources(self, i: int, fill: Map) -> list[Op]:
        """`fill`, after the constraints' sources at stage i's time if they move."""
        if not self.problem.sources_move:
            return [fill]
        return [*self.problem.sources(self._moved(), self._clock.numbers[1 + i :][:1]), fill]

    @built_once
    def _moved(self) -> Array:
        """The stack that holds the sources: their own if they move, and else the explicit terms."""
        return self.backend.xp.zeros_like(self._start) if self.problem.sources_move else self._rates

    def _right_side(
        self, row: int, base: Value, weights: np.ndarray, N: Operand, sources: Operand, dt: Value
    ) -> Value:
        problem = self.problem
        if problem.is_differential[row]:
            return base + weighted(weights * problem.has_explicit, N, row) * dt
        return weighted([problem.has_sources], sources, row)

    def _stage_map(self, i: int, out: Array, block: int) -> Map:
        explicit, implicit = self._tableau.explicit[i, :i], self._tableau.implicit[i, :i]

        def formula(to: Operand, U: Operand, N: Operand, sources: Operand, clock: Operand) -> None:
            for row in range(self.problem.shape[0]):
                to[block, row] = weighted(implicit / self._gamma, U, row)
                N[block, row] = self._right_side(row, U[0, row], explicit, N, sources, clock[0, 0])

        return Map(formula, out, self._values, self._rates, self._moved(), self._clock.dt)

    def _sum_map(self, out: Array) -> Map:
        weights, last = self._tableau.after_last, self._last

        def formula(to: Operand, U: Operand, N: Operand, sources: Operand, clock: Operand) -> None:
            for row in range(self.problem.shape[0]):
                to[0, row] = -U[last, row]
                N[0, row] = self._right_side(row, U[last, row], weights, N, sources, clock[0, 0])

        return Map(formula, out, self._values, self._rates, self._moved(), self._clock.dt)

    def _next_round_map(self, out: Array) -> Map:
        """Prepare the offset of another round of the solve that ends a step.

        A multiplier takes up the same part of the sum in each round, so it starts afresh.
        """

        def formula(to: Operand, U: Operand) -> None:
            for row, is_multiplier in enumerate(self.problem.is_multiplier):
                to[0, row] = -(U[self._last, row] if is_multiplier else to[0, row])

        return Map(formula, out, self._values)

    # The error is the distance to the embedded scheme's end, after one more solve. That holds the
    # terms in L and imposes the constraints (Hosea and Shampine 1996).

    @built_once
    def _estimate(self) -> Array:
        """Memory for the estimate's solve: its offset and then its result, and its right side."""
        return self.backend.xp.zeros((2, *self.problem.shape), self.problem.dtype)

    def _estimate_map(self) -> Map:
        weights, problem = self._tableau.error_weights, self.problem
        assert weights is not None

        def formula(to: Operand, U: Operand, N: Operand, clock: Operand) -> None:
            for row, evolves in enumerate(problem.is_differential):
                # The weights add up to zero, and differences spare the round-off of a large field.
                changes = ((U[j, row] - U[0, row]) * float(w) for j, w in enumerate(weights) if j)
                to[0, row] = sum(changes, U.trace.lift(0)) * (1 / self._gamma)
                of_rates = weights * (evolves and problem.has_explicit)
                to[1, row] = weighted(of_rates, N, row) * clock[0, 0]

        return Map(formula, self._estimate(), self._values, self._rates, self._clock.dt)

    def error(self, tolerance: float) -> float:
        if self._tableau.error_weights is None:
            return super().error(tolerance)
        ends, estimate, work = self._gauges()
        work()
        self.solves += 1
        sizes = self.team.gather(np.stack([*ends.totals(), estimate.totals()])).max(axis=0)
        if not (np.isfinite(sizes).all() and self.is_finite(of_end=True)):
            return math.nan
        return ends.ratio(sizes, self._t, self._dt, tolerance)

    @built_once
    def _gauges(self) -> tuple[ErrorGauges, Gauge, Work]:
        problem, value, rhs = self.problem, self._estimate()[:1], self._estimate()[1:]
        ends, estimate = ErrorGauges(problem, self._start, self._end), problem.gauge(value)
        ops = [*problem.solve([self._factors], rhs, value, None), *ends.ops, *estimate.ops]
        return ends, estimate, self.backend.compile(ops)
