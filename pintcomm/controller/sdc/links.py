"""Between two levels: the full approximation scheme (FAS), after Emmett and Minion (2012).

A coarse level gets the restricted values and defect of the level above. Whatever its sweeps then
change is interpolated and added there.
"""

from typing import Protocol

from sweepers.collocation import interpolation_matrix
from sweepers.kernels.backend import Array
from sweepers.sweeper import Sweeper


class Transfer(Protocol):
    """Takes stacks of states from one level to the next coarser one, and back."""

    def restrict(self, fine: Array) -> Array: ...
    def add_interpolated(self, coarse: Array, fine: Array) -> None: ...


class Link:
    """Joins a level to the next coarser one."""

    def __init__(self, fine: Sweeper, coarse: Sweeper, transfer: Transfer) -> None:
        self.fine, self.coarse, self._transfer = fine, coarse, transfer
        self._same_nodes = fine.rule is coarse.rule
        self._down = interpolation_matrix(fine.rule.points, coarse.rule.points)
        self._up = interpolation_matrix(coarse.rule.points, fine.rule.points)
        self._restricted: Array = None

    def _restrict(self, stack: Array) -> Array:
        stack = self._transfer.restrict(stack)
        return stack if self._same_nodes else self.fine.backend.mix(self._down, stack)

    def restrict(self) -> None:
        self._restricted = self._restrict(self.fine.node_values())
        self.coarse.node_values()[...] = self._restricted
        self.coarse.changed(start=True, nodes=True)
        self.coarse.match_defect(self._restrict(self.fine.defect()))

    def interpolate(self, fixed: int) -> None:
        """Add the coarse change. The start stays as it is in the first `fixed` of its columns."""
        self.fine.changed(start=self._add_change(fixed), nodes=True)

    def _add_change(self, fixed: int) -> bool:
        """Give whether the start may have changed."""
        change = self.coarse.values - self._restricted
        change = change if self._same_nodes else self.fine.backend.mix(self._up, change)
        first = int(fixed == change.shape[-1])
        if fixed and not first:
            change[0, :, :fixed] = 0
        self._transfer.add_interpolated(change[first:], self.fine.values[first:])
        return not first
