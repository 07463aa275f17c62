"""The side files of a run that has not been merged, in the folder RESULT.parts.

Each file is renamed into place when whole, and its name says what it holds. A snapshot or a
checkpoint counts once its pieces cover every row of every member. A checkpoint then gets a seal: an
empty file, which tells a piece that was lost from one that was never written.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pintcomm.output.format.files import creating, sync_folder

SNAPSHOTS, CHECKPOINTS, STEPS = "snapshots", "checkpoints", "steps"
_PIECE_NAME = re.compile(r"(\d+)_t(.+)_rows(\d+)-(\d+)(?:_members(\d+)-(\d+))?\.h5")
_BLOCK_NAME = re.compile(r"(\d+)-(\d+)\.h5")
_SEAL_NAME = re.compile(r"(\d+)\.whole")
_OWN_NAME = re.compile(r"(\d+)(_t.+_rows\d+-\d+(_members\d+-\d+)?|-\d+)?\.(h5|draft|whole)")
_KINDS = (SNAPSHOTS, CHECKPOINTS, STEPS)


class Piece(NamedTuple):
    """What one rank writes: some rows of the split axis, and some of an ensemble's members."""

    rows: range
    members: range | None = None


@dataclass(frozen=True, slots=True)
class State:
    """A snapshot or checkpoint: `number` is its index or its step."""

    kind: str
    number: int
    t: float
    pieces: tuple[Piece, ...]


class Parts:
    """Names, lists, writes and removes the side files of one result."""

    def __init__(self, result: Path) -> None:
        self.folder = result.with_name(result.name + ".parts")
        self.header = self.folder / "header.h5"
        self.merged = self.folder / "merged.draft"
        self._discarded = self.folder / "header.discarded"

    def piece(self, state: State, piece: Piece) -> Path:
        rows, members = piece
        name = f"{state.number:08d}_t{float(state.t)!r}_rows{rows.start}-{rows.stop}"
        name += f"_members{members.start}-{members.stop}" if members else ""
        return self.folder / state.kind / f"{name}.h5"

    def block(self, indices: range) -> Path:
        return self.folder / STEPS / f"{indices.start:010d}-{indices.stop:010d}.h5"

    def write(self, path: Path, arrays: Mapping[str, np.ndarray], **attributes: float) -> None:
        with creating(path) as (file, _):
            file.attrs.update(attributes)
            for name, array in arrays.items():
                file[name] = array

    def states(self, kind: str, whole: Piece) -> list[State]:
        """The whole snapshots or checkpoints, in order."""
        found: dict[tuple[int, float], list[Piece]] = defaultdict(list)
        for number, t, start, stop, *members in self._names(kind, _PIECE_NAME):
            share = range(*map(int, members)) if all(members) else None
            found[int(number), float(t)].append(Piece(range(int(start), int(stop)), share))
        covers = ((key, _cover(found[key], whole)) for key in sorted(found))
        return [State(kind, *key, cover) for key, cover in covers if cover]

    def snapshot_times(self) -> dict[int, float]:
        """The time of each snapshot of which there is any piece, by its number."""
        return {int(number): float(t) for number, t, *_ in self._names(SNAPSHOTS, _PIECE_NAME)}

    def blocks(self, first: int) -> list[range]:
        """The blocks of steps that follow each other from index `first`."""
        spans = (range(int(start), int(stop)) for start, stop in self._names(STEPS, _BLOCK_NAME))
        return _chain({span.start: span for span in spans}, first)

    def seals(self) -> list[int]:
        """The steps of the checkpoints that all ranks had written."""
        return [int(steps) for (steps,) in self._names(CHECKPOINTS, _SEAL_NAME)]

    def seal(self, steps: int) -> None:
        """Note that this checkpoint is whole, and remove those before it."""
        self._seal(steps).touch()
        # By number, since a listing may not yet show the pieces of other ranks.
        for name in self._own_files(CHECKPOINTS):
            if int(re.split(r"\D", name)[0]) < steps:
                (self.folder / CHECKPOINTS / name).unlink(missing_ok=True)

    def exist(self) -> bool:
        """Whether there is a header, or data whose header was lost and not discarded."""
        if self.header.exists():
            return True
        names = (name for kind in _KINDS for name in self._own_files(kind))
        return not self._discarded.exists() and any(name.endswith(".h5") for name in names)

    def create(self) -> None:
        for kind in _KINDS:
            (self.folder / kind).mkdir(parents=True, exist_ok=True)
        self._discarded.unlink(missing_ok=True)

    def refresh(self) -> None:
        """Make a network file system forget its listings, as it does once a folder changes."""
        for kind in _KINDS:
            with contextlib.suppress(OSError):
                os.utime(self.folder / kind)

    def sync(self) -> None:
        for kind in (SNAPSHOTS, STEPS, CHECKPOINTS, "."):
            sync_folder(self.folder / kind)

    def prune(self, kind: str, states: list[State], blocks: list[range] | None = None) -> None:
        """Remove all else of one kind, the latest first, so that a kill leaves no gap."""
        keep = {self.piece(state, piece).name for state in states for piece in state.pieces}
        keep |= {self.block(indices).name for indices in blocks or []}
        keep |= {self._seal(state.number).name for state in states}
        for name in sorted(set(self._own_files(kind)) - keep, reverse=True):
            (self.folder / kind / name).unlink(missing_ok=True)

    def remove(self) -> None:
        """Remove the side files, and leave any file of the user's among them."""
        # The renamed header says that what a kill leaves from here on was meant to go.
        with contextlib.suppress(FileNotFoundError):
            self.header.replace(self._discarded)
        for kind in _KINDS:
            self.prune(kind, [])
            with contextlib.suppress(OSError):
                (self.folder / kind).rmdir()
        for draft in (self.merged, self.header.with_suffix(".draft")):
            draft.unlink(missing_ok=True)
        if not any((self.folder / kind).exists() for kind in _KINDS):
            self._discarded.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _seal(self, steps: int) -> Path:
        return self.folder / CHECKPOINTS / f"{steps:08d}.whole"

    def _own_files(self, kind: str) -> list[str]:
        return [match.string for match in self._matches(kind, _OWN_NAME)]

    def _names(self, kind: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, ...]]:
        return (match.groups() for match in self._matches(kind, pattern))

    def _matches(self, kind: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            yield from filter(None, map(pattern.fullmatch, os.listdir(self.folder / kind)))


def _chain(spans: dict[int, range], start: int) -> list[range]:
    chain = []
    while spans.get(start):
        chain.append(spans[start])
        start = spans[start].stop
    return chain


def _spanning(spans: Iterable[range], whole: range) -> list[range]:
    chain = _chain({span.start: span for span in spans}, 0)
    return chain if chain and chain[-1].stop == whole.stop else []


def _cover(pieces: list[Piece], whole: Piece) -> tuple[Piece, ...]:
    """Pieces that make up the whole, or none."""
    rows = {
        share: _spanning((piece.rows for piece in pieces if piece.members == share), whole.rows)
        for share in {piece.members for piece in pieces}
    }
    complete = [share for share in rows if share and rows[share]]
    shares: Sequence[range | None] = _spanning(complete, whole.members) if whole.members else [None]
    return tuple(Piece(own, share) for share in shares for own in rows.get(share, ()))
