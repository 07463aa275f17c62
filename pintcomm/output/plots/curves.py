"""Pictures of diagnostics: numbers over time, spectra and profiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pintcomm.output.contents import Contents
from pintcomm.output.plots.cuts import uneven_axis, variable_of
from pintcomm.output.plots.view import Drawable, View, chosen, panels, spread
from pintcomm.space.grid import Grid

_MOST_CURVES = 12
# A quantity that changes by less than this fraction is conserved, and its drift is what matters.
_CONSERVED = 1e-6
_MOST_DECADES = {"double": 20, "single": 12}
"""How far below its peak a dealiased spectrum is shown. Round-off lies a little further down."""

_Panel = Callable[[Axes, Contents, Drawable, list[int]], None]


def diagnostics(result: Contents, view: View) -> Figure:
    """Draw each number over time."""
    entries = chosen(result, view, "diagnostics")
    columns, size = (1, (7.5, 2.6)) if len(entries) <= 3 else (2, (5.5, 2.6))
    figure, all_axes = panels(result, "diagnostics", len(entries), columns, size)
    for axes, entry in zip(all_axes, entries, strict=True):
        _number(axes, result, entry, [])
    return figure


def spectra(result: Contents, view: View) -> Figure:
    """Draw each spectrum, at the view's snapshot or at several."""
    return _figure(result, view, "spectra", _scalars(result, view, "spectra"))


def profiles(result: Contents, view: View) -> Figure:
    """Draw each profile, at the view's snapshot or at several."""
    return _figure(result, view, "profiles", _scalars(result, view, "profiles"))


def overview(result: Contents, view: View) -> Figure | None:
    """Draw all numbers, spectra and profiles together, if there are any."""
    curves = [entry for kind in ("spectra", "profiles") for entry in _scalars(result, view, kind)]
    entries = [*chosen(result, view, "diagnostics"), *curves]
    return _figure(result, view, "diagnostics", entries) if entries else None


def _scalars(result: Contents, view: View, kind: str) -> list[Drawable]:
    """List what to draw, with each component of a vector on its own."""
    vectors = result._source.header.vectors
    return [
        entry._replace(name=entry.name + path.removeprefix(entry.path), path=path)
        for entry in chosen(result, view, kind)
        for path in vectors.get(entry.path, [entry.path])
    ]


def _figure(result: Contents, view: View, title: str, entries: list[Drawable]) -> Figure:
    snapshots = spread(len(result.t), _MOST_CURVES) if view.snapshot is None else [view.snapshot]
    if len(snapshots) == 1:
        title += f" at t = {result.t[snapshots[0]]:.6g}"
    columns, size = (2, (6.0, 4.2)) if len(entries) in (1, 2, 4) else (3, (4.8, 3.6))
    figure, all_axes = panels(result, title, len(entries), columns, size)
    for axes, entry in zip(all_axes, entries, strict=True):
        _PANELS[entry.kind](axes, result, entry, snapshots)
    return figure


def _number(axes: Axes, result: Contents, entry: Drawable, _: list[int]) -> None:
    name, t, values = entry.name, result.diagnostics["t"], result.diagnostics[entry.name]
    if values.ndim == 1 and np.abs(values - values[0]).max() < _CONSERVED * abs(values[0]):
        axes.set_title(f"starts at {values[0]:.12g}", loc="right", fontsize="medium")
        name, values = f"change in {name}", values - values[0]
    series = dict(zip("xyz", values.T, strict=False)) if values.ndim > 1 else {"": values}
    for component, curve in series.items():
        if np.iscomplexobj(curve):
            axes.plot(t, curve.real, label=f"{component} real part".strip())
            axes.plot(t, curve.imag, label=f"{component} imaginary part".strip())
        else:
            axes.plot(t, curve, label=component)
    if values.ndim > 1 or np.iscomplexobj(values):
        axes.legend()
    axes.set(xlabel="t", ylabel=name)
    axes.grid(alpha=0.3)


def _profile(axes: Axes, result: Contents, entry: Drawable, snapshots: list[int]) -> None:
    is_on_wall = variable_of(result, entry.path).is_on_wall
    axis, x = list(result._source.header.coordinates.items())[0 if is_on_wall else -1]
    curves, label = np.array([result[entry.path, i] for i in snapshots]), entry.name
    if np.iscomplexobj(curves):
        curves, label = np.abs(curves), f"|{label}|"
    coloured_by_time(axes, x, list(curves), result.t[snapshots])
    axes.set(xlabel=axis, ylabel=label)
    if not is_on_wall and (uneven := uneven_axis(result)):
        axes.set_xlim(uneven[1])


def _spectrum(axes: Axes, result: Contents, entry: Drawable, snapshots: list[int]) -> None:
    k = result.diagnostics["k"]
    values = np.array([result[entry.path, i] for i in snapshots])[:, k > 0]
    curves = np.abs(values)
    # A difference of spectra has a sign, which a logarithmic scale cannot show.
    label = f"|{entry.name}|" if np.iscomplexobj(values) or (values < 0).any() else entry.name
    k, case = k[k > 0], result.case
    highest = np.where(np.isfinite(curves), curves, 0).max(axis=0)
    is_cut = bool(case and case.domain.dealias and highest.any())
    if case and is_cut:
        limits = _kept_wavenumbers(result)
        floor = highest.max() * 10.0 ** -_MOST_DECADES[case.method.precision]
        # The spectrum of a product goes on beyond the kept modes.
        is_shown = (k <= math.hypot(*limits)) | (highest > floor)
        k, curves, highest = k[is_shown], curves[:, is_shown], highest[is_shown]
        limit = axes.axvline(min(limits), color="0.3", ls="--", lw=1, label="dealiasing begins")
        axes.legend(handles=[limit], loc="lower left")
    coloured_by_time(axes, k, list(curves), result.t[snapshots])
    use_log_scale(axes, curves)
    if is_cut:
        axes.set_ylim(max(floor, highest[highest > floor].min() / 1e4), 5 * highest.max())
    kind = "horizontal " * result._source.header.has_chebyshev
    axes.set(xlabel=f"{kind}wavenumber k", ylabel=label, xscale="log")
    if len(k) > 10:  # Labels between the decades would overlap.
        axes.tick_params("x", which="minor", labelbottom=False)


def _kept_wavenumbers(result: Contents) -> list[float]:
    """Where dealiasing cuts off each axis that has waves, and more than one point."""
    assert result.case
    domain = result.case.domain
    grid = Grid.of(domain.shape, domain.bounds, domain.boundary)
    fraction = 2 / 3 if domain.dealias is True else float(domain.dealias)
    wavy = [grid.axes[number] for number in grid.wave_axes]
    axes = [axis for axis in wavy if axis.points > 1] or wavy[:1]
    return [fraction * axis.mode_limit * axis.fundamental for axis in axes]


_PANELS: dict[str, _Panel] = {"diagnostics": _number, "spectra": _spectrum, "profiles": _profile}


def coloured_by_time(
    axes: Axes, x: np.ndarray, curves: Sequence[np.ndarray], times: np.ndarray, marker: str = ""
) -> None:
    """Draw curves in the colours of their times."""
    colours = ScalarMappable(Normalize(times[0], times[-1]), "viridis")
    for curve, colour in zip(curves, colours.to_rgba(times), strict=True):
        axes.plot(x, curve, color=colour, marker=marker, markersize=3, linewidth=1)
    axes.grid(alpha=0.3)
    if len(curves) > 1:
        axes.figure.colorbar(colours, ax=axes, label="t")


def use_log_scale(axes: Axes, curves: np.ndarray) -> None:
    """Make the scale logarithmic, which hides zeros, unless the curves have nothing else."""
    if (curves > 0).any():
        axes.set_yscale("log", nonpositive="mask")
