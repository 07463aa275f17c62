"""Reading each table of a case into scalar expressions, one for each field or component."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import sympy

from pintcomm.equations.reading import vectors
from pintcomm.equations.reading.reader import Differentiated, Reader
from pintcomm.equations.reading.shapes import Shapes
from pintcomm.equations.reading.vectors import Quantity, Spectrum, scalars_of
from pintcomm.equations.reading.vocabulary import Scope
from pintcomm.equations.symbolic.derivatives import Calculus
from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    ZERO,
    Expr,
    Function,
    Reduction,
    is_uniform,
)
from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.language.syntax import parse
from pintcomm.settings import Case
from pintcomm.settings.entries import TextOrFile
from pintcomm.space.grid import Grid


class Diagnostics(NamedTuple):
    exprs: dict[str, Expr]
    numbers: set[str]
    """The names in `exprs` that have one value for the whole domain."""


class CaseEntries:
    """It keeps all that it has read in `by_key`, for the checks that need the whole case."""

    def __init__(self, case: Case, shapes: Shapes, calculus: Calculus, share: range) -> None:
        self._case, self._shapes = case, shapes
        self.reader = Reader(case, shapes, calculus, share)
        self._every_field = Scope((*case.equations, *case.constraints))
        self.constrained_fields = [x for name in case.constraints for x in shapes.symbols(name)]
        self.by_key: list[tuple[str, Expr]] = []
        self.differentiated: dict[tuple[str, Differentiated], None] = {}
        """What is differentiated through its series, under each key of the case."""

    def for_field(
        self, name: str, entry: TextOrFile, key: str, scope: Scope | None = None
    ) -> dict[Expr, Expr]:
        """An entry that must be a vector if the field of this name is one, and else a scalar."""
        value, symbols = self.read(entry, key, scope), self._shapes.symbols(name)
        is_vector = self._shapes.is_vector(name)
        if isinstance(value, tuple) == is_vector:
            return dict(zip(symbols, scalars_of(value), strict=True))
        reason = "its constraint" if name in self._case.constraints else "its start value"
        kinds = ("a scalar", "a vector")
        fault = f"this is {kinds[not is_vector]}, but {name} is {kinds[is_vector]}, as {reason} is."
        if not isinstance(entry, str):
            raise InputError(f"{key}: {fault}")
        if vectors.is_typed_zero(node := parse(entry, key)):
            return dict.fromkeys(symbols, ZERO)
        zeros = ", ".join("0" * len(self._shapes.axes))
        raise node.error(
            fault + f" A vector starts from a list, such as [{zeros}]." * (not is_vector)
        )

    def constraints(self) -> dict[Expr, Expr]:
        return self._table("constraints", self._every_field)

    def exact(self) -> dict[Expr, Expr]:
        return self._table("exact", Scope(()))

    def initial(self) -> dict[Expr, Expr]:
        case = self._case
        starts: dict[Expr, Expr] = {}
        for name in case.equations:
            scope = Scope(tuple(case.equations), started=name)
            starts |= self.for_field(name, case.initial[name], f"initial.{name}", scope)
        return starts

    def diagnostics(self, table: Mapping[str, TextOrFile], prefix: str) -> Diagnostics:
        """Read these entries, whose keys in messages are their names after the prefix."""
        found, scope = Diagnostics({}, set()), self._every_field._replace(in_diagnostic=True)
        for name, entry in table.items():
            key = prefix + name
            value = self.read(entry, key, scope)
            if isinstance(value, Spectrum):
                is_zero = value.expr.is_number  # It was scaled by zero, and stays a spectrum.
                found.exprs[name] = Reduction.of("spectrum", ZERO) if is_zero else value.expr
                continue
            names = self._shapes.components(name) if isinstance(value, tuple) else (name,)
            found.exprs.update(zip(names, scalars_of(value), strict=True))
            # Told from the text, since dx(x) is a field although it comes to 1.
            typed = Reader(self._case, self._shapes).read(entry, key, scope)
            in_1d = len(self._shapes.axes) == 1
            is_number = all(is_uniform(x, in_1d) for x in scalars_of(typed))
            found.numbers.update(names if is_number else ())
        return found

    def cfl_rate(self, grid: Grid, kept_fraction: float) -> Expr | None:
        """The largest of Σ abs(u_i)/Δx_i over its Courant number, among the named velocities."""
        case, rates = self._case, []
        known = (*self._every_field.fields, *case.definitions)
        spacings = [(axis.high - axis.low) / (axis.points * kept_fraction) for axis in grid.axes]
        if grid.has_chebyshev:  # Its points crowd towards the walls.
            (low, high), z = grid.bounds[-1], COORDINATES[len(spacings) - 1]
            spacings[-1] *= math.pi / (high - low) * Function.of("sqrt", (z - low) * (high - z))
        for name, number in (case.time.cfl or {}).items():
            key = f"time.cfl.{name}"
            if name not in known:
                hint = nearest(name, [x for x in known if self._is_velocity(x)])
                raise InputError(f"{key}: there is no field or definition {name!r}.{hint}")
            if not self._is_velocity(name):
                raise InputError(
                    f"{key}: {name} is a scalar, and a velocity is a vector. "
                    'List its components in [definitions], as in U = ["u", "v"], and name that.'
                )
            speeds = (Function.of("abs", x) for x in scalars_of(self.read(name, key)))
            rates.append(
                sympy.Add(*(x / (h * number) for x, h in zip(speeds, spacings, strict=True)))
            )
        return functools.reduce(functools.partial(Function.of, "maximum"), rates) if rates else None

    def _is_velocity(self, name: str) -> bool:
        return self._shapes.is_vector(name) or len(self._shapes.axes) == 1

    def _table(self, table: str, scope: Scope) -> dict[Expr, Expr]:
        return {
            field: expr
            for name, entry in getattr(self._case, table).items()
            for field, expr in self.for_field(name, entry, f"{table}.{name}", scope).items()
        }

    def read(self, entry: TextOrFile, key: str, scope: Scope | None = None) -> Quantity:
        """The meaning of an entry, in which by default any field may be named."""
        value = self.reader.read(entry, key, self._every_field if scope is None else scope)
        self.by_key += [(key, expr) for expr in scalars_of(value)]
        self.differentiated |= {(key, part): None for part in self.reader.differentiated}
        return value
