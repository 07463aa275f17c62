"""ParaDiag's iteration on the collocation equations of a block.

Each iteration adds P⁻¹ r to the values, for the residual r of all steps and the α-circulant
preconditioner P, which holds only the linear part. So the round-off that α magnifies is a share of
the update, and fades with it.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from sweepers.collocation import Rule
from sweepers.kernels.backend import Array
from sweepers.paradiag.circulant import TriangularForms, points_and_weights, triangular_forms
from sweepers.paradiag.exchange import StepExchange
from sweepers.problems import Equations


class ParaDiag(ABC):
    """One time rank's steps of a block. `values[m]` holds all their states at the point m.

    A subclass finds the residual and solves at each frequency. `problem` is that of one step.
    """

    _solves_in_a_step = _solves_at_a_frequency = 0

    def __init__(self, problem: Equations, rule: Rule, exchange: StepExchange) -> None:
        self.backend, self.rule, self._exchange = problem.backend, rule, exchange
        self._points, self._Q = points_and_weights(rule)
        self._nodes = slice(rule.nodes.start, rule.nodes.stop)
        self._fields, self._unknowns = fields, unknowns = problem.shape
        xp, count = self.backend.xp, len(self._points)
        self.values = xp.zeros((count, fields, exchange.batch * unknowns), problem.dtype)
        self._update = xp.zeros_like(self.values[1:])
        """It holds the residual first."""
        shape = (count - 1, fields, exchange.room * unknowns)
        self._spectrum = xp.zeros(shape, exchange.complex_dtype)
        self._circulant, self._dt = (0, math.nan), math.nan
        self.evaluations = self.solves = 0

    @property
    def own_steps(self) -> range:
        """This rank's steps, numbered in the block."""
        return self._exchange.own_steps

    def by_step(self, stack: Array) -> Array:
        """A view with the steps, or the frequencies, as the last axis but one."""
        return stack.reshape(*stack.shape[:-1], -1, self._unknowns)

    def begin(self, start: Array, times: np.ndarray, dt: float, alpha: float) -> None:
        """Copy `start` to all points of a block whose steps begin at these times."""
        exchange, steps = self._exchange, len(times)
        if is_new := (steps, alpha) != self._circulant:
            exchange.set(steps, alpha)
            own = exchange.own_frequencies
            self._forms = triangular_forms(self._Q, alpha, steps, own, exchange.room)
            self._spectrum.fill(0)
        is_new |= dt != self._dt
        self._circulant, self._dt = (steps, alpha), dt
        if is_new:
            self._prepare(self._forms)
        self.by_step(self.values)[...] = start[:, None]
        # Room that the block leaves empty repeats its last step's times, at which all is defined.
        first = self.own_steps.start
        self._begin(times[np.minimum(np.arange(first, first + exchange.batch), steps - 1)])

    def iterate(self) -> np.ndarray:
        """Improve the values once. Collective over all ranks.

        Gives the largest moduli of the update and of the values on this rank's unknowns, shaped
        (2, own steps, members, fields). They hold a NaN or an infinity if the values do.
        """
        exchange, own = self._exchange, len(self.own_steps)
        update, spectrum = (
            self.by_step(stack.reshape(-1, stack.shape[-1]))
            for stack in (self._update, self._spectrum)
        )
        self._find_residual()
        exchange.forward(update, spectrum)
        self._solve()
        exchange.inverse(spectrum, update)
        if own < exchange.batch:
            update[:, own:] = 0
        sizes = self._add_update()
        exchange.pass_ends(self.by_step(self.values[-1]), self.by_step(self.values[0]))
        self.evaluations += own * len(self.rule.nodes)
        self.solves += own * self._solves_in_a_step
        self.solves += len(exchange.own_frequencies) * self._solves_at_a_frequency
        return sizes[:, :own]

    @abstractmethod
    def _prepare(self, forms: TriangularForms) -> None:
        """Renew what depends on the forms or on dt."""

    @abstractmethod
    def _begin(self, times: np.ndarray) -> None:
        """Note the time at which each step of the batch begins."""

    @abstractmethod
    def _find_residual(self) -> None:
        """Put M (u_0 - u_m) + dt Σ_j Q_mj f_j in the update's place."""

    @abstractmethod
    def _solve(self) -> None:
        """Replace the spectrum of the residual by that of the update."""

    @abstractmethod
    def _add_update(self) -> np.ndarray:
        """Add it to the values, and give the sizes that `iterate` does, for the whole batch."""
