"""The transforms of a `Geometry`, by NumPy."""

from dataclasses import replace

import numpy as np


class ByNumpy:
    """The same transforms, of stacks shaped (blocks, rows, points or modes)."""

    def __init__(self, geometry):
        self.of, self.axes = geometry, tuple(range(-len(geometry.shape), 0))
        self.kept = (..., *np.ix_(*geometry.numbers))

    def forward(self, values):
        values = values.reshape(*values.shape[:2], -1, *self.of.shape)
        modes = (np.fft.fftn if self.of.is_complex else np.fft.rfftn)(values, axes=self.axes)
        return np.moveaxis(modes[self.kept], self.axes, self.axes[::-1]).reshape(
            *values.shape[:2], -1
        )

    def inverse(self, modes):
        *others, last = self.of.shape
        modes = modes.reshape(*modes.shape[:2], -1, *map(len, self.of.numbers[::-1]))
        last = last if self.of.is_complex else last // 2 + 1
        whole = np.zeros((*modes.shape[:3], *others, last), complex)
        whole[self.kept] = np.moveaxis(modes, self.axes, self.axes[::-1])
        transform = np.fft.ifftn if self.of.is_complex else np.fft.irfftn
        return transform(whole, self.of.shape, self.axes, "forward").reshape(*modes.shape[:2], -1)


class ByPolynomials:
    """With a first axis of Chebyshev polynomials, which are summed at the Gauss points."""

    def __init__(self, geometry):
        (points, *others), (kept, *numbers) = geometry.shape, geometry.numbers
        self.members = geometry.members
        self.planes = ByNumpy(replace(geometry, shape=tuple(others), numbers=numbers))
        # T_n(cos a) = cos na. Rounded points would spoil the high degrees near the walls.
        steps = np.outer(2 * np.arange(points)[::-1] + 1, kept) % (4 * points)
        self.series = np.cos(np.pi * steps / (2 * points))
        self.fit = 2 * points * (self.series / (self.series**2).sum(axis=0)).T

    def _along(self, matrix, stack):
        lines = stack.reshape(*stack.shape[:2], self.members, matrix.shape[1], -1)
        return (matrix @ lines).reshape(*stack.shape[:2], -1)

    def forward(self, values):
        return self._along(self.fit, self.planes.forward(values))

    def inverse(self, modes):
        return self.planes.inverse(self._along(self.series, modes))
