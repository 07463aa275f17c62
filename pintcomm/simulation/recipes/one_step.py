"""Building a Runge-Kutta or exponential integrator, and refusing what it cannot do."""

from collections.abc import Sequence
from contextlib import ExitStack

from pintcomm.controller.one_step import OneStepIntegrator
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.errors import MethodError
from pintcomm.settings import Method, Time
from pintcomm.simulation.models import Discretisation
from sweepers.preconditioners import Scheme
from sweepers.problems import Problem
from sweepers.steppers import make_stepper
from sweepers.steppers.stepper import Stepper
from sweepers.steppers.tableaux import tableau
from sweepers.team import Team
from sweepers.walled.problem import WalledProblem
from sweepers.walled.runge_kutta import WalledRungeKutta


class OneStepRecipe:
    """Meets `Recipe`. `epsilon` is that of the method's precision."""

    schemes: Sequence[Scheme] = ()
    factors_in_use: Sequence[int] = (1,)

    def __init__(self, method: Method, time: Time, layout: Layout, epsilon: float) -> None:
        method.check_steps(time)
        check_layout(method, layout)
        self.method, self._tolerance = method, time.tolerance
        self.solve_tolerance = max(min(1e-12, (time.tolerance or 1) / 1000), 100 * epsilon)

    def build(self, discrete: Discretisation, ranks: Ranks, stack: ExitStack) -> OneStepIntegrator:
        [problem], order = discrete.problems, self.method.kind.order
        assert order is not None
        stepper = self.stepper(problem, ranks.team, stack)
        integrator = OneStepIntegrator(stepper, order, self._tolerance)
        if self._tolerance:  # a source that only a stage without weight meets is as good as unseen
            integrator.points = tableau(self.method.integrator).weighted_points
        return integrator

    def stepper(self, problem: Problem | WalledProblem, team: Team, stack: ExitStack) -> Stepper:
        """Make the kind that suits the problem. Closing `stack` frees its compiled work."""
        name, order = self.method.integrator, self.method.kind.order
        assert order is not None
        stepper = (
            WalledRungeKutta(problem, team, tableau(name), order)
            if isinstance(problem, WalledProblem)
            else make_stepper(name, problem, team)
        )
        stack.callback(stepper.release)
        return stepper


def check_layout(method: Method, layout: Layout) -> None:
    """Refuse any ranks that do not lie across space."""
    for key, count, reason in (
        ("nodes", layout.nodes, "has no nodes to share"),
        ("time", layout.time, "makes its steps one after another"),
    ):
        if count > 1:
            default = " (by default, it takes the ranks that are left)" * (key == "time")
            raise MethodError(
                f"method.integrator = {method.integrator!r} {reason}, so it cannot use "
                f"parallel.{key} = {count}{default}. Put a case's ranks in parallel.space, "
                "or use the sdc integrator"
                + ', or set pint.method to "parareal"' * (key == "time")
                + "."
            )
