"""One axis of a grid: its points, the series in which a field is expanded, and their modes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pintcomm.settings.points import chebyshev_angles, points_of

COSINES, SINES = 0, 1
"""The two series of an axis between walls. A periodic axis has one, and ignores the choice."""


@dataclass(frozen=True)
class Axis(ABC):
    """Methods that take `numbers` answer for each of those modes, given as `mode_numbers` does."""

    points: int
    low: float
    high: float
    boundary: str
    cutoff: float = math.inf
    """Modes of this number and above are zero throughout a run, so no level stores them."""

    is_periodic: ClassVar[bool]
    has_complex_modes: ClassVar[bool]
    """Whether a real field has complex coefficients, of which half determine the others."""

    @property
    def series(self) -> int:
        """The series in which the fields are expanded."""
        return SINES if self.boundary == "dirichlet" else COSINES

    @property
    def inner_bounds(self) -> tuple[float, float]:
        """Just inside the bounds, so that a formula which switches at them has its inner value."""
        margin = 1e-12 * max(abs(self.low), abs(self.high))
        return self.low + margin, self.high - margin

    @property
    def fundamental(self) -> float:
        """The wavenumber of mode 1."""
        return self.points / self.mode_limit * math.pi / (self.high - self.low)

    def resized(self, points: int) -> Self:
        return replace(self, points=points)

    def dealiased(self, fraction: float) -> Self:
        """The same axis, cut off at this share of its modes. A share of 1 keeps them all."""
        # The margin drops a mode right at the limit, n/3 say, which would alias onto itself.
        return replace(self, cutoff=fraction * self.mode_limit - 1e-9 if fraction < 1 else math.inf)

    def weights(self) -> np.ndarray:
        """Each point's share in a mean along the axis. They sum to 1."""
        return np.full(self.points, 1 / self.points)

    def mode_means(self, numbers: np.ndarray) -> np.ndarray:
        """Each mode's mean along the axis, in any series but one of sines."""
        return 1.0 * (numbers == 0)

    def spacing(self) -> np.ndarray:
        """The distance between neighbours at each point."""
        return np.full(self.points, (self.high - self.low) / self.points)

    def multiplicity(self, numbers: np.ndarray, is_halved: bool) -> np.ndarray:
        """For how many waves each stored mode stands: two, if its mirror image is not stored."""
        has_twin = (numbers != 0) & ~self.is_unpaired(numbers)
        return np.where(has_twin & (is_halved or not self.has_complex_modes), 2, 1)

    @property
    @abstractmethod
    def mode_limit(self) -> float:
        """The mode number at which the points stop telling a wave from its alias."""

    def coordinates(self) -> np.ndarray:
        return points_of(self.boundary, self.points, self.low, self.high)

    @abstractmethod
    def mode_numbers(self, is_halved: bool) -> np.ndarray:
        """All modes, in the order of the transform. A halved axis has none that is negative."""

    @abstractmethod
    def signed_modes(self, numbers: np.ndarray, series: int) -> np.ndarray:
        """Which multiple of the fundamental wavenumber each mode has in this series."""

    @abstractmethod
    def is_unpaired(self, numbers: np.ndarray) -> np.ndarray:
        """Whether the points cannot hold a mode's derivatives of odd order."""

    @abstractmethod
    def is_signless(self, numbers: np.ndarray) -> np.ndarray:
        """Whether one coefficient stands for a wavenumber and for its negative alike."""

    def derivative(self, order: int, numbers: np.ndarray, series: int) -> np.ndarray:
        """The factor by which this derivative multiplies each coefficient of the series."""
        wavenumbers = self.fundamental * self.signed_modes(numbers, series)
        factors = self._derivative_sign(order, series) * wavenumbers**order
        return np.where(self.is_unpaired(numbers) & bool(order % 2), 0, factors)

    @abstractmethod
    def _derivative_sign(self, order: int, series: int) -> complex: ...

    @abstractmethod
    def waves_at(self, place: float, numbers: np.ndarray, series: int) -> np.ndarray:
        """The value of each mode at a place."""

    @abstractmethod
    def end_gap(self, lines: np.ndarray) -> float | None:
        """How far the columns of `lines` are from what they would be if they held both end points.

        It is None where the boundary condition says nothing about the values there.
        """

    @abstractmethod
    def power_beyond(self, lines: np.ndarray, series: int) -> tuple[float, float, float]:
        """The power of longer columns: what this axis cannot hold, what varies, and all of it."""


class FourierAxis(Axis):
    """A periodic axis. Mode m is exp(2πi m (x - low) / (high - low))."""

    is_periodic = has_complex_modes = True

    @property
    def mode_limit(self) -> float:
        return self.points / 2

    def mode_numbers(self, is_halved: bool) -> np.ndarray:
        n = self.points
        return np.arange(n // 2 + 1) if is_halved else (np.arange(n) + n // 2) % n - n // 2

    def signed_modes(self, numbers: np.ndarray, series: int) -> np.ndarray:
        return numbers

    def is_unpaired(self, numbers: np.ndarray) -> np.ndarray:
        return abs(numbers) == self.mode_limit

    is_signless = is_unpaired

    def _derivative_sign(self, order: int, series: int) -> complex:
        return 1j**order if order % 2 else (1j**order).real

    def waves_at(self, place: float, numbers: np.ndarray, series: int) -> np.ndarray:
        phases = numbers * (self.fundamental * (place - self.low))
        return np.where(self.is_signless(numbers), np.cos(phases), np.exp(1j * phases))

    def end_gap(self, lines: np.ndarray) -> float | None:
        return abs(lines[0] - lines[-1]).max()

    def power_beyond(self, lines: np.ndarray, series: int) -> tuple[float, float, float]:
        from scipy import fft

        modes, limit = fft.fft(lines, axis=0, norm="ortho"), self.mode_limit
        power = (abs(modes) ** 2).sum(axis=1)
        lost = power[abs(self.resized(len(lines)).mode_numbers(False)) > limit].sum()
        if limit.is_integer():
            # Of the highest mode, the points hold the cosine and not the sine.
            lost += (abs(modes[int(limit)] - modes[-int(limit)]) ** 2).sum() / 2
        return lost, power[1:].sum(), power.sum()


class CosineSineAxis(Axis):
    """A "neumann" or "dirichlet" axis, with points at the centres of cells.

    Mode m is cos or sin(π m (x - low) / (high - low)), and lies at index m. A sine series has no
    mode 0, and keeps its highest mode there instead.
    """

    is_periodic = has_complex_modes = False

    @property
    def mode_limit(self) -> float:
        return float(self.points)

    def mode_numbers(self, is_halved: bool) -> np.ndarray:
        return np.arange(self.points)

    def signed_modes(self, numbers: np.ndarray, series: int) -> np.ndarray:
        return np.where(numbers == 0, self.points, numbers) if series == SINES else numbers

    def is_unpaired(self, numbers: np.ndarray) -> np.ndarray:
        return numbers == 0

    def is_signless(self, numbers: np.ndarray) -> np.ndarray:
        return np.zeros(numbers.shape, bool)

    def _derivative_sign(self, order: int, series: int) -> complex:
        return (-1) ** ((order + 1 - series) // 2)  # each derivative of a cosine brings a minus

    def waves_at(self, place: float, numbers: np.ndarray, series: int) -> np.ndarray:
        phases = self.signed_modes(numbers, series) * (self.fundamental * (place - self.low))
        return np.sin(phases) if series == SINES else np.cos(phases)

    def end_gap(self, lines: np.ndarray) -> float | None:
        return abs(lines[[0, -1]]).max() if self.series == SINES else None

    def power_beyond(self, lines: np.ndarray, series: int) -> tuple[float, float, float]:
        from scipy import fft

        modes = (fft.dst if series == SINES else fft.dct)(lines, axis=0, norm="ortho")
        power = (abs(modes) ** 2).sum(axis=1)
        varying = power if series == SINES else power[1:]
        return power[self.points :].sum(), varying.sum(), power.sum()


class ChebyshevAxis(CosineSineAxis):
    """An axis between walls of any condition, on ascending Gauss points.

    Mode n is the polynomial T_n(s), where s runs from -1 at `low` to 1 at `high`. That is a cosine
    in the angle arccos(s), in which the points are the centres of cells.
    """

    def weights(self) -> np.ndarray:
        """Fejér's first rule, which is exact for every polynomial that the points hold."""
        from scipy import fft

        return fft.dct(self.mode_means(np.arange(self.points)), type=3) / self.points

    def mode_means(self, numbers: np.ndarray) -> np.ndarray:
        return np.divide(1, 1.0 - numbers**2, np.zeros(numbers.shape), where=numbers % 2 == 0)

    def spacing(self) -> np.ndarray:
        return super().spacing() * (np.pi / 2) * np.cos(chebyshev_angles(self.points))

    def multiplicity(self, numbers: np.ndarray, is_halved: bool) -> np.ndarray:
        return np.ones_like(numbers)

    def is_unpaired(self, numbers: np.ndarray) -> np.ndarray:
        return np.zeros(numbers.shape, bool)

    def derivative(self, order: int, numbers: np.ndarray, series: int) -> np.ndarray:
        raise TypeError("a derivative along a Chebyshev axis mixes modes, and is no factor on them")

    def waves_at(self, place: float, numbers: np.ndarray, series: int) -> np.ndarray:
        return self.rows_at(place, int(numbers.max()) + 1)[numbers]

    def rows_at(self, place: float, count: int, order: int = 0) -> np.ndarray:
        """The derivative of this order of the first `count` modes, at a place or on a wall."""
        from scipy.special import eval_chebyt, eval_gegenbauer

        n, height = np.arange(count), self.high - self.low
        s = ((place - self.low) - (self.high - place)) / height
        if not order:
            return eval_chebyt(n, s)
        scale = (4 / height) ** order * math.factorial(order - 1) / 2
        degrees = np.maximum(n - order, 0)
        # By symmetry, since SciPy's recurrence is exact at s = 1 and loses digits at -1.
        values = eval_gegenbauer(degrees, order, abs(s)) * (-1 if s < 0 else 1) ** degrees
        return scale * n * (n >= order) * values


AXES: dict[str, type[Axis]] = {
    "periodic": FourierAxis,
    "neumann": CosineSineAxis,
    "dirichlet": CosineSineAxis,
    "chebyshev": ChebyshevAxis,
}
"""The kind of axis for each value of `domain.boundary`."""
