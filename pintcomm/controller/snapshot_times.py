"""When snapshots are due, and in which of the next steps they fall."""

import bisect
import copy
import math
from collections.abc import Iterator, Sequence

from pintcomm.controller.schedule import Interval, slack_of
from pintcomm.settings import Time


class SnapshotTimes:
    """Counts through start + every, start + 2 every, ... and the end, from after `t` on."""

    def __init__(self, time: Time, every: float | None, t: float) -> None:
        self._start, self._end = time.start, time.end
        self._repeats = bool(every)
        self._every = every or time.end - time.start
        self._slack = slack_of(min(self._every, time.dt or 0), time.start, time.end)
        self._count = math.floor((t - time.start + self._slack) / self._every) + 1
        self.next = self._due()
        is_off_steps = (
            not time.has_fixed_steps or abs(math.remainder(self._every, time.dt or 1)) > self._slack
        )
        self.may_fall_inside_steps = bool(is_off_steps) and self.next < time.end

    def go_past_end(self) -> None:
        """Once the end's snapshot is taken, count on through `every` alone."""
        if self._end == math.inf:
            return
        self._count = math.floor((self._end - self._start + self._slack) / self._every) + 1
        self._end, self._every = math.inf, self._every if self._repeats else math.inf
        self.next = self._due()

    def _due(self) -> float:
        due = self._start + self._count * self._every
        return due if due < self._end - self._slack else self._end

    def falls_inside(self, step: Interval) -> bool:
        return self.next < step.end - self._slack

    def falls_by(self, step: Interval) -> bool:
        """Whether the next one is due inside the step or at its end."""
        if self.next == self._end:
            return step.end == self._end
        return self.next <= step.end + self._slack

    def first_due(self, steps: Sequence[Interval], start: int = 0) -> int:
        """Find the first step from `start` on by whose end one is due, or else give their count."""
        return bisect.bisect_left(steps, True, start, key=self.falls_by)

    def all_due(self, steps: Sequence[Interval]) -> list[int]:
        """Find all the steps in which one falls. None is taken."""
        ahead, found = copy.copy(self), [-1]
        while (index := ahead.first_due(steps, found[-1] + 1)) < len(steps):
            found.append(index)
            while ahead.next < self._end and ahead.falls_by(steps[index]):
                ahead.take()
        return found[1:]

    def up_to_next(self, steps: Sequence[Interval]) -> Sequence[Interval]:
        """Give the first steps, with no snapshot due before the end of the last."""
        if not self.falls_by(steps[-1]):
            return steps
        for count, step in enumerate(steps):
            if self.falls_by(step):
                return steps[: count if self.falls_inside(step) else count + 1]
        return steps

    def take_inside(self, step: Interval) -> Iterator[float]:
        while self.falls_inside(step):
            yield self.take()

    def take(self) -> float:
        due = self.next
        self._count += 1
        self.next = self._due()
        return due
