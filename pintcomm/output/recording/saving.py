"""Writing a result that exists already, in memory or in another file, to a result file.

A result has no communicator. Ranks that save the same one meet in a folder beside the file: each
in turn adds its part, and the one that completes it merges the parts.
"""

import contextlib
import math
import os
import shutil
import time
import zlib
from dataclasses import asdict, replace
from pathlib import Path

from pintcomm.errors import InputError, PintcommError
from pintcomm.output.contents import Source
from pintcomm.output.format.header import DIAGNOSTICS
from pintcomm.output.format.parts import CHECKPOINTS, SNAPSHOTS, Parts, State
from pintcomm.output.format.stored import Stored, exists, find
from pintcomm.output.one_member import OneMember
from pintcomm.output.picture import remove_picture
from pintcomm.output.recording.claim import claimed
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.output.recording.merge import merge
from pintcomm.output.recording.writer import begin_afresh

_SLOWEST_BYTES_A_SECOND = 1e7
_PATIENCE_SECONDS = 30.0


def save(source: Stored | MemoryRecorder | OneMember, path: Path, overwrite: bool) -> None:
    """Write the file whole, or leave what is there."""
    if source.summary is None:
        raise InputError(
            f"cannot save {source.path}, whose run was killed or has not ended. Let it end, or "
            "resume it, first."
        )
    if isinstance(source, MemoryRecorder) and source.misfit:
        raise InputError(f"cannot save {path}: {source.misfit}")
    ranks = source.summary.ranks
    patience = (ranks > 1) * (_PATIENCE_SECONDS + ranks * _seconds_to_write(source))
    # Ranks that save under other names must not meet.
    draft = path.with_name(f".{source.id}-{zlib.crc32(os.fsencode(path.name)):x}.draft")
    draft /= "result.h5"
    try:
        with claimed(path, may_exist=True, patience=patience):
            if _holds(path, source) and (ranks > 1 or path == source.path):
                return
            if exists(path) and not overwrite:
                found = path if path.exists() else Parts(path).folder
                raise InputError(f"{found} exists already. Pass overwrite=True, or another name.")
            if _add_to_draft(source, draft):
                Parts(path).remove()
                remove_picture(path)
                draft.replace(path)
                shutil.rmtree(draft.parent)
                return
        _wait_for_other_parts(source, path, draft, patience)
    except BaseException as error:
        shutil.rmtree(draft.parent, ignore_errors=True)
        if isinstance(error, OSError):
            raise PintcommError(f"cannot write {path}: {error.strerror or error}") from error
        raise


def _seconds_to_write(source: Source) -> float:
    values = len(source.t) * sum(math.prod(x.shape) for x in source.header.variables.values())
    return 16 * values / _SLOWEST_BYTES_A_SECOND


def _holds(path: Path, source: Source) -> bool:
    with contextlib.suppress(InputError):
        return find(path).id == source.id
    return False


def _wait_for_other_parts(source: Source, path: Path, draft: Path, patience: float) -> None:
    deadline = time.monotonic() + patience
    while draft.parent.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    if not _holds(path, source):
        raise InputError(
            f"cannot save {path}: this rank holds only its own part of the result, and the other "
            "ranks did not add theirs. Call save on every rank, with one path in a shared folder."
        )


def _add_to_draft(source: Stored | MemoryRecorder | OneMember, draft: Path) -> bool:
    """Write what this rank has, and say whether that has made the draft a whole result."""
    draft.parent.mkdir(exist_ok=True)
    if isinstance(source, Stored):
        with source.merged():
            shutil.copyfile(source.path, draft)
        return True
    if not Parts(draft).exist():
        begin_afresh(draft, source.whole)
        _write_steps(source, Parts(draft))
    _write_states(source, Parts(draft))
    stored = find(draft)
    if is_whole := len(stored.t) == len(source.t):
        assert source.summary
        stored = replace(stored, id=source.id, checkpoint=stored.checkpoint or source.checkpoint)
        merge(stored, source.status, source.summary, source.timeline())
    return is_whole


def _write_steps(source: Source, parts: Parts) -> None:
    first = 0
    for table in source.tables():
        indices = range(first, first := first + len(table[DIAGNOSTICS + "t"]))
        parts.write(parts.block(indices), table)


def _write_states(source: MemoryRecorder | OneMember, parts: Parts) -> None:
    header, checkpoint = source.whole, source.checkpoint
    own = header.piece_of((*map(slice, header.member_shape), *source.region))
    if not own.rows:
        return
    for index, t in enumerate(source.t.tolist()):
        arrays = {name: source.read(name, range(index, index + 1))[0] for name in header.variables}
        parts.write(parts.piece(State(SNAPSHOTS, index, t, ()), own), arrays)
    if checkpoint and checkpoint.snapshot is None:
        position = checkpoint.position
        piece = parts.piece(State(CHECKPOINTS, position.steps, position.t, ()), own)
        state = {name: source.read_checkpoint(name, ()) for name in header.state}
        parts.write(piece, state, **asdict(position))
