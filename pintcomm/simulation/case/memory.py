"""Estimating the memory that a case needs on each rank, before any of it is allocated.

The lasting arrays are counted from the method and from the plan of the explicit term. What start
values and snapshots add for a moment depends on the user's formulas, and is a typical figure.
"""

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from pintcomm.controller.ranks import Layout
from pintcomm.equations.system import System
from pintcomm.settings import Case, Method
from pintcomm.settings.pint_table import PARADIAG
from pintcomm.simulation.case.level_memory import (
    field_bytes,
    level_bytes,
    nodes_by_level,
    own_share,
    symbol_bytes,
)
from pintcomm.simulation.case.tuning import repays_compiling
from pintcomm.simulation.methods import precision_of, with_defaults
from pintcomm.simulation.recipes.mgrit import coarse_method, plan_levels
from pintcomm.simulation.recipes.pfasst import steps_in_an_array
from pintcomm.space.grid import Grid
from pintcomm.space.paths import expected_path
from sweepers.collocation import make_rule
from sweepers.paradiag.circulant import points_and_weights
from sweepers.paradiag.exchange import BAND_BYTES


class Need(NamedTuple):
    """A rank's bytes. On a CPU they add up."""

    on_device: int
    on_host: int
    """For a moment, at the start and for a snapshot."""


def memory_need(case: Case, system: System, method: Method, layout: Layout, on_gpu: bool) -> Need:
    """What one rank holds at its peak. `method` has its defaults filled in."""
    repays = on_gpu and repays_compiling(case, system, method, layout)
    grid = system.grid
    finest = field_bytes(grid, system, method, layout)
    grids = list(accumulate(method.coarsen, Grid.coarsened, initial=grid))
    paths = [expected_path(each, system.needs_complex_grid, on_gpu, repays) for each in grids]
    if case.pint.has_slices:
        total = _with_slices(case, system, method, layout, grids, paths, on_gpu)
    elif case.pint.method == PARADIAG:
        total = _with_paradiag(case, system, method, layout, paths[0], on_gpu)
    else:
        total = _with_steps(case, system, method, layout, grids, paths, on_gpu)
    # A state to go back to, and one field on its way to or from the points.
    total += (
        len(system.fields) * finest.modes * own_share(grid, layout) + finest.points + finest.modes
    )
    if len(grid.axes) == 1:  # The axis's own vectors are then as long as the fields.
        total += 8 * grid.shape[0] * (2 + 2 * bool(system.diagnostics))
    elif system.diagnostics:
        total += finest.modes / 2
    in_double = finest.points * (2 if method.precision == "single" else 1)
    brief = (len(system.fields) + len(system.constrained) + 2) * in_double
    if len(grid.axes) == 1 and method.kind.is_exponential and method.kind.iterates:
        # No symmetry spares the work of finding each mode's weights.
        brief = max(brief, symbol_bytes(system, finest, 3 * method.nodes))
    return Need(round(total), round(brief))


def _with_steps(
    case: Case,
    system: System,
    method: Method,
    layout: Layout,
    grids: list[Grid],
    paths: list[str],
    on_gpu: bool,
) -> float:
    """The bytes of one step on its levels, and of PFASST's batch of them."""
    places = list(enumerate(zip(grids, paths, nodes_by_level(method), strict=True)))

    def levels(slices: int) -> tuple[float, float]:
        alone = layout if slices == 1 else replace(layout, time=1)
        parts = [level_bytes(case, system, method, alone, *x, level, slices) for level, x in places]
        return sum(held for held, _ in parts), sum(equations for _, equations in parts)

    (held, equations), batch = levels(1), layout.batch
    if layout.width == 1:
        return held + equations
    modes = field_bytes(grids[0], system, method, layout).modes
    state = len(system.fields) * modes * own_share(grids[0], layout)
    together = steps_in_an_array(batch, state / (2 * precision_of(method).itemsize), on_gpu)
    if together == 1:  # Each step keeps an end value, to measure its change.
        return batch * (held + state) + equations
    in_array, its_equations = levels(together)
    in_array += together * (2 + method.nodes) * state  # besides, the values of retired steps
    return held + equations + its_equations + math.ceil(batch / together) * in_array


def _with_slices(
    case: Case,
    system: System,
    method: Method,
    layout: Layout,
    grids: list[Grid],
    paths: list[str],
    on_gpu: bool,
) -> float:
    """The bytes of Parareal or MGRIT: each level's integrators, and the values between runs."""
    plans, alone = plan_levels(method, case.time, layout, case.pint), replace(layout, time=1)
    coarse = with_defaults(coarse_method(method, case.pint), layout)
    rows = len(system.fields) * own_share(system.grid, layout)
    states = [rows * field_bytes(grid, system, method, layout).modes for grid in grids]
    total, equations = 0.0, {}
    for number, plan in enumerate(plans):
        own, grid = coarse if number else method, plan.grid
        nodes, own = nodes_by_level(own)[grid], replace(own, coarsen=(), coarse_nodes=None)
        values = states[grid] / (2 * precision_of(method).itemsize)
        for slices in {1, plan.at_once(values, on_gpu)}:
            place = (grids[grid], paths[grid], nodes, 0, slices)
            held, equations[grid, slices] = level_bytes(case, system, own, alone, *place)
            total += held
    total += 3 * (plans[0].runs + 1) * states[0]  # two iterates, and the ends of the runs
    for plan, below in pairwise(plans):  # values and their forcing, and any transfer's copies
        total += (2 + 3 * (below.grid > plan.grid)) * (plan.runs + 1) * states[below.grid]
    return total + sum(equations.values())


def _with_paradiag(
    case: Case, system: System, method: Method, layout: Layout, path: str, on_gpu: bool
) -> float:
    """The bytes of a batch's values and frequencies, and of the sweeper for single steps."""
    grid, batch, alone = system.grid, layout.batch, replace(method, coarsen=())
    given = (case, system, alone, replace(layout, time=1, batch=1), grid, path, method.nodes, 0)
    total = sum(level_bytes(*given)) + level_bytes(*given, batch)[1] * (batch > 1)
    points = len(points_and_weights(make_rule(method.nodes, method.quadrature))[0]) - 1
    row = batch * field_bytes(grid, system, method, layout).modes
    state = len(system.fields) * row
    # Values and rates, which hold the start too; the update, and its spectrum.
    total += (4 * points + 2) * state
    in_transit = min(points * state, max(row, BAND_BYTES[on_gpu]))
    total += in_transit * (1 + on_gpu + 5 * (layout.time > 1))
    if grid.has_chebyshev:
        from pintcomm.simulation.case.chebyshev.memory import held_by_paradiag

        total += held_by_paradiag(system, method, layout, state)
    return total
