"""Making sure that all ranks have the same case, and the same values in the files that it reads."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pintcomm.comm.agreement import World, from_first, require_same, together
from pintcomm.equations.files import StoredField
from pintcomm.errors import InputError
from pintcomm.settings import Case, FromFile
from pintcomm.settings.arrays import FromArray
from pintcomm.settings.case import given_fields
from pintcomm.settings.entries import by_component
from pintcomm.space.grid import Grid

_Found = TypeVar("_Found")


def case_from(given: Case | str | os.PathLike[str]) -> Case:
    if not isinstance(given, Case | str | os.PathLike):
        raise InputError(f"case must be a Case, a path or a built-in name, not {given!r}")
    return given if isinstance(given, Case) else Case.load(given)


def shared_settings(case: Case) -> dict[str, Any]:
    """The tables as the ranks must share them. A rank may have its own threads and copies."""
    tables = case.to_dict()
    del tables["name"], tables["parallel"]["threads"]
    tables["parameters"] = dict(sorted(tables["parameters"].items()))
    for key in case.files():
        table, name, *axis = key.split(".")
        entry = tables[table][name]
        (entry["xyz".index(axis[0])] if axis else entry)["file"] = "a file"
    # It comes first, since other keys come and go with it.
    return {"method.integrator": case.method.integrator, **tables}


def with_whole_arrays(case: Case, world: World) -> Case:
    """Collective: have all arrays in memory, and join the parts of a result that ranks hold."""
    arrays = {key: x for key, x in given_fields(case).items() if isinstance(x, FromArray)}
    # They may lie in the very file that this run replaces.
    together(world, lambda: [x.load() for x in arrays.values() if x.load])
    slabs = {key: x for key, x in arrays.items() if x.slab}
    everyone = world.allgather(slabs)
    wholes = {key: _joined(key, [x[key] for x in everyone if key in x]) for key in slabs}

    def completed(entry: Any, key: str) -> Any:
        parts = [wholes.get(inner, part) for inner, part in by_component(entry, key).items()]
        return parts if isinstance(entry, tuple) else parts[0]

    keys = dict.fromkeys(tuple(key.split(".")[:2]) for key in slabs)
    changes = {f"{t}.{x}": completed(getattr(case, t)[x], f"{t}.{x}") for t, x in keys}
    return case.replace(changes) if changes else case


def _joined(key: str, parts: list[FromArray]) -> FromArray:
    """The whole field, or a part for set-up to refuse if these ranks do not hold all of it."""
    first = parts[0]
    by_start = {
        x.slab.start: x.load() for x in parts if x.slab and x.load and x.moment == first.moment
    }
    assert first.slab
    axis, _, points = first.slab
    values = np.concatenate([by_start[start] for start in sorted(by_start)], axis)
    if values.shape[axis] != points:
        return first
    return FromArray.of(values, key, box=first.box, moment=first.moment)


def _stored_fields(case: Case) -> Iterator[StoredField]:
    grid = Grid.of(case.domain.shape, case.domain.bounds, case.domain.boundary)
    for key, source in given_fields(case).items():
        yield StoredField(source, key, key.partition(".")[2], grid, members=case.members)


class InputFiles:
    """The files that cases read. Each is hashed once, on one of the ranks that share it.

    All methods are collective. A file that cannot be read is left out, for set-up to refuse.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._stamps: dict[StoredField, object] = {}
        self._digests: dict[object, str | None] = {}

    def digests(self, case: Case) -> dict[str, str]:
        """A hash of the values that each key reads, which must be the same on all ranks."""
        files = (field for field in _stored_fields(case) if isinstance(field.source, FromFile))
        found = {field.where: self._digest(field) for field in files}
        return {key: digest for key, digest in found.items() if digest}

    def warnings(self, case: Case) -> list[str]:
        """The doubts about how the files fit the grid."""
        if not (fields := list(_stored_fields(case))):
            return []
        found = from_first(self._world, lambda: [_if_readable(f.warning) for f in fields])
        return [warning for warning in found if warning]

    def refuse_changes(self) -> None:
        """Ranks that read a file while it changes may get different values."""

        def compare() -> None:
            for field, stamp in self._stamps.items():
                if _if_readable(replace(field).stamp) != stamp:
                    raise InputError(
                        f"{field.where}: {field.title} changed while it was being read. Try "
                        "again, and give `snapshot` for a result that is still being written."
                    )

        if self._stamps:
            together(self._world, compare)

    def _digest(self, field: StoredField) -> str | None:
        world = self._world
        self._stamps[field] = own = together(world, lambda: _if_readable(field.stamp))
        stamps = world.allgather(own)
        if None in stamps:
            return None
        if any(stamp not in self._digests for stamp in stamps):
            is_reader = stamps.index(own) == world.Get_rank()
            digest = together(world, lambda: _if_readable(field.digest) if is_reader else None)
            found = world.allgather(digest)
            self._digests.update({stamp: found[stamps.index(stamp)] for stamp in set(stamps)})
        if not all(self._digests[stamp] for stamp in stamps):
            return None
        require_same(world, {f"the content of the file of {field.where}": self._digests[own]})
        return self._digests[own]


def _if_readable(read: Callable[[], _Found]) -> _Found | None:
    with contextlib.suppress(InputError):
        return read()
    return None
