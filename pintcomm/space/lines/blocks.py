"""How a block of GPU threads shares some lines of a grid."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from pintcomm.space.lines.geometry import Geometry, Kind, Line

LARGEST_RADIX = 16
"""A thread holds at most this many values: more would leave too few threads on a processor."""
_THREADS_PER_PROCESSOR = {16: 512, 8: 768}
"""How many threads have enough registers on one processor, by the bytes of a complex value."""
_MOST_THREADS = 512
_ENOUGH_THREADS = 128
_THREADS_FOR_FEW_LINES = {256: 256, 512: 128}
"""On one axis, a block's threads for up to so many lines. A large GPU runs them all at once."""
_FOR_TOTALS = 4096
"""Bytes of shared memory that are left for joining totals."""


class ThreadBlock(NamedTuple):
    line: Line
    radices: tuple[int, ...]
    """The radix of each stage, in the order of the transform from modes to points."""
    team: int
    """The threads that share a line."""
    lanes: int
    """The neighbouring lines of a field that the block takes."""
    groups: int
    """The fields that it transforms at one time."""
    lanes_fastest: bool
    pitch: int
    shared_bytes: int
    resident: int
    """How many such blocks a processor should have registers for."""
    helpers: int = 0
    """Further threads, which share only the formula's points."""

    @property
    def threads(self) -> int:
        return -(-(self.team * self.lanes * self.groups + self.helpers) // 32) * 32

    @property
    def values(self) -> int:
        """That a thread holds."""
        return max(_held(self.line.length, self.radices, self.team))


def _factorisations(length: int, largest: int) -> Iterator[tuple[int, ...]]:
    if length == 1:
        yield ()
    for radix in range(min(largest, length), 1, -1):
        if length % radix == 0:
            yield from ((radix, *rest) for rest in _factorisations(length // radix, radix))


def _held(length: int, radices: tuple[int, ...], team: int) -> list[int]:
    return [-(-length // (radix * team)) * radix for radix in radices]


@functools.cache
def stages(length: int) -> tuple[tuple[int, ...], int] | None:
    """The radices of a transform and the threads that share it, if its prime factors are small."""

    def cost(choice: tuple[tuple[int, ...], int]) -> tuple[float, int, int]:
        radices, team = choice
        with_idle_threads = team * sum(_held(length, radices, team))
        straddles_warps = team & (team - 1) != 0
        exchanges = len(radices) - 1 + straddles_warps / 4
        return with_idle_threads + 2 * length * exchanges, team, -min(radices)

    choices = [
        (radices, team)
        for radices in _factorisations(length, LARGEST_RADIX)
        for team in {length // radix for radix in (*radices, *range(2, LARGEST_RADIX + 1))} - {0}
        if radices and max(_held(length, radices, team)) <= LARGEST_RADIX
    ]
    return min(choices, key=cost, default=None)


def _threads_on_an_idle_gpu(geometry: Geometry) -> int:
    """How many threads should share a line's formula, or 0 if the lines fill a GPU by themselves.

    With few lines, a pass lasts as long as one thread needs for its points.
    """
    fitting = (n for most, n in _THREADS_FOR_FEW_LINES.items() if geometry.members <= most)
    return next(fitting, 0) if len(geometry.shape) == 1 else 0


def block_for(geometry: Geometry, kind: Kind, fields: int, shared_limit: int) -> ThreadBlock | None:
    """The block that holds a line of so many fields at once, if a processor's memory allows it."""
    line, size = geometry.line(kind), geometry.dtype.itemsize
    if (found := stages(line.length)) is None:
        return None
    radices, team = found
    gaps = [line.length // radix for radix in (radices[0], radices[-1]) if radix % 2 == 0]
    pitch = line.length + max(gaps, default=0)
    lane_bytes, limit = fields * pitch * size, shared_limit - _FOR_TOTALS
    if lane_bytes > limit or team > _MOST_THREADS:
        return None
    # A line's Chebyshev modes lie far apart, so the groups must leave room for several lanes.
    is_chebyshev = kind == "column" and geometry.is_chebyshev
    least_bytes = 64 if is_chebyshev else 32
    for_groups = _MOST_THREADS * size // least_bytes if is_chebyshev else _MOST_THREADS
    rounds = -(-fields // max(1, for_groups // team))
    groups = -(-fields // rounds)
    # Across memory, the lanes must fill its sectors. Along it, they only make up a block.
    lanes_fastest = is_chebyshev or (kind != "column" and geometry.chunk > 1)
    wanted = min(geometry.chunk, (128 if kind == "middle" else 64) // size) if lanes_fastest else 1
    lanes, spread = 1, _threads_on_an_idle_gpu(geometry)
    while 2 * lanes * groups * team <= _MOST_THREADS and 2 * lanes * lane_bytes <= limit:
        is_needed = lanes_fastest and lanes * size < least_bytes
        is_cheap = 2 * lanes * lane_bytes <= limit // 3 and 2 * lanes <= geometry.count(kind)
        is_wanted = lanes < wanted or lanes * groups * team < _ENOUGH_THREADS
        if spread or not (is_needed or (is_cheap and is_wanted)):
            break
        lanes *= 2
    # The many fields of a 3D flow go in two rounds, so that one block loads while another computes.
    is_alone = 2 * lanes * groups * team > _THREADS_PER_PROCESSOR[size]
    if geometry.is_chebyshev and len(geometry.shape) == 3 and is_alone:
        groups = -(-groups // 2)
    helpers = max(0, min(line.length, spread) - groups * team)
    block = ThreadBlock(
        line, radices, team, lanes, groups, lanes_fastest, pitch, lanes * lane_bytes, 1, helpers
    )
    by_registers = _THREADS_PER_PROCESSOR[size] // block.threads
    return block._replace(resident=max(1, min(by_registers, limit // block.shared_bytes)))
