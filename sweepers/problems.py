"""What sweepers and one-step schemes need of a problem."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sweepers.kernels.arrays import Array, Stack
from sweepers.kernels.backend import Backend
from sweepers.kernels.ops import Op
from sweepers.modes.symbol import Symbol
from sweepers.scales import Scales

Times = float | np.ndarray
"""One time for all members, or an array with one for each slice."""


class Gauge(Protocol):
    """Measures each field's largest absolute value on this rank's points."""

    ops: list[Op]

    def totals(self) -> np.ndarray:
        """The sizes that `ops` found when they last ran. Waits for the device.

        Several members have a row each.
        """


class Solver(Protocol):
    """`ops` find the u with M u - factor * implicit(time, u) = rhs, on the stacks it was made for.

    They may take what u's stack holds as a guess, and they impose any wall values at that time.
    """

    ops: list[Op]

    def set_factor(self, factor: float) -> None:
        """Prepare, in place, for this factor. With 0, the solve is with M alone."""


class Equations(Protocol):
    """What all problems have: a state of shape (fields, unknowns), and an explicit part.

    The methods take stacks of states, and list operations on them. `times` is part of a `Clock`,
    with a block for each state. Nobody asks for the operations of a part that is missing.
    On several ranks no operation may raise: a failure gives NaN, so that the ranks stay in step.

    A problem may have `members`: independent copies, which lie one after another in each row. It
    then also has `slices`, the number of equal groups of members that each have their own time.
    """

    backend: Backend
    shape: tuple[int, int]
    dtype: np.dtype
    has_explicit: bool
    is_autonomous: bool
    is_differential: tuple[bool, ...]
    """For each field, whether it has a time derivative. A pressure has none."""
    reads_times_on_host: bool

    @property
    def drivers(self) -> np.ndarray | None:
        """Whether field j can add to field i, at [i, j], if that is known."""

    def explicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        """Set rates[i] = explicit(times[i], values[i]), and leave the values as they are."""

    def gauge(self, state: Stack) -> Gauge:
        """A gauge of one state."""

    def tidy(self, state: Array) -> None:
        """Remove, in place, round-off that the equation could amplify unseen."""


class Problem(Equations, Protocol):
    """M u' = implicit(t, u) + explicit(t, u)."""

    has_implicit: bool
    has_mass: bool
    restricts_equations: bool
    """Whether what takes values to a coarser level also serves for defects that hold M."""

    @property
    def scales(self) -> Scales | None:
        """The sizes of the unknowns, unless those of each field share one."""

    @property
    def symbol(self) -> Symbol | None:
        """The implicit part, if M = 1 and that part is linear and local to each mode."""

    def implicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        """Set rates[i] = implicit(times[i], values[i]), and leave the values as they are."""

    def mass(self, values: Stack, out: Stack) -> list[Op]:
        """Set out[i] = M values[i]."""

    def solver(self, rhs: Stack, value: Stack, time: Array) -> Solver:
        """A solver for one state. Each keeps its own factors, so a node should keep its own."""


def members_of(problem: Equations) -> int:
    return getattr(problem, "members", 1)


def slices_of(problem: Equations) -> int:
    return getattr(problem, "slices", 1)


def shares_modes(problem: Equations) -> bool:
    """Whether ranks across nodes each hold only a share of a state's modes.

    Such a problem's `explicit` is given all nodes, and itself shares them out among those ranks.
    """
    return getattr(problem, "shares_modes", False)


class Clock:
    """Times and step sizes, held where a problem's operations read them.

    Compiled work reads them when it runs, so a GPU's graph serves every step. `numbers` is shaped
    (count, rows, slices), and has one column if the slices share them. They are in the first row.

    A problem whose explicit part depends on which step it is in, as noise does, has `step_marks`.
    That gives more rows from the steps' starts. `set_step` fills those, and `set` makes them zero.
    """

    def __init__(self, problem: Equations, count: int, is_shared: bool = False) -> None:
        self._marks = getattr(problem, "step_marks", None)
        rows = 1 + len(self._marks(np.zeros(1))) if self._marks else 1
        shape = (count, rows, 1 if is_shared else slices_of(problem))
        self._backend = None if problem.reads_times_on_host else problem.backend
        self.numbers: Array = np.zeros(shape)
        if self._backend is not None:
            self.numbers = problem.backend.xp.zeros(shape, np.finfo(problem.dtype).dtype)
        self.dt: Array = self.numbers if shape[2] == 1 else self.numbers[:1, :1, :1]
        """After `set_step`, a stack whose first block is the step size at all points."""

    def set(self, numbers: Sequence[Times] | np.ndarray) -> None:
        """Replace all numbers, in order with queued work."""
        table = np.zeros(self.numbers.shape, self.numbers.dtype)
        table[:, 0] = np.asarray(numbers).reshape(len(table), -1)
        self._fill(table)

    def set_step(self, t: Times, dt: float, shares: np.ndarray) -> None:
        """Hold dt, and then the times at these shares of a step."""
        table = np.empty(self.numbers.shape, self.numbers.dtype)
        table[0], table[1:, 0] = dt, (dt * shares)[:, None] + t
        if self._marks:
            table[1:, 1:] = self._marks(np.atleast_1d(t))
        self._fill(table)

    def _fill(self, table: np.ndarray) -> None:
        if self._backend is None:
            self.numbers[...] = table
        else:
            self._backend.upload(self.numbers, table)
