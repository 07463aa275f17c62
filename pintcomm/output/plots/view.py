"""Which part of a result to draw, and what all pictures share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.output.contents import Contents
from pintcomm.output.format.header import DIAGNOSTICS, Variable, by_vector, vectors_among
from pintcomm.output.one_member import OneMember

DPI = 110


@dataclass(frozen=True)
class View:
    """What to draw. No `names` means the default ones. A plane is an axis and an index along it."""

    names: tuple[str, ...] = ()
    snapshot: int | None = None
    planes: tuple[tuple[int, int], ...] = ()


class Drawable(NamedTuple):
    """Something in a result, and the kind of picture that shows it."""

    name: str
    path: str
    kind: str
    is_default: bool
    """False for a component, which is drawn as a part of its vector unless it is named."""


def drawables(result: Contents) -> list[Drawable]:
    """List the fields and diagnostics, each vector before its components."""
    header = result._source.header
    kinds = {
        path: _kind_of(variable, len(header.member_shape))
        for path, variable in header.variables.items()
    }
    numbers = {DIAGNOSTICS + name: "diagnostics" for name in result.numbers}
    kinds, vectors = kinds | numbers, header.vectors | vectors_among(numbers)
    found = []
    for whole in by_vector(kinds, vectors):
        components = vectors.get(whole, [])
        kind = kinds[components[0] if components else whole]
        for path in (whole, *components):
            found.append(Drawable(path.removeprefix(DIAGNOSTICS), path, kind, path == whole))
    return found


def _kind_of(variable: Variable, member_axes: int) -> str:
    """Values on a wall are drawn as a profile if they are a line, and as a field if a plane."""
    if variable.is_spectrum:
        return "spectra"
    return "state" if variable.on_grid or len(variable.shape) > 1 + member_axes else "profiles"


def chosen(result: Contents, view: View, kind: str) -> list[Drawable]:
    """What a picture of this kind shows: that which the view names, or else all that it can."""
    fitting = [entry for entry in drawables(result) if entry.kind == kind]
    if not view.names:
        return [entry for entry in fitting if entry.is_default]
    return [entry for name in view.names for entry in fitting if entry.name == name]


def choose_view(
    result: Contents,
    names: Sequence[str] = (),
    snapshot: int | None = None,
    time: float | None = None,
    planes: Sequence[str] = (),
    kind: str = "all",
) -> View:
    """Check the options of `pintcomm plot`. A mistyped name gets the choices that `kind` draws."""
    drawn_in = [(entry.name, entry.kind) for entry in drawables(result)]
    kind = "state" if kind.lower() == "animation" else kind.lower()
    for name in names:
        if name not in dict(drawn_in):
            fitting = [other for other, where in drawn_in if kind in (where, "all")]
            raise InputError(
                f"--field takes the result's fields and diagnostics, and no {name!r} is among "
                f"them.{nearest(name, fitting)}"
            )
    index = _snapshot(result.t, snapshot, time)
    return View(tuple(names), index, tuple(_plane(result, text) for text in planes))


def _snapshot(times: np.ndarray, snapshot: int | None, time: float | None) -> int | None:
    if time is None:
        if snapshot is not None and not -len(times) <= snapshot < len(times):
            raise InputError(f"--snapshot {snapshot}: the result has {len(times)}, counted from 0")
        return snapshot
    if snapshot is not None:
        raise InputError("--snapshot and --time both choose the snapshot: give one")
    if not len(times) or not math.isfinite(time):
        raise InputError(f"--time {time:g}: the result has no snapshot near that")
    return int(np.abs(times - time).argmin())


def _plane(result: Contents, text: str) -> tuple[int, int]:
    if not hasattr(result, "z"):
        raise InputError("--slice is for results in three dimensions")
    name, _, value = (part.strip() for part in text.lower().partition("="))
    try:
        axis, position = ("x", "y", "z").index(name), float(value)
    except ValueError:
        raise InputError(
            f"--slice takes x, y or z and a place, as in z=0.5, not {text!r}"
        ) from None
    low, high = result.case.domain.bounds[axis] if result.case else getattr(result, name)[[0, -1]]
    if not low <= position <= high:
        raise InputError(f"--slice {text}: {name} runs from {low:g} to {high:g}")
    return axis, int(np.abs(getattr(result, name) - position).argmin())


def panels(
    result: Contents,
    title: str,
    count: int,
    columns: int = 1,
    size: tuple[float, float] = (7.5, 2.8),
) -> tuple[Figure, list[Axes]]:
    """A titled figure of `count` panels, each of `size` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = titled_figure(result, title, size[0] * columns, size[1] * rows)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def titled_figure(result: Contents, title: str, width: float, height: float) -> Figure:
    figure = Figure((width, height + 0.4), DPI, layout="constrained")
    entitle(figure, result, title)
    return figure


def entitle(figure: Figure, result: Contents, title: str) -> None:
    name = result._source.header.case["name"] if result._source.header.case else "result"
    if isinstance(result._source, OneMember):
        name += f", {result._source.label}"
    name += f", an ensemble of {result.members}" * bool(result.members)
    figure.suptitle(f"{name}: {title}", parse_math=False)


def spread(count: int, most: int) -> list[int]:
    """At most `most` of `count` indices, evenly, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
