"""Planning the explicit term as a few stages, with as few transforms as its form allows.

Spectral and physical stages alternate. A sum of operators on fields is formed among the
coefficients and transformed back once. Terms under one operator are added, and transformed once.
"""

from typing import Literal

import sympy

from pintcomm.equations.programs.stages import (
    Combine,
    Conversion,
    Differentiation,
    PlanStage,
    Pointwise,
    Reduce,
    Slot,
    SlotRow,
    Summand,
)
from pintcomm.equations.symbolic.expressions import (
    IDENTITY,
    TIME,
    Applied,
    Expr,
    Function,
    Operator,
    Reduction,
    Term,
    by_member,
    operands,
    terms,
    total,
)
from pintcomm.equations.symbolic.multipliers import Multiplier, by_chebyshev_order
from pintcomm.equations.system import System
from pintcomm.language.by_member import all_values
from pintcomm.space.grid import Parity

MOST_ROWS_AT_ONCE = 12
"""A stage with more may be done a few rows at a time, so it never overwrites what it reads."""


_Atom = tuple[Expr, Parity]
"""A field, or a pointwise expression to transform, with the series to expand it in."""


class StagePlan:
    """`stages` take the slot `values` to the slot `rates`, which only the last one fills."""

    _takes_short_cuts = True
    """Whether a transform may read `values`, or write the last slot, with no map between."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._varying = {TIME, *system.fields, *system.constrained}
        self.drawn: set[Expr] = set()
        """The white noises, which vary in the explicit term alone."""
        self.values = Slot("values", 0, len(system.fields))
        self.rates = Slot("rates", 0, len(system.fields))
        self.stages: list[PlanStage] = []
        self._sums: dict[frozenset[Expr], list[tuple[dict[Expr, complex], Expr]]] = {}
        self._slots: list[Slot] = []
        self._rows: dict[Expr, SlotRow] = {}
        self._add_stages()

    def _add_stages(self) -> None:
        self.drawn.update(self._system.white_noises)
        self._varying |= self.drawn
        exprs = [self._system.explicit[field] for field in self._system.fields]
        if any(map(terms, exprs)):
            self._spectral(exprs, self.rates)

    def _new(self, kind: Literal["spectral", "physical", "uniform"], rows: int) -> Slot:
        self._slots.append(Slot(kind, sum(old.kind == kind for old in self._slots), rows))
        return self._slots[-1]

    def _spectral(self, exprs: list[Expr], out: Slot) -> None:
        """Stages that fill `out` with the expressions' coefficients."""
        fields = self._system.fields
        forms = [self._linear_form(expr, out == self.rates) for expr in exprs]
        if out == self.rates and self._system.projection:
            forms = [self._mixed(row, forms) for row in self._system.projection]
        atoms = list(
            dict.fromkeys(atom for form in forms for atom in form if atom[0] not in fields)
        )
        places = {
            (f, self._system.grid.parity): SlotRow(self.values, i) for i, f in enumerate(fields)
        }
        if atoms:
            physical = self._physical([expr for expr, _ in atoms], True, out == self.rates)
            is_direct = forms == [{atom: ((1, IDENTITY),)} for atom in atoms]
            is_direct &= self._system.kept_fraction == 1 and self._takes_short_cuts
            spectral = out if is_direct else self._new("spectral", len(atoms))
            self.stages.append(Conversion(physical, spectral, [parity for _, parity in atoms]))
            if is_direct:
                return
            places |= {atom: SlotRow(spectral, row) for row, atom in enumerate(atoms)}
        sums = [[Summand(places[atom], form[atom], atom[1]) for atom in form] for form in forms]
        self.stages.append(Combine(self._differentiated(sums), out))

    def _differentiated(self, sums: list[list[Summand]]) -> list[list[Summand]]:
        """The same sums after stages that take their derivatives along a Chebyshev axis."""
        grid = self._system.grid
        split = [[(x, by_chebyshev_order(x.multiplier, grid)) for x in row] for row in sums]
        wanted = dict.fromkeys(
            (x.source, order) for row in split for x, parts in row for order in parts if order
        )
        places: dict[tuple[SlotRow, int], SlotRow] = {}
        for slot in dict.fromkeys(source.slot for source, _ in wanted):
            own = [(source, order) for source, order in wanted if source.slot == slot]
            out = self._new("spectral", len(own))
            self.stages.append(Differentiation(slot, [(x.row, order) for x, order in own], out))
            places |= {derivative: SlotRow(out, row) for row, derivative in enumerate(own)}
        return [
            [
                Summand(places.get((x.source, order), x.source), multiplier, x.parity)
                for x, parts in row
                for order, multiplier in parts.items()
            ]
            for row in split
        ]

    def _mixed(
        self, row: list[Multiplier], forms: list[dict[_Atom, Multiplier]]
    ) -> dict[_Atom, Multiplier]:
        """The sum of the forms, each under a multiplier. An atom that cancels is left out."""
        dot = self._system.constraints.algebra.dot
        atoms = dict.fromkeys(atom for form in forms for atom in form)
        sums = {atom: dot(row, (form.get(atom, ()) for form in forms)) for atom in atoms}
        return {atom: multiplier for atom, multiplier in sums.items() if multiplier}

    def _shared(self, group: list[Term]) -> tuple[complex, Expr]:
        """The sum as a multiple of an earlier one, so that a - b and b - a share a transform."""
        sizes = {term.operand: term.coefficient for term in group}
        if len(sizes) == len(group):
            for known, expr in self._sums.setdefault(frozenset(sizes), []):
                ratios = {sizes[operand] / known[operand] for operand in sizes}
                # A member of an ensemble may lack a term of the earlier sum.
                if len(ratios) == 1 and all(all_values(size).all() for size in known.values()):
                    return ratios.pop(), expr
            self._sums[frozenset(sizes)].append((sizes, total(group)))
        return 1, total(group)

    def _linear_form(self, expr: Expr, is_rate: bool) -> dict[_Atom, Multiplier]:
        system = self._system
        groups: dict[tuple[Operator, Parity], list[Term]] = {}
        linear = []
        for term in terms(expr):
            if term.operand in system.fields:
                linear.append(term)
            else:
                parity = (
                    system.basis.term_parity(term.operator)
                    if is_rate
                    else system.basis.operand_parity(term.operator, term.operand)
                )
                groups.setdefault((term.operator, parity), []).append(
                    term._replace(operator=IDENTITY)
                )
        form: dict[_Atom, Multiplier] = {}

        def add(atom: _Atom, coefficient: complex, operator: Operator) -> None:
            form[atom] = (*form.get(atom, ()), (coefficient, operator))

        for term in linear:
            group = groups.get((term.operator, system.grid.parity), [])
            # A field that is in physical space anyway joins its group there, for nothing.
            if any(_holds_bare(other.operand, term.operand) for other in group):
                group.append(term._replace(operator=IDENTITY))
            else:
                add((term.operand, system.grid.parity), term.coefficient, term.operator)
        for (operator, parity), group in groups.items():
            if len(group) == 1 and operator != IDENTITY:  # so dx(g) and 2*dy(g) share g
                add((group[0].operand, parity), group[0].coefficient, operator)
            elif operator != IDENTITY:
                size, expr = self._shared(group)
                add((expr, parity), size, operator)
            else:
                add((total(group), parity), 1, operator)
        return form

    def _physical(self, exprs: list[Expr], feeds_transform: bool, is_last: bool) -> Slot:
        """Stages that give the expressions' values at the points."""
        symbols: dict[Expr, Expr] = {}
        exprs = [self._with_leaves(expr, symbols) for expr in exprs]
        varying = [leaf for leaf in symbols if leaf.free_symbols & self._varying]
        varying = [leaf for leaf in varying if leaf not in self.drawn]
        self._reduce([leaf for leaf in varying if isinstance(leaf, Reduction)])
        inputs = self._to_points([leaf for leaf in varying if leaf not in self._rows])
        in_place = is_last and inputs is not None and inputs.rows == len(exprs) <= MOST_ROWS_AT_ONCE
        out = inputs if inputs and in_place else self._new("physical", len(exprs))
        leaves = {symbol: leaf for leaf, symbol in symbols.items()}
        rows = {leaf: self._rows[leaf] for leaf in varying}
        self.stages.append(Pointwise(exprs, leaves, rows, out, feeds_transform))
        return out

    def _reduce(self, reductions: list[Expr]) -> None:
        if reductions := [call for call in reductions if call not in self._rows]:
            source = self._physical([call.operands[0] for call in reductions], False, False)
            out = self._new("uniform", len(reductions))
            self.stages.append(Reduce(source, [call.name for call in reductions], out))
            self._rows |= {call: SlotRow(out, row) for row, call in enumerate(reductions)}

    def _to_points(self, leaves: list[Expr]) -> Slot | None:
        if not leaves:
            return None
        if set(leaves) == set(self._system.fields) and self._takes_short_cuts:
            leaves, source = list(self._system.fields), self.values
        else:
            source = self._new("spectral", len(leaves))
            self._spectral(leaves, source)
        out = self._new("physical", len(leaves))
        self.stages.append(Conversion(source, out, [self._parity(terms(x)[0]) for x in leaves]))
        self._rows |= {leaf: SlotRow(out, row) for row, leaf in enumerate(leaves)}
        return out

    def _parity(self, term: Term) -> Parity:
        return self._system.basis.result_parity(term.operator, term.operand)

    def _with_leaves(self, expr: Expr, symbols: dict[Expr, Expr]) -> Expr:
        """The expression with a numbered symbol for each part that arrives as an array."""

        def leaf(part: Expr) -> Expr:
            return symbols.setdefault(part, sympy.Symbol(f"#{len(symbols)}"))

        if (expr.is_number and not by_member(expr)) or expr == TIME:
            return expr
        is_test = isinstance(expr, Function) and expr.name.startswith("less")
        if not (expr.free_symbols & self._varying or is_test):
            return leaf(expr)
        if expr.is_Symbol or isinstance(expr, Applied | Reduction):
            return leaf(expr)
        if isinstance(expr, Function):
            return Function.of(expr.name, *(self._with_leaves(x, symbols) for x in expr.operands))
        if expr.is_Pow:
            return self._with_leaves(expr.base, symbols) ** expr.exp
        fixed = [part for part in expr.args if not part.free_symbols & self._varying]
        parts = [part for part in expr.args if part not in fixed]
        together = []
        if expr.is_Add:
            linear: dict[Parity, list[Term]] = {}
            parts, every_term = [], terms(sympy.Add(*parts))
            for term in every_term:
                # A real grid's coefficients cannot hold a sum such as dx(u) + 1j*dy(u).
                is_storable = self._system.needs_complex_grid or not term.coefficient.imag
                if term.operator == IDENTITY or not is_storable:
                    parts.append(term.expr)
                else:
                    linear.setdefault(self._parity(term), []).append(term)
            together = [leaf(total(group)) for group in linear.values()]
        parts.append(expr.func(*fixed))
        return expr.func(*together, *(self._with_leaves(part, symbols) for part in parts))


def _holds_bare(expr: Expr, field: Expr) -> bool:
    """Whether the field occurs outside all operators and reductions."""
    if isinstance(expr, Applied | Reduction):
        return False
    return expr == field or any(_holds_bare(part, field) for part in operands(expr))
