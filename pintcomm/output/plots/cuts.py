"""The lines and planes of a result that pictures show."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pintcomm.output.contents import Contents
from pintcomm.output.format.header import Variable
from pintcomm.output.plots.statistics import mean_and_spread
from pintcomm.output.plots.view import View

# Larger grids are read with a stride, so that drawing never needs a whole field.
MOST_PIXELS = 512
MOST_LINE_POINTS = 2**16


@dataclass(frozen=True)
class Cut:
    """A line or plane of one field: `index` reads it from a snapshot, with all components."""

    name: str
    index: tuple[int | slice, ...]
    axes: dict[str, np.ndarray]
    place: str = ""
    among_points: np.ndarray | None = None
    """If the last of `axes` is not the grid's: where each value lies, as a fractional index."""
    is_spread: bool = False
    """Whether it shows the standard deviation of an ensemble's members, and not their mean."""

    def read(self, result: Contents, snapshot: int) -> np.ndarray:
        index: tuple[int | slice, ...] = (snapshot, *self.index)
        if result.members:
            values = mean_and_spread(result, self.name, snapshot, self.index)[self.is_spread]
        else:
            values = result[(self.name, *index)]
        if (places := self.among_points) is None:
            return values
        below, above, share = np.floor(places).astype(int), np.ceil(places).astype(int), places % 1
        return (1 - share) * values[..., below] + share * values[..., above]


def components_of(result: Contents, name: str) -> list[str]:
    """The paths of a vector's components. A scalar has none."""
    return result._source.header.vectors.get(result._path_of(name), [])


def variable_of(result: Contents, name: str) -> Variable:
    """What the result says of a scalar, or of each component of a vector."""
    path, *_ = components_of(result, name) or [result._path_of(name)]
    return result._source.header.variables[path]


def uneven_axis(result: Contents) -> tuple[str, tuple[float, float]] | None:
    """The name and the walls of the Chebyshev axis, if there is one."""
    header = result._source.header
    if not (header.has_chebyshev and result.case):
        return None
    return list(header.coordinates)[-1], result.case.domain.bounds[-1]


def cuts_of(result: Contents, name: str, view: View, as_image: bool = True) -> list[Cut]:
    """The cuts that show a field. In an image, uneven points are interpolated to even pixels."""
    grid = dict(result._source.header.coordinates)
    if variable_of(result, name).is_on_wall:
        grid.popitem()
    # An array of a `Problem` may have more axes than space has. Those are cut in the middle.
    further = {axis: len(grid.pop(axis)) // 2 for axis in list(grid)[3:]}
    most = MOST_PIXELS if as_image else MOST_LINE_POINTS
    uneven, walls = uneven_axis(result) or ("", (0.0, 0.0))
    strides = {
        axis: slice(None, None, 1 if axis == uneven else math.ceil(len(x) / most))
        for axis, x in grid.items()
    }
    shown = {axis: x[strides[axis]] for axis, x in grid.items()}
    components = (slice(None),) * bool(components_of(result, name))
    if len(grid) < 3:
        cuts = [Cut(name, (*components, *strides.values()), shown)]
    else:
        middles, cuts = [(number, len(grid["xyz"[number]]) // 2) for number in (2, 1, 0)], []
        for number, at in view.planes or middles:
            normal = "xyz"[number]
            index = (*components, *(at if axis == normal else strides[axis] for axis in grid))
            place = "".join(f", {axis} = {middle}" for axis, middle in further.items())
            place = f" at {normal} = {grid[normal][at]:.3g}{place}"
            axes = {axis: x for axis, x in shown.items() if axis != normal}
            cuts.append(Cut(name, (*index, *further.values()), axes, place))
    return [_evened(cut, uneven, walls) if as_image and uneven in cut.axes else cut for cut in cuts]


def _evened(cut: Cut, axis: str, walls: tuple[float, float]) -> Cut:
    """Move values to even pixels, linearly: a polynomial would ring at a jump and spread a NaN."""
    (low, high), points = walls, cut.axes[axis]
    pixels = low + (high - low) * (np.arange(MOST_PIXELS) + 0.5) / MOST_PIXELS
    places = np.interp(pixels, points, np.arange(len(points)))
    return replace(cut, axes={**cut.axes, axis: pixels}, among_points=places)
