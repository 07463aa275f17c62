"""A one-step scheme for a problem with a symbol, as one list of operations for each step."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from sweepers.kernels.arrays import Scratch, ScratchPool, Stack
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import Operand, Value
from sweepers.modes.mode import Blocks, ModeMatrix, TableAtMode, Vector
from sweepers.modes.symbol import ModeTable
from sweepers.problems import Problem
from sweepers.reuse import built_once
from sweepers.steppers.listed import ListedStepper
from sweepers.team import Team


@dataclass(frozen=True)
class Stage:
    """What a stage's formula sees of one mode. It reads and writes states by name.

    "start" and "end" are the step's, and may be one array. "stage" is evaluated next.
    Reads give what was there before the map.
    """

    states: Mapping[Hashable, Blocks]
    N: Vector
    """The explicit term that has just been evaluated."""
    dt: Value
    table: TableAtMode
    read_symbol: Callable[[], ModeMatrix]

    @property
    def L(self) -> ModeMatrix:
        """The linear part, which is loaded only by formulas that ask for it."""
        return self.read_symbol()

    def __getitem__(self, name: Hashable) -> Vector:
        return self.states[name][0]

    def __setitem__(self, name: Hashable, value: Vector) -> None:
        self.states[name][0] = value


class FusedStepper(ListedStepper):
    """Evaluations and maps take turns. A subclass gives the maps, with `_map`.

    Only the start is sure to get memory: all else that a step holds is scratch.
    """

    def __init__(self, problem: Problem, team: Team, points: np.ndarray, evaluated: range) -> None:
        super().__init__(problem, team, points, evaluated)
        assert problem.symbol is not None
        self._symbol, self._pool = problem.symbol, ScratchPool(self.backend.xp)
        self._table: ModeTable | None = None

    @abstractmethod
    def _after_evaluation(self, stage: int, is_attempt: bool) -> Map:
        """The map that takes a stage's explicit term, and makes the next stage or the end."""

    def _listed(self, is_attempt: bool) -> list[Op]:
        ops: list[Op] = []
        for stage in self._evaluated:
            if self.problem.has_explicit:
                ops += self._evaluation(min(stage, 1) if self.problem.is_autonomous else stage)
            ops.append(self._after_evaluation(stage, is_attempt))
        return ops

    @built_once
    def _evaluation(self, stage: int) -> list[Op]:
        value = self._scratch("stage") if stage else self._start
        return self.problem.explicit(
            value, self._scratch("N"), self._clock.numbers[1 + stage :][:1]
        )

    @built_once
    def _scratch(self, name: Hashable) -> Scratch:
        return Scratch(self._pool, name, (1, *self.problem.shape), self.problem.dtype)

    def _map(self, formula: Callable[[Stage], None], states: Mapping[Hashable, Stack]) -> Map:
        """The map of a formula that uses the start and these other states."""
        symbol, table, fields = self._symbol, self._table, self.problem.shape[0]
        rates: dict[Hashable, Stack] = (
            {"N": self._scratch("N")} if self.problem.has_explicit else {}
        )
        stacks: dict[Hashable, Stack] = {"start": self._start, **states, **rates}

        def at_mode(*operands: Operand) -> None:
            named = {name: Blocks(x, fields) for name, x in zip(stacks, operands, strict=False)}
            clock, *others = operands[len(stacks) :]
            N = named["N"][0] if rates else Vector([clock.trace.lift(0)] * fields)
            coefficients = table.at_mode(others[len(symbol.stacks) :]) if table else TableAtMode([])
            formula(Stage(named, N, clock[0, 0], coefficients, lambda: symbol.at_mode(others)))

        shared = (self._clock.dt, *symbol.stacks, *(table.for_maps if table else ()))
        return Map(at_mode, *stacks.values(), *shared)
