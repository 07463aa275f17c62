"""Reading what a study or a scan varies: single keys, keys in pairs, and ranges."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.language.tokens import canonical_name
from pintcomm.settings.layout import TABLES
from pintcomm.settings.overrides import key_path
from pintcomm.settings.ranges import with_ranges
from pintcomm.settings.values import find_key, is_list, shown

Vary = Mapping[str, Iterable[Any]] | Mapping[str | tuple[str, ...], Iterable[Any]]
"""As a user gives it: values by key, or tuples of values by a tuple of keys."""
Variations = dict[tuple[str, ...], list[tuple[Any, ...]]]
"""For each group of keys that change together, the values that they take in turn."""


def read_variations(vary: Vary | None, parameters: Collection[str] = ()) -> Variations:
    """Give the keys in their proper spelling. One of the `parameters` needs no table's name."""
    if not isinstance(vary, Mapping | None):
        raise InputError('vary must map keys to their values, as in {"method.sweeps": [2, 3]}.')
    variations: Variations = {}
    for typed, given in (vary or {}).items():
        names = typed if isinstance(typed, tuple) and typed else str(typed).split(",")
        keys = tuple(_key(name, parameters) for name in names)
        for key in keys:
            if [*keys_of(variations), *keys].count(key) > 1:
                raise InputError(f"{key} is varied twice.")
        values = list(given) if is_list(given) or isinstance(given, Iterator) else [given]
        if not values:
            raise InputError(f"{' with '.join(keys)} is varied over no values.")
        if len(keys) > 1:
            variations[keys] = [_pair(value, keys) for value in values]
        elif keys[0].startswith("ensemble."):  # There a range is one value: a list of members.
            variations[keys] = [(value,) for value in values]
        else:
            variations[keys] = [(value,) for value in with_ranges(values, keys[0])]
    return variations


def keys_of(variations: Variations) -> list[str]:
    return [key for keys in variations for key in keys]


def values_of(variations: Variations, key: str) -> list[Any]:
    """List the values that a key takes, which are none if it is not varied."""
    return [row[keys.index(key)] for keys in variations if key in keys for row in variations[keys]]


def _key(typed: Any, parameters: Collection[str]) -> str:
    if (name := canonical_name(str(typed).strip())) in parameters:
        return f"parameters.{name}"
    if "." not in str(typed) and not find_key(str(typed).strip(), TABLES):
        raise InputError(
            f"{typed} is not a parameter.{nearest(name, parameters)} Other "
            "keys take their table's name, as in time.dt."
        )
    key = ".".join(key_path(typed))
    if "." not in key:
        raise InputError(f"{key} is a table. Vary one of its keys: {key}.KEY.")
    return key


def _pair(value: Any, keys: tuple[str, ...]) -> tuple[Any, ...]:
    if not is_list(value) or len(value) != len(keys):
        example = ", ".join("..." for _ in keys)
        raise InputError(
            f"{' and '.join(keys)} are varied together, so each entry needs {len(keys)} values, "
            f"as in ({example}), not {shown(value)}."
        )
    return tuple(None if isinstance(x, str) and x.lower() == "none" else x for x in value)
