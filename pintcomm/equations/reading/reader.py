"""Giving meaning to the tree of a typed expression: its names, functions and operators."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import sympy

from pintcomm.equations.reading import as_typed, vectors
from pintcomm.equations.reading.budget import Budget
from pintcomm.equations.reading.fixed_fields import KeyedFile, Noise
from pintcomm.equations.reading.shapes import Shapes
from pintcomm.equations.reading.vectors import (
    BY_COMPONENT,
    Components,
    Quantity,
    Spectrum,
    each,
    scalars_of,
)
from pintcomm.equations.reading.vocabulary import (
    AXIS_OF,
    DIFFERENTIAL,
    WAVENUMBER_NAMES,
    Scope,
    Vocabulary,
)
from pintcomm.equations.symbolic.derivatives import Calculus, size_of
from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    IDENTITY,
    TIME,
    WAVENUMBER,
    WAVENUMBERS,
    ZERO,
    Expr,
    Operator,
    Reduction,
    apply,
    constant,
    terms,
    total,
)
from pintcomm.errors import InputError
from pintcomm.language.by_member import per_member
from pintcomm.language.constants import FUNCTIONS, NOISES, UNIT_VECTORS, VECTOR_OPERATORS
from pintcomm.language.syntax import parse
from pintcomm.language.tree import (
    Binary,
    Compare,
    Component,
    FunctionCall,
    Name,
    Node,
    Number,
    Unary,
)
from pintcomm.settings import Case, Given
from pintcomm.settings.entries import TextOrFile, by_component
from pintcomm.space.grid import Grid


class Differentiated(NamedTuple):
    """A sum that is differentiated through its series, and the derivative that is taken of it."""

    operand: Expr
    operator: Operator


class _Definition(NamedTuple):
    """A definition that has been read, with what it adds to the parts and the depth of its user."""

    value: Quantity
    parts: int
    depth: int
    differentiated: list[Differentiated]


class Reader:
    """Reads a case's expressions, and collects in `sources` the fixed fields that they name.

    `differentiated` is about the entry that was read last. Without a `calculus`, all derivatives
    are left to the series.
    """

    def __init__(
        self,
        case: Case,
        shapes: Shapes,
        calculus: Calculus | None = None,
        share: range | None = None,
    ) -> None:
        """`share` has the members of an ensemble that this rank works on, by default all."""
        self._share = share
        self._case, self._shapes, self._calculus = case, shapes, calculus
        self.differentiated: list[Differentiated] = []
        self._words, self._budget = Vocabulary(case), Budget()
        self._field_names = (*case.equations, *case.constraints)
        domain = case.domain
        axes = Grid.of(domain.shape, domain.bounds, domain.boundary).mirrored_axes
        walled = self._field_names if axes else ()
        self.walled_fields = {x: axes for name in walled for x in shapes.symbols(name)}
        self._definitions: dict[tuple[object, ...], _Definition] = {}
        self._used: set[str] = set()
        self._solved: Mapping[Expr, Expr] = {}
        self.sources: dict[Expr, Noise | KeyedFile] = {}

    def read(self, entry: TextOrFile, key: str, scope: Scope) -> Quantity:
        """The meaning of a case's entry, which has a key such as "equations.u"."""
        self.differentiated = []
        return self._entry(entry, key, scope)

    def write_out(self, solved: Mapping[Expr, Expr]) -> None:
        """From here on, read each of these constrained fields as the expression that it equals."""
        self._solved, self._definitions = solved, {}

    def check_definitions(self) -> None:
        """Read the definitions that nothing uses, since a mistake there is still a mistake."""
        spare = Reader(self._case, self._shapes)
        for name, entry in self._case.definitions.items():
            if name in self._used:
                continue
            scope = Scope(self._field_names, definitions=(name,), in_diagnostic=True)
            try:
                spare._budget = Budget()
                spare.read(entry, f"definitions.{name}", scope)
            except InputError as error:
                try:
                    spare._budget = Budget()
                    spare.read(entry, f"definitions.{name}", scope._replace(in_filter=True))
                except InputError:
                    raise error from None

    def _entry(self, entry: TextOrFile, key: str, scope: Scope) -> Quantity:
        if isinstance(entry, str):
            node = parse(entry, key)
            value = self._read(node, scope)
            if not scope.definitions:
                self._budget.check_numbers(node, scalars_of(value))
            return value
        if isinstance(entry, Given):
            name = key.removeprefix("definitions.")
            is_vector = self._shapes.is_vector(key.partition(".")[2])
            symbols = tuple(
                map(sympy.Symbol, self._shapes.components(name) if is_vector else [name])
            )
            for axis, symbol in enumerate(symbols):
                self.sources[symbol] = KeyedFile(key, axis if is_vector else None)
            return symbols if is_vector else symbols[0]
        components = []
        for letter, part in zip(self._shapes.axes, entry, strict=True):
            inner = f"{key}.{letter}"
            components.append(self._entry(part, inner, scope))
            if isinstance(part, str):
                vectors.scalar(parse(part, inner), components[-1], "an entry of a list")
        return tuple(components)

    def _read(self, node: Node, scope: Scope) -> Quantity:
        self._budget.count(node, 1, scope.depth)
        try:
            return self._meaning(node, scope._replace(depth=scope.depth + 1))
        except ArithmeticError:
            raise node.error("this number is too large.") from None

    def _scalar(self, node: Node, scope: Scope, user: str) -> Expr:
        return vectors.scalar(node, self._read(node, scope), user)

    def _meaning(self, node: Node, scope: Scope) -> Quantity:
        match node:
            case Number(value):
                return constant(value)
            case Name():
                return self._name(node, scope)
            case Component(operand, axis):
                whole = vectors.vector(operand, self._read(operand, scope), f".{'xyz'[axis]}")
                if axis >= len(whole):
                    raise node.error(f"a vector in a {len(whole)}D domain has no {'xyz'[axis]}.")
                return whole[axis]
            case Unary(sign, operand):
                inner, factor = self._read(operand, scope), -1 if sign == "-" else 1
                if isinstance(inner, Spectrum):
                    return Spectrum(factor * inner.expr)
                return each(lambda part: factor * part, inner)
            case Binary(_, left, right):
                return vectors.arithmetic(node, self._read(left, scope), self._read(right, scope))
            case FunctionCall():
                return self._call(node, scope)
        raise node.error("a comparison belongs in where(a < b, p, q).")

    def _name(self, node: Name, scope: Scope) -> Quantity:
        name, case, is_own = node.name, self._case, node.name in self._words.own
        if scope.in_filter and name in WAVENUMBER_NAMES:
            if is_own:
                raise node.error(f"in a filter {name!r} is a wavenumber. Rename your own {name!r}.")
            return WAVENUMBER if name == "k" else WAVENUMBERS[self._words.axis(node, name)]
        if name in case.constants or name == "pi":
            value = case.constants.get(name, math.pi)
            return constant(per_member(value, self._share) if isinstance(value, tuple) else value)
        if name in case.definitions:
            return self._definition(node, scope)
        if not (is_own or name in ("t", "x", "y", "z", *UNIT_VECTORS)):
            raise node.error(self._words.unknown(name, scope))
        if scope.in_filter:
            raise self._words.not_in_a_filter(node)
        if is_own:
            return self._field(node, scope)
        if name == "t":
            return TIME
        axis = self._words.axis(node, name)
        if name in UNIT_VECTORS:
            return tuple(constant(other == axis) for other in range(len(self._shapes.axes)))
        return COORDINATES[axis]

    def _field(self, node: Name, scope: Scope) -> Expr | Components:
        if node.name not in scope.fields:
            raise node.error(f"the field {node.name!r} has no value here.")
        parts = tuple(self._solved.get(x, x) for x in self._shapes.symbols(node.name))
        self._budget.count(node, size_of(parts[0]) - 1, 0)
        return parts if self._shapes.is_vector(node.name) else parts[0]

    def _definition(self, node: Name, scope: Scope) -> Quantity:
        """The value of a definition, which is read once however often it is named."""
        name, budget = node.name, self._budget
        entry, where = self._case.definitions[name], f"definitions.{name}"
        if name in scope.definitions:
            circle = " -> ".join((*scope.definitions, name))
            raise node.error(f"this definition depends on itself: {circle}.")
        if scope.in_filter and any(isinstance(x, Given) for x in by_component(entry, "").values()):
            raise self._words.not_in_a_filter(node)
        self._used.add(name)
        key = (name, scope.fields, scope.in_filter, scope.in_diagnostic)
        if known := self._definitions.get(key):
            budget.count(node, known.parts, scope.depth + known.depth)
            self.differentiated += known.differentiated
            return known.value
        parts, deepest, budget.deepest = budget.parts, budget.deepest, 0
        first = len(self.differentiated)
        value = self._entry(entry, where, scope._replace(definitions=(*scope.definitions, name)))
        self._definitions[key] = _Definition(
            value, budget.parts - parts, budget.deepest - scope.depth, self.differentiated[first:]
        )
        budget.deepest = max(budget.deepest, deepest)
        return value

    def _call(self, node: FunctionCall, scope: Scope) -> Quantity:
        self._words.check_arity(node, scope)
        name, (first, *others) = node.function, node.arguments
        if name == "where":
            return self._where(node, scope)
        if name not in FUNCTIONS and scope.in_filter:
            raise self._words.not_in_a_filter(node)
        if name in VECTOR_OPERATORS:
            return self._vector_operator(node, scope)
        operand = vectors.field(first, self._read(first, scope))
        if name == "spectrum":
            return Spectrum(sympy.Add(*(Reduction.of(name, x) for x in scalars_of(operand))))
        if name not in BY_COMPONENT:
            vectors.scalar(first, operand, name)
        inner = scope._replace(in_filter=True) if name == "filter" else scope
        rest = [self._scalar(argument, inner, name) for argument in others]
        return each(lambda part: self._on_scalars(node, part, *rest), operand)

    def _on_scalars(self, node: FunctionCall, operand: Expr, *rest: Expr) -> Expr:
        name = node.function
        if name in FUNCTIONS:
            return as_typed.function(node, operand, *rest)
        if name in DIFFERENTIAL:
            if name in AXIS_OF:
                self._words.axis(node, name)
            return self._operate(node, DIFFERENTIAL[name], operand)
        if name == "filter":
            if rest[0].is_number:
                return rest[0] * operand
            return apply(Operator(filter=rest[0]), operand, self.walled_fields)
        if name in NOISES:
            noise = self._words.noise(node, operand, *rest)
            symbol = sympy.Symbol(f"{name}({', '.join(map(str, vars(noise).values()))})")
            while self.sources.setdefault(symbol, noise) != noise:  # Long lists may print alike.
                symbol = sympy.Symbol(f"{symbol.name}'")
            return symbol
        if name == "at":
            self._words.check_point(node, rest)
        return Reduction.of(name, operand, *rest)

    def _vector_operator(self, node: FunctionCall, scope: Scope) -> Quantity:
        before, dimensions = self._budget.parts, len(self._shapes.axes)
        values = [self._read(argument, scope) for argument in node.arguments]
        # A component of the result holds this many of the arguments' components.
        copies = {"grad": 1, "curl": 2, "cross": 2}.get(node.function, dimensions)
        self._budget.count(node, (copies - 1) * (self._budget.parts - before), 0)

        def slope(axis: int, operand: Expr) -> Expr:
            return self._operate(node, DIFFERENTIAL[f"d{'xyz'[axis]}"], operand)

        return vectors.operate(node, values, dimensions, slope)

    def _operate(self, node: FunctionCall, derivative: Operator, operand: Expr) -> Expr:
        exact = ZERO
        if derivative.is_local and self._calculus:
            exact, operand = self._calculus.split(derivative, operand)
            # Far shorter to work with than as much text, but not without a limit.
            self._budget.count(node, size_of(exact) // 20, 0)
            parts = terms(operand)
            for inner in dict.fromkeys(term.operator for term in parts if term.operator.is_local):
                bare = (t._replace(operator=IDENTITY) for t in parts if t.operator == inner)
                self.differentiated.append(Differentiated(total(bare), inner.then(derivative)))
        return exact + apply(derivative, operand, self.walled_fields)

    def _where(self, node: FunctionCall, scope: Scope) -> Quantity:
        test, *branches = node.arguments
        if not isinstance(test, Compare):
            raise node.error("write where(a < b, p, q).")
        sides = [self._scalar(side, scope, "a comparison") for side in (test.left, test.right)]
        return vectors.choice(test, sides, branches, [self._read(x, scope) for x in branches])
