"""A run as it lies on the disk: a merged result, side files, or side files that continue one."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

from pintcomm.errors import InputError, PintcommError
from pintcomm.output.format.files import READ_ERRORS, reading
from pintcomm.output.format.header import DIAGNOSTICS, Header, Variable, vectors_among
from pintcomm.output.format.parts import CHECKPOINTS, SNAPSHOTS, Parts, State
from pintcomm.output.format.steps import (
    BLOCK_STEPS,
    BLOCKS,
    LAST_STEPS,
    TIMELINE,
    StepTable,
    blocks_in,
)
from pintcomm.output.format.versions import read_summary
from pintcomm.records import Position, Summary
from pintcomm.space.regions import Region

FINISHED, INTERRUPTED, FAILED, UNMERGED = "finished", "interrupted", "failed", "unmerged"
STOPPED = "stopped"
"""Ended on purpose before `time.end`."""
BLOCKS_GROUP = "blocks_group"
"""The attribute that names the group of the blocks, since a field may be called `blocks`."""
_NO_COLUMNS = (
    *("steps/step", "steps/sweep", TIMELINE),
    *(DIAGNOSTICS + name for name in ("step", "snapshot_t", "k")),
)


@dataclass(frozen=True)
class Base:
    """How much of the merged result `id` belongs to the run. `indices` counts step 0 too."""

    id: str
    snapshots: int
    indices: int


@dataclass(frozen=True)
class Checkpoint:
    """Where a run can go on. Its state is that snapshot, or side files, or else /checkpoint."""

    position: Position
    snapshot: int | None = None
    state: State | None = None
    snapshot_count: int = 0
    """How many snapshots lie at or before it, or 0 if its file does not say."""


@dataclass(frozen=True)
class Stored:
    """A list of what was there at one moment. Arrays are read on demand."""

    path: Path
    id: str
    header: Header
    status: str
    t: np.ndarray
    base: Base | None = None
    snapshots: list[State] = field(default_factory=list)
    blocks: list[range] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    summary: Summary | None = None

    @property
    def parts(self) -> Parts:
        return Parts(self.path)

    @property
    def gaps(self) -> list[int]:
        """The numbers of the snapshots that are missing, though the run had passed them."""
        first = self.base.snapshots if self.base else 0
        found = {state.number for state in self.snapshots}
        stop = max([*found, self.checkpoint.snapshot_count if self.checkpoint else 0])
        return [number for number in range(first, stop) if number not in found]

    def read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray:
        """Read an array shaped (snapshots, *region). The slices have positive steps."""
        variable, (name, _) = self.header.variables[path], self.header.place_of(path)
        region, shape = _within(variable, region)
        values = np.empty((len(snapshots), *shape), variable.dtype)
        merged = self.base.snapshots if self.base else 0
        with contextlib.ExitStack() as stack:
            if any(index < merged for index in snapshots):
                dataset = stack.enter_context(self.merged())[name]
            for out, index in zip(values, snapshots, strict=True):
                if index < merged:
                    out[...] = dataset[index, *self.header.index_of(path, region)]
                else:
                    self._read_pieces(self.snapshots[index - merged], path, variable, region, out)
        return values

    def read_checkpoint(self, name: str, region: Region) -> np.ndarray:
        """Read a part of one scalar field of the state."""
        assert self.checkpoint
        if (index := self.checkpoint.snapshot) is not None:
            return self.read(name, range(index, index + 1), region)[0]
        if self.checkpoint.state is None:
            with self.merged() as file:
                return file["checkpoint"][name][region]
        variable = self.header.state[name]
        region, shape = _within(variable, region)
        values = np.empty(shape, variable.dtype)
        self._read_pieces(self.checkpoint.state, name, variable, region, values)
        return values

    def tables(self) -> Iterator[StepTable]:
        """The steps, a block at a time."""
        if self.base and self.base.indices:
            with self.merged() as file:
                columns, blocks = self._columns(file), _blocks(file, file.attrs.get(BLOCKS_GROUP))
                for start in range(0, self.base.indices, BLOCK_STEPS):
                    stop = min(start + BLOCK_STEPS, self.base.indices)
                    rows = {False: slice(max(start - 1, 0), stop - 1), True: slice(start, stop)}
                    table = {p: file[p][rows[p.startswith(DIAGNOSTICS)]] for p in columns}
                    first, last = np.searchsorted(blocks.get(LAST_STEPS, []), (start, stop))
                    table |= {p: column[first:last] for p, column in blocks.items() if last > first}
                    yield self._completed(table)
        for indices in self.blocks:
            with self.side_file(self.parts.block(indices)) as file:
                table = {path: file[path][()] for path in self._columns(file)}
                yield table | _blocks(file, BLOCKS)

    def timeline(self) -> StepTable:
        if self.base is None:
            return {}
        with self.merged() as file:
            return {name: column[()] for name, column in file.get(TIMELINE, {}).items()}

    @contextlib.contextmanager
    def merged(self) -> Iterator[h5py.File]:
        assert self.base
        with self.side_file(self.path) as file:
            if file.attrs.get("id") != self.base.id:
                raise self._changed()
            yield file

    def side_file(self, path: Path) -> h5py.File:
        try:
            return reading(path)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise InputError(f"{path} is damaged or cannot be read: {error}") from None

    def _changed(self) -> PintcommError:
        return PintcommError(f"{self.path} has been replaced or removed since it was loaded")

    def _columns(self, file: h5py.File) -> list[str]:
        paths = (f"{group}/{name}" for group in ("steps", "diagnostics") for name in file[group])
        others = {*self.header.variables, *self.header.vectors, *_NO_COLUMNS}
        return [path for path in paths if path not in others]

    def _completed(self, table: StepTable) -> StepTable:
        """Add NaN for a number that the file lacks, as some lack the one named `sweep`."""
        paths = [*table, *self.header.variables]
        for name in (self.header.case or {}).get("diagnostics", ()):
            if DIAGNOSTICS + name not in (*paths, *vectors_among(paths)):
                table[DIAGNOSTICS + name] = np.full(len(table[DIAGNOSTICS + "t"]), np.nan)
        return table

    def _read_pieces(
        self, state: State, path: str, variable: Variable, region: Region, out: np.ndarray
    ) -> None:
        wanted = [range(n)[part] for n, part in zip(variable.shape, region, strict=True)]
        for piece in state.pieces:
            sides = list(map(_overlap, wanted, self.header.box_of(variable, piece)))
            # All pieces of the same members hold what is not on the grid.
            if None not in sides and (variable.on_grid or piece.rows.start == 0):
                placed, local = zip(*filter(None, sides), strict=True)
                with self.side_file(self.parts.piece(state, piece)) as file:
                    out[placed] = file[path][local]


def _overlap(wanted: range, held: range) -> tuple[slice, slice] | None:
    """Where the indices that both have lie among those wanted, and among those held."""
    first, last = (len(range(wanted.start, n, wanted.step)) for n in (held.start, held.stop))
    if not (here := wanted[first:last]):
        return None
    return slice(first, last), slice(here[0] - held.start, here[-1] - held.start + 1, here.step)


def _blocks(file: h5py.File, group: str | None) -> StepTable:
    """The record of the blocks that were iterated, if the file has one in this group."""
    if group is None or group not in file:
        return {}
    return {path: file[group][path.removeprefix(BLOCKS)][()] for path in blocks_in(())}


def _within(variable: Variable, region: Region) -> tuple[Region, list[int]]:
    """The region with a slice for every axis of the variable, and its shape."""
    region += (slice(None),) * (len(variable.shape) - len(region))
    return region, [len(range(n)[part]) for n, part in zip(variable.shape, region, strict=True)]


def exists(path: Path) -> bool:
    return path.exists() or Parts(path).exist()


def is_result(path: Path) -> bool:
    """Whether `path` is for `find` to read: a result, even a damaged one, or its side files."""
    with contextlib.suppress(*READ_ERRORS), reading(path) as file:
        return "format_version" in file.attrs
    return h5py.is_hdf5(path) if path.exists() else exists(path)


def find(path: Path) -> Stored:
    """List what is at `path` and in its side files, changing nothing."""
    if not exists(path):
        named = path.with_name(f"{path.name}.h5") if path.name else path
        hint = f". Did you mean {named}?" if exists(named) else ""
        raise InputError(f"there is no result {path}{hint}")
    # A running job may merge its side files between two of these reads.
    with contextlib.suppress(InputError):
        return _find(path)
    return _find(path)


def _find(path: Path) -> Stored:
    parts = Parts(path)
    # Side files go only after their merge, so they are looked for first.
    has_parts = parts.exist()
    try:
        merged = _find_merged(path) if path.exists() or not has_parts else None
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(
            f"{path} is not a result of pintcomm, or is damaged: {error}. If it was one, put it "
            "back from a copy, or run its case again with --overwrite"
        ) from None
    if merged is not None and not has_parts:
        return merged
    try:
        return _find_parts(path, merged)
    except InputError:
        raise
    except READ_ERRORS as error:
        fault = f"is damaged ({error})" if parts.header.exists() else "is missing"
        other = f"move the folder away to use {path.name} without it" if merged else None
        raise InputError(
            f"{parts.header} {fault}, so the side files cannot be used. They are unchanged, and "
            f"h5py reads them. Put it back from a copy, or {other or 'start over with --overwrite'}"
        ) from None


def _find_merged(path: Path) -> Stored:
    with reading(path) as file:
        header = Header.read(file)
        t, attributes = file["t"][()], file.attrs
        return Stored(
            path,
            attributes["id"],
            header,
            attributes["status"],
            t,
            Base(attributes["id"], len(t), len(file[DIAGNOSTICS + "t"])),
            checkpoint=_checkpoint(file["checkpoint"]) if "checkpoint" in file else None,
            summary=read_summary(file),
        )


def _find_parts(path: Path, merged: Stored | None) -> Stored:
    parts = Parts(path)
    with reading(parts.header) as file:
        header, id_, continues = Header.read(file), file.attrs["id"], json.loads(file.attrs["base"])
    if merged is not None and merged.id == id_:
        return merged  # The run was killed while it removed side files that it had merged.
    base = Base(**continues) if continues else None
    if (base.id if base else None) != (merged.id if merged else None):
        raise InputError(
            f"the side files in {parts.folder} do not belong to {path}, which is "
            f"{'another result' if merged else 'missing'}. Put their result back, or remove them"
        )
    earlier = merged.t[: base.snapshots] if merged and base else np.empty(0)
    checkpoint = merged.checkpoint if merged else None
    for state in parts.states(CHECKPOINTS, header.whole)[-1:]:
        # It may be damaged, or replaced by a running job. Only a resume needs it, and checks it.
        piece = parts.piece(state, state.pieces[0])
        with contextlib.suppress(*READ_ERRORS), reading(piece) as file:
            checkpoint = replace(_checkpoint(file), state=state)
    # Listed after the checkpoint, which vouches for those before it.
    snapshots = [s for s in parts.states(SNAPSHOTS, header.whole) if s.number >= len(earlier)]
    t = np.concatenate([earlier, [state.t for state in snapshots]])
    blocks = parts.blocks(base.indices if base else 0)
    return Stored(path, id_, header, UNMERGED, t, base, snapshots, blocks, checkpoint)


def _checkpoint(group: h5py.Group) -> Checkpoint:
    values = group.attrs
    ceiling = float(values.get("ceiling", Position.ceiling))
    position = Position(float(values["t"]), int(values["steps"]), float(values["dt"]), ceiling)
    snapshot = int(values["snapshot"]) if "snapshot" in values else None
    count = int(values.get("snapshot_count", 0 if snapshot is None else snapshot + 1))
    return Checkpoint(position, snapshot, snapshot_count=count)
