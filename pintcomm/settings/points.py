"""Where the points of a grid's axis lie."""

import numpy as np


def chebyshev_angles(count: int) -> np.ndarray:
    """The points' angles, from the middle so that they are symmetric to the last bit."""
    return np.pi * (np.arange(count) - (count - 1) / 2) / count


def points_of(boundary: str, count: int, low: float, high: float) -> np.ndarray:
    """A periodic axis leaves out its far end, and between walls the points are centres of cells."""
    if boundary == "chebyshev":
        return (low + high) / 2 + (high - low) / 2 * np.sin(chebyshev_angles(count))
    offset = 0.0 if boundary == "periodic" else 0.5
    return low + (np.arange(count) + offset) * ((high - low) / count)
