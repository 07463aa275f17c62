"""Finding the stretches of a list of operations that go to the points and come back."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from sweepers.kernels.arrays import Row, Scratch, Stack, is_plain_by_member, rows_of
from sweepers.kernels.ops import Map, Op, Transform


class Trip(NamedTuple):
    """An inverse transform, maps over the points, and a forward one, of which one may be absent."""

    inverse: Transform | None
    maps: tuple[Map, ...]
    forward: Transform | None
    passing: frozenset[Hashable] = frozenset()
    """The `memory_of` the scratch whose values neither come from outside nor are needed there."""

    @property
    def ops(self) -> list[Op]:
        return [op for op in (self.inverse, *self.maps, self.forward) if op is not None]

    @property
    def transforms(self) -> list[Transform]:
        return [op for op in (self.inverse, self.forward) if op is not None]

    @property
    def point_stacks(self) -> list[Stack]:
        """The inverse transform's result, each map's stacks, and the forward one's source."""
        first = [self.inverse.out] if self.inverse else []
        last = [self.forward.source] if self.forward else []
        return [*first, *(stack for op in self.maps for stack in op.stacks), *last]

    def passes(self, stack: Stack) -> bool:
        return isinstance(stack, Scratch) and memory_of(stack) in self.passing


def memory_of(stack: Scratch) -> Hashable:
    """What the scratch stacks that may overlap have in common."""
    return (id(stack.pool), stack.name, stack.dtype)


def with_trips(
    ops: Sequence[Op], is_ours: Callable[[Op], bool], points: int, members: int = 1
) -> Iterator[Trip | Op]:
    """The operations in order, with our transforms inside trips. `points` counts all members'."""
    position = 0
    while position < len(ops):
        trip = _trip_at(ops, position, is_ours, points, members)
        end = position + (len(trip.ops) if trip else 1)
        yield trip._replace(passing=_passing(trip, ops[end:], points)) if trip else ops[position]
        position = end


def _trip_at(
    ops: Sequence[Op], position: int, is_ours: Callable[[Op], bool], points: int, members: int
) -> Trip | None:
    """Maps keep off the transforms' coefficients, which hold half-done lines while they run."""
    first, inverse, busy = ops[position], None, set[Row]()
    if isinstance(first, Transform) and is_ours(first) and not first.is_forward:
        inverse, busy, position = first, set(rows_of(first.work)), position + 1
    maps: list[Map] = []
    touched = set(rows_of(inverse.out)) if inverse else set()
    for op in ops[position:]:
        if isinstance(op, Transform) and is_ours(op) and op.is_forward and not op.writes & touched:
            return Trip(inverse, tuple(maps), op)
        if not (isinstance(op, Map) and op.trace.points == points):
            break
        is_plain = all(is_plain_by_member(stack, points // members) for stack in op.stacks)
        if (op.reads | op.writes) & busy or not is_plain or members % op.members:
            break
        maps.append(op)
        touched |= op.reads | op.writes
    return Trip(inverse, tuple(maps), None) if inverse else None


def _passing(trip: Trip, later: Sequence[Op], points: int) -> frozenset[Hashable]:
    made = set(rows_of(trip.inverse.out)) if trip.inverse else set()
    outside: set[Row] = set()
    for op in trip.ops[bool(trip.inverse) :]:
        outside |= op.reads - made
        made |= op.writes
    for op in later:  # Scratch dies with the list.
        outside |= op.reads & made
        made -= op.writes
    scratch = [stack for stack in trip.point_stacks if isinstance(stack, Scratch)]
    lasting = [x for x in scratch if x.shape[2] != points or not outside.isdisjoint(rows_of(x))]
    return frozenset(map(memory_of, scratch)) - frozenset(map(memory_of, lasting))
