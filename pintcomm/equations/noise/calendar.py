"""Which step of a run a time belongs to, since white noise is drawn by the step's number."""

import bisect
from collections.abc import Sequence

import numpy as np

RADIX = 1 << 20
"""A step's number travels as two digits, each of which single precision holds exactly."""


class StepCalendar:
    """Tells the number and length of a step from its start, among the steps being made."""

    def __init__(self) -> None:
        self.plan(0, [(0.0, 1.0, 1.0)])

    def plan(self, first: int, steps: Sequence[tuple[float, float, float]]) -> None:
        """Each step is its start, length and end. The first is number `first` of the run."""
        self._first, self._steps = first, steps

    def marks(self, starts: np.ndarray) -> np.ndarray:
        """A column for each start: the two digits of its step's number, and 1/√Δt."""
        return np.transpose([self._mark(t) for t in starts.tolist()])

    def _mark(self, t: float) -> tuple[int, int, float]:
        # By the steps' middles, so that round-off in t does not matter.
        index = bisect.bisect(self._steps, t, key=lambda step: step[0] + step[1] / 2)
        index = min(index, len(self._steps) - 1)
        return *divmod(self._first + index, RADIX), self._steps[index][1] ** -0.5
