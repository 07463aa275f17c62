"""A case: everything that describes one simulation."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from pintcomm.cases import built_in_cases
from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.language.syntax import parse, parse_condition
from pintcomm.language.tree import names_in
from pintcomm.settings import entries
from pintcomm.settings.arrays import Box, FromArray
from pintcomm.settings.ensemble import Constants, Ensemble, read_ensemble, resolve_parameters
from pintcomm.settings.entries import (
    Entries,
    FromFile,
    Given,
    Split,
    Text,
    TextOrFile,
    as_written,
    by_component,
    read_entries,
)
from pintcomm.settings.files import find_case, read_tables
from pintcomm.settings.layout import FIXED_TABLES, NAMED_TABLES, by_key, by_table
from pintcomm.settings.method_table import Method
from pintcomm.settings.overrides import for_every_axis, override
from pintcomm.settings.pint_table import Pint
from pintcomm.settings.tables import Domain, Output, Parallel, Time
from pintcomm.settings.values import is_list, number, shown
from pintcomm.settings.walls import SIDES, WallEntry, each_condition, read_walls

MOST_SNAPSHOTS = 10**7

_READERS: Mapping[str, Any] = {
    "equations": entries.equation,
    "initial": entries.expression_or_file,
    "exact": entries.expression,
    "definitions": entries.expression_or_file,
    "diagnostics": entries.expression,
    "constraints": entries.expression,
}
_ONLY_IF_GIVEN = ("constraints", "walls", "ensemble")
"""The first readers of result files refuse these tables."""
_MAY_HOLD_VALUES = ("initial", "definitions")
_MAY_USE_PARAMETERS = (
    *("domain.bounds", "time.start", "time.end", "time.dt", "time.max_dt", "output.every"),
)


@dataclass(frozen=True)
class Case:
    """Equations, their initial values, a domain and a time interval, and how to solve them.

    Each argument mirrors a table of the case file, and may be given as a plain dictionary.
    `name` is the stem of the default result file. `ensemble` gives parameters a value for each
    member, and a parameter that depends on those is kept as text.
    """

    equations: Mapping[str, Text | Split]
    initial: Mapping[str, TextOrFile]
    domain: Domain
    time: Time
    exact: Mapping[str, Text] = field(default_factory=dict)
    parameters: Mapping[str, float | complex | str] = field(default_factory=dict)
    definitions: Mapping[str, TextOrFile] = field(default_factory=dict)
    diagnostics: Mapping[str, Text] = field(default_factory=dict)
    method: Method = field(default_factory=Method)
    parallel: Parallel = field(default_factory=Parallel)
    output: Output = field(default_factory=Output)
    name: str = field(default="case", compare=False)
    constraints: Mapping[str, Text] = field(default_factory=dict)
    walls: Mapping[str, WallEntry] = field(default_factory=dict)
    pint: Pint = field(default_factory=Pint)
    ensemble: Ensemble = field(default_factory=dict)
    # Values as they were written, by key, so that they follow a change of a parameter or the axes.
    _formulas: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _constants: Constants = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._resolve_parameters()
        if entries.is_a_result(self.initial) and isinstance(self.equations, Mapping):
            self._put("initial", dict.fromkeys(self.equations, self.initial))
        for table, read in _READERS.items():
            self._put(table, read_entries(self._given(table), table, read))
        entries.check_names({table: getattr(self, table) for table in NAMED_TABLES})
        self._match_fields()
        for table in FIXED_TABLES:
            self._put(table, self._build(table))
        self._read_walls()
        self._count_components()
        self._sample_functions()
        self._check_combination()

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Case":
        """Read a case file, or the built-in case of that name."""
        path = find_case(source)
        names = {file: name for name, file in built_in_cases().items()}
        return cls._from_tables(read_tables(path), names.get(path, path.stem))

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any]) -> "Case":
        """The inverse of `to_dict`."""
        tables = dict(tables)
        name = tables.pop("name", "case")
        return cls._from_tables(by_table(tables), name)

    def to_dict(self) -> dict[str, Any]:
        """Every table in the types that JSON has, with constant expressions worked out."""
        named = {table: getattr(self, table) for table in NAMED_TABLES}
        for table in _ONLY_IF_GIVEN:
            if not named[table]:
                del named[table]
        fixed = {table: by_key(getattr(self, table), table) for table in FIXED_TABLES}
        if self.pint == Pint():
            del fixed["pint"]
        return as_written({"name": self.name, **named, **fixed})

    @property
    def members(self) -> int | None:
        """How many members the ensemble has, or None without one."""
        return next(map(len, self.ensemble.values()), None)

    @property
    def constants(self) -> Constants:
        """Every parameter's value, which is a tuple if each member has its own."""
        return self._constants

    def member(self, number: int) -> "Case":
        """The case of one member's own single run. Members count from 0."""
        count = self.members or 0
        if not -count <= number < count:
            raise InputError(f"the case has {count or 'no'} members, so none numbered {number}.")
        own = {name: values[number] for name, values in self.ensemble.items()}
        tables = self._as_typed()
        tables["parameters"] = own | {k: x for k, x in tables["parameters"].items() if k not in own}
        tables["parallel"].pop("members", None)
        place = (number % count, count, len(self.domain.shape))
        for table in _MAY_HOLD_VALUES:
            given = getattr(self, table).items()
            tables[table] = {name: entries.for_member(entry, *place) for name, entry in given}
        return self.from_dict(tables | {"ensemble": {}})

    def files(self) -> dict[str, FromFile]:
        """The files that the case reads, under keys such as "initial.u" or "definitions.f.x"."""
        return {key: x for key, x in given_fields(self).items() if isinstance(x, FromFile)}

    def replace(self, changes: Mapping[str, Any]) -> "Case":
        """A copy with other values for keys such as "time.dt". None removes a key.

        The domain keeps its number of axes, unless a new shape or new bounds list others.
        """
        tables = self._as_typed()
        if entries.is_a_result(start := changes.get("initial")):
            changes = {**changes, "initial": dict.fromkeys(self.equations, start)}
        override(tables, changes, len(self.domain.shape))
        case = self.from_dict(tables)
        self._refuse_unused_additions(case)
        return case

    def _as_typed(self) -> dict[str, Any]:
        """Every table, with constant expressions as they were written."""
        tables: dict[str, Any] = {table: {} for table in (*_ONLY_IF_GIVEN, "pint")}
        tables |= self.to_dict()
        for key, formula in self._formulas.items():
            table, name = key.split(".")
            tables[table][name] = formula
        return tables

    @classmethod
    def _from_tables(cls, tables: Mapping[str, Any], name: str) -> "Case":
        for table in ("equations", "initial", "domain", "time"):
            if table not in tables:
                raise InputError(f"the case has no [{table}] table.")
        return cls(**tables, name=name)

    def _put(self, table: str, value: Any) -> None:
        object.__setattr__(self, table, value)

    def _given(self, table: str) -> Any:
        return {} if getattr(self, table) is None else getattr(self, table)

    def _resolve_parameters(self) -> None:
        written = read_entries(self._given("parameters"), "parameters", lambda value, _: value)
        self._formulas.update(
            {f"parameters.{k}": x for k, x in written.items() if isinstance(x, str)}
        )
        self._put("ensemble", read_ensemble(self._given("ensemble")))
        table, constants = resolve_parameters(written, self.ensemble)
        self._put("parameters", Entries(table))
        self._put("_constants", constants)

    def _build(self, table: str) -> Any:
        values = by_key(self._given(table), table)
        shared = for_every_axis(values) if table == "domain" else {}
        for key in fields(FIXED_TABLES[table]):
            where = f"{table}.{key.name}"
            if key.default is MISSING:
                values.setdefault(key.name, None)  # the table then says that it is missing
            if where in _MAY_USE_PARAMETERS and key.name in values:
                values[key.name] = self._evaluate(values[key.name], where)
        built = FIXED_TABLES[table](**values)
        self._formulas.update({f"{table}.{key}": as_written(shared[key]) for key in shared})
        return built

    def _evaluate(self, value: Any, key: str) -> Any:
        if any(_texts(value)):
            self._formulas[key] = as_written(value)
        for name in (x for text in _texts(value) for x in sorted(names_in(parse(text, key)))):
            if isinstance(self.constants.get(name), tuple):
                raise InputError(
                    f"{key} uses {name!r}, which differs among the members of [ensemble], but all "
                    f"members share one grid and the same steps. To vary {key}, use a scan."
                )
        return _numbers(value, key, self.constants)

    def _match_fields(self) -> None:
        if not self.equations:
            raise InputError('[equations] is empty. Give a line per field, such as u = "lap(u)".')
        for table in ("initial", "exact"):
            given = getattr(self, table)
            by_field = {self._field_for(name, table): value for name, value in given.items()}
            if len(by_field) < len(given):
                raise InputError(f"[{table}] gives one field twice, in different letter case.")
            in_order = (name for name in (*self.equations, *self.constraints) if name in by_field)
            self._put(table, Entries({name: by_field[name] for name in in_order}))
        for name in self.equations:
            if name not in self.initial:
                raise InputError(f"initial.{name} is missing: every field needs an initial value.")

    def _field_for(self, name: str, table: str) -> str:
        known = (*self.equations, *self.constraints)
        alike = [other for other in known if other.lower() == name.lower()]
        if name in alike or len(alike) == 1:
            return name if name in alike else alike[0]
        hint = nearest(name, known)
        raise InputError(f"{table}.{name}: there is no equation for {name!r}.{hint}")

    def _read_walls(self) -> None:
        def field_for(name: str) -> str:
            if name in SIDES and name not in (*self.equations, *self.constraints):
                raise InputError(f"walls.{name}: name the field first, as in walls.FIELD.{name}.")
            return self._field_for(name, "walls")

        axes, own = len(self.domain.shape), {*self.constants, *self.definitions}
        self._put("walls", read_walls(self._given("walls"), field_for, axes, own))
        if self.walls and not self.domain.has_chebyshev:
            wanted = [*self.domain.boundaries[:-1], "chebyshev"]
            raise InputError(
                "[walls] gives the conditions of a 'chebyshev' axis, and the domain has none. "
                f"Set domain.boundary = {json.dumps(wanted)}, or remove [walls]."
            )

    def _count_components(self) -> None:
        axes = len(self.domain.shape)
        given = {f"{t}.{name}": x for t in _READERS for name, x in getattr(self, t).items()}
        for key, entry in list(given.items()):
            if isinstance(entry, Split):
                given |= {f"{key}.{part}": text for part, text in vars(entry).items()}
        for key, entry in given.items():
            if isinstance(entry, tuple) and len(entry) != axes:
                raise InputError(
                    f"{key} lists {len(entry)} component{'s' * (len(entry) > 1)}, but a vector "
                    f"in a {axes}D domain has {axes}: {shown(as_written(entry))}."
                )

    def _sample_functions(self) -> None:
        shape, box = self.domain.shape, Box(self.domain.bounds, self.domain.boundaries)

        def sampled(entry: TextOrFile, key: str) -> Any:
            if isinstance(entry, tuple):
                parts: dict[str, str | Given] = by_component(entry, key)
                return tuple(sampled(x, inner) for inner, x in parts.items())
            return entry.on(shape, box, key) if isinstance(entry, FromArray) else entry

        for table in _MAY_HOLD_VALUES:
            given = getattr(self, table)
            self._put(table, Entries({k: sampled(x, f"{table}.{k}") for k, x in given.items()}))

    def _check_combination(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[^/\0]+", self.name):
            raise InputError(f"name must do as a file name, which {shown(self.name)} does not.")
        if not self.method.kind.serves_cases:
            raise InputError(
                f"method.sweeper = {self.method.sweeper!r} is for problems written in Python. "
                "A case takes 'imex' or 'exponential'."
            )
        self.method.check_steps(self.time)
        self.pint.check_method(self.method)
        if self.method.predictor == "coarse" and not self.method.coarsen:
            raise InputError("method.predictor = 'coarse' needs a level in method.coarsen.")
        if self.parallel.members > (self.members or 1):
            has = f"only {self.members}" if self.members else "no [ensemble]"
            raise InputError(
                f"parallel.members = {self.parallel.members} shares an ensemble's members among "
                f"that many ranks, but the case has {has}."
            )
        every = self.output.every
        if every is not None and self.time.end - self.time.start > MOST_SNAPSHOTS * every:
            raise InputError(f"output.every ({every:g}) gives over {MOST_SNAPSHOTS:,} snapshots.")

    def _refuse_unused_additions(self, changed: "Case") -> None:
        """A mistyped name would otherwise add an entry that nothing reads, and change nothing."""
        used = changed._names_in_use()
        for table in ("parameters", "ensemble", "definitions"):
            known = self.definitions if table == "definitions" else self.constants
            for name in getattr(changed, table):
                if name not in used and name not in known:
                    hint = nearest(name, known)
                    raise InputError(f"{table}.{name}: the case does not use this name.{hint}")

    def _names_in_use(self) -> set[str]:
        written = [[getattr(self, table) for table in _READERS], self._formulas]
        written.append(list(self.time.cfl or ()))
        texts = (*_texts(written), *each_condition(self.walls))
        return set().union(*(names_in(x) for text in texts for x in parse_condition(text, "")))


def given_fields(case: Case) -> dict[str, Given]:
    """The files and arrays of a case, under keys such as "initial.u" or "definitions.f.x"."""
    return {
        key: source
        for table in _MAY_HOLD_VALUES
        for name, entry in getattr(case, table).items()
        for key, source in by_component(entry, f"{table}.{name}").items()
        if isinstance(source, Given)
    }


def _texts(value: Any, depth: int = 5) -> Iterator[str]:
    """Every expression inside the value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Split):
        yield from _texts((value.implicit, value.explicit))
    elif depth and (isinstance(value, Mapping) or is_list(value)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part, depth - 1)


def _numbers(value: Any, key: str, parameters: Mapping[str, Any], depth: int = 2) -> Any:
    """The value with each expression in it worked out."""
    if depth and is_list(value):
        return [_numbers(part, key, parameters, depth - 1) for part in value]
    return number(value, key, parameters) if isinstance(value, str) else value
