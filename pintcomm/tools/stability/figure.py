"""Drawing stability regions and convergence factors, with a column for each plane."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.contour import QuadContourSet
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pintcomm.tools.stability.planes import PLANES, Direction, Sheet, Window, number_text
from pintcomm.tools.stability.quantities import REGION, SDC

_ONE = 1 + 1e-9
"""A method that keeps an oscillation's size does so only to round-off."""
_GROWTHS = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99, _ONE)
_FACTORS = (0, 0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, _ONE)
_TITLES = {
    "implicit": "λ implicit",
    "explicit": "λ explicit",
    "imex": "implicit decay, explicit waves",
    "waves": "implicit and explicit waves",
}


def draw(rows: Sequence[Sequence[Sheet]], window: Window, needs_convergence: bool) -> Figure:
    """With `needs_convergence`, the region is hatched where the row of sweeps says they diverge."""
    columns = len(rows[0])
    figure = Figure(
        (max(3.3 * columns + 1, 6.5), (3.6 if columns > 1 else 5.5) * len(rows)),
        layout="constrained",
    )
    sweeps = next((row for row in rows if row[0].quantity.kind == SDC), None)
    for part, row in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        quantity, panels = row[0].quantity, part.subplots(1, columns, squeeze=False)[0]
        shades = [_panel(axes, sheet, window) for axes, sheet in zip(panels, row, strict=True)]
        title = f"{quantity.name[0].upper()}{quantity.name[1:]}: white is over 1"
        if quantity.kind == REGION and sweeps and needs_convergence:
            title += ", and sweeps diverge where it is hatched"
            for axes, sheet in zip(panels, sweeps, strict=True):
                over_one = (sheet.x, sheet.y, _capped(sheet), (_ONE, 4))
                axes.contourf(*over_one, colors="none", hatches=["///"])
        part.suptitle(f"{title}\n{quantity.subject}", fontsize=10)
        part.colorbar(shades[0], ax=panels, format="%.3g", ticks=shades[0].levels, pad=0.02)
    return figure


def _capped(sheet: Sheet) -> np.ndarray:
    """The values, less the poles that would pull a contour towards their neighbours."""
    return np.minimum(sheet.values, 3)


def _panel(axes: Axes, sheet: Sheet, window: Window) -> QuadContourSet:
    values, is_region = _capped(sheet), sheet.quantity.kind == REGION
    levels = _GROWTHS if is_region else _FACTORS
    colours = colormaps["Blues_r" if is_region else "viridis"]
    lowest, highest = (0.15, 0.8) if is_region else (0.0, 1.0)
    shares = np.linspace(lowest, highest, len(levels) - 1)
    shades = axes.contourf(sheet.x, sheet.y, values, levels, colors=colours(shares))
    if values.min() < _ONE < values.max():
        axes.contour(sheet.x, sheet.y, values, [_ONE], colors="black", linewidths=1.2)
    for line, along in ((axes.axvline, sheet.x), (axes.axhline, sheet.y)):
        if along[0] < 0 < along[-1]:
            line(0, color="0.5", linewidth=0.5)
    across, up = map(_label, PLANES[sheet.plane])
    held = {"I": window.implicit, "E": window.explicit}
    added = "".join(f"\n{number_text(z)} added to $λ_{x}$Δt" for x, z in held.items() if z)
    axes.set(xlabel=across, ylabel=up)
    axes.set_title(_TITLES[sheet.plane] + added, fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return shades


def _label(direction: Direction) -> str:
    return f"{'Re' if direction.unit == 1 else 'Im'} $λ_{'I' if direction.is_implicit else 'E'}$Δt"
