"""The tables of a case whose keys the user chooses: their names and what they may hold."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pintcomm.errors import InputError
from pintcomm.language.constants import COORDINATES, RESERVED
from pintcomm.language.syntax import parse
from pintcomm.language.tokens import canonical_name
from pintcomm.settings.arrays import ARRAY, FromArray, is_array
from pintcomm.settings.values import (
    LARGEST_WHOLE_NUMBER,
    is_list,
    known_keys,
    number,
    shown,
    whole,
)

MOST_ENTRIES = 1000
TAKEN_IN_RESULTS = {
    **dict.fromkeys(
        ("equations", "constraints", "ensemble"), ("steps", "diagnostics", "checkpoint")
    ),
    "diagnostics": (*COORDINATES, "k", "step", "snapshot_t"),
}

AXES = ("x", "y", "z")

Value = TypeVar("Value")
Text = str | tuple[str, ...]
"""An expression, or one for each component of a vector."""


class Entries(Mapping[str, Value]):
    """A mapping that cannot be changed, and so can be hashed. It keeps its order."""

    def __init__(self, entries: Mapping[str, Value]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, name: str) -> Value:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def __repr__(self) -> str:
        return repr(self._entries)


@dataclass(frozen=True)
class Split:
    """A time derivative, as the sum of the part to treat implicitly and the rest."""

    implicit: Text = "0"
    explicit: Text = "0"


@dataclass(frozen=True)
class FromFile:
    """Values from a `.npy` file, or from one snapshot of one field of an earlier result.

    If the file has values for each member of an ensemble, `member` picks one.
    """

    file: Path
    snapshot: int = -1
    field: str | None = None
    member: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.file, str | os.PathLike) or not self.file or "\0" in str(self.file):
            raise InputError(f"file must be a path, not {shown(self.file)}.")
        if self.field is not None and not isinstance(self.field, str):
            raise InputError(f"field must be the name of a field, not {shown(self.field)}.")
        snapshot = whole(self.snapshot, "snapshot", least=-LARGEST_WHOLE_NUMBER)
        object.__setattr__(self, "file", Path(os.path.expanduser(self.file)).absolute())
        object.__setattr__(self, "snapshot", snapshot)
        if self.member is not None:
            object.__setattr__(self, "member", whole(self.member, "member", least=0))
        object.__setattr__(self, "field", self.field and canonical_name(self.field))


Given = FromFile | FromArray
"""A field that is given by its values, and not by a formula."""
TextOrFile = str | Given | tuple[str | Given, ...]


def for_member(entry: TextOrFile, member: int, members: int, axes: int) -> TextOrFile:
    """The entry of one of an ensemble's members, in a domain of so many axes."""
    if isinstance(entry, tuple):
        return tuple(for_member(part, member, members, axes) for part in entry)  # type: ignore[misc]
    if isinstance(entry, FromArray):
        return entry.of_member(member, members, axes)
    is_open = isinstance(entry, FromFile) and entry.member is None
    return replace(entry, member=member) if is_open else entry  # type: ignore[type-var]


def is_a_result(value: Any) -> bool:
    """Results belong to a higher layer, and are known here by the method that gives a field."""
    return hasattr(value, "_field_for_case")


def _is_by_axis(value: Any) -> bool:
    """Whether it is a table such as TOML makes of the lines `u.x = ...` and `u.y = ...`."""
    return isinstance(value, Mapping) and any(str(key).lower() in AXES for key in value)


def _components(
    value: Any, key: str, read: Callable[[Any, str], Value]
) -> Value | tuple[Value, ...]:
    """One entry, or a tuple of them if the value lists a vector's components."""
    if _is_by_axis(value):
        given = known_keys(value, key, AXES)
        if missing := [axis for axis in AXES[: len(given)] if axis not in given]:
            raise InputError(f"{key}.{missing[0]} is missing: a vector needs every component.")
        value = [given[axis] for axis in AXES[: len(given)]]
    if not isinstance(value, list | tuple):
        return read(value, key)
    if not 1 <= len(value) <= len(AXES):
        raise InputError(
            f"{key} must be an expression in quotes, or a list of one for each axis, "
            f"not {shown(value)}."
        )
    return tuple(read(part, f"{key}.{axis}") for axis, part in zip(AXES, value, strict=False))


def by_component(value: Value | tuple[Value, ...], key: str) -> dict[str, Value]:
    """The parts of an entry, under keys such as "initial.u" or "initial.u.x"."""
    if isinstance(value, tuple):
        return {f"{key}.{axis}": part for axis, part in zip(AXES, value, strict=False)}
    return {key: value}


def expression(value: Any, key: str) -> Text:
    return _components(value, key, _text)


def expression_or_file(value: Any, key: str) -> TextOrFile:
    if is_a_result(value) or _names_a_result(value):
        return _from_result(value, key)
    return _components(value, key, _text_or_file)


def _names_a_result(value: Any) -> bool:
    return isinstance(value, Mapping) and "result" in value


def _from_result(value: Any, key: str) -> FromArray | tuple[FromArray, ...]:
    given = {"result": value} if is_a_result(value) else value
    parts = known_keys(given, key, ("result", "snapshot", "field"))
    result, field = parts["result"], parts.get("field")
    if not is_a_result(result):
        raise InputError(f"{key}.result must be what `run` or `load` returns, not {shown(result)}.")
    if field is not None and not isinstance(field, str):
        raise InputError(f"{key}.field must be the name of a field, not {shown(field)}.")
    snapshot = whole(parts.get("snapshot", -1), f"{key}.snapshot", least=-LARGEST_WHOLE_NUMBER)
    return result._field_for_case(key, field and canonical_name(field), snapshot)


def _text(value: Any, key: str) -> str:
    """Checked text. A number stands for itself."""
    if isinstance(value, str):
        if value.strip().lower().endswith((".npy", ".h5")):
            raise InputError(f'{key}: to read a file, write {{ file = "{value.strip()}" }}.')
        parse(value.strip(), key)
        return value.strip()
    if isinstance(value, Mapping) or is_list(value):
        raise InputError(f"{key} must be an expression in quotes, not {shown(value)}.")
    if callable(value) or is_array(value) or is_a_result(value):
        raise InputError(
            f"{key} must be an expression in quotes. Only [initial] and [definitions] take an "
            "array, a function or a result: name it under [definitions], and use that name."
        )
    return repr(number(value, key)).removesuffix(".0")


def equation(value: Any, key: str) -> Text | Split:
    if not isinstance(value, Split | Mapping) or _is_by_axis(value):
        return expression(value, key)
    parts = known_keys(as_written(value), key, ("implicit", "explicit"))
    if not parts:
        raise InputError(f"{key} needs an implicit part, an explicit part, or both.")
    return Split(**{part: expression(text, f"{key}.{part}") for part, text in parts.items()})


def _text_or_file(value: Any, key: str) -> str | Given:
    if isinstance(value, Given):
        return value
    if is_a_result(value) or _names_a_result(value):
        if isinstance(source := _from_result(value, key), tuple):
            raise InputError(f"{key}: that field of the result is a vector. Name a component.")
        return source
    if is_array(value):
        return FromArray.of(value, key)
    if callable(value):
        return FromArray(function=value)
    if isinstance(value, Mapping) and ARRAY in value:
        return FromArray.read(value, key)
    if isinstance(value, os.PathLike):
        value = {"file": value}
    if not isinstance(value, Mapping):
        return _text(value, key)
    parts = known_keys(value, key, ("file", "snapshot", "field", "member"))
    if "file" not in parts:
        raise InputError(f"{key}.file is missing.")
    try:
        return FromFile(**parts)
    except InputError as error:
        raise InputError(f"{key}.{error}") from None


def as_written(value: Any) -> Any:
    """The value in the plain types of a case file, which JSON has too."""
    if isinstance(value, FromArray):
        return value.written()
    if isinstance(value, Split | FromFile):
        value = {key: part for key, part in asdict(value).items() if part is not None}
    if isinstance(value, Mapping):
        return {key: as_written(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [as_written(part) for part in value]
    return str(value) if isinstance(value, Path | complex) else value


def read_entries(table: Any, where: str, read: Callable[[Any, str], Value]) -> Entries[Value]:
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table of names and values, not {shown(table)}.")
    if len(table) > MOST_ENTRIES:
        raise InputError(f"{where} has more than {MOST_ENTRIES} entries.")
    entries = {}
    for typed, value in table.items():
        if not isinstance(typed, str) or not typed.strip().isidentifier():
            raise InputError(
                f"{where}: {shown(typed)} is not a name. "
                "Use letters, digits and underscores, and start with a letter."
            )
        name = canonical_name(typed.strip())
        if name in entries:
            raise InputError(f"{where}.{name} is given twice, in different spellings.")
        entries[name] = read(value, f"{where}.{name}")
    return Entries(entries)


def check_names(tables: Mapping[str, Mapping[str, Any]]) -> None:
    """Every name in an expression, and every name in a result file, has one meaning."""
    owners: dict[str, str] = {}
    for table in ("equations", "constraints", "parameters", "definitions"):
        for name in tables[table]:
            if name in RESERVED:
                raise _taken(table, name, "already has a meaning in expressions")
            if name in owners:
                raise _taken(table, name, f"is already a name in [{owners[name]}]")
            owners[name] = table
    for name in tables["ensemble"]:  # It may take the place of a parameter.
        if name in RESERVED:
            raise _taken("ensemble", name, "already has a meaning in expressions")
        if owners.get(name, "parameters") != "parameters":
            raise _taken("ensemble", name, f"is already a name in [{owners[name]}]")
    for table in ("ensemble", "equations", "constraints", "diagnostics"):
        if tables["ensemble"] and "member" in tables[table]:
            raise _taken(table, "member", "already has a meaning in an ensemble's result files")
    for table, taken in TAKEN_IN_RESULTS.items():
        for name in tables[table]:
            if name in taken:
                raise _taken(table, name, "already has a meaning in result files")


def _taken(table: str, name: str, reason: str) -> InputError:
    return InputError(f"{table}.{name}: {name!r} {reason}. Choose another name.")
