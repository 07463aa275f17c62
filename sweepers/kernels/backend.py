"""What the sweeps need of a device."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from sweepers.kernels.tracing import Formula

Array = Any
"""A NumPy or a CuPy array."""
Work = Callable[[], None]
"""Work on fixed arrays. On a GPU it returns once queued."""


class Kernel(Protocol):
    """A compiled formula, bound to its arrays."""

    def __call__(self) -> None: ...

    def totals(self) -> np.ndarray:
        """The totals of the last call, in float64. Waits for the device."""


class Backend(Protocol):
    xp: Any
    on_gpu: bool
    threads: int

    def kernel(self, formula: Formula, *arrays: Array, batch: int = 1) -> Kernel:
        """Compile `formula` over C-ordered arrays of shape (blocks, rows, points or 1).

        The first array sets the precision.
        """

    def replayable(self, work: Work) -> Work:
        """The same work, cheaper to repeat. It must not allocate, or wait for the device."""

    def to_host(self, array: Array) -> np.ndarray:
        """May share memory with `array`."""

    def upload(self, destination: Array, source: np.ndarray) -> None:
        """Fill an array from a host array of its shape and dtype, in order with queued work."""

    def mix(self, matrix: np.ndarray, stacked: Array) -> Array:
        """A new array: `matrix` applied along the first axis."""

    def wait(self) -> None:
        """Return when all queued work is done."""


def in_sequence(works: list[Work]) -> Work:
    def run() -> None:
        for work in works:
            work()

    return run
