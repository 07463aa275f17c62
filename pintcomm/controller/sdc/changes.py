"""Measuring how much an iteration has changed the end values of steps."""

import math

import numpy as np

from pintcomm.controller.convergence import relative_change
from sweepers.general import GeneralSweeper
from sweepers.kernels.backend import Array
from sweepers.kernels.functions import taxicab
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand, Total
from sweepers.listed import ListedSweeper
from sweepers.problems import Equations, members_of, slices_of
from sweepers.sweeper import Sweeper


class ChangeMeter:
    """Compares a sweeper's end value with the one before. Reading is collective over the team."""

    def __init__(self, sweeper: Sweeper) -> None:
        self._sweeper, backend = sweeper, sweeper.backend
        self._problem: Equations = sweeper.problem  # type: ignore[attr-defined]
        self._before = backend.xp.zeros_like(sweeper.values[:1])
        self._map: Map | None = None
        if isinstance(sweeper, ListedSweeper):
            ends = sweeper.values[-1:] if sweeper.rule.ends_on_node else sweeper.spare
            self._map = Map(self._formula, ends, self._before, members=members_of(self._problem))
            self._compare = backend.compile([self._map])

    def _formula(self, end: Operand, before: Operand) -> list[Total]:
        rows = range(self._problem.shape[0])
        differences = [taxicab(end[0, row] - before[0, row]) for row in rows]
        sizes = [taxicab(end[0, row]) for row in rows]
        for row in rows:
            before[0, row] = end[0, row]
        # The sum keeps a NaN, which a maximum may drop.
        whole = Total("sum", sum(sizes[1:], sizes[0]))
        return [*(Total("max", size) for size in (*differences, *sizes)), whole]

    def reset(self, end: Array) -> None:
        """Take this as the end value from which the next change counts."""
        self._before[0] = end

    def queue(self) -> None:
        """Compare, without waiting for the device if kernels can do it."""
        end, backend = self._sweeper.end_value(), self._sweeper.backend
        if self._map:
            self._compare()
            return
        self._moduli = updates, now = abs(end - self._before[0]), abs(end)
        sizes = now.max(axis=1)
        totals = [updates.max(axis=1), sizes, sizes.sum(keepdims=True)]
        self._totals = backend.to_host(backend.xp.concatenate(totals)).astype(float)
        self.reset(end)

    def read(self, slices: range) -> list[float]:
        """Give the relative change of each of these slices: infinite if a value is not finite."""
        totals = self._map.totals() if self._map else self._totals
        totals = self._sweeper.team.gather(totals).max(axis=0)
        by_slice = totals.reshape(slices_of(self._problem), -1, totals.shape[-1])
        fields, changes = self._problem.shape[0], []
        for own in by_slice[slices.start : slices.stop]:
            change = relative_change(own[:, :fields], own[:, fields:-1], self._problem)
            changes.append(change if np.isfinite(change + own[:, -1]).all() else math.inf)
        if isinstance(self._sweeper, GeneralSweeper) and self._sweeper.problem.scales:
            return [max(changes[0], self._sweeper.change_by_unknown(*self._moduli))]
        return changes
