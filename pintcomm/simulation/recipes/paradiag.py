"""Building ParaDiag, and refusing what it cannot do."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pintcomm.comm.agreement import together
from pintcomm.controller.convergence import Convergence
from pintcomm.controller.paradiag import ParaDiagIntegrator
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.errors import MethodError
from pintcomm.problems.guard import GuardedProblem
from pintcomm.problems.shifts import complex_shifts
from pintcomm.settings import Method, Pint, Time
from pintcomm.simulation.models import Discretisation
from pintcomm.simulation.recipes.sdc import SdcRecipe
from sweepers.paradiag.circulant import default_alpha
from sweepers.paradiag.exchange import StepExchange
from sweepers.paradiag.general import GeneralParaDiag
from sweepers.paradiag.iteration import ParaDiag
from sweepers.paradiag.listed import ListedParaDiag
from sweepers.paradiag.spectral import SpectralParaDiag
from sweepers.walled.problem import WalledProblem

_NAME = 'pint.method = "paradiag"'


class ParaDiagRecipe:
    """Meets `Recipe`. `method` has its defaults filled in, and `epsilon` is its precision's."""

    def __init__(
        self, method: Method, time: Time, layout: Layout, pint: Pint, epsilon: float
    ) -> None:
        check_paradiag(method, layout, pint, epsilon)
        self.method, self._time, self._alpha, self._epsilon = method, time, pint.alpha, epsilon
        self._serial = serial = SdcRecipe(method, time, Layout(1, 1, layout.space), epsilon)
        self.schemes, self.factors_in_use = serial.schemes, serial.factors_in_use
        self.solve_tolerance = serial.solve_tolerance
        self._convergence = convergence = Convergence.of(pint, epsilon, max_iterations=100)
        if pint.tolerance is None and pint.iterations is None:
            as_tight_as_sdc = max(serial.stopping.residual, 100 * epsilon)
            self._convergence = replace(
                convergence, tolerance=min(convergence.tolerance, as_tight_as_sdc)
            )

    def _alpha_for(self, steps: int) -> float:
        # A fixed number of iterations aims at no tolerance, and so at round-off.
        aim = self._convergence.tolerance * (self._convergence.iterations is None)
        return self._alpha or default_alpha(aim, self._epsilon, steps)

    def build(self, discrete: Discretisation, ranks: Ranks, stack: ExitStack) -> ParaDiagIntegrator:
        problem = discrete.problems[0]
        sweeper = self._serial.sweeper(problem, self.schemes[0], ranks.team, False, stack)
        block = self._block(discrete, ranks, stack)
        settings = (self._convergence, self._alpha_for, self._time.tolerance)
        return ParaDiagIntegrator(block, sweeper, problem, ranks, *settings)

    def _block(self, discrete: Discretisation, ranks: Ranks, stack: ExitStack) -> ParaDiag:
        problem, rule = discrete.problems[0], self.schemes[0].rule
        batch = ranks.layout.batch
        exchange = StepExchange(problem.backend, ranks.time, batch, problem.dtype)
        if isinstance(problem, GuardedProblem):
            shifts = together(ranks.world, lambda: complex_shifts(problem.flat, problem.guard))
            return GeneralParaDiag(problem, shifts, rule, exchange)
        at_once = discrete.batched(batch)
        batched: Any = at_once.problems[0] if at_once else problem
        block: ListedParaDiag
        if isinstance(problem, WalledProblem):
            # Its linear algebra takes a while to import.
            from sweepers.paradiag.walled import WalledParaDiag

            block = WalledParaDiag(problem, batched, rule, exchange)
        else:
            block = SpectralParaDiag(problem, batched, rule, exchange)
        stack.callback(block.release)
        return block


def check_paradiag(method: Method, layout: Layout, pint: Pint, epsilon: float) -> None:
    """Refuse by name the settings that ParaDiag cannot use."""
    if not method.kind.iterates or method.kind.is_exponential:
        fix = 'method.sweeper to "imex"' if method.kind.iterates else 'method.integrator to "sdc"'
        raise MethodError(
            f"{_NAME} solves the collocation problem, which {method.title} does not. Set {fix}."
        )
    if method.sweeps:
        raise MethodError(
            f"method.sweeps = {method.sweeps} has no meaning for {_NAME}, which makes no sweeps. "
            "Leave it out, or set pint.iterations in its place."
        )
    if layout.nodes > 1:
        raise MethodError(
            f"{_NAME} cannot use parallel.nodes = {layout.nodes}. Put those ranks in parallel.time."
        )
    if pint.iterations == 0:
        raise MethodError(
            f"pint.iterations must be at least 1 for {_NAME}, which predicts nothing."
        )
    if pint.alpha and pint.alpha < 8 * epsilon:
        raise MethodError(
            f"pint.alpha = {pint.alpha:g} would magnify the round-off of {method.precision} "
            f"precision beyond the solution. It must be at least {8 * epsilon:.1g}, and does best "
            f"near {default_alpha(0, epsilon, layout.width):.1g}."
        )
