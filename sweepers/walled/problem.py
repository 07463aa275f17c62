"""What sweeps and one-step schemes need of a problem between walls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from sweepers.banded.system import LinearSystem
from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Op
from sweepers.problems import Equations


class Factors(Protocol):
    """The factored matrices for solves with one h, in memory of their own."""

    def set(self, h: float, /) -> None:
        """Prepare, in place, for this h. It costs nothing if h is as before."""


class Oscillator(NamedTuple):
    """Two groups with u' = inertia v, and v' up to `stiffness` times u, as in a beam."""

    u: int
    v: int
    inertia: float
    stiffness: float

    def gain(self, dt: Any) -> Any:
        """How much of u's round-off shows in v, through the waves whose period is about dt."""
        return 1 / (dt * self.inertia + (1 / self.stiffness) / dt)


class WalledProblem(Equations, ABC):
    """u' = L u + N for the fields that evolve, and 0 = L u + N for the others, with B u = g(t).

    The fields that evolve come first. In the others' rows, N is a source that holds no field.
    A gauge gives one size for each of `groups`. Members lie in turn in the wall values too.
    """

    linears: Sequence[LinearSystem]
    """L and B at this rank's modes, for each member of one slice."""
    groups: Sequence[Sequence[int]]
    """The rows that evolve, in groups that share one size, as a vector's components do."""
    is_multiplier: tuple[bool, ...]
    """For each field, whether only the others' rates determine it, as they do a pressure.
    Runge-Kutta steps know it only roughly, and fixed sweeps that skip nodes know only its size.
    """
    holds_multiplier: tuple[bool, ...]
    """For each wall condition, whether it is on a multiplier."""
    balances: Sequence[Mapping[int, float]]
    """For each group, the rate that a unit of each multiplier gives it. These rates cancel others,
    and so leave round-off even in a fluid at rest."""
    oscillators: Sequence[Oscillator]
    mode_weight: float
    """No value at a point exceeds this times the sum of its coefficients' moduli."""
    walls_move: bool
    has_sources: bool
    sources_move: bool
    may_jump: bool
    """Whether N may change abruptly within a step."""

    @property
    @abstractmethod
    def drivers(self) -> np.ndarray:
        """Whether field j can add to field i, at [i, j]. Between walls that is always known."""

    @abstractmethod
    def wall_values(self, times: Array) -> tuple[Array, list[Op]]:
        """A stack with g for each of a clock's times, and the operations that renew it."""

    @abstractmethod
    def sources(self, out: Array, times: Array) -> list[Op]:
        """Give the constraints' rows of `out` their N. The other rows are spoilt."""

    @abstractmethod
    def factors(self) -> Factors:
        """New factors, which are still to be set."""

    @abstractmethod
    def projection(self) -> Factors:
        """Factors for an h so short that a solve only imposes the walls and the constraints.

        Such a solve leaves nothing of use in a multiplier's row.
        """

    @abstractmethod
    def solve(
        self, factors: Sequence[Factors], rhs: Array, value: Array, walls: Array | None
    ) -> list[Op]:
        """Replace the offset c in each block of `value` by the u that meets B u = g, and

            u - h L (u + c) = r  for the fields that evolve,    L u + r = 0  for the others.

        So a method's earlier terms L u_j enter through c, and L is never applied. Each block has
        its own factors. `rhs` holds r and is left as it is. Without `walls`, g is zero.
        """
