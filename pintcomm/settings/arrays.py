"""A field's values as Python gives them: an array, a function of the coordinates, or a result.

A case holds its own copy of the values, and is written with their digest in their place.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pintcomm.errors import InputError
from pintcomm.settings.values import known_keys, shown

if TYPE_CHECKING:
    import numpy as np

ARRAY = "array"
"""The key under which a case's tables hold the digest."""


class Box(NamedTuple):
    """The bounds and the boundary of each axis."""

    bounds: tuple[tuple[float, ...], ...]
    boundaries: tuple[str, ...]

    def __str__(self) -> str:
        kinds = self.boundaries if len({*self.boundaries}) > 1 else self.boundaries[:1]
        return f"{' x '.join(kinds)} on {self.bounds}"

    def difference_from(self, ours: "Box") -> str | None:
        """The rest of a sentence about a result in this box, if that is not the case's."""
        ends = zip(sum(self.bounds, ()), sum(ours.bounds, ()), strict=False)
        is_close = all(math.isclose(a, b, rel_tol=1e-12) for a, b in ends)
        if self.boundaries == ours.boundaries and is_close:
            return None
        return f"lies on another domain: {self}, where this case is {ours}."


class Slab(NamedTuple):
    """One rank's part of a field: the axis that is cut, where it starts, and that axis's points."""

    axis: int
    start: float
    points: int


class Leading(NamedTuple):
    """The lengths of the axes that an array has before those of its grid."""

    members: int | None = None
    components: int | None = None
    """One stands for a scalar. It tells an array of members from a vector that is as long."""

    @classmethod
    def of(cls, shape: Sequence[int], axes: int, is_result: bool, may_have_members: bool) -> Self:
        """`axes` is the domain's number. A field of a result comes component by component."""
        lengths = tuple(shape[:-axes])
        # In 1D, that shape is more likely a row of a matrix that was meant as a scalar.
        if lengths == (axes,) and axes > 1 and not is_result:
            return cls(components=axes)
        is_by_member = len(lengths) == 1 or lengths[1:] in ((1,), (axes,))
        return cls(*lengths) if is_by_member and (is_result or may_have_members) else cls()


class Written(dict[str, Any]):
    """An entry in JSON's types, which also carries the values for whoever reads it in Python."""

    source: "FromArray"


@dataclass(frozen=True)
class FromArray:
    """Values that no file of the user's holds. Two are equal if their digests and boxes are."""

    digest: str = ""
    box: Box | None = None
    """The domain of the result that they come from."""
    load: Callable[[], "np.ndarray"] | None = field(default=None, compare=False, repr=False)
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    grid: object = field(default=None, compare=False, repr=False)
    """The grid on which `function` gave the values."""
    moment: tuple[object, float] | None = field(default=None, compare=False, repr=False)
    """What names the snapshot that they were asked of, and the time that they are of."""
    slab: Slab | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, array: Any, key: str, **details: Any) -> Self:
        """Take a copy, in double precision, of an array on any device."""
        from pintcomm.settings.sampling import digest_of, frozen_copy

        values = frozen_copy(array, key)
        return cls(digest_of(values), load=Held(values), **details)

    @classmethod
    def read(cls, entry: Mapping[str, Any], key: str) -> "FromArray":
        """The inverse of `written`. An entry that has been through JSON comes without values."""
        if isinstance(entry, Written):
            return entry.source
        parts = known_keys(entry, key, (ARRAY, "bounds", "boundary"))
        if not (isinstance(parts[ARRAY], str) and parts[ARRAY].startswith("sha256:")):
            raise InputError(f"{key}: give the array by itself, or a file that holds it.")
        if len(parts) == 1:
            return cls(parts[ARRAY])
        try:
            bounds = tuple((float(low), float(high)) for low, high in parts["bounds"])
            return cls(parts[ARRAY], Box(bounds, tuple(parts["boundary"])))
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{key} does not describe a result's field: {shown(entry)}.") from None

    def written(self) -> Written:
        entry = Written({ARRAY: self.digest})
        if self.box:
            entry.update(bounds=list(map(list, self.box.bounds)), boundary=[*self.box.boundaries])
        entry.source = self
        return entry

    def on(self, shape: Sequence[int], box: Box, key: str) -> "FromArray":
        """The same, with a function's values on this grid. It is called once for each grid."""
        if self.function is None or self.grid == (shape, box):
            return self
        from pintcomm.settings.points import points_of
        from pintcomm.settings.sampling import sampled

        axes = [
            points_of(boundary, count, *ends)
            for count, ends, boundary in zip(shape, *box, strict=True)
        ]
        values = sampled(self.function, axes, key)
        return self.of(values, key, function=self.function, grid=(shape, box))

    def of_member(self, member: int, members: int, axes: int) -> "FromArray":
        """One member's values, if there are some for each of so many, in a domain of these axes."""
        if self.function or self.load is None:
            return self
        values = self.load()
        leading = Leading.of(values.shape, axes, is_result=bool(self.box), may_have_members=True)
        if leading.members != members:
            return self
        own = values[member, 0] if leading.components == 1 else values[member]
        return self.of(own, "", box=self.box, moment=self.moment, slab=self.slab)

    def __reduce__(self) -> tuple[Any, ...]:
        """A function may not be one that can be pickled, so only its values travel."""
        return type(self), tuple(vars(replace(self, function=None)).values())

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Held:
    """Gives values that are in memory."""

    values: "np.ndarray"

    def __call__(self) -> "np.ndarray":
        return self.values


def is_array(value: Any) -> bool:
    """Whether it is an array with axes, on any device."""
    return not isinstance(value, type) and getattr(value, "ndim", 0) > 0
