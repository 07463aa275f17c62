"""Warning of numbers that lie outside the range of single precision, or that it cannot follow."""

from collections.abc import Iterator

import numpy as np

from pintcomm.equations.cautions.members import peaks
from pintcomm.equations.programs.evaluation import PRECISION_ADVICE, Evaluator
from pintcomm.equations.symbolic.expressions import (
    IDENTITY,
    TIME,
    Expr,
    Function,
    Reduction,
    as_number,
    measurements_in,
    operands,
    terms,
    total,
)
from pintcomm.equations.symbolic.multipliers import by_chebyshev_order, on_modes
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.language.by_member import all_values
from pintcomm.records import Fields
from pintcomm.space.space import Space

_SMALLEST, _LARGEST = float(np.finfo("f4").tiny), float(np.finfo("f4").max)


def precision_warnings(system: System, space: Space, fields: Fields) -> list[str]:
    sizes = _Sizes(system, space)
    starts = ((name, size) for name, x in fields.items() for size in _extremes(peaks(x, space)))
    found = [(f"initial.{name}", "the start value", size) for name, size in starts]
    for field in system.fields:
        for term in (*system.implicit[field], *terms(system.explicit[field])):
            what = f"a factor of the term {show(term.expr)}"
            found += [(system.key_of(field), what, size) for size in sizes.of(term.expr)]
    # A number is worked out and kept in double precision, but not a field.
    for name, expr in system.diagnostics.items():
        is_spectrum = isinstance(expr, Reduction) and expr.name == "spectrum"
        if is_spectrum or name not in system.numbers:
            what, values = f"a factor in {show(expr)}", expr.operands[0] if is_spectrum else expr
            found += [(f"diagnostics.{name}", what, size) for size in sizes.of(values)]
    warnings = [_warning(*entry) for entry in found if _is_outside(entry[2])]
    return list(dict.fromkeys([*warnings, *_round_off_warnings(system)]))


def _round_off_warnings(system: System) -> Iterator[str]:
    """Warn of fields that are coupled by a high derivative along a Chebyshev axis.

    In a beam, the rounding of u at each step drives fast waves in v, which nothing damps.
    """
    axis = len(system.grid.axes) - 1
    for field in system.initial if system.grid.has_chebyshev else ():
        for term in system.implicit[field]:
            if term.operand != field and term.operator.order_along(axis) > 2:
                yield (
                    f"{system.key_of(field)}: in single precision, {show(term.expr)} magnifies the "
                    "round-off near the walls so much that short or adaptive steps may lose all "
                    'digits. Set method.precision = "double".'
                )


def _extremes(sizes: np.ndarray) -> list[float]:
    """The least and the greatest of the members' sizes. Zero fits any precision."""
    return np.sort(sizes[sizes > 0])[[0, -1]].tolist() if sizes.any() else []


def _is_outside(size: float) -> bool:
    return 0 < size < _SMALLEST or size > _LARGEST


def _warning(where: str, what: str, size: float) -> str:
    if size > _LARGEST:
        fate = f"too large for single precision, which ends at {_LARGEST:.2g}, so it overflows"
    else:
        fate = (
            f"too small for single precision, which ends at {_SMALLEST:.2g}, so it underflows: "
            "it loses its digits or counts as zero"
        )
    return f"{where}: {what} has the size {size:.3g}. That is {fate}. {PRECISION_ADVICE}"


class _Sizes:
    """What is fixed in time is worked out in double precision, so only its result must fit."""

    def __init__(self, system: System, space: Space) -> None:
        self._system, self._space, self._evaluate = system, space, Evaluator(system, space)
        self._varying = {TIME, *system.fields, *system.constrained}

    def of(self, expr: Expr) -> Iterator[float]:
        """The largest value of each fixed factor that meets a field or the time. Collective."""
        is_test = isinstance(expr, Function) and expr.name.startswith("less")
        if measurements_in(expr):
            for part in operands(expr)[: 1 if isinstance(expr, Reduction) else None]:
                yield from self.of(part)
        elif expr.is_number:
            numbers = all_values(as_number(expr))
            yield from (*_extremes(abs(numbers.real)), *_extremes(abs(numbers.imag)))
        elif not (expr.free_symbols & self._varying or is_test):
            yield from _extremes(peaks(self._evaluate(expr), self._space))
        elif expr.is_Add:
            fixed = [term for term in terms(expr) if not term.expr.free_symbols & self._varying]
            for part in (total(fixed), *(t.expr for t in terms(expr) if t not in fixed)):
                yield from self.of(part)
        elif any(term.operator != IDENTITY for term in terms(expr)) and len(terms(expr)) == 1:
            [term] = terms(expr)
            parity = self._system.basis.operand_parity(term.operator, term.operand)
            by_order = by_chebyshev_order([(term.coefficient, term.operator)], self._space.grid)
            for multiplier in by_order.values():
                yield from _extremes(peaks(on_modes(multiplier, self._space, parity), self._space))
            yield from self.of(term.operand)
        else:
            parts = operands(expr)
            if expr.is_Mul:
                varying = [part for part in parts if part.free_symbols & self._varying]
                parts = (expr.func(*(part for part in parts if part not in varying)), *varying)
            for part in parts:
                yield from self.of(part)
