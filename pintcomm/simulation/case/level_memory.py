"""The bytes of one level: a step of the method on one grid, and the equations there."""

import math
from collections import Counter
from typing import NamedTuple

from pintcomm.controller.ranks import Layout
from pintcomm.equations.programs.plan import StagePlan
from pintcomm.equations.programs.stages import Combine, Conversion, Differentiation, Pointwise
from pintcomm.equations.symbolic.expressions import COORDINATES, IDENTITY, by_member
from pintcomm.equations.symbolic.multipliers import Multiplier
from pintcomm.equations.system import System
from pintcomm.language.by_member import ByMember
from pintcomm.settings import Case, Method
from pintcomm.simulation.methods import precision_of
from pintcomm.simulation.recipes.sdc import make_schemes
from pintcomm.space.grid import Grid
from sweepers.collocation import make_rule
from sweepers.steppers.tableaux import tableau

_ETD_STATES_AND_TABLES = {"etdrk2": (2, 3), "etdrk4": (3, 6)}
"""Besides the start: the stage's value and the sums that are carried, and a mode's coefficients."""
_BAND_BYTES = 1 << 20
"""The memory in which the CPU's tuned path holds the rows that it is working on."""


class FieldBytes(NamedTuple):
    """The bytes of one field on one rank, with all its members, in each of its forms."""

    points: float
    modes: float
    """Of the stored modes."""
    real_modes: float
    """Of one real number for each of those."""
    columns: float
    """When it is transformed along the first axis only."""
    lines: float
    """When it is transformed along all axes but the last."""
    members: int


def level_bytes(
    case: Case,
    system: System,
    method: Method,
    layout: Layout,
    grid: Grid,
    path: str,
    nodes: int,
    level: int,
    slices: int = 1,
) -> tuple[float, float]:
    """The bytes of the method on one grid, and of the equations there, for so many slices."""
    plan = StagePlan(system)
    sizes = FieldBytes._make(slices * size for size in field_bytes(grid, system, method, layout))
    if grid.has_chebyshev:
        states, linear = _with_solves(case, system, method, layout, grid, nodes, level)
        linear *= slices
    else:
        states, tables = _held_by_method(case, method, layout, nodes, level)
        linear = symbol_bytes(system, sizes, tables)
    has_gauge = level == 0 and (method.residual or case.time.tolerance)
    equations = _explicit_term(plan, sizes, path, len(grid.axes))
    equations += _transforms(plan, sizes, path, layout, len(system.fields) * bool(has_gauge))
    share = own_share(grid, layout)
    if share < 1:
        equations += _whole_rows(plan, len(system.fields), method, level) * sizes.modes
    return (states * len(system.fields) * sizes.modes + linear) * share, equations


def own_share(grid: Grid, layout: Layout) -> float:
    """Of a state's modes, what a rank across nodes holds. A solve between walls needs them all."""
    return 1 if grid.has_chebyshev else 1 / layout.nodes


def _whole_rows(plan: StagePlan, fields: int, method: Method, level: int) -> int:
    """The rows of the whole states that a rank with a share needs, to evaluate and to read."""
    sums = [row for stage in plan.stages if isinstance(stage, Combine) for row in stage.sums]
    keeps_values = any(x.source.slot == plan.values for row in sums for x in row)
    # Unless the plan needs it, the scratch of a field on its way holds the first row.
    has_scratch = any(x.out.kind == "spectral" and x.out != plan.rates for x in plan.stages)
    borrows = method.quadrature == "radau-right" and not method.kind.is_exponential
    for_reading = level == 0 and not (borrows and plan.stages)
    return fields * (1 + (keeps_values or for_reading)) - (not has_scratch)


def _with_solves(
    case: Case, system: System, method: Method, layout: Layout, grid: Grid, nodes: int, level: int
) -> tuple[int, float]:
    """The states of a level with a Chebyshev axis, and the bytes of its solves."""
    from pintcomm.simulation.case.chebyshev.memory import held_by_method, solve_bytes

    is_shared = layout.nodes > 1 and method.kind.iterates
    is_shared = is_shared and make_schemes(method, layout)[0].is_implicit_diagonal
    own_nodes = math.ceil(nodes / layout.nodes) if is_shared else nodes
    states, factors = held_by_method(case, system, method, nodes, own_nodes, level)
    each, shared = solve_bytes(system, grid, precision_of(method), layout.space)
    return states + 2 * (layout.time > 1 and level == 0), system.members * (factors * each + shared)


def nodes_by_level(method: Method) -> tuple[int, ...]:
    return (method.nodes, *(method.coarse_nodes or (method.nodes,) * len(method.coarsen)))


def field_bytes(grid: Grid, system: System, method: Method, layout: Layout) -> FieldBytes:
    real = (4 if method.precision == "single" else 8) * system.members / layout.space
    value = real * (2 if system.needs_complex_grid else 1)
    kept = [min(1.0, axis.cutoff / axis.mode_limit) for axis in grid.axes]
    kept = [kept[-1], *kept[:-1]] if grid.has_chebyshev else kept  # as its transforms turn them
    whole = math.prod(grid.shape) * value  # Half of the modes, if complex, take as much.
    modes = whole * math.prod(kept)
    is_complex = grid.has_complex_modes or system.needs_complex_grid
    real_modes, lines = modes / (1 + is_complex), whole * kept[-1]
    return FieldBytes(whole, modes, real_modes, modes / kept[0], lines, system.members)


def _held_by_method(
    case: Case, method: Method, layout: Layout, nodes: int, level: int
) -> tuple[int, int]:
    """The states that a level holds, and its coefficients for each distinct entry of L."""
    is_adaptive = bool(case.time.tolerance)
    if method.integrator in _ETD_STATES_AND_TABLES:
        states, tables = _ETD_STATES_AND_TABLES[method.integrator]
        return 1 + states, tables
    if not method.kind.iterates:
        scheme = tableau(method.integrator)
        return len(scheme.points) + (not scheme.is_stiffly_accurate) + 2 * is_adaptive, 0
    rule = make_rule(nodes, method.quadrature)
    # Values and rates; a defect on each of several levels; a correction and a copy on a coarse one.
    # Levels that differ only in their modes need no defect, and a coarse one holds other rates.
    is_plain = not method.kind.is_exponential and len(set(nodes_by_level(method))) == 1
    stacks = 2 + (bool(method.coarsen) and (level > 0 or not is_plain)) + 2 * (level > 0)
    has_spare = is_adaptive or not rule.ends_on_node
    states = stacks * len(rule.points) + has_spare + 2 * (layout.time > 1 and level == 0)
    targets, unknowns = len(rule.points) - rule.ends_on_node, len(rule.unknowns)
    from_node_to_node = unknowns * (unknowns - 1) // 2 * (method.explicit not in ("PIC", "PICARD"))
    return states, (targets * (1 + nodes) + from_node_to_node + 2) * method.kind.is_exponential


def symbol_bytes(system: System, sizes: FieldBytes, tables: int) -> float:
    """L's distinct entries, and the tables that are made from them."""
    entries = {
        tuple((term.coefficient, term.operator) for term in terms if term.operand == column)
        for terms in system.implicit.values()
        for column in system.fields
    }
    return (1 + tables) * sum(_factor_bytes(entry, sizes) for entry in entries if entry)


def _factor_bytes(multiplier: Multiplier, sizes: FieldBytes) -> float:
    is_real = not any(size.imag or sum(operator.orders) % 2 for size, operator in multiplier)
    differs = any(isinstance(size, ByMember) or by_member(x.filter) for size, x in multiplier)
    return (sizes.real_modes if is_real else sizes.modes) / (1 if differs else sizes.members)


def _explicit_term(plan: StagePlan, sizes: FieldBytes, path: str, axes: int) -> float:
    """Its coefficients, and the scratch between its stages that the path has to store."""
    stages = plan.stages
    fixed = {
        x for s in stages if isinstance(s, Pointwise) for x in s.leaves.values() if x not in s.rows
    }
    summands = {x for s in stages if isinstance(s, Combine) for row in s.sums for x in row}
    whole = [x for x in summands if any(operator != IDENTITY for _, operator in x.multiplier)]
    own = sum(by_member(x) or not x.free_symbols <= {*COORDINATES} for x in fixed)
    total = (own + (len(fixed) - own) / sizes.members) * sizes.points
    total += sum(_factor_bytes(x.multiplier, sizes) for x in whole if axes == 1)
    rows: Counter[str] = Counter()
    for slot in {stage.out for stage in stages} - {plan.rates}:
        rows[slot.kind] += slot.rows
    is_one_trip = sum(isinstance(stage, Pointwise) for stage in stages) == 1
    total += rows["physical"] * sizes.points * (path == "library" or not is_one_trip)
    derivatives = sum(stage.out.rows for stage in stages if isinstance(stage, Differentiation))
    return total + (derivatives if path == "fused" else rows["spectral"]) * sizes.modes


def _transforms(
    plan: StagePlan, sizes: FieldBytes, path: str, layout: Layout, gauged: int
) -> float:
    """Their own memory, and that of a gauge of so many fields."""
    widths = [stage.out.rows for stage in plan.stages if isinstance(stage, Conversion)]
    fields, drops_modes = max(1, gauged, *widths), sizes.modes < sizes.points
    exchanged = 2 * fields * sizes.columns * (layout.space > 1)
    if path == "fused":
        return fields * sizes.lines + exchanged
    if path == "planes":
        return _BAND_BYTES + (exchanged or fields * sizes.columns * drops_modes)
    unshared = max(0, gauged - 1)  # Its first row shares the scratch of a field on its way.
    return exchanged + sizes.points * drops_modes + unshared * (sizes.points + sizes.modes)
