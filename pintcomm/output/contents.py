"""Reading the snapshots, steps and diagnostics of a run, wherever it is kept."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pintcomm.output.format.header import DIAGNOSTICS, WAVENUMBERS, Header, by_vector, vectors_among
from pintcomm.output.format.steps import BLOCKS, StepTable, blocks_in, joined
from pintcomm.output.format.stored import Checkpoint
from pintcomm.records import Summary
from pintcomm.space.regions import Region

if TYPE_CHECKING:
    from pintcomm.settings import Case


class Source(Protocol):
    """Where a result is kept: in memory, or on the disk."""

    @property
    def path(self) -> Path | None: ...
    @property
    def id(self) -> str: ...
    @property
    def header(self) -> Header: ...
    @property
    def status(self) -> str: ...
    @property
    def summary(self) -> Summary | None: ...
    @property
    def t(self) -> np.ndarray: ...
    @property
    def checkpoint(self) -> Checkpoint | None: ...
    def read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray: ...
    def read_checkpoint(self, name: str, region: Region) -> np.ndarray: ...
    def tables(self) -> Iterator[StepTable]: ...
    def timeline(self) -> StepTable: ...


class Contents:
    """What a `Result` holds. Pictures and other forms of it are made from this."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._whole: dict[str, np.ndarray] = {}
        self.t = source.t
        self._vectors = source.header.vectors
        self.members = next(iter(source.header.member_shape), None)
        """How many an ensemble has, or None. They are the second axis of every array."""
        self._component_axis = 1 + bool(self.members)
        self.components = tuple(source.header.fields)
        self.fields = tuple(by_vector(self.components, self._vectors))
        self.summary = source.summary
        self.status = source.status
        self.path = source.path

    def __getitem__(self, key: str | tuple[str, *tuple[int | slice, ...]]) -> np.ndarray:
        name, *index = key if isinstance(key, tuple) else (key,)
        path = self._path_of(name)
        vector, component = self._source.header.place_of(path)
        if component and vector in self._whole:
            self._whole[path] = np.moveaxis(self._whole[vector], self._component_axis, 0)[component]
        if index and path not in self._whole:
            return self._read_part(path, index)
        if path not in self._whole:
            self._whole[path] = self._read(path, range(len(self.t)))
        return self._whole[path][tuple(index)] if index else self._whole[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __repr__(self) -> str:
        span = f" from t = {self.t[0]:g} to {self.t[-1]:g}" if len(self.t) else ""
        fields = ", ".join(self.fields) or "no fields"
        fields += f" for an ensemble of {self.members}" * bool(self.members)
        return f"<Result of {fields}: {len(self.t)} snapshots{span}, {self.status}>"

    @property
    def x(self) -> np.ndarray:
        return self._axis("x")

    @property
    def y(self) -> np.ndarray:
        return self._axis("y")

    @property
    def z(self) -> np.ndarray:
        return self._axis("z")

    @cached_property
    def case(self) -> "Case | None":
        """The case with its defaults resolved; None for a result of `solve`."""
        from pintcomm.settings import Case

        tables = self._source.header.case
        return None if tables is None else Case.from_dict(tables)

    @cached_property
    def steps(self) -> Mapping[str, np.ndarray]:
        """`t`, `dt` and `sweeps` of each step, and `residuals` (steps, sweeps), padded with NaN."""
        return self._columns("steps/")

    @cached_property
    def blocks(self) -> Mapping[str, np.ndarray]:
        """For each block whose steps were iterated together: its last `step`, the time `t` at its
        end, its `iterations`, and its `changes` (blocks, iterations), padded with NaN."""
        columns = blocks_in(self._source.tables())
        return {path.removeprefix(BLOCKS): column for path, column in columns.items()}

    @cached_property
    def diagnostics(self) -> Mapping[str, np.ndarray]:
        """The named values, with their axes.

        A number has a value at each of the times `t`: the start and every step. A whole field, a
        profile, the values on a wall, and a spectrum over the wavenumbers `k`, have one for each
        snapshot. A vector has its components on the next axis, after an ensemble's members, and
        each of them also goes by a name such as "w.x".
        """
        header = self._source.header
        columns = self._columns(DIAGNOSTICS)
        entries: dict[str, np.ndarray | None] = {**columns}
        for vector, components in vectors_among(columns).items():
            entries[vector] = np.stack([columns[name] for name in components], axis=-1)
        for path in (*header.variables, *self._vectors):
            if path.startswith(DIAGNOSTICS):
                entries[path.removeprefix(DIAGNOSTICS)] = None
        if any(variable.is_spectrum for variable in header.variables.values()):
            entries[WAVENUMBERS.removeprefix(DIAGNOSTICS)] = header.wavenumbers
        return _Diagnostics(self, entries)

    @cached_property
    def numbers(self) -> Mapping[str, np.ndarray]:
        """The diagnostics that have a value at every step, with vectors by component."""
        return {name: x for name, x in self._columns(DIAGNOSTICS).items() if name != "t"}

    @cached_property
    def _table(self) -> StepTable:
        return joined(list(self._source.tables()))

    def _columns(self, group: str) -> dict[str, np.ndarray]:
        table = self._table
        return {path.removeprefix(group): table[path] for path in table if path.startswith(group)}

    def _axis(self, name: str) -> np.ndarray:
        if name not in self._source.header.coordinates:
            raise AttributeError(f"the result has no axis {name}")
        return self._source.header.coordinates[name]

    def _path_of(self, name: str) -> str:
        header = self._source.header
        for path in (name, f"{DIAGNOSTICS}{name}"):
            if path in header.variables or path in self._vectors:
                return path
        paths = by_vector(header.variables, self._vectors)
        names = ", ".join(path.removeprefix(DIAGNOSTICS) for path in paths) or "nothing"
        is_chosen = header.case and header.case.get("output", {}).get("fields") is not None
        hint = ". output.fields lists the fields to keep" if is_chosen else ""
        raise KeyError(f"{name!r} is not among the result's snapshots, which hold {names}{hint}")

    def _shape_of(self, path: str) -> tuple[int, ...]:
        if components := self._vectors.get(path):
            shape, before = self._shape_of(components[0]), self._component_axis - 1
            return (*shape[:before], len(components), *shape[before:])
        return self._source.header.variables[path].shape

    def _read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray:
        if path not in self._vectors:
            return self._source.read(path, snapshots, region)
        components, axis = self._vectors[path], self._component_axis
        chosen = components[region[axis - 1]] if len(region) >= axis else components
        region = (*region[: axis - 1], *region[axis:])
        empty = self._source.read(components[0], range(0), region)
        shape = (len(snapshots), *empty.shape[1:axis], len(chosen), *empty.shape[axis:])
        values = np.empty(shape, empty.dtype)
        for out, component in zip(np.moveaxis(values, axis, 0), chosen, strict=True):
            out[...] = self._source.read(component, snapshots, region)
        return values

    def _read_part(self, path: str, index: list[int | slice]) -> np.ndarray:
        shape = (len(self.t), *self._shape_of(path))
        if len(index) > len(shape):
            raise IndexError(f"{len(index)} indices for an array shaped {shape}")
        spans, after = zip(*map(_ascending, index, shape), strict=False)
        region = tuple(slice(span.start, span.stop, span.step) for span in spans[1:])
        return self._read(path, spans[0], region)[after]


def _ascending(index: int | slice, length: int) -> tuple[range, int | slice]:
    """The ascending range to read, and the index that gives what was asked for from it."""
    try:
        chosen = range(length)[index]
    except IndexError:
        raise IndexError(f"index {index} is out of range for an axis of length {length}") from None
    except TypeError:
        raise TypeError(f"only integers and slices read part of a result, not {index!r}") from None
    if isinstance(chosen, int):
        return range(chosen, chosen + 1), 0
    if not chosen:
        return range(0), slice(None)
    return (chosen, slice(None)) if chosen.step > 0 else (chosen[::-1], slice(None, None, -1))


class _Diagnostics(Mapping[str, np.ndarray]):
    """Diagnostics by name. An entry of None stands for snapshots, which are read when asked for.

    A vector is listed once, though its components can be looked up too.
    """

    def __init__(self, result: Contents, entries: dict[str, np.ndarray | None]) -> None:
        self._result, self._entries = result, entries
        self._names = by_vector(entries, vectors_among(entries))

    def __getitem__(self, name: str) -> np.ndarray:
        values = self._entries[name]
        return self._result[DIAGNOSTICS + name] if values is None else values

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<diagnostics: {', '.join(self)}>"
