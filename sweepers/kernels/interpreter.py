"""Running a trace with NumPy. It is slow, but needs no compiler, so it suits small tests."""

from collections.abc import Callable

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.kernels.tracing import ONE, ZERO, Place, Trace

_POINTS_AT_A_TIME = 1 << 13
"""Every statement keeps its values, so large arrays go in pieces."""


def _erf(values: np.ndarray) -> np.ndarray:
    from scipy import special

    return special.erf(values)


_NOT_BY_NUMPYS_NAME: dict[str, Callable[..., np.ndarray]] = {
    "divide_one": np.reciprocal,
    "select": np.where,
    "max": np.fmax,
    "erf": _erf,
}


class InterpretedKernel:
    """Does what the compiled kernel of a trace does, with one NumPy call for each statement."""

    def __init__(
        self, trace: Trace, arrays: list[Array], batch: int, totals: np.ndarray, points: int
    ) -> None:
        def parts(place: Place) -> list[np.ndarray]:
            number, block, row = place
            blocks = slice(batch) if isinstance(block, str) else slice(block, block + 1)
            rows = arrays[number][blocks, row]
            return [rows.real, rows.imag] if rows.dtype.kind == "c" else [rows]

        numbers = {ZERO: 0.0, ONE: 1.0, **{name: n for n, name in trace.constants.items()}}
        with np.errstate(over="ignore"):
            self._numbers = {name: np.array(n, trace.real_dtype) for name, n in numbers.items()}
        self._loads = [
            (name + letter, part, trace.operands[place.operand].repeat)
            for place, name in trace.loads.items()
            for letter, part in zip("ri", parts(place), strict=False)
        ]
        self._stores = [
            pair
            for place, value in trace.stores.items()
            for pair in zip((value.re, value.im), parts(place), strict=False)
        ]
        self._statements = [
            (name, _NOT_BY_NUMPYS_NAME.get(operation) or getattr(np, operation), arguments)
            for name, operation, arguments in trace.statements
        ]
        self._reduced = [(total.kind, total.value.re) for total in trace.totals]
        self._totals, self._by_member = totals, np.atleast_2d(totals)
        self._batch, self._points = batch, points

    def __call__(self) -> None:
        self._totals.fill(0)
        run = self._points // len(self._by_member)
        with np.errstate(all="ignore"):
            for member, totals in enumerate(self._by_member):
                end = (member + 1) * run
                for first in range(member * run, end, _POINTS_AT_A_TIME):
                    self._run(slice(first, min(first + _POINTS_AT_A_TIME, end)), totals)

    def _run(self, points: slice, totals: np.ndarray) -> None:
        values: dict[str, Array] = dict(self._numbers)
        for name, rows, repeat in self._loads:  # copied, since reads see the arrays as they were
            if repeat:
                values[name] = rows[
                    :, np.arange(points.start, points.stop) // repeat[0] % repeat[1]
                ]
            elif rows.size == 1:  # NumPy is quicker with a number than with a broadcast
                values[name] = np.array(rows[0, 0])
            else:
                values[name] = (rows if rows.shape[1] == 1 else rows[:, points]).copy()
        for name, function, arguments in self._statements:
            if len(arguments) == 2:  # most are, and this is much quicker than a list
                values[name] = function(values[arguments[0]], values[arguments[1]])
            else:
                values[name] = function(*[values[argument] for argument in arguments])
        for name, rows in self._stores:
            rows[:, points] = values[name]
        shape = (self._batch, points.stop - points.start)
        for slot, (kind, name) in enumerate(self._reduced):
            if (everywhere := values[name]).shape != shape:
                everywhere = np.broadcast_to(everywhere, shape)
            join = np.add if kind == "sum" else np.maximum
            totals[slot] = join.reduce(everywhere, None, float, initial=totals[slot])

    def totals(self) -> np.ndarray:
        return self._totals.copy()
