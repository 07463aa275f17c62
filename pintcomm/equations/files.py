"""Fields from files: a `.npy` array, or a snapshot of an earlier result."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import Any

import numpy as np

from pintcomm.errors import InputError
from pintcomm.settings import Case, FromFile
from pintcomm.settings.suggest import nearest
from pintcomm.space.grid import Grid


@dataclass(frozen=True)
class StoredField:
    """`where` is the case's key, and `name` the field to take from a result by default."""

    source: FromFile
    where: str
    name: str
    domain: Grid

    def describe(self) -> tuple[Grid, bool]:
        """The grid that the values lie on, and whether they are complex."""
        with self._opened() as (values, prefix):
            shape = values.shape[len(prefix) :]
            if values.dtype.kind not in "biufc":
                raise self._error(f"holds {values.dtype}, not numbers.")
            if len(shape) != len(self.domain.shape) or 0 in shape:
                raise self._error(
                    f"has shape {shape}, but the domain is {len(self.domain.shape)}D."
                )
            return replace(self.domain, shape=shape), values.dtype.kind == "c"

    def read(self, rows: slice) -> np.ndarray:
        with self._opened() as (values, prefix):
            dtype = complex if values.dtype.kind == "c" else float
            part = np.array(values[(*prefix, rows)], dtype)
        if not np.isfinite(part).all():
            raise self._error("holds values that are not finite.")
        return part

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, tuple[int, ...]]]:
        """An array that is read on demand, and the indices that select the field in it."""
        import h5py

        path = self.source.file
        try:
            if h5py.is_hdf5(path):
                with h5py.File(path, "r", locking=False) as file:
                    yield self._snapshot(file)
            else:
                yield self._array(), ()
        except InputError:
            raise
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror or error}.") from None
        except (ValueError, TypeError, KeyError, EOFError, SyntaxError, TokenError):
            raise self._error("is neither a .npy array of numbers nor a case's result.") from None

    def _array(self) -> np.ndarray:
        values = np.lib.format.open_memmap(self.source.file, mode="r")
        if self.source != FromFile(self.source.file):
            raise self._error("holds one array, so `field` and `snapshot` have no meaning for it.")
        return values

    def _snapshot(self, file: Any) -> tuple[Any, tuple[int]]:
        earlier = Case.from_dict(json.loads(file.attrs["case"]))
        name, fields = self.source.field or self.name, list(earlier.equations)
        if name not in fields:
            if self.source.field or len(fields) > 1:
                raise self._error(f"has no field {name!r}. Set `field`.{nearest(name, fields)}")
            [name] = fields
        theirs, ours = earlier.domain, self.domain
        if (
            theirs.boundary != ours.boundary
            or len(theirs.bounds) != len(ours.bounds)
            or not np.allclose(theirs.bounds, ours.bounds, rtol=1e-12, atol=0)
        ):
            raise self._error(
                f"lies on another domain: {theirs.boundary} on {theirs.bounds}, "
                f"where this case is {ours.boundary} on {ours.bounds}."
            )
        count, index = len(file[name]), self.source.snapshot
        if not -count <= index < count:
            raise self._error(f"has {count} snapshots, so none numbered {index}.")
        return file[name], (index % count,)

    def _error(self, predicate: str) -> InputError:
        return InputError(f"{self.where}: {self.source.file} {predicate}")
