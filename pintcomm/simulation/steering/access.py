"""Reading, changing and measuring the state of a case between its steps."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pintcomm.comm.agreement import together
from pintcomm.equations.observation import CaseObserver
from pintcomm.equations.problem import DiscreteEquations
from pintcomm.equations.shares.problem import SharedSystem
from pintcomm.equations.symbolic.expressions import TIME, Expr
from pintcomm.equations.symbolic.naming import by_entry
from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.language.tokens import canonical_name
from pintcomm.output.format.header import arrays_of
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.steering.given_values import FieldShape, on_own_points, require_alike
from sweepers.kernels.backend import Array

_MOST_EXPRESSIONS = 64
_NOTICEABLE = 1e-4
"""A share of a field's largest mode."""


class UnknownField(InputError, KeyError):
    """A name in square brackets that the case does not have."""

    __str__ = Exception.__str__  # A KeyError would put the message in quotes.


class StateAccess:
    """Works on the state that the controller shows. All of it is collective.

    Walls and constraints tie fields together, so they are imposed only in `settle`, once all the
    fields that the user means to change have been set.
    """

    def __init__(self, assembly: Assembly, warn: Callable[[str], None]) -> None:
        problem = assembly.discrete.problems[0]
        self._shared = problem if isinstance(problem, SharedSystem) else None
        problem = self._shared.whole if self._shared else problem
        assert isinstance(problem, DiscreteEquations)
        assert assembly.case
        self._assembly, self._controller, self._warn = assembly, assembly.controller, warn
        self._problem, self._system, self._case = problem, problem.system, assembly.case
        system, self._observer = problem.system, CaseObserver(problem, (), is_for_run=False)
        fields = [*system.fields, *system.constrained]
        self._named = {**{field.name: [field] for field in fields}, **by_entry(fields)}
        self._evolving = set(system.fields[: sum(system.is_differential)])
        self._changed: set[Expr] = set()
        self._has_warned = False
        self._observers: dict[str, tuple[CaseObserver, list[Expr], bool]] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)

    @functools.cached_property
    def depends_on_time(self) -> bool:
        """Whether a formula of the equations, constraints, walls or diagnostics holds t."""
        system = self._system
        tables = (system.explicit, system.constrained, system.diagnostics)
        formulas = (expr for table in tables for expr in table.values())
        return system.walls_move or any(TIME in expr.free_symbols for expr in formulas)

    def is_untouched(self, name: str) -> bool:
        """Whether the field evolves and has not been set, so that reading it need not settle."""
        return self._evolving - self._changed >= set(self._components(name))

    def get(self, name: str) -> Array:
        components = self._components(name)
        is_vector = components[0].name != canonical_name(name)
        return self._observer.on_device(*self._moment(components), components, is_vector)

    def checked(self, name: str, value: Any) -> Array:
        """The value on this rank's points and device, shaped (members, components, *shape)."""
        ranks, key = self._controller.ranks, f"sim[{name!r}]"
        components, space = self._components(name), self._problem.space
        if not self._evolving.issuperset(components):
            raise InputError(
                f"{key} cannot be set, since [constraints] determines it from the other fields."
            )
        shape = FieldShape(
            self._assembly.members.count,
            self._system.share,
            len(components) if components[0].name != canonical_name(name) else None,
            self._observer.dtype_of(components[0]),
        )
        values = together(ranks.everyone, lambda: on_own_points(value, shape, space, key))
        if ranks.layout.time * ranks.layout.nodes > 1:
            require_alike(values, ranks, key)
        return values

    def set(self, name: str, values: Array) -> None:
        space, state = self._problem.space, self._whole(self._controller.state)
        for number, field in enumerate(self._components(name)):
            own = values[:, number].reshape(*space.member_shape, *space.shape)
            self._problem.fill(state[self._system.fields.index(field)], own)
            self._changed.add(field)
        self._keep(state)

    def settle(self) -> None:
        """Impose the walls and constraints on what has been set."""
        system = self._system
        names, self._changed = sorted(field.name for field in self._changed), set()
        if not (system.projection or system.grid.has_chebyshev):
            return
        state = self._whole(self._controller.state)
        given = None if self._has_warned else state[: len(self._evolving)].copy()
        if system.grid.has_chebyshev:
            t = self._controller.schedule.position.t
            state[len(self._evolving) :] = 0
            self._settler.project(state, t)
            self._settler.find_multipliers(state, t)
        else:
            self._problem.constrain(state)
        self._keep(state)
        if given is not None:
            self._warn_of_projection(names, given, state[: len(given)])

    def evaluate(self, text: str) -> Any:
        if not isinstance(text, str):
            raise InputError(f'evaluate takes an expression, such as "mean(u)", not {text!r}.')
        # The one that was unused for longest goes first.
        known = self._observers.pop(text, None)
        found = self._observers[text] = known or self._make_observer(text)
        if len(self._observers) > _MOST_EXPRESSIONS:
            del self._observers[next(iter(self._observers))]
        observer, exprs, is_vector = found
        t, state = self._moment(exprs)
        if observer.has_scalars:
            parts = list(observer.scalars(t, state).values())
        elif observer.has_maps:
            return observer.on_device(t, state, exprs, is_vector)
        else:
            parts = list(arrays_of(observer.snapshot(t, state)).values())
        members = self._assembly.members
        value = np.stack(parts, int(bool(members.count))) if is_vector else parts[0]
        return members.joined(value)

    def _whole(self, state: Array) -> Array:
        """The state with all its modes, of which a rank across nodes holds only a share."""
        return self._shared.gathered(state) if self._shared else state

    def _keep(self, whole: Array) -> None:
        if self._shared:
            self._shared.shares.keep(whole, self._controller.state)

    def _components(self, name: str) -> list[Expr]:
        if not isinstance(name, str) or canonical_name(name) not in self._named:
            is_known = name in (*self._case.definitions, *self._case.diagnostics)
            hint = f" Use evaluate({name!r})." * is_known or nearest(str(name), self._named)
            raise UnknownField(f"the case has no field {name!r}.{hint}")
        return self._named[canonical_name(name)]

    def _moment(self, exprs: list[Expr]) -> tuple[float, Array]:
        """The time and the state, whose pressure is worked out only if the expressions hold it."""
        t, state = self._controller.schedule.position.t, self._whole(self._controller.shown)
        constrained = self._system.fields[len(self._evolving) :]
        settled = getattr(self._controller.reader, "settled", None)
        is_needed = settled and any(x.free_symbols.intersection(constrained) for x in exprs)
        return t, settled(t, state) if settled and is_needed else state

    def _make_observer(self, text: str) -> tuple[CaseObserver, list[Expr], bool]:
        problem = copy.copy(self._problem)
        with self._assembly.members.agreeing():
            problem.system = self._system.measuring(self._case.diagnostics.get(text, text))
        found = problem.system.diagnostics
        observer = CaseObserver(problem, (), is_for_run=False)
        return observer, list(found.values()), "." in next(iter(found))

    @functools.cached_property
    def _settler(self) -> Any:
        # Its linear algebra takes a while to import.
        from pintcomm.equations.chebyshev.problem import ChebyshevSystem
        from pintcomm.equations.chebyshev.settling import Settler
        from pintcomm.simulation.case.chebyshev.start import pace_of

        assert isinstance(self._problem, ChebyshevSystem)
        return Settler(self._problem, pace_of(self._case.time))

    def _warn_of_projection(self, names: list[str], before: Array, after: Array) -> None:
        own = [float(abs(x).max()) if x.size else 0.0 for x in (after - before, before, after)]
        change, *sizes = np.max(self._controller.ranks.everyone.allgather(own), axis=0)
        # Even next to no time sets a field at rest in motion.
        has_only_stirred = self._system.conditions and max(sizes) < 1e6 * self._settler.h
        if change > _NOTICEABLE * max(sizes) and not (has_only_stirred and not sizes[0]):
            self._has_warned = True
            self._warn(
                f"the new value of {', '.join(names)} does not meet the walls or constraints. It "
                f"is projected onto them, which changes the modes by up to "
                f"{change / max(sizes):.2g} times the largest. Later ones are too, with no warning."
            )
