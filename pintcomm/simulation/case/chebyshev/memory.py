"""The memory that solves and steps need with a Chebyshev axis."""

import math
from typing import NamedTuple

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout
from pintcomm.equations.chebyshev.linear_part import linear_parts
from pintcomm.equations.chebyshev.problem import multipliers_of
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.settings import Case, Method
from pintcomm.settings.preconditioners import matrices_in
from pintcomm.simulation.methods import precision_of
from pintcomm.space.grid import Grid
from pintcomm.space.paths import BRIEF_USE
from pintcomm.space.space import Space
from sweepers.banded.plan import LANES
from sweepers.banded.solver import BandedSystem
from sweepers.banded.system import UnsolvableError
from sweepers.kernels.cpu import CpuBackend
from sweepers.steppers.tableaux import tableau

_MOST_POINTS_ACROSS, _MOST_POINTS_BETWEEN = 192, 48
"""A larger grid's solves are sized on one cut down to these, along and between the walls."""
_FEWEST_POINTS, _TYPICAL_FACTORS = 1 << 12, 3
"""A smaller grid is not worth the time of sizing, and its factors count as so many states."""
_COMPLEX_FACTORS = 3
"""Typically, a complex shift makes the factors so much larger: it doubles their rows and width."""


class SolveBytes(NamedTuple):
    factors: float
    """For each step size in use."""
    shared: float


def solve_bytes(system: System, grid: Grid, precision: np.dtype, ranks: int) -> SolveBytes:
    """The bytes of the solves on the last of so many ranks across space.

    Modes with equal matrices share factors, so a small system is planned to count them.
    """
    if (points := math.prod(grid.shape)) < _FEWEST_POINTS:
        state = len(system.fields) * points * precision.itemsize / ranks
        return SolveBytes(_TYPICAL_FACTORS * state, state)
    most = [max(_MOST_POINTS_ACROSS, 4 * ranks)] * len(grid.wave_axes)
    most.append(max(_MOST_POINTS_BETWEEN, 2 * ranks))
    small = Grid.of(tuple(map(min, grid.shape, most)), grid.bounds, grid.boundaries)
    kept = min(1.0, grid.axes[-1].cutoff / grid.axes[-1].mode_limit)
    comm, backend = Alone(), CpuBackend()
    comm.rank, comm.size = ranks - 1, ranks
    try:
        options = (system.needs_complex_grid, precision, backend, comm)
        space = Space(small.dealiased(kept), *options, path=BRIEF_USE)
        matrix = BandedSystem(linear_parts(system, space)[0], backend, space.spectral_dtype)
    except (InputError, UnsolvableError):  # The run itself says why.
        return SolveBytes(0, 0)
    larger = points / math.prod(small.shape)
    # A set of factors and its solves also have room for a few bands, side by side.
    longest = max(band.size for band in matrix.plan.bands) * grid.shape[-1] / small.shape[-1]
    room = 6 * LANES * longest * precision.itemsize
    return SolveBytes(larger * matrix.factor_bytes + room, larger * matrix.work_bytes)


def held_by_method(
    case: Case, system: System, method: Method, nodes: int, own_nodes: int, level: int
) -> tuple[int, int]:
    """The states and the sets of factors that a level holds at its peak.

    Making the start takes two states and a set of factors, and scratch for a pressure's rates.
    """
    time, has_pressure = case.time, any(multipliers_of(system))
    is_adaptive, for_start = bool(time.tolerance), (2 + has_pressure) * (level == 0)
    has_snapshots_inside = bool(case.output.every) and not time.has_fixed_steps
    if not method.kind.iterates:
        states = 2 * len(tableau(method.integrator).evaluated) + for_start + has_pressure
        return states + 2 * is_adaptive + (is_adaptive or has_snapshots_inside), 2
    measures = bool(method.residual or method.coarsen or method.record_residuals)
    measures |= is_adaptive or has_snapshots_inside
    # Values, rates and old values; a correction, a copy and a defect on a coarse level.
    states = (2 + measures + 3 * (level > 0)) * (nodes + 1) + (is_adaptive or has_snapshots_inside)
    stages = nodes + 1 if method.implicit == "MIN-SR-FLEX" else len(matrices_in(method.implicit))
    factors = own_nodes * (stages if stages and not level else 1)
    factors += (level == 0) * (1 + (is_adaptive and not system.is_autonomous))
    return states + for_start, factors


def held_by_paradiag(system: System, method: Method, layout: Layout, state: float) -> float:
    """What walls add to ParaDiag, where a state for each step of the batch takes so many bytes."""
    factors, shared = solve_bytes(system, system.grid, precision_of(method), layout.space)
    # A real state has half the frequencies, and each takes twice the room.
    share = 1 if system.grid.has_complex_modes or system.needs_complex_grid else 1 / 2
    shifted = layout.batch * (share * _COMPLEX_FACTORS * factors + shared)
    solves = system.members * (factors + method.nodes * shifted)
    return solves + (3 * method.nodes + 6) * state
