"""How the ranks across space share a user's `u`: their parts are joined along the first axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pintcomm.errors import InputError
from pintcomm.space.regions import Region


@dataclass(frozen=True)
class Sharing:
    """`shapes` are those of all parts, in order, and `index` is that of this rank's."""

    shapes: Sequence[tuple[int, ...]]
    index: int

    def __post_init__(self) -> None:
        if not any(map(math.prod, self.shapes)):
            raise InputError("u0 must be an array of finite numbers, and not empty.")

    @property
    def first_index(self) -> int:
        """Where this rank's part begins, in the flattened whole."""
        return sum(map(math.prod, self.shapes[: self.index]))

    @property
    def rows(self) -> list[int]:
        return [shape[0] if math.prod(shape) else 0 for shape in self.shapes]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole, if the parts can be joined."""
        own = self.shapes[self.index]
        like = own if math.prod(own) else next(filter(math.prod, self.shapes))
        return (sum(self.rows), *like[1:])

    @property
    def region(self) -> Region:
        first = sum(self.rows[: self.index])
        return (slice(first, first + self.rows[self.index]), *[slice(None)] * len(self.shape[1:]))

    @property
    def misfit(self) -> str:
        """Why the parts cannot be joined, if they cannot."""
        (first, like), *others = (item for item in enumerate(self.shapes) if math.prod(item[1]))
        for rank, shape in others:
            if shape[1:] != like[1:]:
                return (
                    f"a file joins the parts of u along the first axis, so their other axes must "
                    f"agree, but u0 has shape {like} on rank {first} of space_comm and {shape} on "
                    f"rank {rank}. Split u along its first axis, or pass flat parts."
                )
        return ""

    def require_joinable(self) -> None:
        if self.misfit:
            raise InputError(f"out cannot be used: {self.misfit}")
