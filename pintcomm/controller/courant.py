"""The longest step that `time.cfl` allows."""

import math
from collections.abc import Callable

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.errors import ConvergenceError
from pintcomm.records import Position
from pintcomm.settings import Time
from pintcomm.settings.tables import MOST_STEPS
from sweepers.kernels.backend import Array

CourantRate = Callable[[float, Array], np.ndarray]
"""Gives each member's 1 over the longest step from a state at a time. Collective across space."""
_EXCESS = 1.1
"""A block's steps get their length before most of their start values are known. A later step may
exceed its own limit by this factor, or else a flow that gathers speed would leave ranks idle."""


class CourantLimit:
    """Without a `rate` there is no limit. `blame` names an ensemble's member by its rate."""

    def __init__(
        self,
        rate: CourantRate | None,
        time: Time,
        world: Comm,
        blame: Callable[[np.ndarray], str] | None,
    ) -> None:
        self._rate, self.end, self._world, self._blame = rate, time.end, world, blame
        self._shortest = max(abs(time.start), abs(time.end)) / MOST_STEPS

    def rate(self, t: float, state: Array) -> float:
        return float(self._rate(t, state).max()) if self._rate else 0.0

    def at(self, position: Position, state: Array) -> float:
        """Give all ranks the limit for the next block, or stop them if no step is that short."""
        if not self._rate or position.t >= self.end:
            return math.inf
        # Ranks that differed in the last digit could come to differ in their number of steps.
        rates = self._world.allgather(self.rate(position.t, state))
        if not all(rate * self._shortest <= 1 for rate in rates):
            is_finite = math.isfinite(sum(rates))
            why = f"allows only dt = {1 / max(rates):.2g}" if is_finite else "is not finite"
            where = f" {self._blame(self._rate(position.t, state))}" if self._blame else ""
            raise ConvergenceError(
                f"step {position.steps + 1} (t = {position.t:.6g}) diverged{where}: the velocity "
                f"in time.cfl {why}. Try a smaller Courant number, or a finer grid."
            )
        return 1 / max(rates) if any(rates) else math.inf


def is_within_limit(dt: float, rate: float) -> bool:
    """Whether a block's later step may stand, given the rate at its own start."""
    return dt * rate <= _EXCESS
