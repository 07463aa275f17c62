"""Expressions of a state as compiled work, planned as the explicit term is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from pintcomm.equations.measuring.forms import Forms, outer_reductions
from pintcomm.equations.programs.plan import StagePlan
from pintcomm.equations.programs.program import Program, Summing
from pintcomm.equations.programs.stages import SlotRow
from pintcomm.equations.symbolic.expressions import TIME, Expr
from pintcomm.equations.system import System
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array, Stack, address_of
from sweepers.kernels.ops import Op

Known = Mapping[Expr, np.ndarray]
"""The values of `t` and of reductions, on the host. Any members are an axis before the grid's."""

_MOST_STATES = 4
"""A run's states lie in a few arrays that last, and work is kept for each."""
_Bound = TypeVar("_Bound")


class _ReadoutPlan(StagePlan):
    """Its last stage fills `out` with the expressions, at the points or at the modes."""

    _takes_short_cuts = False

    def __init__(self, system: System, exprs: list[Expr], given: list[Expr], at_points: bool):
        self._wanted = exprs, given, at_points
        super().__init__(system)

    def _add_stages(self) -> None:
        exprs, given, at_points = self._wanted
        self.given = self._new("uniform", max(1, len(given)))
        self._rows |= {call: SlotRow(self.given, row) for row, call in enumerate(given)}
        if at_points:
            self.out = self._physical(exprs, feeds_transform=False, is_last=False)
        else:
            # Numbered apart, so that the other slots share their scratch with a step's.
            self.out = self.rates._replace(number=1, rows=len(exprs))
            self._spectral(exprs, self.out)


class Readout:
    """Some expressions that `Forms.can_compile`. Making one is collective.

    The reductions in them are not worked out here, but given to `prepare`.
    """

    def __init__(self, system: System, space: Space, exprs: Sequence[Expr], at_points: bool):
        written_out = list(map(Forms(system, space).of_the_state, exprs))
        self._backend, self._given = space.backend, outer_reductions(exprs)
        self._plan = _ReadoutPlan(system, written_out, self._given, at_points)
        self._program = Program(system, space, self._plan)
        self._has_time = any(TIME in expr.free_symbols for expr in written_out)
        self._clock = space.backend.xp.zeros((1, 1, 1), space.real_dtype)
        shape = (1, self._plan.given.rows, space.members)
        self._uniform = space.backend.xp.zeros(shape, space.complex_dtype)

    def ops(self, state: Stack, ending: Stack | Summing) -> list[Op]:
        """For a stack of one state: operations that store the expressions, or total them."""
        plan = self._plan
        given = {plan.values: state, plan.given: self._uniform}
        if isinstance(ending, Summing):
            return self._program.bind_slots(given, self._clock, ending)
        return self._program.bind_slots({**given, plan.out: ending}, self._clock)

    def prepare(self, known: Known) -> None:
        """Send the time and the reductions to the device, for the next run of the operations."""
        if self._has_time:
            self._upload(self._clock, [known[TIME]])
        if self._given:
            self._upload(self._uniform, [known[call] for call in self._given])

    def _upload(self, target: Array, values: list[np.ndarray]) -> None:
        if (members := target.shape[-1]) > 1:
            values = [np.resize(value, members) for value in values]
        with np.errstate(over="ignore"):
            self._backend.upload(target, np.array(values, target.dtype).reshape(target.shape))


class ForEachState(Generic[_Bound]):
    """Keeps what `bind` makes of each state, as a stack, since work is tied to its memory."""

    def __init__(self) -> None:
        self._bound: dict[int, tuple[Array, _Bound]] = {}

    def __call__(self, state: Array, bind: Callable[[Array], _Bound]) -> _Bound:
        address = address_of(state)
        if address not in self._bound:
            # Holding the array keeps another from getting its address.
            self._bound[address] = (state, bind(state[None]))
        self._bound[address] = self._bound.pop(address)  # The one unused for longest goes first.
        if len(self._bound) > _MOST_STATES:
            del self._bound[next(iter(self._bound))]
        return self._bound[address][1]
