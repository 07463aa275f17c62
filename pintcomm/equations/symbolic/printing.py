"""Writing an expression as a user would type it, with parameters replaced by their values."""

import sympy

from pintcomm.equations.symbolic.expressions import Applied, Expr, as_number
from pintcomm.language.by_member import ByMember

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
"""How tightly a text binds. One that starts with a minus sign counts as a sum."""

_Text = tuple[str, int]
_COMPARISONS = {"less": " < ", "less_equal": " <= "}


def show(expr: Expr) -> str:
    return _text(expr)[0]


def _bracketed(expr: Expr, least: int) -> str:
    text, binding = _text(expr)
    return text if binding >= least else f"({text})"


def _text(expr: Expr) -> _Text:
    if expr.is_number:
        return _number(as_number(expr))
    if expr.is_Symbol:
        return expr.name, _ATOM
    if expr.is_Add:
        first, *others = map(show, expr.args)
        signed = (f"- {text[1:]}" if text[0] == "-" else f"+ {text}" for text in others)
        return " ".join([first, *signed]), _SUM
    if expr.is_Pow and expr.exp > 0:
        return f"{_bracketed(expr.base, _ATOM)}**{expr.exp}", _POWER
    if expr.is_Mul or expr.is_Pow:
        return _product(sympy.Mul.make_args(expr))
    return (_applied(expr), _ATOM) if isinstance(expr, Applied) else _call(expr)


def _number(value: complex | ByMember) -> _Text:
    if isinstance(value, ByMember):
        is_negative = not value.imag and (value.values.real < 0).all()
        return (f"-{-value}", _SUM) if is_negative else (repr(value), _ATOM)
    real, imag = f"{value.real:.6g}", f"{value.imag:.6g}j"
    if value.real and value.imag:
        return f"({real} {'-' if value.imag < 0 else '+'} {imag.lstrip('-')})", _ATOM
    text = imag if value.imag else real
    return text, _SUM if text[0] == "-" else _ATOM


def _product(factors: tuple[Expr, ...]) -> _Text:
    size, _ = _number(as_number(sympy.Mul(*(x for x in factors if x.is_number))))
    sign, size = ("-", size[1:]) if size[0] == "-" else ("", size)
    above, below = [] if size == "1" else [size], []
    for factor in (x for x in factors if not x.is_number):
        if factor.is_Pow and factor.exp < 0:
            below.append(_bracketed(factor.base**-factor.exp, _POWER))
        else:
            above.append(_bracketed(factor, _PRODUCT))
    return sign + "/".join(["*".join(above) or "1", *below]), _SUM if sign else _PRODUCT


def _call(call: Expr) -> _Text:
    if call.name == "group":
        return _bracketed(call.operands[0], _ATOM), _ATOM
    if call.name == "complex":
        return f"({show(call.operands[0])} + 0j)", _ATOM
    if call.name == "power":
        return "**".join(_bracketed(operand, _ATOM) for operand in call.operands), _POWER
    if call.name == "quotient":
        return f"({'/'.join(_bracketed(operand, _POWER) for operand in call.operands)})", _ATOM
    if call.name in _COMPARISONS:
        return _COMPARISONS[call.name].join(map(show, call.operands)), _SUM
    return f"{call.name}({', '.join(map(show, call.operands))})", _ATOM


def _applied(applied: Applied) -> str:
    operator, text = applied.operator, show(applied.operand)
    if operator.filter is not sympy.S.One:
        text = f"filter({text}, {show(operator.filter)})"
    counts = (operator.inverse_laplacians, operator.laplacians, *operator.orders[::-1])
    for name, count in zip(("inv_lap", "lap", "dz", "dy", "dx"), counts, strict=True):
        text = f"{name}(" * count + text + ")" * count
    return text
