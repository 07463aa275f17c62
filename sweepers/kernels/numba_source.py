"""Printing a trace as a Numba module."""

import hashlib
import itertools
import math
from pathlib import Path

from sweepers.kernels.passes import LoopPass, passes_of
from sweepers.kernels.tracing import Operand, Place, Trace

_LOWERING = hashlib.sha256(Path(__file__).with_name("lowering.py").read_bytes()).hexdigest()
"""In each module's text, so that cached machine code does not outlive the code that made it."""

_MODULE = """# {lowering}
import numba
from sweepers.kernels.lowering import Body, PlainTrace

loops = PlainTrace(
    real=numba.{real},
    constants={constants!r},
    uniform={uniform!r},
    totals={totals!r},
    bodies=[{bodies}],
    repeated={repeated!r},
).as_intrinsic()

@numba.njit(
    "void(int64, int64, uintp[:, ::1], {real}[::1], {last_types})",
    cache=True, nogil=True, error_model="numpy", fastmath={{"contract"}},
)
def kernel(start, stop, addresses, constants, {rest}
"""
_FOR_ONE = """totals):
    loops(start, stop, addresses, constants, totals)"""
_FOR_MEMBERS = """totals, run):
    for member in range(len(totals)):
        loops(member * run + start, member * run + stop, addresses, constants, totals[member])"""


def numba_source(
    trace: Trace, rows: dict[Place, int], slots: dict[Place, int], by_member: bool = False
) -> str:
    """A module whose `kernel` works on the points from `start` to `stop`.

    `addresses[member of the batch]` holds where each of `trace.places` begins. Places that are
    the same memory have one number in `rows`, and no others may overlap. They should also take
    their address from one of the `slots`: LLVM falls back on a scalar loop where two overlap.

    Constants come in an array, so that one compiled kernel serves all their values. With
    `by_member`, it works on those points of each member's `run`, and each has a row of totals.
    """

    def accesses(place: Place, *names: str) -> list[tuple[str, int, int, int, int]]:
        operand = trace.operands[place.operand]
        parts = 2 if operand.is_complex else 1
        stride = parts if _varies_along_a_line(operand) else 0
        return [(names[part], slots[place], rows[place], stride, part) for part in range(parts)]

    loads = [a for place, x in trace.loads.items() for a in accesses(place, f"{x}r", f"{x}i")]
    uniform, statements = [a for a in loads if not a[3]], trace.statements

    def body(part: LoopPass) -> str:
        stores = [(place, z) for place, z in trace.stores.items() if place in part.stores]
        fields = (
            [access for access in loads if access[3] and access[0] in part.names],
            [tuple(statement) for statement in statements if statement.name in part.names],
            [access for place, z in stores for access in accesses(place, z.re, z.im)],
            part.totals,
        )
        return f"Body{fields!r}"

    return _MODULE.format(
        lowering=_LOWERING,
        last_types="float64[:, ::1], int64" if by_member else "float64[::1]",
        rest=_FOR_MEMBERS if by_member else _FOR_ONE,
        real=trace.real_dtype.name,
        constants=list(trace.constants.values()),
        uniform=uniform,
        totals=[total.kind for total in trace.totals],
        bodies=", ".join(map(body, passes_of(trace, rows))),
        repeated=[
            (slots[place], 1 + operand.is_complex, _varies_along_a_line(operand))
            for place in trace.places
            if (operand := trace.operands[place.operand]).repeat
        ],
    )


def _varies_along_a_line(operand: Operand) -> bool:
    return operand.repeat[0] == 1 if operand.repeat else operand.is_whole


def repetition_sizes(trace: Trace) -> list[int]:
    """What follows a member's addresses, if the trace has repeated rows."""
    repeats = [r for place in trace.places if (r := trace.operands[place.operand].repeat)]
    line = math.gcd(*(period if run == 1 else run for run, period in repeats))
    return [*itertools.chain(*repeats), line] if repeats else []
