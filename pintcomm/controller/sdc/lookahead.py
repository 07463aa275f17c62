"""Sweeping to a residual on a small GPU grid, where a wait after each sweep would take longest.

A step is queued whole, with the number of sweeps that the last residuals predict, and is judged
while the device makes the next. A step that needed any other number is undone and made again, so
the sweeps and the values are those of judging each sweep at once.
"""

import math
from collections import deque
from collections.abc import Sequence

from pintcomm.controller.roles import Attempt
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.stopping import Stopping, has_converged
from sweepers.spectral.queued import LANES, StepQueue

_MOST_SWEEPS = 24
"""Each number of sweeps has its own graphs. A step that needs more is judged sweep by sweep."""
_PREPARED_SWEEPS = 10
_MOST_MISSES = 3


class Lookahead:
    """Makes steps on one rank and one level, down to the residual of `stopping`."""

    def __init__(self, queue: StepQueue, stopping: Stopping) -> None:
        self._queue, self._goal = queue, stopping.residual
        self._most = min(stopping.max_sweeps, _MOST_SWEEPS)
        self._earlier: tuple[float, ...] = ()
        self._latest: tuple[float, ...] = ()

    def warm_up(self, step: Interval) -> None:
        for sweeps in range(1, min(self._most, _PREPARED_SWEEPS) + 1):
            for lane in range(LANES):
                self._queue.launch(lane, step.t, step.dt, sweeps)

    def note(self, residuals: tuple[float, ...]) -> None:
        """Remember the residuals of a step that has converged."""
        self._earlier, self._latest = self._latest or residuals, residuals

    def advance(self, steps: Sequence[Interval]) -> list[Attempt]:
        """Make the steps, up to one that needs too many sweeps or whose values are not finite."""
        made: list[Attempt] = []
        in_flight: deque[int] = deque()
        if not 0 < len(self._latest) <= self._most:
            return made
        misses = 0
        while len(made) < len(steps):
            # After a miss, the step is settled before any other is built on it.
            while not misses and len(in_flight) < min(LANES, len(steps) - len(made)):
                sweeps = self._predicted(ahead=len(in_flight) + 1)
                self._launch(steps, len(made) + len(in_flight), sweeps)
                in_flight.append(sweeps)
            lane, sweeps = len(made) % LANES, in_flight.popleft()
            residuals, is_converged = self._judged(lane, sweeps)
            needed = len(residuals) + (not is_converged)
            if needed == sweeps:
                self._queue.keep(lane, sweeps)
                self.note(residuals)
                made.append(Attempt(0.0, sweeps, residuals))
                misses = 0
                continue
            self._queue.undo(lane)
            misses += 1
            if misses == _MOST_MISSES or needed > self._most or not math.isfinite(sum(residuals)):
                break
            self._launch(steps, len(made), needed)
            in_flight = deque([needed])
        return made

    def _launch(self, steps: Sequence[Interval], index: int, sweeps: int) -> None:
        self._queue.launch(index % LANES, steps[index].t, steps[index].dt, sweeps)

    def _judged(self, lane: int, sweeps: int) -> tuple[tuple[float, ...], bool]:
        """Give the residuals up to the first that has converged, and whether one has."""
        found, previous = [], math.inf
        for residual in self._queue.residuals(lane, sweeps):
            found.append(residual.relative)
            if has_converged(residual, previous, self._goal):
                return tuple(found), True
            previous = residual.relative
        return tuple(found), False

    def _predicted(self, ahead: int) -> int:
        """Give the sweeps of the step so far `ahead`, if the residuals keep their trend."""
        latest, count = self._latest, len(self._latest)
        if latest[-1] > self._goal:  # it stalled at round-off, which has no trend
            return count

        def reaches_goal(sweep: int) -> bool:
            common = min(sweep, len(self._earlier) - 1)
            before = self._earlier[common]
            trend = min(latest[common] / before, 10.0) if before else 1.0
            return latest[sweep] * trend**ahead <= self._goal

        if count > 1 and reaches_goal(count - 2):
            return count - 1
        return count if reaches_goal(count - 1) else min(count + 1, self._most)
