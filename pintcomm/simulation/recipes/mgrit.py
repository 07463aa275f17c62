"""Building Parareal and MGRIT: the integrator and the grid of each level, and what is refused."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from pintcomm.controller.convergence import Convergence
from pintcomm.controller.mgrit.integrator import MgritIntegrator
from pintcomm.controller.mgrit.level import TimeLevel
from pintcomm.controller.mgrit.propagators import OneStepPropagator, Propagator, SdcPropagator
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.errors import MethodError
from pintcomm.settings import Method, Pint, Time
from pintcomm.settings.methods import ONE_STEP, integrators_that
from pintcomm.settings.tables import MOST_STEPS
from pintcomm.simulation.models import Discretisation
from pintcomm.simulation.recipes.one_step import OneStepRecipe, check_layout
from pintcomm.simulation.recipes.sdc import SdcRecipe
from sweepers.problems import Problem, slices_of
from sweepers.team import Team
from sweepers.walled.problem import WalledProblem

_MOST_BLOCK_STEPS = 10**7
"""Each step of a block has its place in memory until the block is recorded."""
_ARRAY_VALUES = {False: 1 << 15, True: 1 << 22}
"""More values in an array would leave a CPU's cache, and would fill a GPU no better."""


class LevelPlan(NamedTuple):
    """What a level is made of."""

    stride: int
    """The finest steps in one of its own."""
    grid: int
    """Its place among the model's levels in space."""
    runs: int
    """How many of a rank's runs of its steps are independent, in a full block."""

    def at_once(self, values: float, on_gpu: bool) -> int:
        """Give how many runs share an array, where a state has so many values."""
        groups = math.ceil(self.runs / max(_ARRAY_VALUES[on_gpu] // max(values, 1), 1))
        return math.ceil(self.runs / groups)


def plan_levels(method: Method, time: Time, layout: Layout, pint: Pint) -> list[LevelPlan]:
    """List the levels, finest first. Those beyond `method.coarsen` keep the last grid."""
    strides = [math.prod(pint.ratios[:level]) for level in range(len(pint.ratios) + 1)]
    steps = layout.batch * pint.slice_steps
    if time.has_fixed_steps and time.dt:
        steps = min(steps, math.ceil((time.end - time.start) / time.dt))
    runs = [max(steps // stride, 1) for stride in (*strides[1:], strides[-1])]
    if len(strides) == 2 and pint.relaxation != "FCF":
        runs[-1] = 1  # Parareal's coarse steps are all serial.
    return [
        LevelPlan(stride, min(level, len(method.coarsen)), count)
        for level, (stride, count) in enumerate(zip(strides, runs, strict=True))
    ]


def coarse_method(method: Method, pint: Pint) -> Method:
    """Give the coarse integrator. One that differs from the fine one has its default settings."""
    if pint.coarse in (None, method.integrator):
        return method
    return Method(integrator=pint.coarse, precision=method.precision, coarsen=method.coarsen)


class MgritRecipe:
    """Meets `Recipe`. The methods have their defaults filled in."""

    def __init__(
        self, fine: Method, coarse: Method, time: Time, layout: Layout, epsilon: float, pint: Pint
    ) -> None:
        _check(fine, time, layout, pint)
        self.method, self._pint = fine, pint
        self._plans = plan_levels(fine, time, layout, pint)
        self._convergence = Convergence.of(pint, epsilon, max_iterations=MOST_STEPS)
        alone = replace(layout, time=1, batch=1)
        if not fine.kind.iterates:
            check_layout(fine, alone)
        self._fine, self._coarse = (
            SdcRecipe(method, time, alone, epsilon)
            if method.kind.iterates
            else OneStepRecipe(method, time, replace(alone, nodes=1), epsilon)
            for method in (fine, coarse)
        )
        self.schemes = self._fine.schemes
        # A change cannot settle below the error of a solve.
        wanted = max(self._convergence.tolerance / 100, 100 * epsilon)
        self.solve_tolerance = min(self._fine.solve_tolerance, wanted)
        factors = [0] * (1 + len(fine.coarsen))
        for level, plan in enumerate(self._plans):
            recipe = self._coarse if level else self._fine
            factors[plan.grid] += recipe.factors_in_use[plan.grid if recipe.schemes else 0]
        self.factors_in_use: Sequence[int] = factors

    def build(self, discrete: Discretisation, ranks: Ranks, stack: ExitStack) -> MgritIntegrator:
        levels: list[TimeLevel] = []
        for number, plan in enumerate(self._plans):
            grid = plan.grid
            recipe, problem = self._coarse if number else self._fine, discrete.problems[grid]
            single = batched = _propagator(recipe, problem, grid, ranks.team, stack)
            values = ranks.team.largest(math.prod(problem.shape))
            slices = plan.at_once(values, problem.backend.on_gpu)
            if slices > 1 and (together := discrete.batched(slices)):
                batched = _propagator(recipe, together.problems[grid], grid, ranks.team, stack)
            if number and getattr(problem, "amplifies_round_off", True):
                # Unless all coarse steps treat that round-off alike, each iteration magnifies it.
                single.tidy_every = batched.tidy_every = 1
            transfer = discrete.transfers[grid - 1] if 0 < number == grid else None
            levels.append(TimeLevel(single, batched, plan.stride, problem.backend, transfer))
        relaxes_twice = self._pint.relaxation == "FCF"
        finest = discrete.problems[0]
        return MgritIntegrator(finest, levels, ranks, self._convergence, relaxes_twice)


def _propagator(
    recipe: SdcRecipe | OneStepRecipe,
    problem: Problem | WalledProblem,
    grid: int,
    team: Team,
    stack: ExitStack,
) -> Propagator:
    if isinstance(recipe, OneStepRecipe):
        return OneStepPropagator(recipe.stepper(problem, team, stack))
    sweeper = recipe.sweeper(problem, recipe.schemes[grid], team, False, stack)
    return SdcPropagator(sweeper, slices_of(problem), recipe.stopping)


def _check(method: Method, time: Time, layout: Layout, pint: Pint) -> None:
    name = f"pint.method = {pint.method!r}"
    if time.tolerance:
        raise MethodError(
            f"{name} cannot be used with time.tolerance: its slices are laid out before their "
            "steps are made. Give time.dt alone."
        )
    if pint.ratio is None and pint.coarse in (None, method.integrator) and not method.coarsen:
        example = "[4, 4]" if pint.relaxation else "8"
        raise MethodError(
            f"pint.ratio is missing: {name} needs the number of fine steps in a coarse one, such "
            f"as {example}, or else a cheaper pint.coarse or a method.coarsen."
        )
    if len(method.coarsen) > len(pint.ratios):
        raise MethodError(
            f"there are {len(method.coarsen)} coarser levels in space, from method.coarsen or a "
            f"problem's coarse=, but pint.ratio makes only {len(pint.ratios)} in time. Drop one, "
            'or use "mgrit" with a ratio for each.'
        )
    if method.coarse_nodes and pint.coarse not in (None, method.integrator):
        raise MethodError(
            f"method.coarse_nodes has no meaning for pint.coarse = {pint.coarse!r}, which has no "
            "nodes. Leave one of them out."
        )
    steps = (time.end - time.start) / (time.dt or time.max_dt or 1)
    if min(layout.width * pint.slice_steps, math.inf if time.cfl else steps) > _MOST_BLOCK_STEPS:
        raise MethodError(
            f"{layout.width:,} slices of {pint.slice_steps:,} steps make a block of over "
            f"{_MOST_BLOCK_STEPS:,} steps. Lower parallel.batch or pint.ratio."
        )


def refuse_exponential_coarse(pint: Pint) -> None:
    """Refuse a coarse integrator that cannot serve a linear part which is not diagonal."""
    if pint.coarse in ONE_STEP and ONE_STEP[pint.coarse].is_exponential:
        raise MethodError(
            f"pint.coarse = {pint.coarse!r} needs a linear part that is diagonal in the modes of "
            f"a grid, and this one is not. Use {integrators_that('has_solves')}."
        )
