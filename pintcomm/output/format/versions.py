"""What the readers of each format version know, so that a file takes the earliest that holds it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import h5py

from pintcomm.output.format.arrays import has_arrays
from pintcomm.records import Summary

LATEST_VERSION = 3

_FREE_TABLES = ("equations", "initial", "exact", "parameters", "definitions", "diagnostics")
_KEYS = {
    "domain": ("shape", "bounds", "boundary", "dealias"),
    "time": ("end", "dt", "start", "tolerance", "max_dt"),
    "method": (
        *("sweeper", "nodes", "quadrature", "implicit", "explicit", "sweeps", "residual"),
        *("max_sweeps", "coarsen", "coarse_nodes", "predictor", "precision"),
    ),
    "parallel": ("time", "nodes", "space", "threads"),
    "output": ("every", "checkpoint_seconds"),
}
_BOUNDARIES = ("periodic", "neumann", "dirichlet")
"""One of these held for all axes."""
_IMPLIED = {"method.integrator": "sdc"}
"""The values of later keys that say what version 1 did without them."""
_SECOND_TABLES = ("constraints", "walls")
_SECOND_KEYS = ("time.cfl", "method.integrator", "output.fields")
_SUMMARY_KEYS = (
    *("t_end", "steps", "sweeps", "rejected", "error", "seconds", "device", "ranks", "layout"),
    *("bytes", "transport", "transport_reason"),
)


def needs_third_version(case: Mapping[str, Any]) -> bool:
    """Whether the case has a table, key, matrix or array that the readers of version 2 refuse."""
    given = [*case.get("initial", {}).values(), *case.get("definitions", {}).values()]
    parts = (part for entry in given for part in (entry if isinstance(entry, list) else [entry]))
    if has_arrays(case) or any(isinstance(part, Mapping) and "member" in part for part in parts):
        return True
    for table, entries in case.items():
        if table in _KEYS:
            later = {f"{table}.{k}": x for k, x in entries.items() if k not in _KEYS[table]}
            if any(k not in _SECOND_KEYS and x != _IMPLIED.get(k) for k, x in _given(later)):
                return True
        elif entries and table not in ("name", *_FREE_TABLES, *_SECOND_TABLES):
            return True
    method = case.get("method", {})
    if method.get("coarsen") and method.get("integrator", "sdc") != "sdc":
        return True
    return any(isinstance(method.get(key), list) for key in ("implicit", "explicit"))


def in_first_version(case: Mapping[str, Any]) -> dict[str, Any] | None:
    """The case in the keys of version 1, or None if those cannot say all of it."""
    if case.get("domain", {}).get("boundary", "periodic") not in _BOUNDARIES:
        return None
    known = {}
    for table, entries in case.items():
        if table in _KEYS:
            later = {key: value for key, value in entries.items() if key not in _KEYS[table]}
            if any(value != _IMPLIED.get(f"{table}.{key}") for key, value in _given(later)):
                return None
            known[table] = {key: value for key, value in entries.items() if key not in later}
        elif table in _FREE_TABLES and any(isinstance(x, list) for x in entries.values()):
            return None
        elif table in ("name", *_FREE_TABLES):
            known[table] = entries
        elif entries:
            return None
    return known


def _given(entries: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(key, value) for key, value in entries.items() if value not in (None, {})]


def write_summary(file: h5py.File, summary: Summary) -> None:
    """Keys that a reader of version 1 would choke on go into an attribute of their own."""
    rest = asdict(summary)
    first = {key: rest.pop(key) for key in _SUMMARY_KEYS}
    file.attrs.update(summary=json.dumps(first), summary_additions=json.dumps(rest))


def read_summary(file: h5py.File) -> Summary:
    """Additions that a later pintcomm made, and this one does not know, are passed over."""
    additions = json.loads(file.attrs.get("summary_additions", "{}"))
    known = {key: additions[key] for key in Summary.__dataclass_fields__ if key in additions}
    return Summary(**json.loads(file.attrs["summary"]), **known)
