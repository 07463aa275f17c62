"""The panels that have ranks on their horizontal axis: speed-ups and iterations."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from pintcomm.tools.study.points import Point, by_layout, workers
from pintcomm.tools.study.speed import time_ratio
from pintcomm.tools.study.style import DARK, DEVICE_LINES, GUIDE, colours_of, short_label, tag


class LayoutPanels:
    """Draws a curve for each group of layouts. Of several step sizes, the smallest is shown.

    `colours` are those of the figure's legend. If it lacks a curve, each panel gets its own.
    """

    def __init__(self, points: list[Point], colours: Mapping[str, Any]) -> None:
        groups = [sorted(group, key=workers) for group in by_layout(points)]
        smallest: dict[tuple[str, str], list[Point]] = {}
        for group in sorted(groups, key=lambda group: -(group[0].dt or 0)):
            smallest[group[0].device, _name(group)] = group
        self._groups = list(smallest.values())
        names = list(map(_name, self._groups))
        self._has_legend = not colours.keys() >= {*names}
        self._colours = colours_of(names, DARK) if self._has_legend else colours
        self._points = [point for group in self._groups for point in group]
        self._is_batched = any(point.run.case.parallel.batch > 1 for point in self._points)

    def panels(self) -> list[Callable[[Axes], None]]:
        shown = {
            self.iterations: any(point.run.blocks for point in self._points),
            self.scaling: len({point.parallel_speedup for point in self._points} - {None}) > 1,
            self.against_serial: any(point.fastest_serial for point in self._points),
        }
        return [panel for panel, is_shown in shown.items() if is_shown]

    def iterations(self, axes: Axes) -> None:
        """A line gives the mean. A disc's area gives the share of blocks with that count."""
        axes.set(title="Iterations of each block", ylabel="iterations")
        in_time = len({point.width for point in self._points}) > 1
        position = (lambda point: point.width) if in_time else workers

        def mean(point: Point) -> float | None:
            blocks = point.run.blocks
            return sum(block.iterations for block in blocks) / len(blocks) if blocks else None

        self._curves(axes, mean, position)
        for group in self._groups:
            for point in group:
                counts = Counter(block.iterations for block in point.run.blocks)
                areas = [25 + 175 * count / len(point.run.blocks) for count in counts.values()]
                colour, places = self._colours[_name(group)], [position(point)] * len(counts)
                axes.scatter(places, list(counts), areas, color=colour, alpha=0.25, linewidths=0)
        if in_time:
            axes.set_xlabel("time ranks" + " × batch" * self._is_batched)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))

    def scaling(self, axes: Axes) -> None:
        axes.set(title="Speed-up across ranks", ylabel="over its own smallest layout")
        counts = self._curves(axes, lambda point: point.parallel_speedup, workers)
        if not self._is_batched:  # A batch brings no further cores.
            ideal = np.geomspace(counts[0], counts[-1])
            axes.plot(ideal, ideal / counts[0], **GUIDE)
            tag(axes, "ideal", counts[-1], counts[-1] / counts[0], (-8, -3), "right")
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])

    def against_serial(self, axes: Axes) -> None:
        axes.set(title="Speed-up at equal error", ylabel="over the fastest serial run")
        self._curves(axes, lambda point: time_ratio(point.fastest_serial, point), workers)
        axes.axhline(1, **GUIDE)
        axes.set_ylim(0, 1.1 * max(axes.get_ylim()[1], 1))

    def _curves(
        self, axes: Axes, height: Callable[[Point], float | None], position: Callable[[Point], int]
    ) -> list[int]:
        """Draw each group's heights, and give the positions that there are."""
        for group in self._groups:
            first, shown = group[0], [point for point in group if height(point) is not None]
            step = f"dt={first.dt:g}" if first.dt and len({p.dt for p in group}) == 1 else ""
            label = ", ".join(filter(None, [first.device.upper(), _name(group), step]))
            style = {"color": self._colours[_name(group)], **DEVICE_LINES[first.device]}
            heights = np.array(list(map(height, shown)), float)
            axes.plot(list(map(position, shown)), heights, label=label, **style)
        if self._has_legend:
            axes.legend(fontsize=7)
        counts = sorted(set(map(position, self._points)))
        if counts[-1] > 8 * counts[0]:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_minor_locator(NullLocator())
        ticks = counts[:: -(-len(counts) // 9)]
        axes.set_xticks(ticks, list(map(str, ticks)))
        unit = "threads" if "parallel.threads" in self._points[0].values else "ranks"
        axes.set_xlabel(unit + " × batch" * self._is_batched)
        return counts


def _name(group: list[Point]) -> str:
    return short_label(group[0].values_but(group[0].directions.layout))
