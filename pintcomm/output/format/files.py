"""HDF5 files that appear whole or not at all."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import h5py

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

READ_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError)
"""What h5py raises on a damaged file."""


class GuardedFile(io.FileIO):
    """A file that remembers a failed write and does not tell HDF5.

    After a failed write HDF5 cannot close its file, and may crash when the process ends.
    """

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._remembering():
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._remembering():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

    @contextlib.contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error


@contextlib.contextmanager
def creating(path: Path, draft: Path | None = None) -> Iterator[tuple[h5py.File, GuardedFile]]:
    """Write a draft, and rename it to `path` once it is whole and on the disk."""
    draft = draft or path.with_suffix(".draft")
    try:
        with GuardedFile(draft, "w+") as raw:
            try:
                with h5py.File(raw, "w", track_order=True) as file:
                    yield file, raw
            finally:
                raw.check()
            os.fsync(raw.fileno())
        draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def reading(path: Path) -> h5py.File:
    """Open a file, without HDF5's lock where that fails: no file of ours changes in place."""
    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def sync_folder(folder: Path) -> None:
    """Make the renames in `folder` last through a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
