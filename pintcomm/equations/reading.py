"""Giving meaning to the tree of a typed expression: its names, functions and operators."""

import cmath
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import sympy

from pintcomm.equations.expressions import (
    COORDINATES,
    TIME,
    WAVENUMBER,
    WAVENUMBERS,
    Expr,
    Function,
    Operator,
    Reduction,
    apply,
    as_number,
    constant,
)
from pintcomm.errors import InputError
from pintcomm.settings import Case, FromFile
from pintcomm.settings.constants import FUNCTIONS, OPERATORS, REDUCTIONS, constant_value
from pintcomm.settings.suggest import nearest
from pintcomm.settings.syntax import LARGEST_EXPONENT, parse
from pintcomm.settings.tree import Binary, Call, Compare, Name, Node, Number, Unary, walk

MOST_PARTS = 20_000
MOST_DEPTH = 100
"""Both count an expression with its definitions written out."""

_OPERATORS = {
    "dx": Operator(orders=(1, 0, 0)),
    "dy": Operator(orders=(0, 1, 0)),
    "dz": Operator(orders=(0, 0, 1)),
    "lap": Operator(laplacians=1),
    "inv_lap": Operator(inverse_laplacians=1),
}
_ARITY = {
    **dict.fromkeys((*OPERATORS, *REDUCTIONS), 1),
    **{name: function.arity for name, function in FUNCTIONS.items()},
    "filter": 2,
    "where": 3,
}
_AXIS_OF = {name: axis for axis, x in enumerate("xyz") for name in (x, f"d{x}", f"k{x}")}


@dataclass(frozen=True)
class Noise:
    seed: int


class _Scope(NamedTuple):
    fields: tuple[str, ...]
    """Those that may be named here."""
    in_filter: bool = False
    definitions: tuple[str, ...] = ()
    """Those being written out, to catch a circle."""
    depth: int = 0


class Reader:
    """Reads a case's expressions, and collects in `sources` the fixed fields that they name."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._dimensions = len(case.domain.shape)
        self._parts = 0
        self.sources: dict[Expr, Noise | FromFile] = {}

    def read(self, text: str, where: str, fields: tuple[str, ...], spectrum: bool = False) -> Expr:
        """With `spectrum`, the whole expression may be a call of that."""
        node, scope = parse(text, where), _Scope(fields)
        self._parts = 0
        if spectrum and isinstance(node, Call) and node.function == "spectrum":
            self._check_arity(node)
            return Reduction.of("spectrum", self._read(node.arguments[0], scope))
        return self._read(node, scope)

    def check_definitions(self) -> None:
        """Also those that nothing uses, since a mistake there is still a mistake."""
        for name, text in self._case.definitions.items():
            if isinstance(text, FromFile):
                continue
            node = parse(text, f"definitions.{name}")
            scope = _Scope(tuple(self._case.equations), definitions=(name,))
            try:
                Reader(self._case)._read(node, scope)
            except InputError as error:
                try:
                    Reader(self._case)._read(node, scope._replace(in_filter=True))
                except InputError:
                    raise error from None

    def _read(self, node: Node, scope: _Scope) -> Expr:
        self._parts += 1
        if self._parts > MOST_PARTS or scope.depth > MOST_DEPTH:
            raise node.error(
                f"with its definitions written out, the expression has more than {MOST_PARTS} "
                f"parts or is nested more than {MOST_DEPTH} deep."
            )
        scope = scope._replace(depth=scope.depth + 1)
        match node:
            case Number(value):
                return constant(value)
            case Name():
                return self._name(node, scope)
            case Unary(sign, operand):
                return (-1 if sign == "-" else 1) * self._read(operand, scope)
            case Binary():
                return self._arithmetic(node, scope)
            case Call():
                return self._call(node, scope)
        raise node.error("a comparison belongs in where(a < b, p, q).")

    def _name(self, node: Name, scope: _Scope) -> Expr:
        name, case = node.name, self._case
        is_own = name in case.parameters or name in case.definitions or name in case.equations
        if scope.in_filter and name in ("k", "kx", "ky", "kz"):
            if is_own:
                raise node.error(f"in a filter {name!r} is a wavenumber. Rename your own {name!r}.")
            return WAVENUMBER if name == "k" else WAVENUMBERS[self._axis(node, name)]
        if name in case.parameters or name == "pi":
            return constant(constant_value(node, case.parameters))
        if isinstance(text := case.definitions.get(name), str):
            if name in scope.definitions:
                circle = " -> ".join((*scope.definitions, name))
                raise node.error(f"this definition depends on itself: {circle}.")
            inner = scope._replace(definitions=(*scope.definitions, name))
            return self._read(parse(text, f"definitions.{name}"), inner)
        if not (is_own or name in ("t", "x", "y", "z")):
            raise node.error(self._unknown(name, scope))
        if scope.in_filter:
            raise node.error("a filter is a function of k, kx, ky, kz and constants alone.")
        if name in case.equations and name not in scope.fields:
            raise node.error(f"the field {name!r} has no value here.")
        if isinstance(text, FromFile):
            self.sources[sympy.Symbol(name)] = text
        if is_own:
            return sympy.Symbol(name)
        return TIME if name == "t" else COORDINATES[self._axis(node, name)]

    def _unknown(self, name: str, scope: _Scope) -> str:
        if name in _ARITY:
            return f"{name!r} is a function. Write {name}(...)."
        if name in ("i", "j", "I"):
            return f"unknown name {name!r}. The imaginary unit is 1j."
        case = self._case
        own = [*scope.fields, *case.parameters, *case.definitions]
        known = [*own, "pi", "t", *"xyz"[: self._dimensions]]
        return f"unknown name {name!r}.{nearest(name, known)}"

    def _axis(self, node: Node, name: str) -> int:
        if _AXIS_OF[name] >= self._dimensions:
            raise node.error(f"there is no {name!r} in a {self._dimensions}D domain.")
        return _AXIS_OF[name]

    def _arithmetic(self, node: Binary, scope: _Scope) -> Expr:
        left, right = self._read(node.left, scope), self._read(node.right, scope)
        if left.is_number and right.is_number:
            folded = replace(
                node, left=_literal(node.left, left), right=_literal(node.right, right)
            )
            return constant(constant_value(folded, {}))
        if node.op in "+-":
            return left + right if node.op == "+" else left - right
        if node.op == "/" and right.is_number and as_number(right) == 0:
            raise node.error("this divides by zero.")
        result = {"*": operator.mul, "/": operator.truediv, "**": _power}[node.op](left, right)
        factors = (part.as_coeff_Mul()[0] for part in sympy.Add.make_args(result))
        if not all(cmath.isfinite(complex(factor)) for factor in factors):
            raise node.error("this number is too large.")
        return result

    def _check_arity(self, node: Call) -> None:
        name = node.function
        if name not in _ARITY:
            case = self._case
            if name in case.parameters or name in case.definitions or name in case.equations:
                raise node.error(f"{name!r} is not a function. Write a product as {name}*(...).")
            raise node.error(f"unknown function {name!r}.{nearest(name, _ARITY)}")
        if len(node.arguments) != _ARITY[name]:
            count = ("one argument", "two arguments", "three arguments")[_ARITY[name] - 1]
            hint = f" For the larger or smaller of two values, write {name}imum(a, b)."
            raise node.error(f"{name} takes {count}.{hint if name in ('max', 'min') else ''}")

    def _call(self, node: Call, scope: _Scope) -> Expr:
        self._check_arity(node)
        name = node.function
        if name == "where":
            return self._where(node, scope)
        if name not in FUNCTIONS and scope.in_filter:
            raise node.error("a filter is a function of k, kx, ky, kz and constants alone.")
        if name == "spectrum":
            raise node.error("spectrum(...) can only be the whole of an entry in [diagnostics].")
        if name == "filter":
            factor = self._read(node.arguments[1], scope._replace(in_filter=True))
            operand = self._read(node.arguments[0], scope)
            return factor * operand if factor.is_number else apply(Operator(filter=factor), operand)
        values = [self._read(argument, scope) for argument in node.arguments]
        if name in _OPERATORS:
            if name in _AXIS_OF:
                self._axis(node, name)
            return apply(_OPERATORS[name], *values)
        if name == "noise":
            return self._noise(node, *values)
        if name in REDUCTIONS:
            return Reduction.of(name, *values)
        if all(value.is_number for value in values):
            numbers = tuple(map(_literal, node.arguments, values))
            return constant(constant_value(replace(node, arguments=numbers), {}))
        return Function.of(name, *values)

    def _where(self, node: Call, scope: _Scope) -> Expr:
        test, *branches = node.arguments
        if not isinstance(test, Compare):
            raise node.error("write where(a < b, p, q).")
        sides = [self._read(side, scope) for side in (test.left, test.right)]
        low, high = sides if "<" in test.op else reversed(sides)
        if_true, if_false = (self._read(branch, scope) for branch in branches)
        if low.is_number and high.is_number and low.is_real and high.is_real:
            holds = float(low) <= float(high) if "=" in test.op else float(low) < float(high)
            return if_true if holds else if_false
        condition = Function.of("less_equal" if "=" in test.op else "less", low, high)
        return Function.of("where", condition, if_true, if_false)

    def _noise(self, node: Call, seed: Expr) -> Expr:
        value = as_number(seed) if seed.is_number else -1.0
        if not (isinstance(value, float) and value.is_integer() and 0 <= value < 2**32):
            raise node.error("the seed of noise is a whole number from 0 to 2**32 - 1.")
        symbol = sympy.Symbol(f"noise({int(value)})")
        self.sources[symbol] = Noise(int(value))
        return symbol


def _literal(node: Node, value: Expr) -> Number:
    # Typed as complex, it stays so: sqrt(-1 + 0j) has a value where sqrt(-1) has none.
    is_typed_complex = any(
        isinstance(n, Number) and isinstance(n.value, complex) for n in walk(node)
    )
    return Number(complex(value) if is_typed_complex else as_number(value), span=node.span)


def _power(base: Expr, exponent: Expr) -> Expr:
    """Whole powers become products, which are fast and hold for a negative base."""
    number = as_number(exponent) if exponent.is_number else None
    if isinstance(number, float) and number.is_integer() and abs(number) <= LARGEST_EXPONENT:
        return base ** int(number)
    return Function.of("power", base, exponent)
