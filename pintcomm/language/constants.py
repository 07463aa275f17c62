"""The names that have a meaning in expressions, and the value of a constant expression."""

import cmath
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pintcomm.language.suggest import nearest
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


@dataclass(frozen=True)
class NumberFunction:
    """A pointwise function on plain numbers. `on_complex` is None where it takes only reals."""

    on_real: Callable[..., Any]
    on_complex: Callable[..., Any] | None = None
    arity: int = 1


_ANALYTIC = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log log10 sqrt"

FUNCTIONS: Mapping[str, NumberFunction] = {
    **{
        name: NumberFunction(getattr(math, name), getattr(cmath, name))
        for name in _ANALYTIC.split()
    },
    "erf": NumberFunction(math.erf),
    "abs": NumberFunction(abs, abs),
    "conj": NumberFunction(float, complex.conjugate),
    "real": NumberFunction(float, lambda value: value.real),
    "imag": NumberFunction(lambda value: 0.0, lambda value: value.imag),
    "sign": NumberFunction(lambda value: (value > 0) - (value < 0)),
    "floor": NumberFunction(math.floor),
    "ceil": NumberFunction(math.ceil),
    "atan2": NumberFunction(math.atan2, arity=2),
    "minimum": NumberFunction(min, arity=2),
    "maximum": NumberFunction(max, arity=2),
}
COORDINATES = ("t", "x", "y", "z")
OPERATORS = ("dx", "dy", "dz", "lap", "inv_lap", "filter", "where", "noise")
REDUCTIONS = ("integral", "mean", "max", "min", "spectrum")
RESERVED = frozenset({"pi", *COORDINATES, *FUNCTIONS, *OPERATORS, *REDUCTIONS})
UNIT_VECTORS = ("ex", "ey", "ez")
VECTOR_OPERATORS = {"grad": 1, "div": 1, "curl": 1, "dot": 2, "cross": 2, "advect": 2}
"""The number of arguments that each operator on vectors takes."""
NOISES = {"noise": 1, "smooth_noise": 2, "white_noise": 1}
"""The number of arguments that each random field takes."""
SHADOWABLE = (
    frozenset({*UNIT_VECTORS, *VECTOR_OPERATORS, *NOISES, "at", "profile", "low", "high"})
    - RESERVED
)
"""Names that a case may take for its own, and that then lose their meaning in it."""

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def constant_value(node: Node, names: Mapping[str, float | complex]) -> float | complex:
    """The value of an expression of numbers, `pi` and `names`, in floating point."""
    match node:
        case Number(value):
            return _as_floating(value)
        case Name(name):
            known = {"pi": math.pi, **names}
            if name in known:
                return _as_floating(known[name])
            raise node.error(f"{name!r} is not a constant known here.{nearest(name, known)}")
        case Unary(sign, operand):
            value = constant_value(operand, names)
            return 0.0 - value if sign == "-" else value
        case Binary(op, left, right):
            values = [constant_value(left, names), constant_value(right, names)]
            real = not any(isinstance(value, complex) for value in values)
            return _apply(node, _ARITHMETIC.get(op, math.pow if real else pow), values)
        case FunctionCall("where", (Compare() as test, if_true, if_false)):
            return constant_value(if_true if _holds(test, names) else if_false, names)
        case FunctionCall():
            return _call(node, names)
        case Component():
            raise node.error("a constant has no components.")
    raise node.error("a comparison belongs in where(a < b, p, q).")


def _holds(test: Compare, names: Mapping[str, float | complex]) -> bool:
    sides = [constant_value(side, names) for side in (test.left, test.right)]
    if any(isinstance(side, complex) for side in sides):
        raise test.error("complex numbers cannot be compared.")
    return bool(_TESTS[test.op](sides[0].real, sides[1].real))


def _call(node: FunctionCall, names: Mapping[str, float | complex]) -> float | complex:
    name = node.function
    if name == "where":
        raise node.error("write where(a < b, p, q).")
    if name not in FUNCTIONS:
        hint = "" if name in RESERVED | SHADOWABLE else nearest(name, [*FUNCTIONS, "where"])
        raise node.error(f"{name!r} is not a function of constants.{hint}")
    function = FUNCTIONS[name]
    if len(node.arguments) != function.arity:
        raise node.error(f"{name} takes {'one argument' if function.arity == 1 else 'two'}.")
    values = [constant_value(argument, names) for argument in node.arguments]
    if not any(isinstance(value, complex) for value in values):
        return _apply(node, function.on_real, values)
    if function.on_complex is None:
        raise node.error(f"{name} takes only real numbers.")
    return _apply(node, function.on_complex, values)


def _apply(node: Node, function: Callable[..., Any], values: list[Any]) -> float | complex:
    try:
        value = _as_floating(function(*values))
    except ZeroDivisionError:
        raise node.error("this divides by zero.") from None
    except ValueError:
        raise node.error("this has no value. For a complex one, add 0j to the argument.") from None
    except OverflowError:
        value = math.inf
    if not math.isfinite(math.hypot(value.real, value.imag)):
        raise node.error("this number is too large.")
    return value


def _as_floating(value: float | complex) -> float | complex:
    return complex(value) if isinstance(value, complex) else float(value)
