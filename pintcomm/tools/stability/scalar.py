"""The equation u' = λ_I u + λ_E u for many values at once, as the solver's own methods take it.

Each pair of values is one mode of a problem with a symbol. So what is drawn is what a run does, and
a new method needs no formula here.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.controller.roles import Integrator
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.integrator import SdcIntegrator
from pintcomm.controller.sdc.pipeline import Pipeline
from pintcomm.records import Fields
from pintcomm.settings import Method, Time
from pintcomm.simulation.methods import make_recipe
from pintcomm.simulation.models import Discretisation
from sweepers.kernels.arrays import Array, Stack
from sweepers.kernels.backend import Backend, Kernel
from sweepers.kernels.cpu import CpuBackend
from sweepers.kernels.interpreter import InterpretedKernel
from sweepers.kernels.ops import Map, Op
from sweepers.modes.symbol import ImplicitBySymbol, Symbol
from sweepers.reuse import summing

_ONE_RANK, _UNIT_STEP = Layout(1, 1, 1), Interval(0.0, 1.0, 1.0)


class _Interpreter(CpuBackend):
    """A few passes over the values take less time than compiling would."""

    def _compile_map(self, op: Map, arrays: list[Array]) -> Kernel:
        return InterpretedKernel(op.trace, arrays, op.batch, op.sink.values, op.trace.points)


class _Sum:
    """Meets `Gauge`, with a bound in the place of the largest value."""

    def __init__(self, state: Stack) -> None:
        total = summing(state)
        self.ops: list[Op] = [total]
        self.totals = total.totals


class _ScalarEquations(ImplicitBySymbol):
    """Meets `sweepers.problems.Problem`."""

    has_explicit = has_implicit = is_autonomous = restricts_equations = True
    has_mass = reads_times_on_host = False
    drivers = scales = None
    members = slices = 1
    is_differential: tuple[bool, ...] = (True,)

    def __init__(self, implicit: np.ndarray, explicit: np.ndarray) -> None:
        self.backend: Backend = _Interpreter()
        self.shape, self.dtype = (1, len(implicit)), np.dtype(complex)
        self.symbol, self._explicit = (
            Symbol(self.backend, 1, {(0, 0): np.array(z, complex).reshape(1, 1, -1)}, 1.0)
            for z in (implicit, explicit)
        )

    def explicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        return [self._explicit.product(values, rates)]

    def gauge(self, state: Stack) -> _Sum:
        return _Sum(state)

    def tidy(self, state: Array) -> None:
        """No value depends on another."""


class _SameModes:
    """Meets `Transfer`. A scalar has no coarser grid, so levels differ only in their nodes."""

    def restrict(self, fine: Array) -> Array:
        return fine.copy()

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        fine += coarse


class _ScalarLevels(Discretisation):
    def __init__(self, problem: _ScalarEquations, levels: int) -> None:
        self.problems, self.transfers = [problem] * levels, [_SameModes()] * (levels - 1)

    def fill(self, state: Array, fields: Fields | None) -> None:
        state.fill(1)


@contextlib.contextmanager
def _integrator(method: Method, implicit: np.ndarray, explicit: np.ndarray) -> Iterator[Integrator]:
    """The method's integrator, with a state of ones. Values that overflow raise no warning."""
    if joined := method.kind.joins_parts_as:
        whole, none = implicit + explicit, 0 * implicit
        implicit, explicit = (whole, none) if joined == "implicit" else (none, whole)
    recipe = make_recipe(replace(method, precision="double"), Time(end=1, dt=1), _ONE_RANK)
    discrete = _ScalarLevels(_ScalarEquations(implicit, explicit), 1 + len(method.coarsen))
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        integrator = recipe.build(discrete, Ranks(Alone(), _ONE_RANK), stack)
        discrete.fill(integrator.state, None)
        yield cast(Integrator, integrator)


def growth(method: Method, implicit: np.ndarray, explicit: np.ndarray) -> np.ndarray:
    """The factor R by which a step multiplies u, for each λ_I dt and λ_E dt.

    For sweeps to a residual it is that of their limit, whether or not they reach it.
    """
    with _integrator(method, implicit, explicit) as integrator:
        if method.sweeps or not isinstance(integrator, SdcIntegrator):
            integrator.attempt([_UNIT_STEP])
            return integrator.value_at(None)[0].copy()
        of_start, of_nodes = _iteration(integrator)
        matrices = np.eye(of_nodes.shape[1]) - of_nodes
        is_regular = abs(np.linalg.det(matrices)) > 0
        sweeper = integrator.levels.finest
        values = sweeper.node_values()[:, 0].T
        values[:, 0], values[:, 1:] = 1, np.nan
        limit = np.linalg.solve(matrices[is_regular], of_start[is_regular])
        values[is_regular, 1:] = limit[:, :, 0]
        sweeper.changed(start=True, nodes=True)
        return sweeper.end_value()[0].copy()


def sweep_factor(method: Method, implicit: np.ndarray, explicit: np.ndarray) -> np.ndarray:
    """The spectral radius of a sweep, with any V-cycle before it, for each λ_I dt and λ_E dt."""
    with _integrator(method, implicit, explicit) as integrator:
        assert isinstance(integrator, SdcIntegrator)
        matrices = _iteration(integrator)[1]
    factors, is_finite = np.full(len(matrices), np.inf), np.isfinite(matrices).all(axis=(1, 2))
    factors[is_finite] = abs(np.linalg.eigvals(matrices[is_finite])).max(axis=1)
    return factors


def _iteration(integrator: SdcIntegrator) -> tuple[np.ndarray, np.ndarray]:
    """Stacks of b and K, where an iteration takes the nodes' values u to b u_0 + K u.

    A preconditioner that changes from sweep to sweep is taken at its last matrix.
    """
    levels, sweeper = integrator.levels, integrator.levels.finest
    alone = Pipeline(Alone(), Ranks(Alone(), _ONE_RANK).timeline, np, integrator.state)
    levels.begin(_UNIT_STEP.t, _UNIT_STEP.dt)
    for level in levels.sweepers:
        for _ in level.scheme.implicit[1:]:
            level.sweep()
    columns = []
    for unit in np.eye(len(sweeper.values)):
        sweeper.node_values()[...] = unit[:, None, None]
        sweeper.changed(start=True, nodes=True)
        if levels.has_coarse:
            levels.correct(alone)
        sweeper.sweep()
        columns.append(sweeper.node_values()[1:, 0].T.copy())
    return columns[0][:, :, None], np.stack(columns[1:], axis=2)
