"""IMEX Runge-Kutta steps for any problem: M u' = fI(t, u) + fE(t, u), on plain arrays."""

import math

import numpy as np

from sweepers.accuracy import Accuracy
from sweepers.functions import Functions
from sweepers.kernels.backend import Array
from sweepers.problems import Problem, Times
from sweepers.steppers.stepper import Stepper
from sweepers.steppers.tableaux import Tableau
from sweepers.team import Team

_IMPLICIT, _EXPLICIT = 0, 1


class GeneralRungeKutta(Stepper):
    """A stage's implicit term follows from its solve, since evaluating a stiff term would magnify
    that solve's error. A singular M needs a tableau that is stiffly accurate."""

    problem: Problem

    def __init__(self, problem: Problem, team: Team, tableau: Tableau) -> None:
        super().__init__(problem, team, tableau.points)
        self._tableau, self._functions = tableau, Functions(problem)
        self._accuracy = Accuracy(problem, team)
        self._weights = np.stack([tableau.implicit, tableau.explicit], axis=2)
        self._rates = self.backend.xp.zeros((len(self.points), 2, *problem.shape), problem.dtype)
        self._t, self._dt = math.nan, 0.0
        self._end = self._last_stage = self._last_rhs = self.state

    def advance(self, t: Times, dt: float) -> None:
        self.attempt(t, dt)
        self.state[...] = self._end

    def attempt(self, t: Times, dt: float) -> None:
        t = float(t)  # Plain arrays hold one slice.
        if t != self._t:  # so that a second step from here, to a snapshot, changes no later one
            self._accuracy.begin(self.state)
        self._t, self._dt = t, dt
        functions, tableau, value = self._functions, self._tableau, self.state
        weighed_start = functions.weighed(value)
        self._evaluate(0, value)
        for i in range(1, len(self.points)):
            self._last_rhs = rhs = weighed_start + self._sum(self._weights[i, :i])
            value = self._solve(i, rhs, value)
            if self.problem.has_implicit:
                self._rates[i, _IMPLICIT] = (functions.weighed(value) - rhs) / self._factor(i)
            self._evaluate(i, value)
        self._end = self._last_stage = value
        if self.problem.has_explicit and not tableau.is_stiffly_accurate:
            rest = self._sum(np.outer(tableau.after_last, (0, 1)))
            self._end = value + functions.unweighed(t, rest)

    def _time(self, i: int) -> float:
        return self._t + self._dt * float(self.points[i])

    def _factor(self, i: int) -> float:
        return self._dt * float(self._tableau.implicit[i, i])

    def _evaluate(self, i: int, value: Array) -> None:
        """Evaluate those parts at a stage that the tableau needs and no solve has given."""
        problem, tableau = self.problem, self._tableau
        needs_implicit = problem.has_implicit and i == 0 and bool(tableau.implicit[:, 0].any())
        needs_explicit = problem.has_explicit and i in tableau.evaluated
        if needs_implicit:
            self._rates[i, _IMPLICIT] = self._functions.part("implicit", self._time(i), value)
        if needs_explicit:
            self._rates[i, _EXPLICIT] = self._functions.part("explicit", self._time(i), value)
        self.evaluations += needs_implicit or needs_explicit

    def _solve(self, i: int, rhs: Array, guess: Array) -> Array:
        if not self.problem.has_implicit:
            return self._functions.unweighed(self._time(i), rhs)
        self.solves += 1
        return self._functions.solve(self._time(i), self._factor(i), rhs, guess)

    def _sum(self, weights: np.ndarray) -> Array:
        """dt Σ weights[j, part] rates[j, part], over the first so many stages."""
        rates = self._rates[: len(weights)].reshape(-1, *self.problem.shape)
        return self.backend.mix(self._dt * weights.reshape(1, -1), rates)[0]

    def end_value(self) -> Array:
        return self._end

    def is_finite(self, of_end: bool = False) -> bool:
        return bool(np.isfinite(self._accuracy.maxima(self._end if of_end else self.state)[0]))

    def error(self, tolerance: float) -> float:
        if (weights := self._tableau.error_weights) is None:
            return super().error(tolerance)
        if not self.is_finite(of_end=True):
            return math.nan
        ends, accuracy = self.backend.xp.stack([self.state, self._end]), self._accuracy
        estimate = abs(self._functions.unweighed(self._t, self._sum(np.outer(weights, (1, 1)))))
        allowed = accuracy.allowed(tolerance, ends, self._time(-1), self._dt)
        return accuracy.error(estimate, allowed, ends, tolerance, self._measure_round_off)

    def _measure_round_off(self) -> None:
        t, u, rhs = self._time(-1), self._last_stage, self._last_rhs

        def rate(time: float, value: Array) -> Array:
            self.evaluations += 1
            return self._functions.rate(time, value)

        def response(push: Array) -> Array:
            if not self.problem.has_implicit:
                return self._functions.unweighed(t, push)
            return self._solve(-1, rhs + push, u) - u

        step, size = (self._t, self._dt), self._accuracy.scales.whole.largest(abs(u))
        self._accuracy.measure_round_off(rate, response, (t, u, rate(t, u)), step, size)
