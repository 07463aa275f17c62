"""Telling real expressions from complex ones."""

from collections.abc import Iterable, Mapping

from pintcomm.equations.symbolic.expressions import (
    ON_A_WALL,
    Applied,
    Expr,
    Function,
    Reduction,
    as_number,
    each_member,
    operands,
    parts_of,
)
from pintcomm.equations.symbolic.multipliers import filter_is_symmetric
from pintcomm.equations.symbolic.printing import show
from pintcomm.errors import InputError
from pintcomm.space.grid import Grid

_ALWAYS_REAL = {"abs", "real", "imag", "spectrum"}
_BY_SERIES = {"spectrum", "at", *ON_A_WALL}
_NEED_REAL = {
    *("atan2", "erf", "sign", "floor", "ceil"),
    *("minimum", "maximum", "max", "min", "less", "less_equal"),
}


class Kinds:
    """`makings` has, for each field, the expressions that give its values."""

    def __init__(
        self, grid: Grid, complex_sources: Iterable[Expr], makings: Mapping[Expr, Iterable[Expr]]
    ) -> None:
        self._grid = grid
        self.complex_symbols = set(complex_sources)
        self._known: dict[Expr, bool] = {}
        while found := {
            field
            for field, parts in makings.items()
            if field not in self.complex_symbols and any(map(self.is_complex, parts))
        }:
            self.complex_symbols |= found
            self._known = {x: kind for x, kind in self._known.items() if kind}

    def is_complex(self, expr: Expr) -> bool:
        if expr not in self._known:
            self._known[expr] = self._find_is_complex(expr)
        return self._known[expr]

    def _find_is_complex(self, expr: Expr) -> bool:
        if expr.is_number:
            return bool(as_number(expr).imag)
        if isinstance(expr, Function | Reduction) and expr.name in (*_ALWAYS_REAL, "complex"):
            return expr.name == "complex"
        filters = each_member(expr.operator.filter) if isinstance(expr, Applied) else []
        if not all(filter_is_symmetric(function, self._grid) for function in filters):
            return True
        return expr in self.complex_symbols or any(map(self.is_complex, operands(expr)))

    def check_real_operands(self, expr: Expr, where: str) -> None:
        for call in parts_of(expr, Function, Reduction):
            if call.name in _NEED_REAL and any(map(self.is_complex, call.operands)):
                raise InputError(
                    f"{where}: {show(call)} needs real values, and gets complex ones. "
                    "Use abs(...), real(...) or imag(...)."
                )

    def needs_complex_grid(self, expr: Expr, in_kernels: bool) -> bool:
        """Whether a complex value passes through the grid's buffers on the way to the result."""
        calls = (x for x in parts_of(expr, Reduction) if in_kernels or x.name in _BY_SERIES)
        return any(
            map(self.is_complex, [*parts_of(expr, Applied), *(x.operands[0] for x in calls)])
        )
