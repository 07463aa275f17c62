"""Pictures of fields: a line in 1D, an image in 2D, and cuts in 3D."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pintcomm.output.contents import Contents
from pintcomm.output.plots.arranging import aspect_of, edges, image_panels
from pintcomm.output.plots.cuts import (
    MOST_PIXELS,
    Cut,
    components_of,
    cuts_of,
    uneven_axis,
    variable_of,
)
from pintcomm.output.plots.statistics import BAND, SPREAD
from pintcomm.output.plots.view import View, chosen, entitle, panels, spread

_LEAST_FOR_HISTORY = 8
_ARROWS = 16
"""Along each side of a square image."""
_SIGNED = "RdBu_r"
_LEAST_MODULUS = 1e-2
"""Below this share of an image's largest modulus, a phase says nothing that the eye can use."""
_ROUND_OFF = 1e-6
"""Of the largest modulus in all cuts and frames, for a cut that holds nothing else."""
_PART = Callable[[np.ndarray], np.ndarray]


def names(result: Contents, view: View) -> list[str]:
    """List the fields to draw. A diagnostic that has the name of a field goes by its path."""
    taken, entries = {*result.fields, *result.components}, chosen(result, view, "state")
    return [entry.path if entry.name in taken else entry.name for entry in entries]


def _is_complex(result: Contents, name: str) -> bool:
    return variable_of(result, name).dtype.startswith("complex")


def _length(vector: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(np.abs(vector), axis=0)


class _Phase:
    """The argument, masked where the modulus is near zero. `peak` is the field's largest."""

    peak = 0.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        moduli = np.abs(values)
        own = moduli.max(initial=0, where=np.isfinite(moduli))
        least = max(_LEAST_MODULUS * own, _ROUND_OFF * self.peak)
        return np.ma.masked_where(~(moduli > least), np.angle(values))


def _parts(result: Contents, name: str, line: bool) -> dict[str, _PART]:
    """The real quantities that show a field, by their labels."""
    label = f"mean {name}" if result.members else name
    if components_of(result, name):
        return {f"|{label}|": _length}
    if not _is_complex(result, name):
        return {label: np.real}
    if line:
        return {f"|{label}|": np.abs, f"Re {label}": np.real, f"Im {label}": np.imag}
    return {f"|{label}|": np.abs, f"arg {label}": _Phase()}


def _panels_of(
    result: Contents, name: str, cuts: list[Cut], line: bool
) -> list[tuple[str, _PART, list[Cut]]]:
    """The images of a field: its parts, or only the first of a line's, and an ensemble's spread."""
    parts = list(_parts(result, name, line).items())[: 1 if line else None]
    groups = [(label, part, cuts) for label, part in parts]
    if result.members:
        spreads = [replace(cut, is_spread=True) for cut in cuts]
        size = _length if components_of(result, name) else np.abs
        groups.append((f"spread of {name}", size, spreads))
    return groups


def _limits(arrays: Iterable[np.ndarray]) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for values in arrays:
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=low), finite.max(initial=high)
    if low > high:
        return -1.0, 1.0
    margin = 0.0 if high - low > 1e-13 * max(abs(low), abs(high)) else 1e-3 * abs(high) or 1.0
    return float(low - margin), float(high + margin)


def _colours(part: _PART, low: float, high: float) -> dict[str, Any]:
    if isinstance(part, _Phase):
        hues = colormaps["twilight"].with_extremes(bad="0.6")
        return {"cmap": hues, "vmin": -math.pi, "vmax": math.pi}
    if min(-low, high) > 0.1 * (reach := max(-low, high)):
        return {"cmap": _SIGNED, "vmin": -reach, "vmax": reach}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


class Drawing:
    """A figure of the fields that can show any of `snapshots`, on scales that suit them all."""

    def __init__(
        self, result: Contents, view: View, snapshots: Sequence[int], with_history: bool = False
    ) -> None:
        self._result, self._snapshots = result, snapshots
        self._updates: list[tuple[Cut, _PART, Callable[[np.ndarray], object]]] = []
        self._bands: list[Callable[[int], None]] = []
        shown = names(result, view)
        if len(result._source.header.coordinates) == 1:
            # A vector has one component here, whose sign its length would hide.
            shown = [(components_of(result, name) or [name])[0] for name in shown]
            self._lay_out_lines(shown, view, with_history and len(result.t) >= _LEAST_FOR_HISTORY)
        else:
            self._lay_out_images(shown, view)

    def show(self, snapshot: int) -> Figure:
        for cut, part, update in self._updates:
            update(part(cut.read(self._result, snapshot)))
        for redraw in self._bands:
            redraw(snapshot)
        entitle(self.figure, self._result, f"t = {self._result.t[snapshot]:.6g}")
        return self.figure

    def _range(self, cuts: Sequence[Cut], parts: Sequence[_PART]) -> tuple[float, float]:
        arrays = (cut.read(self._result, i) for cut in cuts for i in self._snapshots)
        return _limits(part(values) for values in arrays for part in parts)

    def _lay_out_lines(self, shown: list[str], view: View, with_history: bool) -> None:
        columns = 3 if self._result.members else 2
        columns, size = (columns, (5.5, 3.4)) if with_history else (1, (7.5, 3.4))
        self.figure, axes = panels(self._result, "", len(shown) * columns, columns, size)
        for row, name in enumerate(shown):
            self._line(axes[row * columns], cuts_of(self._result, name, view, as_image=False)[0])
            histories = _panels_of(self._result, name, cuts_of(self._result, name, view), line=True)
            for column, (label, part, [cut]) in enumerate(histories[: columns - 1], 1):
                self._history(axes[row * columns + column], cut, label, part)

    def _line(self, axes: Axes, cut: Cut) -> None:
        parts, x = _parts(self._result, cut.name, line=True), cut.axes["x"]
        for number, (label, part) in enumerate(parts.items()):
            (line,) = axes.plot(x, np.zeros_like(x), label=label, linewidth=1 if number else 1.8)
            self._updates.append((cut, part, line.set_ydata))
        low, high = self._range([cut], list(parts.values()))
        if self._result.members:
            bottom, top = self._band(axes, cut, next(iter(parts.values())))
            low, high = min(low, bottom), max(high, top)
        margin = 0.05 * (high - low)
        _, ends = uneven_axis(self._result) or ("x", edges(x))
        axes.set(xlabel="x", ylabel=cut.name, xlim=ends, ylim=(low - margin, high + margin))
        axes.grid(alpha=0.3)
        if len(parts) > 1 or self._result.members:
            columns = 2 if self._result.members else 3  # Four in a row are wider than the panel.
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False)

    def _band(self, axes: Axes, cut: Cut, part: _PART) -> tuple[float, float]:
        """Shade an ensemble's spread around the first line, and give the limits that it needs."""
        x, spread_cut = cut.axes["x"], replace(cut, is_spread=True)
        band = axes.fill_between(x, 0, 0, color="C0", label=SPREAD, **BAND)

        def outline(snapshot: int) -> np.ndarray:
            middle = part(cut.read(self._result, snapshot))
            width = spread_cut.read(self._result, snapshot)
            return np.concatenate([middle - width, (middle + width)[::-1]])

        around = np.concatenate([x, x[::-1]])
        self._bands.append(lambda i: band.set_verts([np.column_stack([around, outline(i)])]))
        return _limits(map(outline, self._snapshots))

    def _history(self, axes: Axes, cut: Cut, label: str, part: _PART) -> None:
        """The field over x and t."""
        result = self._result
        rows = spread(len(result.t), MOST_PIXELS)
        values = np.array([part(cut.read(result, i)) for i in rows])
        colours = _colours(part, *_limits([values]))
        mesh = axes.pcolormesh(cut.axes["x"], result.t[rows], values, rasterized=True, **colours)
        axes.set(xlabel="x", ylabel="t", ylim=(result.t[0], result.t[-1]))
        self.figure.colorbar(mesh, ax=axes, label=label)

    def _lay_out_images(self, shown: list[str], view: View) -> None:
        groups = [
            group
            for name in shown
            for group in _panels_of(self._result, name, cuts_of(self._result, name, view), False)
        ]
        groups.sort(key=lambda group: -len(group[2]))  # A wall is one plane, and would break a row.
        self.figure, axes = image_panels(self._result, [cuts for *_, cuts in groups])
        free = iter(axes)
        for label, part, cuts in groups:
            is_phase = isinstance(part, _Phase)
            low, high = self._range(cuts, [np.abs if is_phase else part])
            if isinstance(part, _Phase):
                part.peak = high
            colours = _colours(part, low, high)
            across = [cut for cut in cuts if cut.among_points is not None and part is np.real]
            is_cut_off = bool(across) and self._suit_to_walls(across, part, colours)
            for cut, panel in zip(cuts, free, strict=False):
                image = self._image(panel, cut, label, part, colours)
                note = "grey where the modulus is near zero" * is_phase
                self._colour_bar(panel, image, is_cut_off, note)
                if part is _length and not (cut.is_spread or _is_complex(self._result, cut.name)):
                    self._arrows(panel, cut, colours["vmax"])

    def _suit_to_walls(self, cuts: Sequence[Cut], part: _PART, colours: dict[str, Any]) -> bool:
        """Change the colours for these cuts from wall to wall. Gives whether they cut off peaks."""
        span = colours["vmax"] - colours["vmin"]
        if colours["cmap"] != _SIGNED:
            latest = part(cuts[0].read(self._result, self._snapshots[-1]))
            if np.median(abs(latest[:, 0] - latest[:, -1])) > 0.6 * span:
                colours["cmap"] = "RdYlBu_r"  # a hue for each wall, as for a hot and a cold plate
            return False

        def inside(values: np.ndarray) -> np.ndarray:
            return part(values)[:, MOST_PIXELS // 20 : -MOST_PIXELS // 20]

        # Peaks in thin boundary layers would leave all else white.
        reach = max(map(abs, self._range(cuts, [inside])))
        if is_cut_off := 1e-3 < 2 * reach / span < 0.5:
            colours.update(vmin=-reach, vmax=reach)
        return is_cut_off

    def _arrows(self, axes: Axes, cut: Cut, longest: float) -> None:
        """Show a vector's direction within the plane, on the scale of the colours."""
        in_plane = ["xyz".index(axis) for axis in cut.axes]
        stretch = math.sqrt(aspect_of(cut) or 1)
        counts = (_ARROWS * stretch, _ARROWS / stretch)
        strides = [math.ceil(len(x) / n) for x, n in zip(cut.axes.values(), counts, strict=True)]
        across, up = (slice(stride // 2, None, stride) for stride in strides)
        x, y = (axis[part] for axis, part in zip(cut.axes.values(), (across, up), strict=True))
        zeros = np.zeros((len(y), len(x)))
        scale = 1.1 * counts[0] * longest
        arrows = axes.quiver(
            x,
            y,
            zeros,
            zeros,
            fc="white",
            ec="0.2",
            lw=0.4,
            pivot="middle",
            scale=scale,
            width=0.06 / counts[0] if counts[0] > 1.4 * _ARROWS else None,
            minlength=0,
        )

        def thinned(vector: np.ndarray) -> np.ndarray:
            return vector[in_plane, across, up].swapaxes(1, 2)

        self._updates.append((cut, thinned, lambda values: arrows.set_UVC(*values)))

    def _image(
        self, axes: Axes, cut: Cut, label: str, part: _PART, colours: dict[str, Any]
    ) -> AxesImage:
        (across, x), (up, y) = cut.axes.items()
        (left, right), (bottom, top) = edges(x), edges(y)
        image = axes.imshow(
            np.zeros((len(y), len(x))),
            origin="lower",
            extent=(left, right, bottom, top),
            aspect="equal" if aspect_of(cut) else "auto",
            interpolation_stage="rgba",  # Phases must not be averaged across their jump.
            **colours,
        )
        axes.set(xlabel=across, ylabel=up, title=label + cut.place)
        self._updates.append((cut, part, lambda values: image.set_data(values.T)))
        return image

    def _colour_bar(self, axes: Axes, image: AxesImage, is_cut_off: bool, note: str) -> None:
        inches = axes.get_position(original=True).width * self.figure.get_figwidth()
        unit = 1 if 2.5 < inches < 5 else 3.5 / inches  # so that all bars are about as wide
        bar = axes.inset_axes((1 + 0.04 * unit, 0, 0.045 * unit, 1))
        self.figure.colorbar(image, cax=bar, extend="both" if is_cut_off else "neither", label=note)


def state(result: Contents, view: View) -> Figure:
    snapshot = -1 if view.snapshot is None else view.snapshot
    return Drawing(result, view, [snapshot], with_history=True).show(snapshot)
