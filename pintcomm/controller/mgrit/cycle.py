"""The V-cycle of multigrid reduction in time (MGRIT; Falgout et al. 2014), with FAS.

The C-points of a level are the points of the next coarser one. With F the fine steps from one
C-point to the next, and G the coarse step, an iteration on two levels is Parareal:

    u[i + 1]  =  G(u[i]) + F(old[i]) - G(old[i])

FCF relaxation first replaces old[i + 1] by F(old[i]). On more levels, a cycle takes the place of
the serial coarse steps.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.controller.mgrit.level import TimeLevel
from sweepers.kernels.backend import Array, Backend

_TAG = 4


class Cycle:
    """One time rank's part of the iteration. Arrays of values begin with the rank's start.

    Values go between ranks by the blocking calls, which NCCL serves without the host.
    """

    def __init__(
        self, levels: Sequence[TimeLevel], relaxes_twice: bool, comm: Comm, backend: Backend
    ) -> None:
        self._levels, self._comm, self._xp = levels, comm, backend.xp
        self._ratios = [b.stride // a.stride for a, b in pairwise(levels)]
        self._relaxes_twice = relaxes_twice
        self.gain = 1 + relaxes_twice
        """How many more C-points each iteration makes exact, whatever the coarse steps are."""
        self.values: Array = None
        """The iterate, at the finest level's C-points."""
        self._fine_ends: Array = None
        self._coarse_ends: Array | None = None
        self._exact = 0
        """The last of this rank's C-points that is final. It is negative while none is."""
        self._has_successor, self._rank = False, comm.Get_rank()

    def predict(
        self, start: Array, steps: np.ndarray, dt: float, earlier: int, has_successor: bool
    ) -> None:
        """Begin a block, in which `earlier` fine steps come before this rank's own `steps`.

        The coarsest level goes first, and each finer one improves on it by a cycle of its own.
        """
        self._has_successor, self._exact = has_successor, -earlier // self._ratios[0]
        starts = [start[None]]
        for level in self._levels:
            level.begin(steps, dt)
        for level in self._levels[1:]:
            starts.append(_restricted(level, starts[-1]))
        coarse = self._solved(starts[-1], None)
        self._coarse_ends = coarse[1:].copy() if self._remembers else None
        for number in reversed(range(len(self._ratios))):
            transfer = self._levels[number + 1].transfer
            values = coarse
            if transfer is not None:
                values = self._xp.zeros((len(coarse), *starts[number].shape[1:]), start.dtype)
                values[:1] = starts[number]
                transfer.add_interpolated(coarse[1:], values[1:])
            self._pass_on(values)
            coarse = self._cycle(number, values, None) if number else values
        self.values, self._fine_ends = coarse, self._xp.empty_like(coarse[1:])

    def iterate(self) -> None:
        """Put the next iterate in `values`, as a new array."""
        values = self.values = self.values.copy()
        self._relax_finest()
        if self._relaxes_twice:
            values[1:] = self._fine_ends
            self._pass_on(values)
            self._relax_finest()
        self._correct(0, values, self._fine_ends)
        # An unstable coarse step would leave its round-off in points that need no correction.
        final = max(self._exact, 0)
        values[1 : final + 1] = self._fine_ends[:final]
        self._pass_on(values)

    @property
    def _remembers(self) -> bool:
        """Whether G(old) is at hand from the last iteration, as it is in Parareal."""
        return len(self._levels) == 2 and not self._relaxes_twice

    def _relax_finest(self) -> None:
        """Make the fine steps, but for those that have been made from their final start."""
        first = max(self._exact, 0)
        if first < len(self._fine_ends):
            starts = self.values[first:-1]
            self._fine_ends[first:] = self._levels[0].relax(starts, first, self._ratios[0])
        self._exact += 1

    def _cycle(self, number: int, values: Array, forcing: Array | None) -> Array:
        """Improve a coarser level's values at its C-points, and give those at all its points."""
        level, ratio = self._levels[number], self._ratios[number]
        ends = level.relax(values[:-1], 0, ratio, forcing)
        if self._relaxes_twice:
            values[1:] = ends
            self._pass_on(values)
            ends = level.relax(values[:-1], 0, ratio, forcing)
        self._correct(number, values, ends)
        self._pass_on(values)
        everywhere = self._xp.empty((level.count + 1, *values.shape[1:]), values.dtype)
        everywhere[:-1:ratio], everywhere[-1] = values[:-1], values[-1]
        for steps, inner in level.inner_values(values[:-1], ratio, forcing):
            everywhere[1:][steps] = inner
        return everywhere

    def _correct(self, number: int, values: Array, ends: Array) -> None:
        """Set a level's C-points from the `ends` of its runs, and the next level's solution."""
        below = self._levels[number + 1]
        target = _restricted(below, ends)
        if self._coarse_ends is not None:
            forcing = self._xp.subtract(target, self._coarse_ends, out=self._coarse_ends)
            coarse = self._solved(_restricted(below, values[:1]), forcing)
            self._xp.subtract(coarse[1:], forcing, out=self._coarse_ends)
        else:
            old = _restricted(below, values[:-1])
            forcing = target - below.relax(old, 0, 1)
            if below is self._levels[-1]:
                coarse = self._solved(old[:1], forcing)
            else:  # No run starts from the last point, so any value serves there.
                guess = self._xp.concatenate([old[:: self._ratios[number + 1]], target[-1:]])
                coarse = self._cycle(number + 1, guess, forcing)
        if below.transfer is None:
            values[1:] = coarse[1:]
        else:  # What the coarse grid cannot hold comes from the fine steps.
            values[1:] = ends
            below.transfer.add_interpolated(coarse[1:] - target, values[1:])

    def _solved(self, start: Array, forcing: Array | None) -> Array:
        """Make the coarsest steps, one rank after another. Only the first rank's `start` counts."""
        level = self._levels[-1]
        values = self._xp.empty((level.count + 1, *start.shape[1:]), start.dtype)
        values[:1], values[1:] = start, 0 if forcing is None else forcing
        if self._rank:
            self._comm.Recv(values[0], self._rank - 1, _TAG)
        level.solve(values)
        if self._has_successor:
            self._comm.Send(values[-1], self._rank + 1, _TAG)
        return values

    def _pass_on(self, values: Array) -> None:
        """Make each rank's last value the first of the next rank."""
        before, after = self._rank - 1, self._rank + 1
        if self._rank and self._has_successor:
            self._comm.Sendrecv(values[-1], after, _TAG, values[0], before, _TAG)
        elif self._rank:
            self._comm.Recv(values[0], before, _TAG)
        elif self._has_successor:
            self._comm.Send(values[-1], after, _TAG)


def _restricted(level: TimeLevel, finer: Array) -> Array:
    return finer if level.transfer is None else level.transfer.restrict(finer)
