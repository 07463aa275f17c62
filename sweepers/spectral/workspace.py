"""The arrays of a spectral step, and the maps of formulas over them."""

import functools
from collections.abc import Callable, Iterable

from sweepers.kernels.backend import Array
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand, Total
from sweepers.modes.mode import Blocks, Mode, TableAtMode
from sweepers.modes.symbol import ModeTable
from sweepers.problems import Clock, Problem, members_of


class Workspace:
    """The arrays behind a `Mode`. Kernels are bound to them, so each is changed only in place."""

    def __init__(self, problem: Problem, values: Array, is_coarse: bool) -> None:
        assert problem.symbol is not None
        xp = problem.backend.xp
        self.problem, self.symbol, self.values = problem, problem.symbol, values
        self.rates = xp.zeros_like(values)
        self.correction = xp.zeros_like(values) if is_coarse else None
        self.table: ModeTable | None = None
        """A sweeper may put its own here, before the first map is made."""
        self.clock = Clock(problem, len(values) + 1)
        """It holds dt and then the points' times."""

    @functools.cached_property
    def spare(self) -> Array:
        """A stack of one state, for results."""
        return self.problem.backend.xp.zeros_like(self.values[:1])

    def blocks(self, operand: Operand, only_block: int | None = None) -> Blocks:
        return Blocks(operand, self.problem.shape[0], only_block)

    def map(
        self, formula: Callable[..., Iterable[Total] | None], *extra: Array, is_spread: bool = False
    ) -> Map:
        """The map of `formula(mode, *extra)`. With `is_spread`, all points read as the start."""
        symbol, table, only_block = self.symbol, self.table, 0 if is_spread else None

        def at_mode(*operands: Operand) -> Iterable[Total] | None:
            values, rates, clock, correction, *others = operands
            tables_from, extra_from = len(symbol.stacks), len(others) - len(extra)
            mode = Mode(
                u=self.blocks(values, only_block),
                N=self.blocks(rates, only_block),
                L=symbol.at_mode(others),
                dt=clock[0, 0],
                table=table.at_mode(others[tables_from:extra_from]) if table else TableAtMode([]),
                correction=None if self.correction is None else self.blocks(correction),
            )
            return formula(mode, *others[extra_from:])

        correction = self.clock.dt if self.correction is None else self.correction
        arrays = (self.values, self.rates, self.clock.dt, correction, *symbol.stacks)
        tables = table.for_maps if table else ()
        return Map(at_mode, *arrays, *tables, *extra, members=members_of(self.problem))
