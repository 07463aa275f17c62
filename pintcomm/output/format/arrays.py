"""Keeping in a result file the values that its case was given in Python."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pintcomm.errors import InputError
from pintcomm.output.format.files import READ_ERRORS, reading
from pintcomm.settings.arrays import ARRAY, FromArray
from pintcomm.settings.sampling import digest_of

GROUP = "case-arrays"
"""No field can have this name."""


def _places(case: Mapping[str, Any] | None) -> Iterator[tuple[str, Any, Any]]:
    """The key of each such entry in the case's tables, what holds it, and its index there."""
    for table in ("initial", "definitions"):
        entries = (case or {}).get(table, {})
        for name, entry in entries.items():
            places = [(f"{table}.{name}", entries, name)]
            if isinstance(entry, list):
                places = [(f"{table}.{name}.{'xyz'[i]}", entry, i) for i in range(len(entry))]
            for key, holder, index in places:
                if isinstance(holder[index], Mapping) and ARRAY in holder[index]:
                    yield key, holder, index


def has_arrays(case: Mapping[str, Any] | None) -> bool:
    return any(_places(case))


def write_arrays(case: Mapping[str, Any] | None, file: h5py.File) -> None:
    """Write each array over dimension scales of its own, so that netCDF can read the group."""
    for key, holder, index in _places(case):
        if load := FromArray.read(holder[index], key).load:
            values = load()
            if values.dtype.kind == "c" and f"{GROUP}/complex" not in file:
                file[f"{GROUP}/complex"] = values.dtype
            dtype = file[f"{GROUP}/complex"] if values.dtype.kind == "c" else None
            dataset = file.create_dataset(f"{GROUP}/{key}", data=values, dtype=dtype)
            for number, (axis, points) in enumerate(zip(dataset.dims, values.shape, strict=True)):
                scale = file.create_dataset(f"{GROUP}/{key}-{number}", data=np.arange(points))
                scale.make_scale(f"{key}-{number}")
                axis.attach_scale(scale)


def with_arrays(case: Any, file: h5py.File) -> Any:
    """The tables that were read from the file, with its arrays to be read when they are needed."""
    for key, holder, index in _places(case):
        source = FromArray.read(holder[index], key)
        load = _InFile(Path(file.filename), key, source.digest)
        holder[index] = replace(source, load=load).written()
    return case


class _InFile:
    """Reads an array once, from the result or from the side files that continue it."""

    def __init__(self, path: Path, key: str, digest: str) -> None:
        is_side_file = path.name == "header.h5" and path.parent.suffix == ".parts"
        self._paths = [path, *([path.parent.with_suffix("")] if is_side_file else [])]
        self._key, self._digest = key, digest
        self._values: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        for path in self._paths if self._values is None else ():
            with contextlib.suppress(*READ_ERRORS), reading(path) as file:
                values = file[GROUP][self._key][()]
                if digest_of(values) == self._digest:
                    values.flags.writeable = False
                    self._values = values
                    break
        if self._values is None:
            raise InputError(
                f"{self._key}: its values were kept in {self._paths[-1]}, which is damaged, or has "
                "been replaced or removed since it was loaded."
            )
        return self._values
