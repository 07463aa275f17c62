"""Building multi-step SDC and PFASST: for time ranks, `parallel.batch`, or the keys of [pint]."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pintcomm.controller.convergence import Convergence
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.controller.sdc.integrator import SdcIntegrator
from pintcomm.controller.sdc.levels import Levels
from pintcomm.controller.sdc.links import differ_only_in_modes
from pintcomm.controller.sdc.members import MemberLevels
from pintcomm.controller.sdc.pfasst import PfasstIntegrator
from pintcomm.controller.sdc.turns import SlicedSweeper, TurnTaker
from pintcomm.errors import MethodError
from pintcomm.settings import Method, Pint, Time
from pintcomm.simulation.models import Discretisation
from pintcomm.simulation.recipes.sdc import SdcRecipe
from sweepers.problems import Problem
from sweepers.walled.problem import WalledProblem

_ARRAY_VALUES = {False: 1 << 14, True: 1 << 22}
"""On a CPU and a GPU: steps share an array up to so many values in a state, which saves calls.
More would gain nothing, and a step that has finished is swept until all in its array have."""
_MOST_ARRAYS = 8
"""Each has its own kernels to set up."""


def steps_in_an_array(batch: int, values: float, on_gpu: bool) -> int:
    """Give how many of a rank's steps are swept together, where a state has so many values."""
    arrays = min(batch, _MOST_ARRAYS, math.ceil(batch * values / _ARRAY_VALUES[on_gpu]))
    return math.ceil(batch / max(arrays, 1))


class PfasstRecipe(SdcRecipe):
    """Meets `Recipe`, as `SdcRecipe` does for one step at a time."""

    def __init__(
        self, method: Method, time: Time, layout: Layout, epsilon: float, pint: Pint
    ) -> None:
        _check(method, time, layout, pint)
        super().__init__(method, time, layout, epsilon)
        self._interpolates_rates = pint.interpolate == "rates"
        self._convergence = Convergence.of(pint, epsilon)
        self._block_stopping = replace(
            self.stopping,
            max_sweeps=max(method.max_sweeps, pint.max_iterations or 0),
            tolerance=pint.tolerance,
            max_iterations=pint.max_iterations,
            iterations=pint.iterations,
        )
        if pint.tolerance:
            wanted = max(pint.tolerance / 100, 100 * epsilon)
            self.solve_tolerance = min(self.solve_tolerance, wanted)

    def build(  # type: ignore[override]
        self, discrete: Discretisation, ranks: Ranks, stack: ExitStack
    ) -> PfasstIntegrator:
        def levels_of(problems: Sequence[Problem | WalledProblem]) -> Levels:
            sweepers = self.sweepers(problems, ranks.team, stack)
            return Levels(sweepers, discrete.transfers, self._interpolates_rates)

        def another() -> Levels:
            return levels_of(discrete.fresh_problems())

        single = levels_of(discrete.problems)
        if self._interpolates_rates:
            _check_rates(single)
        batch, tolerance = ranks.layout.batch, self._time.tolerance
        state, team = single.finest.values[0], ranks.team
        values = team.largest(state.size) if batch > 1 else 1
        together = steps_in_an_array(batch, values, single.finest.backend.on_gpu)
        if together > 1 and (batched := discrete.batched(together)):
            coarsest = self.sweeper(discrete.problems[-1], self.schemes[-1], team, True, stack)
            assert isinstance(coarsest, SlicedSweeper)
            taker = TurnTaker(coarsest)
            row: list[Levels] = [
                MemberLevels(
                    self.sweepers(batched.problems, team, stack), batched.transfers, single, taker
                )
                for _ in range(math.ceil(batch / together))
            ]
        else:
            row = [single, *(another() for _ in range(batch - 1))]
        serial = SdcIntegrator(single, ranks, self.stopping, tolerance)
        stopping, convergence = self._block_stopping, self._convergence
        return PfasstIntegrator(serial, row, another, ranks, stopping, convergence, tolerance)


def refuse_without_sweeps(method: Method, layout: Layout, pint: Pint) -> None:
    """Refuse [pint] and a batch for a one-step integrator, which PFASST cannot iterate."""
    keys = ("tolerance", "max_iterations", "iterations", "interpolate")
    given = {f"pint.{key}": getattr(pint, key) is not None for key in keys}
    for key, is_given in {**given, "parallel.batch": layout.batch > 1}.items():
        if is_given:
            raise MethodError(
                f'{key} is for pint.method = "pfasst" here, which needs sweeps, and '
                f"method.integrator = {method.integrator!r} makes none. Use the sdc integrator, "
                'or set pint.method to "parareal" or "mgrit".'
            )


def _check_rates(levels: Levels) -> None:
    links = zip(levels.sweepers, levels.sweepers[1:], levels.transfers, strict=False)
    if not (levels.has_coarse and all(differ_only_in_modes(*link) for link in links)):
        raise MethodError(
            'pint.interpolate = "rates" needs method.coarsen and levels that differ only in their '
            "modes: typed equations without a Chebyshev axis, the imex sweeper and no "
            "method.coarse_nodes. Leave it out."
        )


def _check(method: Method, time: Time, layout: Layout, pint: Pint) -> None:
    if method.sweeps:
        where = f"on {layout.time} time ranks" * (layout.time > 1)
        where = where or f"with parallel.batch = {layout.batch}" * (layout.batch > 1)
        why = (
            f"{where}: later steps would stop on start values that are not final, and be "
            "silently inaccurate"
            if where
            else "with the keys of [pint], under which PFASST iterates"
        )
        raise MethodError(
            f"method.sweeps = {method.sweeps} cannot be used {why}. Set method.residual instead, "
            "and pint.iterations for a fixed number that warns if it is too small."
        )
    if pint.iterations == 0 and method.predictor != "coarse":
        raise MethodError(
            "pint.iterations = 0 leaves only the coarse prediction, and there is none. Set "
            'method.coarsen and leave method.predictor at "coarse", or make more iterations.'
        )
    if pint.iterations == 0 and time.tolerance:
        raise MethodError(
            "pint.iterations = 0 cannot be used with time.tolerance: a prediction has no "
            "residual by which to judge a step. Make more iterations, or use fixed steps."
        )
