"""Where white noise has a meaning, and whether the grid holds a smooth noise."""

import math
from collections.abc import Iterable, Mapping, Set

from pintcomm.equations.noise.fixed import smooth_noise_obstacle
from pintcomm.equations.reading.fixed_fields import SmoothNoise, WhiteNoise
from pintcomm.equations.symbolic.expressions import Applied, Expr, Function, Reduction, operands
from pintcomm.errors import InputError, MethodError
from pintcomm.settings import Case
from pintcomm.space.grid import Grid


def check_noise(
    case: Case, grid: Grid, sources: Mapping[Expr, object], entries: Iterable[tuple[str, Expr]]
) -> list[str]:
    """Refuse noise that would be wrong, or give warnings. `entries` are by the case's keys."""
    warnings = []
    for key, expr in entries:
        named = {x: sources.get(x) for x in sorted(expr.free_symbols, key=str)}
        for symbol, source in named.items():
            if isinstance(source, SmoothNoise) and (why := smooth_noise_obstacle(source.k, grid)):
                raise InputError(f"{key}: {symbol} {why}.")
        if white := [x for x, source in named.items() if isinstance(source, WhiteNoise)]:
            _check_white(case, key, white[0])
            if _degree(expr, set(white)) > 1:
                warnings.append(
                    f"{key}: this is not linear in white noise, whose size is 1/√Δt, so the result "
                    "has no limit as time.dt falls."
                )
    return warnings


def _check_white(case: Case, key: str, noise: Expr) -> None:
    if not key.startswith("equations."):
        raise InputError(
            f"{key}: {noise} belongs to a step and has no value at an instant, so it can only "
            "stand in [equations]. For a fixed random field, use noise(seed) or "
            "smooth_noise(seed, k)."
        )
    if case.time.tolerance:
        raise MethodError(
            f"{key}: {noise} cannot be used with time.tolerance. Adaptive steps would reject the "
            "large draws, and so bias the noise. Give a fixed time.dt, or time.cfl."
        )
    if case.pint.has_slices:
        raise MethodError(
            f"{key}: {noise} cannot be used with pint.method = {case.pint.method!r}, whose coarse "
            "steps would see other noise than the fine ones. Use pfasst, or one time rank."
        )


def _degree(expr: Expr, white: Set[Expr]) -> float:
    """The highest power of white noise, which is infinite under any other function."""
    if expr in white or white.isdisjoint(expr.free_symbols):
        return float(expr in white)
    parts = [_degree(part, white) for part in operands(expr)]
    if expr.is_Mul:
        return sum(parts)
    name = expr.name if isinstance(expr, Function | Reduction) else ""
    is_linear = name in ("real", "imag", "conj", "where", "mean", "integral")
    return max(parts) if is_linear or expr.is_Add or isinstance(expr, Applied) else math.inf
