"""Taking sole charge of a result file, before any slow work.

The lock is a POSIX record lock, which unlike `flock` holds between the hosts of GPFS. It belongs
to the whole process, and goes when any descriptor of its file is closed. So it lies on a file that
nothing else opens, and the runs of one process look at `_held` before they open it.
"""

import contextlib
import fcntl
import os
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from pintcomm.errors import InputError
from pintcomm.output.format.parts import Parts
from pintcomm.output.format.stored import exists

# The ranks of a job that was just killed may take a moment to go.
_PATIENCE_SECONDS = 1.0

_held: dict[int, tuple[int, os.stat_result]] = {}
"""By descriptor: the process that holds it, as a fork inherits no lock, and the lock's file."""
_turn = threading.Lock()


@contextlib.contextmanager
def claimed(path: Path, may_exist: bool, patience: float = 0.0) -> Iterator[None]:
    """Hold the lock of `path`. The system releases it if the process dies.

    Another holder is waited for a moment, and `patience` seconds more.
    """
    lock = path.with_name(path.name + ".lock")
    try:
        _check_place(path)
        descriptor = _acquire(lock, path, patience)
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
        with _turn:
            _, file = _held.pop(descriptor)
            # A lock file is empty, so one with contents is the user's.
            with contextlib.suppress(OSError):
                if os.path.samestat(file, lock.stat()) and not file.st_size:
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


def _acquire(lock: Path, path: Path, patience: float) -> int:
    deadline = time.monotonic() + _PATIENCE_SECONDS + patience
    while True:
        with _turn:
            if (descriptor := _try_to_lock(lock, path)) is not None:
                _held[descriptor] = os.getpid(), os.fstat(descriptor)
                return descriptor
        if time.monotonic() > deadline:
            raise InputError(f"another run is writing {path}. Wait for it, or name another file")
        time.sleep(0.05)


def _try_to_lock(lock: Path, path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        found = lock.stat()
        if any(pid == os.getpid() and os.path.samestat(found, f) for pid, f in _held.values()):
            return None
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    return None
