"""Rows of named values, as a CSV file and as a table for the terminal."""

import contextlib
import csv
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pintcomm.errors import InputError, PintcommError
from pintcomm.tools.variants import text_of

Row = dict[str, Any]


def make_folder(folder: Path) -> None:
    """Find out before the runs, not after them, that nothing can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}.") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is whole."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise PintcommError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    columns = _columns(rows)
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            values = (row.get(column) for column in columns)
            writer.writerow(text_of(v) if isinstance(v, list | bool) else v for v in values)


def as_table(rows: Sequence[Row], formats: Mapping[str, str]) -> str:
    """Aligned text that is never wrapped or cut. Columns with no values are left out."""
    columns = [
        [name, *(_cell(row.get(name), formats.get(name)) for row in rows)]
        for name in _columns(rows)
        if any(row.get(name) not in (None, "") for row in rows)
    ]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _cell(value: Any, style: str | None) -> str:
    if value is None:
        return "-"
    return format(value, style) if style and isinstance(value, float) else text_of(value)
