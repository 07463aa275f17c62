"""Between two levels: the full approximation scheme (FAS), after Emmett and Minion (2012).

A coarse level gets the restricted values and defect of the level above. Whatever its sweeps then
change is interpolated and added there.
"""

from typing import Protocol

from sweepers.collocation import interpolation_matrix
from sweepers.kernels.backend import Array
from sweepers.spectral.imex import ImexSweeper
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
        self._restrict_values()
        self.coarse.match_defect(self._restrict(self.fine.defect()))

    def _restrict_values(self) -> None:
        self._restricted = self._restrict(self.fine.node_values())
        self.coarse.node_values()[...] = self._restricted
        self.coarse.changed(start=True, nodes=True)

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


class ModeLink(Link):
    """Joins levels with the same nodes and linear part, without a pass over the fine modes."""

    fine: ImexSweeper
    coarse: ImexSweeper

    def restrict(self) -> None:
        fine, restrict = self.fine, self._transfer.restrict
        fine.evaluate()  # first, while copies of the start can still share one evaluation
        self._restrict_values()
        correction = None if fine.correction is None else restrict(fine.correction)
        self.coarse.match_rates(restrict(fine.rates[fine.rule.nodes[0] :]), correction)


class RateLink(ModeLink):
    """Interpolates the change of the explicit terms too, which halves the fine evaluations.

    Only the next sweep's old terms are approximate. That sweep and its residual evaluate the new
    ones, so the iteration ends on the same collocation solution.
    """

    def restrict(self) -> None:
        super().restrict()
        self._rates = self.coarse.rates[1:].copy()

    def interpolate(self, fixed: int) -> None:
        self.coarse.evaluate()
        self._transfer.add_interpolated(self.coarse.rates[1:] - self._rates, self.fine.rates[1:])
        self.fine.changed(start=self._add_change(fixed), nodes=False)


def differ_only_in_modes(fine: Sweeper, coarse: Sweeper, transfer: Transfer) -> bool:
    """Whether two levels differ only in their modes, as a `ModeLink` needs."""
    are_imex = isinstance(fine, ImexSweeper) and isinstance(coarse, ImexSweeper)
    is_alike = fine.rule is coarse.rule and getattr(transfer, "keeps_symbol", False)
    return are_imex and is_alike


def make_link(fine: Sweeper, coarse: Sweeper, transfer: Transfer, with_rates: bool) -> Link:
    if not differ_only_in_modes(fine, coarse, transfer):
        return Link(fine, coarse, transfer)
    return (RateLink if with_rates else ModeLink)(fine, coarse, transfer)
