"""Exponential time differencing for a diagonal L (Cox and Matthews 2002).

The weights are combinations of φ_k(z) = Σ_n z**n / (n + k)! at z = dt L. A map tabulates them on
the device whenever dt changes, at the cost of one pass over the modes.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Hashable

import numpy as np

from sweepers.kernels.arrays import Stack
from sweepers.kernels.backend import Work
from sweepers.kernels.functions import FUNCTIONS, select
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand, Value
from sweepers.modes.mode import scaled_reciprocal
from sweepers.modes.symbol import ModeTable
from sweepers.problems import Problem
from sweepers.reuse import built_once
from sweepers.steppers.fused import FusedStepper, Stage
from sweepers.team import Team

_SERIES_RADIUS, _SERIES_TERMS = 2.0, 23
"""Inside this radius the closed forms cancel, and so many terms of the series reach round-off."""


def phi_functions(z: Value, highest: int) -> list[Value]:
    """φ_0(z), which is exp(z), up to φ_highest(z), inside a formula."""
    is_small = z.squared_modulus().call("less", _SERIES_RADIUS**2)
    small, inverse = select(is_small, z, 0), scaled_reciprocal(select(is_small, 1, z))
    series = [z.trace.lift(0)]
    for n in reversed(range(1, highest + _SERIES_TERMS)):
        series.append(series[-1] * small + 1 / math.factorial(n))  # by Horner's rule; this is φ_n
    phi = [FUNCTIONS["exp"](z)]
    for k in range(1, highest + 1):
        closed = (phi[-1] - 1 / math.factorial(k - 1)) * inverse
        phi.append(select(is_small, series[-k], closed))
    return phi


class _ExponentialStepper(FusedStepper):
    """A subclass gives its coefficients at one mode, and what each stage does with them."""

    _shares: tuple[float, ...]
    _coefficient_count: int
    _carried: tuple[str, ...]
    """The states that pass from stage to stage, besides the stage's own value."""

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__(problem, team, np.array(self._shares), range(len(self._shares)))
        assert self._symbol.is_diagonal
        self._table = table = ModeTable(
            self._symbol, self.backend, self._coefficient_count, problem.dtype
        )
        maps = [
            self._tabulation(group[0], x)
            for group, x in zip(table.groups, table.stacks, strict=True)
        ]
        self._tabulate: Work = self.backend.compile(maps)

    @abstractmethod
    def _coefficients(self, z: Value, dt: Value) -> list[Value]:
        """The table's entries for z = dt L."""

    @abstractmethod
    def _formula(self, stage: int, at: Stage) -> None:
        """What follows the evaluation of a stage."""

    def _step_size_changed(self) -> None:
        self._tabulate()

    def _tabulation(self, field: int, stack: Stack) -> Map:
        """The map that fills the stack of the table that serves this field."""

        def formula(out: Operand, clock: Operand, *symbol: Operand) -> None:
            dt = clock[0, 0]
            entry = symbol[0][0, 0] if symbol else 0
            for number, value in enumerate(self._coefficients(dt * entry, dt)):
                out[number, 0] = value

        entry = self._symbol.entries.get((field, field))
        return Map(formula, stack, self._clock.dt, *(() if entry is None else (entry,)))

    def _after_evaluation(self, stage: int, is_attempt: bool) -> Map:
        return self._stage(stage, is_attempt and stage == self._evaluated[-1])

    @built_once
    def _stage(self, stage: int, keeps_start: bool) -> Map:
        states: dict[Hashable, Stack] = {x: self._scratch(x) for x in ("stage", *self._carried)}
        states["end"] = self._end if keeps_start else self._start
        return self._map(functools.partial(self._formula, stage), states)


class Etdrk2(_ExponentialStepper):
    """An exponential Euler step, corrected by the change of N along it."""

    _shares, _coefficient_count, _carried = (0.0, 1.0), 3, ("sum",)

    def _coefficients(self, z: Value, dt: Value) -> list[Value]:
        growth, phi_1, phi_2 = phi_functions(z, 2)
        return [growth, dt * phi_1, dt * phi_2]

    def _formula(self, stage: int, at: Stage) -> None:
        if stage == 0:
            at["stage"] = euler = at.table[0] * at["start"] + at.table[1] * at.N
            at["sum"] = euler - at.table[2] * at.N
        else:
            at["end"] = at["sum"] + at.table[2] * at.N


class Etdrk4(_ExponentialStepper):
    """The scheme that becomes the classical Runge-Kutta one where L is zero."""

    _shares, _coefficient_count, _carried = (0.0, 0.5, 0.5, 1.0), 6, ("sum", "carried")
    _GROWTH, _HALF_GROWTH, _HALF_EULER, _FIRST, _MIDDLE, _LAST = range(6)

    def _coefficients(self, z: Value, dt: Value) -> list[Value]:
        growth, phi_1, phi_2, phi_3 = phi_functions(z, 3)
        half_growth, half_phi_1 = phi_functions(z * 0.5, 1)
        weights = (phi_1 - 3 * phi_2 + 4 * phi_3, 2 * phi_2 - 4 * phi_3, 4 * phi_3 - phi_2)
        return [growth, half_growth, dt * 0.5 * half_phi_1, *(dt * weight for weight in weights)]

    def _formula(self, stage: int, at: Stage) -> None:
        table, N = at.table, at.N
        if stage == 3:
            at["end"] = at["sum"] + table[self._LAST] * N
            return
        push = table[self._HALF_EULER] * N
        if stage == 2:
            at["stage"] = at["carried"] + 2 * push
        else:
            at["stage"] = midway = table[self._HALF_GROWTH] * at["start"] + push
        if stage == 0:
            at["carried"] = table[self._HALF_GROWTH] * midway - push
            at["sum"] = table[self._GROWTH] * at["start"] + table[self._FIRST] * N
        else:
            at["sum"] = at["sum"] + table[self._MIDDLE] * N
