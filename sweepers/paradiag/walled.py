"""ParaDiag between walls, where L is never applied and the walls hold at every node.

A real solve turns the residual r into d = (1 - dt L)⁻¹ r, which also brings the values to their
walls and constraints. The update is d + e, where e has zero wall values and no sources, and

    (G - dt Q L) e = (1 - G) d + dt (Q - 1) L d

Each term with L enters a solve through its offset.
"""

import math

import numpy as np

from sweepers.banded.members import BandedMembers, MemberFactors
from sweepers.banded.system import LinearSystem, UnsolvableError
from sweepers.collocation import Rule
from sweepers.kernels.backend import Array, Work
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand
from sweepers.paradiag.circulant import TriangularForms
from sweepers.paradiag.exchange import StepExchange
from sweepers.paradiag.listed import ListedParaDiag
from sweepers.problems import slices_of
from sweepers.walled.problem import WalledProblem
from sweepers.walled.sums import weighted


class WalledParaDiag(ListedParaDiag):
    """`batched` holds all steps of the batch, or else is `problem` and takes them one by one."""

    def __init__(
        self, problem: WalledProblem, batched: WalledProblem, rule: Rule, exchange: StepExchange
    ) -> None:
        super().__init__(problem, batched, rule, exchange)
        xp, nodes = self.backend.xp, len(self._update)
        self._linears, self._slices = problem.linears, slices_of(batched)
        self._factors = batched.factors()
        self._solves_at_a_frequency = self._solves_in_a_step = nodes
        self._evolving = sum(problem.is_differential)
        self._given, self._solved = xp.zeros_like(self._rates), xp.zeros_like(self._rates[1:])
        walls, renewal = batched.wall_values(self._clock.numbers[1:])
        solves = batched.solve([self._factors] * nodes, self._rates[1:], self._solved, walls[1:])
        evaluation = self._evaluation(batched, self._given)
        ops = [*renewal, *evaluation, self._sides(batched), *solves]
        self._residual_work = self.backend.compile(ops)
        self._planned: TriangularForms | None = None
        self._shifted: list[tuple[MemberFactors, Work]] = []
        """For each node, the factors of its solves at this rank's frequencies, and those solves."""

    def _sides(self, batched: WalledProblem) -> Map:
        """The map that leaves each node's right side in its rates, and its offset."""
        of_values, of_rates = self._Q - np.eye(len(self._Q)), self._Q * batched.has_explicit

        def formula(offset: Operand, u: Operand, N: Operand, dt: Operand) -> None:
            for row, evolves in enumerate(batched.is_differential):
                for m in self.rule.unknowns:
                    offset[m - 1, row] = weighted(of_values[m], u, row)
                    if evolves:
                        N[m, row] = u[0, row] + weighted(of_rates[m], N, row) * dt[0, 0]
                    elif not batched.has_sources:
                        N[m, row] = 0

        return Map(formula, self._solved, self._given, self._rates, self._clock.dt)

    def _begin(self, times: np.ndarray) -> None:
        self._times = times

    def _find_residual(self) -> None:
        values, update = self.by_step(self.values), self.by_step(self._update)
        for first in range(0, len(self.own_steps), self._slices):
            steps = slice(first, first + self._slices)
            self._clock.set_step(self._times[steps], self._dt, self._points)
            self.by_step(self._given)[...] = values[:, :, steps]
            self._residual_work()
            self._solved -= self._given[1:]
            update[:, :, steps] = self.by_step(self._solved)

    def _prepare(self, forms: TriangularForms) -> None:
        self._factors.set(self._dt)
        if forms is not self._planned:
            self._planned, self._shifted = forms, []
            if count := len(self._exchange.own_frequencies):
                self._plan(TriangularForms(*(matrices[:count] for matrices in forms)))
        for factors, _ in self._shifted:
            factors.set(self._dt)

    def _plan(self, forms: TriangularForms) -> None:
        """Make a system for each node, whose modes are those of all this rank's frequencies."""
        backend, dtype, count = self.backend, self._spectrum.dtype, len(forms.upper)
        shape = (2, 1, self._fields, count * self._unknowns)
        self._rhs, self._value = backend.xp.zeros(shape, dtype)
        shifts = forms.upper.diagonal(axis1=1, axis2=2)
        try:
            systems = [BandedMembers(self._members(own), 1, backend, dtype) for own in shifts.T]
        except UnsolvableError:  # The other ranks wait for this one, so it gives them NaN.
            return
        for system in systems:
            ops = system.solve([factors := system.factors()], self._rhs, self._value, None)
            self._shifted.append((factors, backend.compile(ops)))
        adjoint, above = forms.basis.conj().swapaxes(1, 2), forms.upper / shifts[..., None]
        matrices = (adjoint, forms.into - adjoint, np.triu(above, 1), forms.basis)
        offsets = adjoint - forms.into / shifts[..., None]
        # Shaped to weigh states of (fields, members, coefficients, frequencies, modes).
        self._adjoint, self._of_rhs, self._above, self._basis, self._of_offset = (
            backend.xp.asarray(np.moveaxis(x, 0, -1)[..., None], dtype)
            for x in (*matrices, offsets)
        )

    def _members(self, shifts: np.ndarray) -> list[LinearSystem]:
        shifted = {linear: linear.shifted(shifts) for linear in set(self._linears)}
        return [shifted[linear] for linear in self._linears]

    def _solve(self) -> None:
        if not self._shifted:
            self._spectrum.fill(math.nan)
            return
        count, length = len(self._exchange.own_frequencies), self._linears[0].length
        own = self.by_step(self._spectrum)[:, :, :count]
        d = own.reshape(*own.shape[:3], len(self._linears), length, -1).transpose(0, 1, 3, 4, 2, 5)
        rhs, value = (x.reshape(d.shape[1:]) for x in (self._rhs, self._value))
        solved: dict[int, Array] = {}

        def mixed(weights: Array, states: Array, numbers: range) -> Array:
            return sum(weights[j] * states[j] for j in numbers)

        nodes = range(len(d))
        for m in reversed(nodes):
            rhs[: self._evolving] = mixed(self._of_rhs[m], d[:, : self._evolving], nodes)
            value[...] = mixed(self._of_offset[m], d, nodes)
            value += mixed(self._above[m], solved, nodes[m + 1 :])
            self._shifted[m][1]()
            solved[m] = value + mixed(self._adjoint[m], d, nodes)
        for m in nodes:
            update = mixed(self._basis[m], solved, nodes)
            own[m] = update.transpose(0, 3, 1, 2, 4).reshape(own.shape[1:])

    def release(self) -> None:
        super().release()
        self._shifted = []
