"""Arithmetic on scalars that keeps what a user typed, where SymPy would change its value."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import sympy

from pintcomm.equations.symbolic.expressions import (
    Expr,
    Function,
    as_number,
    constant,
    split_off_number,
    terms,
)
from pintcomm.language.by_member import ByMember, all_values, for_each_member
from pintcomm.language.constants import constant_value
from pintcomm.language.syntax import LARGEST_EXPONENT
from pintcomm.language.tree import Binary, Compare, FunctionCall, Node, Number, walk

_MOST_DECADES = 8
"""A constant is taken out of a power only if the result lies this close to 1."""
_MOST_WHOLE_POWERS = 8
"""An ensemble with more different exponents takes them as any real numbers."""
_WITH_BRANCH_CUT = ("sqrt", "log", "log10", "asin", "acos", "acosh", "atanh")


def arithmetic(node: Binary, left: Expr, right: Expr) -> Expr:
    if left.is_number and right.is_number:
        return _folded(
            lambda a, b: replace(node, left=_literal(node.left, a), right=_literal(node.right, b)),
            left,
            right,
        )
    if node.op in "+-":
        return left + right if node.op == "+" else left - right
    if node.op == "/" and right.is_number:
        for_each_member(functools.partial(_divisor, node), as_number(right))
    if node.op == "**":
        return _power(left, right, node.left)
    return (operator.mul if node.op == "*" else operator.truediv)(left, right)


def function(node: FunctionCall, *values: Expr) -> Expr:
    """A pointwise function, worked out if its arguments are numbers."""
    if all(value.is_number for value in values):
        return _folded(
            lambda *x: replace(node, arguments=tuple(map(_literal, node.arguments, x))), *values
        )
    if node.function in _WITH_BRANCH_CUT:
        return Function.of(node.function, _as_typed(node.arguments[0], values[0]))
    return Function.of(node.function, *values)


def choice(test: Compare, left: Expr, right: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """`where`, given the values of the test's sides and of the branches."""
    low, high = (left, right) if "<" in test.op else (right, left)
    if low.is_number and high.is_number:
        gap = as_number(high).real - as_number(low).real
        if not (as_number(high).imag or as_number(low).imag):
            holds = for_each_member(lambda x: x > 0 or (x == 0 and "=" in test.op), gap)
            if not isinstance(holds, ByMember):
                return if_true if holds else if_false
            if _is_linear(if_true) and _is_linear(if_false):  # so that it can still be implicit
                return constant(holds) * if_true + constant(1 - holds) * if_false
    condition = Function.of("less_equal" if "=" in test.op else "less", low, high)
    return Function.of("where", condition, if_true, if_false)


def _is_linear(expr: Expr) -> bool:
    return all(term.operand.is_Symbol or term.operand.is_number for term in terms(expr))


def _folded(node_of: Callable[..., Node], *values: Expr) -> Expr:
    """The value of the node that is made of these numbers, for each member of an ensemble."""
    numbers = map(as_number, values)
    return constant(for_each_member(lambda *x: constant_value(node_of(*x), {}), *numbers))


def _divisor(node: Node, number: complex) -> complex:
    if number == 0:
        raise node.error("this divides by zero.")
    return number


def _literal(node: Node, value: complex) -> Number:
    # Typed as complex, it stays so: sqrt(-1 + 0j) has a value where sqrt(-1) has none.
    number = as_number(value)
    return Number(complex(number) if _typed_imaginary(node) else number, span=node.span)


def _as_typed(node: Node, value: Expr) -> Expr:
    return Function.of("complex", value) if 0j in _typed_imaginary(node) else value


def _typed_imaginary(node: Node) -> list[complex]:
    numbers = (part.value for part in walk(node) if isinstance(part, Number))
    return [number for number in numbers if isinstance(number, complex)]


def _power(base: Expr, exponent: Expr, typed_base: Node) -> Expr:
    """Whole powers become products, which are fast and hold for a negative base."""
    number = as_number(exponent) if exponent.is_number else None
    if isinstance(number, ByMember) and not number.imag:
        first, *others = powers = np.unique(number.values).tolist()
        if len(powers) <= _MOST_WHOLE_POWERS and all(x.is_integer() for x in powers):
            result = _power(base, constant(first), typed_base)
            for power in others:
                reaches = Function.of("less_equal", constant(power), exponent)
                result = Function.of(
                    "where", reaches, _power(base, constant(power), typed_base), result
                )
            return result
    if not (isinstance(number, float) and number.is_integer() and abs(number) <= LARGEST_EXPONENT):
        return Function.of("power", _as_typed(typed_base, base), exponent)
    # SymPy would make 1e360*x**40 of (x/1e-9)**40, and of nested powers a vast exponent.
    sizes = abs(all_values(split_off_number(base)[0])).tolist()
    is_wide = any(not size or abs(number * math.log10(size)) > _MOST_DECADES for size in sizes)
    inner = (abs(factor.exp * number) for factor in sympy.Mul.make_args(base) if factor.is_Pow)
    is_high = max(inner, default=0) > LARGEST_EXPONENT
    return (Function.of("group", base) if is_wide or is_high else base) ** int(number)
