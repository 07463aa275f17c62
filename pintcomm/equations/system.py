"""A case's equations, read, checked and split into an implicit and an explicit part."""

import copy
import functools
from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sympy

from pintcomm.equations.constraints import Constraints
from pintcomm.equations.elimination import Elimination, RateParts, separated
from pintcomm.equations.files import StoredField, refuse_mixed_times
from pintcomm.equations.noise.calendar import StepCalendar
from pintcomm.equations.noise.checks import check_noise
from pintcomm.equations.reading.entries import CaseEntries
from pintcomm.equations.reading.fixed_fields import Noise, SmoothNoise, WhiteNoise
from pintcomm.equations.reading.shapes import Shapes
from pintcomm.equations.splitting import implicit_terms, linear_terms
from pintcomm.equations.symbolic.algebra import MultiplierMatrix
from pintcomm.equations.symbolic.derivatives import Calculus
from pintcomm.equations.symbolic.expressions import TIME, Expr, Term, terms, total
from pintcomm.equations.symbolic.kinds import Kinds
from pintcomm.equations.symbolic.naming import entry_of
from pintcomm.equations.symbolic.parities import Basis
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.symbolic.sampling import Extent
from pintcomm.equations.walls.conditions import WallReader
from pintcomm.equations.walls.members import check_walls
from pintcomm.errors import InputError
from pintcomm.settings import Case, Given, Split
from pintcomm.settings.case import given_fields
from pintcomm.settings.entries import Text
from pintcomm.settings.pint_table import PARADIAG
from pintcomm.settings.walls import SIDES
from pintcomm.space.grid import Grid
from sweepers.modes.mode import coupled_groups

MOST_COUPLED_FIELDS = 8
"""The solve at each mode is written out, and its length grows with the cube of their number."""
_IN_KERNELS = ("equations.", "constraints.")

Agree = Callable[[Callable[[], Any]], Any]
"""Does something on every rank, and raises on all if it fails on one."""


class System:
    """Everything about the equations that does not depend on a device or a level.

    Fields are SymPy symbols, and a vector's components are fields with names such as "u.x".
    `fields` are those that evolve. Their time derivatives are `implicit` plus `explicit`, where
    `projection`, if there is one, is still to be applied to `explicit`.

    With a Chebyshev axis, no constraint is eliminated. The constrained fields then end `fields`,
    and for each of them `implicit` plus `explicit` is zero. That explicit part holds no field.

    Mappings keep the case's order, but for `initial`: there, a field comes after those that its
    start value names.
    """

    def __init__(
        self, case: Case, agree: Agree = lambda action: action(), share: range | None = None
    ) -> None:
        """`share` has the members of an ensemble that this rank works on, by default all."""
        domain, self.agree = case.domain, agree
        self.ensemble, self.share = case.ensemble, share or range(case.members or 1)
        self.members = len(self.share)
        self.grid = Grid.of(domain.shape, domain.bounds, domain.boundary)
        fraction = 2 / 3 if domain.dealias is True else float(domain.dealias or 1)
        self.extent = Extent(self.grid, (case.time.start, case.time.end))
        shapes = Shapes(case, lambda key, file: agree(self._file(key, file).holds_vector))
        self.fields = tuple(field for name in case.equations for field in shapes.symbols(name))
        names = filter(shapes.is_vector, (*case.equations, *case.constraints))
        self.vectors = {name: shapes.components(name) for name in names}
        """The names of the components of each vector field, evolving or constrained."""

        self._entries = entries = CaseEntries(case, shapes, Calculus(self.extent), self.share)
        self.constraints = Constraints(
            entries.constraints(),
            self.fields,
            self.grid,
            fraction,
            entries.reader.walled_fields,
            self.share,
        )
        self.constrained = dict(self.constraints.solved)
        """The eliminated fields of [constraints], as expressions of those that evolve."""
        self.projection: MultiplierMatrix | None = None
        entries.reader.write_out(self.constrained)
        self._read_equations(case)
        self.is_differential = tuple(field in self._parts for field in self.fields)
        self.conditions = WallReader(case, entries, shapes, self.fields).conditions()
        """Those of [walls], in the order of the fields, and for each the low wall's first."""
        self.kept_fraction = self.constraints.kept_fraction
        self.grid = self.grid.dealiased(self.kept_fraction)
        eliminated = (x for x in entries.constrained_fields if x not in self.fields)
        self.constrained = {x: self.constrained[x] for x in eliminated}

        entries.reader.write_out(self.constrained)
        self.cfl_rate = entries.cfl_rate(self.grid, fraction)
        """A field whose largest value is one over the longest step that `time.cfl` allows."""
        entries.reader.write_out({})
        self.initial, self.exact = _in_working_order(entries.initial()), entries.exact()
        self.diagnostics, self.numbers = entries.diagnostics(case.diagnostics, "diagnostics.")
        self.differentiated = entries.differentiated
        entries.reader.check_definitions()

        self._case, self._shapes, self.calendar = case, shapes, StepCalendar()
        self.sources: dict[Expr, Noise | StoredField] = {}
        self._take_sources(entries)
        stored = [x for x in self.sources.values() if isinstance(x, StoredField)]
        if len(stored) > 1:
            agree(lambda: refuse_mixed_times(stored))
        self.warnings = check_noise(case, self.grid, self.sources, entries.by_key) + self._check()
        self.warnings += [
            f"initial.{name} is not used, since constraints.{name} determines {name} at all times."
            for name in case.constraints
            if name in case.initial
        ]

    def measuring(self, text: Text) -> "System":
        """The same system with this expression as its one diagnostic, read after the set-up."""
        other = copy.copy(self)
        entries = CaseEntries(self._case, self._shapes, Calculus(self.extent), self.share)
        other.diagnostics, other.numbers = entries.diagnostics({"evaluate": text}, "")
        other._take_sources(entries)
        check_noise(self._case, self.grid, other.sources, entries.by_key)
        other._check_operands(entries)
        if other.needs_complex_grid and not self.needs_complex_grid:
            raise InputError(
                "evaluate: this needs complex values on the grid, and the case's are real. Take "
                "the real and imaginary parts apart, or put it in [diagnostics]."
            )
        return other

    def _take_sources(self, entries: CaseEntries) -> None:
        """Add the fixed fields that the entries name, and all that follows from them."""
        files = given_fields(self._case)
        self.sources = {
            symbol: x if isinstance(x, Noise) else self._file(x.key, files[x.key], x.axis)
            for symbol, x in entries.reader.sources.items()
        } | self.sources
        self.white_noises = {x: n for x, n in self.sources.items() if isinstance(n, WhiteNoise)}
        smooth = (x for x, source in self.sources.items() if isinstance(source, SmoothNoise))
        self.basis = Basis(self.extent, {*self.fields, *self.constrained, *smooth})
        self._kinds = self._find_kinds()
        self.complex_symbols = self._kinds.complex_symbols
        self.needs_complex_grid = bool(self.complex_symbols) or any(
            self._kinds.needs_complex_grid(expr, in_kernels=where.startswith(_IN_KERNELS))
            for where, expr in entries.by_key
        )

    @property
    def is_autonomous(self) -> bool:
        """Whether no explicit part depends on the time or the step. The walls still may."""
        changing = {TIME, *self.white_noises}
        return all(changing.isdisjoint(expr.free_symbols) for expr in self.explicit.values())

    @property
    def walls_move(self) -> bool:
        """Whether a value in [walls] depends on the time."""
        return any(TIME in condition.value.free_symbols for condition in self.conditions)

    @property
    def has_constraint_sources(self) -> bool:
        """Whether a row that does not evolve has an explicit part."""
        return any(terms(self.explicit[f]) for f in self.fields if f not in self._parts)

    @property
    def couplings(self) -> list[tuple[int, int]]:
        """The places (row, column) at which the implicit part's matrix has an entry."""
        index = self.fields.index
        pairs = {
            (index(f), index(term.operand)) for f, part in self.implicit.items() for term in part
        }
        return sorted(pairs)

    @functools.cached_property
    def projected_fields(self) -> list[Expr]:
        """Each field less its part that breaks the constraints. It is empty with no projection."""
        return [self.constraints.apply(row, self.fields) for row in self.projection or ()]

    def key_of(self, field: Expr) -> str:
        """Where the case gives the field's row, for the start of a message."""
        return f"{'equations' if field in self._parts else 'constraints'}.{field.name}"

    def split_as_text(self) -> dict[str, tuple[str, str]]:
        return {
            field.name: (show(total([*parts.implicit, *parts.reaction])), show(parts.explicit))
            for field, parts in self._parts.items()
        }

    def walls_as_text(self) -> dict[str, tuple[str, ...]]:
        """For each field that has conditions, those at the low wall and those at the high one."""
        axis, found = len(self.grid.axes) - 1, dict[str, dict[str, list[str]]]()
        for condition in self.conditions:
            sides = found.setdefault(condition.field.name, {side: [] for side in SIDES})
            sides[condition.side].append(condition.text(axis))
        return {name: tuple(map(", ".join, sides.values())) for name, sides in found.items()}

    def is_complex(self, expr: Expr) -> bool:
        return self._kinds.is_complex(expr)

    def _read_equations(self, case: Case) -> None:
        split: dict[Expr, tuple[list[Term], Expr]] = {}
        automatic: set[Expr] = set()
        for name, equation in case.equations.items():
            where = f"equations.{name}"
            if isinstance(equation, Split):
                stiff, rest = (
                    self._entries.for_field(name, text, f"{where}.{part}")
                    for part, text in vars(equation).items()
                )
                split |= {field: (terms(stiff[field]), rest[field]) for field in stiff}
            else:
                whole = self._entries.for_field(name, equation, where)
                split |= {field: ([], expr) for field, expr in whole.items()}
                automatic.update(whole)
        rows = {field: [*stiff, *terms(rest)] for field, (stiff, rest) in split.items()}
        implicit = implicit_terms(rows, self.constraints, self.grid)
        if case.pint.method == PARADIAG and len(rows) <= MOST_COUPLED_FIELDS:
            implicit = linear_terms(rows, implicit)
        for field, chosen in implicit.items():
            if field in automatic:
                split[field] = (chosen, total(term for term in rows[field] if term not in chosen))
        kept = self.constraints.rows if self.grid.has_chebyshev else {}
        self.fields += tuple(kept)
        self._parts: dict[Expr, RateParts] = {}
        for field, both in split.items():
            where = f"equations.{entry_of(field)}"
            self._parts[field] = separated(*both, self.constraints.reactions, where)
            self._check_implicit(self._parts[field].implicit, where)
        self.implicit = {f: [*parts.implicit, *parts.reaction] for f, parts in self._parts.items()}
        self.explicit = {field: parts.explicit for field, parts in self._parts.items()}
        for field, row in kept.items():
            self.implicit[field] = [term for term in row if term.operand in self.fields]
            self.explicit[field] = total(term for term in row if term.operand not in self.fields)
        if self.constraints.open:
            done = Elimination(self.constraints, self._parts, automatic)
            self._parts, self.implicit, self.explicit = done.parts, done.implicit, done.explicit
            self.projection = done.projection
            self.constrained |= done.values

    def _check_implicit(self, implicit: list[Term], where: str) -> None:
        for term in implicit:
            if term.operand not in self.fields:
                raise InputError(
                    f"{where}.implicit: {show(term.expr)} is not linear in the fields with a "
                    "constant coefficient. Move it to the explicit part."
                )

    def _file(self, key: str, source: Given, axis: int | None = None) -> StoredField:
        members = next(map(len, self.ensemble.values()), None)
        return StoredField(source, key, key.partition(".")[2], self.grid, axis, members)

    def _find_kinds(self) -> Kinds:
        complex_files = {
            symbol
            for symbol, source in self.sources.items()
            if isinstance(source, StoredField) and self.agree(source.describe)[1]
        }
        makings = {f: [self.explicit[f], total(self.implicit[f])] for f in self.fields}
        for field, start in self.initial.items():
            makings[field].append(start)
        for condition in self.conditions:
            makings[condition.field] += condition.as_expressions()
        makings |= {field: [expr] for field, expr in self.constrained.items()}
        for field, projected in zip(self.fields, self.projected_fields, strict=False):
            makings[field].append(projected)
        for components in self.vectors.values():
            for name in components:
                makings[sympy.Symbol(name)] += map(sympy.Symbol, components)
        return Kinds(self.grid, complex_files, makings)

    def _check_operands(self, entries: CaseEntries) -> None:
        for where, expr in entries.by_key:
            self._kinds.check_real_operands(expr, where)
            self.basis.check_operators(expr, where)

    def _check(self) -> list[str]:
        self._check_operands(self._entries)
        largest = max(map(len, coupled_groups(len(self.fields), self.couplings)))
        if largest > MOST_COUPLED_FIELDS and not self.grid.has_chebyshev:
            raise InputError(
                f"equations: at most {MOST_COUPLED_FIELDS} fields can be coupled implicitly."
            )
        warnings = []
        for field in self.fields:
            parts = [*self.implicit[field], *terms(self.explicit[field])]
            warnings += self.basis.check_terms(parts, self.key_of(field))
        for condition in self.conditions:
            warnings += self.basis.check_terms(terms(condition.value), condition.key)
        if self.grid.has_chebyshev:
            keys = {field: self.key_of(field) for field in self.fields}
            warnings += check_walls(
                self.implicit, self.explicit, keys, self.conditions, self.extent
            )
        return list(dict.fromkeys(warnings))


def _in_working_order(starts: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    needs = {
        field: sorted(expr.free_symbols & starts.keys(), key=str) for field, expr in starts.items()
    }
    try:
        return {field: starts[field] for field in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        circle = [field.name for field in reversed(error.args[1])]
        raise InputError(
            f"initial.{circle[0]}: this start value depends on itself: {' -> '.join(circle)}."
        ) from None
