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
from pintcomm.output.plots.statistics import BAND, SPREAD, mean_and_spread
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
    values = values if result.members else values[:, None]
    is_vector = values.ndim > 2
    if not is_vector and (np.abs(values - values[0]) < _CONSERVED * abs(values[0])).all():
        start = f"starts at {values[0].mean():.12g}{' in the mean' * bool(result.members)}"
        axes.set_title(start, loc="right", fontsize="medium")
        name, values = f"change in {name}", values - values[0]
    series = zip("xyz", np.moveaxis(values, 2, 0), strict=False) if is_vector else [("", values)]
    for component, curves in series:
        parts = {"real part": curves.real, "imaginary part": curves.imag}
        for label, part in (parts if np.iscomplexobj(curves) else {"": curves}).items():
            label = f"{component} {label}".strip() or "mean"
            (line,) = axes.plot(t, mean := part.mean(axis=1), label=label)
            if result.members:
                width, words = part.std(axis=1), SPREAD * (len(axes.lines) == 1)
                axes.fill_between(
                    t, mean - width, mean + width, color=line.get_color(), label=words, **BAND
                )
    if is_vector or np.iscomplexobj(values) or result.members:
        axes.legend()
    axes.set(xlabel="t", ylabel=name)
    axes.grid(alpha=0.3)


def _curves(result: Contents, entry: Drawable, snapshots: list[int]) -> np.ndarray:
    """A curve for each snapshot, which in an ensemble is the members' mean."""
    curves = (result[entry.path, i] for i in snapshots)
    return np.array([curve.mean(axis=0) if result.members else curve for curve in curves])


def _shade_last(axes: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, words: str) -> None:
    axes.fill_between(x, low, high, color="0.3", label=words, **BAND)
    axes.legend(loc="lower left" if axes.get_legend() else "best")


def _profile(axes: Axes, result: Contents, entry: Drawable, snapshots: list[int]) -> None:
    is_on_wall = variable_of(result, entry.path).is_on_wall
    axis, x = list(result._source.header.coordinates.items())[0 if is_on_wall else -1]
    curves, label = _curves(result, entry, snapshots), entry.name
    if np.iscomplexobj(curves):
        curves, label = np.abs(curves), f"|{label}|"
    coloured_by_time(axes, x, list(curves), result.t[snapshots])
    if result.members:
        _, width = mean_and_spread(result, entry.path, snapshots[-1])
        words = f"{SPREAD} at t = {result.t[snapshots[-1]]:.4g}"
        _shade_last(axes, x, curves[-1] - width, curves[-1] + width, words)
    axes.set(xlabel=axis, ylabel="mean " * bool(result.members) + label)
    if not is_on_wall and (uneven := uneven_axis(result)):
        axes.set_xlim(uneven[1])


def _spectrum(axes: Axes, result: Contents, entry: Drawable, snapshots: list[int]) -> None:
    k = result.diagnostics["k"]
    values = _curves(result, entry, snapshots)[:, k > 0]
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
    if result.members:  # The mean less a deviation may be negative, which this scale cannot show.
        last = np.abs(result[entry.path, snapshots[-1]])[:, np.isin(result.diagnostics["k"], k)]
        words, label = f"all members at t = {result.t[snapshots[-1]]:.4g}", f"mean {label}"
        least = last.min(axis=0)
        _shade_last(axes, k, np.where(least > 0, least, np.nan), last.max(axis=0), words)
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
