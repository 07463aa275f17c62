"""Recording a run in side files."""

import errno
import json
import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path

from pintcomm.output.format.files import creating, sync_folder
from pintcomm.output.format.header import Header, arrays_of
from pintcomm.output.format.parts import CHECKPOINTS, SNAPSHOTS, STEPS, Parts, Piece, State
from pintcomm.output.format.steps import BLOCK_STEPS, StepLog
from pintcomm.output.format.stored import FINISHED, UNMERGED, Base, Checkpoint, Stored, find
from pintcomm.output.format.times import is_after, same_time
from pintcomm.output.picture import remove_picture
from pintcomm.output.recording.merge import merge
from pintcomm.records import Fields, Position, Snapshot, Step, Summary
from pintcomm.space.regions import Region

# A snapshot brings the stored steps up to date, but no more often than this.
_STEPS_SECONDS = 1.0
# How long the merge waits for the files of other ranks to show on a network file system.
_PATIENCE_SECONDS = 30.0


def begin_afresh(path: Path, header: Header) -> None:
    """Remove what is at `path`, and make the folder of side files."""
    parts = Parts(path)
    parts.remove()
    path.unlink(missing_ok=True)
    remove_picture(path)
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

    `region` is None on a rank that writes no fields. `kept` is what a resumed run starts with.
    """

    def __init__(
        self,
        path: Path,
        header: Header,
        region: Region | None,
        leader: bool,
        checkpoint_seconds: float,
        kept: Stored | None = None,
    ) -> None:
        self._path, self._parts, self._header = path, Parts(path), header
        self._piece = Piece(range(0)) if region is None else header.piece_of(region)
        self._leader = leader
        self._log = StepLog()
        self._snapshots = len(kept.t) if kept else 0
        self._snapshot_t = float(kept.t[-1]) if kept and len(kept.t) else None
        self._resumed = kept is not None
        self._kept_times = kept.t.tolist() if kept else []
        self._steps_stop = 0
        self._unsealed: int | None = None
        self._checkpoint_steps = kept.checkpoint.position.steps if kept and kept.checkpoint else -1
        self._checkpoint_seconds = checkpoint_seconds
        self._checkpoint_at = self._steps_at = time.monotonic()

    def step(self, step: Step) -> None:
        if self._leader:
            self._log.add(step)
            if len(self._log) >= BLOCK_STEPS:
                self._write_steps()

    def snapshot(self, snapshot: Snapshot) -> None:
        if self._resumed and self._snapshot_t is not None:
            if snapshot.t < self._snapshot_t or same_time(snapshot.t, self._snapshot_t):
                return  # It was finished after the checkpoint, before the run was killed.
            self._resumed = False
        if self._piece.rows:
            state = State(SNAPSHOTS, self._snapshots, snapshot.t, ())
            self._parts.write(self._parts.piece(state, self._piece), arrays_of(snapshot))
        self._snapshots, self._snapshot_t = self._snapshots + 1, snapshot.t
        if time.monotonic() - self._steps_at > _STEPS_SECONDS:
            self._write_steps()

    def due(self) -> bool:
        return self._leader and time.monotonic() - self._checkpoint_at >= self._checkpoint_seconds

    def write(self, position: Position, fields: Fields) -> None:
        self._write_checkpoint(position, self._piece, fields)

    def written(self) -> None:
        if self._leader and self._unsealed is not None:
            self._parts.seal(self._unsealed)
        self._checkpoint_at = time.monotonic()

    @property
    def needs_last_state(self) -> bool:
        """Whether a finished run needs a checkpoint, since its snapshots lack some field."""
        return not self._header.keeps_state

    def finish(self, status: str, position: Position | None, summary: Summary) -> Stored:
        """On the leader, once all ranks have written everything: merge the side files."""
        self._write_steps()
        last, t, note = self._snapshots - 1, self._snapshot_t, None
        has_state = status == FINISHED and self._header.keeps_state
        if has_state and position and t is not None and same_time(position.t, t):
            # The last snapshot is the state. With this note, a merge that fails costs no steps.
            self._write_checkpoint(position, self._header.whole, {}, snapshot=last)
            note = Checkpoint(position, snapshot=last)
        stored = self._wait_for_files()
        stored = replace(stored, checkpoint=note or stored.checkpoint)
        merge(stored, status, summary, self._log.timeline())
        return find(self._path)

    def _wait_for_files(self) -> Stored:
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.01
        while lacking := self._lacking(stored := find(self._path)):
            if time.monotonic() > deadline:
                raise OSError(
                    errno.ENOENT,
                    f"{lacking} was written, but rank 0 does not find it after "
                    f"{_PATIENCE_SECONDS:g} s: it was removed, or the ranks share no folder",
                )
            time.sleep(pause := min(2 * pause, 1.0))
            self._parts.refresh()
        return stored

    def _lacking(self, stored: Stored) -> str | None:
        """The first thing that the run has written and that the listing does not show."""
        if len(stored.t) < self._snapshots:
            return f"snapshot {min(stored.gaps, default=len(stored.t))}"
        if max((block.stop for block in stored.blocks), default=0) < self._steps_stop:
            return "a file of steps"
        if (stored.checkpoint.position.steps if stored.checkpoint else -1) < self._checkpoint_steps:
            return f"the checkpoint of step {self._checkpoint_steps}"
        return None

    def _write_steps(self) -> None:
        if self._log:
            indices, table = self._log.take()
            self._parts.write(self._parts.block(indices), table)
            self._steps_stop = indices.stop
        self._steps_at = time.monotonic()

    def _write_checkpoint(
        self, position: Position, piece: Piece, fields: Fields, **attributes: int
    ) -> None:
        # Steps and snapshots go first, so that a whole checkpoint vouches for all before it.
        self._write_steps()
        if piece.rows and position.steps != self._checkpoint_steps:
            self._parts.sync()
            state = State(CHECKPOINTS, position.steps, position.t, ())
            path = self._parts.piece(state, piece)
            count = self._snapshots - sum(is_after(t, position) for t in self._kept_times)
            self._parts.write(path, fields, **asdict(position), snapshot_count=count, **attributes)
            sync_folder(path.parent)
        if position.steps != self._checkpoint_steps:  # the leader seals it, even with no rows
            self._unsealed = position.steps
        self._checkpoint_steps = position.steps
