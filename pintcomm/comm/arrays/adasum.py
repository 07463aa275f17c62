"""Adaptive summation by recursive halving.

    adasum(a, b) = (1 - a·b / (2 a·a)) a + (1 - a·b / (2 b·b)) b

is applied along a binary tree of ranks. In each round two partners swap halves of what they hold,
so the work and the traffic shrink as the tree narrows, and an allgather joins the pieces.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pintcomm.comm.arrays.wire import Wire
from pintcomm.device import get_array_module


class _Turn(NamedTuple):
    """One rank's part in one round."""

    partner: int
    keeps: range
    gives: range
    node: int
    """Which of the round's pairs of vectors this rank helps to combine."""


@lru_cache(64)
def _schedule(ranks: int, length: int) -> tuple[list[dict[int, _Turn]], list[range]]:
    """Each round's turns by rank, and the elements that each rank ends with."""
    held = [range(length)] * ranks
    nothing = range(0)
    rounds = []
    surplus = ranks - (1 << (ranks.bit_length() - 1))
    if surplus:
        # Neighbours merge whole vectors, until a power of two of ranks is left.
        merging = {}
        for node in range(surplus):
            merging[2 * node] = _Turn(2 * node + 1, range(length), nothing, node)
            merging[2 * node + 1] = _Turn(2 * node, nothing, range(length), node)
            held[2 * node + 1] = nothing
        rounds.append(merging)
    players = [*range(0, 2 * surplus, 2), *range(2 * surplus, ranks)]
    distance = 1
    while distance < len(players):
        halving = {}
        for seat, rank in enumerate(players):
            middle = len(held[rank]) // 2
            lower, upper = held[rank][:middle], held[rank][middle:]
            held[rank], gives = (upper, lower) if seat & distance else (lower, upper)
            node = seat // (2 * distance)
            halving[rank] = _Turn(players[seat ^ distance], held[rank], gives, node)
        rounds.append(halving)
        distance *= 2
    return rounds, held


def adasum(wire: Wire, values: Any, counts: Sequence[int]) -> None:
    """Reduce `values` in place. It holds one array after another, of the lengths in `counts`."""
    xp = get_array_module(values)
    rounds, held = _schedule(wire.size, values.size)
    stops = np.cumsum(counts).tolist()
    arrays = [range(stop - count, stop) for stop, count in zip(stops, counts, strict=True)]
    idle = _Turn(wire.rank, range(0), range(0), 0)
    for turns in rounds:
        turn = turns.get(wire.rank, idle)
        theirs = xp.empty(len(turn.keeps), values.dtype)
        wire.swap(values[turn.gives.start : turn.gives.stop], theirs, turn.partner)
        mine = values[turn.keeps.start : turn.keeps.stop]
        first, second = (mine, theirs) if wire.rank < turn.partner else (theirs, mine)
        parts = _parts(arrays, turn.keeps)

        nodes = 1 + max(other.node for other in turns.values())
        dots = xp.zeros((nodes, len(arrays), 3), np.float64)
        for index, part in parts:
            a, b = _in_float64(first[part]), _in_float64(second[part])
            for column, (left, right) in enumerate(((a, a), (b, b), (a, b))):
                dots[turn.node, index, column] = (left * right).sum()
        wire.allreduce(dots.reshape(-1), "sum")

        squares, cross = dots[turn.node, :, :2], dots[turn.node, :, 2:]
        weights = 1 - cross / (2 * xp.where(squares == 0, 1.0, squares))
        for index, part in parts:
            a, b = _in_float64(first[part]), _in_float64(second[part])
            mine[part] = weights[index, 0] * a + weights[index, 1] * b
    if rounds:
        wire.complete(values, held)


def _parts(arrays: list[range], kept: range) -> list[tuple[int, slice]]:
    """The arrays that reach into `kept`, and where they lie in it."""
    overlaps = [(max(a.start, kept.start), min(a.stop, kept.stop)) for a in arrays]
    return [
        (index, slice(start - kept.start, stop - kept.start))
        for index, (start, stop) in enumerate(overlaps)
        if start < stop
    ]


def _in_float64(values: Any) -> Any:
    return values.astype(np.float64, copy=False)
