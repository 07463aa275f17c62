"""Printing a trace as a Numba module."""

from sweepers.kernels.tracing import Place, Statement, Trace

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide_one": "one / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "select": "{1} if {0} else {2}",
    "max": "max({}, {})",
    "floor": "np.floor({})",
    "ceil": "np.ceil({})",
}


def numba_source(trace: Trace) -> str:
    """`kernel(start, stop, batch, constants, totals, *arrays)` works on points start to stop.

    Constants arrive in an array, so that one compiled kernel serves all their values.
    """
    real = trace.real_dtype.name
    types = "".join(f", {operand.dtype.name}[:, :, ::1]" for operand in trace.operands)
    names = "".join(f", a{number}" for number in range(len(trace.operands)))
    totals = [(f"total{slot}", total) for slot, total in enumerate(trace.totals)]
    # Reductions vectorise only with every licence; sums carry NaN through all the same.
    fastmath = "True" if totals else "{'contract'}"
    per_point = [
        *_loads(trace, uniform=False),
        *(f"{statement.name} = {_expression(statement)}" for statement in trace.statements),
        *_stores(trace),
        *(
            f"{name} += {total.value.re}"
            if total.kind == "sum"
            else f"{name} = max({name}, {total.value.re})"
            for name, total in totals
        ),
    ]
    per_member = [*_loads(trace, uniform=True), "for i in range(start, stop):", *_indent(per_point)]
    body = [
        f"zero, one = np.{real}(0), np.{real}(1)",
        *(f"{name} = constants[{slot}]" for slot, name in enumerate(trace.constants.values())),
        *(f"{name} = 0.0" for name, _ in totals),
        "for b in range(batch):",
        *_indent(per_member),
        *(f"totals[{slot}] = {name}" for slot, (name, _) in enumerate(totals)),
    ]
    return "\n".join(
        [
            "import math",
            "import numba",
            "import numpy as np",
            f"@numba.njit('void(uint64, uint64, uint64, {real}[::1], float64[::1]{types})',",
            f"    cache=True, nogil=True, error_model='numpy', fastmath={fastmath})",
            f"def kernel(start, stop, batch, constants, totals{names}):",
            *_indent(body),
            "",
        ]
    )


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _element(trace: Trace, place: Place) -> str:
    point = "0" if trace.operands[place.operand].is_uniform else "i"
    return f"a{place.operand}[{place.block}, {place.row}, {point}]"


def _loads(trace: Trace, uniform: bool) -> list[str]:
    lines = []
    for place, name in trace.loads.items():
        operand = trace.operands[place.operand]
        if operand.is_uniform != uniform:
            continue
        if operand.is_complex:
            lines += [f"{name} = {_element(trace, place)}", f"{name}r = {name}.real"]
            lines += [f"{name}i = {name}.imag"]
        else:
            lines += [f"{name}r = {_element(trace, place)}"]
    return lines


def _stores(trace: Trace) -> list[str]:
    return [
        f"{_element(trace, place)} = complex({value.re}, {value.im})"
        if trace.operands[place.operand].is_complex
        else f"{_element(trace, place)} = {value.re}"
        for place, value in trace.stores.items()
    ]


def _expression(statement: Statement) -> str:
    if template := _TEMPLATES.get(statement.operation):
        return template.format(*statement.arguments)
    return f"math.{statement.operation}({', '.join(statement.arguments)})"
