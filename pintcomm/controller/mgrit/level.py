"""One level of a rank's share of a block: its steps, and relaxation over runs of them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pintcomm.controller.mgrit.propagators import Propagator
from pintcomm.controller.roles import Attempt, Counts
from pintcomm.controller.sdc.levels import Transfer
from sweepers.kernels.backend import Array, Backend


class TimeLevel:
    """Solves u[i + 1] = Φ(u[i]) + forcing[i], where each step Φ spans `stride` of the finest.

    A run is `ratio` steps in a row, and run r begins at step r ratio. Runs are independent, so
    `batched` makes many at once. The block's last may have fewer steps, or a shorter last one.
    """

    def __init__(
        self,
        single: Propagator,
        batched: Propagator,
        stride: int,
        backend: Backend,
        transfer: Transfer | None,
    ) -> None:
        """`transfer` leads to this level from the next finer one, if their grids differ."""
        self.single, self.batched, self.stride = single, batched, stride
        self.transfer, self._xp = transfer, backend.xp
        self.begin(np.empty((3, 0)), 0.0)

    def begin(self, fine_steps: np.ndarray, dt: float) -> None:
        """Lay the steps over the finest, given by their starts, lengths (mostly `dt`) and ends."""
        starts, lengths, ends = fine_steps
        self.times = starts[:: self.stride]
        self.count = self._regular = len(self.times)
        self._dt = self._last_dt = self.stride * dt
        if self.count and (len(starts) % self.stride or lengths[-1] != dt):
            self._regular -= 1
            is_one = len(starts) % self.stride == 1 % self.stride
            self._last_dt = float(lengths[-1] if is_one else ends[-1] - self.times[-1])
        self.attempts: list[Attempt] = [self.single.usual] * self.count
        """How each step went when `relax` last made it."""

    def length(self, step: int) -> float:
        return self._dt if step < self._regular else self._last_dt

    def solve(self, values: Array) -> None:
        """Make all steps in turn from `values[0]`. The rest hold the forcing, and get the ends."""
        self.single.load(values[:1])
        regular, times = self._regular, self.times[:, None]
        self.single.steps(times[:regular], self._dt, values[1 : regular + 1])
        if regular < self.count:
            self.single.steps(times[regular:], self._last_dt, values[regular + 1 :])

    def relax(self, starts: Array, first: int, ratio: int, forcing: Array | None = None) -> Array:
        """Give the ends of the runs from number `first` on, which begin with these values."""
        ends = self._xp.empty_like(starts)
        for propagator, runs, times in self._groups(starts, first, ratio):
            begin = (first + runs.start) * ratio
            if forcing is None:
                regular = min(len(times), self._regular - begin)
                attempts = propagator.steps(times[:regular], self._dt)
                attempts += propagator.steps(times[regular:], self._last_dt)
                for offset, made in enumerate(attempts):
                    if made:
                        self.attempts[begin + offset : begin + times.size : ratio] = made
            else:
                for _ in self._one_by_one(propagator, begin, times, ratio, forcing):
                    pass
            ends[runs] = propagator.values
        return ends

    def inner_values(
        self, starts: Array, ratio: int, forcing: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Make all runs but for their last steps. Give some steps' indices and ends at a time."""
        for propagator, runs, times in self._groups(starts, 0, ratio):
            yield from self._one_by_one(propagator, runs.start * ratio, times[:-1], ratio, forcing)

    def counts(self) -> list[Counts]:
        return [propagator.counts() for propagator in {self.single, self.batched}]

    def _groups(
        self, starts: Array, first: int, ratio: int
    ) -> Iterator[tuple[Propagator, slice, np.ndarray]]:
        """Load some of the starts at a time. Give which they are, and their times (steps, runs)."""
        regular = max(self._regular // ratio - first, 0)
        edges = [*range(0, regular, self.batched.slices), *range(regular, len(starts) + 1)]
        for low, high in pairwise(edges):
            propagator = self.batched if high - low > 1 else self.single
            propagator.load(starts[low:high])
            times = self.times[(first + low) * ratio : (first + high) * ratio]
            yield propagator, slice(low, high), times.reshape(high - low, -1).T

    def _one_by_one(
        self, propagator: Propagator, begin: int, times: np.ndarray, ratio: int, forcing: Array
    ) -> Iterator[tuple[slice, Array]]:
        for step, row in enumerate(times, begin):
            propagator.step(row, self.length(step))
            steps = slice(step, step + (len(row) - 1) * ratio + 1, ratio)
            if forcing is not None:
                propagator.values += forcing[steps]
            yield steps, propagator.values
