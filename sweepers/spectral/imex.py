"""The IMEX sweep: L implicit, N explicit.

    u_m - dt Σ_j (QI_mj L u_j + QE_mj N_j)  =  u_0 + dt Σ_j ((Q - QI)_mj L u_j + (Q - QE)_mj N_j)

with new values on the left and old ones on the right (Minion 2003).
"""

from collections.abc import Iterable, Mapping

import numpy as np

from sweepers.kernels.backend import Array, Work
from sweepers.kernels.tracing import Operand
from sweepers.modes.mode import Blocks, Mode, Vector
from sweepers.preconditioners import Scheme
from sweepers.problems import Clock, Problem, shares_modes
from sweepers.reuse import built_once
from sweepers.spectral.fused import FusedSweeper
from sweepers.team import Team


def _step(
    mode: Mode,
    points: Iterable[int],
    implicit: np.ndarray,
    u: Blocks | Mapping[int, Vector],
    explicit: np.ndarray,
) -> Vector:
    """dt Σ_j (implicit_j L u_j + explicit_j N_j)."""
    zero = 0 * mode.u[0]
    linear = sum((implicit[j] * u[j] for j in points), zero)
    return (mode.L @ linear + sum(explicit[j] * mode.N[j] for j in points)) * mode.dt


class _ImexFormulas:
    has_solves = True

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._rule = scheme, scheme.rule

    def integral(self, mode: Mode, m: int) -> Vector:
        row = self._rule.Q[m] if m in self._rule.unknowns else self._rule.weights
        return mode.u[0] + _step(mode, self._rule.nodes, row, mode.u, row)

    def known(self, mode: Mode, m: int, stage: int) -> Vector:
        Q, QI, QE = self._rule.Q, self._scheme.implicit[stage], self._scheme.explicit
        return mode.u[0] + _step(mode, self._rule.nodes, (Q - QI)[m], mode.u, (Q - QE)[m])

    def solve(
        self, mode: Mode, m: int, stage: int, known: Vector, new: Mapping[int, Vector]
    ) -> Vector:
        QI, QE = self._scheme.implicit[stage], self._scheme.explicit
        rhs = known + _step(mode, range(1, m), QI[m], new, QE[m])
        return mode.L.solve_shifted(mode.dt * QI[m, m], rhs)


class ImexSweeper(FusedSweeper):
    """Sweeps with a small solve at each mode, for any L."""

    def __init__(
        self, problem: Problem, scheme: Scheme, team: Team, is_coarse: bool = False
    ) -> None:
        super().__init__(problem, scheme, team, _ImexFormulas(scheme), is_coarse)
        if shares_modes(problem) and self.rule.ends_on_node and not self.rule.starts_on_node:
            # On these nodes nothing reads the explicit terms once a step has been judged.
            problem.borrow(self.rates)  # type: ignore[attr-defined]

    def value_at(self, theta: float) -> Array:
        return self._combine(1.0, *self.rule.dense_weights(theta))

    def match_rates(self, rates: Array, correction: Array | None) -> None:
        """`match_defect` for a level above with the same nodes and L, whose defect it spares.

        The two defects then differ only by that level's explicit terms at the nodes, and by any
        `correction` that it has itself.
        """
        work, given = self._matching()
        given[...] = rates
        self.evaluate()
        work()
        if correction is not None:
            self.correction[...] += correction

    @built_once
    def _matching(self) -> tuple[Work, Array]:
        nodes = self.rule.nodes

        def formula(mode: Mode, given: Operand, out: Operand) -> None:
            above = self._arrays.blocks(given)
            missing = {j: above[j - nodes[0]] - mode.N[j] for j in nodes}
            for m in self.rule.unknowns:
                integral = sum((self.rule.Q[m, j] * missing[j] for j in nodes), 0 * mode.u[0])
                self._arrays.blocks(out)[m] = integral * mode.dt

        given = self.backend.xp.zeros_like(self.rates[nodes[0] :])
        return self.backend.compile([self._arrays.map(formula, given, self.correction)]), given

    def _estimate(self) -> Array:
        return self._combine(0.0, *self.rule.error_weights)

    def _combine(self, total: float, weights: np.ndarray, slope_weight: float) -> Array:
        """Σ_j weights_j u_j + slope_weight dt f_0, where the weights add up to `total`."""
        if self.rule.starts_on_node:
            self.evaluate()
        work, numbers = self._combination()
        numbers.set([total, *weights[1:], slope_weight])
        work()
        return self._arrays.spare[0]

    @built_once
    def _combination(self) -> tuple[Work, Clock]:
        def formula(mode: Mode, numbers: Operand, out: Operand) -> None:
            # Differences from the start, so that a field's size adds no round-off.
            changes = sum((mode.u[j] - mode.u[0]) * numbers[j, 0] for j in self.rule.unknowns)
            value = mode.u[0] * numbers[0, 0] + changes
            if self.rule.starts_on_node:
                slope = mode.L @ mode.u[0] + mode.N[0]
                value += slope * (mode.dt * numbers[len(self.rule.points), 0])
            self._arrays.blocks(out)[0] = value

        weights = Clock(self.problem, len(self.rule.points) + 1, is_shared=True)
        combination = self._arrays.map(formula, weights.numbers, self._arrays.spare)
        return self.backend.compile([combination]), weights
