"""One rank's part of a grid on a device: its shapes, its transforms and its scratch memory."""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from pintcomm.comm.protocol import Alone, Comm
from pintcomm.space.chebyshev import ChebyshevTransforms
from pintcomm.space.differentiation import differentiation
from pintcomm.space.engines import LibraryEngine, make_engine
from pintcomm.space.grid import Grid, Parity
from pintcomm.space.library import LibraryTransforms
from pintcomm.space.lines.transformer import LineTransformer
from pintcomm.space.padding import PaddingMaps
from pintcomm.space.paths import (
    BRIEF_USE,
    TransformPath,
    choose_path,
    geometry_of,
    path_for_members,
)
from pintcomm.space.planes import PlaneTransformer
from pintcomm.space.regions import split_points
from pintcomm.space.storage import Storage, unflattened
from pintcomm.space.wall import Wall
from sweepers.kernels.arrays import (
    Scratch,
    ScratchPool,
    Stack,
    address_of,
    in_memory,
    per_member,
    tiled,
)
from sweepers.kernels.backend import Array, Backend, Work, in_sequence
from sweepers.kernels.merging import with_neighbours_merged
from sweepers.kernels.ops import Call, Op, Transform


class Space:
    """A `Transformer` of stacks, shaped (blocks, rows, points) or (blocks, rows, modes).

    It stores the modes below the cutoffs of the grid's axes, and the forward transform drops the
    others. Coefficients are scaled so that they do not depend on the grid's size: the inverse
    transform is the plain series, and the forward one needs `forward_scale`, which callers fold
    into a kernel. In a stack a Chebyshev axis is the slowest, for points and modes alike.

    A row holds `members` independent fields, one after another. `shape`, `points` and `modes` are
    those of one member, and arrays over the grid have `member_shape` in front.
    """

    def __init__(
        self,
        grid: Grid,
        is_complex: bool,
        precision: np.dtype,
        backend: Backend,
        comm: Comm,
        repays_compiling: bool = False,
        world: Comm | None = None,
        path: TransformPath | None = None,
        members: int = 1,
    ) -> None:
        """`comm` shares out the grid, and `world` has all ranks that may exchange its states.

        Unless `path` is given, they choose one together. A GPU's fused transforms are chosen only
        for a run that `repays_compiling` them.
        """
        self.grid, self.is_complex, self.backend, self.comm = grid, is_complex, backend, comm
        self._repays_compiling, self._world = repays_compiling, comm if world is None else world
        self.real_dtype = np.dtype(precision)
        self.complex_dtype = np.result_type(precision, np.complex64)
        self.physical_dtype = self.complex_dtype if is_complex else self.real_dtype
        self.axes = range(len(grid.axes))
        paired = [axis for axis in self.axes if grid.axes[axis].has_complex_modes]
        self.spectral_dtype = self.complex_dtype if paired else self.physical_dtype
        self.halved_axis = paired[-1] if paired and not is_complex else None
        self.forward_scale = 1 / math.prod(2 * axis.mode_limit for axis in grid.axes)
        trigonometric = len(self.axes) - len(paired) - grid.has_chebyshev
        self.mode_weight = 2.0 ** (trigonometric + (self.halved_axis is not None))

        storage = Storage(grid, self.halved_axis, comm.Get_rank(), comm.Get_size())
        self.path = path or choose_path(
            storage, self.real_dtype, backend, self._world, repays_compiling
        )
        self.path = path_for_members(self.path, storage, self.real_dtype, members)
        self.storage = replace(storage, is_reversed=self.path.is_reversed)
        self.is_split = comm.Get_size() > 1
        self.point_order, self.split_axis = storage.point_order, storage.split_axis
        self.region = split_points(grid.shape, comm.Get_size(), self.split_axis)[comm.Get_rank()]
        self.shape = tuple(side.stop - side.start for side in self.region)
        self.mode_numbers, self.mode_shape = self.storage.own_numbers, self.storage.shape
        self.points, self.modes = math.prod(self.shape), math.prod(self.mode_shape)
        self.members, self.member_shape = members, () if members == 1 else (members,)
        self.all_points, self.all_modes = members * self.points, members * self.modes
        self.slices = 1
        self._one_slice: Space | None = None

        self.pool = ScratchPool(backend.xp)
        self.is_replayable = (grid.is_periodic or self.path.name == "fused") and not self.is_split
        self._conversions: dict[tuple[bool, Parity], tuple[tuple[int, int], Work]] = {}

    def like(self, grid: Grid) -> "Space":
        """A space on the same device and ranks for another level's grid. Collective."""
        common = (self.is_complex, self.real_dtype, self.backend, self.comm)
        return Space(grid, *common, self._repays_compiling, self._world, members=self.members)

    def batched(self, slices: int) -> "Space":
        """A space whose rows hold so many of this one's, each for a time of its own."""
        space = self._with_members(slices * self.members, self.path)
        space.slices, space._one_slice = slices, self
        return space

    @property
    def one_slice(self) -> "Space":
        """The space of which this one is a batch, or else this one."""
        return self._one_slice or self

    def _with_members(self, members: int, path: TransformPath) -> "Space":
        common = (self.is_complex, self.real_dtype, self.backend, self.comm, self._repays_compiling)
        return Space(self.grid, *common, self._world, path, members)

    @property
    def single(self) -> "Space":
        """This space with one member, for what all members share."""
        return self if self.members == 1 else self._single

    @functools.cached_property
    def _single(self) -> "Space":
        return self._with_members(1, BRIEF_USE._replace(is_reversed=self.path.is_reversed))

    def whole(self, grid: Grid | None = None) -> "Space":
        """A space with every mode of this grid, or of another. Its memory goes when it does."""
        grid = (grid or self.grid).dealiased(1)
        if grid.shape == self.grid.shape and not any(map(self.storage.drops_modes, self.axes)):
            return self
        common = (self.is_complex, self.real_dtype, self.backend, self.comm)
        space = Space(grid, *common, path=BRIEF_USE, members=self.members)
        if self.path.name == "library" and grid.shape == self.grid.shape:
            space._engine = self._engine  # it has the plans already
        return space

    @functools.cached_property
    def wall(self) -> Wall:
        """The plane across a Chebyshev axis, for one member's values on a wall."""
        return self._wall_of(1)

    @functools.cached_property
    def members_wall(self) -> Wall:
        """The same for rows that hold all members."""
        return self.wall if self.members == 1 else self._wall_of(self.members)

    def _wall_of(self, members: int) -> Wall:
        across = self.grid.axes[:-1]
        common = (self.is_complex, self.real_dtype, self.backend, Alone())
        plane = None
        if across:
            plane = Space(Grid(across).dealiased(1), *common, path=BRIEF_USE, members=members)
        dtypes = (self.physical_dtype, self.spectral_dtype)
        return Wall(self.storage, plane, *dtypes, self.backend, members)

    def differentiation(self, source: Stack, out: Stack, rows: Sequence[tuple[int, int]]) -> Op:
        """Derivatives along a Chebyshev axis: for each row of `out`, a source row and an order."""
        axis = self.grid.axes[-1]
        count, height = len(self.mode_numbers[-1]), axis.high - axis.low
        return differentiation(self.backend, source, out, rows, count, height, self.members)

    # Transforms.

    @functools.cached_property
    def _engine(self) -> LibraryEngine:
        return make_engine(self.backend)

    @functools.cached_property
    def _library(self) -> LibraryTransforms:
        kind = ChebyshevTransforms if self.grid.has_chebyshev else LibraryTransforms
        means = (self._engine, self.backend, self.comm, self.pool)
        return kind(self.storage.turned, self.spectral_dtype, *means, self.members)

    @functools.cached_property
    def _tuned(self) -> LineTransformer | PlaneTransformer:
        if self.path.name == "planes":
            storage, threads = self.storage.turned, self.backend.threads
            return PlaneTransformer(storage, self.spectral_dtype, threads, self.comm, self.members)
        geometry = geometry_of(self.storage, self.real_dtype, self.members)
        lines = LineTransformer(geometry, self.backend, self.comm)  # type: ignore[arg-type]
        # Announced now, the passes of `to_spectral` and `to_physical` join the first module.
        values, modes = (self.scratch_stack(0, 1, 1, spectral=is_so) for is_so in (False, True))
        for op in (Transform(lines, values, modes, []), Transform(lines, modes, values, [], modes)):
            lines.fuse([op, Call(lambda _: None, (op.out,))])
        return lines

    @functools.cached_property
    def inverse_copies(self) -> bool:
        if self.path.name == "planes":
            return self._tuned.inverse_copies
        is_direct = self.path.name == "library" and self._library.is_direct
        return (
            is_direct and self.grid.is_periodic and self._engine.copies(self.axes, self.is_complex)
        )

    def fuse(self, ops: Sequence[Op]) -> list[Op]:
        """The same work. A tuned path takes the maps around its transforms into them."""
        if self.path.name != "library":
            return self._tuned.fuse(ops, owner=self)
        if self.members == 1 or not self.backend.on_gpu:
            return list(ops)
        # Members on a GPU are small as a rule, so that a launch costs more than its work.
        padding = PaddingMaps(self.storage, self._engine, self.pool)
        return with_neighbours_merged(list(padding.fuse(ops, owner=self)))

    def forward(self, physical: Array, spectral: Array, series: Sequence[Parity]) -> Work:
        """Work that transforms a stack, without `forward_scale`. Each row has a series."""
        if self.path.name != "library":
            return self.backend.compile([Transform(self, physical, spectral, series)])
        values, parities = self._turned(physical, series)
        steps = self._library.forward(values, spectral.reshape(-1, self.modes), parities)
        return in_sequence(list(steps))

    def inverse(
        self, spectral: Array, work: Array, physical: Array, series: Sequence[Parity]
    ) -> Work:
        """Work that transforms a stack back, overwriting `work`, which may be `spectral`."""
        if self.path.name != "library":
            return self.backend.compile([Transform(self, spectral, physical, series, work)])
        source = spectral.reshape(-1, self.modes)
        spare = source if work is spectral else work.reshape(source.shape)
        steps = self._library.inverse(source, spare, *self._turned(physical, series))
        return in_sequence(list(steps))

    def _turned(self, physical: Array, series: Sequence[Parity]) -> tuple[Array, list[Parity]]:
        """The fields of a stack, and the series of each, with the axes in `point_order`."""
        order = self.point_order
        parities = [tuple(parity[axis] for axis in order if parity) for parity in series]
        parities = [parity for parity in parities for _ in range(self.members)]
        return physical.reshape(-1, *(self.shape[axis] for axis in order)), parities * len(physical)

    def to_spectral(self, field: Array, parity: Parity | None = None, out: Array = None) -> Array:
        """A row of coefficients, new or in `out`, from host or device values."""
        physical, spectral, transform = self._conversion(True, parity)
        if isinstance(field, np.ndarray) and field.shape == physical.shape:
            turned = self.in_point_order(field).astype(physical.dtype, "C", copy=False)
            self.backend.upload(self.in_point_order(physical), turned)
        else:
            physical[...] = self.backend.xp.asarray(field)
        physical *= self.forward_scale
        transform()
        out = self.backend.xp.empty(self.all_modes, self.spectral_dtype) if out is None else out
        out[...] = spectral
        return out

    def to_physical(self, coefficients: Array, parity: Parity | None = None) -> Array:
        """The values at this rank's points, in scratch memory: valid until the next transform."""
        physical, spectral, transform = self._conversion(False, parity)
        if address_of(coefficients) != address_of(spectral):  # CuPy would copy through new memory
            spectral[...] = coefficients.reshape(-1)
        transform()
        return physical

    def _conversion(self, is_forward: bool, parity: Parity | None) -> tuple[Array, Array, Work]:
        """Scratch for one field's values and coefficients, and the transform between the two."""
        physical, spectral = (self.scratch(0, 1, 1, spectral=is_so) for is_so in (False, True))
        key = (is_forward, parity or self.grid.parity)
        addresses = (address_of(physical), address_of(spectral))
        if key not in self._conversions or self._conversions[key][0] != addresses:
            work = (
                self.forward(physical, spectral, key[1:])
                if is_forward
                else self.inverse(spectral, spectral, physical, key[1:])
            )
            self._conversions[key] = (addresses, work)
        values = self.points_in_grid_order(physical.reshape(-1))
        return values, spectral.reshape(-1), self._conversions[key][1]

    # Arrays over this rank's points and modes.

    def scratch(self, name: Hashable, blocks: int, rows: int, *, spectral: bool) -> Array:
        """The memory of `scratch_stack`, allocated now."""
        return in_memory(self.scratch_stack(name, blocks, rows, spectral=spectral))

    def scratch_stack(self, name: Hashable, blocks: int, rows: int, *, spectral: bool) -> Scratch:
        """A stack that all who ask by this name share, so it keeps nothing from call to call."""
        size = self.all_modes if spectral else self.all_points
        dtype = self.spectral_dtype if spectral else self.physical_dtype
        return Scratch(self.pool, (name, spectral), (blocks, rows, size), dtype)

    def coordinates(self, axis: int) -> np.ndarray:
        """This rank's coordinates along an axis, shaped to broadcast over its points."""
        return self.along(axis, self.grid.axes[axis].coordinates()[self.region[axis]])

    def numbers(self, axis: int) -> np.ndarray:
        """This rank's mode numbers along an axis, shaped to broadcast over its modes."""
        return self.along_modes(axis, self.mode_numbers[axis])

    def signed_modes(self, axis: int, parity: Parity) -> np.ndarray:
        """`numbers` as multiples of the fundamental wavenumber, in the series of this parity."""
        return self.grid.axes[axis].signed_modes(self.numbers(axis), parity[axis])

    def is_unpaired(self, axis: int) -> np.ndarray:
        """Which of this rank's modes have no derivative of odd order on the grid."""
        return self.grid.axes[axis].is_unpaired(self.numbers(axis))

    def along(self, axis: int, vector: np.ndarray) -> np.ndarray:
        """A value for each of this rank's points of an axis, shaped to broadcast over `shape`."""
        return vector.reshape([-1 if other == axis else 1 for other in self.axes])

    def along_modes(self, axis: int, vector: np.ndarray) -> np.ndarray:
        """A value for each of `mode_numbers[axis]`, shaped to broadcast over `mode_shape`."""
        return self.storage.along(axis, vector)

    def in_grid_order(self, coefficients: Array) -> Array:
        """A view of rows of coefficients, with an axis for each of `mode_numbers`."""
        return self.storage.in_grid_order(self.by_member(coefficients))

    def points_in_grid_order(self, values: Array) -> Array:
        """A view of rows of values, as (..., *member_shape, *shape)."""
        return unflattened(self.by_member(values), self.shape, self.point_order)

    def by_member(self, rows: Array) -> Array:
        """A view of rows, with `member_shape` before their last axis."""
        return rows if self.members == 1 else rows.reshape(*rows.shape[:-1], self.members, -1)

    def in_point_order(self, values: Array) -> Array:
        """A view of values shaped (..., *shape), with the axes as they lie in a stack."""
        leading = values.ndim - len(self.axes)
        return values.transpose(*range(leading), *(leading + axis for axis in self.point_order))

    def as_operand(self, values: np.ndarray, *, spectral: bool) -> Stack:
        """Host values, broadcast over this rank's modes or points, as a stack to be read.

        An axis in front of the grid's runs over the members, and repeats if it is shorter.
        """
        length = self.all_modes if spectral else self.all_points
        if np.ndim(values) > len(self.axes) and values.size == len(values):
            return per_member(self._as_row(np.resize(values, self.members)), length)
        return tiled(self.as_array(values, spectral=spectral), length)

    def as_array(self, values: np.ndarray, *, spectral: bool) -> Array:
        """The same values on the device, in a row that is only as long as it takes to repeat."""
        leading = np.shape(values)[: -len(self.axes)]
        whole = np.broadcast_to(values, (*leading, *(self.mode_shape if spectral else self.shape)))
        return self._as_row(whole if spectral else self.in_point_order(whole))

    def _as_row(self, values: np.ndarray) -> Array:
        dtype = self.complex_dtype if np.iscomplexobj(values) else self.real_dtype
        return self.backend.xp.asarray(np.array(values, dtype, order="C").reshape(1, 1, -1))

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Small host arrays from all ranks of the grid, stacked."""
        return np.stack(self.comm.allgather(values)) if self.is_split else values[None]
