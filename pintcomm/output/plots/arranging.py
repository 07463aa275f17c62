"""Placing images in a figure, each to scale."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pintcomm.output.contents import Contents
from pintcomm.output.plots.cuts import Cut
from pintcomm.output.plots.view import panels, titled_figure

_MOST_ASPECT = 16
"""A longer domain is not drawn to scale, since nothing would show."""
_MOST_COLUMNS = 4
_LABEL_INCHES = 0.85


def edges(centres: np.ndarray) -> tuple[float, float]:
    half = (centres[1] - centres[0]) / 2 if len(centres) > 1 else 0.5
    return centres[0] - half, centres[-1] + half


def aspect_of(cut: Cut) -> float | None:
    """An image's width over its height, or None if it is not drawn to scale."""
    width, height = (high - low for low, high in map(edges, cut.axes.values()))
    aspect = round(width / height, 9)
    return aspect if 1 / _MOST_ASPECT <= aspect <= _MOST_ASPECT else None


def image_panels(result: Contents, groups: Sequence[Sequence[Cut]]) -> tuple[Figure, list[Axes]]:
    """A panel for each cut of each quantity, in turn. No quantity has more cuts than the first."""
    aspects, count = [aspect_of(cut) or 1.0 for cut in groups[0]], sum(map(len, groups))
    if min(aspect_of(cut) or 1.0 for cuts in groups for cut in cuts) >= 2:
        return panels(result, "", count, 1, (10.0, 8.4 / min(aspects) + _LABEL_INCHES))
    if len(aspects) == 1 and aspects[0] <= 1 / 2:
        return panels(result, "", count, _MOST_COLUMNS, (5.5 * aspects[0] + 1.6, 6.4))
    if len(aspects) > 1 and max(aspects) >= 2 and min(aspects) > 1 / 2:
        return _in_columns(result, groups, [3.0 / aspect + _LABEL_INCHES for aspect in aspects])
    columns = len(aspects) if len(aspects) > 1 else 2 if count in (2, 4) else 3
    return panels(result, "", count, columns, (5.8, 4.8) if count == 1 else (4.6, 3.8))


def _in_columns(
    result: Contents, groups: Sequence[Sequence[Cut]], heights: list[float]
) -> tuple[Figure, list[Axes]]:
    """The cuts of a flat box lie below each other, in rows of these heights."""
    columns, bands = min(len(groups), _MOST_COLUMNS), math.ceil(len(groups) / _MOST_COLUMNS)
    figure = titled_figure(result, "", 4.6 * columns, bands * sum(heights))
    grid = figure.add_gridspec(bands * len(heights), columns, height_ratios=heights * bands)
    return figure, [
        figure.add_subplot(grid[number // columns * len(heights) + row, number % columns])
        for number, cuts in enumerate(groups)
        for row in range(len(cuts))
    ]
