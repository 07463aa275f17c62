"""What to try when a step fails: shorter steps, or another split of the equations."""

import textwrap

from pintcomm.equations.symbolic.expressions import Applied, Expr, operands, terms
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.settings import Method, Pint, Time
from pintcomm.settings.pint_table import PARADIAG


def shorter_steps(time: Time, method: Method, pint: Pint) -> str | None:
    """Say how to get shorter steps, unless they adapt by themselves."""
    if time.tolerance:
        return None
    key = "Courant number in time.cfl or a smaller time.dt" if time.cfl else "time.dt"
    if pint.has_slices:
        return f"Try a smaller {key} or pint.ratio, or fewer slices in a block."
    if pint.method == PARADIAG:
        return (
            f"Try a smaller {key}, shorter blocks by parallel.batch or parallel.time, or a smaller "
            "pint.alpha if the linear part grows."
        )
    return f"Try a smaller {key}{', or time.tolerance for adaptive steps' * method.kind.adapts}."


def split_advice(system: System) -> str:
    """Advise on the explicit term with the most derivatives of a field, if any has a field."""
    fields = set(system.fields)
    candidates = [
        (_order(term.expr, fields), field.name, term.expr)
        for field, expr in system.explicit.items()
        for term in terms(expr)
        if term.operand.free_symbols & fields
    ]
    if not candidates:
        return ""
    order, name, term = max(candidates, key=lambda candidate: candidate[0])
    text = textwrap.shorten(show(term), 120, placeholder=" ...")
    parts = f'{name} = {{ implicit = "...", explicit = "..." }}'
    if order < 2:
        return (
            f"If a term that the split treats explicitly is stiff, such as {text} in "
            f"equations.{name}, move its linear part to the implicit side: {parts}."
        )
    return (
        f"The split may be the cause: equations.{name} treats {text} explicitly, and derivatives "
        f"of order {order} are stiff. Add a term of that order with a constant coefficient, as "
        f"large as the true one gets, to the implicit part, and subtract it from the explicit "
        f"part: {parts}."
    )


def _order(expr: Expr, fields: set[Expr]) -> int:
    """Give the order of the highest derivative that is taken of a field, however deeply nested."""
    inner = [_order(part, fields) for part in operands(expr) if part.free_symbols & fields]
    if not isinstance(expr, Applied):
        return max(inner, default=0)
    operator = expr.operator
    own = sum(operator.orders) + 2 * (operator.laplacians - operator.inverse_laplacians)
    return own + max(inner, default=0)
