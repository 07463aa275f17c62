"""The exponential sweep, for a diagonal L: exact in L, with the collocation polynomial of N.

    u_m - Σ_j D_mj N_j  =  exp(c_m dt L) u_0 + Σ_j (W_mj - D_mj) N_j

with new values on the left and old ones on the right (Buvoli 2020). W are the weights of `phi`.
D is zero for Picard's preconditioner, and exponential Euler from node to node for EE.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from sweepers.collocation import leading_weights
from sweepers.kernels.backend import Array
from sweepers.modes.mode import Mode, Vector
from sweepers.modes.symbol import ModeTable, Symbol
from sweepers.preconditioners import Scheme
from sweepers.problems import Problem
from sweepers.spectral.fused import FusedSweeper
from sweepers.spectral.phi import exponential_weights
from sweepers.team import Team


class _ExponentialFormulas:
    has_solves = False

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._rule = scheme, (rule := scheme.rule)
        self.targets = dict(enumerate([*rule.points, *([] if rule.ends_on_node else [1.0])]))
        del self.targets[0]
        names = [
            *(("E", m, 0) for m in self.targets),
            *(("W", m, j) for m in self.targets for j in rule.nodes),
            *(("D", m, j) for m in rule.unknowns for j in self.earlier(m)),
        ]
        self.block = {name: block for block, name in enumerate(names)}
        """Where each coefficient lies in the table."""

    def earlier(self, m: int) -> range:
        """The points whose new explicit terms the point m waits for."""
        return range(1, 1 if self._scheme.is_picard else m)

    def _weighted(self, mode: Mode, name: str, m: int, points: range) -> Vector:
        return sum((mode.table[self.block[name, m, j]] * mode.N[j] for j in points), 0 * mode.u[0])

    def integral(self, mode: Mode, m: int) -> Vector:
        propagated = mode.table[self.block["E", m, 0]] * mode.u[0]
        return propagated + self._weighted(mode, "W", m, self._rule.nodes)

    def known(self, mode: Mode, m: int, stage: int) -> Vector:
        return self.integral(mode, m) - self._weighted(mode, "D", m, self.earlier(m))

    def solve(
        self, mode: Mode, m: int, stage: int, known: Vector, new: Mapping[int, Vector]
    ) -> Vector:
        return known + self._weighted(mode, "D", m, self.earlier(m))


class ExponentialSweeper(FusedSweeper):
    """Sweeps with a table of weights for each mode, for a diagonal L."""

    def __init__(
        self, problem: Problem, scheme: Scheme, team: Team, is_coarse: bool = False
    ) -> None:
        formulas, xp = _ExponentialFormulas(scheme), problem.backend.xp
        super().__init__(problem, scheme, team, formulas, is_coarse)
        self._targets, self._block = formulas.targets, formulas.block
        self._earlier = formulas.earlier
        symbol = self._arrays.symbol
        self._arrays.table = self._table = ModeTable(
            symbol, self.backend, len(self._block), problem.dtype
        )
        self._eigenvalues, indices = _distinct_eigenvalues(symbol)
        self._indices = [xp.asarray(index) for index in indices]

    def _step_size_changed(self) -> None:
        points = self.rule.points
        for m, c in self._targets.items():
            self._tabulate(("E", m, 0), self._propagator(c))
            for j, weight in zip(self.rule.nodes, self._weights(c), strict=True):
                self._tabulate(("W", m, j), weight)
        for m in self.rule.unknowns:
            for j in self._earlier(m):
                [euler] = self._weights(points[j + 1] - points[j], nodes=np.zeros(1))
                self._tabulate(("D", m, j), self._propagator(points[m] - points[j + 1]) * euler)

    def _tabulate(self, name: tuple[str, int, int], by_eigenvalue: Array) -> None:
        for stack, row in zip(self._table.stacks, self._on_modes(by_eigenvalue), strict=True):
            stack[self._block[name], 0] = row

    def value_at(self, theta: float) -> Array:
        self.evaluate()
        value = self._arrays.spare[0]
        value.fill(0)
        weights = [self._propagator(theta), *self._weights(theta)]
        states = [self.values[0], *self.rates[self.rule.nodes.start :]]
        for weight, state in zip(weights, states, strict=True):
            for group, row in zip(self._table.groups, self._on_modes(weight), strict=True):
                for field in group:
                    by_member = value[field].reshape(-1, len(row))
                    by_member += row * state[field].reshape(by_member.shape)
        return value

    def _estimate(self) -> Array:
        """How the end changes when the last node's N is extrapolated from the other nodes'."""
        self.evaluate()
        nodes, estimate = self.rule.nodes, self._arrays.spare[0]
        leading = leading_weights(self.rule.points[nodes.start :])
        estimate[...] = self.backend.mix(leading[None] / leading[-1], self.rates[nodes.start :])[0]
        for group, stack in zip(self._table.groups, self._table.stacks, strict=True):
            for field in group:
                by_member = estimate[field].reshape(-1, stack.shape[2])
                by_member *= stack[self._block["W", max(self._targets), nodes[-1]], 0]
        return estimate

    def _propagator(self, c: float) -> Array:
        xp = self.backend.xp
        return xp.exp(xp.asarray(float(c) * self.dt * self._eigenvalues))

    def _weights(self, c: float, nodes: np.ndarray | None = None) -> Array:
        nodes = self.rule.points[self.rule.nodes.start :] if nodes is None else nodes
        z = self.dt * self._eigenvalues
        return self.dt * exponential_weights(self.backend.xp, z, nodes, float(c))

    def _on_modes(self, by_eigenvalue: Array) -> Iterator[Array]:
        """A row for each of the table's stacks."""
        for stack, index in zip(self._table.stacks, self._indices, strict=True):
            numbers = by_eigenvalue if stack.dtype.kind == "c" else by_eigenvalue.real
            yield numbers.astype(stack.dtype, copy=False)[index]


def _distinct_eigenvalues(symbol: Symbol) -> tuple[np.ndarray, list[np.ndarray]]:
    """L's values by rising modulus, of which symmetry leaves few, and for each group of like
    fields the index of each mode's value."""
    entries = symbol.on_host()
    rows = [entries.get((group[0], group[0]), np.zeros(1)) for group in symbol.like_fields()]
    distinct, index = np.unique(np.concatenate(rows), return_inverse=True)
    order = np.argsort(abs(distinct), kind="stable")
    edges = np.cumsum([len(row) for row in rows[:-1]], dtype=int)
    in_double = distinct[order].astype(np.result_type(distinct.dtype, np.float64))
    return in_double, np.split(np.argsort(order)[index], edges)
