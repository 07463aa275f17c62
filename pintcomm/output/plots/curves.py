"""Pictures of diagnostics: numbers over time, and spectra."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pintcomm.output.header import DIAGNOSTICS
from pintcomm.output.plots.view import View, panels, spread
from pintcomm.output.result import Result

_MOST_SPECTRA = 12
# A quantity that changes by less than this fraction is conserved, and its drift is what matters.
_CONSERVED = 1e-6


def _chosen(names: Sequence[str], view: View) -> list[str]:
    return [name for name in view.names or names if name in names]


def number_names(result: Result, view: View) -> list[str]:
    variables = result._source.header.variables
    numbers = [name for name in result.diagnostics if DIAGNOSTICS + name not in variables]
    return _chosen([name for name in numbers if name not in ("t", "k")], view)


def spectrum_names(result: Result, view: View) -> list[str]:
    variables = result._source.header.variables
    paths = [path for path in variables if not variables[path].on_grid]
    return _chosen([path.removeprefix(DIAGNOSTICS) for path in paths], view)


def diagnostics(result: Result, view: View) -> Figure:
    names, t = number_names(result, view), result.diagnostics["t"]
    columns, size = (1, (7.5, 2.6)) if len(names) <= 3 else (2, (5.5, 2.6))
    figure, all_axes = panels(result, "diagnostics", len(names), columns, size)
    for axes, name in zip(all_axes, names, strict=True):
        values = result.diagnostics[name]
        if np.abs(values - values[0]).max() < _CONSERVED * abs(values[0]):
            axes.set_title(f"starts at {values[0]:.12g}", loc="right", fontsize="medium")
            name, values = f"change in {name}", values - values[0]
        if np.iscomplexobj(values):
            axes.plot(t, values.real, label="real part")
            axes.plot(t, values.imag, label="imaginary part")
            axes.legend()
        else:
            axes.plot(t, values)
        axes.set(xlabel="t", ylabel=name)
        axes.grid(alpha=0.3)
    return figure


def spectra(result: Result, view: View) -> Figure:
    names, k = spectrum_names(result, view), result.diagnostics["k"]
    snapshots = spread(len(result.t), _MOST_SPECTRA) if view.snapshot is None else [view.snapshot]
    title = "spectra" if len(snapshots) > 1 else f"spectra at t = {result.t[snapshots[0]]:.6g}"
    figure, all_axes = panels(result, title, len(names), 2, (6.0, 4.2))
    for axes, name in zip(all_axes, names, strict=True):
        curves = [np.abs(result[DIAGNOSTICS + name, i])[k > 0] for i in snapshots]
        coloured_by_time(axes, k[k > 0], curves, result.t[snapshots])
        axes.set(xlabel="wavenumber k", ylabel=name, xscale="log")
    return figure


def coloured_by_time(
    axes: Axes, x: np.ndarray, curves: Sequence[np.ndarray], times: np.ndarray, marker: str = ""
) -> None:
    """Curves on a logarithmic scale, which has no place for their zeros."""
    colours = ScalarMappable(Normalize(times[0], times[-1]), "viridis")
    for curve, colour in zip(curves, colours.to_rgba(times), strict=True):
        axes.plot(x, curve, color=colour, marker=marker, markersize=3, linewidth=1)
    if any((curve > 0).any() for curve in curves):
        axes.set_yscale("log", nonpositive="mask")
    axes.grid(alpha=0.3)
    if len(curves) > 1:
        axes.figure.colorbar(colours, ax=axes, label="t")
