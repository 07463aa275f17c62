"""The side files of a run that has not been merged, in the folder RESULT.parts.

Each file is renamed into place when whole, and its name says what it holds. A snapshot or a
checkpoint counts once its pieces cover every row, so ranks need no further record of it.
"""

import contextlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pintcomm.output.files import creating, sync_folder

SNAPSHOTS, CHECKPOINTS, STEPS = "snapshots", "checkpoints", "steps"
_PIECE_NAME = re.compile(r"(\d+)_t(.+)_rows(\d+)-(\d+)\.h5")
_BLOCK_NAME = re.compile(r"(\d+)-(\d+)\.h5")


@dataclass(frozen=True, slots=True)
class State:
    """A snapshot or checkpoint: `number` is its index or its step, and a piece has some rows."""

    kind: str
    number: int
    t: float
    pieces: tuple[range, ...]


class Parts:
    def __init__(self, result: Path) -> None:
        self.folder = result.with_name(result.name + ".parts")
        self.header = self.folder / "header.h5"
        self.merged = self.folder / "merged.draft"

    def piece(self, state: State, rows: range) -> Path:
        name = f"{state.number:08d}_t{float(state.t)!r}_rows{rows.start}-{rows.stop}.h5"
        return self.folder / state.kind / name

    def block(self, indices: range) -> Path:
        return self.folder / STEPS / f"{indices.start:010d}-{indices.stop:010d}.h5"

    def write(self, path: Path, arrays: Mapping[str, np.ndarray], **attributes: Any) -> None:
        with creating(path) as (file, _):
            file.attrs.update(attributes)
            for name, array in arrays.items():
                file[name] = array

    def states(self, kind: str, rows: range) -> list[State]:
        """The whole snapshots or checkpoints, in order."""
        found: dict[tuple[int, float], dict[int, range]] = defaultdict(dict)
        for number, t, start, stop in self._names(kind, _PIECE_NAME):
            found[int(number), float(t)][int(start)] = range(int(start), int(stop))
        covers = ((key, _cover(found[key], rows.stop)) for key in sorted(found))
        return [State(kind, *key, cover) for key, cover in covers if cover]

    def blocks(self, first: int) -> list[range]:
        """The blocks of steps that follow each other from index `first`."""
        spans = (range(int(start), int(stop)) for start, stop in self._names(STEPS, _BLOCK_NAME))
        return _chain({span.start: span for span in spans}, first)

    def create(self) -> None:
        for kind in (SNAPSHOTS, CHECKPOINTS, STEPS):
            (self.folder / kind).mkdir(parents=True, exist_ok=True)

    def sync(self) -> None:
        for kind in (SNAPSHOTS, STEPS, CHECKPOINTS, "."):
            sync_folder(self.folder / kind)

    def prune(self, kind: str, states: list[State], blocks: list[range] | None = None) -> None:
        """Remove all else of one kind, the latest first, so that a kill leaves no gap."""
        keep = {self.piece(state, rows).name for state in states for rows in state.pieces}
        keep |= {self.block(indices).name for indices in blocks or []}
        for name in sorted(set(os.listdir(self.folder / kind)) - keep, reverse=True):
            (self.folder / kind / name).unlink(missing_ok=True)

    def remove(self) -> None:
        # Without their header the other files mean nothing, so a kill here does no harm.
        self.header.unlink(missing_ok=True)
        for kind in (SNAPSHOTS, CHECKPOINTS, STEPS):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.folder / kind)
        for draft in self.folder.glob("*.draft"):
            draft.unlink()
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _names(self, kind: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, ...]]:
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self.folder / kind):
                if match := pattern.fullmatch(name):
                    yield match.groups()


def _chain(spans: dict[int, range], start: int) -> list[range]:
    chain = []
    while spans.get(start):
        chain.append(spans[start])
        start = spans[start].stop
    return chain


def _cover(pieces: dict[int, range], rows: int) -> tuple[range, ...]:
    chain = _chain(pieces, 0)
    return tuple(chain) if chain and chain[-1].stop == rows else ()
