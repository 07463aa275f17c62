"""Recording a run in side files."""

import json
import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path

from pintcomm.output.files import creating, sync_folder
from pintcomm.output.header import Header, arrays_of
from pintcomm.output.merge import merge
from pintcomm.output.parts import CHECKPOINTS, SNAPSHOTS, STEPS, Parts, State
from pintcomm.output.steps import BLOCK_STEPS, StepLog
from pintcomm.output.stored import FINISHED, UNMERGED, Base, Checkpoint, Stored, find
from pintcomm.records import Fields, Position, Snapshot, Step, Summary

# A snapshot brings the stored steps up to date, but no more often than this.
_STEPS_SECONDS = 1.0


def picture_of(path: Path) -> Path:
    return path.with_suffix(".png" if path.suffix != ".png" else ".last.png")


def begin_afresh(path: Path, header: Header) -> None:
    """Remove what is at `path`, and make the folder of side files."""
    parts = Parts(path)
    parts.remove()
    if path.exists():
        path.unlink()
        picture_of(path).unlink(missing_ok=True)
    parts.create()
    _write_header(parts, header, uuid.uuid4().hex, None)


def begin_after(kept: Stored, header: Header) -> None:
    """Leave just `kept` on the disk, ready for more."""
    parts, unmerged = kept.parts, kept.status == UNMERGED
    if not unmerged:
        parts.remove()
    parts.create()
    parts.merged.unlink(missing_ok=True)
    state = kept.checkpoint.state if kept.checkpoint else None
    parts.prune(CHECKPOINTS, [state] if state else [])
    parts.prune(SNAPSHOTS, kept.snapshots)
    parts.prune(STEPS, [], kept.blocks)
    _write_header(parts, header, kept.id if unmerged else uuid.uuid4().hex, kept.base)


def _write_header(parts: Parts, header: Header, id_: str, base: Base | None) -> None:
    with creating(parts.header) as (file, _):
        header.write(file)
        file.attrs.update(id=id_, base=json.dumps(base and asdict(base)))
    parts.sync()
    sync_folder(parts.folder.parent)


class FileRecorder:
    """One rank's share of the writing. The leader, rank 0, also writes the steps and merges.

    `rows` is empty on a rank that writes no fields. `kept` is what a resumed run starts with.
    """

    def __init__(
        self,
        path: Path,
        header: Header,
        rows: range,
        leader: bool,
        checkpoint_seconds: float,
        kept: Stored | None = None,
    ) -> None:
        self._path, self._parts, self._header = path, Parts(path), header
        self._rows, self._leader = rows, leader
        self._log = StepLog()
        self._snapshots = len(kept.t) if kept else 0
        self._snapshot_t = float(kept.t[-1]) if kept and len(kept.t) else None
        self._resumed = kept is not None
        self._checkpoint_steps = kept.checkpoint.position.steps if kept and kept.checkpoint else -1
        self._checkpoint_seconds = checkpoint_seconds
        self._checkpoint_at = self._steps_at = time.monotonic()

    def step(self, step: Step) -> None:
        if self._leader:
            self._log.add(step)
            if len(self._log) == BLOCK_STEPS:
                self._write_steps()

    def snapshot(self, snapshot: Snapshot) -> None:
        if self._resumed and self._snapshot_t is not None:
            if snapshot.t < self._snapshot_t or same_time(snapshot.t, self._snapshot_t):
                return  # It was finished after the checkpoint, before the run was killed.
            self._resumed = False
        if self._rows:
            state = State(SNAPSHOTS, self._snapshots, snapshot.t, ())
            self._parts.write(self._parts.piece(state, self._rows), arrays_of(snapshot))
        self._snapshots, self._snapshot_t = self._snapshots + 1, snapshot.t
        if time.monotonic() - self._steps_at > _STEPS_SECONDS:
            self._write_steps()

    def due(self) -> bool:
        return self._leader and time.monotonic() - self._checkpoint_at >= self._checkpoint_seconds

    def write(self, position: Position, fields: Fields) -> None:
        self._write_checkpoint(position, self._rows, fields)

    def written(self) -> None:
        if self._leader:
            self._parts.prune(CHECKPOINTS, self._parts.states(CHECKPOINTS, self._header.rows)[-1:])
        self._checkpoint_at = time.monotonic()

    def finish(self, status: str, position: Position | None, summary: Summary) -> Stored:
        """On the leader, once all ranks have written everything: merge the side files."""
        self._write_steps()
        stored = find(self._path)
        if status == FINISHED and position and same_time(position.t, stored.t[-1]):
            # The last snapshot is the state. With this note, a merge that fails costs no steps.
            last = len(stored.t) - 1
            self._write_checkpoint(position, self._header.rows, {}, snapshot=last)
            stored = replace(stored, checkpoint=Checkpoint(position, snapshot=last))
        merge(stored, status, summary, self._log.timeline())
        return find(self._path)

    def _write_steps(self) -> None:
        if self._log:
            indices, table = self._log.take()
            self._parts.write(self._parts.block(indices), table)
        self._steps_at = time.monotonic()

    def _write_checkpoint(
        self, position: Position, rows: range, fields: Fields, **attributes: int
    ) -> None:
        # Steps and snapshots go first, so that a whole checkpoint vouches for all before it.
        self._write_steps()
        if rows and position.steps != self._checkpoint_steps:
            self._parts.sync()
            state = State(CHECKPOINTS, position.steps, position.t, ())
            path = self._parts.piece(state, rows)
            self._parts.write(path, fields, **asdict(position), **attributes)
            sync_folder(path.parent)
        self._checkpoint_steps = position.steps


def same_time(a: float, b: float) -> bool:
    return abs(a - b) <= 1e-14 * max(abs(a), abs(b))
