"""Taking sole charge of a result file, before any slow work."""

import contextlib
import fcntl
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from pintcomm.errors import InputError
from pintcomm.output.parts import Parts
from pintcomm.output.stored import exists

# The ranks of a job that was just killed may take a moment to go.
_PATIENCE_SECONDS = 1.0


@contextlib.contextmanager
def claimed(path: Path, may_exist: bool) -> Iterator[None]:
    """Hold the lock of `path`. The system releases it if the process dies."""
    lock = path.with_name(path.name + ".lock")
    try:
        _check_place(path)
        descriptor = _acquire(lock, path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    try:
        if exists(path) and not may_exist:
            found = path if path.exists() else Parts(path).folder
            raise InputError(
                f"{found} exists already. Continue that run with --resume, replace it with "
                "--overwrite, or name another file with --out"
            )
        yield
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()
        os.close(descriptor)


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise InputError(f"cannot write the result to {path}: it is {kind}")
    folder = Parts(path).folder
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write {path}: its side files need the name {folder}")
    path.parent.mkdir(parents=True, exist_ok=True)


def _acquire(lock: Path, path: Path) -> int:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file, so this lock may be on one that has no name now.
            if os.path.samestat(os.fstat(descriptor), lock.stat()):
                return descriptor
        except (BlockingIOError, PermissionError, FileNotFoundError):
            pass
        except OSError as error:
            warnings.warn(
                f"{path.parent} has no file locks ({error.strerror}), so nothing keeps a second "
                f"run from writing {path.name}",
                stacklevel=1,
            )
            return descriptor
        os.close(descriptor)
        if time.monotonic() > deadline:
            raise InputError(f"another run is writing {path}. Wait for it, or name another file")
        time.sleep(0.05)
