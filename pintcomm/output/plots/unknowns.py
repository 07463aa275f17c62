"""The picture of a small system of ODEs: each unknown over time."""

import math

import numpy as np
from matplotlib.figure import Figure

from pintcomm.output.contents import Contents
from pintcomm.output.plots.view import panels, spread

_MOST_UNKNOWNS = 10
_MOST_TIMES = 4096
_MOST_MARKED = 40


def are_few(result: Contents) -> bool:
    """Whether the result is that of a `Problem` whose unknowns can each have a curve."""
    header = result._source.header
    return header.case is None and math.prod(header.variables["u"].shape) <= _MOST_UNKNOWNS


def over_time(result: Contents) -> Figure:
    shown = spread(len(result.t), _MOST_TIMES)
    t, values = result.t[shown], result["u"][shown]
    parts = (
        {"Re u": values.real, "Im u": values.imag} if values.dtype.kind == "c" else {"u": values}
    )
    figure, all_axes = panels(result, "u over time", len(parts), size=(7.5, 3.4))
    for axes, (label, part) in zip(all_axes, parts.items(), strict=True):
        for index in np.ndindex(part.shape[1:]):
            name = f"u[{', '.join(map(str, index))}]"
            axes.plot(t, part[:, *index], label=name, marker="." * (len(t) <= _MOST_MARKED))
        axes.set(xlabel="t", ylabel=label)
        axes.grid(alpha=0.3)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
