"""Turning a plan into maps and transforms on given stacks."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pintcomm.equations.noise.white import WhiteDraw
from pintcomm.equations.programs.evaluation import (
    PRECISION_ADVICE,
    Evaluator,
    is_finite_everywhere,
    precision_hint,
    reduce,
)
from pintcomm.equations.programs.factors import Factor, Factors
from pintcomm.equations.programs.plan import MOST_ROWS_AT_ONCE, StagePlan
from pintcomm.equations.programs.stages import (
    Combine,
    Conversion,
    Differentiation,
    Pointwise,
    Reduce,
    Slot,
    Summand,
)
from pintcomm.equations.symbolic.expressions import (
    IDENTITY,
    TIME,
    Expr,
    Function,
    as_number,
    parts_of,
)
from pintcomm.equations.symbolic.multipliers import kept_modes
from pintcomm.equations.symbolic.pointwise import compute
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember, all_values
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Stack, per_member
from sweepers.kernels.backend import Array, Backend
from sweepers.kernels.functions import FUNCTIONS
from sweepers.kernels.ops import Call, Map, Op, Transform
from sweepers.kernels.tracing import BATCH, Operand, Total, Value

_Stacks = Callable[[Slot], Stack]
_ROWS_IN_A_BAND = 4


class _Rows(NamedTuple):
    """A stage's arithmetic: `values(rows, *operands)` gives those rows at one point or mode."""

    values: Callable[..., list[Value]]
    inputs: list[Stack]


class Summing(NamedTuple):
    """Ends a program in totals: `formula(rows, *operands)` gets the last stage's values."""

    formula: Callable[..., list[Total]]
    stacks: tuple[Stack, ...] = ()


def bands(rows: int, backend: Backend) -> list[range]:
    """The rows that each kernel of a stage fills.

    Numba takes seconds for a long kernel, but like bands have one source and are compiled once.
    """
    step = rows if backend.on_gpu or rows <= MOST_ROWS_AT_ONCE else _ROWS_IN_A_BAND
    return [range(first, min(first + step, rows)) for first in range(0, rows, step)]


class Program:
    """A plan on one grid, by default the explicit term's. Making one is collective."""

    def __init__(self, system: System, space: Space, plan: StagePlan | None = None) -> None:
        self._system, self._space = system, space
        self._plan = plan or StagePlan(system)
        self._factors: dict[Summand, Factor] = {}
        drawn = {x: noise for x, noise in system.white_noises.items() if x in self._plan.drawn}
        self._draws = {x: WhiteDraw(noise, space, system.grid) for x, noise in drawn.items()}
        self._coefficients: dict[Expr, Stack] = {x: draw.values for x, draw in self._draws.items()}
        stages, factors = self._plan.stages, Factors(space)
        slopes = (stage for stage in stages if isinstance(stage, Differentiation))
        values = self._plan.values
        self._of_the_state = {values, *(stage.out for stage in slopes if stage.source == values)}
        for stage in stages:
            if isinstance(stage, Combine):
                self._make_factors(stage, factors)
            elif isinstance(stage, Pointwise):
                self._make_coefficients(stage)
        self.is_zero = not stages
        last = stages[-1] if stages else None
        self.has_linear_terms = isinstance(last, Combine) and any(
            summand.source.slot in self._of_the_state for row in last.sums for summand in row
        )

    def _make_factors(self, stage: Combine, factors: Factors) -> None:
        space, fraction = self._space, self._system.kept_fraction
        for summand in (summand for row in stage.sums for summand in row):
            is_dealiased = fraction < 1 and summand.source.slot not in self._of_the_state
            mask = kept_modes(space, summand.parity, fraction) if is_dealiased else True
            is_number = all(
                operator == IDENTITY and not isinstance(size, ByMember)
                for size, operator in summand.multiplier
            )
            if np.ndim(mask) or not is_number:
                self._factors[summand] = factors.of(summand.multiplier, summand.parity, mask)
            else:
                self._check_constants([sum(size for size, _ in summand.multiplier)])

    def _check_constants(self, numbers: list[complex]) -> None:
        largest = max((abs(all_values(number)).max() for number in numbers), default=0)
        if largest > float(np.finfo(self._space.real_dtype).max):
            raise InputError(
                f"equations: the constant {largest:.6g} is too large for single precision. "
                + PRECISION_ADVICE
            )

    def _make_coefficients(self, stage: Pointwise) -> None:
        evaluate = Evaluator(self._system, self._space.one_slice)
        parts = [part for expr in stage.exprs for part in parts_of(expr)]
        # `where` may be there to keep the result from a coefficient that is singular.
        is_guarded = any(isinstance(part, Function) and part.name == "where" for part in parts)
        self._check_constants([as_number(part) for part in parts if part.is_number])
        for leaf in stage.leaves.values():
            if leaf in stage.rows or leaf in self._coefficients:
                continue
            values = evaluate(leaf)
            if not (is_finite_everywhere(values, self._space) or is_guarded):
                hint = precision_hint(values, self._space)
                raise InputError(
                    f"equations: {show(leaf)} is not finite at every grid point.{hint}"
                )
            with np.errstate(over="ignore"):
                self._coefficients[leaf] = self._space.as_operand(values, spectral=False)

    def bind(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        """The operations that evaluate a stack of states. There are none if the term is zero."""
        draws = [op for draw in self._draws.values() for op in draw.ops(times)]
        return draws + self.bind_slots({self._plan.values: values, self._plan.rates: rates}, times)

    def bind_slots(
        self, given: Mapping[Slot, Stack], times: Array, summing: Summing | None = None
    ) -> list[Op]:
        """The plan's operations, with scratch for the slots that are not given.

        With `summing`, the last stage stores nothing, and the last operation has its totals.
        """
        space, batch, bound = self._space, given[self._plan.values].shape[0], dict(given)

        def stacks(slot: Slot) -> Stack:
            if slot not in bound and slot.kind == "uniform":
                shape = (batch, slot.rows, space.members)
                bound[slot] = space.backend.xp.zeros(shape, space.physical_dtype)
            elif slot not in bound:
                is_spectral = slot.kind == "spectral"
                bound[slot] = space.scratch_stack(
                    slot.number, batch, slot.rows, spectral=is_spectral
                )
            return bound[slot]

        ops: list[Op] = []
        for stage in self._plan.stages:
            match stage:
                case Conversion():
                    ops.append(self._transform(stage, stacks))
                case Differentiation(source, derivatives, out):
                    ops.append(space.differentiation(stacks(source), stacks(out), derivatives))
                case Combine() | Pointwise():
                    rows = (
                        self._combine(stage, stacks)
                        if isinstance(stage, Combine)
                        else self._pointwise(stage, stacks, times)
                    )
                    if summing and stage is self._plan.stages[-1]:
                        ops.append(_summed(rows, stage.out.rows, summing, space.members))
                    else:
                        ops += self._stored(rows, stacks(stage.out))
                case Reduce():
                    function = functools.partial(_reduce_rows, stage.names, space)
                    ops.append(Call(function, (stacks(stage.source), stacks(stage.out))))
        return ops

    def _transform(self, stage: Conversion, stacks: _Stacks) -> Transform:
        source, out = stacks(stage.source), stacks(stage.out)
        if stage.source.kind == "physical":
            return Transform(self._space, source, out, stage.parities)
        # The values must survive, and the rates are free until the last stage.
        work = stacks(self._plan.rates) if stage.source == self._plan.values else source
        return Transform(self._space, source, out, stage.parities, work)

    def _combine(self, stage: Combine, stacks: _Stacks) -> _Rows:
        summands = [summand for row in stage.sums for summand in row]
        slots = [summand.source.slot for summand in summands]
        factors = {s: self._factors[s] for s in summands if s in self._factors}
        inputs: dict[Slot | int, Stack] = {slot: stacks(slot) for slot in slots}
        inputs |= {id(stack): stack for factor in factors.values() for stack in factor.stacks}

        def values(rows: range, *operands: Operand) -> list[Value]:
            operand = dict(zip(inputs, operands, strict=True))

            def value(summand: Summand) -> Value:
                source = operand[summand.source.slot][BATCH, summand.source.row]
                if factor := factors.get(summand):
                    return source * factor.combine([operand[id(s)][0, 0] for s in factor.stacks])
                return source * sum(coefficient for coefficient, _ in summand.multiplier)

            return [sum(map(value, stage.sums[row])) for row in rows]  # type: ignore[misc]

        return _Rows(values, list(inputs.values()))

    def _stored(self, rows: _Rows, out: Stack) -> list[Map]:
        def formula(band: range, target: Operand, *operands: Operand) -> None:
            for row, value in zip(band, rows.values(band, *operands), strict=True):
                target[BATCH, row] = value

        return [
            Map(functools.partial(formula, band), out, *rows.inputs, batch=out.shape[0])
            for band in bands(out.shape[1], self._space.backend)
        ]

    def _pointwise(self, stage: Pointwise, stacks: _Stacks, times: Array) -> _Rows:
        scale = self._space.forward_scale if stage.feeds_transform else 1.0

        def source(slot: Slot) -> Stack:
            is_uniform = slot.kind == "uniform"
            return per_member(stacks(slot), self._space.all_points) if is_uniform else stacks(slot)

        inputs = [
            source(stage.rows[leaf].slot) if leaf in stage.rows else self._coefficients[leaf]
            for leaf in stage.leaves.values()
        ]

        def values(rows: range, clock: Operand, *operands: Operand) -> list[Value]:
            now, operand = clock[BATCH, 0], dict(zip(stage.leaves, operands, strict=True))

            def known(part: Expr) -> Value | None:
                if part not in operand:
                    return now if part == TIME else None
                leaf = stage.leaves[part]
                value = operand[part][
                    (BATCH, stage.rows[leaf].row) if leaf in stage.rows else (0, 0)
                ]
                return value if self._system.is_complex(leaf) else value.real

            lift = now.trace.lift
            return [compute(stage.exprs[row], known, FUNCTIONS, lift) * scale for row in rows]

        return _Rows(values, [per_member(times, self._space.all_points), *inputs])


def _summed(rows: _Rows, count: int, summing: Summing, members: int) -> Map:
    def formula(*operands: Operand) -> list[Total]:
        own = len(rows.inputs)
        return summing.formula(rows.values(range(count), *operands[:own]), *operands[own:])

    return Map(formula, *rows.inputs, *summing.stacks, members=members)


def _reduce_rows(names: list[str], space: Space, source: Array, out: Array) -> None:
    for row, name in enumerate(names):
        reduced = space.backend.xp.asarray(reduce(name, source[:, row], space))
        out[:, row] = reduced.reshape(len(out), -1)
