"""A case with a Chebyshev axis: the methods that serve it, its faults, and what it shows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from pintcomm.controller.ranks import Ranks
from pintcomm.equations.chebyshev.flux import FluxWatch
from pintcomm.equations.chebyshev.problem import ChebyshevSystem, multipliers_of
from pintcomm.equations.chebyshev.settling import Settler
from pintcomm.equations.observation import CaseObserver
from pintcomm.equations.system import System
from pintcomm.errors import ConvergenceError, InputError, MethodError
from pintcomm.records import Event, Fields, Numbers, Snapshot, Step
from pintcomm.settings import Case, Method
from pintcomm.settings.preconditioners import as_subject
from pintcomm.simulation.case.chebyshev.start import pace_of, refuse_trouble, settle_start
from pintcomm.simulation.case.discrete import DiscreteCase
from pintcomm.simulation.models import Batched, Demands
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array, Backend
from sweepers.preconditioners import Scheme


def check_method(system: System, method: Method, schemes: Sequence[Scheme] = ()) -> None:
    """Refuse by name a method that cannot keep the walls and constraints."""
    if method.kind.is_exponential:
        other = "the imex sweeper" if method.kind.iterates else "sdc, rk222, rk443 or ark324"
        raise MethodError(
            f"{method.title} needs a diagonal linear part, but a Chebyshev axis couples its "
            f"modes. Use {other}."
        )
    if method.kind.iterates and method.quadrature != "radau-right":
        raise MethodError(
            f'method.quadrature = "{method.quadrature}" cannot serve a Chebyshev axis: its steps '
            'would carry an error at the walls from one to the next. Use "radau-right".'
        )
    if not all(matrix.diagonal()[1:].all() for x in schemes for matrix in x.implicit):
        raise MethodError(
            f"{as_subject('implicit', method.implicit)} cannot serve a Chebyshev axis, whose "
            'walls need a solve at every node. Use "LU", or "MIN-SR-S" across nodes.'
        )


def _derived_rows(system: System) -> set[int]:
    """The constraints that hold a constrained field."""
    first = sum(system.is_differential)
    return {row for row, column in system.couplings if min(row, column) >= first}


def _needs_settling(problem: ChebyshevSystem, demands: Demands) -> bool:
    """Whether there are multipliers, and the method's steps do not give their true values."""
    rows = set(np.flatnonzero(problem.is_multiplier).tolist())
    if not (rows and demands.schemes) or rows & _derived_rows(problem.system):
        return bool(rows)
    scheme = demands.schemes[0]
    return bool(demands.method.sweeps) and scheme.is_implicit_diagonal and scheme.is_picard


def check_multipliers(system: System) -> None:
    """Refuse an equation that needs a multiplier's value, and not just its reaction."""
    first, fields = sum(system.is_differential), system.fields
    for column in np.flatnonzero(multipliers_of(system)).tolist():
        for row, field in enumerate(fields[:first]):
            is_linear = (row, column) in system.couplings
            if fields[column] in system.explicit[field].free_symbols or (
                is_linear and column in _derived_rows(system)
            ):
                raise InputError(
                    f"{system.key_of(field)} holds {fields[column].name}, which depends on a field "
                    "such as a pressure. Write it out in that field, which can only occur linearly."
                )


class ChebyshevCase(DiscreteCase):
    """A case whose solves impose the walls. What has no answer is refused before any step."""

    problems: Sequence[ChebyshevSystem]

    def __init__(
        self, case: Case, system: System, ranks: Ranks, backend: Backend, demands: Demands
    ) -> None:
        check_method(system, demands.method, demands.schemes)
        check_multipliers(system)
        super().__init__(case, system, ranks, backend, demands)
        finest = self.problems[0]
        self._solving = list(self.problems)
        """Those of the levels, and of their batches."""
        self.faults, self.walls = SolveFaults(self._solving), system.walls_as_text()
        self._settler: Settler | None = Settler(finest, pace_of(case.time))
        system.agree(functools.partial(refuse_trouble, self.problems))
        self._flux, self._world = FluxWatch(finest), ranks.everyone
        self._flux.check_ahead(self._settler)
        self._state: Array = None
        self._is_filled, self._error = False, self._observer.error
        if _needs_settling(finest, demands):
            self.reader = reader = SettlingReader(self._observer, finest, self._settler)
            self._error = reader.error

    def _make_problems(self, spaces: list[Space]) -> ChebyshevSystem:
        self.problems = [ChebyshevSystem(self._system, space) for space in spaces]
        return self.problems[0]

    def batched(self, slices: int) -> Batched | None:
        batch = super().batched(slices)
        if batch and batch.problems[0] not in self._solving:
            problems = cast(Sequence[ChebyshevSystem], batch.problems)
            self._solving += problems
            self._flux.batches.append(problems[0])
        return batch

    def _early_cautions(self) -> list[str]:
        self._start()  # Its errors need not wait.
        return []

    def prepared(self, state: Array) -> None:
        """Make the start. It is transformed only now, so a GPU compiles all transforms at once."""
        self._system.agree(functools.partial(refuse_trouble, self._solving))
        self.warnings = [*self.warnings, *super()._early_cautions(), *self._settle(state)]
        self._is_filled, self._state = True, state

    def _settle(self, state: Array) -> list[str]:
        problem, fields = self.problems[0], self._start()
        settler, self._settler = self._settler or Settler(problem, pace_of(self._time)), None
        self._start.cache_clear()
        warnings = settle_start(problem, settler, state, fields, self._time.start)
        problem.forget_projection()
        return warnings

    def fill(self, state: Array, fields: Fields | None) -> None:
        """Fill the state from the start values, or from a checkpoint's fields.

        A checkpoint holds the constrained fields too, and needs no projection.
        """
        if fields is not None:
            self._observer.fill(state, fields)
        elif not (self._is_filled and state is self._state):
            self._settle(state)
        self._is_filled = False

    def completed(self, t: float, state: Array) -> Array:
        return self.reader.settled(t, state) if isinstance(self.reader, SettlingReader) else state

    def watched(
        self, events: Iterator[Event], points: np.ndarray, warn: Callable[[str], None]
    ) -> Iterator[Event]:
        events = super().watched(events, points, warn)
        return self._with_flux_watched(events, points) if self._flux.may_set_in else events

    def _with_flux_watched(self, events: Iterator[Event], points: np.ndarray) -> Iterator[Event]:
        """Stop the run before it records a state that a net flux has spoilt."""
        times: list[float] = []
        for event in events:
            if isinstance(event, Step):
                times += (event.t - event.dt * (1 - points[1:])).tolist()
            elif times:
                if any(self._world.allgather(self._flux.is_suspected(self._state))):
                    self._settler = self._settler or Settler(self.problems[0], pace_of(self._time))
                    own = self._flux.first_among(times, self._settler)
                    if words := next(filter(None, self._world.allgather(own)), None):
                        raise ConvergenceError(words)
                times = []
            yield event

    def error(self, t: float, state: Array) -> float | None:
        return self._error(t, state) if self._system.exact else None


class SolveFaults:
    """Meets `Faults`: it knows why a solve gave NaN."""

    def __init__(self, problems: Sequence[ChebyshevSystem]) -> None:
        self._problems = problems

    def take(self) -> str | None:
        return next(filter(None, (problem.solves.trouble() for problem in self._problems)), None)

    def explain(self, faults: list[str | None]) -> str | None:
        return next((fault.rstrip(".") for fault in faults if fault), None)


class SettlingReader:
    """Meets `StateReader`. It shows the pressure that goes with a state's other fields."""

    def __init__(self, observer: CaseObserver, problem: ChebyshevSystem, settler: Settler) -> None:
        self._observer, self._settler = observer, settler
        self._state = problem.backend.xp.zeros(problem.shape, problem.dtype)
        self.has_scalars, self.host_fields = observer.has_scalars, observer.host_fields
        system = problem.system
        numbers = (system.diagnostics[name] for name in system.numbers)
        held = {symbol for expr in numbers for symbol in expr.free_symbols}
        rows = np.flatnonzero(problem.is_multiplier)
        self._scalars_need_it = any(system.fields[row] in held for row in rows)

    def settled(self, t: float, state: Array) -> Array:
        self._state[...] = state
        self._settler.find_multipliers(self._state, t)
        return self._state

    def scalars(self, t: float, state: Array) -> Numbers:
        return self._observer.scalars(t, self.settled(t, state) if self._scalars_need_it else state)

    def fields(self, t: float, state: Array) -> dict[str, Array]:
        return self._observer.fields(t, self.settled(t, state))

    def snapshot(self, t: float, state: Array) -> Snapshot:
        return self._observer.snapshot(t, self.settled(t, state))

    def error(self, t: float, state: Array) -> float | None:
        return self._observer.error(t, self.settled(t, state))
