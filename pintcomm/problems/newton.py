"""Newton's method for mass @ u - factor * f(t, u) = rhs, on flat arrays."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from pintcomm.problems.algebra import FlatSolver, SolveFailed
from pintcomm.problems.linearisation import Linearisation, Solvers
from sweepers.kernels.backend import Array
from sweepers.scales import ROUND_OFF_MARGIN, Scales, Shaker, positive, still_to_come

_MOST_ITERATIONS = 30
_SLOW = 0.25
"""An update that shrinks by less than this factor calls for a new Jacobian."""


@dataclass
class Newton:
    """A Jacobian that is a matrix serves, with its factorisations, until convergence slows."""

    linearisation: Linearisation
    scales: Scales
    tolerance: float
    """On the update of each unknown, relative to its size."""

    def __post_init__(self) -> None:
        algebra = self.linearisation.algebra
        self._xp, self._epsilon = algebra.xp, float(np.finfo(algebra.dtype).eps)
        self._f, self._shaker = self.linearisation.differences.f, Shaker(algebra.xp)
        self._whole = algebra.space
        self._solvers: Solvers | None = None
        self._round_off: Array = 0.0
        """Each unknown's round-off, which is measured when updates stall, and then fades."""

    def __call__(self, t: float, factor: float, rhs: Array, guess: Array) -> Array:
        xp, whole, u, previous = self._xp, self._whole, guess, None
        self._round_off = 0.9 * self._round_off
        # A singular mass divides this round-off by the factor, so it must not change as u does.
        weighed = self.linearisation.weighed
        unmet = rhs - weighed(guess)
        for _ in range(_MOST_ITERATIONS):
            rate = self._f(t, u).copy()
            residual = unmet - weighed(u - guess) + factor * rate
            is_fresh = self._solvers is None
            solve = self._linearised(t, factor, u, rate)(factor)
            update = solve(residual)
            sizes = self.scales.sizes(abs(u + update))
            change, before = (self._relative(x, sizes) for x in (update, previous))
            # While the whole converges well, a small unknown may only be feeling its updates.
            is_slow = (
                previous is not None
                and not change <= _SLOW * before
                and not whole.largest(abs(update)) <= _SLOW * whole.largest(abs(previous))
            )
            if is_slow:
                most = self.tolerance * whole.largest(sizes)
                self._measure_round_off(t, factor, u, rate, solve, most)
                change = self._relative(update, sizes)
            if change <= 4 * self._epsilon:
                return u + update
            if not is_fresh and (not math.isfinite(change) or (is_slow and change >= before)):
                self._solvers = None  # an old Jacobian led astray: try again from here
                continue
            if not math.isfinite(change):
                break
            u = u + update
            if change <= self.tolerance and previous is not None:
                noise = 4 * self._epsilon * sizes + self._round_off
                remaining = still_to_come(xp, previous[None], update[None], noise)
                is_near = whole.everywhere((remaining <= self.tolerance * sizes).all())
                if (is_fresh and is_slow) or is_near:
                    return u
            if is_slow:
                self._solvers = None
            previous = update
        self._solvers = None
        raise SolveFailed(f"Newton's method did not converge at t = {t:.6g}")

    def _relative(self, update: Array | None, sizes: Array) -> float:
        if update is None:
            return math.inf
        beyond = self._xp.maximum(abs(update) - self._round_off, 0)
        return float(self._whole.largest(beyond / sizes))

    def _measure_round_off(
        self, t: float, factor: float, u: Array, rate: Array, solve: FlatSolver, most: Array
    ) -> None:
        """An unknown may be nothing but the round-off of larger ones, and then never settles."""
        effect = solve(factor * self._shaker.effect(functools.partial(self._f, t), u, rate))
        found = self._xp.fmin(ROUND_OFF_MARGIN * abs(effect), most)
        self._round_off = self._xp.maximum(found, self._round_off)

    def _linearised(self, t: float, factor: float, u: Array, rate: Array) -> Solvers:
        if self._solvers is not None:
            return self._solvers
        xp, sizes = self._xp, abs(u)
        if self.linearisation.jacobian is not None or not self.linearisation.is_factorised(u.size):
            sizes = self.scales.sizes(sizes)  # GMRES does best if a field has one size
        solvers = self.linearisation.at(t, u, rate, positive(xp, sizes, self._whole), factor)
        self._solvers = solvers if self.linearisation.is_factorised(u.size) else None
        return solvers
