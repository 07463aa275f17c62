"""Several steps of a block as the slices of one array, which the same kernels sweep at once."""

from collections.abc import Sequence

import numpy as np

from pintcomm.controller.roles import Counts
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.levels import COARSEST_SWEEPS, Levels, coarse_turn
from pintcomm.controller.sdc.links import Transfer
from pintcomm.controller.sdc.turns import SlicedSweeper, TurnTaker
from sweepers.kernels.backend import Array
from sweepers.problems import slices_of
from sweepers.sweeper import Residual, Sweeper


class MemberLevels(Levels):
    """Levels whose sweepers have a slice for each step.

    Kernels sweep every slice, so a step that retires is copied out. `single` holds one step: to
    read a retired one, or to start one again. The turns on the coarsest level follow each other,
    so `taker` makes them.
    """

    finest: SlicedSweeper
    _coarsest: SlicedSweeper

    def __init__(
        self,
        sweepers: Sequence[Sweeper],
        transfers: Sequence[Transfer],
        single: Levels,
        taker: TurnTaker,
    ) -> None:
        super().__init__(sweepers, transfers, single.interpolates_rates)
        self._single, self._taker, self._xp = single, taker, self.finest.backend.xp
        self.capacity = slices_of(self.finest.problem)
        one = single.finest.values
        self._retired = self._xp.zeros((self.capacity, *one.shape), one.dtype)
        self._steps: Sequence[Interval] = ()
        self._turns_made = np.zeros(self.capacity, int)
        self._counted, self._of_sweepers = np.zeros(2, int), np.zeros(2, int)

    def _slices(self, array: Array) -> Array:
        """View states or a stack of them as (..., fields, steps, unknowns)."""
        return array.reshape(*array.shape[:-1], self.capacity, -1)

    def begin_steps(self, steps: Sequence[Interval], start: Array) -> None:
        assert all(step.dt == steps[0].dt for step in steps)
        self._slices(self.finest.values[0])[...] = start[:, None]
        self._steps, self.live = steps, range(len(steps))
        self._turns_made.fill(0)
        # Slices without a step repeat the last, so that no formula is asked about a later time.
        times = np.array([steps[min(n, len(steps) - 1)].t for n in range(self.capacity)])
        for sweeper in self.sweepers:
            sweeper.begin(times, steps[0].dt)

    def restart(self) -> Levels:
        index = self.live.start
        self.retire()
        holder = _Restarted(self._single, self._retired[index])
        holder.begin_steps(self._steps[index : index + 1], self._retired[index, 0])
        return holder

    def retire(self) -> None:
        index = self.live.start
        self._retired[index] = self._slices(self.finest.node_values())[:, :, index]
        self._count(len(self.live))
        super().retire()

    def finished(self, index: int) -> Sweeper:
        fine, step = self._single.finest, self._steps[index]
        fine.begin(step.t, step.dt)
        fine.node_values()[...] = self._retired[index]
        fine.changed(start=True, nodes=True)
        return fine

    def finished_end(self, index: int) -> Array:
        if self.finest.rule.ends_on_node:
            return self._retired[index, -1]
        return super().finished_end(index)

    def _count(self, steps: int) -> None:
        """Count the sweepers' work since the last call once for each step that it served."""
        now = np.array(super().counts())
        self._counted += steps * (now - self._of_sweepers)
        self._of_sweepers = now

    def counts(self) -> Counts:
        return Counts(*self._counted.tolist())

    def end(self) -> Array:
        return self._slices(self.finest.end_value())[:, self.live[-1]]

    def take_starts(self, start: Array | None) -> None:
        first, last = self.live[0], self.live[-1]
        starts = self._slices(self.finest.values[0])
        if last > first:
            starts[:, first + 1 : last + 1] = self._slices(self.finest.end_value())[:, first:last]
        if start is not None:
            starts[:, first] = start
        self.finest.changed(start=last > first or start is not None, nodes=False)

    def residuals(self) -> list[Residual]:
        return self.finest.residuals()[self.live.start : self.live.stop]

    def early_turn(
        self, turn: int, position: int, change: Array | None, passes_on: bool
    ) -> Array | None:
        coarsest, taker, count = self._coarsest, self._taker, len(self.live)
        waiting = max(turn - position, 0)  # the first step that still takes part
        if not turn:
            self._predicted = self._slices(coarsest.values.copy())
        # A step by itself may be the run's last, which is shorter than those before it.
        if taker.steps_are_alike and count > 1:
            passed, values = taker.early(coarsest, turn), taker.sweeper.values
            self._counted += (count - waiting) * taker.cost
        else:
            passed = self._early_turn_of_all(turn, change, count - waiting)
            values = self._slices(coarsest.values)[:, :, waiting]
        self._turns_made[waiting:] += 1
        if turn >= position:
            self._predicted[:, :, waiting] = values
        if turn == position + count - 1:
            self._slices(coarsest.values)[...] = self._predicted
            coarsest.changed(start=True, nodes=True)
        return passed

    def _early_turn_of_all(self, turn: int, change: Array | None, taking_part: int) -> Array:
        coarsest, start = self._coarsest, None
        if not turn:
            self._spread = coarsest.values[0].copy()
        else:
            start = self._spread.copy()
            self._slices(start)[:, 1:] += self._passed[:, :-1]
            if change is not None:
                self._slices(start)[:, 0] += change
        self._count(len(self.live))
        coarse_turn(coarsest, start)
        self._passed: Array = self._slices(coarsest.end_value() - self._spread)
        self._count(taking_part)
        return self._xp.ascontiguousarray(self._passed[:, self.live[-1]])

    def turns(self, change: Array | None, passes_on: bool) -> Array | None:
        coarsest, taker = self._coarsest, self._taker
        for index in self.live:
            made = COARSEST_SWEEPS * int(self._turns_made[index])
            is_heard = passes_on or index < self.live[-1]
            change = taker.corrected(coarsest, index, made, change, is_heard)
            self._slices(coarsest.values)[:, :, index] = taker.sweeper.values
            self._counted += taker.cost
        coarsest.changed(start=True, nodes=True)
        self._turns_made += 1
        return change


class _Restarted(Levels):
    """A step that has left its array to start again, and whose last values go to `kept`."""

    def __init__(self, single: Levels, kept: Array) -> None:
        super().__init__(single.sweepers, single.transfers, single.interpolates_rates)
        self._kept, self.changes = kept, single.changes

    def retire(self) -> None:
        self._kept[...] = self.finest.node_values()
        super().retire()
