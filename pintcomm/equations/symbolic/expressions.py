"""Expressions as SymPy trees.

SymPy collects sums and products. Functions and operators are opaque nodes of our own, so that it
never expands or evaluates them, which could take any amount of time.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sympy
from sympy.core.symbol import Str

from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember, of_member

Expr = Any
WalledFields = Mapping[Expr, tuple[int, ...]]
"""For each field, the axes along which it is a cosine or sine series. Empty if there are none."""

TIME = sympy.Symbol("t")
COORDINATES = sympy.symbols("x y z")
WAVENUMBER = sympy.Dummy("k")
WAVENUMBERS = tuple(sympy.Dummy(name) for name in ("kx", "ky", "kz"))
ZERO = sympy.S.Zero
ON_A_WALL = ("low", "high")
IN_DIAGNOSTICS_ONLY = ("spectrum", "profile", "at", *ON_A_WALL)
_NUMBERS_KEPT = 4096
"""A case uses the same few numbers again and again, and SymPy is slow to make and to read one."""


class Operator(NamedTuple):
    """A filter, then powers of the Laplacian, then derivatives: one factor on each mode."""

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
    """A pointwise function, or a comparison, of its operands.

    Two leave the value alone: `group` is a bracket that SymPy cannot open, and `complex` adds 0j.
    `quotient` is a/b, but 0 where that fails because b has overflowed.
    """


class Reduction(_Named):
    """`integral`, `mean`, `max`, `min`, `spectrum`, `profile` or `at` of its first operand.

    The further operands of `at` are a point's coordinates. A profile varies along the last axis.
    `low` and `high` are the values at an end of the last axis, and vary along the others.
    """


class Applied(_Opaque):
    """An operator on an operand that is not a sum. Only between walls can that be `Applied` too."""

    @property
    def operand(self) -> Expr:
        return self.args[0]

    @property
    def operator(self) -> Operator:
        *orders, laplacians, inverse_laplacians = map(int, self.args[1:-1])
        return Operator(tuple(orders), laplacians, inverse_laplacians, self.args[-1])


class MemberNumber(sympy.AtomicExpr):
    """A number with a value for each member of an ensemble. SymPy carries it along, unopened."""

    is_commutative = is_number = True
    value: ByMember

    def __new__(cls, value: ByMember) -> "MemberNumber":
        number = super().__new__(cls)
        number.value = value
        return number

    def __getnewargs__(self) -> tuple[ByMember]:
        return (self.value,)

    def _hashable_content(self) -> tuple[object, ...]:
        return self.value.key

    def _sympystr(self, _: object) -> str:
        return f"members{self.value.key}"


class Term(NamedTuple):
    """coefficient * operator(operand). In an ensemble, the coefficient may be a `ByMember`."""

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


@functools.lru_cache(_NUMBERS_KEPT, typed=True)
def constant(value: complex | ByMember) -> Expr:
    if isinstance(value, ByMember):
        return MemberNumber(value)
    # Floats, since SymPy's integers grow without limit.
    if value and not value.imag:
        return sympy.Float(value.real)
    return sympy.Float(value.real) + sympy.I * sympy.Float(value.imag)


class NumberTooLarge(InputError, OverflowError):
    """The reader says where, if it meets one. Regrouping terms can still make one later."""


def as_number(number: Any) -> complex:
    """A float unless it has an imaginary part. One that differs among members is a `ByMember`."""
    if isinstance(number, sympy.Expr):
        number = _worked_out(number)
    value: Any = number if isinstance(number, complex | ByMember) else float(number)
    sizes = abs(value.values) if isinstance(value, ByMember) else None
    if not math.isfinite(math.hypot(value.real, value.imag) if sizes is None else sizes.max()):
        raise NumberTooLarge("multiplied together, the numbers in an expression are too large.")
    return value if value.imag else value.real


@functools.lru_cache(_NUMBERS_KEPT, typed=True)
def _worked_out(number: Expr) -> complex | ByMember:
    if isinstance(number, MemberNumber):
        return number.value
    if not number.args:
        return 1j if number is sympy.I else float(number)
    # By floats, since SymPy would raise its precision without limit where parts cancel.
    parts = [as_number(part) for part in number.args]
    if number.is_Pow:
        return parts[0] ** parts[1]
    return sum(parts) if number.is_Add else math.prod(parts)


def by_member(expr: Expr) -> bool:
    """Whether it holds a number that differs among an ensemble's members."""
    return expr.has(MemberNumber)


def for_member(expr: Expr, member: int) -> Expr:
    """The expression with one member's numbers, by its place in the whole ensemble."""
    numbers = expr.atoms(MemberNumber)
    return expr.xreplace({x: constant(of_member(x.value, member)) for x in numbers})


def first_members(expr: Expr) -> list[int]:
    """The first member to have each form of the expression, or none if they all have one form."""
    numbers = [x.value.values.tolist() for x in expr.atoms(MemberNumber)]
    firsts: dict[tuple[complex, ...], int] = {}
    for member, values in enumerate(zip(*numbers, strict=True)):
        firsts.setdefault(values, member)
    return list(firsts.values())


def each_member(expr: Expr) -> list[Expr]:
    """The different forms that the expression takes among the members, with plain numbers."""
    return [for_member(expr, member) for member in first_members(expr)] or [expr]


def split_off_number(expr: Expr) -> tuple[complex, Expr]:
    """The constant factor, and the rest."""
    factors = sympy.Mul.make_args(expr)
    numbers = [as_number(factor) for factor in factors if factor.is_number]
    rest = sympy.Mul(*(factor for factor in factors if not factor.is_number)) if numbers else expr
    return as_number(math.prod(numbers)), rest


def terms(expr: Expr, scale: complex = 1.0) -> list[Term]:
    """The expression as a sum. Constants are multiplied in; other products are left alone."""
    number, core = split_off_number(expr)
    if not (scale := as_number(scale * number)):
        return []
    if core.is_Add:
        return [term for part in core.args for term in terms(part, scale)]
    if isinstance(core, Applied):
        return [Term(scale, core.operator, core.operand)]
    return [Term(scale, IDENTITY, core)]


def total(parts: Iterable[Term]) -> Expr:
    return sympy.Add(*(term.expr for term in parts))


def apply(operator: Operator, expr: Expr, walled_fields: WalledFields) -> Expr:
    """The operator on each term of a sum.

    Between walls, `inv_lap` and `filter` choose a series for their operand, and so commute only
    with even derivatives of a field.
    """
    is_derivative = operator.is_local or (operator.inverse_laplacians and not walled_fields)
    results = []
    for term in terms(expr):
        inner = term.operator
        if is_derivative and inner == IDENTITY and term.operand.is_number:
            continue
        axes = walled_fields.get(term.operand)
        is_even = axes is not None and not any(inner.orders[axis] % 2 for axis in axes)
        if walled_fields and not (operator.is_local or is_even):
            results.append(Term(term.coefficient, operator, Term(1, inner, term.operand).expr))
        else:
            results.append(term._replace(operator=inner.then(operator)))
    return total(results)


def operands(expr: Expr) -> tuple[Expr, ...]:
    """The parts of an expression that are themselves values on the grid."""
    if isinstance(expr, Applied):
        return (expr.operand,)
    return expr.operands if isinstance(expr, _Named) else expr.args


def parts_of(expr: Expr, *kinds: type) -> list[Expr]:
    """The distinct parts of these kinds, or of any, inner ones first and in a fixed order."""
    seen: dict[Expr, None] = {}

    def visit(part: Expr) -> None:
        if part not in seen:
            for operand in operands(part):
                visit(operand)
            seen[part] = None

    visit(expr)
    return [part for part in seen if isinstance(part, kinds or object)]


def measurements_in(expr: Expr) -> list[Expr]:
    """Its calls of the reductions that only a diagnostic can hold."""
    return [call for call in parts_of(expr, Reduction) if call.name in IN_DIAGNOSTICS_ONLY]


def is_closed_form(expr: Expr) -> bool:
    """Whether it is a pointwise formula of time and place."""
    if expr.is_Symbol:
        return expr == TIME or expr in COORDINATES
    return not isinstance(expr, Applied | Reduction) and all(map(is_closed_form, operands(expr)))


def is_uniform(expr: Expr, in_1d: bool = False) -> bool:
    """Whether it has one value for the whole domain, as a value on a wall has `in_1d`."""
    if isinstance(expr, Reduction):
        return in_1d if expr.name in ON_A_WALL else expr.name != "profile"
    if expr.is_Symbol or isinstance(expr, Applied):
        return expr == TIME
    return all(is_uniform(part, in_1d) for part in operands(expr))
