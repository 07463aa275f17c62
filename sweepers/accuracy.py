"""Comparing a step's estimated error with what a tolerance allows."""

import functools
import math
from collections.abc import Callable

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.problems import Problem, Times
from sweepers.scales import ROUND_OFF_MARGIN, FieldScales, Shaker
from sweepers.team import Team

ROUND_OFF_ULPS = 32
"""An update of at most this many units in the last place counts as round-off."""


def error_ratio(
    estimate: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    tolerance: float,
    dtype: np.dtype,
    drivers: np.ndarray | None = None,
    blur: float = 0.0,
) -> float:
    """The error over the allowed, from each field's largest estimate, start and end value.

    `drivers[i, j]` says whether field j can add to field i. By default, each can to each.
    `blur` is the step's `time_blur`. Members have a row each, and the worst one counts.
    """

    def of_others(sizes: np.ndarray) -> np.ndarray:
        largest = sizes.max(axis=-1, keepdims=True)
        if drivers is None:
            return largest
        # A source has round-off too, and no size to go by.
        driving = np.where(drivers, sizes[..., None, :], 0).max(axis=-1)
        return np.maximum(driving, np.minimum(largest, 1.0))

    real, sizes = np.finfo(dtype), np.maximum(start, end)
    # A field that leaves zero has no size of its own yet, and no step would be short enough.
    borrowed = np.where(start.any(axis=-1, keepdims=True), of_others(start), 1)
    sizes = np.where(start == 0, np.maximum(sizes, borrowed), sizes)
    # Likewise one that is nothing but the round-off of a larger field.
    round_off = np.maximum(float(real.eps) * of_others(sizes), float(real.tiny))
    # Nor is the moment at which a field leaves zero known better than the time itself.
    allowed = tolerance * sizes + 4 * round_off + np.where(start == 0, 16 * blur * end, 0)
    return float((estimate / allowed).max())


def time_blur(t: Times, dt: float) -> float:
    """The share of a step near `t` that the round-off of times leaves uncertain."""
    return 256 * math.ulp(abs(t).max() if isinstance(t, np.ndarray) else t) / dt


def jump_emphasis(wanted: float, t: float, dt: float) -> float:
    """A factor for a jump's estimate. At a jump, estimates understate the error, while elsewhere
    they overstate it by far. The factor is less where the step could hardly be shorter."""
    return max(1.0, min(wanted, abs(dt) / (1000 * math.ulp(abs(t) + abs(dt)))))


class Accuracy:
    """Judges plain arrays both as a whole, and by each unknown's own size and round-off."""

    def __init__(self, problem: Problem, team: Team) -> None:
        self._problem, self._team, self._xp = problem, team, problem.backend.xp
        self._epsilon = float(np.finfo(problem.dtype).eps)
        by_field = (problem.backend, problem.shape, problem.dtype, team)
        self.scales = problem.scales or FieldScales(*by_field)
        self._shaker, self._blur = Shaker(self._xp), 0.0
        # Each unknown's round-off is measured when it seems to be in the way, and then fades.
        self.value_noise: Array = 0.0
        self.defect_noise: Array = 0.0

    def begin(self, start: Array) -> None:
        """Note the value at which a step starts."""
        self.scales.remember(start)
        self.value_noise, self.defect_noise = 0.8 * self.value_noise, 0.8 * self.defect_noise

    def maxima(self, *arrays: Array) -> np.ndarray:
        """The largest absolute value of each, over the team."""
        maxima = [abs(array).max() for array in arrays]
        if self._problem.backend.on_gpu:
            on_device = self._xp.stack([largest.astype(float) for largest in maxima])
            maxima = self._problem.backend.to_host(on_device).tolist()
        own = np.array(maxima, float)
        return own if self._team.size == 1 else self._team.gather(own).max(axis=0)

    def allowed(self, tolerance: float, values: Array, last_time: float, dt: float) -> Array:
        """Each unknown's error, in a step whose stack of `values` begins with its start."""
        sizes = self.scales.sizes(abs(values).max(axis=0), True)
        # No value is known better than the time at which it holds.
        self._blur = time_blur(last_time, dt)
        haste = self._blur * abs(values - values[0]).max(axis=0)
        return max(tolerance, 8 * self._epsilon) * sizes + haste

    def error(
        self,
        estimate: Array,
        allowed: Array,
        values: Array,
        tolerance: float,
        measure_round_off: Callable[[], None],
    ) -> float:
        """The larger of the whole array's ratio, and the largest of each unknown's own."""
        start, end = values[0], values[-1]
        if not all(self._problem.is_differential):
            kept = self._xp.asarray(np.array(self._problem.is_differential)[:, None])
            estimate, start, end = (array * kept for array in (estimate, start, end))

        def own_ratios() -> Array:
            return self._xp.maximum(estimate - self.value_noise, 0) / allowed

        *sizes, own = self.maxima(estimate, start, end, own_ratios())[:, None]
        dtype = self._problem.dtype
        whole = error_ratio(sizes[0], sizes[1], sizes[2], tolerance, dtype, blur=self._blur)
        if own[0] > 10 * whole and own[0] > 0.5 and whole <= 1:
            measure_round_off()
            own = self.maxima(own_ratios())
        return float(np.maximum(whole, own[0]))

    def measure_round_off(
        self,
        f: Callable[[float, Array], Array],
        response: Callable[[Array], Array],
        point: tuple[float, Array, Array],
        step: tuple[float, float],
        size: Array,
    ) -> None:
        """Shake f at a `point` (time, value, rate) of a `step` (t, dt) with values up to `size`.

        An unknown may be nothing but the round-off of larger ones, and then never settles.
        `response` says how a solve's value changes when its right side does.
        """
        xp, (t, u, rate), (start, dt) = self._xp, point, step
        most = ROUND_OFF_ULPS * ROUND_OFF_MARGIN * self._epsilon * size
        for nearly_t in (math.nextafter(t, start), t - 3 * math.ulp(t)):
            effect = dt * self._shaker.effect(functools.partial(f, nearly_t), u, rate)
            self.defect_noise = xp.fmax(self.defect_noise, ROUND_OFF_MARGIN * abs(effect))
            found = ROUND_OFF_MARGIN * abs(response(effect))
            self.value_noise = xp.fmax(self.value_noise, xp.minimum(found, most))
