"""The library's unnormalised transforms of a stack of fields, along some axes of a grid."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from pintcomm.space.engines import LibraryEngine
from sweepers.kernels.backend import Array
from sweepers.kernels.ops import Series

_CALL_BYTES = {False: 1 << 17, True: 1 << 22}
"""On a CPU and a GPU: fields share a cosine or sine transform up to this size. It allocates."""


class AxisStage(Protocol):
    """Arrays are shaped (fields, *grid), with a parity for each field.

    Only the result and `work`, which is shaped as `spectral` and may be it, are overwritten.
    """

    def forward(self, physical: Array, spectral: Array, parities: Sequence[Series]) -> None: ...

    def inverse(
        self, spectral: Array, work: Array, physical: Array, parities: Sequence[Series]
    ) -> None: ...


class FourierStage:
    """Fourier transforms along the grid's `axes`, in one call of the library."""

    def __init__(self, engine: LibraryEngine, axes: Sequence[int]) -> None:
        self._engine, self._axes = engine, tuple(axis + 1 for axis in axes)

    def forward(self, physical: Array, spectral: Array, parities: Sequence[Series]) -> None:
        self._engine.forward(physical, spectral, self._axes)

    def inverse(
        self, spectral: Array, work: Array, physical: Array, parities: Sequence[Series]
    ) -> None:
        self._engine.inverse(spectral, work, physical, self._axes)


class CosineSineStage:
    """Cosine or sine transforms along the grid's `axes`, for points at cell centres."""

    def __init__(self, engine: LibraryEngine, axes: Sequence[int]) -> None:
        self._engine, self._axes, self._xp = engine, axes, engine.xp

    def forward(self, physical: Array, spectral: Array, parities: Sequence[Series]) -> None:
        for some, parity in _alike(parities, physical):
            fields = physical[some]
            for axis in self._axes:
                fields = self._engine.trigonometric(fields, axis + 1, bool(parity[axis]), kind=2)
                fields = self._xp.roll(fields, 1, axis + 1) if parity[axis] else fields
            spectral[some] = fields

    def inverse(
        self, spectral: Array, work: Array, physical: Array, parities: Sequence[Series]
    ) -> None:
        for some, parity in _alike(parities, physical):
            fields = spectral[some]
            for axis in self._axes:
                fields = self._xp.roll(fields, -1, axis + 1) if parity[axis] else fields
                fields = self._engine.trigonometric(fields, axis + 1, bool(parity[axis]), kind=3)
            physical[some] = fields


def _alike(parities: Sequence[Series], stack: Array) -> Iterator[tuple[slice, Series]]:
    """Neighbouring fields with one parity, as members are, so many as to spare small calls."""
    most = max(1, _CALL_BYTES[not isinstance(stack, np.ndarray)] // max(1, stack[:1].nbytes))
    first = 0
    for parity, run in itertools.groupby(parities):
        end = first + len(list(run))
        yield from ((slice(at, min(at + most, end)), parity) for at in range(first, end, most))
        first = end


class MixedStage:
    """Cosine or sine transforms along some axes, and then Fourier transforms along the others."""

    def __init__(
        self, engine: LibraryEngine, mirrored: Sequence[int], periodic: Sequence[int]
    ) -> None:
        self._mirrored, self._periodic = (
            CosineSineStage(engine, mirrored),
            FourierStage(engine, periodic),
        )
        self._xp = engine.xp

    def forward(self, physical: Array, spectral: Array, parities: Sequence[Series]) -> None:
        between = self._xp.empty(physical.shape, physical.dtype)
        self._mirrored.forward(physical, between, parities)
        self._periodic.forward(between, spectral, parities)

    def inverse(
        self, spectral: Array, work: Array, physical: Array, parities: Sequence[Series]
    ) -> None:
        self._periodic.inverse(spectral, work, physical, parities)
        self._mirrored.inverse(physical, physical, physical, parities)


def stage_for(engine: LibraryEngine, is_periodic: Mapping[int, bool]) -> AxisStage:
    """The transform along these axes of each field, which also index its parity.

    Of a real field's periodic axes, the last is halved.
    """
    periodic = [axis for axis, is_so in is_periodic.items() if is_so]
    mirrored = [axis for axis in is_periodic if axis not in periodic]
    if mirrored and periodic:
        return MixedStage(engine, mirrored, periodic)
    return FourierStage(engine, periodic) if periodic else CosineSineStage(engine, mirrored)
