"""The values of a system's wall conditions, as coefficients of this rank's horizontal modes."""

from collections.abc import Mapping

import numpy as np
import sympy

from pintcomm.equations.chebyshev.solvability import found_in
from pintcomm.equations.programs.evaluation import PRECISION_ADVICE
from pintcomm.equations.symbolic.expressions import COORDINATES, TIME, Expr, MemberNumber
from pintcomm.equations.symbolic.multipliers import kept_modes
from pintcomm.equations.symbolic.pointwise import compute, compute_on_host
from pintcomm.equations.symbolic.printing import show
from pintcomm.equations.system import System
from pintcomm.equations.walls.conditions import WallCondition
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array, Stack, per_member, tiled
from sweepers.kernels.functions import FUNCTIONS
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import BATCH, Operand


class WallValues:
    """Evaluates the wall values, in stacks with a row for each of `system.conditions`.

    Each rank sees the whole of a wall, so all raise alike, and none waits for another.
    """

    def __init__(self, system: System, space: Space) -> None:
        self._system, self._space, self._wall = system, space, space.wall
        self._members = space.members
        self.moves = system.walls_move
        grid = space.grid
        self._places = {COORDINATES[axis]: self._wall.coordinates(axis) for axis in grid.wave_axes}
        kept = kept_modes(space, grid.parity, system.kept_fraction)
        self._kept = np.broadcast_to(kept, space.mode_shape)[0].reshape(1, 1, -1)
        self.fixed = space.backend.xp.asarray(self.at(system.extent.box[TIME][0])[None])
        """The stack at the start, with one block. It holds unless they move."""

    def at(self, t: float) -> np.ndarray:
        """The coefficients at one time, on the host, of shape (conditions, members * modes)."""
        return self.combined({t: 1.0})

    def combined(self, weights: Mapping[float, float]) -> np.ndarray:
        """A weighted sum of the coefficients at several times, formed in double precision."""
        conditions = self._system.conditions
        wall, dtype = self._wall, self._space.spectral_dtype
        rows = np.zeros((len(conditions), self._members, wall.modes), dtype)
        for row, condition in zip(rows, conditions, strict=True):
            values = np.asarray(sum(x * self.on_wall(condition, t) for t, x in weights.items()))
            each = values if values.ndim > len(wall.shape) else [values]
            for first, own in enumerate(each):
                if own.any():
                    row[first :: len(each)] = wall.to_spectral(own) * self._kept[0, 0]
        return rows.reshape(len(conditions), self._members * wall.modes)

    def on_wall(self, condition: WallCondition, t: float) -> np.ndarray:
        """A condition's value, which broadcasts over the wall's points. It must be finite.

        If it differs among members, it has an axis for them in front.
        """
        known = {**self._places, **self._position(condition), TIME: float(t)}
        values = compute_on_host(condition.value, {x: np.asarray(at) for x, at in known.items()})
        where = f"{condition.key}: {show(condition.value)}"
        if not np.isfinite(values).all():
            when = f" at t = {t:g}" * (TIME in condition.value.free_symbols)
            fault = f"{where} is not finite all over the {condition.side} wall{when}."
            if values.ndim > len(self._wall.shape):
                fault += found_in(self._system, np.argwhere(~np.isfinite(values))[0, 0])
            raise InputError(fault)
        if abs(values).max() > float(np.finfo(self._space.real_dtype).max):
            raise InputError(f"{where} is too large for single precision. {PRECISION_ADVICE}")
        return values

    def ops(self, out: Stack, times: Array) -> list[Op]:
        """Operations that fill each block of `out` with the values at that block's time."""
        wall, conditions, batch = self._space.members_wall, self._system.conditions, out.shape[0]
        if not conditions:
            return []

        def copy(target: Operand, source: Operand) -> None:
            for row in range(len(conditions)):
                target[BATCH, row] = source[0, row]

        found = {x for condition in conditions for x in condition.value.atoms(MemberNumber)}
        numbers = {x: sympy.Dummy() for x in sorted(found, key=lambda x: x.value.key)}
        given = [*self._places, *numbers.values()]

        def evaluate(target: Operand, clock: Operand, *operands: Operand) -> None:
            now = clock[BATCH, 0]
            known = {x: operand[0, 0] for x, operand in zip(given, operands, strict=True)}
            for row, condition in enumerate(conditions):
                position = {z: now.trace.lift(at) for z, at in self._position(condition).items()}
                leaves, value = {**known, **position, TIME: now}, condition.value.xreplace(numbers)
                target[BATCH, row] = compute(value, leaves.get, FUNCTIONS, now.trace.lift)

        def dealias(target: Operand, kept: Operand) -> None:
            for row in range(len(conditions)):
                target[BATCH, row] = target[BATCH, row] * kept[0, 0]

        if not self.moves:
            return [Map(copy, out, self.fixed, batch=batch)]
        values = wall.scratch_stack("values", batch, len(conditions))
        points = values.shape[2]
        stacks = [tiled(wall.as_operand(x), points) for x in self._places.values()]
        stacks += [per_member(self._for_members(x.value), points) for x in numbers]
        ops: list[Op] = [Map(evaluate, values, per_member(times, points), *stacks, batch=batch)]
        ops += wall.forward(values, out, [self._space.grid.parity] * len(conditions))
        if not self._kept.all():
            kept = self._space.backend.xp.asarray(self._kept.astype(self._space.real_dtype))
            ops.append(Map(dealias, out, tiled(kept, out.shape[2]), batch=batch))
        return ops

    def _for_members(self, number: ByMember) -> Array:
        space = self._space
        dtype = space.complex_dtype if number.imag else space.real_dtype
        values = np.resize(number.own if number.imag else number.own.real, self._members)
        return space.backend.xp.asarray(values.astype(dtype).reshape(1, 1, -1))

    def _position(self, condition: WallCondition) -> dict[Expr, float]:
        return {COORDINATES[self._space.axes[-1]]: condition.position(self._space.grid)}
