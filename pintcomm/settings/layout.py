"""Which tables and keys a case has, and where a misplaced key belongs."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.settings.method_table import Method
from pintcomm.settings.methods import PROBLEM_ONLY_SWEEPERS, SDC_KEYS, SWEEPERS
from pintcomm.settings.pint_table import Pint
from pintcomm.settings.tables import Domain, Output, Parallel, Time
from pintcomm.settings.values import choice, find_key, known_keys

NAMED_TABLES = (
    *("equations", "initial", "exact", "parameters", "definitions", "diagnostics", "constraints"),
    *("walls", "ensemble"),
)
FIXED_TABLES: Mapping[str, type] = {
    "domain": Domain,
    "time": Time,
    "method": Method,
    "parallel": Parallel,
    "output": Output,
    "pint": Pint,
}
TABLES = (*NAMED_TABLES, *FIXED_TABLES)
KEYS = {table: tuple(key.name for key in fields(kind)) for table, kind in FIXED_TABLES.items()}
_ONLY_IF_SET = (
    *("max_dt", "cfl", "integrator", "fields", "batch", "members"),
    *("node_type", "record_residuals"),
)
"""The first readers of result files do not know these keys, and refuse a case that has them."""


def require_tables(**tables: object) -> None:
    """Refuse any value that is not of the class of the table that names it."""
    for table, value in tables.items():
        if not isinstance(value, kind := FIXED_TABLES[table]):
            raise InputError(f"{table} must be a pintcomm.{kind.__name__}, not {value!r}.")


def table_name(typed: Any) -> str:
    if table := find_key(typed, TABLES):
        return table
    raise InputError(f"unknown table [{typed}].{_home_of(typed) or nearest(str(typed), TABLES)}")


def by_table(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The tables under their proper names."""
    result = {}
    for typed, table in tables.items():
        name = table_name(typed)
        if name in result:
            raise InputError(f"[{name}] is given twice, in different spellings.")
        result[name] = table
    return result


def by_key(values: Any, table: str) -> dict[str, Any]:
    """The values of a table with fixed keys, under their proper keys."""
    if isinstance(values, FIXED_TABLES[table]):
        given = {key: getattr(values, key) for key in KEYS[table]}
        unset = [
            key for key in _ONLY_IF_SET if key in given and given[key] == getattr(type(values), key)
        ]
        if isinstance(values, Method) and not values.kind.iterates:
            unset += [*SDC_KEYS, *["coarsen"] * (not values.coarsen)]
        if isinstance(values, Pint):
            unset = [key for key, value in given.items() if value is None]
        return {key: value for key, value in given.items() if key not in unset}
    for typed in values if isinstance(values, Mapping) else ():
        if not find_key(typed, KEYS[table]) and _home_of(typed):
            raise InputError(f"unknown key {table}.{typed}.{_home_of(typed)}")
    given = known_keys(values, table, KEYS[table])
    if given.get("sweeper") is not None:  # checked here, where it is known to be for a case
        choice(given["sweeper"], "method.sweeper", SWEEPERS, unfit=PROBLEM_ONLY_SWEEPERS)
    return given


def _home_of(typed: Any) -> str:
    homes = [f"{table}.{key}" for table in KEYS if (key := find_key(typed, KEYS[table]))]
    return f" Did you mean {' or '.join(homes)}?" if homes else ""
