"""A system whose states are shares of the modes, so that each rank sweeps only its own."""

import math
from dataclasses import replace

import numpy as np

from pintcomm.equations.problem import DiscreteSystem
from pintcomm.equations.shares.modes import ModeShares
from sweepers.kernels.arrays import Array, Scratch, Stack, in_memory, rows_of
from sweepers.kernels.ops import Call, Op, Transform
from sweepers.modes.symbol import ImplicitBySymbol, Symbol
from sweepers.problems import Gauge
from sweepers.team import even_parts


class SharedSystem(ImplicitBySymbol):
    """Meets `sweepers.problems.Problem`, by the `whole` system. All its work is collective.

    The implicit part is local to a mode, so a sweep with any triangular preconditioner needs no
    other rank. Only the explicit terms need whole states, and those are shared out by node.
    """

    has_mass = reads_times_on_host = False
    restricts_equations = shares_modes = True
    scales = None

    def __init__(self, whole: DiscreteSystem, shares: ModeShares) -> None:
        self.whole, self.shares, self._space = whole, shares, whole.space
        self.backend, self.shape, self.dtype = whole.backend, shares.shape, whole.dtype
        self.members, self.slices, self.step_marks = whole.members, whole.slices, whole.step_marks
        self.has_explicit, self.has_implicit = whole.has_explicit, whole.has_implicit
        self.is_autonomous, self.is_differential = whole.is_autonomous, whole.is_differential
        self.symbol = _own_symbol(whole, shares)
        del whole.symbol  # to free its memory
        self._for_reading: Array | None = None
        self._for_one: tuple[Stack, Stack] | None = None

    @property
    def drivers(self) -> np.ndarray:
        return self.whole.drivers

    # Whole states, between steps.

    def borrow(self, idle: Array) -> None:
        """Hold whole states in a stack of shares that keeps nothing from one step to the next."""
        if self.has_explicit and idle.size >= (size := math.prod(self.whole.shape)):
            self._for_reading = idle.reshape(-1)[:size].reshape(self.whole.shape)

    def blank_state(self) -> Array:
        """Memory for a whole state, valid until the next step or the next call."""
        if self._for_reading is None:
            self._for_reading = in_memory(self._stack("node values"))[0]
        return self._for_reading

    def gathered(self, state: Array) -> Array:
        """The whole of a state, in `blank_state`."""
        self.shares.gather(state, whole := self.blank_state())
        return whole

    def tidy(self, state: Array) -> None:
        self.whole.tidy((whole := self.gathered(state[0]))[None])
        self.shares.keep(whole, state[0])

    # What needs the points.

    def explicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        """Each rank evaluates its own of several states, and all evaluate a single one."""
        shares, count = self.shares, values.shape[0]
        if not self.has_explicit:
            return []
        if count == 1:
            source, out = self._scratch(1, times)
            evaluation = self.whole.explicit(source, out, times)
            return [shares.to_all(values, source), *evaluation, Call(shares.keep, (out, rates))]
        # Large states go in turns of one for each rank, so that a rank holds only one whole.
        turn = shares.ranks if shares.has_long_rows else count
        ops: list[Op] = []
        for first in range(0, count, turn):
            blocks = even_parts(range(first, min(first + turn, count)), shares.ranks)
            own = blocks[shares.rank]
            source, out = self._scratch(len(own) or 1, times)
            ops.append(shares.to_whole(values, source, blocks))
            ops += self.whole.explicit(source, out, times[own.start : own.stop]) if own else []
            ops.append(shares.to_shares(out, rates, blocks))
        return ops

    def _stack(self, name: object, blocks: int = 1) -> Scratch:
        return self._space.scratch_stack(name, blocks, self.shape[0], spectral=True)

    def _scratch(self, blocks: int, times: Array) -> tuple[Stack, Stack]:
        """Stacks for whole values and their terms, in as little new memory as the work allows."""
        source, out = self._stack("node values", blocks), self._stack("node terms", blocks)
        if blocks > 1:
            return in_memory(source), in_memory(out)
        if self._for_one is None:
            ops, usual = self.whole.explicit(source, out, times[:1]), self._stack(0)
            is_used_up = _is_used_up(source, out, ops)
            # Every run has this scratch, for reading its fields.
            if not any(getattr(x, "name", None) == usual.name for op in ops for x in op.stacks):
                out = usual
            self._for_one = (out if is_used_up else source, out)
        return self._for_one

    def gauge(self, state: Stack) -> Gauge:
        gauge = self.whole.gauge(whole := self._stack(0))
        in_place = (replace(x, work=whole) if isinstance(x, Transform) else x for x in gauge.ops)
        gauge.ops = [self.shares.to_all(state, whole), *in_place]
        return gauge


def _is_used_up(values: Scratch, terms: Scratch, ops: list[Op]) -> bool:
    """Whether only a transform reads the values, before anything else needs the terms' memory."""
    of_values, of_terms = set(rows_of(values)), set(rows_of(terms))
    first, *later = (op for op in ops if (op.reads | op.writes) & (of_values | of_terms))
    is_transform = isinstance(first, Transform) and first.source is values and first.work is terms
    return is_transform and not any(op.reads & of_values for op in later)


def _own_symbol(whole: DiscreteSystem, shares: ModeShares) -> Symbol:
    symbol = whole.symbol
    distinct = {id(entry): entry for entry in symbol.entries.values()}
    own = {key: shares.own_part(entry).copy().reshape(1, 1, -1) for key, entry in distinct.items()}
    entries = {place: own[id(entry)] for place, entry in symbol.entries.items()}
    return Symbol(whole.backend, shares.shape[0], entries, symbol.mode_weight, shares.shape[1])
