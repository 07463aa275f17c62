"""Multi-step SDC and PFASST: the steps of a block iterate together, across ranks and a batch."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pintcomm.controller.blocks import BlockIntegrator, BlockOutcome
from pintcomm.controller.convergence import Convergence
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import Attempt, Counts
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.integrator import SdcIntegrator
from pintcomm.controller.sdc.iteration import iterate
from pintcomm.controller.sdc.levels import Levels
from pintcomm.controller.sdc.pipeline import Pipeline, Rehearsal, Verdict
from pintcomm.controller.sdc.stopping import Stopping
from sweepers.kernels.backend import Array


class PfasstIntegrator(BlockIntegrator):
    """Each time rank has `batch` steps of a block, which its `row` of levels shares out in order.

    `serial` makes whatever is no part of a block. Its levels may be the first of the row.
    `another` gives levels for one more step. `convergence` words the warning for fixed iterations.
    """

    def __init__(
        self,
        serial: SdcIntegrator,
        row: Sequence[Levels],
        another: Callable[[], Levels],
        ranks: Ranks,
        stopping: Stopping,
        convergence: Convergence,
        tolerance: float | None,
    ) -> None:
        self.serial, self._row, self._another = serial, row, another
        self._stopping, self._convergence, self._tolerance = stopping, convergence, tolerance
        self.levels, self.backend, self.team = serial.levels, serial.backend, serial.team
        self.points, self.error_order = serial.points, serial.error_order
        xp, self._batch = self.backend.xp, ranks.layout.batch
        self.state = serial.state if row[0] is self.levels else xp.zeros_like(serial.state)
        overlaps = ranks.team.size == 1
        self._pipeline = Pipeline(ranks.time, ranks.timeline, xp, self.state, overlaps, self._batch)
        self._for_short_step: Levels | None = None
        self._places: list[tuple[Levels, int]] = []
        """Where each of this rank's steps of the last block lies."""
        self.latest = BlockOutcome(())
        """How the last block went on this rank, whether or not its steps are kept."""

    def warm_up(self, step: Interval, dense: bool) -> None:
        self.serial.warm_up(step, dense)
        brief = self.serial.brief()
        for levels in self._row:
            rehearsal = Rehearsal(self.serial.state, self.backend.xp)
            levels.begin_steps([step] * min(levels.capacity, 2), self.state)
            iterate([levels], rehearsal, brief, with_changes=True)
        self.levels.changes.queue()

    def attempt_block(self, steps: Sequence[Interval]) -> BlockOutcome:
        self.latest = self._attempt(steps)
        return self.latest

    def _attempt(self, steps: Sequence[Interval]) -> BlockOutcome:
        self._pipeline.begin(len(steps))
        own = steps[self._pipeline.first :][: self._batch]
        if not own:
            return BlockOutcome(())
        outcomes = iterate(self._begin(own), self._pipeline, self._stopping, with_changes=True)
        attempts = list(map(self._stopping.attempt, outcomes))
        if self._tolerance:
            self._estimate(attempts, self._tolerance)
        by_iteration = itertools.zip_longest(*(x.changes for x in outcomes), fillvalue=0.0)
        changes = tuple(map(max, by_iteration))
        if self._stopping.iterations is None or outcomes[-1].verdict != Verdict.CONVERGED:
            return BlockOutcome(attempts, changes)
        return BlockOutcome(attempts, changes, warning=self._warning(attempts, changes))

    def _begin(self, steps: Sequence[Interval]) -> list[Levels]:
        """Share out the steps. Those of one array have one length, and a run's last may differ."""
        is_short = self._row[0].capacity > 1 and steps[-1].dt != steps[0].dt
        even, shares = steps[: len(steps) - is_short], []
        for levels in self._row:
            share, even = even[: levels.capacity], even[levels.capacity :]
            shares += [(levels, share)] if share else []
        if is_short:
            self._for_short_step = self._for_short_step or self._another()
            shares.append((self._for_short_step, steps[-1:]))
        for levels, share in shares:
            levels.begin_steps(share, self.state)
        self._places = [(levels, index) for levels, share in shares for index in range(len(share))]
        return [levels for levels, _ in shares]

    def _estimate(self, attempts: list[Attempt], tolerance: float) -> None:
        """Give the attempts their errors, up to the first that failed."""
        for number, (levels, index) in enumerate(self._places):
            if math.isnan(attempts[number].error):
                return
            error = levels.finished(index).error(tolerance)
            attempts[number] = self._stopping.with_estimate(attempts[number], error, tolerance)

    def _warning(self, attempts: Sequence[Attempt], changes: tuple[float, ...]) -> str | None:
        is_kept = all(attempt.error <= 1 for attempt in attempts)
        return self._convergence.outcome(attempts, changes).warning if is_kept else None

    def value_of(self, index: int, theta: float | None) -> Array:
        levels, place = self._places[index]
        if theta is None:
            return levels.finished_end(place)
        return levels.finished(place).value_at(theta)

    def rough_step(self, step: Interval) -> None:
        self._on_state(lambda: self.serial.rough_step(step))

    def residuals_by_member(self, step: Interval) -> np.ndarray:
        self.serial.state[...] = self.state
        return self.serial.residuals_by_member(step)

    def tidy(self) -> None:
        self._on_state(self.serial.tidy)

    def _on_state(self, action: Callable[[], None]) -> None:
        self.serial.state[...] = self.state
        action()
        self.state[...] = self.serial.state

    def counts(self) -> Counts:
        distinct = dict.fromkeys([self.levels, *self._row, self._for_short_step])
        return Counts.total(levels.counts() for levels in distinct if levels)
