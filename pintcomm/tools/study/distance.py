"""How far apart the last states of two runs are, on the same grid or not."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from pintcomm.comm.agreement import from_first
from pintcomm.comm.protocol import Comm
from pintcomm.settings import Case
from pintcomm.tools.study.points import Run


def distance(run: Run, truth: Run, world: Comm, relative: bool = False) -> float:
    """Collective: the largest difference over points and fields, on the grid of `truth`."""

    def of_field(name: str) -> float:
        wanted = truth.fields[name]
        values = run.fields[name]
        if isinstance(run.case, Case):
            boundaries = run.case.domain.boundaries
            values = refined(values, wanted.shape[-len(boundaries) :], boundaries)
        scale = (np.abs(wanted).max() or 1.0) if relative else 1.0
        return float(np.abs(values - wanted).max() / scale)

    return from_first(world, lambda: max(map(of_field, truth.fields)))


def refined(
    values: np.ndarray, shape: tuple[int, ...], boundaries: str | Sequence[str]
) -> np.ndarray:
    """Each axis's series through `values`, on a grid at least as fine. Members may come first."""
    for axis, points in enumerate(shape, start=-len(shape)):
        boundary = boundaries if isinstance(boundaries, str) else boundaries[axis]
        if points == values.shape[axis]:
            continue
        if boundary == "periodic":
            from scipy import signal  # slow to import, and most studies have one grid

            values = signal.resample(values, points, axis=axis)
        elif boundary in ("neumann", "chebyshev"):  # T_n(cos θ) is cos nθ, at evenly spaced θ.
            modes = fft.dct(values, axis=axis, norm="forward")
            values = fft.idct(modes, n=points, axis=axis, norm="forward")
        else:
            modes = fft.dst(values, axis=axis, norm="forward")
            np.moveaxis(modes, axis, 0)[-1:] /= 2  # the highest mode alone has half weight
            values = fft.idst(modes, n=points, axis=axis, norm="forward")
    return values
