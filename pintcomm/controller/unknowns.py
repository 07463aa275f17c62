"""Measuring an iteration's change for each unknown of a plain array, across a block."""

import functools
import math

import numpy as np

from pintcomm.controller.ranks import Ranks
from sweepers.accuracy import ROUND_OFF_ULPS
from sweepers.functions import Functions
from sweepers.kernels.backend import Array
from sweepers.problems import Problem
from sweepers.scales import ROUND_OFF_MARGIN, Scales, Shaker

_MOST_LINKS = 4
"""Round-off is followed along a chain of so many unknowns."""


class ChangeByUnknown:
    """Judges each unknown by its own size, so that a huge one hides no small one."""

    def __init__(self, problem: Problem, scales: Scales, ranks: Ranks) -> None:
        self._scales, self._ranks, self._xp = scales, ranks, problem.backend.xp
        self._functions, self._epsilon = Functions(problem), float(np.finfo(problem.dtype).eps)
        self._shaker = Shaker(self._xp)
        self.evaluations = 0

    @classmethod
    def of(cls, problem: object, ranks: Ranks) -> "ChangeByUnknown | None":
        """Give None for typed equations, whose fields have one size each."""
        scales = getattr(problem, "scales", None)
        return scales and cls(problem, scales, ranks)  # type: ignore[arg-type]

    def measure(
        self, moduli: Array, whole: float, last: tuple[float, Array] | None, span: float
    ) -> float:
        """Give the change, which is at least that of the `whole` array. Collective over all ranks.

        `moduli` holds each unknown's largest update and largest value in this rank's steps, which
        end with the time and state `last`. The block's steps take the time `span`.
        """
        xp, (updates, now) = self._xp, self._over_time(moduli)
        sizes, noise = self._scales.present(now), xp.zeros_like(now)
        change = self._largest(updates / sizes)
        # An unknown may be nothing but the round-off of larger ones, or follow such an unknown.
        for link in range(_MOST_LINKS):
            push = now * (now <= noise)
            if change <= 10 * whole or (link and not self._largest(push)):
                break
            own = span * self._drift(*last, push, sizes) if last else xp.zeros_like(now)
            most = ROUND_OFF_MARGIN * ROUND_OFF_ULPS * self._epsilon * self._largest(now)
            noise = xp.maximum(noise, xp.minimum(self._over_time(own), most))
            change = self._largest(xp.maximum(updates - noise, 0) / sizes)
        return max(whole, min(change, 1.0))

    def _drift(self, t: float, u: Array, push: Array, sizes: Array) -> Array:
        """How fast round-off and a `push` to u move each unknown. A constraint follows at once."""
        xp, functions = self._xp, self._functions
        rate = functions.rate(t, u)
        effects = (
            abs(self._shaker.effect(functools.partial(functions.rate, nearly_t), u + push, rate))
            for nearly_t in (math.nextafter(t, -math.inf), t - 3 * math.ulp(t))
        )
        effect = ROUND_OFF_MARGIN * xp.maximum(*effects)[0]
        self.evaluations += 3
        masses = abs(functions.weighed(sizes.astype(u.dtype)[None])[0]) / sizes
        return xp.where(masses > 0, effect / xp.where(masses > 0, masses, 1), math.inf)

    def _largest(self, values: Array) -> float:
        return float(self._scales.whole.largest(values))

    def _over_time(self, own: Array) -> Array:
        if self._ranks.layout.time == 1:
            return own
        from mpi4py import MPI

        largest = self._xp.empty_like(own)
        self._ranks.time.Allreduce(own, largest, MPI.MAX)
        return largest
