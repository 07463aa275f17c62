"""Changing single keys of a case, named as in "time.dt"."""

from collections.abc import Collection, Mapping
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.tokens import canonical_name
from pintcomm.settings.entries import AXES
from pintcomm.settings.layout import FIXED_TABLES, by_key, table_name
from pintcomm.settings.methods import ONE_STEP, SDC_KEYS
from pintcomm.settings.pint_table import OWN_KEYS, keys_without_meaning
from pintcomm.settings.tables import boundaries_in
from pintcomm.settings.values import find_key, is_list, wholes
from pintcomm.settings.walls import assign_wall


def key_path(key: str) -> tuple[str, ...]:
    """The parts of a dotted key, in their proper spelling."""
    typed_table, *rest = (part.strip() for part in str(key).split("."))
    table = table_name(typed_table)
    if table == "time" and len(rest) == 2 and rest[0].lower() == "cfl":
        return (table, "cfl", canonical_name(rest[1]))
    if len(rest) > (1 if table in FIXED_TABLES else 3 if table == "walls" else 2):
        raise InputError(f"unknown key {key}. Keys look like time.dt or parameters.eps.")
    if rest and table in FIXED_TABLES:
        return (table, *by_key({rest[0]: None}, table))
    return (table, *map(canonical_name, rest[:1]), *map(str.lower, rest[1:]))


def override(tables: dict[str, Any], changes: Mapping[str, Any], axes: int) -> None:
    """Apply `changes` to the plain tables of a case with that many axes. None removes a key."""
    for key in changes:
        if canonical_name(str(key)) in tables.get("parameters", ()) and key not in tables:
            raise InputError(f"unknown key {key}. Did you mean parameters.{key}?")
        if canonical_name(str(key)) in tables.get("ensemble", ()) and key not in tables:
            raise InputError(f"unknown key {key}. Did you mean ensemble.{key}?")
    by_path = {key_path(key): value for key, value in changes.items()}
    for path, value in by_path.items():
        for key in _displaced(path, value):
            if (path[0], key) not in by_path:
                tables[path[0]].pop(key, None)
        _assign(tables, path, value)
    for name in tables.get("ensemble", ()):
        if by_path.get(("parameters", name)) is not None:
            raise InputError(
                f"parameters.{name} would change nothing, since [ensemble] gives each member its "
                f"own {name}. Set ensemble.{name}, or remove that."
            )
    if _leaves_levels_unused(tables, by_path):
        tables["method"].pop("coarsen", None)
    domain = tables["domain"]
    if ("domain",) not in by_path and len(for_every_axis(domain)) == 2:
        listed = boundaries_in(domain.get("boundary") or "periodic")
        is_new = ("domain", "boundary") in by_path and is_list(listed)
        domain["shape"] = [domain["shape"]] * (len(listed) if is_new else axes)


def for_every_axis(domain: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of [domain] that are given once for all axes, and so do not count them."""
    shape, bounds = domain.get("shape"), domain.get("bounds")
    given: dict[str, Any] = {}
    if shape is not None and not is_list(shape):
        points, *others = wholes(shape, "domain.shape")
        given |= {} if others else {"shape": points}
    if bounds is not None and is_list(bounds) and not any(map(is_list, bounds)):
        given["bounds"] = bounds
    return given


def _displaced(path: tuple[str, ...], value: Any) -> list[str]:
    """The keys of the same table that would contradict the change."""
    if path == ("pint", "method") and (method := find_key(value or "pfasst", OWN_KEYS)):
        return keys_without_meaning(method)
    if path == ("pint", "iterations") and value is not None:
        return ["tolerance", "max_iterations"]
    if path in (("pint", "tolerance"), ("pint", "max_iterations")) and value is not None:
        return ["iterations"]
    if path == ("method", "integrator") and find_key(value, ONE_STEP):
        return list(SDC_KEYS)
    if path == ("method", "sweeps") and value is not None:
        return ["residual"]
    if path == ("method", "residual") and value is not None:
        return ["sweeps"]
    if path == ("method", "coarsen") and (value is None or (is_list(value) and not len(value))):
        return ["coarse_nodes", "predictor"]
    return []


def _leaves_levels_unused(tables: Mapping[str, Any], changed: Collection[tuple[str, ...]]) -> bool:
    """Whether a change of integrator has left `method.coarsen` with nothing to coarsen for."""
    if ("method", "integrator") not in changed or ("method", "coarsen") in changed:
        return False
    pint = find_key(tables.get("pint", {}).get("method"), OWN_KEYS)
    has_slices = pint and "ratio" in OWN_KEYS[pint]
    return bool(find_key(tables["method"].get("integrator"), ONE_STEP) and not has_slices)


def _assign(tables: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    table, *keys = path
    if not keys:
        value = {} if value is None else value
        if table in FIXED_TABLES:
            value = by_key(value, table)
        elif not isinstance(value, Mapping):
            raise InputError(f"{table} is a table. Name one of its entries: {table}.NAME.")
        tables[table] = dict(value)
        return
    holder = tables[table]
    if table == "walls":
        fields = [*tables["equations"], *tables["constraints"]]
        name = keys[0] if keys[0] in fields else find_key(keys[0], fields) or keys[0]
        assign_wall(holder, (name, *keys[1:]), value)
        return
    if len(keys) == 2:
        entry = holder.get(keys[0])
        if keys[1] in AXES and table not in FIXED_TABLES:
            holder[keys[0]] = _with_component(entry, keys[1], value, f"{table}.{keys[0]}")
            return
        if table == "equations" and isinstance(entry, str | list):
            raise InputError(
                f"equations.{keys[0]} is not split, so one part cannot be set alone. "
                'Set it to { implicit = "...", explicit = "..." }.'
            )
        holder[keys[0]] = dict(entry) if isinstance(entry, Mapping) else {}
        holder = holder[keys[0]]
    if value is not None:
        holder[keys[-1]] = value
    elif table in FIXED_TABLES or keys[-1] in holder:
        holder.pop(keys[-1], None)
    else:
        raise InputError(f"{'.'.join(path)} is not in the case, so it cannot be removed.")
    if path[:2] == ("time", "cfl") and len(keys) == 2 and not holder:
        del tables["time"]["cfl"]


def _with_component(entry: Any, axis: str, value: Any, key: str) -> dict[str, Any]:
    """A vector's entry, as a table by axis, with one component changed."""
    if is_list(entry):
        entry = dict(zip(AXES, entry, strict=False))
    if entry is not None and not (isinstance(entry, Mapping) and entry.keys() <= set(AXES)):
        raise InputError(
            f"{key} is not a list, so one component cannot be set alone. "
            'Set it to ["...", "..."], with one entry for each axis.'
        )
    return {name: part for name, part in {**(entry or {}), axis: value}.items() if part is not None}
