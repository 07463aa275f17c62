"""Solving (M - h L) u = r between walls, for all of a rank's horizontal modes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from sweepers.banded.cpu import CpuDevice
from sweepers.banded.device import Device, OnDevice
from sweepers.banded.equations import scalings
from sweepers.banded.plan import LANES, Plan
from sweepers.banded.system import LinearSystem, Trouble
from sweepers.kernels.arrays import Array, Stack, address_of
from sweepers.kernels.backend import Backend, in_sequence
from sweepers.kernels.ops import Call, Op, Work


class Factors:
    """The matrices M - h L of all modes for one h, factored."""

    def __init__(self, device: Device) -> None:
        plan, lanes = device.plan, len(device.plan.lane_modes)
        self._device, self.factor = device, math.nan
        self.memory = OnDevice(
            device.zeros(lanes // LANES, plan.factor_entries, LANES),
            device.zeros(3),
            device.zeros(len(plan.bands), lanes),
        )
        self._factoring = device.factoring(self.memory)

    def set(self, factor: float) -> None:
        """Factor in place for this h, in order with queued work and without waiting for it.

        A mode that fails its trial solve gives NaN in every solve, and `trouble` says why.
        With h = 0, a field like the pressure holds the limit of h times its value.
        """
        if factor != self.factor:
            self.factor = factor
            self._factoring(scalings(factor))

    def trouble(self) -> Trouble | None:
        """The worst failure of the last trial solve, if any. Waits for the device."""
        plan, errors = self._device.plan, self._device.backend.to_host(self.memory.errors)
        errors = np.where(np.isnan(errors), np.inf, errors)
        block, lane = np.unravel_index(errors.argmax(), errors.shape)
        if errors[block, lane] < self._device.limit:
            return None
        error, fields = float(errors[block, lane]), plan.frame.old_fields(plan.blocks[block].fields)
        mode = int(plan.lane_modes[lane])
        return Trouble("ill-conditioned" if error < 0.1 else "singular", fields, mode, error)


class BandedSystem:
    """A linear system on a device, for states of one dtype. May raise `UnsolvableError`."""

    def __init__(self, system: LinearSystem, backend: Backend, dtype: np.dtype) -> None:
        self.system, self.backend, self.dtype = system, backend, np.dtype(dtype)
        numbers = [t.coefficients for t in system.terms] + [c.weights for c in system.conditions]
        if self.dtype.kind != "c" and any(np.imag(each).any() for each in numbers):
            raise ValueError("complex coefficients or conditions need a complex state")
        self.plan = plan = Plan(system)
        self.has_gauge = any(level.constants for level in plan.levels)
        real = np.finfo(dtype).dtype.itemsize
        self.factor_bytes = len(plan.lane_modes) * plan.factor_entries * real
        """The memory of each `Factors`."""
        self.work_bytes = plan.rows * len(plan.slot_modes) * self.dtype.itemsize
        """The memory that all factors share."""
        self.work_bytes += backend.on_gpu * 2 * len(plan.band_rows) * len(plan.lane_modes) * real

    @functools.cached_property
    def _device(self) -> Device:
        if not self.backend.on_gpu:
            return CpuDevice(self.plan, self.backend, self.dtype)
        from sweepers.banded.gpu import GpuDevice

        return GpuDevice(self.plan, self.backend, self.dtype)

    @functools.cached_property
    def _zero_walls(self) -> Array:
        shape = (1, max(1, len(self.system.conditions)), self.system.modes)
        return self.backend.xp.zeros(shape, self.dtype)

    def factors(self) -> Factors:
        return Factors(self._device)

    def solve(
        self, factors: Sequence[Factors], rhs: Stack, value: Stack, walls: Stack | None = None
    ) -> list[Op]:
        """For each block of the stacks, with its own factors, replace c in `value` by the u with

            u - h L (u + c) = r   in the rows that evolve, but for their tau terms,
            L u + r = 0           in the constraints, and
            B u = g               on the walls.

        r is in `rhs`, which is shaped as `value`: (blocks, fields, N K), with the mode fastest.
        g is in `walls`, of shape (blocks or 1, conditions, K), or else is zero. A field whose
        constant is free gets a zero mean.
        """
        system = self.system
        shape = (len(factors), len(system.is_differential), system.length * system.modes)
        walls = walls if walls is not None and system.conditions else self._zero_walls
        assert rhs.shape == value.shape == shape
        assert walls.shape in [(blocks, *self._zero_walls.shape[1:]) for blocks in (1, shape[0])]
        assert rhs.dtype == value.dtype == walls.dtype == self.dtype
        works: dict[tuple[int, ...], Work] = {}
        """By the addresses of the stacks, since scratch moves when its pool grows."""

        def run(*stacks: Array) -> None:
            if (key := tuple(map(address_of, stacks))) not in works:
                works[key] = in_sequence(
                    [
                        work
                        for n, own in enumerate(factors)
                        for work in self._steps(own.memory, *(x[n % len(x)] for x in stacks))
                    ]
                )
            works[key]()

        return [Call(run, (rhs, value, walls), is_replayable=True)]

    def _steps(self, own: OnDevice, *arrays: Array) -> list[Work]:
        device, plan = self._device, self.plan
        numbers, from_work = device.parts * self.system.modes, [device.work] * 3
        sources = [array.view(device.real).reshape(-1, numbers) for array in arrays]
        steps = [device.combine(plan.gather, own.scalings, sources, device.work)]
        for (coupling, bands, constants), mismatches in zip(
            plan.levels, device.level_mismatches, strict=True
        ):
            if coupling is not None:
                steps.append(device.combine(coupling, own.scalings, from_work, device.work))
            steps.append(device.substitute(bands, own.factors))
            if constants is not None:
                steps.append(device.fix_constants(constants, mismatches))
        return [*steps, device.combine(plan.scatter, own.scalings, from_work, sources[1])]

    def take_mismatch(self) -> np.ndarray:
        """For each field, the largest constant by which its equation has had no solution.

        An example is the mean divergence that a net flux forces. The call waits for the device, and
        the record then starts from zero again.
        """
        return self.take_mismatches().max(axis=0)

    def take_mismatches(self) -> np.ndarray:
        """`take_mismatch` with a row for each mode."""
        largest = np.zeros((self.system.modes, len(self.system.is_differential)))
        if self.has_gauge:
            places = np.concatenate([x.constants.places for x in self.plan.levels if x.constants])
            mismatches = self.backend.to_host(self._device.mismatches).max(axis=1)
            np.maximum.at(largest, (self.plan.slot_modes[places[:, 1]], places[:, 0]), mismatches)
            self._device.mismatches.fill(0)
        return largest

    def term_sizes(self, state: Array) -> np.ndarray:
        """The size of each constraint's largest term on this rank's modes.

        A mismatch is judged against it. The call waits for the device.
        """
        return self.sizes_by_mode(state).max(axis=0)

    def sizes_by_mode(self, state: Array) -> np.ndarray:
        """`term_sizes` with a row for each mode."""
        system = self.system
        sizes = np.zeros((system.modes, len(system.is_differential)))
        fields = state.reshape(sizes.shape[1], system.length, system.modes)
        largest = self.backend.to_host(abs(fields).max(axis=1))
        for term in system.terms:
            if not system.is_differential[term.row]:
                size = self.plan.equations.size(term) * largest[term.column]
                sizes[:, term.row] = np.fmax(sizes[:, term.row], size)
        return sizes
