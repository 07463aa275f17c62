"""What a formula of place and time does over a run, found by evaluating it at chosen points.

The points depend on the case alone, so every rank and device comes to the same answer.
"""

from collections.abc import Callable, Mapping

import numpy as np

from pintcomm.equations.symbolic.expressions import (
    COORDINATES,
    TIME,
    ZERO,
    Expr,
    Function,
    by_member,
    each_member,
    parts_of,
)
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.space.grid import Grid

Points = Mapping[Expr, np.ndarray]
_Box = Mapping[Expr, tuple[float, float]]

_SIDES = (1, 1025, 129, 33, 15)
"""Points along each side of a first look at a box of 0 to 4 dimensions."""
_MOST_LANDMARKS = 256


class Extent:
    """The box that a grid's points span, through a run's times."""

    def __init__(self, grid: Grid, times: tuple[float, float]) -> None:
        self.grid = grid
        self.box = {TIME: times}
        for axis, x in zip(grid.axes, COORDINATES, strict=False):
            self.box[x] = tuple(axis.coordinates()[[0, -1]])
        self._landmarks: dict[Expr, float] = {}

    def lattice(self, expr: Expr) -> Points:
        """Evenly spaced values of each variable of `expr`, shaped to broadcast."""
        box = self._box_of(expr)
        return _lattice(box, _SIDES[len(box)])

    def vanishes(self, expr: Expr) -> bool:
        """Whether the formula is zero somewhere, by crossing zero or by touching it."""
        if by_member(expr):
            return any(map(self.vanishes, each_member(expr)))
        values = compute_on_host(expr, self.lattice(expr))
        if not np.iscomplexobj(values) and (values <= 0).any() and (values >= 0).any():
            return True
        _, least, nearby = _zoom(lambda at: abs(compute_on_host(expr, at)), self._box_of(expr))
        return not least > nearby / 2

    def telling_values(self, expr: Expr, variable: Expr) -> np.ndarray:
        """A spread of the variable's values, with some inside each window that `expr` opens.

        A window, however narrow, is written with a sum or a comparison that is zero in its middle
        or at its ends. So the roots of those are taken, and the values halfway between them.
        """
        gaps = [gap for gap in map(_gap, parts_of(expr)) if gap.free_symbols == {variable}]
        gaps = [own for gap in gaps for own in each_member(gap)]
        roots = [self._landmark(gap) for gap in list(dict.fromkeys(gaps))[:_MOST_LANDMARKS]]
        marks = np.unique([*self.box[variable], *roots])
        spread = np.random.default_rng(0).uniform(*self.box[variable], 12)
        return np.concatenate([marks, (marks[1:] + marks[:-1]) / 2, spread])

    def _landmark(self, gap: Expr) -> float:
        if gap not in self._landmarks:
            at, *_ = _zoom(lambda at: abs(compute_on_host(gap, at)), self._box_of(gap))
            [self._landmarks[gap]] = at.values()
        return self._landmarks[gap]

    def _box_of(self, expr: Expr) -> _Box:
        symbols = expr.free_symbols
        return {x: ends for x, ends in self.box.items() if x in symbols}


def _gap(part: Expr) -> Expr:
    """What is zero where this part switches or peaks, or else a constant."""
    if isinstance(part, Function) and part.name in ("less", "less_equal", "minimum", "maximum"):
        return part.operands[0] - part.operands[1]
    is_wave = isinstance(part, Function) and part.name in ("sin", "cos")
    return part if part.is_Add or part.is_Symbol or is_wave else ZERO


def _lattice(box: _Box, side: int) -> Points:
    lines = np.ix_(*(np.linspace(low, high, side) for low, high in box.values()))
    return dict(zip(box, lines, strict=True))


def _zoom(
    size: Callable[[Points], np.ndarray], box: _Box
) -> tuple[dict[Expr, float], float, float]:
    """Where `size` is least, its value there, and its largest about a millionth of the box away."""
    side, width, nearby = _SIDES[len(box)], 1.0, np.inf
    while width > 1e-16:
        points = _lattice(box, side)
        values = np.broadcast_to(size(points), (side,) * len(box))
        values = np.where(np.isnan(values), np.inf, values)
        best = tuple(map(int, np.unravel_index(values.argmin(), values.shape)))
        lines = {x: (points[x].ravel(), i) for x, i in zip(box, best, strict=True)}
        box = {x: (at[max(i - 1, 0)], at[min(i + 1, side - 1)]) for x, (at, i) in lines.items()}
        nearby = float(values.max()) if width > 2e-7 else nearby
        width, side = width * 2 / max(side - 1, 8), 129 if len(box) == 1 else 9
    return {x: float(at[i]) for x, (at, i) in lines.items()}, float(values[best]), nearby
