"""Building SDC: its schemes, when its sweeps stop, and the pairings that have no meaning."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeGuard

import numpy as np

from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.controller.sdc.integrator import SdcIntegrator
from pintcomm.controller.sdc.levels import Levels
from pintcomm.controller.sdc.lookahead import Lookahead
from pintcomm.controller.sdc.stopping import Stopping
from pintcomm.errors import MethodError
from pintcomm.language.suggest import nearest
from pintcomm.settings import Method, Time
from pintcomm.settings.methods import MethodKind
from pintcomm.settings.preconditioners import Preconditioner, as_subject
from pintcomm.simulation.models import Discretisation
from sweepers import preconditioners
from sweepers.collocation import Rule, make_rule
from sweepers.general import GeneralSweeper
from sweepers.listed import ListedSweeper
from sweepers.preconditioners import Scheme, UnusablePreconditioner
from sweepers.problems import Problem
from sweepers.spectral.exponential import ExponentialSweeper
from sweepers.spectral.fused import FusedSweeper
from sweepers.spectral.imex import ImexSweeper
from sweepers.sweeper import Sweeper
from sweepers.team import Team
from sweepers.walled.problem import WalledProblem
from sweepers.walled.sweeper import WalledSweeper

_FEWEST_QUEUED_STEPS = 100
_MOST_QUEUED_VALUES = 1 << 18


class SdcRecipe:
    """Meets `Recipe`. `method` has its defaults filled in, and `epsilon` is its precision's."""

    def __init__(self, method: Method, time: Time, layout: Layout, epsilon: float) -> None:
        self.method, self._time = method, time
        self.stopping = _stopping(method, time, epsilon)
        self.schemes: Sequence[Scheme] = make_schemes(method, layout)
        self.solve_tolerance = max(self.stopping.residual / 100, 100 * epsilon)
        self.factors_in_use: Sequence[int] = [
            len(scheme.implicit) * len(scheme.rule.unknowns) for scheme in self.schemes
        ]

    def build(self, discrete: Discretisation, ranks: Ranks, stack: ExitStack) -> SdcIntegrator:
        levels = Levels(self.sweepers(discrete.problems, ranks.team, stack), discrete.transfers)
        finest, lookahead = levels.finest, None
        may_look_ahead = not (self.method.sweeps or self._time.tolerance or levels.has_coarse)
        if (
            may_look_ahead
            and isinstance(finest, FusedSweeper)
            and _gains_by_lookahead(finest, ranks, self._time)
        ):
            lookahead = Lookahead(finest.queue(), self.stopping)
        return SdcIntegrator(levels, ranks, self.stopping, self._time.tolerance, lookahead)

    def sweepers(
        self, problems: Sequence[Problem | WalledProblem], team: Team, stack: ExitStack
    ) -> list[Sweeper]:
        """Make one for each level, finest first."""
        levels = enumerate(zip(problems, self.schemes, strict=True))
        return [self.sweeper(*level, team, number > 0, stack) for number, level in levels]

    def sweeper(
        self,
        problem: Problem | WalledProblem,
        scheme: Scheme,
        team: Team,
        is_coarse: bool,
        stack: ExitStack,
    ) -> Sweeper:
        """Make the kind that suits the problem. Closing `stack` frees its compiled work."""
        sweeper = self._sweeper(problem, scheme, team, is_coarse)
        if isinstance(sweeper, ListedSweeper):
            stack.callback(sweeper.release)
        return sweeper

    def _sweeper(
        self, problem: Problem | WalledProblem, scheme: Scheme, team: Team, is_coarse: bool
    ) -> Sweeper:
        if isinstance(problem, WalledProblem):
            return WalledSweeper(problem, scheme, team, is_coarse)
        if problem.symbol is None:
            return GeneralSweeper(problem, scheme, team, is_coarse, bool(self.method.sweeps))
        fused = ExponentialSweeper if self.method.kind.is_exponential else ImexSweeper
        return fused(problem, scheme, team, is_coarse)


def _gains_by_lookahead(sweeper: Sweeper, ranks: Ranks, time: Time) -> bool:
    """Whether waits would take much of the time, in a run that is long enough to repay set-up."""
    is_long = time.cfl or time.end - time.start >= _FEWEST_QUEUED_STEPS * (time.dt or 0)
    is_small = sweeper.values[0].size <= _MOST_QUEUED_VALUES
    return bool(sweeper.backend.on_gpu and ranks.everyone.Get_size() == 1 and is_small and is_long)


def _stopping(method: Method, time: Time, epsilon: float) -> Stopping:
    if method.predictor == "coarse" and not method.coarsen:
        raise MethodError('method.predictor = "coarse" needs a coarse level: set method.coarsen.')
    residual = method.residual or 0.0
    if time.tolerance:
        # The estimate has about half the scheme's order, so a step's true error is nearer the
        # tolerance's square. Sweeps that stopped short of that would set the error themselves.
        needed = min(time.tolerance / 10, max(time.tolerance**2, 100 * epsilon))
        residual = 0.0 if method.sweeps else min(method.residual or needed, needed)
    predicts = method.predictor == "coarse"
    return Stopping(method.sweeps, residual, method.max_sweeps, predicts, method.record_residuals)


def make_schemes(method: Method, layout: Layout) -> list[Scheme]:
    """Make a scheme for each level, finest first. `method` has its defaults filled in."""
    if layout.nodes > method.nodes:
        raise MethodError(
            f"parallel.nodes = {layout.nodes} is more ranks than method.nodes = {method.nodes}."
        )
    if not method.kind.has_solves and method.implicit not in (None, "LU"):
        raise MethodError(
            f"{as_subject('implicit', method.implicit)} has no meaning for the {method.sweeper} "
            "sweeper, which makes no implicit solves."
        )
    coarse_nodes = method.coarse_nodes or (method.nodes,) * len(method.coarsen)
    rules = [
        make_rule(nodes, method.quadrature, method.node_type)
        for nodes in (method.nodes, *coarse_nodes)
    ]
    implicit = method.implicit if method.kind.has_solves else "PIC"
    names = {"implicit": implicit or "LU", "explicit": method.explicit}
    for key, name in names.items():
        objection = functools.partial(_objection, key, method.kind, rules, layout)
        if reason := objection(name):
            fitting = [other for other in preconditioners.NAMES if not objection(other)]
            hint = f" Choose from: {', '.join(fitting)}."
            hint = nearest(name, fitting) if _is_unknown(name) else hint
            raise MethodError(f"{as_subject(key, name)} {reason}.{hint}")
    return [
        Scheme(
            rule,
            preconditioners.implicit_matrices(rule, names["implicit"]),
            preconditioners.explicit_matrix(rule, names["explicit"]),
        )
        for rule in rules
    ]


def _is_unknown(name: Preconditioner) -> TypeGuard[str]:
    return isinstance(name, str) and name not in preconditioners.NAMES


def _objection(
    key: str, kind: MethodKind, rules: list[Rule], layout: Layout, name: Preconditioner
) -> str | None:
    """Say why the preconditioner cannot serve as the "implicit" or "explicit" one, if it cannot."""
    if _is_unknown(name):
        return "is not a preconditioner"
    if key == "explicit" and kind.is_exponential and name not in ("PIC", "PICARD", "EE", "FE"):
        return "has no exponential form"
    for rule in rules:
        try:
            if key == "implicit":
                matrices = preconditioners.implicit_matrices(rule, name)
            else:
                matrices = (preconditioners.explicit_matrix(rule, name),)
        except UnusablePreconditioner as reason:
            return str(reason)
        if layout.nodes > 1 and key == "explicit" and np.tril(matrices, -1).any():
            return (
                "makes each node wait for the one before, so it cannot run on parallel.nodes = "
                f"{layout.nodes}, whose ranks evaluate the explicit terms of all nodes at once"
            )
    return None
