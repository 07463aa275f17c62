"""What every one-step scheme offers the controller."""

from abc import ABC, abstractmethod

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.problems import Equations, Times
from sweepers.team import Team


class Stepper(ABC):
    """Steps from `state`, which the caller fills. Its methods are collective over the team."""

    def __init__(self, problem: Equations, team: Team, points: np.ndarray) -> None:
        self.problem, self.backend, self.team = problem, problem.backend, team
        self.points = points
        """The stages' times, as shares of the step."""
        self._start = self.backend.xp.zeros((1, *problem.shape), problem.dtype)
        self.state: Array = self._start[0]
        self.evaluations = self.solves = 0
        """How many states' right-hand sides, and how many implicit stages, there were so far."""

    @abstractmethod
    def advance(self, t: Times, dt: float) -> None:
        """Queue a step, and leave its end in `state`."""

    def advance_many(self, times: np.ndarray, dt: float, added: Array | None = None) -> None:
        """Queue a step for each row of `times`, which is shaped (steps, slices).

        `added[j]` is added to the end of step j, and is replaced by that sum.
        """
        for j, t in enumerate(times[:, 0].tolist() if times.shape[1] == 1 else times):
            self.advance(t, dt)
            if added is not None:
                self.state += added[j]
                added[j] = self.state

    def makes_series(self) -> bool:
        """Whether `advance_many` needs only one call to the device for `SERIES_STEPS` steps."""
        return False

    @abstractmethod
    def attempt(self, t: Times, dt: float) -> None:
        """Queue the same step, but leave `state` as it is."""

    @abstractmethod
    def end_value(self) -> Array:
        """The end of the last attempt. It is valid until the next step."""

    def error(self, tolerance: float) -> float:
        """The last attempt's estimated error over what is allowed, or NaN if it is not finite."""
        raise NotImplementedError("this scheme has no embedded one")

    @abstractmethod
    def is_finite(self, of_end: bool = False) -> bool:
        """Whether `state`, or else the end of the last attempt, is finite on all ranks."""

    def finite_members(self, of_end: bool = False) -> np.ndarray:
        """`is_finite` for each member."""
        return np.array([self.is_finite(of_end)])

    def tidy(self) -> None:
        """Let the problem remove harmful round-off from `state`, between two steps."""
        self.problem.tidy(self._start)

    def release(self) -> None:  # noqa: B027
        """Drop the compiled work, and with it a GPU's graphs."""
