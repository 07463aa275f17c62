"""What a study and a scan share: the variants of a case, and the ranks that run them."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from pintcomm.comm.agreement import require_same
from pintcomm.comm.protocol import Comm
from pintcomm.controller.ranks import Layout
from pintcomm.errors import InputError
from pintcomm.settings import Case, Method
from pintcomm.settings.arrays import ARRAY
from pintcomm.settings.walls import SIDES, on_side
from pintcomm.simulation.case.inputs import InputFiles, shared_settings
from pintcomm.simulation.methods import with_defaults
from pintcomm.tools.idle_keys import idle_keys
from pintcomm.tools.problem_case import ProblemCase
from pintcomm.tools.vary import Variations, keys_of

MOST_VARIANTS = 100_000

Subject = Case | ProblemCase
"""What is run: a case or, in a study, a user's problem."""
_Subject = TypeVar("_Subject", Case, ProblemCase, Subject)
_LEFT_OUT_AT_DEFAULT = {
    "method": ("integrator", "node_type", "record_residuals"),
    "parallel": ("batch", "members"),
    "pint": ("method",),
}


@dataclass(frozen=True)
class Variant(Generic[_Subject]):
    """A case, and the values of the varied keys that made it, as the case holds them."""

    values: Mapping[str, Any]
    case: _Subject
    digests: Mapping[str, str] = field(default_factory=dict)
    """Of the files that the case reads, by key."""
    idle: frozenset[str] = frozenset()
    """The varied keys that have no meaning for this variant's method. Their values are None."""

    @property
    def label(self) -> str:
        return label_of({key: x for key, x in self.values.items() if key not in self.idle})


def as_case(case: Case | str | os.PathLike[str]) -> Case:
    return case if isinstance(case, Case) else Case.load(case)


def combinations(case: _Subject, vary: Variations, notes: list[str]) -> list[Variant[_Subject]]:
    """Make every combination, the last key changing fastest, so that all are checked at once.

    A key that only some of the varied methods take is set aside for the others.
    """
    if (count := math.prod(map(len, vary.values()))) > MOST_VARIANTS:
        raise InputError(f"that makes {count:,} combinations; the most is {MOST_VARIANTS:,}.")
    rows = (itertools.chain(*groups) for groups in itertools.product(*vary.values()))
    all_changes = [dict(zip(keys_of(vary), row, strict=True)) for row in rows]
    all_idle = [idle_keys(case.method, case.pint, changes) for changes in all_changes]
    refused = set.intersection(*all_idle)  # What no method takes is a mistake.
    variants: dict[str, Variant[_Subject]] = {}
    for changes, idle in zip(all_changes, all_idle, strict=True):
        if not (variant := _variant(case, changes, idle - refused, notes)):
            continue
        is_repeated = variants.setdefault(repr(variant.values), variant) is not variant
        if is_repeated and not (idle - refused) & changes.keys():
            raise InputError(f"{variant.label} is asked for twice.")
    return list(variants.values())


def _variant(
    case: _Subject, changes: dict[str, Any], idle: set[str], notes: list[str]
) -> Variant[_Subject] | None:
    def note(text: str) -> None:
        notes.extend({text} - {*notes})

    if "time.tolerance" in idle and changes.get("time.tolerance", case.time.tolerance):
        integrator = changes.get("method.integrator", case.method.integrator)
        if not changes.get("time.dt", case.time.dt):
            note(f"{integrator} is left out: it has no error estimate, and there is no time.dt.")
            return None
        note(f"{integrator} has no error estimate, so it runs without time.tolerance.")
    for key in (aside := [key for key in changes if key in idle]):
        if changes[key] is not None:
            note(f"{key} is set aside where the method has no use for it.")
    unset = {key: 1 if key.startswith("parallel.") else None for key in sorted(idle)}
    changed = case.replace(changes | unset)
    tables = all_tables(changed)
    values = {key: unset[key] if key in idle else _look_up(tables, key) for key in changes}
    return Variant(values, changed, idle=frozenset(key for key in aside if not unset[key]))


def agree_on(
    world: Comm, case: _Subject, variants: list[Variant[_Subject]], **options: object
) -> list[Variant[_Subject]]:
    """Collective: refuse ranks that plan different work. Gives the variants with digests."""
    varied = {
        key: list(dict.fromkeys(text_of(variant.values[key]) for variant in variants))
        for key in variants[0].values
    }
    points = {"vary": varied, "the list of points": [variant.label for variant in variants]}
    if isinstance(case, ProblemCase):  # Each run compares the problems themselves.
        tables = case.replace({"parallel.threads": None}).to_dict()
        require_same(world, {**tables, "exact": case.exact is not None, **points, **options})
        return variants
    require_same(world, {**shared_settings(case), **points, **options})
    files = InputFiles(world)
    return [replace(x, digests=files.digests(x.case)) for x in variants if isinstance(x.case, Case)]


def all_tables(case: Subject) -> dict[str, Any]:
    """Give the case's tables, with those keys too that `to_dict` leaves out at their default."""
    tables = case.to_dict()
    for table, keys in _LEFT_OUT_AT_DEFAULT.items():
        tables.setdefault(table, {}).update({x: getattr(getattr(case, table), x) for x in keys})
    return tables


def _look_up(tables: Any, key: str) -> Any:
    table, *parts = key.split(".")
    if table == "walls":  # It lists a component under a key of its own, such as "u.x".
        entry = tables.get(table, {}).get(".".join(part for part in parts if part not in SIDES))
        return next((on_side(entry, part) for part in parts if part in SIDES), entry)
    for part in key.split("."):
        if isinstance(tables, list):  # a vector
            tables = dict(zip("xyz", tables, strict=False))
        tables = tables.get(part) if isinstance(tables, Mapping) else None
    return _readable(key, tables)


def _readable(key: str, value: Any) -> Any:
    """Give text for what `text_of` would write as a grid's shape, or at great length."""
    if isinstance(value, Mapping) and ARRAY in value:
        return f"array {value[ARRAY].removeprefix('sha256:')[:12]}"
    is_listed = key in ("method.implicit", "method.explicit") or key.startswith("ensemble.")
    if not (is_listed and isinstance(value, list)):
        return value
    first = int(value[0]) if isinstance(value[0], int | float) else 0
    whole = range(first, first + len(value))
    return f"{first}..{whole[-1]}" if len(value) > 2 and value == list(whole) else str(value)


def text_of(value: Any) -> str:
    """Write a varied value shortly but exactly: 0.02, 64x64, gauss."""
    if isinstance(value, list):
        has_brackets = any(isinstance(part, str | list) for part in value)
        return (
            f"[{', '.join(map(text_of, value))}]"
            if has_brackets
            else "x".join(map(text_of, value)) or "none"
        )
    if isinstance(value, Mapping):
        return " ".join(f"{name}={text_of(part)}" for name, part in value.items())
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def label_of(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={text_of(value)}" for key, value in values.items())


def method_of(case: Subject) -> Method:
    """Give the case's method, with the defaults that a run would fill in."""
    layout = case.parallel
    ranks = Layout(layout.time or 1, layout.nodes, layout.space)
    return with_defaults(case.method, ranks, case.time)


def ranks_for(case: Subject, available: int) -> int:
    """Count the ranks that the case's layout takes, with one in time unless it asks for more."""
    layout = case.parallel
    counts = {"time": layout.time or 1, "nodes": layout.nodes, "space": layout.space}
    counts |= {"members": layout.members} if layout.members > 1 else {}
    if (needed := math.prod(counts.values())) > available:
        emulated = ", or use parallel.batch in place of parallel.time" * (counts["time"] > 1)
        raise InputError(
            f"parallel.{' x '.join(counts)} = {' x '.join(map(str, counts.values()))} takes "
            f"{needed} ranks, but the job has {available}. Start it with mpiexec -n {needed}"
            f"{emulated}."
        )
    return needed


@contextlib.contextmanager
def team(world: Comm, color: int) -> Iterator[Comm]:
    """Collective: the ranks that give the same `color`. All ranks meet again on leaving."""
    comm = world.Split(color, world.Get_rank())
    yield comm  # after an exception the ranks may be anywhere, and freeing is collective
    comm.Free()
    _wait_asleep(world)


def _wait_asleep(world: Any) -> None:
    """A rank spinning in a barrier would take a core from those still being timed."""
    if world.Get_size() > 1:
        meeting = world.Ibarrier()
        while not meeting.Test():
            time.sleep(0.002)
