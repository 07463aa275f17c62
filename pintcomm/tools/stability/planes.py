"""The planes on which λ_I dt and λ_E dt are varied, and a quantity's values there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pintcomm.settings.values import choice
from pintcomm.tools.stability.quantities import Quantity

Range = tuple[float, float]
_AT_A_TIME = 1 << 13


class Direction(NamedTuple):
    """An axis of a plane: the real or the imaginary part of λ_I dt or of λ_E dt."""

    is_implicit: bool
    unit: complex
    default: Range


PLANES = {
    "implicit": (Direction(True, 1, (-20, 20)), Direction(True, 1j, (-20, 20))),
    "explicit": (Direction(False, 1, (-6, 4)), Direction(False, 1j, (-5, 5))),
    "imex": (Direction(True, 1, (-30, 0)), Direction(False, 1j, (0, 8))),
    "waves": (Direction(True, 1j, (-12, 12)), Direction(False, 1j, (0, 4))),
}


class Window(NamedTuple):
    """What to sample. A range that is None is each plane's own."""

    points: int
    real: Range | None = None
    imag: Range | None = None
    implicit: complex = 0
    explicit: complex = 0
    """With `implicit`, what is added to every point of a plane."""


class Sheet(NamedTuple):
    """A quantity on a plane. The last three arrays are indexed by y and x."""

    quantity: Quantity
    plane: str
    x: np.ndarray
    y: np.ndarray
    implicit: np.ndarray
    explicit: np.ndarray
    values: np.ndarray


def choose_planes(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(choice(name, "--plane", PLANES) for name in names or PLANES))


def sample(quantity: Quantity, plane: str, window: Window) -> Sheet:
    def along(direction: Direction) -> np.ndarray:
        given = window.real if direction.unit == 1 else window.imag
        low, high = given or (end / quantity.steps for end in direction.default)
        return np.linspace(low, high, window.points)

    x, y = map(along, PLANES[plane])
    implicit, explicit = (np.full((len(y), len(x)), z, complex) for z in window[-2:])
    for direction, values in zip(PLANES[plane], (x, y[:, None]), strict=True):
        (implicit if direction.is_implicit else explicit)[...] += direction.unit * values
    pieces = math.ceil(implicit.size / _AT_A_TIME)
    pairs = np.array_split(np.stack([implicit.ravel(), explicit.ravel()]), pieces, axis=1)
    found = np.concatenate([quantity.at(*pair) for pair in pairs])
    return Sheet(quantity, plane, x, y, implicit, explicit, found.reshape(implicit.shape))


def number_text(z: complex) -> str:
    """A number as a user would type it."""
    return f"{z.real:g}" if not z.imag else f"{z.imag:g}j" if not z.real else f"{z:g}"
