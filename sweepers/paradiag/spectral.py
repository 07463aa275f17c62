"""ParaDiag for u' = L u + N, where L is local to each mode.

Each stored mode is a system of its own, so it does not matter that a real field stores only half.
"""

import numpy as np

from sweepers.collocation import Rule
from sweepers.kernels.arrays import per_member
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand
from sweepers.modes.mode import Blocks, Vector
from sweepers.modes.symbol import Symbol
from sweepers.paradiag.circulant import TriangularForms
from sweepers.paradiag.exchange import StepExchange
from sweepers.paradiag.listed import ListedParaDiag
from sweepers.problems import Problem


class SpectralParaDiag(ListedParaDiag):
    """The residual is one pass over the modes, and so are the solves at all frequencies."""

    def __init__(
        self, problem: Problem, batched: Problem, rule: Rule, exchange: StepExchange
    ) -> None:
        super().__init__(problem, batched, rule, exchange)
        size, _, points = self._spectrum.shape
        self._solves_at_a_frequency = size * problem.has_implicit
        self._table = self.backend.xp.zeros((3 * size**2, 1, exchange.room), self._spectrum.dtype)
        residual = [*self._evaluation(batched, self.values), self._residual(batched)]
        self._residual_work = self.backend.compile(residual)
        assert problem.symbol is not None
        symbol = Symbol(self.backend, self._fields, problem.symbol.entries, 1.0, points)
        self._solve_work = self.backend.compile([self._solves(symbol)])

    def _residual(self, batched: Problem) -> Map:
        symbol = batched.symbol
        assert symbol is not None

        def formula(
            out: Operand, values: Operand, rates: Operand, dt: Operand, *L: Operand
        ) -> None:
            r, u, N = (Blocks(stack, self._fields) for stack in (out, values, rates))
            f = {j: symbol.at_mode(L) @ u[j] for j in self.rule.nodes}
            f = {j: f[j] + N[j] for j in f} if batched.has_explicit else f
            for m in range(1, len(self.values)):
                integral = sum((f[j] * float(self._Q[m, j]) for j in f), 0 * u[0])
                r[m - 1] = u[0] - u[m] + integral * dt[0, 0]

        return Map(formula, self._update, self.values, self._rates, self._clock.dt, *symbol.stacks)

    def _solves(self, symbol: Symbol) -> Map:
        size, _, points = self._spectrum.shape
        into, upper, basis = np.arange(3 * size**2).reshape(3, size, size).tolist()

        def formula(spectrum: Operand, table: Operand, *entries: Operand) -> None:
            x, L = Blocks(spectrum, self._fields), symbol.at_mode(entries)

            def mixed(places: list[int], vectors: dict[int, Vector]) -> Vector:
                return sum((vectors[j] * table[places[j], 0] for j in vectors), 0 * x[0])

            residual, solved, rates = {j: x[j] for j in range(size)}, {}, dict[int, Vector]()
            for m in reversed(range(size)):
                rhs = mixed(into[m], residual) + mixed(upper[m], rates)
                solved[m] = L.solve_shifted(table[upper[m][m], 0], rhs)
                rates[m] = L @ solved[m]
            for m in range(size):
                x[m] = mixed(basis[m], solved)

        return Map(formula, self._spectrum, per_member(self._table, points), *symbol.stacks)

    def _prepare(self, forms: TriangularForms) -> None:
        table = np.moveaxis(np.stack(forms._replace(upper=self._dt * forms.upper)), 1, -1)
        table = np.ascontiguousarray(table.reshape(self._table.shape), self._table.dtype)
        self.backend.upload(self._table, table)

    def _begin(self, times: np.ndarray) -> None:
        self._clock.set_step(times, self._dt, self._points)

    def _find_residual(self) -> None:
        self._residual_work()

    def _solve(self) -> None:
        self._solve_work()
