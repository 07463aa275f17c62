"""What is simulated: a model, and the form that it takes on one rank's device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pintcomm.controller.courant import CourantRate
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.controller.roles import Faults, StateReader
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.levels import Transfer
from pintcomm.device import Device
from pintcomm.records import Event, Fields
from pintcomm.settings import Case, Method, Output, Parallel, Pint, Time
from pintcomm.space.regions import Region
from sweepers.kernels.backend import Array, Backend
from sweepers.preconditioners import Scheme
from sweepers.problems import Problem
from sweepers.walled.problem import WalledProblem


class Demands(Protocol):
    """What a model has to know of the method, before its integrator is built."""

    method: Method
    """It has its defaults filled in."""
    schemes: Sequence[Scheme]
    """SDC has one for each level, finest first. Other methods have none."""
    solve_tolerance: float
    """How exactly an implicit solve must be made, if it iterates."""
    factors_in_use: Sequence[int]
    """For each level, how many different implicit systems the steps of one size solve."""


class Batched(NamedTuple):
    """The levels of a model, with states that hold several slices of time side by side."""

    problems: Sequence[Problem | WalledProblem]
    transfers: Sequence[Transfer]


class Discretisation(ABC):
    """A model on one rank's device. Its methods are collective, and the defaults suit an array."""

    problems: Sequence[Problem | WalledProblem]
    """There is one for each level, finest first."""
    transfers: Sequence[Transfer]
    reader: StateReader
    faults: Faults | None = None
    calls_user_code: bool = False
    advice: str = ""
    """What to try when a step fails, besides a shorter one."""
    stride: int = 1
    """How many steps may be queued before one check that they stayed finite."""
    compiles: bool = False
    """Whether a throw-away step should compile the work before the clock runs."""
    cfl_rate: CourantRate | None = None
    transforms: tuple[str, str] = ("none", "there is no spectral grid")
    """The path that the transforms take, and why."""
    warnings: Sequence[str] = ()

    coordinates: Mapping[str, np.ndarray] = {}
    wavenumbers: np.ndarray | None = None
    region: Region = ()
    """The points that this rank holds."""
    misfit: str = ""
    """Why the ranks' regions make no whole, if they do not."""
    dtypes: Mapping[str, np.dtype] = {}
    """The type of each of the state's fields on the grid."""
    split: Mapping[str, tuple[str, str]] = {}
    """Each field's implicit and explicit terms, as text."""
    walls: Mapping[str, tuple[str, ...]] = {}
    """Each field's wall conditions, as text."""

    def batched(self, slices: int) -> Batched | None:
        """Give the levels for so many slices at once, or None if they must go one by one.

        Slice b of such a state is `state.reshape(fields, slices, -1)[:, b]`.
        """
        return None

    def fresh_problems(self) -> Sequence[Problem | WalledProblem]:
        """Give `problems` as another time rank has them: with nothing learnt from other steps."""
        return self.problems

    def prepared(self, state: Array) -> None:  # noqa: B027
        """Finish the set-up, once the throw-away step has been made on the run's state."""

    @abstractmethod
    def fill(self, state: Array, fields: Fields | None) -> None:
        """Put a checkpoint's fields in `state`, or else the start values."""

    def plan_steps(self, made: int, steps: Sequence[Interval]) -> None:  # noqa: B027
        """Hear of the next steps, and of how many the run has made before them."""

    def completed(self, t: float, state: Array) -> Array:
        """Give the state, or a copy in which fields such as a pressure have their true values."""
        return state

    def watched(
        self, events: Iterator[Event], points: np.ndarray, warn: Callable[[str], None]
    ) -> Iterator[Event]:
        """Pass the events on, and warn of what steps with these points have missed."""
        return events

    def error(self, t: float, state: Array) -> float | None:
        """Give the largest difference from the exact solution, if that is known."""
        return None

    def warnings_at_end(self, t: float, state: Array) -> list[str]:
        return []


class Model(Protocol):
    """Equations and start values, with the settings for their run. Its methods are collective."""

    case: Case | None
    time: Time
    method: Method
    parallel: Parallel
    output: Output
    pint: Pint

    def check_memory(self, device: Device, layout: Layout, method: Method) -> None:
        """Refuse a run that cannot fit, before anything large is allocated."""

    def discretise(self, ranks: Ranks, backend: Backend, demands: Demands) -> Discretisation: ...
