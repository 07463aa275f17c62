"""SDC as a method for `scipy.integrate.solve_ivp`: pass `method=pintcomm.ivp.SDC`."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import DenseOutput, OdeSolver

from pintcomm.controller.ranks import Layout
from pintcomm.controller.schedule import step_factor
from pintcomm.errors import InputError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.algebra import SolveFailed
from pintcomm.problems.problem import Problem
from pintcomm.settings import Method
from pintcomm.simulation.scheme import make_schemes
from sweepers.collocation import interpolation_matrix
from sweepers.general import GeneralSweeper
from sweepers.kernels.cpu import CpuBackend
from sweepers.team import Team

__all__ = ["SDC"]

_EPSILON = float(np.finfo(float).eps)
_MOST_SWEEPS = 25
_SWEEP_SHARE = 0.003
"""Of the tolerance. The estimate overstates a step's true error, so the sweeps must go further."""


class SDC(OdeSolver):
    """Fully implicit spectral deferred corrections on Radau-right nodes, for stiff problems too.

    `rtol`, `atol`, `jac`, `first_step` and `max_step` mean what they do for SciPy's `Radau`.
    The order is 2 * `nodes` - 1, and that of the dense output is `nodes` + 1.
    """

    t: float
    y: np.ndarray

    def __init__(
        self,
        fun: Callable[..., Any],
        t0: float,
        y0: Any,
        t_bound: float,
        max_step: float = math.inf,
        rtol: Any = 1e-3,
        atol: Any = 1e-6,
        jac: Any = None,
        vectorized: bool = False,
        first_step: float | None = None,
        nodes: int = 4,
        **extraneous: Any,
    ) -> None:
        if extraneous:
            warnings.warn(f"SDC does not use the options: {', '.join(extraneous)}", stacklevel=3)
        super().__init__(fun, t0, y0, t_bound, vectorized, support_complex=True)
        self._rtol = np.maximum(self._tolerance(rtol, "rtol"), 100 * _EPSILON)
        self._atol = self._tolerance(atol, "atol")
        if not max_step > 0:
            raise InputError("max_step must be positive.")
        if first_step is not None and not 0 < first_step <= abs(t_bound - t0):
            raise InputError("first_step must be positive, and no longer than the whole span.")
        [scheme] = make_schemes(Method("implicit", nodes, implicit="LU"), Layout(1, 1, 1))
        newton_tolerance = max(_SWEEP_SHARE * float(self._rtol.min()) / 10, 10 * _EPSILON)
        problem = Problem(implicit=self.fun, jacobian=jac)
        self._problem = FlatProblem(
            problem, CpuBackend(), self.y, "implicit", newton_tolerance, nodes
        )
        self._sweeper = GeneralSweeper(self._problem, scheme, Team())
        self._max_step = max_step
        self._size = first_step or self._first_size()

    def _tolerance(self, value: Any, name: str) -> np.ndarray:
        tolerance = np.asarray(value, float)
        if tolerance.shape not in ((), (self.n,)) or not (tolerance >= 0).all():
            raise InputError(f"{name} must be a number, or one for each unknown, and not negative.")
        return tolerance

    def _scaled(self, error: np.ndarray, *values: np.ndarray) -> float:
        allowed = self._atol + self._rtol * np.abs(values).max(axis=0)
        return float((abs(error) / np.maximum(allowed, np.finfo(float).tiny)).max(initial=0))

    def _first_size(self) -> float:
        """A step over which y changes by a hundredth of itself (Hairer, Nørsett and Wanner)."""
        with np.errstate(over="ignore"):
            size, rate = (self._scaled(x, self.y) for x in (self.y, self.fun(self.t, self.y)))
        return 0.01 * size / rate if min(size, rate) > 1e-5 and rate < math.inf else 1e-6

    def _step_impl(self) -> tuple[bool, str | None]:
        shortest = 16 * math.ulp(self.t)
        size = min(max(self._size, shortest), self._max_step)
        while size >= shortest:
            end = self.t + self.direction * size
            end = self.t_bound if self.direction * (end - self.t_bound) > 0 else end
            error = self._attempt(float(end - self.t))
            size = abs(end - self.t) * step_factor(error, len(self._sweeper.rule.nodes))
            if error <= 1:
                self.t, self.y, self._size = end, self._sweeper.values[-1].copy(), size
                return True, None
        return False, self.TOO_SMALL_STEP

    def _attempt(self, dt: float) -> float:
        """The step's error over what is allowed, or NaN if it fails."""
        sweeper, problem = self._sweeper, self._problem
        sweeper.values[0] = self.y
        sweeper.begin(self.t, dt)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                for _ in range(_MOST_SWEEPS):
                    sweeper.sweep()
                    ends = (self.y, sweeper.values[-1])
                    change = self._scaled(sweeper.last_update(), *ends)
                    if not change > max(_SWEEP_SHARE, 10 * _EPSILON / self._rtol.min()):
                        return self._scaled(sweeper.estimate(), *ends)
        except SolveFailed:
            pass
        finally:
            assert problem.newton is not None
            self.njev, self.nlu = problem.newton.jacobians, problem.algebra.factorisations
        return math.nan

    def _dense_output_impl(self) -> DenseOutput:
        return _Polynomial(
            self.t_old, self.t, self._sweeper.rule.points, self._sweeper.values.copy()
        )


class _Polynomial(DenseOutput):
    def __init__(self, t_old: float, t: float, points: np.ndarray, values: np.ndarray) -> None:
        super().__init__(t_old, t)
        self._points, self._values = points, values

    def _call_impl(self, t: np.ndarray) -> np.ndarray:
        theta = (np.atleast_1d(t) - self.t_old) / (self.t - self.t_old)
        weights = interpolation_matrix(self._points, theta)
        values = weights @ (self._values - self._values[0]) + self._values[0]
        return values.T if t.ndim else values[0]
