"""Which layouts are worth a look, what each needs of the method, and smaller grids to try."""

import math
from collections.abc import Callable
from typing import Any

from pintcomm.controller.ranks import Layout
from pintcomm.settings import Case, Method
from pintcomm.simulation.methods import with_defaults
from pintcomm.simulation.recipes.sdc import make_schemes

ONE_RANK = Layout(1, 1, 1)
_FEWEST_CHEBYSHEV_POINTS = 16


def size_of(layout: Layout) -> int:
    return layout.time * layout.nodes * layout.space


def field_count(case: Case) -> int:
    """Count the evolving fields, with each component of a vector as one."""
    starts = (case.initial[name] for name in case.equations)
    return sum(len(start) if isinstance(start, tuple) else 1 for start in starts)


def candidates(ranks: int, nodes: int) -> list[Layout]:
    """Every layout of just so many ranks. Of fewer: powers of two, or a rank for each node."""
    divisors = [n for n in range(1, ranks + 1) if ranks % n == 0]
    layouts = {
        Layout(time, across, ranks // (time * across))
        for time in divisors
        for across in divisors
        if ranks % (time * across) == 0
    }
    powers = [1 << n for n in range(ranks.bit_length())]
    layouts |= {
        Layout(time, across, space)
        for time in powers
        for across in {nodes, *(n for n in powers if n < nodes)}
        for space in powers
        if time * across * space <= ranks
    }
    return sorted(layouts, key=lambda x: (size_of(x), x.time, x.nodes))


def needed_changes(
    method: Method, layout: Layout, residual: Callable[[], float], has_walls: bool = False
) -> dict[str, Any]:
    """Give the keys to set for `layout`. `residual` gives one as accurate as the fixed sweeps."""
    changes: dict[str, Any] = {}
    if not method.kind.iterates:
        return changes
    if layout.nodes > 1:
        scheme = make_schemes(with_defaults(method, ONE_RANK), ONE_RANK)[0]
        # It is the default there, and between walls the ranks would repeat any other's solves.
        if not scheme.is_implicit_diagonal and (has_walls or method.implicit is None):
            changes["method.implicit"] = "MIN-SR-S"
        if not scheme.is_picard:
            changes["method.explicit"] = "PIC"
    # As many sweeps with another preconditioner would not be as accurate.
    if method.sweeps and (changes or layout.time > 1):
        changes["method.residual"] = residual()
    return changes


def shrunken(
    shape: tuple[int, ...], most: int, narrowest: int = 1, has_chebyshev: bool = False
) -> tuple[int, ...]:
    """The shape with its longest axis halved until there are at most `most` points.

    The axes that ranks across space share out keep `narrowest` points.
    """
    lengths = list(shape)
    least = [narrowest, narrowest, 1]
    if has_chebyshev:
        least = [narrowest] * (len(shape) - 1) + [max(narrowest, _FEWEST_CHEBYSHEV_POINTS)]
    while math.prod(lengths) > most:
        axes = [axis for axis, n in enumerate(lengths) if n >= 2 * least[axis]]
        if not axes:
            break
        lengths[max(axes, key=lengths.__getitem__)] //= 2
    return tuple(lengths)
