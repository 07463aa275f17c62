"""Work as data: a list of operations, which a back end may fuse before it runs them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sweepers.kernels.arrays import Array, Row, Stack, row_of, rows_of
from sweepers.kernels.tracing import Formula, Place, Trace, distinct

Work = Callable[[], None]
"""Compiled operations on fixed arrays. On a GPU a call returns once they are queued."""
Series = tuple[int, ...]
"""For each axis, which of its series a row is expanded in: between walls, cosines or sines."""


class Kernel(Protocol):
    """A compiled formula, bound to its arrays."""

    def __call__(self) -> None: ...

    def totals(self) -> np.ndarray:
        """The totals of the last call, in float64. Waits for the device."""


class Sink:
    """Where a map's totals are read, whichever kernel the map has become a part of."""

    def __init__(self, count: int, members: int = 1) -> None:
        self.values = np.zeros(count if members == 1 else (members, count))
        """A kernel leaves them here, in the host's memory, by the time that it has finished."""
        self.read: Callable[[], np.ndarray] = self.values.copy


class Map:
    """A formula applied at every point of some stacks. The first stack sets the precision.

    With several `members`, the points fall into so many equal runs, and each has its own totals.
    """

    is_replayable = True

    def __init__(self, formula: Formula, *stacks: Stack, batch: int = 1, members: int = 1) -> None:
        self.trace, self.stacks, self.batch = Trace(formula, stacks), distinct(stacks), batch
        self.members = members if self.trace.totals else 1
        assert self.trace.points % self.members == 0
        self.sink = Sink(len(self.trace.totals), self.members)
        self.kernels: dict[tuple[int, ...], Kernel] = {}
        """By the addresses of its stacks, since scratch moves when its pool grows."""
        self.variants: dict[Hashable, Map] = {}
        """What rules of fusing have made of it, for the next list that holds it."""

    def totals(self) -> np.ndarray:
        """What the formula summed up when it last ran, in any work. Waits for the device.

        Several members have a row each.
        """
        return self.sink.read()

    def index(self, place: Place, member: int) -> tuple[int, int]:
        """The block and row of a place, for one member of the batch."""
        return member if isinstance(place.block, str) else place.block, place.row

    def row(self, place: Place, member: int) -> Row:
        return row_of(self.stacks[place.operand], *self.index(place, member))

    @functools.cached_property
    def reads(self) -> set[Row]:
        return {self.row(place, b) for place in self.trace.loads for b in range(self.batch)}

    @functools.cached_property
    def writes(self) -> set[Row]:
        return {self.row(place, b) for place in self.trace.stores for b in range(self.batch)}


class Transformer(Protocol):
    """Takes stacks between values at the points and coefficients of the modes."""

    is_replayable: bool

    @property
    def inverse_copies(self) -> bool:
        """Whether `inverse` first copies into `work`, which a kernel before it can do cheaply."""

    def fuse(self, ops: Sequence["Op"]) -> list["Op"]:
        """The same work, with any maps that it can take into its own transforms."""

    def forward(self, physical: Array, spectral: Array, series: Sequence[Series]) -> Work: ...

    def inverse(
        self, spectral: Array, work: Array, physical: Array, series: Sequence[Series]
    ) -> Work: ...


@dataclass(frozen=True, eq=False)
class Transform:
    """A stack taken to the modes or, with `work`, to the points.

    `work` is shaped as `source`, may be `source`, and holds nothing of use afterwards.
    """

    transformer: Transformer
    source: Stack
    out: Stack
    series: Sequence[Series]
    work: Stack | None = None

    @property
    def is_forward(self) -> bool:
        return self.work is None

    @property
    def stacks(self) -> tuple[Stack, ...]:
        return (self.source, self.out, *(() if self.work is None else (self.work,)))

    @property
    def is_replayable(self) -> bool:
        return self.transformer.is_replayable

    @property
    def reads(self) -> set[Row]:
        return set(rows_of(self.source))

    @property
    def writes(self) -> set[Row]:
        return {*rows_of(self.out), *(() if self.work is None else rows_of(self.work))}


@dataclass(frozen=True, eq=False)
class Call:
    """Any other work: `function(*stacks)`, which may read and write those stacks.

    One that names no stack may touch any array, so nothing is moved across it. It is replayable
    if it only queues work on the device: it neither allocates, waits nor talks to other ranks.
    """

    function: Callable[..., None]
    stacks: tuple[Stack, ...] = ()
    is_replayable: bool = False

    @property
    def reads(self) -> set[Row]:
        return {row for stack in self.stacks for row in rows_of(stack)}

    writes = reads


Op = Map | Transform | Call
