"""Joining maps into one, and parting one into pieces that share no data."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Protocol

from sweepers.kernels.arrays import Row, Stack, is_scratch_row, single_row
from sweepers.kernels.ops import Call, Map, Op
from sweepers.kernels.tracing import Operand, Place, Total, Value

_MOST_ROWS, _MOST_STATEMENTS = 64, 1000
"""Neighbours stay apart beyond these, which would leave a GPU's threads short of registers."""


class _Access(Protocol):
    @property
    def reads(self) -> set[Row]: ...

    @property
    def writes(self) -> set[Row]: ...


def is_wanted(row: Row, later: Iterable[_Access]) -> bool:
    """Whether anything reads a row before it is overwritten. Scratch dies with the list."""
    for item in later:
        is_opaque = isinstance(item, Call) and not item.stacks
        if row in item.reads or (is_opaque and not is_scratch_row(row)):
            return True
        if row in item.writes:
            return False
    return not is_scratch_row(row)


def with_neighbours_merged(ops: Sequence[Op]) -> list[Op]:
    """The same work, with one map in place of several that follow each other."""
    result: list[Op] = []
    while ops:
        maps = _leading_maps(ops)
        first, ops = ops[0], ops[max(1, len(maps)) :]
        joined = merged(maps, partial(is_wanted, later=ops)) if maps[1:] else first
        result += [joined] if joined else []
    return result


def _leading_maps(ops: Sequence[Op]) -> list[Map]:
    """Those of the first operations that one small map without totals can stand for."""
    maps: list[Map] = []
    rows, statements = set[Row](), 0
    for op in ops:
        if not isinstance(op, Map) or op.trace.totals:
            break
        rows |= op.reads | op.writes
        statements += op.batch * len(op.trace.statements)
        is_large = len(rows) > _MOST_ROWS or statements > _MOST_STATEMENTS
        if is_large or (maps and op.trace.points != maps[0].trace.points):
            break
        maps.append(op)
    return maps


def merged(maps: Sequence[Map], wants: Callable[[Row], bool]) -> Map | None:
    """One map that does what these do in turn, over stacks of one row each, or None for nothing.

    What one writes and the next reads stays in registers, and is stored only if it is wanted.
    At most one of the maps may have totals, and that no batch.
    """
    turns = [(op, member) for op in maps for member in range(op.batch)]
    stacks: dict[Row, Stack] = {}
    for op, member in turns:
        for place in op.trace.places:
            if (row := op.row(place, member)) not in stacks:
                stacks[row] = single_row(op.stacks[place.operand], *op.index(place, member))

    def formula(*operands: Operand) -> list[Total]:
        operand, totals = dict(zip(stacks, operands, strict=True)), []
        written: dict[Row, Value] = {}

        def read(op: Map, member: int, place: Place) -> Value:
            row = op.row(place, member)
            return written[row] if row in written else operand[row][0, 0]

        for op, member in turns:
            stores, own_totals = op.trace.replay(operands[0].trace, partial(read, op, member))
            written.update({op.row(place, member): value for place, value in stores.items()})
            totals += own_totals
        for row in filter(wants, written):
            operand[row][0, 0] = written[row]
        return totals

    whole = Map(formula, *stacks.values())
    whole.sink = next((op.sink for op in maps if op.trace.totals), whole.sink)
    return part_of(whole, whole.trace.stores) if whole.trace.stores or whole.trace.totals else None


def part_of(op: Map, stores: Collection[Place]) -> Map:
    """A merged map that keeps only these stores, its totals, and what they need."""
    trace = op.trace
    needed = trace.needed_by(stores)
    loads = [place for place, name in trace.loads.items() if {f"{name}r", f"{name}i"} & needed]
    numbers = list(dict.fromkeys(place.operand for place in (*loads, *stores)))
    over_points = [n for n, stack in enumerate(op.stacks) if stack.shape[2] == trace.points]
    if set(numbers).isdisjoint(over_points):  # A sum of what is uniform still counts every point.
        numbers.append(over_points[0])

    def formula(*operands: Operand) -> list[Total]:
        operand = dict(zip(numbers, operands, strict=True))
        values, totals = trace.replay(
            operands[0].trace, lambda place: operand[place.operand][0, 0], stores
        )
        for place, value in values.items():
            operand[place.operand][0, 0] = value
        return totals

    part = Map(formula, *(op.stacks[number] for number in numbers))
    part.sink = op.sink
    return part


def independent_stores(op: Map, ties: Callable[[int], bool]) -> list[list[Place]]:
    """A merged map's stores, in groups that can run side by side.

    Stores stay together if they need one operand that `ties`, or that the map also writes.
    """
    trace = op.trace
    if trace.totals:
        return [list(trace.stores)]
    written = {place.operand for place in trace.stores}
    needs: dict[str, int] = {}  # for each value, the tying operands as bits
    for place, name in trace.loads.items():
        is_tie = place.operand in written or ties(place.operand)
        needs[f"{name}r"] = needs[f"{name}i"] = is_tie << place.operand
    for statement in trace.statements:
        needs[statement.name] = 0
        for argument in statement.arguments:
            needs[statement.name] |= needs.get(argument, 0)
    groups: dict[int, list[Place]] = {}
    for place, value in trace.stores.items():
        bits = 1 << place.operand | needs.get(value.re, 0) | needs.get(value.im, 0)
        places: list[Place] = []
        for other in [other for other in groups if other & bits]:
            bits, places = bits | other, places + groups.pop(other)
        groups[bits] = [*places, place]
    return list(groups.values())
