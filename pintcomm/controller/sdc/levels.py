"""A step on its levels, and the V-cycles that correct the finest in a row of such steps."""

import functools
from collections.abc import Sequence

from pintcomm.controller.roles import Counts
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.changes import ChangeMeter
from pintcomm.controller.sdc.links import Transfer, make_link
from pintcomm.controller.sdc.pipeline import Pipeline
from sweepers.kernels.backend import Array
from sweepers.sweeper import Residual, Sweeper

__all__ = ["COARSEST_SWEEPS", "Levels", "Transfer", "correct", "predict"]

COARSEST_SWEEPS = 2
"""They are cheap, and the second saves fine sweeps."""


class Levels:
    """Holds a step's sweepers, finest first. A subclass holds several steps that follow each other.

    Steps pass on how their coarse end value changed, and not the value, so a converged block is
    left exactly as it is whatever the quadrature.
    """

    capacity = 1
    """How many steps it can hold."""

    def __init__(
        self,
        sweepers: Sequence[Sweeper],
        transfers: Sequence[Transfer] = (),
        interpolates_rates: bool = False,
    ) -> None:
        self.sweepers, self.finest, self._coarsest = sweepers, sweepers[0], sweepers[-1]
        self.transfers, self.interpolates_rates = transfers, interpolates_rates
        self._links = [
            make_link(*link, interpolates_rates)
            for link in zip(sweepers, sweepers[1:], transfers, strict=False)
        ]
        self.has_coarse = bool(self._links)
        self.live = range(1)
        """Its steps that still iterate. They finish in order."""

    def begin(self, t: float, dt: float) -> None:
        """Start a step from the value that the finest level holds."""
        self.live = range(1)
        for sweeper in self.sweepers:
            sweeper.begin(t, dt)

    def begin_steps(self, steps: Sequence[Interval], start: Array) -> None:
        """Start its steps of a block, all from the block's first value."""
        self.finest.values[0] = start
        self.begin(steps[0].t, steps[0].dt)

    def restart(self) -> "Levels":
        """Start the first live step again from its present start, and give what holds it now."""
        self.begin(self.finest.t, self.finest.dt)  # type: ignore[arg-type]
        return self

    def retire(self) -> None:
        """Stop iterating on the first live step."""
        self.live = self.live[1:]

    def finished(self, index: int) -> Sweeper:
        """Give a sweeper that holds one of its retired steps, until the next call."""
        return self.finest

    def finished_end(self, index: int) -> Array:
        return self.finished(index).end_value()

    def counts(self) -> Counts:
        return Counts(
            sum(sweeper.evaluations for sweeper in self.sweepers),
            sum(sweeper.solves for sweeper in self.sweepers),
        )

    # The finest level.

    @functools.cached_property
    def changes(self) -> ChangeMeter:
        return ChangeMeter(self.finest)

    def end(self) -> Array:
        """Give the end value of its last step."""
        return self.finest.end_value()

    def take_starts(self, start: Array | None) -> None:
        """Give the first live step any new `start`, and each later one its predecessor's end."""
        if start is not None:
            self.finest.values[0] = start
            self.finest.changed(start=True, nodes=False)

    def residuals(self) -> list[Residual]:
        """Measure each live step."""
        return [self.finest.residual()]

    # The coarser levels.

    def predict(self, pipeline: Pipeline) -> None:
        predict([self], pipeline)

    def correct(self, pipeline: Pipeline) -> None:
        correct([self], pipeline)

    def descend(self, with_sweeps: bool) -> None:
        for link in self._links:
            link.restrict()
            if with_sweeps and link.coarse is not self._coarsest:
                link.coarse.sweep()

    def early_turn(
        self, turn: int, position: int, change: Array | None, passes_on: bool
    ) -> Array | None:
        """Make a turn of the predictor, in which the steps from position `turn` on take part.

        Changes count from the block's first value. `position` is that of its own first step, and
        `change` is what the step before that passed on in the last turn.
        """
        coarsest = self._coarsest
        if not turn:
            self._spread = coarsest.values[0].copy()
        coarse_turn(coarsest, None if change is None else self._spread + change)
        return coarsest.end_value() - self._spread if passes_on else None

    def turns(self, change: Array | None, passes_on: bool) -> Array | None:
        """Sweep the live steps on the coarsest level, each after its predecessor's `change`."""
        return corrected_turn(self._coarsest, change, passes_on)

    def ascend(self, with_start: bool) -> None:
        """`with_start` says whether the first live step's start may change."""
        for link in reversed(self._links):
            columns = link.coarse.values.shape[-1] // self.capacity
            link.interpolate(fixed=columns * (self.live.start + (not with_start)))
            if link.fine is not self.finest:
                link.fine.sweep()


def coarse_turn(coarsest: Sweeper, start: Array | None) -> None:
    if start is not None:
        coarsest.values[0] = start
        coarsest.changed(start=True, nodes=False)
    for _ in range(COARSEST_SWEEPS):
        coarsest.sweep()


def corrected_turn(coarsest: Sweeper, change: Array | None, passes_on: bool) -> Array | None:
    """Add any `change` to the start, sweep, and give the change of the end if it `passes_on`."""
    end = coarsest.end_value().copy() if passes_on else None
    coarse_turn(coarsest, None if change is None else coarsest.values[0] + change)
    return coarsest.end_value() - end if passes_on else None


def predict(row: Sequence[Levels], pipeline: Pipeline) -> None:
    """Make first guesses by coarse sweeps. A step that awaits its turn uses early values."""
    positions = [pipeline.first]
    for levels in row:
        levels.descend(with_sweeps=False)
        positions.append(positions[-1] + len(levels.live))
    passed: list[Array | None] = [None] * (len(row) + 1)
    for turn in range(positions[-1]):
        given = list(passed)
        if 0 < turn <= pipeline.first:
            given[0] = _received(row[0], pipeline)
        for index, levels in enumerate(row):
            if turn < positions[index + 1]:
                change = given[index] if turn <= positions[index] else None
                passes_on = levels is not row[-1] or pipeline.has_successor
                passed[index + 1] = levels.early_turn(turn, positions[index], change, passes_on)
        if pipeline.has_successor:
            pipeline.send_coarse(passed[-1])
    for levels, position in zip(row, positions, strict=False):
        levels.ascend(with_start=position > 0)


def correct(row: Sequence[Levels], pipeline: Pipeline) -> None:
    """Make a V-cycle on every live step. Only the turns keep the next time rank waiting."""
    for levels in row:
        levels.descend(with_sweeps=True)
    change = _received(row[0], pipeline) if pipeline.start_may_change else None
    for levels in row:
        change = levels.turns(change, levels is not row[-1] or pipeline.has_successor)
    if pipeline.has_successor:
        pipeline.send_coarse(change)
    for levels in row:
        levels.ascend(with_start=levels is not row[0] or pipeline.start_may_change)


def _received(levels: Levels, pipeline: Pipeline) -> Array:
    values = levels.sweepers[-1].values
    fields, columns = values.shape[1:]
    return pipeline.receive_coarse((fields, columns // levels.capacity), values.dtype)
