"""The arrays of a spectral step, and the compiling of formulas over them."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from sweepers.kernels.backend import Array, Kernel
from sweepers.kernels.tracing import Operand, Total
from sweepers.problems import SpectralProblem
from sweepers.spectral.mode import Matrix, Mode, Stack


class Workspace:
    """The arrays behind a `Mode`. Kernels are bound to them, so each is changed only in place."""

    def __init__(self, problem: SpectralProblem, values: Array, is_coarse: bool) -> None:
        xp, real = problem.backend.xp, np.finfo(problem.dtype).dtype
        self._problem, self.values = problem, values
        self.rates = xp.zeros_like(values)
        self.correction = xp.zeros_like(values) if is_coarse else None
        self.table = xp.zeros((1, 1, 1), real)
        """A sweeper may put its own here, before the first kernel is made."""
        self.clock = xp.zeros((len(values) + 1, 1, 1), real)
        """dt and then the points' times. Kernels read them here, so that graphs can be replayed."""

    @functools.cached_property
    def spare(self) -> Array:
        """A stack of one state, for results."""
        return self._problem.backend.xp.zeros_like(self.values[:1])

    def stack(self, operand: Operand, only_block: int | None = None) -> Stack:
        return Stack(operand, self._problem.shape[0], only_block)

    def kernel(
        self, formula: Callable[..., Iterable[Total] | None], *extra: Array, is_spread: bool = False
    ) -> Kernel:
        """Compile `formula(mode, *extra)`. With `is_spread`, every point reads as the start."""
        problem, only_block = self._problem, 0 if is_spread else None

        def at_mode(*operands: Operand) -> Iterable[Total] | None:
            values, rates, symbol, clock, table, correction, *others = operands
            mode = Mode(
                u=self.stack(values, only_block),
                N=self.stack(rates, only_block),
                L=Matrix({place: symbol[0, i] for i, place in enumerate(problem.entries)}),
                dt=clock[0, 0],
                table=self.stack(table),
                correction=None if self.correction is None else self.stack(correction),
            )
            return formula(mode, *others)

        correction = self.clock if self.correction is None else self.correction
        arrays = (self.values, self.rates, problem.symbol, self.clock, self.table, correction)
        return problem.backend.kernel(at_mode, *arrays, *extra)
