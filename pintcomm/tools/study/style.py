"""How the panels of a study's figure look."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes

from pintcomm.tools.variants import label_of, text_of

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.grid": True,
    "grid.color": "0.92",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # journals refuse Type 3
}
DEVICE_LINES: dict[str, dict[str, Any]] = {
    "cpu": {"marker": "o", "linestyle": "-", "markersize": 4.5},
    "gpu": {"marker": "s", "linestyle": "--", "markersize": 8, "markerfacecolor": "none"},
}
GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": ":", "linewidth": 1}
AT_FLOOR: dict[str, Any] = {"color": "0.6", "marker": "v", "linestyle": "none", "markersize": 5}
DIVERGED: dict[str, Any] = {"marker": "x", "linestyle": "none", "markersize": 7, "clip_on": False}
DARK = ("black", "crimson", "teal", "darkgoldenrod", "indigo", "saddlebrown")
"""For a panel with a legend of its own, whose curves must not pass for those of the figure's."""
_LONGEST_VALUE = 60


def colours_of(names: Iterable[str], palette: Sequence[Any] = ()) -> dict[str, Any]:
    distinct = list(dict.fromkeys(names))
    palette = palette or [colormaps["tab10"](index) for index in range(10)]
    if len(distinct) <= len(palette):
        return dict(zip(distinct, palette, strict=False))
    return {name: colormaps["turbo"](i / (len(distinct) - 1)) for i, name in enumerate(distinct)}


def short_label(values: Mapping[str, Any]) -> str:
    """Name the values without their tables, where that leaves no doubt, as Matplotlib's text."""
    values = {key: _abridged(text_of(value)) for key, value in values.items()}
    short = {key.partition(".")[2]: value for key, value in values.items()}
    return label_of(short if len(short) == len(values) else values).replace("$", r"\$")


def _abridged(text: str) -> str:
    """A checksum tells apart long texts that begin alike, as matrices do."""
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE - 12]}… ({zlib.crc32(text.encode()):08x})"


def tag(axes: Axes, text: str, x: float, y: float, shift: tuple[int, int], side: str) -> None:
    axes.annotate(text, (x, y), shift, textcoords="offset points", ha=side, color="0.3")
