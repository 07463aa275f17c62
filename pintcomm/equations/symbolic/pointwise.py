"""The arithmetic of an expression, on arrays or on the traced values of a kernel."""

import functools
import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from pintcomm.equations.symbolic.expressions import Expr, Function, as_number
from pintcomm.language.by_member import ByMember
from sweepers.kernels.arrays import Array
from sweepers.kernels.functions import VAST

Functions = Mapping[str, Callable[..., Any]]

_NUMPY_NAMES = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "log10")},
    **{name: name for name in ("sqrt", "power", "abs", "conj", "sign", "floor", "ceil")},
    **{name: name for name in ("minimum", "maximum", "less", "less_equal", "where")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}


@functools.cache
def array_functions(xp: ModuleType) -> Functions:
    def erf(values: Array) -> Array:
        if xp is np:
            from scipy import special
        else:
            from cupyx.scipy import special
        return special.erf(values)

    def quotient(above: Array, below: Array) -> Array:
        ratio = above / below
        return xp.where(~xp.isfinite(ratio) & (xp.abs(below) > VAST), 0, ratio)

    return {
        **{name: getattr(xp, theirs) for name, theirs in _NUMPY_NAMES.items()},
        "real": lambda z: z.real,
        "imag": lambda z: z.imag,
        "erf": erf,
        "quotient": quotient,
        "group": lambda z: z,
        "complex": lambda z: z + 0j,
    }


def compute(
    expr: Expr, known: Callable[[Expr], Any], functions: Functions, lift: Callable[[complex], Any]
) -> Any:
    """`known` gives the value of each leaf, and None for the rest. `lift` wraps a number."""
    if expr.is_number:
        return lift(as_number(expr))
    if (value := known(expr)) is not None:
        return value

    def of(part: Expr) -> Any:
        return compute(part, known, functions, lift)

    if isinstance(expr, Function):
        return functions[expr.name](*map(of, expr.operands))
    if not expr.is_Pow:
        return functools.reduce(operator.add if expr.is_Add else operator.mul, map(of, expr.args))
    base, exponent = expr.base, int(expr.exp)
    if isinstance(base, Function) and base.name == "abs" and exponent % 2 == 0:
        z = of(base.operands[0])  # spares the square root
        return _whole_power(z.real * z.real + z.imag * z.imag, exponent // 2)
    return _whole_power(of(base), exponent)


def _whole_power(base: Any, exponent: int) -> Any:
    if exponent < 0:
        return 1 / _whole_power(base, -exponent)
    if exponent == 1:
        return base
    half = _whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def compute_on_host(expr: Expr, symbols: Mapping[Expr, Any]) -> np.ndarray:
    """Evaluate an expression that has no operators or reductions. Its values may not be finite.

    If it differs among members, this rank's members lie along a new first axis.
    """

    def lift(number: complex | ByMember) -> np.ndarray:
        if not isinstance(number, ByMember):
            return np.asarray(number)
        return number.own.reshape(-1, *[1] * max(map(np.ndim, symbols.values()), default=0))

    with np.errstate(all="ignore"):
        return np.asarray(compute(expr, symbols.get, array_functions(np), lift))
