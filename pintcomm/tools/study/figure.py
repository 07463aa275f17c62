"""The figure of a study: a panel for each question that its points can answer."""

import math
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from pintcomm.output.plots.saving import save
from pintcomm.tools.study.layout_panels import LayoutPanels
from pintcomm.tools.study.points import Point, grouped, precision_of
from pintcomm.tools.study.style import (
    AT_FLOOR,
    DEVICE_LINES,
    DIVERGED,
    GUIDE,
    STYLE,
    colours_of,
    short_label,
    tag,
)
from pintcomm.tools.study.verdicts import allowed_difference
from pintcomm.tools.variants import text_of

FIGURE_FILES = ("study.png", "study.pdf")
_COLUMNS = 3
_MOST_LEGEND_ENTRIES = 40


def save_figure(points: list[Point], folder: Path) -> None:
    with rc_context(STYLE):
        figure = draw(points)
        for name in FIGURE_FILES:
            save(figure, folder / name, dpi=200)


def draw(points: list[Point]) -> Figure:
    chart = _Chart(points)
    panels: list[Callable[[Axes], None]] = [chart.convergence, chart.seconds, chart.evaluations]
    others = LayoutPanels(points, chart.colours).panels()
    if any(point.difference is not None for point in points):
        others += [chart.agreement, chart.gpu_speedup]
    # White noise, for one, leaves no errors to show.
    panels = others if others and not any(point.error for point in points) else panels + others
    handles, rows = chart.legend(), -(-len(panels) // _COLUMNS)
    columns = min(5, max(1, 130 // (8 + max(len(str(x.get_label())) for x in handles))))
    height = 2.9 * rows + 0.3 + 0.2 * -(-len(handles) // columns)
    figure = Figure(figsize=(9.6, height), layout="constrained")
    for index, panel in enumerate(panels):
        panel(axes := figure.add_subplot(rows, min(_COLUMNS, len(panels)), index + 1))
        axes.set_title(f"({ascii_lowercase[index]}) {axes.get_title()}", loc="left")
        axes.set_title("")
        if not any(np.size(line.get_xydata()) for line in axes.lines):
            axes.text(0.5, 0.5, "nothing measured", ha="center", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
    figure.legend(handles=handles, loc="outside lower center", ncols=columns)
    figure.suptitle(points[0].run.case.name, parse_math=False)
    return figure


def _horizontal_keys(points: list[Point]) -> list[str]:
    """Choose the keys along which curves run. With several step sizes there is none."""
    first = points[0]
    if len(points) > len({point.series for point in points}):
        return []
    if first.directions.layout:
        return [key for key in first.values if key in first.directions.layout]
    names = {key for point in points for key, x in point.values.items() if isinstance(x, str)}
    ranked = sorted(first.values, key=lambda key: (key in names, not key.startswith("time.")))
    return ranked[:1]


class _Chart:
    """Curves run along the step size or, where there is only one, along the layout or a key."""

    def __init__(self, points: list[Point]) -> None:
        self.points, self.keys = points, _horizontal_keys(points)
        self.curves = grouped(points, lambda point: (point.device, self._variant(point)))
        self.colours = colours_of(map(self._variant, points))
        self.ticks = self._ticks()

    def convergence(self, axes: Axes) -> None:
        axes.set(title="Convergence", ylabel="largest error")
        self._errors(axes, self._position)
        self._horizontal(axes)
        for point in self.points:
            if not point.finished:
                colour, top = self._line(point)["color"], axes.get_xaxis_transform()
                axes.plot(self._position(point), 1, color=colour, transform=top, **DIVERGED)
        ordered = [[point for point in curve if point.order is not None] for curve in self.curves]
        guided = {c[-1].expected_order: c[-1] for c in ordered if c}
        for point in guided.values():
            self._order_guide(axes, point)

    def seconds(self, axes: Axes) -> None:
        axes.set(title="Error against time", xlabel="time stepping (s)")
        self._work(axes, lambda point: point.summary.seconds)

    def evaluations(self, axes: Axes) -> None:
        axes.set(title="Error against evaluations", xlabel="evaluations of the right-hand side")
        self._work(axes, lambda point: point.summary.evaluations or math.nan)

    def agreement(self, axes: Axes) -> None:
        axes.set(title="GPU against CPU", ylabel="relative difference", yscale="log")
        # Results that are equal to the last bit have no place on a logarithmic axis.
        self._on_gpu(axes, lambda p: max(p.difference or 0, precision_of(p.run.case) / 4))
        compared = [point for curve in self._compared() for point in curve]
        limits = sorted(
            (self._position(points[0]), min(map(allowed_difference, points)))
            for points in grouped(compared, self._position)
        )
        axes.plot(*zip(*limits, strict=True), marker="_", **GUIDE)
        tag(axes, "allowed", *limits[-1], (0, -11), "right")

    def gpu_speedup(self, axes: Axes) -> None:
        axes.set(title="Speed-up on the GPU", ylabel="CPU time / GPU time")
        self._on_gpu(axes, lambda point: point.speedup)
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])

    def legend(self) -> list[Line2D]:
        entries = {}
        for point, *_ in self.curves[:: -(-len(self.curves) // _MOST_LEGEND_ENTRIES)]:
            name = ", ".join(filter(None, [point.device.upper(), self._variant(point)]))
            entries[name] = self._line(point)
        if any(point.floor and point.error for point in self.points):
            entries["at the floor"] = AT_FLOOR
        if not all(point.finished for point in self.points):
            entries["diverged"] = {"color": "0.2", **DIVERGED}
        return [Line2D([], [], label=name, **style) for name, style in entries.items()]

    def _variant(self, point: Point) -> str:
        return short_label(point.values_but(self.keys or point.directions.step))

    def _line(self, point: Point) -> dict[str, Any]:
        return {"color": self.colours[self._variant(point)], **DEVICE_LINES[point.device]}

    def _tick(self, point: Point) -> str:
        return ", ".join(text_of(point.values[key]) for key in self.keys) or text_of(point.dt)

    def _ticks(self) -> dict[str, float]:
        """Step sizes stand at their values. Other values, which may be names, stand in a row."""
        if not self.keys:
            return {self._tick(point): point.dt or math.nan for point in self.points}
        texts = dict.fromkeys(map(self._tick, self.points))
        return {text: float(index) for index, text in enumerate(texts)}

    def _position(self, point: Point) -> float:
        return self.ticks[self._tick(point)]

    def _horizontal(self, axes: Axes) -> None:
        axes.set_xlabel(", ".join(self.keys) or r"step size $\Delta t$")
        ticks = {text: x for text, x in self.ticks.items() if not math.isnan(x)}
        if not self.keys:
            axes.set_xscale("log")
            ticks = {f"{step:.3g}": step for step in sorted(ticks.values(), reverse=True)}
        labels = [text if len(text) <= 20 else f"{text[:19]}…" for text in ticks]
        is_crowded = sum(len(label) + 2 for label in labels) > 36
        stride = -(-len(labels) // 8) or 1
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axes.set_xticks(list(ticks.values())[::stride], labels[::stride], parse_math=False, **slant)
        axes.xaxis.set_minor_locator(NullLocator())

    def _work(self, axes: Axes, cost: Callable[[Point], float]) -> None:
        axes.set_ylabel("largest error")
        has_cost = any(point.finished and cost(point) > 0 for point in self.points)
        if has_cost and self._errors(axes, cost):
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            if high / low < 3:  # or there might be no tick at all
                axes.set_xlim(low / 1.7, high * 1.7)
            if high / low < 50:
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())

    def _errors(self, axes: Axes, position: Callable[[Point], float]) -> bool:
        """Whether there was any error to draw."""
        for curve in self.curves:
            for at_floor, style in ((False, self._line(curve[0])), (True, AT_FLOOR)):
                shown = [point for point in curve if point.error and bool(point.floor) == at_floor]
                axes.plot(list(map(position, shown)), [p.error or 0 for p in shown], **style)
        if drawn := any(point.error for point in self.points):
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            if high < 100 * low:  # or errors that hardly differ would look far apart
                axes.set_ylim(low / 8, high * 8)
        return drawn

    def _order_guide(self, axes: Axes, last: Point) -> None:
        """The expected slope, just under the curve that `last` ends."""
        series = [p for p in self.points if p.series == last.series and p.error and not p.floor]
        steps = np.array([self._position(last), self._position(series[0])])
        errors = 0.3 * (last.error or 0) * (steps / steps[0]) ** (last.expected_order or 0)
        axes.plot(steps, errors, **GUIDE)
        tag(axes, rf"$\Delta t^{{{last.expected_order}}}$", steps[0], errors[0], (-2, -5), "right")
        axes.margins(x=0.13)

    def _compared(self) -> list[list[Point]]:
        curves = ([p for p in curve if p.difference is not None] for curve in self.curves)
        return list(filter(None, curves))

    def _on_gpu(self, axes: Axes, height: Callable[[Point], Any]) -> None:
        for curve in self._compared():
            positions = list(map(self._position, curve))
            axes.plot(positions, list(map(height, curve)), **self._line(curve[0]))
        self._horizontal(axes)
