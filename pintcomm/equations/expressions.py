"""Expressions as SymPy trees.

SymPy collects sums and products. Functions and operators are opaque nodes of our own, so that it
never expands or evaluates them, which could take any amount of time.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import sympy
from sympy.core.symbol import Str
from sympy.printing.str import StrPrinter

Expr = Any

TIME = sympy.Symbol("t")
COORDINATES = sympy.symbols("x y z")
WAVENUMBER = sympy.Dummy("k")
WAVENUMBERS = tuple(sympy.Dummy(name) for name in ("kx", "ky", "kz"))
ZERO = sympy.S.Zero


class Operator(NamedTuple):
    """A product of derivatives, powers of the Laplacian and a filter. They all commute."""

    orders: tuple[int, ...] = (0, 0, 0)
    laplacians: int = 0
    inverse_laplacians: int = 0
    filter: Expr = sympy.S.One

    def then(self, other: "Operator") -> "Operator":
        return Operator(
            tuple(a + b for a, b in zip(self.orders, other.orders, strict=True)),
            self.laplacians + other.laplacians,
            self.inverse_laplacians + other.inverse_laplacians,
            self.filter * other.filter,
        )

    def order_along(self, axis: int) -> int:
        return self.orders[axis] + 2 * self.laplacians

    @property
    def is_local(self) -> bool:
        return not self.inverse_laplacians and self.filter is sympy.S.One


IDENTITY = Operator()


class _Opaque(sympy.Expr):
    is_commutative = True
    is_number = False


class _Named(_Opaque):
    @classmethod
    def of(cls, name: str, *operands: Expr) -> Expr:
        return cls(Str(name), *operands)

    @property
    def name(self) -> str:
        return self.args[0].name

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args[1:]


class Function(_Named):
    """A pointwise function, or a comparison, of its operands."""


class Reduction(_Named):
    """`integral`, `mean`, `max`, `min` or `spectrum` of its one operand."""


class Applied(_Opaque):
    """An operator on an operand that is neither a sum nor itself `Applied`."""

    @property
    def operand(self) -> Expr:
        return self.args[0]

    @property
    def operator(self) -> Operator:
        *orders, laplacians, inverse_laplacians = map(int, self.args[1:-1])
        return Operator(tuple(orders), laplacians, inverse_laplacians, self.args[-1])


class Term(NamedTuple):
    """coefficient * operator(operand)."""

    coefficient: complex
    operator: Operator
    operand: Expr

    @property
    def expr(self) -> Expr:
        operator, core = self.operator, self.operand
        if operator != IDENTITY:
            counts = (*operator.orders, operator.laplacians, operator.inverse_laplacians)
            core = Applied(core, *map(sympy.Integer, counts), operator.filter)
        return core if self.coefficient == 1 else constant(self.coefficient) * core


def constant(value: complex) -> Expr:
    # Floats, since SymPy's integers grow without limit.
    return sympy.Float(value.real) + sympy.I * sympy.Float(value.imag)


def as_number(expr: Expr) -> complex:
    """A float unless it has an imaginary part."""
    value = complex(expr)
    return value if value.imag else value.real


def terms(expr: Expr, scale: complex = 1.0) -> list[Term]:
    """The expression as a sum. Constants are multiplied in; other products are left alone."""
    if expr.is_number:
        return [Term(scale * as_number(expr), IDENTITY, sympy.S.One)] if as_number(expr) else []
    if expr.is_Add:
        return [term for part in expr.args for term in terms(part, scale)]
    if expr.is_Mul and (numbers := [factor for factor in expr.args if factor.is_number]):
        core = sympy.Mul(*(factor for factor in expr.args if not factor.is_number))
        product = complex(scale * as_number(sympy.Mul(*numbers)))
        return terms(core, product if product.imag else product.real)
    if isinstance(expr, Applied):
        return [Term(scale, expr.operator, expr.operand)]
    return [Term(scale, IDENTITY, expr)]


def total(parts: Iterable[Term]) -> Expr:
    return sympy.Add(*(term.expr for term in parts))


def apply(operator: Operator, expr: Expr) -> Expr:
    kills_constants = operator._replace(filter=sympy.S.One) != IDENTITY
    return total(
        term._replace(operator=term.operator.then(operator))
        for term in terms(expr)
        if not (kills_constants and term.operand.is_number)
    )


def operands(expr: Expr) -> tuple[Expr, ...]:
    """The parts of an expression that are themselves values on the grid."""
    if isinstance(expr, Applied):
        return (expr.operand,)
    return expr.operands if isinstance(expr, _Named) else expr.args


def is_uniform(expr: Expr) -> bool:
    """Whether it has one value for the whole domain."""
    if isinstance(expr, Reduction) or expr == TIME:
        return True
    return not (expr.is_Symbol or isinstance(expr, Applied)) and all(
        map(is_uniform, operands(expr))
    )


def show(expr: Expr) -> str:
    """The expression as a user would type it, with parameters replaced by their values."""
    return _Printer({"order": "none"}).doprint(expr).replace("-1*", "-")


class _Printer(StrPrinter):
    def _print_Float(self, number: Expr) -> str:
        return f"{float(number):.6g}"

    def _print_ImaginaryUnit(self, _: Expr) -> str:
        return "1j"

    def _print_Dummy(self, symbol: Expr) -> str:
        return symbol.name

    def _print_Mul(self, product: Expr) -> str:
        if sympy.I not in product.args:
            return super()._print_Mul(product).removeprefix("1*")
        size, rest = (product / sympy.I).as_coeff_Mul()
        others = "" if rest == 1 else f"*{self.parenthesize(rest, 49)}"
        return f"{float(size):.6g}j{others}"

    def _print__Named(self, call: Expr) -> str:
        parts = [self._print(operand) for operand in call.operands]
        if call.name == "power":
            return "**".join(self.parenthesize(operand, 60) for operand in call.operands)
        if sign := {"less": " < ", "less_equal": " <= "}.get(call.name):
            return sign.join(parts)
        return f"{call.name}({', '.join(parts)})"

    _print_Function = _print_Reduction = _print__Named

    def _print_Applied(self, applied: Expr) -> str:
        operator, text = applied.operator, self._print(applied.operand)
        if operator.filter is not sympy.S.One:
            text = f"filter({text}, {self._print(operator.filter)})"
        counts = (operator.inverse_laplacians, operator.laplacians, *operator.orders)
        for name, count in zip(("inv_lap", "lap", "dx", "dy", "dz"), counts, strict=True):
            text = f"{name}(" * count + text + ")" * count
        return text
