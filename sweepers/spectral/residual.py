"""Judging a residual from its spectral coefficients, without transforming it.

The sum of the coefficients' moduli bounds the residual at every point. It is compared with the
true maximum of the start value, which costs one transform a step.
"""

import math
import weakref
from collections.abc import Mapping

import numpy as np

from sweepers.accuracy import ROUND_OFF_ULPS
from sweepers.kernels.functions import largest, taxicab
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Total
from sweepers.listed import ListedSweeper
from sweepers.modes.mode import Mode, Vector
from sweepers.problems import Gauge, members_of, shares_modes, slices_of
from sweepers.sweeper import Residual

_SETTLED = 0.01
"""A start value that moved, but left a smaller residual than this, has kept its size."""


def residual_totals(mode: Mode, defects: Mapping[int, Vector]) -> list[Total]:
    """Per field, each node's sum and the largest coefficient; last, the two round-off measures."""
    totals = []
    updates, terms = [], []
    stiffness = [0 * mode.dt] * len(mode.u[0].entries)
    for (field, _), entry in mode.L.entries.items():
        stiffness[field] += taxicab(mode.dt * entry)
    for field, stiff in enumerate(stiffness):
        sizes = [taxicab(defect.entries[field]) for defect in defects.values()]
        peak = largest(*(taxicab(mode.u[m].entries[field]) for m in defects))
        totals += [*(Total("sum", size) for size in sizes), Total("max", peak)]
        updates.append(largest(*sizes) / (1 + stiff))
        terms.append(peak + mode.dt * taxicab(mode.N[max(defects)].entries[field]))
    return [*totals, Total("max", largest(*updates)), Total("max", largest(*terms))]


class ResidualMeter:
    """Turns the totals into a `Residual`, and remembers the sizes of the start value."""

    def __init__(self, sweeper: ListedSweeper, mode_weight: float) -> None:
        self._team = sweeper.team
        # Where ranks across nodes hold the same modes, the sums count each mode that often.
        self._weight = mode_weight / (1 if shares_modes(sweeper.problem) else self._team.node_ranks)
        self._round_off = ROUND_OFF_ULPS * sweeper.epsilon
        self._smallest_size = sweeper.smallest_size
        self._sizes: np.ndarray | None = None
        self.start_has_moved = False

    @property
    def wants_sizes(self) -> bool:
        """Whether the start value's gauge must be queued for the next reading."""
        return self._sizes is None

    def forget_sizes(self) -> None:
        self._sizes = None

    def read(self, residual_map: Map, start_gauge: Gauge) -> Residual:
        """Judge the totals that are queued. This is a sweep's one wait for the device."""
        totals = residual_map.totals()
        if self._sizes is None:
            self._sizes, self.start_has_moved = start_gauge.totals(), False
        residual = self.judge(totals, self._sizes)
        if math.isnan(residual.relative) or (self.start_has_moved and residual.relative > _SETTLED):
            self.forget_sizes()
        return residual

    def by_slice(self, last: Residual) -> list[Residual]:
        """Each slice's part in the residual that was judged `last`."""
        return [last]

    def judge(self, totals: np.ndarray, start_sizes: np.ndarray) -> Residual:
        """Give the residual that goes with this rank's totals. Collective over the team."""
        fields = len(start_sizes)
        sums = maxima = totals.tolist() + start_sizes.tolist()
        if self._team.size > 1:
            by_rank = self._team.gather(np.array(sums))
            sums, maxima = by_rank.sum(axis=0).tolist(), by_rank.max(axis=0).tolist()
        if not math.isfinite(sum(sums)):
            return Residual(math.nan, False)
        width = (len(totals) - 2) // fields
        relative = 0.0
        for field, start_size in enumerate(maxima[-fields:]):
            peak_slot = (field + 1) * width - 1
            # No coefficient exceeds the field's maximum, which covers a start from zero.
            size = max(start_size, maxima[peak_slot] / math.sqrt(2), self._smallest_size)
            relative = max(relative, self._weight * max(sums[field * width : peak_slot]) / size)
        update, terms = maxima[-fields - 2 : -fields]
        return Residual(relative, update <= self._round_off * terms)


class _MembersMeter(ResidualMeter):
    """Judges each member by its own sizes, all in one pass, which for one would be slower."""

    def __init__(self, sweeper: ListedSweeper, mode_weight: float) -> None:
        super().__init__(sweeper, mode_weight)
        self._sweeper, self._slices = weakref.proxy(sweeper), slices_of(sweeper.problem)
        self._relative, self._is_round_off = np.zeros(0), np.zeros(0, bool)
        self._has_moved, self._is_stale = np.zeros(self._slices, bool), np.ones(self._slices, bool)

    @property
    def wants_sizes(self) -> bool:
        return bool(self._is_stale.any())

    def forget_sizes(self) -> None:
        self._is_stale.fill(True)

    def read(self, residual_map: Map, start_gauge: Gauge) -> Residual:
        """Each slice renews its sizes when it would alone, and so stops after the same sweep."""
        totals = residual_map.totals()
        self._has_moved |= self.start_has_moved
        self.start_has_moved = False
        if self.wants_sizes:
            sizes = start_gauge.totals()
            renews = self._is_stale.repeat(len(sizes) // self._slices)[:, None]
            self._sizes = np.where(renews, sizes, sizes if self._sizes is None else self._sizes)
            self._has_moved &= ~self._is_stale
        assert self._sizes is not None
        residual = self.judge(totals, self._sizes)
        relative = np.array([own.relative for own in self.by_slice(residual)])
        self._is_stale = np.isnan(relative) | (self._has_moved & (relative > _SETTLED))
        return residual

    def judge(self, totals: np.ndarray, start_sizes: np.ndarray) -> Residual:
        members, fields = start_sizes.shape
        by_rank = self._team.gather(np.concatenate([totals, start_sizes], axis=1))
        with np.errstate(all="ignore"):
            sums, maxima = by_rank.sum(axis=0), by_rank.max(axis=0)
            misses = sums[:, : -fields - 2].reshape(members, fields, -1)[..., :-1].max(axis=2)
            peaks = maxima[:, : -fields - 2].reshape(members, fields, -1)[..., -1] / math.sqrt(2)
            sizes = np.maximum(np.maximum(maxima[:, -fields:], peaks), self._smallest_size)
            relative = (self._weight * misses / sizes).max(axis=1)
            is_finite = np.isfinite(sums.sum(axis=1))
            update, terms = maxima[:, -fields - 2 : -fields].T
            self._is_round_off = is_finite & (update <= self._round_off * terms)
        self._relative = np.where(is_finite, relative, np.nan)
        self._sweeper.member_residuals = np.where(self._is_round_off, 0, self._relative)
        return self._worst(1)[0]

    def by_slice(self, last: Residual) -> list[Residual]:
        return self._worst(self._slices)

    def _worst(self, groups: int) -> list[Residual]:
        """A member that has reached round-off counts only if all of its group have."""
        relative = self._relative.reshape(groups, -1)
        is_done = self._is_round_off.reshape(groups, -1)
        all_are_done = np.asarray(is_done.all(axis=1))
        worst = np.where(is_done & ~all_are_done[:, None], 0, relative).max(axis=1)
        return list(map(Residual, worst.tolist(), all_are_done.tolist()))


def meter_for(sweeper: ListedSweeper, mode_weight: float) -> ResidualMeter:
    kind = ResidualMeter if members_of(sweeper.problem) == 1 else _MembersMeter
    return kind(sweeper, mode_weight)
