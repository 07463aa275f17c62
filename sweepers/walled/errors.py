"""Judging a step's error where a field may be nothing but the round-off of a solve."""

from collections.abc import Mapping

import numpy as np

from sweepers.accuracy import ROUND_OFF_ULPS, error_ratio, time_blur
from sweepers.kernels.arrays import Array
from sweepers.kernels.functions import taxicab
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import Operand, Total, Value
from sweepers.problems import Times, members_of
from sweepers.walled.problem import WalledProblem


def balanced_rate(balance: Mapping[int, float], u: Operand, block: int) -> Value:
    """The size of the multipliers' terms in a group's equations, at one mode."""
    return sum((taxicab(u[block, row]) * rate for row, rate in balance.items()), u.trace.lift(0))


def _drivers_of_groups(problem: WalledProblem) -> np.ndarray:
    """At [i, j], whether a field of group j can add to one of group i."""
    drivers, groups = problem.drivers, problem.groups
    return np.array([[drivers[np.ix_(to, by)].any() for by in groups] for to in groups])


class ErrorGauges:
    """The sizes of a step's start and end, against which its error is judged.

    Both are stacks of one state, and `ops` measure them.
    """

    def __init__(self, problem: WalledProblem, start: Array, end: Array) -> None:
        def formula(u: Operand) -> list[Total]:
            return [Total("max", balanced_rate(balance, u, 0)) for balance in problem.balances]

        self._dtype, self._gauges = problem.dtype, [problem.gauge(start), problem.gauge(end)]
        self._oscillators = problem.oscillators
        self._drivers = _drivers_of_groups(problem)
        members = members_of(problem)
        self._rates = Map(formula, end, members=members) if any(problem.balances) else None
        self.ops: list[Op] = [op for gauge in self._gauges for op in gauge.ops]
        self.ops += [self._rates] if self._rates else []

    def totals(self) -> list[np.ndarray]:
        """This rank's sizes of each group, as `ratio` takes them."""
        start, end = (gauge.totals() for gauge in self._gauges)
        return [start, end, self._rates.totals() if self._rates else np.zeros_like(start)]

    def ratio(self, sizes: np.ndarray, t: Times, dt: float, tolerance: float) -> float:
        """The error over the allowed, from all ranks' largest `totals` and then estimates."""
        start, end, rates, *estimates = sizes
        round_off = ROUND_OFF_ULPS * float(np.finfo(self._dtype).eps)
        estimate = np.maximum(np.max(estimates, axis=0) - round_off * dt * rates, 0)
        for pair in self._oscillators:
            # Added to what is allowed: an estimate cut to zero would call for too long a step.
            allowed = tolerance * np.maximum(start[..., pair.v], end[..., pair.v])
            noise = round_off * pair.gain(dt) * end[..., pair.u]
            with np.errstate(invalid="ignore"):
                estimate[..., pair.v] *= np.where(noise, allowed / (allowed + noise), 1)
        blur = time_blur(t, dt)
        return error_ratio(estimate, start, end, tolerance, self._dtype, self._drivers, blur)
