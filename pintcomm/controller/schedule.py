"""Where the steps of the next block lie: fixed, limited by the flow, or adaptive."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol, overload

import numpy as np

from pintcomm.records import Position
from pintcomm.settings import Time

_SLACK = 1e-9
"""Two times that differ by less than this share of a step are the same."""
_FIRST_STEP = 1e-4
"""As a share of the run, where adaptive steps are given no first guess."""
_MOST_LISTED = 64


class Interval(NamedTuple):
    t: float
    dt: float
    end: float
    """Exact, where t + dt may be off by round-off."""


class StepRange(Sequence[Interval]):
    """Many fixed steps in a row, which cost nothing until they are looked at."""

    def __init__(self, origin: float, dt: float, numbers: range, last: Interval) -> None:
        """Step n starts at `origin` + n dt. The `last` may be shorter."""
        self._origin, self._dt, self._numbers, self._last = origin, dt, numbers, last

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Interval: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Interval]: ...
    def __getitem__(self, index: int | slice) -> Interval | Sequence[Interval]:
        if not isinstance(index, slice):
            return self._step(self._numbers[index])
        numbers = self._numbers[index]
        if len(numbers) <= _MOST_LISTED or numbers.step != 1:
            return [self._step(n) for n in numbers]
        return StepRange(self._origin, self._dt, numbers, self._step(numbers[-1]))

    def _step(self, n: int) -> Interval:
        origin, dt = self._origin, self._dt
        is_last = n == self._numbers[-1]
        return self._last if is_last else Interval(origin + n * dt, dt, origin + (n + 1) * dt)

    def as_array(self) -> np.ndarray:
        edges = self._origin + np.arange(self._numbers.start, self._numbers.stop + 1) * self._dt
        columns = np.stack([edges[:-1], np.full(len(self), self._dt), edges[1:]])
        columns[:, -1] = self._last
        return columns


def as_array(steps: Sequence[Interval]) -> np.ndarray:
    """Give the steps' starts, lengths and ends, as three rows."""
    return steps.as_array() if isinstance(steps, StepRange) else np.array(steps).reshape(-1, 3).T


class Schedule(Protocol):
    position: Position

    def aim(self, end: float) -> None:
        """Let the steps go on from the position, and land on `end`."""

    def upcoming(self, most: int, limit: float = math.inf) -> Sequence[Interval]:
        """Give the next steps, and none at the end. Steps that may vary keep within `limit`."""

    def weigh(self, step: Interval, estimate: float) -> float:
        """Give the error to judge the step by, from its estimate over what is allowed."""

    def accept(self, step: Interval, error: float) -> None:
        """`error` is the step's, over what the tolerance allows."""

    def retry(self, step: Interval, error: float) -> bool:
        """Arrange for a shorter step instead, if one is possible. NaN means that it failed."""


def slack_of(dt: float, *times: float) -> float:
    """Give the distance within which two times of this size, among such steps, are the same."""
    return _SLACK * dt + 4 * math.ulp(max(map(abs, times)))


class FixedSteps:
    """Times are multiples of dt and not running sums, so that round-off never adds a step."""

    def __init__(self, time: Time, position: Position) -> None:
        assert time.dt is not None
        self._dt, self._origin = time.dt, time.start
        self.position = Position(position.t, position.steps, time.dt)
        self.aim(time.end)

    def aim(self, end: float) -> None:
        t, dt, self._end = self.position.t, self._dt, end
        slack = slack_of(dt, self._origin, end)
        # After a shortened step, the run carries on from there.
        self._made = round((t - self._origin) / dt)
        if abs(self._origin + self._made * dt - t) > slack:
            self._origin, self._made = t, 0
        count = math.ceil((end - self._origin - slack) / dt)
        self._count = max(count, self._made + 1) if t < end else self._made

    def upcoming(self, most: int, limit: float = math.inf) -> Sequence[Interval]:
        numbers = range(self._made, min(self._made + most, self._count))
        if len(numbers) > _MOST_LISTED:
            return StepRange(self._origin, self._dt, numbers, self._step(numbers[-1]))
        return [self._step(n) for n in numbers]

    def _step(self, n: int) -> Interval:
        t = self._origin + n * self._dt
        if n + 1 < self._count:
            return Interval(t, self._dt, self._origin + (n + 1) * self._dt)
        is_whole = abs(self._end - t - self._dt) <= slack_of(0, self._origin, self._end)
        return Interval(t, self._dt if is_whole else self._end - t, self._end)

    def weigh(self, step: Interval, estimate: float) -> float:
        return estimate

    def accept(self, step: Interval, error: float) -> None:
        self._made += 1
        self.position = Position(step.end, self.position.steps + 1, self._dt)

    def accept_all(self, steps: Sequence[Interval]) -> None:
        self._made += len(steps)
        self.position = Position(steps[-1].end, self.position.steps + len(steps), self._dt)

    def retry(self, step: Interval, error: float) -> bool:
        return False


class LimitedSteps:
    """Each block's steps are as long as their limit allows. The last is shortened to fit."""

    def __init__(self, time: Time, position: Position) -> None:
        self._end, self._longest, self.position = time.end, _longest(time), position
        self._round_off = math.ulp(max(abs(time.start), abs(time.end)))

    def aim(self, end: float) -> None:
        self._end, self._round_off = end, max(self._round_off, math.ulp(end))

    def upcoming(self, most: int, limit: float = math.inf) -> list[Interval]:
        t, dt = self.position.t, min(limit, self._longest)
        # Times are running sums here, and their round-off must not add a step.
        slack = min(_SLACK * dt, self.position.steps * self._round_off) + 4 * self._round_off
        steps: list[Interval] = []
        while len(steps) < most and t < self._end:
            end = t + dt if t + dt < self._end - slack else self._end
            steps.append(Interval(t, min(dt, self._end - t), end))
            t = end
        return steps

    def weigh(self, step: Interval, estimate: float) -> float:
        return estimate

    def accept(self, step: Interval, error: float) -> None:
        self.position = Position(step.end, self.position.steps + 1, step.dt)

    def retry(self, step: Interval, error: float) -> bool:
        return False


def _longest(time: Time) -> float:
    """Give the bound on steps that vary. With a tolerance alone, `dt` is only the first one."""
    return min(time.max_dt or math.inf, (time.cfl and time.dt) or math.inf)


def step_factor(error: float, order: int, most: float = 4.0) -> float:
    """Give the factor for a step whose error, of order dt**`order`, is this share of its limit."""
    if not math.isfinite(error):
        return 0.25
    factor = min(max(0.85 * max(error, 1e-300) ** (-1 / order), 0.1), 4.0, most)
    return 1.0 if 1 < factor < 1.15 else factor  # too little gain for new factorisations


class AdaptiveSteps:
    """The steps of a block share one size. The error estimate is of order dt**`order`.

    The estimate knows nothing of where sweeps fail, so a failure sets a ceiling that lifts slowly.
    """

    _RECOVERY = 1.02
    _SURPRISE = 1000
    """An estimate so many times what the last steps predict shows a jump."""
    _JUMP_WEIGHT = 100
    """The estimate overstates a smooth step's error by far, but understates that of a jump."""

    def __init__(self, time: Time, position: Position, order: int, epsilon: float) -> None:
        assert time.tolerance is not None
        self._noise = epsilon / time.tolerance
        self._recent: deque[tuple[float, float]] = deque(maxlen=2)
        self._end, self._order = time.end, order
        self._span, self._longest = time.end - time.start, _longest(time)
        self.position = position

    def aim(self, end: float) -> None:
        self._end = end

    def upcoming(self, most: int, limit: float = math.inf) -> list[Interval]:
        longest = min(self._longest, limit)
        t, dt = self.position.t, min(self.position.dt, longest)
        if t >= self._end:
            return []
        count = max(1, math.ceil((self._end - t) / dt - _SLACK))
        ends = [t + (n + 1) * dt for n in range(most)]
        if count <= most:  # equal steps to the end, so that none is a sliver
            dt = min((self._end - t) / count, longest)
            ends = [*(t + n * dt for n in range(1, count)), self._end]
        return [Interval(start, dt, end) for start, end in zip([t, *ends], ends, strict=False)]

    def weigh(self, step: Interval, estimate: float) -> float:
        can_shrink = step.dt > 10 * self._JUMP_WEIGHT * self._shortest(step.t)
        is_weighted = can_shrink and self._shows_jump(step, estimate)
        return estimate * self._JUMP_WEIGHT if is_weighted else estimate

    def _shows_jump(self, step: Interval, error: float) -> bool:
        predicted = (
            max(earlier, self._noise) * max(step.dt / dt, 1) ** self._order
            for dt, earlier in self._recent
        )
        return error > self._SURPRISE * max(predicted, default=math.inf)

    def accept(self, step: Interval, error: float) -> None:
        # Sweeps that failed at a jump say nothing of the steps after it.
        has_jumped = self._shows_jump(step, error)
        ceiling = math.inf if has_jumped else self.position.ceiling * self._RECOVERY
        self._recent.append((step.dt, error))
        factor = step_factor(error, self._order, ceiling / step.dt)
        dt = min(max(step.dt * factor, self._shortest(step.end)), self._longest)
        self.position = Position(step.end, self.position.steps + 1, dt, ceiling)

    def retry(self, step: Interval, error: float) -> bool:
        dt = step.dt * step_factor(error, self._order)
        if dt < self._shortest(step.t):
            return False
        ceiling = self.position.ceiling if math.isfinite(error) else 0.6 * step.dt
        self.position = Position(self.position.t, self.position.steps, dt, ceiling)
        return True

    def _shortest(self, t: float) -> float:
        return max(64 * math.ulp(t), 1e-30 * self._span)


def make_schedule(time: Time, position: Position | None, order: int, epsilon: float) -> Schedule:
    """Begin at `position`, or at the start. The error estimate has that order and precision."""
    position = position or Position(time.start, 0, time.dt or _FIRST_STEP * (time.end - time.start))
    if time.tolerance:
        return AdaptiveSteps(time, position, order, epsilon)
    return LimitedSteps(time, position) if time.cfl else FixedSteps(time, position)
