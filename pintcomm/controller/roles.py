"""What the controller needs of an integrator, and of the model whose states it reports."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from pintcomm.controller.schedule import Interval
from pintcomm.records import Fields, Numbers, Snapshot
from sweepers.kernels.backend import Array, Backend
from sweepers.team import Team

Fault = TypeVar("Fault")


class Attempt(NamedTuple):
    """How one step went. It is the same on all the ranks that made the step."""

    error: float = 0.0
    """The estimated error over what the tolerance allows: 0 without one, NaN on a failure."""
    sweeps: int = 1
    residuals: tuple[float, ...] = ()
    failure: str | None = None
    """What went wrong, in words that can follow "step 7"."""


DIVERGED = Attempt(math.nan, failure="diverged: its values are no longer finite")


class Counts(NamedTuple):
    """One rank's work so far. What all ranks across nodes repeat counts on only one of them."""

    evaluations: int = 0
    solves: int = 0

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        return cls(*map(sum, zip(*parts, strict=True)))

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(self.evaluations - earlier.evaluations, self.solves - earlier.solves)


class Workload(NamedTuple):
    """A step's work on one rank, in pieces that `plan` times in this order, again and again."""

    first: Callable[[], None]
    """Makes a step up to the end of its first sweep, or all of it if nothing is decided."""
    further: Callable[[], None] = lambda: None
    """Makes each later iteration."""
    turn: Callable[[], None] = lambda: None
    """Makes the part of an iteration for which the next time rank has to wait."""
    coarse_bytes: int = 0
    """The size of what a turn passes on."""
    predicts: bool = False
    """Whether the time ranks take turns before their first sweep too."""


class Stepping(Protocol):
    """What all integrators have. Their methods are collective over the ranks that take part."""

    backend: Backend
    team: Team
    state: Array
    """The value at which the next block starts. The controller reads and writes it in place."""
    points: np.ndarray
    """The times at which a step evaluates the equations, as shares of its length."""
    error_order: int
    """The power of dt with which the error estimate falls."""

    def warm_up(self, step: Interval, dense: bool) -> None:
        """Compile what steps need, and with `dense` what values in them do. `state` is spoilt."""

    def rough_step(self, step: Interval) -> None:
        """Move `state` on by a step with little effort, however long the step is."""

    def tidy(self) -> None:
        """Remove from `state` any round-off that the equations could amplify unseen."""

    def counts(self) -> Counts: ...


class Integrator(Stepping, Protocol):
    """Makes one step at a time, on one time rank. A `BlockIntegrator` makes several together."""

    is_plain: bool
    """Whether the controller has nothing to decide between steps, so `advance` can queue them."""

    def attempt(self, block: Sequence[Interval]) -> Attempt:
        """Make the block's only step, which starts from `state`."""

    def advance(self, steps: Sequence[Interval]) -> list[Attempt]:
        """Make steps in a row without waiting between them, and leave the last end in `state`.

        If the last attempt names a failure, any of the steps may be at fault. If there are fewer
        attempts than steps, the rest were not made, and the next one needs `attempt`.
        """

    def value_at(self, theta: float | None) -> Array:
        """Give the attempted step's value at t + θ dt, or at its end. The next call spoils it."""

    def workload(self, step: Interval, in_pipeline: bool) -> Workload:
        """Give the work of such a step, on one of several time ranks if `in_pipeline`."""


class StateReader(Protocol):
    """Turns an integrator's states into what users see."""

    has_scalars: bool

    def scalars(self, t: float, state: Array) -> Numbers: ...
    def fields(self, t: float, state: Array) -> dict[str, Array]: ...
    def host_fields(self, state: Array) -> Fields: ...
    def snapshot(self, t: float, state: Array) -> Snapshot: ...


class Faults(Protocol[Fault]):
    """Knows what went wrong in a user's functions, which then gave NaN and did not raise."""

    def take(self) -> Fault:
        """Give a picklable account of this rank's fault since the last call."""

    def explain(self, faults: list[Fault]) -> str | None:
        """Raise a fault that must end the run. Else say what made the step fail, if known."""
