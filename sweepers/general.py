"""Sweeps for M u' = fI + fE on plain arrays: explicit, IMEX or fully implicit.

    M u_m - dt Σ_j (QI_mj fI_j + QE_mj fE_j)  =  M u_0 + dt Σ_j ((Q-QI)_mj fI_j + (Q-QE)_mj fE_j)

with new values on the left and old ones on the right (Dutt, Greengard and Rokhlin 2000).
"""

import functools
import math

import numpy as np

from sweepers.accuracy import ROUND_OFF_ULPS, Accuracy, jump_emphasis
from sweepers.collocation import Gap
from sweepers.functions import Functions
from sweepers.kernels.backend import Array, Work
from sweepers.preconditioners import Scheme
from sweepers.problems import Clock, Problem, Solver, Times
from sweepers.reuse import built_once
from sweepers.sweeper import Freshness, Residual, Sweeper
from sweepers.team import Team

_BOTH = ("implicit", "explicit")


class GeneralSweeper(Sweeper):
    """Sweeps any problem. `rates[m, part]` holds those parts of the right-hand side that it has."""

    t: float
    """It takes one step at a time, and never a batch."""

    def __init__(
        self,
        problem: Problem,
        scheme: Scheme,
        team: Team,
        is_coarse: bool = False,
        has_fixed_sweeps: bool = False,
    ) -> None:
        super().__init__(problem.backend, scheme, problem.shape, problem.dtype, team)
        self.problem, xp, points = problem, self.backend.xp, len(self.rule.points)
        self._functions, self._accuracy = Functions(problem), Accuracy(problem, team)
        self._parts = self._functions.parts or ["explicit"]  # with no part, the rates stay zero
        self.rates = xp.zeros((points, len(self._parts), *problem.shape), problem.dtype)
        self._correction = xp.zeros_like(self.values) if is_coarse else None
        self._previous, self._rhs = xp.zeros_like(self.values), xp.zeros_like(self.values[:1])
        self._times, self._clock = self.rule.points, Clock(problem, points)
        self._Q = np.repeat(self.rule.Q[:, :, None], len(self._parts), axis=2)
        self._low_order = [self._by_part(matrix) for matrix in scheme.implicit]
        self._waits = [[row[:m].any() for m, row in enumerate(x)] for x in self._low_order]
        """For each of those matrices and each point, whether it needs earlier nodes' new rates."""
        self._has_fixed_sweeps, self._own_residual = has_fixed_sweeps, math.inf
        self._evaluations = [self._evaluation(m, _BOTH) for m in range(points)]
        self._solvers = {m: self._solver(m) for m in team.own(self.rule.unknowns)}
        self._counts_shared = len(team.own(range(1)))
        """1 on the rank that counts what all ranks across nodes repeat, and else 0."""

    def _by_part(self, implicit: np.ndarray) -> np.ndarray:
        matrices = {"implicit": implicit, "explicit": self.scheme.explicit}
        return np.stack([matrices[part] for part in self._parts], axis=2)

    @built_once
    def _evaluation(self, m: int, parts: tuple[str, ...]) -> Work:
        value, time, ops = self.values[m : m + 1], self._clock.numbers[m : m + 1], []
        if self.problem.has_implicit and "implicit" in parts:
            ops += self.problem.implicit(value, self.rates[m, :1], time)
        if self.problem.has_explicit and "explicit" in parts:
            ops += self.problem.explicit(value, self.rates[m, -1:], time)
        return self.backend.compile(ops)

    def _solver(self, m: int) -> tuple[Solver, Work]:
        node = slice(m, m + 1)
        solver = self.problem.solver(self._rhs, self.values[node], self._clock.numbers[node])
        return solver, self.backend.compile(solver.ops)

    def begin(self, t: Times, dt: float) -> None:
        super().begin(t, dt)
        self._times = t + dt * self.rule.points
        self._clock.set(self._times)
        self._accuracy.begin(self.values[0])
        self._own_residual = math.inf

    def sweep(self) -> None:
        self._refresh()
        stage = self.scheme.stage(self._sweeps_made)
        low_order, waits = self._low_order[stage], self._waits[stage]
        known = self._integrals(self._Q - low_order)
        self._previous[...] = self.values
        team, unknowns = self.team, self.rule.unknowns
        if team.node_ranks > 1 and any(waits):
            # The ranks solve in turn. Only the explicit terms, which no node awaits, go at once.
            for turn in range(team.node_ranks):
                if turn == team.node_rank:
                    self._solve_own(known, low_order, waits, ("implicit",))
                if turn < team.node_ranks - 1:
                    team.share(self.rates, unknowns, sender=turn)
            for m in self._solvers:
                self._evaluation(m, ("explicit",))()
        else:
            self._solve_own(known, low_order, waits, _BOTH)
        self.evaluations += len(self._solvers)
        team.share(self.values, unknowns)
        team.share(self.rates, unknowns)
        self._sweeps_made += 1

    def _solve_own(
        self, known: Array, low_order: np.ndarray, waits: list[bool], parts: tuple[str, ...]
    ) -> None:
        """Solve at this rank's nodes, and evaluate these parts there."""
        for m, (solver, solve) in self._solvers.items():
            if waits[m]:
                self.backend.xp.add(
                    known[m], self._quadrature(low_order[m : m + 1, :m]), out=self._rhs
                )
            else:
                self._rhs[0] = known[m]
            factor = self.dt * float(low_order[m, m, 0]) if self.problem.has_implicit else 0.0
            solver.set_factor(factor)
            solve()
            self._evaluation(m, parts)()
            self.solves += bool(factor)

    def tidy(self) -> None:
        self.problem.tidy(self.values[:1])

    def _refresh(self) -> None:
        self.node_values()
        if self._freshness.start_is_stale and self.rule.starts_on_node:
            self._evaluations[0]()
            self.evaluations += self._counts_shared
        if self._freshness.stale_nodes:
            for m in self._solvers:
                self._evaluations[m]()
            self.evaluations += len(self._solvers)
            self.team.share(self.rates, self.rule.unknowns)
        self._freshness = Freshness(False, False, range(0))

    def _quadrature(self, weights: np.ndarray) -> Array:
        """dt Σ weights[:, j, part] rates[j, part], over the first so many points."""
        rates = self.rates[: weights.shape[1]].reshape(-1, *self.problem.shape)
        return self.backend.mix(self.dt * weights.reshape(len(weights), -1), rates)

    def _integrals(self, weights: np.ndarray) -> Array:
        integrals = self._quadrature(weights)
        integrals += self._functions.weighed(self.values[0])
        if self._correction is not None:
            integrals += self._correction
        return integrals

    def _weighed_stack(self, stack: Array) -> Array:
        return self._functions.weighed_stack(stack) if self.problem.has_mass else stack

    def _weighed_defect(self) -> Array:
        self._refresh()
        return self._integrals(self._Q) - self._weighed_stack(self.values)

    def defect(self) -> Array:
        """The defect, with M taken out unless the problem can restrict it as it is."""
        defect = self._weighed_defect()
        if self.problem.restricts_equations or not self.problem.has_mass:
            return defect
        return self.backend.xp.stack([self._functions.unweighed(self.t, row) for row in defect])

    def match_defect(self, target: Array) -> None:
        assert self._correction is not None
        target = target if self.problem.restricts_equations else self._weighed_stack(target)
        self._correction.fill(0)
        self._correction[...] = target - self._weighed_defect()

    def residual(self) -> Residual:
        """The larger of the whole array's residual, and the largest of each unknown's own."""
        xp, accuracy = self.backend.xp, self._accuracy
        defects, updates, now = (
            abs(stack).max(axis=0)
            for stack in (self._weighed_defect(), self.values - self._previous, self.values)
        )
        sizes = accuracy.scales.sizes(now, self._has_fixed_sweeps)
        rows = abs(self._functions.weighed(sizes.astype(self.values.dtype)))
        # A constraint has no size by which to judge its defect.
        shares = xp.where(rows > 0, defects / xp.maximum(rows, self.smallest_size), updates / sizes)

        def beyond_round_off() -> tuple[Array, Array]:
            is_moving = updates > ROUND_OFF_ULPS * self.epsilon * sizes + accuracy.value_noise
            return shares * (is_moving | (defects > accuracy.defect_noise)), is_moving

        whole = (defects, self._weighed_stack(self.values), updates, now)
        defect, weighed, update, size, own, moves = accuracy.maxima(
            *whole, *beyond_round_off()
        ).tolist()
        if not math.isfinite(defect + size):
            return Residual(math.nan, False)
        relative = defect / max(weighed, self.smallest_size)
        is_round_off = update <= ROUND_OFF_ULPS * self.epsilon * size
        has_stalled = own > self._own_residual / 2
        if has_stalled and (own > 100 * relative or (is_round_off and moves)):
            self._measure_round_off()
            own, moves = accuracy.maxima(*beyond_round_off()).tolist()
        self._own_residual = own
        return Residual(max(relative, min(own, 1.0)), is_round_off and not moves)

    def change_by_unknown(self, updates: Array, now: Array) -> float:
        """The largest of these updates over its unknown's own size, but for known round-off."""
        accuracy = self._accuracy
        beyond = self.backend.xp.maximum(updates - accuracy.value_noise, 0)
        return min(float(accuracy.maxima(beyond / accuracy.scales.sizes(now))[0]), 1.0)

    def _measure_round_off(self) -> None:
        point = (float(self._times[1]), self.values[1], self.rates[1].sum(axis=0))
        response = functools.partial(self._response, 1)
        size = self._accuracy.scales.whole.largest(abs(self.values))
        self._accuracy.measure_round_off(self._whole_rate, response, point, (self.t, self.dt), size)

    def _whole_rate(self, t: float, u: Array) -> Array:
        self.evaluations += self._counts_shared
        return self._functions.rate(t, u)

    def _response(self, m: int, push: Array) -> Array:
        """How node m's solve changes its value if `push` is added to the right side."""
        u, factor = self.values[m], self.dt * float(self._low_order[-1][m, m, 0])
        if not (self.problem.has_implicit and factor):
            return self._functions.unweighed(self.t, push)
        rhs = self._functions.weighed(u) - factor * self.rates[m, 0] + push
        self.solves += self._counts_shared
        return self._functions.solve(float(self._times[m]), factor, rhs, u) - u

    def value_at(self, theta: float) -> Array:
        return self.values[0] + self._combine(*self.rule.dense_weights(theta))

    def _combine(self, weights: np.ndarray, slope_weight: float) -> Array:
        """Σ_j weights_j (u_j - u_0) + slope_weight dt u'_0."""
        total = self.backend.mix(weights[None, 1:], self.node_values()[1:] - self.values[0])[0]
        if not self.rule.starts_on_node:
            return total
        self._refresh()
        slope = self._functions.unweighed(self.t, self.rates[0].sum(axis=0))
        return total + slope_weight * self.dt * slope

    def error(self, tolerance: float) -> float:
        values, accuracy = self.node_values(), self._accuracy
        allowed = accuracy.allowed(tolerance, values, self._times[-1], self.dt)
        estimate = abs(self._combine(*self.rule.error_weights))
        for gap in self.rule.gaps:
            in_gap = abs(self._gap_estimate(gap, tolerance, allowed))
            estimate = self.backend.xp.maximum(estimate, in_gap)
        return accuracy.error(estimate, allowed, values, tolerance, self._measure_round_off)

    def _gap_estimate(self, gap: Gap, tolerance: float, allowed: Array) -> Array:
        """The error from a jump between an end of the step and the node next to it."""
        self._refresh()
        u = self.end_value() if gap.end else self.values[0]
        at_edge = self._whole_rate(self.t + gap.probe(tolerance) * self.dt, u)
        at_nodes = self.backend.mix(gap.weights[None, 1:], self.rates[1:].sum(axis=1))[0]
        push = self.dt * (float(gap.weights[0]) * at_edge + at_nodes)
        # On a smooth solution this estimate is about dt / (10 τ) of the other, for a time scale τ.
        order = len(self.rule.nodes)
        dt_over_tau = (tolerance * math.factorial(order) * 2 ** (2 * order - 1)) ** (1 / order)
        emphasis = jump_emphasis(3 / dt_over_tau, self.t, self.dt)
        is_small = (emphasis * abs(push) <= allowed / 10).all()
        if not self.problem.has_mass and self._accuracy.scales.whole.everywhere(is_small):
            return emphasis * push
        response = self._response(-1 if gap.end else 1, push)
        # A stiff unknown forgets what it missed, and shows that by damping the push.
        xp, kept = self.backend.xp, abs(self._functions.weighed(response))
        kept = kept / xp.maximum(xp.maximum(abs(push), kept), self.smallest_size)
        return xp.maximum(emphasis * kept**8, 1) * response

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._accuracy.maxima(self.values[0])[0]))

    def _integrate_to_end(self) -> Array:
        if self.problem.has_mass:
            return self.value_at(1.0)  # the same once converged, and needs no solve with M
        self._refresh()
        weights = np.repeat(self.rule.weights[None, :, None], len(self._parts), axis=2)
        return self.values[0] + self._quadrature(weights)[0]
