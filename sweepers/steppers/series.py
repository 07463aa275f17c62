"""Several steps in a row as one piece of work, so that a GPU does not wait for the host."""

import numpy as np

from sweepers.kernels.backend import Array, Backend, Work, in_sequence
from sweepers.kernels.tracing import Operand

SERIES_STEPS = 16
MOST_SERIES_VALUES = 1 << 19
"""A step on a larger state takes far longer than the call that starts it."""


class Series:
    """Makes `SERIES_STEPS` steps, with one upload of their times and one replay."""

    def __init__(
        self, backend: Backend, step: Work, state: Array, clock: Array | None, is_forced: bool
    ) -> None:
        """`step` must be replayable. It moves the stack `state` on, and may read `clock`."""
        self._backend, xp = backend, backend.xp
        self._times: Array | None = None
        self._sums = xp.zeros((SERIES_STEPS, *state.shape[1:]), state.dtype) if is_forced else None
        if clock is not None:
            self._times = xp.zeros((SERIES_STEPS, 1, clock.size), clock.dtype)

        def add(u: Operand, sums: Operand) -> None:
            for row in range(state.shape[1]):
                u[0, row] = sums[0, row] = u[0, row] + sums[0, row]

        works: list[Work] = []
        for j in range(SERIES_STEPS):
            if clock is not None and self._times is not None:
                works.append(backend.kernel(_copy, clock.reshape(1, 1, -1), self._times[j : j + 1]))
            works.append(step)
            if self._sums is not None:
                works.append(backend.kernel(add, state, self._sums[j : j + 1]))
        self._work = backend.replayable(in_sequence(works))

    def __call__(self, clocks: np.ndarray, added: Array | None) -> None:
        """Step j sees `clocks[j]`. `added[j]` is added to its end, and is replaced by that sum."""
        if self._sums is not None:
            self._sums[...] = added
        if self._times is not None:
            table = np.ascontiguousarray(clocks, self._times.dtype).reshape(self._times.shape)
            self._backend.upload(self._times, table)
        self._work()
        if added is not None:
            added[...] = self._sums


def _copy(to: Operand, source: Operand) -> None:
    to[0, 0] = source[0, 0]
