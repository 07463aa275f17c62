"""What every sweeper offers the controller."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sweepers.kernels.backend import Array, Backend
from sweepers.preconditioners import Scheme
from sweepers.problems import Times
from sweepers.team import Team


class Residual(NamedTuple):
    relative: float
    """The largest over points, nodes and fields, relative to the field's maximum, or a bound."""
    is_round_off: bool
    """Whether another sweep would change the values by round-off only."""


class Freshness(NamedTuple):
    """What is still to be done before a sweeper's arrays agree with its values."""

    is_spread: bool
    """Whether the nodes stand for copies of the start, which have not been written."""
    start_is_stale: bool
    stale_nodes: range
    """Those whose right-hand sides are not of their present values."""


class Sweeper(ABC):
    """One level of one step. `values[m]` is the state at the rule's point m.

    The caller fills `values[0]` and calls `begin`. Right-hand sides are evaluated only when
    something needs them, so those after a step's last sweep cost nothing.
    """

    def __init__(
        self, backend: Backend, scheme: Scheme, shape: tuple[int, ...], dtype: np.dtype, team: Team
    ) -> None:
        self.backend, self.scheme, self.rule, self.team = backend, scheme, scheme.rule, team
        self.values = backend.xp.zeros((len(self.rule.points), *shape), dtype)
        self.epsilon = float(np.finfo(dtype).eps)
        self.smallest_size = float(np.finfo(dtype).tiny) / self.epsilon
        self.t: Times = 0.0
        self.dt = 0.0
        self._sweeps_made = 0
        self._freshness = Freshness(False, True, self.rule.unknowns)
        self._at_start = self._freshness._replace(is_spread=True)
        self.evaluations = self.solves = 0
        """This rank's counts, by node. What all ranks across nodes repeat counts on one."""
        self.member_residuals: np.ndarray | None = None
        """With several members: each one's part in the last `residual`, or 0 at round-off."""

    def begin(self, t: Times, dt: float) -> None:
        """Start a step, from `values[0]` copied to all nodes."""
        self.t, self.dt = t, dt
        self._sweeps_made = 0
        self._freshness = self._at_start

    def node_values(self) -> Array:
        """`values`, for reading or changing between sweeps. Report a change to `changed`."""
        if self._freshness.is_spread:
            self.values[1:] = self.values[0]
            self._freshness = self._freshness._replace(is_spread=False)
        return self.values

    def changed(self, *, start: bool, nodes: bool) -> None:
        """Note that the caller has written to the start value, or to the nodes' values."""
        is_spread, start_is_stale, stale = self._freshness
        stale = self.rule.unknowns if nodes else stale
        self._freshness = Freshness(is_spread, start_is_stale or start, stale)

    def evaluate(self) -> None:  # noqa: B027
        """Queue the right-hand sides of the new values now, so that a transfer can overlap them."""

    def sweep_and_measure(self) -> Residual:
        self.sweep()
        return self.residual()

    def residuals(self) -> list[Residual]:
        """`residual` for each slice."""
        return [self.residual()]

    def finite_members(self) -> np.ndarray:
        """`is_finite` for each member."""
        return np.array([self.is_finite()])

    def advance(self, t: Times, dt: float, sweeps: int) -> None:
        """Make a whole step of so many sweeps, and leave its end in `values[0]`."""
        self.begin(t, dt)
        for _ in range(sweeps):
            self.sweep()
        self.values[0] = self.end_value()

    def end_value(self) -> Array:
        """The state at t + dt. Valid until the next call of any method."""
        return self.node_values()[-1] if self.rule.ends_on_node else self._integrate_to_end()

    def tidy(self) -> None:  # noqa: B027
        """Let the problem remove harmful round-off from `values[0]`, between two steps."""

    @abstractmethod
    def sweep(self) -> None:
        """Improve the nodes' values once."""

    @abstractmethod
    def residual(self) -> Residual:
        """How far the values are from converged, on the whole team. NaN if any is not finite."""

    @abstractmethod
    def defect(self) -> Array:
        """The residual at every point, shaped as `values`. Valid until the next call."""

    @abstractmethod
    def match_defect(self, target: Array) -> None:
        """Add the FAS correction, which makes the defect of the present values `target`."""

    @abstractmethod
    def value_at(self, theta: float) -> Array:
        """The state at t + θ dt. Valid until the next call of any method."""

    @abstractmethod
    def error(self, tolerance: float) -> float:
        """The step's estimated error over what `tolerance` allows; of order dt**nodes."""

    @abstractmethod
    def is_finite(self) -> bool:
        """Whether `values[0]` is finite on all ranks of the team."""

    @abstractmethod
    def _integrate_to_end(self) -> Array:
        """The end value by the quadrature, where no node lies there."""
