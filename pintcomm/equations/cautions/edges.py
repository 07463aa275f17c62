"""Warning of an operand that is not periodic, whose derivative a Fourier series gets wrong."""

import textwrap

import numpy as np
import sympy

from pintcomm.equations.cautions.members import peaks
from pintcomm.equations.programs.evaluation import Evaluator
from pintcomm.equations.reading.reader import Differentiated
from pintcomm.equations.symbolic.expressions import COORDINATES, TIME, Expr, measurements_in
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.records import Fields
from pintcomm.space.space import Space

_LEAST_JUMP = {8: 1e-5, 4: 1e-3}
"""As a share of the operand's size, by the bytes of a real. A field's tails stay below it."""
_LEAST_KINK = 1e-2
"""A jump of the slope, in the operand's size per length of the domain."""
_MOST_TIMES = 24
_STEP = 1e-5
"""Over this share of the domain a slope is measured."""


def has_operands_at_risk(system: System) -> bool:
    return any(_axes_at_risk(system, *entry) for entry in system.differentiated)


def _axes_at_risk(system: System, where: str, part: Differentiated) -> list[int]:
    """A field is periodic by its nature, but its start formula, in another's, need not be."""
    symbols = part.operand.free_symbols
    if where.startswith("initial."):
        for field in reversed(system.initial):
            symbols = symbols | system.initial[field].free_symbols if field in symbols else symbols
    axes = [number for number, axis in enumerate(system.grid.axes) if axis.is_periodic]
    return [a for a in axes if part.operator.order_along(a) and COORDINATES[a] in symbols]


def edge_warnings(
    system: System, space: Space, t: float, fields: Fields, is_start: bool
) -> list[str]:
    edges, found = _Edges(system, space, fields), []
    for where, part in system.differentiated:
        in_start = where.startswith("initial.")
        if in_start and not is_start:
            continue
        for axis in _axes_at_risk(system, where, part):
            if fault := edges.fault(part, axis, t, in_start):
                found.append(_warning(system, where, part.operand, fault, axis))
    return list(dict.fromkeys(found))


def _warning(system: System, where: str, operand: Expr, fault: str, axis: int) -> str:
    advice = "Make it periodic, or widen the domain until it vanishes at the edge."
    if operand.is_Mul and not operand.free_symbols.isdisjoint(system.fields):
        advice += " The product rule avoids the jump, since formulas are differentiated exactly."
    return (
        f"{where}: {textwrap.shorten(show(operand), 200, placeholder=' ...')} {fault} across the "
        f"periodic edge in {'xyz'[axis]}, so its derivative rings over the whole domain. {advice}"
    )


class _Edges:
    """The first points of an axis lie on its near edge. With the far edge's coordinate in their
    place, and the same values of all that is periodic, they give an operand on the far edge."""

    def __init__(self, system: System, space: Space, fields: Fields) -> None:
        self._system, self._space, self._evaluate = system, space, Evaluator(system, space)
        # A constrained field that has no start value yet is periodic, so any number will do.
        self._fields = {field: fields.get(field.name, np.ones(())) for field in system.fields}

    def fault(self, part: Differentiated, axis: int, t: float, in_start: bool) -> str | None:
        system, space, grid = self._system, self._space, self._system.grid
        (low, high), length = grid.axes[axis].inner_bounds, np.ptp(grid.bounds[axis])
        at = space.coordinates(axis)
        places = [low, high, low + _STEP * length, high + _STEP * length]
        changes = [
            {COORDINATES[axis]: np.where(at == grid.bounds[axis][0], place, at)} for place in places
        ]
        for field, start in system.initial.items() if in_start else ():
            values = self._evaluate.varied(start, t, self._fields, changes)
            for change, value in zip(changes, values, strict=True):
                change[field] = value
        # A value at a point or a profile is periodic, so any number can stand for it.
        operand = part.operand.xreplace(dict.fromkeys(measurements_in(part.operand), sympy.S.One))
        fields = dict(self._fields)
        for field in sorted(operand.free_symbols & system.constrained.keys(), key=str):
            fields[field] = self._evaluate(system.constrained[field], t, self._fields)
        for time in [t] if in_start else self._times(operand, t):
            near, far, *beyond = self._evaluate.varied(operand, time, fields, changes)
            with np.errstate(all="ignore"):
                # On a coarse grid an operand may vanish at every point, but not between them.
                size, jump = np.maximum(peaks(near, space), peaks(beyond[0], space)), far - near
                if (peaks(jump, space) > _LEAST_JUMP[space.real_dtype.itemsize] * size).any():
                    return "jumps"
                kink = peaks(beyond[1] - beyond[0] - jump, space) / _STEP
            if part.operator.order_along(axis) > 1 and (kink > _LEAST_KINK * size).any():
                return "has a slope that jumps"
        return None

    def _times(self, operand: Expr, t: float) -> list[float]:
        """Fields are known only at `t`, but a coefficient may switch on at any time of the run."""
        if TIME not in operand.free_symbols:
            return [t]
        times = self._system.extent.telling_values(operand, TIME)
        return [t, *times[:: -(-len(times) // _MOST_TIMES)]]
