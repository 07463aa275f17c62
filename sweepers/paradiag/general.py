"""ParaDiag for M u' = f(t, u) on plain arrays, one step and one frequency after another."""

from typing import Protocol

import numpy as np

from sweepers.collocation import Rule
from sweepers.functions import Functions
from sweepers.kernels.backend import Array
from sweepers.paradiag.circulant import TriangularForms
from sweepers.paradiag.exchange import StepExchange
from sweepers.paradiag.iteration import ParaDiag
from sweepers.problems import Problem


class ComplexShifts(Protocol):
    """A matrix L that is f's linear part, or stands for it. Arrays are flat and complex."""

    exists: bool
    """False if L is zero."""

    def begin(self, t: float, start: Array) -> None:
        """Take L near the value from which a block starts, unless it is constant."""

    def forget(self) -> None:
        """Drop the factorisations, since other shifts follow."""

    def product(self, x: Array) -> Array: ...

    def solve(self, shift: complex, rhs: Array) -> Array:
        """The x with (M - shift L) x = rhs, or NaN."""


class GeneralParaDiag(ParaDiag):
    """For a problem of one field. It keeps a factorisation for each frequency and point."""

    def __init__(
        self, problem: Problem, shifts: ComplexShifts, rule: Rule, exchange: StepExchange
    ) -> None:
        super().__init__(problem, rule, exchange)
        self._shifts, self._functions = shifts, Functions(problem)
        self._solves_at_a_frequency = len(self._update) * shifts.exists
        self._rates = self.backend.xp.zeros((len(rule.nodes), *problem.shape), problem.dtype)

    def _prepare(self, forms: TriangularForms) -> None:
        self._shifts.forget()
        self._into, self._upper, self._basis = (
            self.backend.xp.asarray(matrices[..., None], self._spectrum.dtype)
            for matrices in forms._replace(upper=self._dt * forms.upper)
        )

    def begin(self, start: Array, times: np.ndarray, dt: float, alpha: float) -> None:
        super().begin(start, times, dt, alpha)
        self._shifts.begin(float(times[0] + dt * self._points[1]), start[0])

    def _begin(self, times: np.ndarray) -> None:
        self._times = times[:, None] + self._dt * self._points

    def _find_residual(self) -> None:
        weights, functions = self._dt * self._Q[1:, self._nodes], self._functions
        for step in range(len(self.own_steps)):
            u = self.by_step(self.values)[:, :, step]
            for rate, j in zip(self._rates, self.rule.nodes, strict=True):
                rate[...] = functions.rate(float(self._times[step, j]), u[j])
            out = self.by_step(self._update)[:, :, step]
            out[...] = self.backend.mix(weights, self._rates)
            for m in range(len(out)):
                out[m] += functions.weighed(u[0] - u[m + 1])

    def _solve(self) -> None:
        shifts, size = self._shifts, len(self._spectrum)
        for slot in range(len(self._exchange.own_frequencies)):
            x = self.by_step(self._spectrum)[:, 0, slot]
            y: Array = sum(self._into[slot, :, j] * x[j] for j in range(size))
            for m in reversed(range(size)):
                y[m] = shifts.solve(complex(self._dt * self._forms.upper[slot, m, m]), y[m])
                if m and shifts.exists:
                    y[:m] += self._upper[slot, :m, m] * shifts.product(y[m])
            x[...] = sum(self._basis[slot, :, j] * y[j] for j in range(size))

    def _add_update(self) -> np.ndarray:
        self.values[1:] += self._update
        self._moduli = self.backend.xp.stack(
            [abs(self.by_step(x)[:, 0]).max(axis=0) for x in (self._update, self.values[1:])]
        )
        return self.backend.to_host(self._moduli.max(axis=2)).astype(float)[:, :, None, None]

    def by_unknown(self) -> Array:
        """Each unknown's largest last update, and its largest value, in this rank's steps."""
        return self._moduli[:, : len(self.own_steps) or 1].max(axis=1)
