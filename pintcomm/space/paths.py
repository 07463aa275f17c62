"""Choosing between a device's tuned transforms and a library's, alike on all ranks."""

import math
import os
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import numpy as np

from pintcomm.comm.protocol import Comm
from pintcomm.errors import InputError
from pintcomm.space.grid import Grid
from pintcomm.space.lines.blocks import stages
from pintcomm.space.lines.compiling import include_options
from pintcomm.space.lines.geometry import Geometry
from pintcomm.space.lines.transformer import MOST_VALUES, obstacle
from pintcomm.space.regions import split_modes, split_rows
from pintcomm.space.storage import Storage
from sweepers.kernels.backend import Backend

if TYPE_CHECKING:
    from sweepers.kernels.gpu import GpuBackend

_VARIABLE = "PINTCOMM_TRANSFORMS"
_WISHES = ("auto", "tuned", "library")
_LEAST_POINTS = 1 << 14
"""A smaller grid stays in a CPU's cache anyway, and whole transforms take fewer calls."""


class TransformPath(NamedTuple):
    """How a space transforms."""

    name: Literal["library", "planes", "fused"]
    reason: str | None = None
    """Why the tuned path does not serve, if it does not."""
    is_reversed: bool = False
    """Whether the modes are stored with the first axis fastest. A Chebyshev axis stays slowest."""


BRIEF_USE = TransformPath("library", "the space is used too briefly to tune")


def choose_path(
    storage: Storage, precision: np.dtype, backend: Backend, world: Comm, repays_compiling: bool
) -> TransformPath:
    """Collective. The first rank's wish holds, and an obstacle on one rank holds for all."""
    wish = world.bcast(_wish())
    if wish not in _WISHES:
        raise InputError(f"{_VARIABLE} must be auto, tuned or library, not {wish!r}.")
    reason = _against_tuning(
        storage.grid, storage.halved_axis is None, backend.on_gpu, repays_compiling, wish
    )
    if backend.on_gpu and not _untuned_axes(storage.grid) and wish != "library":
        geometry = geometry_of(storage, precision)
        reason = obstacle(geometry, cast("GpuBackend", backend)) or reason
    if reason := next(filter(None, world.allgather(reason)), None):
        return TransformPath("library", reason)
    return TransformPath("fused", is_reversed=True) if backend.on_gpu else TransformPath("planes")


def expected_path(grid: Grid, is_complex: bool, on_gpu: bool, repays_compiling: bool) -> str:
    """The name of the path that a space is likely to choose, found without making one."""
    if _against_tuning(grid, is_complex, on_gpu, repays_compiling, _wish()):
        return "library"
    if not on_gpu:
        return "planes"
    return "fused" if include_options() and all(map(stages, grid.shape)) else "library"


def _wish() -> str:
    return os.environ.get(_VARIABLE, "").strip().lower() or "auto"


def _against_tuning(
    grid: Grid, is_complex: bool, on_gpu: bool, repays_compiling: bool, wish: str
) -> str | None:
    if wish == "library":
        return f"{_VARIABLE} asks for the library"
    if reason := _untuned_axes(grid):
        return reason
    if wish == "tuned" or (on_gpu and repays_compiling):
        return None
    if on_gpu:
        return f"the run is too short to repay compiling, unless {_VARIABLE}=tuned asks for it"
    # A single line has no bands, and a complex 2D grid with all its modes has little to skip.
    is_plain = is_complex and all(axis.cutoff > axis.mode_limit for axis in grid.axes)
    gains = math.prod(grid.shape) >= _LEAST_POINTS and len(grid.axes) > (2 if is_plain else 1)
    return None if gains else "the library is as fast on this grid"


def _untuned_axes(grid: Grid) -> str | None:
    if grid.mirrored_axes:
        return "the grid has walls with a cosine or sine series"
    return None if grid.wave_axes else "the grid has no periodic axis"


def path_for_members(
    path: TransformPath, storage: Storage, precision: np.dtype, members: int
) -> TransformPath:
    """The path of one member, unless all together outgrow it. It keeps the order of the modes."""
    if path.name == "fused" and geometry_of(storage, precision, members).field_size >= MOST_VALUES:
        return path._replace(name="library", reason="a rank's members have over 2³² modes")
    return path


def geometry_of(storage: Storage, precision: np.dtype, members: int = 1) -> Geometry:
    """What the GPU's fused transforms need to know of a grid. A Chebyshev axis comes first."""
    is_chebyshev, storage = storage.grid.has_chebyshev, storage.turned
    shape, numbers = storage.grid.shape, storage.stored_numbers
    modes = [
        np.concatenate([np.arange(len(second))[run] for run in runs])
        for second in numbers[1:2]
        for runs in split_modes(second, storage.ranks)
    ]
    rows, is_complex = split_rows(shape[0], storage.ranks), storage.halved_axis is None
    return Geometry(
        shape, numbers, is_complex, precision, rows, modes, storage.rank, members, is_chebyshev
    )
