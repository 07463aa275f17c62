"""The size of each unknown of a plain array, so that a huge one does not hide a small one."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from sweepers.kernels.backend import Array, Backend
from sweepers.team import Team
from sweepers.whole import UNSPLIT, Whole

_FIELD_UNKNOWNS = 24
_FIELD_GAP = 7
"""Sizes that are over this many powers of two apart may belong to different fields."""
_ZERO = 1e-30
"""A start under this share of the largest is as good as zero."""
_FADING = 0.8
"""A size shrinks no faster than this from step to step, which bridges a change of sign."""
_DECAYED = 1e-6
"""An unknown is followed down to this share of its peak. Else a decay would limit steps forever."""
_LEAP = 1e-6
"""One whose peak is under this share of its present value is leaving zero."""
_SHAKE_ULPS = 8
ROUND_OFF_MARGIN = 16
"""How far round-off may exceed the effect of one `shaken` value."""


class Scales:
    """What a run has seen of its unknowns' sizes.

    No step could follow the relative changes in the zeros and tails of a field, so a field's
    unknowns share one size. The start says which those are: many zeros, or, if the unknowns
    affect each other, many values with no wide gap between their sizes.
    """

    def __init__(
        self, xp: ModuleType, start: Array, is_coupled: Callable[[], bool], whole: Whole = UNSPLIT
    ) -> None:
        """Making one, and its methods, are collective over `whole`."""
        self._xp, self.whole, real = xp, whole, np.finfo(start.dtype)
        self._smallest = real.tiny / real.eps
        own = abs(start)
        self._peaks = self._least = self._recent = xp.zeros_like(own)
        self._fields = fields_in(xp, own, whole)
        if self._fields and not is_coupled():
            self._fields = []
        is_zero = own <= max(_ZERO * float(whole.largest(own)), float(real.tiny))
        for field in self._fields:
            is_zero &= ~field
        if whole.total(np.array([int(is_zero.sum())]))[0] >= _FIELD_UNKNOWNS:
            self._fields.append(is_zero)

    def remember(self, start: Array) -> None:
        """Note the value at which a step starts."""
        xp, now = self._xp, self._shared(abs(start).reshape(-1))
        self._peaks = xp.maximum(self._peaks, now)
        self._recent = xp.maximum(_FADING * self._recent, now)
        self._least = xp.maximum(self._recent, _DECAYED * self._peaks)

    def sizes(self, now: Array, spares_new: bool = False) -> Array:
        """Positive sizes, from the present absolute values, the largest of which bounds them.

        With `spares_new`, an unknown that is leaving zero, and so has no size yet, counts as 1.
        """
        if now.ndim > 1:
            return self.sizes(now.reshape(-1), spares_new).reshape(now.shape)
        xp, now = self._xp, self._shared(now)
        own = xp.maximum(now, self._least)
        if spares_new:
            own = xp.where(self._peaks <= _LEAP * now, xp.maximum(own, 1), own)
        return xp.maximum(xp.minimum(own, self.whole.largest(now)), self._smallest)

    def present(self, now: Array) -> Array:
        """Positive sizes from these flat absolute values alone, whatever came before."""
        return self._xp.maximum(self._shared(now), self._smallest)

    def _shared(self, own: Array) -> Array:
        for field in self._fields:
            own = self._xp.where(field, self.whole.largest(own * field), own)
        return own


class FieldScales(Scales):
    """The sizes of a state whose rows are fields. Its methods are collective over the team."""

    def __init__(
        self, backend: Backend, shape: tuple[int, int], dtype: np.dtype, team: Team
    ) -> None:
        super().__init__(backend.xp, backend.xp.zeros(1, dtype), lambda: False)
        self._backend, self._shape, self._team = backend, shape, team

    def _shared(self, own: Array) -> Array:
        largest = self._backend.to_host(own.reshape(self._shape).max(axis=1)).astype(float)
        largest = self._team.gather(largest).max(axis=0).astype(own.dtype)
        return self._xp.repeat(self._xp.asarray(largest), self._shape[1])


def fields_in(xp: ModuleType, sizes: Array, whole: Whole = UNSPLIT) -> list[Array]:
    """A mask for each large set of unknowns with no wide gap between their sizes."""
    if sizes.size < _FIELD_UNKNOWNS and not whole.is_split:
        return []
    real = np.finfo(sizes.dtype)
    powers = xp.where(sizes >= real.tiny, xp.frexp(sizes)[1] - real.minexp, 0)
    counts = np.array(xp.bincount(powers.reshape(-1)).tolist())
    if whole.is_split:
        counts = whole.total(np.pad(counts, (0, real.maxexp - real.minexp + 1 - len(counts))))
    used = (np.flatnonzero(counts[1:])[::-1] + 1).tolist()
    fields, top = [], len(counts) - 1
    for power, below in zip(used, [*used[1:], -math.inf], strict=False):
        # Far down a tail, neighbours lie further apart.
        if power - below > max(_FIELD_GAP, top - power):
            if counts[power : top + 1].sum() >= _FIELD_UNKNOWNS:
                fields.append((power <= powers) & (powers <= top))
            top = int(max(below, 0))
    return fields


def nearby(xp: ModuleType, u: Array, seed: int = 0) -> Array:
    """A value within a percent of u, towards zero from it, with no zeros and no symmetry."""
    sizes = positive(xp, abs(u))
    shares = np.random.default_rng(seed).uniform(0.001, 0.01, u.shape).astype(sizes.dtype)
    return u + xp.where(u.real > 0, -sizes, sizes) * xp.asarray(shares)


class Shaker:
    """Shows how much round-off a function has in each of its values, whatever their sizes."""

    def __init__(self, xp: ModuleType) -> None:
        self._xp, self._random = xp, np.random.default_rng(0)

    def effect(self, f: Callable[[Array], Array], u: Array, value: Array) -> Array:
        """How `value`, which is f(u), changes when the last digits of u do."""
        real = np.finfo(u.dtype)
        shares = 1 - _SHAKE_ULPS * float(real.eps) * self._random.random(u.shape)
        change = f(u * self._xp.asarray(shares.astype(real.dtype))) - value
        return self._xp.where(self._xp.isfinite(change), change, 0)


def positive(xp: ModuleType, sizes: Array, whole: Whole = UNSPLIT) -> Array:
    """`sizes`, with a guess for those that are zero: 1, or the largest if that is less."""
    real = np.finfo(sizes.dtype)
    guess = min(float(whole.largest(sizes)), 1.0) or 1.0
    return xp.maximum(xp.where(sizes > real.tiny / real.eps, sizes, guess), real.tiny / real.eps)


def still_to_come(xp: ModuleType, previous: Array, latest: Array, round_off: Array) -> Array:
    """For each unknown, how far an iteration has yet to go, from its last two stacks of updates.

    This is Aitken's estimate. A small update that does not shrink comes of a poor Jacobian, and
    says nothing of the error.
    """
    size, slowing = abs(latest).max(axis=0), abs(previous - latest).max(axis=0)
    slowing = xp.maximum(slowing, 1e-12 * size + np.finfo(size.dtype).tiny)
    return xp.where(size > round_off, size * (size / slowing), 0)
