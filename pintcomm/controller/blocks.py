"""The interface of an integrator that makes a whole block, and what the ranks say of a block."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pintcomm.controller.courant import is_within_limit
from pintcomm.controller.roles import Attempt, Counts, Integrator
from pintcomm.controller.schedule import Interval, as_array
from pintcomm.records import Numbers, UnseenSteps
from sweepers.kernels.backend import Array, Backend
from sweepers.team import Team


class BlockOutcome(NamedTuple):
    """How a block went on one rank."""

    attempts: Sequence[Attempt]
    """One for each of this rank's steps."""
    changes: tuple[float, ...] | None = None
    """The relative change that each iteration made, if the method iterates on the block."""
    failure: str | None = None
    """Why no step can be kept, in words that can follow "the block of steps 1 to 8"."""
    warning: str | None = None


class BlockIntegrator(ABC):
    """Makes a block from `state`. Each time rank has `batch` slices of it, one after another.

    The attributes and the methods without a docstring are those of `Stepping`.
    """

    backend: Backend
    team: Team
    state: Array
    points: np.ndarray
    error_order: int
    slice_steps: int = 1
    """The steps in a slice."""
    needs_equal_steps: bool = False
    """Whether a last step that is shorter must be a block of its own."""

    @abstractmethod
    def attempt_block(self, steps: Sequence[Interval]) -> BlockOutcome:
        """Make this rank's share of the steps. All ranks call it, also those without a share."""

    @abstractmethod
    def value_of(self, index: int, theta: float | None) -> Array:
        """Give the value at t + θ dt, or at the end, of one of this rank's own steps.

        It is collective over the team only, and the next call spoils it.
        """

    def own_ends(self, count: int) -> Iterator[tuple[int, Array]]:
        """Give the index and the end of this rank's first `count` steps, in any order."""
        return ((index, self.value_of(index, None)) for index in range(count))

    def expect(self, indices: Sequence[int], dense: bool) -> None:  # noqa: B027
        """Hear which of its own steps `value_of` will be asked for, in ascending order.

        Unless `dense`, only their ends are wanted.
        """

    def changes_by_member(self) -> np.ndarray | None:
        """Give each member's last change, or NaN, if the iteration on the block keeps them."""
        return None

    @abstractmethod
    def warm_up(self, step: Interval, dense: bool) -> None: ...
    @abstractmethod
    def rough_step(self, step: Interval) -> None: ...
    @abstractmethod
    def tidy(self) -> None: ...
    @abstractmethod
    def counts(self) -> Counts: ...


class SingleSteps(BlockIntegrator):
    """An `Integrator`, whose blocks are one step long."""

    def __init__(self, integrator: Integrator) -> None:
        self._integrator = integrator
        self.backend, self.team, self.state = integrator.backend, integrator.team, integrator.state
        self.points, self.error_order = integrator.points, integrator.error_order

    def attempt_block(self, steps: Sequence[Interval]) -> BlockOutcome:
        return BlockOutcome((self._integrator.attempt(steps),))

    def value_of(self, index: int, theta: float | None) -> Array:
        return self._integrator.value_at(theta)

    def warm_up(self, step: Interval, dense: bool) -> None:
        self._integrator.warm_up(step, dense)

    def rough_step(self, step: Interval) -> None:
        self._integrator.rough_step(step)

    def tidy(self) -> None:
        self._integrator.tidy()

    def counts(self) -> Counts:
        return self._integrator.counts()


class RankReport(NamedTuple):
    """What one rank tells the others of its share of a block."""

    outcome: BlockOutcome
    scalars: Sequence[Numbers] = ()
    """At the end of each step before the first that failed, if there are any to measure."""
    rates: Sequence[float] = ()
    """Likewise the rates for `time.cfl`, but for the block's last step."""
    fault: object = None


class Block:
    """Joins the reports of the time ranks, and finds how many of the steps can be kept."""

    def __init__(self, steps: Sequence[Interval], reports: Sequence[RankReport]) -> None:
        self.attempts: list[Attempt] = []
        self.scalars: list[Numbers] = []
        self.failure = self.warning = None
        self.changes: tuple[float, ...] | None = None
        rates: list[float] = []
        for outcome, scalars, own_rates, _ in reports:
            self.attempts += outcome.attempts
            self.scalars += scalars
            rates += own_rates
            self.failure = self.failure or outcome.failure
            self.warning = self.warning or outcome.warning
            if outcome.changes is not None:
                pairs = itertools.zip_longest(self.changes or (), outcome.changes, fillvalue=0.0)
                self.changes = tuple(map(max, pairs))
        good = self.kept = 0 if self.failure else count_good(self.attempts)
        self.has_failed = good < len(steps)
        """Whether the first step that is not kept went wrong, and was not just too long."""
        for index, rate in enumerate(rates[:good], 1):
            if not is_within_limit(steps[index].dt, rate):
                self.kept, self.has_failed = index, False
                break


def are_alike(attempts: Sequence[Attempt]) -> bool:
    """Whether all are the same. For many steps this is far quicker than a look at each."""
    return bool(attempts) and attempts.count(attempts[0]) == len(attempts)


def count_good(attempts: Sequence[Attempt]) -> int:
    """Count the attempts before the first that failed."""
    if are_alike(attempts):
        return len(attempts) if attempts[0].error <= 1 else 0
    return next((n for n, attempt in enumerate(attempts) if not attempt.error <= 1), len(attempts))


def count_sweeps(attempts: Sequence[Attempt]) -> int:
    if are_alike(attempts):
        return attempts[0].sweeps * len(attempts)
    return sum(attempt.sweeps for attempt in attempts)


def unseen_steps(steps: Sequence[Interval], attempts: Sequence[Attempt]) -> UnseenSteps:
    _, lengths, ends = as_array(steps)
    if are_alike(attempts) and not attempts[0].residuals:
        return UnseenSteps(ends, lengths, np.full(len(steps), attempts[0].sweeps))
    sweeps = np.array([attempt.sweeps for attempt in attempts])
    return UnseenSteps(ends, lengths, sweeps, [attempt.residuals for attempt in attempts])
