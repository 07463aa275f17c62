"""A run as it lies on the disk: a merged result, side files, or side files that continue one."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

from pintcomm.errors import InputError, PintcommError
from pintcomm.output.files import reading
from pintcomm.output.header import DIAGNOSTICS, Header
from pintcomm.output.parts import CHECKPOINTS, SNAPSHOTS, Parts, State
from pintcomm.output.steps import BLOCK_STEPS, TIMELINE, Table
from pintcomm.records import Position, Summary

Region = tuple[slice, ...]
FINISHED, INTERRUPTED, FAILED, UNMERGED = "finished", "interrupted", "failed", "unmerged"
_AXES_IN_GROUPS = ("step", "sweep", "snapshot_t", "k")


@dataclass(frozen=True)
class Base:
    """How much of the merged result `id` belongs to the run. `indices` counts step 0 too."""

    id: str
    snapshots: int
    indices: int


@dataclass(frozen=True)
class Checkpoint:
    """The state is the snapshot of that index, or else in side files, or else in /checkpoint."""

    position: Position
    snapshot: int | None = None
    state: State | None = None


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

    def read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray:
        """Shaped (snapshots, *region). The slices of `region` have positive steps."""
        variable = self.header.variables[path]
        region += (slice(None),) * (len(variable.shape) - len(region))
        shape = [len(range(n)[part]) for n, part in zip(variable.shape, region, strict=True)]
        values = np.empty((len(snapshots), *shape), variable.dtype)
        merged = self.base.snapshots if self.base else 0
        with contextlib.ExitStack() as stack:
            if any(index < merged for index in snapshots):
                dataset = stack.enter_context(self.merged())[path]
            for out, index in zip(values, snapshots, strict=True):
                if index < merged:
                    out[...] = dataset[(index, *region)]
                else:
                    self._read_pieces(self.snapshots[index - merged], path, region, out)
        return values

    def read_checkpoint(self, name: str, rows: slice) -> np.ndarray:
        assert self.checkpoint
        if (index := self.checkpoint.snapshot) is not None:
            return self.read(name, range(index, index + 1), (rows,))[0]
        if self.checkpoint.state is None:
            with self.merged() as file:
                return file["checkpoint"][name][rows]
        variable = self.header.variables[name]
        values = np.empty((len(self.header.rows[rows]), *variable.shape[1:]), variable.dtype)
        self._read_pieces(self.checkpoint.state, name, (rows,), values)
        return values

    def tables(self) -> Iterator[Table]:
        """The steps, a block at a time."""
        if self.base and self.base.indices:
            with self.merged() as file:
                columns = self._columns(file)
                for start in range(0, self.base.indices, BLOCK_STEPS):
                    stop = min(start + BLOCK_STEPS, self.base.indices)
                    rows = {False: slice(max(start - 1, 0), stop - 1), True: slice(start, stop)}
                    yield {path: file[path][rows[path.startswith(DIAGNOSTICS)]] for path in columns}
        for indices in self.blocks:
            with self.side_file(self.parts.block(indices)) as file:
                yield {path: file[path][()] for path in self._columns(file)}

    def timeline(self) -> Table:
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
        paths = (
            f"{group}/{name}"
            for group in ("steps", "diagnostics")
            for name in file[group]
            if name not in _AXES_IN_GROUPS
        )
        return [path for path in paths if path not in self.header.variables and path != TIMELINE]

    def _read_pieces(self, state: State, path: str, region: Region, out: np.ndarray) -> None:
        if not self.header.variables[path].on_grid:
            with self.side_file(self.parts.piece(state, state.pieces[0])) as file:
                out[...] = file[path][region]
            return
        wanted = self.header.rows[region[0]]
        for rows in state.pieces:
            first, last = (
                len(range(wanted.start, n, wanted.step)) for n in (rows.start, rows.stop)
            )
            if here := wanted[first:last]:
                local = slice(here[0] - rows.start, here[-1] - rows.start + 1, here.step)
                with self.side_file(self.parts.piece(state, rows)) as file:
                    out[first:last] = file[path][(local, *region[1:])]


def exists(path: Path) -> bool:
    return path.exists() or Parts(path).header.exists()


def find(path: Path) -> Stored:
    """List what is at `path` and in its side files, changing nothing."""
    if not exists(path):
        named = path.with_name(f"{path.name}.h5") if path.name else path
        hint = f". Did you mean {named}?" if exists(named) else ""
        raise InputError(f"there is no result {path}{hint}")
    try:
        merged = _find_merged(path) if path.exists() else None
        if merged is not None and not Parts(path).header.exists():
            return merged
        return _find_parts(path, merged)
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a result of pintcomm, or is damaged: {error}") from None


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
            summary=Summary(**json.loads(attributes["summary"])),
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
    found = parts.states(SNAPSHOTS, header.rows)
    snapshots = [state for i, state in enumerate(found, len(earlier)) if state.number == i]
    checkpoint = merged.checkpoint if merged else None
    for state in parts.states(CHECKPOINTS, header.rows)[-1:]:
        # A running job may have replaced it just now, and only a resume needs it.
        piece = parts.piece(state, state.pieces[0])
        with contextlib.suppress(FileNotFoundError), reading(piece) as file:
            checkpoint = replace(_checkpoint(file), state=state)
    t = np.concatenate([earlier, [state.t for state in snapshots]])
    blocks = parts.blocks(base.indices if base else 0)
    return Stored(path, id_, header, UNMERGED, t, base, snapshots, blocks, checkpoint)


def _checkpoint(group: h5py.Group) -> Checkpoint:
    values = group.attrs
    ceiling = float(values.get("ceiling", Position.ceiling))
    position = Position(float(values["t"]), int(values["steps"]), float(values["dt"]), ceiling)
    return Checkpoint(position, int(values["snapshot"]) if "snapshot" in values else None)
