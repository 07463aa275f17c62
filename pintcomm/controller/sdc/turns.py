"""The turns on the coarsest level that follow each other, and so cannot share an array."""

import numpy as np

from pintcomm.controller.sdc.levels import coarse_turn, corrected_turn
from sweepers.kernels.backend import Array
from sweepers.spectral.fused import FusedSweeper
from sweepers.walled.sweeper import WalledSweeper

SlicedSweeper = FusedSweeper | WalledSweeper


class TurnTaker:
    """A coarsest level of one step, which makes the turns for all of a rank's arrays."""

    def __init__(self, sweeper: SlicedSweeper) -> None:
        self.sweeper, self._turn = sweeper, 0
        self.cost = np.zeros(2, int)
        """The evaluations and solves of the last turn."""
        problem = sweeper.problem
        self.steps_are_alike = problem.is_autonomous and not getattr(problem, "walls_move", False)
        """Whether steps of one length differ only by their start values."""

    def corrected(
        self, level: SlicedSweeper, index: int, made: int, change: Array | None, passes_on: bool
    ) -> Array | None:
        """Make `corrected_turn` for a slice that has had `made` sweeps."""
        self.sweeper.take_slice(level, index, made)  # type: ignore[arg-type]
        before = self._work()
        change = corrected_turn(self.sweeper, change, passes_on)
        self.cost = self._work() - before
        return change

    def early(self, level: SlicedSweeper, turn: int) -> Array:
        """Make a turn of the predictor for steps that are alike, and give what they pass on.

        All that still take part have had the same starts, so one stands for them all, and a block
        costs as many turns as it has steps, and not half their square.
        """
        sweeper, before = self.sweeper, self._work()
        if not turn:
            sweeper.take_slice(level, 0, 0)  # type: ignore[arg-type]
            self._spread = sweeper.values[0].copy()
        elif turn == self._turn:
            return self._passed
        coarse_turn(sweeper, self._spread + self._passed if turn else None)
        self._turn = turn
        self._passed: Array = sweeper.end_value() - self._spread
        self.cost = self._work() - before
        return self._passed

    def _work(self) -> np.ndarray:
        return np.array((self.sweeper.evaluations, self.sweeper.solves))
