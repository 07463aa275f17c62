"""Telling real expressions from complex ones."""

from collections.abc import Set

from pintcomm.equations.expressions import Applied, Expr, Function, Reduction, operands, show
from pintcomm.equations.multipliers import filter_is_symmetric
from pintcomm.errors import InputError

_ALWAYS_REAL = {"abs", "real", "imag", "spectrum"}
_NEED_REAL = {
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "erf", "sign", "floor", "ceil"),
    *("minimum", "maximum", "max", "min", "less", "less_equal"),
}


def is_complex(expr: Expr, complex_symbols: Set[Expr]) -> bool:
    if expr.is_number:
        return complex(expr).imag != 0
    if isinstance(expr, Function | Reduction) and expr.name in _ALWAYS_REAL:
        return False
    if isinstance(expr, Applied) and not expr.operator.is_local:
        if not filter_is_symmetric(expr.operator.filter, range(3), conjugated=True):
            return True
    return expr in complex_symbols or any(
        is_complex(part, complex_symbols) for part in operands(expr)
    )


def check_real_operands(expr: Expr, complex_symbols: Set[Expr], where: str) -> None:
    for call in expr.atoms(Function, Reduction):
        if call.name in _NEED_REAL and any(is_complex(x, complex_symbols) for x in call.operands):
            raise InputError(
                f"{where}: {show(call)} needs real values, and gets complex ones. "
                "Use abs(...), real(...) or imag(...)."
            )


def needs_complex_grid(expr: Expr, complex_symbols: Set[Expr]) -> bool:
    """Whether a complex value is transformed or reduced on the way to the expression's."""
    parts = [*expr.atoms(Applied), *(call.operands[0] for call in expr.atoms(Reduction))]
    return any(is_complex(part, complex_symbols) for part in parts)
