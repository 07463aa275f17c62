"""Reading [walls] into conditions, each linear in one field and its derivatives across the wall."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from pintcomm.equations.reading.entries import CaseEntries
from pintcomm.equations.reading.shapes import Shapes
from pintcomm.equations.reading.vectors import is_typed_zero, scalars_of
from pintcomm.equations.reading.vocabulary import Scope
from pintcomm.equations.symbolic.expressions import (
    ZERO,
    Expr,
    Operator,
    Term,
    constant,
    first_members,
    for_member,
    is_closed_form,
    terms,
    total,
)
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.walls.orders import are_dependent
from pintcomm.errors import InputError
from pintcomm.language.by_member import of_member
from pintcomm.language.member_errors import naming_member
from pintcomm.language.syntax import parse_condition
from pintcomm.language.tree import names_in
from pintcomm.settings import Case
from pintcomm.settings.walls import SIDES, Side, on_side
from pintcomm.space.grid import Grid


class WallCondition(NamedTuple):
    """At the wall, the sum of weights[n] times the field's n-th derivative across it is `value`."""

    field: Expr
    side: Side
    weights: tuple[complex, ...]
    value: Expr
    """A formula of the coordinates and the time."""
    key: str
    """Where the case gives it, such as "walls.T.low"."""

    def position(self, grid: Grid) -> float:
        """The last coordinate of its wall."""
        return grid.bounds[-1][SIDES.index(self.side)]

    def as_expressions(self) -> list[Expr]:
        return [self.value, *map(constant, self.weights)]

    def of_member(self, member: int) -> "WallCondition":
        """The condition with the numbers of one member of an ensemble."""
        weights = [of_member(weight, member) for weight in self.weights]
        while weights and not weights[-1]:
            weights.pop()
        if not weights:
            raise InputError(f"{self.key}: this condition does not hold {self.field.name}.")
        return self._replace(weights=tuple(weights), value=for_member(self.value, member))

    def text(self, axis: int) -> str:
        left = (
            Term(weight, Operator(tuple(order * (n == axis) for n in range(3))), self.field)
            for order, weight in enumerate(self.weights)
            if weight
        )
        return f"{show(total(left))} = {show(self.value)}"


class _Typed(NamedTuple):
    """A value, or an equation's left side less its right."""

    text: str
    parts: tuple[Expr, ...]
    is_vector: bool
    is_equation: bool
    is_zero: bool
    """It is a plain 0, which stands for the zero vector too."""


class WallReader:
    """Reads the conditions of a case whose scalar fields are `fields`."""

    def __init__(
        self, case: Case, entries: CaseEntries, shapes: Shapes, fields: Sequence[Expr]
    ) -> None:
        self._walls, self._entries, self._shapes, self._fields = case.walls, entries, shapes, fields
        self._names = {*case.equations, *case.constraints}
        self._axis = len(shapes.axes) - 1
        self._across = f"d{shapes.axes[-1]}"

    def conditions(self) -> list[WallCondition]:
        """All conditions, in the order of the fields, and for each the low wall's first."""
        found: dict[tuple[Expr, str], list[WallCondition]] = {}
        for name, entry in self._walls.items():  # A component comes after its vector, and wins.
            for side in SIDES:
                if (texts := on_side(entry, side)) is None:
                    continue
                key = f"walls.{name}" + f".{side}" * (texts is not entry)
                own = [
                    self._condition(field, side, residual, key)
                    for field, residual in self._residuals(name, texts, key)
                ]
                found |= {(x.field, side): [y for y in own if y.field == x.field] for x in own}
        for alike in found.values():
            weights = (constant(weight) for x in alike for weight in x.weights)
            if not (members := first_members(sympy.Tuple(*weights))):
                self._check_independent(alike)
            for member in members:
                with naming_member(member):
                    self._check_independent([x.of_member(member) for x in alike])
        return [x for field in self._fields for side in SIDES for x in found.get((field, side), ())]

    def _residuals(
        self, name: str, texts: str | tuple[str, ...], key: str
    ) -> Iterator[tuple[Expr, Expr]]:
        """Each scalar field of the entry, with an expression that is zero at the wall."""
        whole, _, axis = name.partition(".")
        if axis and not self._shapes.is_vector(whole):
            raise InputError(f"{key}: {whole} is a scalar, which has no components.")
        targets = (sympy.Symbol(name),) if axis else self._shapes.symbols(name)
        is_vector = self._shapes.is_vector(name)
        items = [self._read(text, key) for text in ([texts] if isinstance(texts, str) else texts)]
        is_by_component = is_vector and not (
            isinstance(texts, str) or any(x.is_vector for x in items)
        )
        if is_by_component and len(items) != len(targets) and not all(x.is_equation for x in items):
            raise InputError(
                f"{key} lists {len(items)} component{'s' * (len(items) > 1)}, but a vector in a "
                f"{len(targets)}D domain has {len(targets)}."
            )
        for place, item in enumerate(items):
            own, parts = targets, item.parts
            if item.is_vector and not is_vector:
                raise InputError(f"{key}: {item.text} is a vector, but {name} is a scalar.")
            if is_vector and not item.is_vector:
                if item.is_equation:
                    own = (next((x for x in targets if x in parts[0].free_symbols), targets[0]),)
                elif is_by_component:
                    own = (targets[place],)
                elif item.is_zero:
                    parts *= len(targets)
                else:
                    raise InputError(
                        f"{key}: {item.text} is a scalar, but {name} is a vector. List a value "
                        f"for each component, or name one, as in {name}.x."
                    )
            for field, part in zip(own, parts, strict=True):
                yield field, part if item.is_equation else field - part

    def _read(self, text: str, key: str) -> _Typed:
        nodes = parse_condition(text, key)
        # With no field in scope, a mistyped value is not told to name one.
        is_plain = len(nodes) == 1 and self._names.isdisjoint(names_in(nodes[0]))
        scope = Scope(()) if is_plain else None
        values = [self._entries.read(node.span.source, key, scope) for node in nodes]
        left, *right = map(scalars_of, values)
        is_vector = any(isinstance(value, tuple) for value in values)
        if not right:
            if any(not part.free_symbols.isdisjoint(self._fields) for part in left):
                raise nodes[0].error(
                    "a value on a wall cannot depend on a field. "
                    f'If this is to be zero there, write "{text} = 0".'
                )
            return _Typed(text, left, is_vector, False, is_typed_zero(nodes[0]))
        for node, value in zip(nodes, values, strict=True):
            if is_vector and not (isinstance(value, tuple) or is_typed_zero(node)):
                raise node.error("this is a scalar, but the equation's other side is a vector.")
        count = max(len(left), len(right[0]))
        sides = (side * (count // len(side)) for side in (left, right[0]))
        return _Typed(
            text, tuple(a - b for a, b in zip(*sides, strict=True)), is_vector, True, False
        )

    def _condition(self, field: Expr, side: Side, residual: Expr, key: str) -> WallCondition:
        weights: dict[int, complex] = {}
        rest = []
        for term in terms(residual):
            if fault := self._fault(term, field):
                raise InputError(f"{key}: {show(term._replace(coefficient=1).expr)} {fault}")
            if term.operand == field:
                order = term.operator.order_along(self._axis)
                weights[order] = weights.get(order, 0) + term.coefficient
            else:
                rest.append(term._replace(coefficient=-term.coefficient))
        if not any(weights.values()):
            raise InputError(f"{key}: this condition does not hold {field.name}.")
        highest = max(order for order, weight in weights.items() if weight)
        in_order = tuple(weights.get(order, 0.0) for order in range(highest + 1))
        return WallCondition(field, side, in_order, total(rest) if rest else ZERO, key)

    def _fault(self, term: Term, field: Expr) -> str | None:
        """Why a condition on this field cannot hold the term."""
        held = term.operand.free_symbols.intersection(self._fields)
        if not held:
            return (
                None
                if is_closed_form(term.expr)
                else "cannot be a wall's value, which is a formula of place and time: it holds no "
                "noise, file, reduction, or derivative of what is not smooth."
            )
        if others := held - {field}:
            return (
                f"is not a term in {field.name} alone, and a condition cannot couple it to "
                f"{min(other.name for other in others)}."
            )
        if term.operand != field:
            factors = [x for x in sympy.Mul.make_args(term.operand) if field in x.free_symbols]
            inner = terms(factors[0]) if len(factors) == 1 else []
            if inner and all(x.operand == field or field not in x.expr.free_symbols for x in inner):
                return "has a coefficient that varies. In a condition, only the value may."
            return f"is not linear in {field.name}, as a condition must be."
        operator = term.operator
        if not operator.is_local or any(map(operator.order_along, range(self._axis))):
            return (
                f"acts along the wall. A condition holds only {field.name} and its derivatives "
                f"across it, such as {self._across}({field.name})."
            )
        return None

    def _check_independent(self, alike: list[WallCondition]) -> None:
        """Refuse conditions on one field at one wall that repeat or contradict each other."""
        matrix = np.zeros((len(alike), max(len(x.weights) for x in alike)), complex)
        for row, condition in zip(matrix, alike, strict=True):
            row[: len(condition.weights)] = condition.weights
        if are_dependent(matrix):
            listed = "; ".join(condition.text(self._axis) for condition in alike)
            raise InputError(
                f"{alike[0].key}: these conditions at the {alike[0].side} wall repeat or "
                f"contradict each other: {listed}. A list holds conditions for one wall. For one "
                "on each, write { low = ..., high = ... }."
            )
