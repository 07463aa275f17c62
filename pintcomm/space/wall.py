"""Values on a wall of a Chebyshev axis, and their horizontal modes."""

import math
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from pintcomm.space.grid import Parity
from pintcomm.space.storage import Storage, boxes, unflattened
from sweepers.kernels.arrays import Array, Scratch, ScratchPool, Stack
from sweepers.kernels.backend import Backend
from sweepers.kernels.ops import Call, Op, Transform, Transformer


class _Plane(Transformer, Protocol):
    """A space for the other axes, on one rank and with all their modes."""

    forward_scale: float


class Wall:
    """Transforms values on a wall. With no other axis, a wall is one point and one mode.

    Every rank transforms the whole plane and picks its own modes, so none waits for another.
    A row of a stack holds `members` walls in turn, and `points` and `modes` are those of one.
    """

    def __init__(
        self,
        storage: Storage,
        plane: _Plane | None,
        physical_dtype: np.dtype,
        spectral_dtype: np.dtype,
        backend: Backend,
        members: int = 1,
    ) -> None:
        self._members = members
        self._storage, self._plane, self._backend = storage, plane, backend
        self.physical_dtype, self.spectral_dtype = physical_dtype, spectral_dtype
        self.shape = storage.grid.shape[:-1]
        self.points, self.modes = math.prod(self.shape), math.prod(storage.shape[1:])
        self._pool = ScratchPool(backend.xp)

    def coordinates(self, axis: int) -> np.ndarray:
        """The coordinates along a horizontal axis, shaped to broadcast over `shape`."""
        shape = [-1 if other == axis else 1 for other in range(len(self.shape))]
        return self._storage.grid.axes[axis].coordinates().reshape(shape)

    def as_operand(self, values: np.ndarray | complex) -> Array:
        """Host values, broadcast over the wall's points, as a stack on the device."""
        real = np.finfo(self.physical_dtype).dtype
        dtype = np.result_type(real, np.complex64) if np.iscomplexobj(values) else real
        whole = np.array(np.broadcast_to(values, self.shape), dtype, order="C")
        return self._backend.xp.asarray(whole.reshape(1, 1, -1))

    def scratch_stack(self, name: Hashable, blocks: int, rows: int) -> Scratch:
        """A stack of values on the wall, which keeps nothing from call to call."""
        shape = (blocks, rows, self._members * self.points)
        return Scratch(self._pool, (name, False), shape, self.physical_dtype)

    def forward(self, values: Stack, out: Stack, series: Sequence[Parity]) -> list[Op]:
        """Operations that take a stack of values to (blocks, rows, modes) scaled coefficients."""
        storage, axes, xp = self._storage, range(len(self.shape)), self._backend.xp
        whole_shape, scale, ops = storage.whole_shape[:-1], 1.0, list[Op]()
        if self._plane is not None:
            shape = (values.shape[0], values.shape[1], self._members * math.prod(whole_shape))
            whole = Scratch(self._pool, "modes", shape, self.spectral_dtype)
            horizontal = [parity[: len(axes)] for parity in series]
            ops.append(Transform(self._plane, values, whole, horizontal))
            values, scale = whole, self._plane.forward_scale
        places = boxes(*map(storage.own_runs, axes))
        own_shape, order = storage.own_shape[:-1], storage.mode_order[1:]

        def pick(whole: Array, own: Array) -> None:
            source, target = (
                unflattened(whole.reshape(-1, math.prod(whole_shape)), whole_shape, axes),
                unflattened(own.reshape(-1, self.modes), own_shape, order),
            )
            for at, to in places:
                xp.multiply(source[..., *at], scale, out=target[..., *to])

        return [*ops, Call(pick, (values, out), is_replayable=True)]

    def to_spectral(self, values: np.ndarray | complex, parity: Parity | None = None) -> np.ndarray:
        """This rank's coefficients of host values, on the host."""
        out = self._backend.xp.empty((1, 1, self.modes), self.spectral_dtype)
        operand = self.as_operand(values).astype(self.physical_dtype)
        self._backend.compile(self.forward(operand, out, [parity or self._storage.grid.parity]))()
        return self._backend.to_host(out)[0, 0]
