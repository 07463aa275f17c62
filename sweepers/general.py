"""Sweeps for M u' = fI + fE on plain arrays: explicit, IMEX or fully implicit.

    M u_m - dt Σ_j (QI_mj fI_j + QE_mj fE_j)  =  M u_0 + dt Σ_j ((Q-QI)_mj fI_j + (Q-QE)_mj fE_j)

with new values on the left and old ones on the right (Dutt, Greengard and Rokhlin 2000).
"""

import math

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.preconditioners import Scheme
from sweepers.problems import ArrayProblem
from sweepers.sweeper import ROUND_OFF_ULPS, Residual, Sweeper
from sweepers.team import Team


class GeneralSweeper(Sweeper):
    """`rates[m, part]` holds the parts of the right-hand side that the problem has."""

    def __init__(
        self, problem: ArrayProblem, scheme: Scheme, team: Team, is_coarse: bool = False
    ) -> None:
        super().__init__(problem.backend, scheme, problem.shape, problem.dtype, team)
        self.problem = problem
        self._parts = [part for part in (problem.implicit, problem.explicit) if part is not None]
        shape = (len(self.rule.points), len(self._parts), *problem.shape)
        self.rates = self.backend.xp.zeros(shape, problem.dtype)
        self._correction = self.backend.xp.zeros_like(self.values) if is_coarse else None
        self._previous = self.backend.xp.zeros_like(self.values)
        self._times = self.rule.points
        self._Q = np.repeat(self.rule.Q[:, :, None], len(self._parts), axis=2)
        self._low_order = [self._by_part(matrix) for matrix in scheme.implicit]

    def _by_part(self, implicit: np.ndarray) -> np.ndarray:
        pairs = ((implicit, self.problem.implicit), (self.scheme.explicit, self.problem.explicit))
        return np.stack([matrix for matrix, part in pairs if part is not None], axis=2)

    def begin(self, t: float, dt: float) -> None:
        super().begin(t, dt)
        self._times = t + dt * self.rule.points

    def sweep(self) -> None:
        self._refresh()
        low_order = self._low_order[self.scheme.stage(self._sweeps_made)]
        known = self._integrals(self._Q - low_order)
        self._previous[...] = self.values
        for m in self.team.own(self.rule.unknowns):
            rhs = known[m]
            if low_order[m, :m].any():
                rhs = rhs + self._quadrature(low_order[m : m + 1, :m])[0]
            factor = 0.0 if self.problem.implicit is None else self.dt * float(low_order[m, m, 0])
            self.values[m] = self.problem.solve(float(self._times[m]), factor, rhs, self.values[m])
            self._evaluate(m)
        self.team.share(self.values, self.rule.unknowns)
        self.team.share(self.rates, self.rule.unknowns)
        self._sweeps_made += 1

    def _evaluate(self, m: int) -> None:
        for index, part in enumerate(self._parts):
            self.rates[m, index] = part(float(self._times[m]), self.values[m])

    def _refresh(self) -> None:
        self.node_values()
        if self._start_is_stale and self.rule.starts_on_node:
            self._evaluate(0)
        if self._nodes_are_stale:
            for m in self.team.own(self.rule.unknowns):
                self._evaluate(m)
            self.team.share(self.rates, self.rule.unknowns)
        self._start_is_stale = self._nodes_are_stale = False

    def _quadrature(self, weights: np.ndarray) -> Array:
        """dt Σ weights[:, j, part] rates[j, part], over the first so many points."""
        rates = self.rates[: weights.shape[1]].reshape(-1, *self.problem.shape)
        return self.backend.mix(self.dt * weights.reshape(len(weights), -1), rates)

    def _weighed(self, value: Array) -> Array:
        return value if self.problem.mass is None else self.problem.mass(value)

    def _integrals(self, weights: np.ndarray) -> Array:
        integrals = self._quadrature(weights)
        integrals += self._weighed(self.values[0])
        if self._correction is not None:
            integrals += self._correction
        return integrals

    def _weighed_stack(self, stack: Array) -> Array:
        if self.problem.mass is None:
            return stack
        return self.backend.xp.stack([self.problem.mass(value) for value in stack])

    def _weighed_defect(self) -> Array:
        self._refresh()
        return self._integrals(self._Q) - self._weighed_stack(self.values)

    def defect(self) -> Array:
        """With M taken out, so that what restricts a value restricts this too."""
        defect = self._weighed_defect()
        if self.problem.mass is None:
            return defect
        return self.backend.xp.stack([self.problem.solve(self.t, 0.0, row, row) for row in defect])

    def last_update(self) -> Array:
        return self.values - self._previous

    def match_defect(self, target: Array) -> None:
        assert self._correction is not None
        self._correction.fill(0)
        self._correction[...] = self._weighed_stack(target) - self._weighed_defect()

    def residual(self) -> Residual:
        arrays = (
            self._weighed_defect(),
            self._weighed_stack(self.values),
            self.last_update(),
            self.values,
        )
        defect, weighed, update, size = self._maxima(*arrays).tolist()
        if not math.isfinite(defect + size):
            return Residual(math.nan, False)
        is_round_off = update <= ROUND_OFF_ULPS * self.epsilon * size
        return Residual(defect / max(weighed, self.smallest_size), is_round_off)

    def value_at(self, theta: float) -> Array:
        return self.values[0] + self.combine(*self.rule.dense_weights(theta))

    def estimate(self) -> Array:
        """The step's estimated error, as a state."""
        return self.combine(*self.rule.error_weights)

    def combine(self, weights: np.ndarray, slope_weight: float) -> Array:
        """Σ_j weights_j (u_j - u_0) + slope_weight dt u'_0."""
        total = self.backend.mix(weights[None, 1:], self.node_values()[1:] - self.values[0])[0]
        if not self.rule.starts_on_node:
            return total
        self._refresh()
        slope = self.problem.solve(self.t, 0.0, self.rates[0].sum(axis=0), total)
        return total + slope_weight * self.dt * slope

    def error(self, tolerance: float) -> float:
        estimate, start, end = self._maxima(self.estimate(), self.values[0], self.values[-1])[
            :, None
        ]
        return self._error_ratio(estimate, start, end, tolerance)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._maxima(self.values[0])[0]))

    def _integrate_to_end(self) -> Array:
        if self.problem.mass is not None:
            return self.value_at(1.0)  # the same once converged, and needs no solve with M
        self._refresh()
        weights = np.repeat(self.rule.weights[None, :, None], len(self._parts), axis=2)
        return self.values[0] + self._quadrature(weights)[0]

    def _maxima(self, *arrays: Array) -> np.ndarray:
        maxima = [abs(array).max() for array in arrays]
        if self.backend.on_gpu:
            maxima = self.backend.to_host(self.backend.xp.stack(maxima)).tolist()
        return self.team.gather(np.array(maxima, float)).max(axis=0)
