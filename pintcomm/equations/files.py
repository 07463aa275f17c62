"""Fields that are given by their values: a `.npy` file, an earlier result, or an array."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from tokenize import TokenError

import numpy as np

from pintcomm.equations.fit import misfit
from pintcomm.equations.npy import truncation_of
from pintcomm.errors import InputError, PintcommError
from pintcomm.language.suggest import nearest
from pintcomm.settings import Case, FromFile, Given
from pintcomm.settings.arrays import Box, FromArray, Leading
from pintcomm.space.axes import COSINES
from pintcomm.space.grid import Grid, Parity
from pintcomm.space.regions import Region

_SLAB_VALUES = 1 << 20
_NOT_AN_ARRAY = (ValueError, TypeError, KeyError, EOFError, SyntaxError, TokenError)
_NEITHER = "is neither a .npy array of numbers nor a case's result."


@dataclass(frozen=True)
class _Values:
    """An array that is read on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Region], np.ndarray]
    stamp: tuple[object, ...]
    is_result: bool = False
    moment: tuple[object, float] | None = None
    """What names the snapshot that they were asked of, and the time that they are of."""
    members: int | None = None
    """If it has values for each of so many members, they are an axis before those of `shape`."""


@dataclass(frozen=True)
class StoredField:
    """`where` is the case's key, and `name` the field to take from a result by default.

    If the file holds a vector, `axis` picks a component. With none, this stands for all of them,
    and can be stamped, hashed and judged, but not read. The case has so many `members`.
    """

    source: Given
    where: str
    name: str
    domain: Grid
    axis: int | None = None
    members: int | None = None

    def holds_vector(self) -> bool:
        """Whether it has a vector of a result, or an array shaped (components, *grid)."""
        from pintcomm.output.starts import components_in

        if "." in self.name:
            return False
        if isinstance(self.source, FromArray):
            return not self.source.box and self._is_vector_shape(self._held(self.source).shape)
        path, field = self.source.file, self.source.field
        if components_in(path, field or self.name, may_differ=field is None):
            return True
        with contextlib.suppress(OSError, *_NOT_AN_ARRAY):  # Reading the values reports these.
            return self._is_vector_shape(np.lib.format.open_memmap(path, mode="r").shape)
        return False

    def _is_vector_shape(self, shape: tuple[int, ...]) -> bool:
        return (self._leading(shape).components or 0) > 1

    def _leading(self, shape: tuple[int, ...], is_result: bool = False) -> Leading:
        may_have_members = self.members is not None or self._chosen_member is not None
        return Leading.of(shape, len(self.domain.axes), is_result, may_have_members)

    @property
    def _chosen_member(self) -> int | None:
        return self.source.member if isinstance(self.source, FromFile) else None

    def differs_among_members(self) -> bool:
        return self._values.members is not None

    @property
    def title(self) -> str:
        """What a message calls the source."""
        if isinstance(self.source, FromFile):
            return str(self.source.file)
        return "the result" if self.source.box else "the array"

    @cached_property
    def _components(self) -> list["StoredField"]:
        is_whole = self.axis is None and self.holds_vector()
        return [replace(self, axis=axis) for axis in range(len(self.domain.axes) * is_whole)]

    def describe(self) -> tuple[Grid, bool]:
        """The grid that the values lie on, and whether they are complex."""
        values = self._values
        if values.dtype.kind not in "biufc":
            raise self._error(f"holds {values.dtype}, not numbers.")
        if len(values.shape) != len(self.domain.shape) or 0 in values.shape:
            axes = len(self.domain.shape)
            is_last = axes > 1 and values.shape[axes:] == (axes,)
            hint = " A vector's components come first: use numpy.moveaxis(u, -1, 0)." * is_last
            raise self._error(f"has shape {values.shape}, but the domain is {axes}D.{hint}")
        return self.domain.resized(values.shape), values.dtype.kind == "c"

    def parity(self, is_coefficient: bool) -> Parity:
        """The series in which to resample the values. A coefficient need not vanish at a wall."""
        is_even = is_coefficient and not self._values.is_result
        return (COSINES,) * len(self.domain.axes) if is_even else self.domain.parity

    def stamp(self) -> tuple[object, ...]:
        """What tells these values from others without reading them, such as the file's age."""
        return tuple(part.stamp() for part in self._components) or self._values.stamp

    def digest(self) -> str:
        """A hash of the values, whatever the file's name, byte order or other contents."""
        if self._components:
            return " ".join(part.digest() for part in self._components)
        shape = self.describe()[0].shape
        digest = hashlib.sha256(repr(shape).encode())
        step = max(1, _SLAB_VALUES // math.prod(shape[1:]))
        starts = range(0, shape[0], step)
        for member, start in itertools.product(range(self._values.members or 1), starts):
            part = self.read((slice(start, start + step),), member)
            digest.update(part.astype(part.dtype.newbyteorder("<"), "C", copy=False).tobytes())
        return f"sha256:{digest.hexdigest()}"

    def warning(self) -> str | None:
        """Why the values may not be meant for the case's grid, or do not survive on it."""
        if self._components:
            if len(self._components) == self.members and self._components[0]._is_ambiguous():
                return (
                    f"{self.where}: {self.title} is taken for a vector that all members share. For "
                    "a scalar for each member, shape it (members, 1, *grid)."
                )
            return next(filter(None, (part.warning() for part in self._components)), None)
        shape = self.describe()[0].shape
        parity = self.parity(is_coefficient=self.where.startswith("definitions."))
        doubt = misfit(self.read, shape, self.domain, self._values.is_result, parity)
        return doubt and f"{self.where}: {self.title} {doubt}"

    def _is_ambiguous(self) -> bool:
        return not (self._values.is_result or self.differs_among_members())

    def read(self, region: Region, member: int = 0) -> np.ndarray:
        values = self._values
        with self._naming_errors():
            found = (
                values.read((_only(member), *region))[0] if values.members else values.read(region)
            )
            part = np.array(found, complex if values.dtype.kind == "c" else float)
        if not np.isfinite(part).all():
            raise self._error("holds values that are not finite.")
        return part

    @cached_property
    def _values(self) -> _Values:
        """Chosen once, since a job that is still running adds snapshots to its result."""
        from pintcomm.output.format.stored import is_result

        if isinstance(source := self.source, FromArray):
            return self._arranged(self._in_memory(source))
        with self._naming_errors():
            read = self._snapshot if is_result(source.file.resolve()) else self._array
            return self._arranged(read(source))

    def _arranged(self, whole: _Values) -> _Values:
        """Take this field's component, and the member that the case picks, if it picks one."""
        members, components = self._leading(whole.shape, whole.is_result)
        component = () if components is None else (self.axis or 0,)
        chosen = None if members is None else self._chosen_member
        if members is not None and chosen is not None and chosen >= members:
            raise self._error(f"has {members} members, so none numbered {chosen}.")
        if chosen is None and members not in (None, self.members):
            pick = "`member`" if isinstance(self.source, FromFile) else "result.member(number)"
            hint = f" Pick one with {pick}." * (whole.is_result or pick == "`member`")
            raise self._error(
                f"has {members} members, but the case has {self.members or 'no [ensemble]'}.{hint}"
            )
        first, free = (() if chosen is None else (chosen,)), int(chosen is None and bool(members))

        def read(region: Region) -> np.ndarray:
            fixed = (*map(_only, first), *region[:free], *map(_only, component))
            kept: tuple[int | slice, ...]
            kept = (*[0] * len(first), *[slice(None)] * free, *[0] * len(component))
            return whole.read((*fixed, *region[free:]))[kept]

        shape = whole.shape[(members is not None) + len(component) :]
        stamp = (*whole.stamp, *first, *component)
        return replace(
            whole, shape=shape, read=read, stamp=stamp, members=members if free else None
        )

    def _held(self, source: FromArray) -> np.ndarray:
        if source.load is None:
            raise self._error(
                "was given in Python, and only its digest is here. Give the values again, or take "
                "the case from a result that holds them, as in pintcomm.load(path).case."
            )
        if source.slab:
            raise self._error(
                "holds only one rank's part of the grid. Start from the file of that run instead."
            )
        return source.load()

    def _in_memory(self, source: FromArray) -> _Values:
        array = self._held(source)
        if source.box:
            self._refuse_other_domain(source.box)
        stamp, is_result = (source.digest,), source.box is not None
        return _Values(array.shape, array.dtype, array.__getitem__, stamp, is_result, source.moment)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except PintcommError as error:
            if str(error).startswith(f"{self.where}: "):
                raise
            raise InputError(f"{self.where}: {error}") from None
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror or error}.") from None
        except _NOT_AN_ARRAY:
            raise self._error(_NEITHER) from None

    def _array(self, source: FromFile) -> _Values:
        path = source.file
        if words := truncation_of(path):
            raise self._error(f"{words} Save or copy it again.")
        array, status = np.lib.format.open_memmap(path, mode="r"), path.stat()
        if source != FromFile(path, member=source.member):
            raise self._error("holds one array, so `field` and `snapshot` have no meaning for it.")
        stamp = (str(path), status.st_ino, status.st_size, status.st_mtime_ns)

        def read(region: Region) -> np.ndarray:
            # Mapped anew each time, since a mapping's pages count as this process's memory.
            return np.lib.format.open_memmap(path, "r")[region]

        return _Values(array.shape, array.dtype, read, stamp)

    def _snapshot(self, source: FromFile) -> _Values:
        from pintcomm.output.format.stored import find
        from pintcomm.output.starts import scalar_fields, values_of

        stored = find(source.file.resolve())
        if stored.header.case is None:
            raise self._error(_NEITHER)
        name, fields = source.field or self.name, scalar_fields(stored)
        if self.axis is not None:
            # If the result has no vector of this name, `holds_vector` has found its only field.
            first = f"{name}.x" if f"{name}.x" in fields else next(iter(stored.header.state))
            name = first.removesuffix("x") + "xyz"[self.axis]
        if f"{name}.x" in fields:
            raise self._error(f'holds {name!r} as a vector. Name a component: field = "{name}.x".')
        if name not in fields:
            if source.field or len(fields) > 1:
                raise self._error(f"has no field {name!r}. Set `field`.{nearest(name, fields)}")
            [name] = fields
        domain = Case.from_dict(stored.header.case).domain
        self._refuse_other_domain(Box(domain.bounds, domain.boundaries))
        count, index = len(stored.t), source.snapshot
        if not -count <= index < count:
            raise self._error(f"has {count} snapshots, so none numbered {index}.")
        if (values := values_of(stored, name, index)) is None:
            raise self._error(
                f"has no {name!r} in snapshot {index}, since its output.fields left that out. "
                "Only the state at its checkpoint, if it has one, can be read, as snapshot -1."
            )
        variable, stamp = values.variable, (stored.id, name, values.t)
        moment = ((stored.path, index), values.t)
        return _Values(variable.shape, np.dtype(variable.dtype), values.read, stamp, True, moment)

    def _refuse_other_domain(self, theirs: Box) -> None:
        if words := theirs.difference_from(Box(self.domain.bounds, self.domain.boundaries)):
            raise self._error(words)

    def _error(self, predicate: str) -> InputError:
        return InputError(f"{self.where}: {self.title} {predicate}")


def _only(index: int) -> slice:
    return slice(index, index + 1)


def refuse_mixed_times(fields: Iterable[StoredField]) -> None:
    """Fields that are asked of one snapshot of one result must be of one time.

    They may not be if a checkpoint stands in for some of them, or if the result is still growing.
    """
    firsts: dict[object, tuple[str, float]] = {}
    for field in fields:
        if moment := field._values.moment:
            snapshot, t = moment
            where, first = firsts.setdefault(snapshot, (field.where, t))
            if not math.isclose(t, first, rel_tol=1e-14):
                raise field._error(
                    f"gives this field at t = {t:g}, but {where} at t = {first:g}: its checkpoint "
                    "stands in for the state that output.fields left out, or it is still being "
                    "written. Give `snapshot` to choose each time on purpose."
                )
