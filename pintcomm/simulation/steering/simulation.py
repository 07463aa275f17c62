"""`Simulation`: a case that Python steps, looks at and changes."""

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import numpy as np

from pintcomm.comm.agreement import require_same, together
from pintcomm.comm.world import open_world
from pintcomm.device import Device
from pintcomm.errors import InputError
from pintcomm.output.result import Result
from pintcomm.settings import Case
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.case.inputs import (
    InputFiles,
    case_from,
    shared_settings,
    with_whole_arrays,
)
from pintcomm.simulation.destination import PathLike
from pintcomm.simulation.job import Listener
from pintcomm.simulation.steering.access import StateAccess
from pintcomm.simulation.steering.course import Course
from sweepers.kernels.backend import Array

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _on_its_device(method: _Method) -> _Method:
    """Another GPU may have been made current since the last call."""

    @functools.wraps(method)
    def wrapped(self: "Simulation", *arguments: Any, **options: Any) -> Any:
        with self._device:
            return method(self, *arguments, **options)

    return cast(_Method, wrapped)


class Simulation:
    """A case that advances only when told to, with the numbers that `run` gives.

    `case`, `device` and `comm` are those of `run`. All ranks must make the same calls. Use it in a
    `with` block, or call `close`.
    """

    def __init__(
        self, case: Case | PathLike, device: str | int | Device = "auto", comm: Any = None
    ) -> None:
        with explaining_memory_errors(), contextlib.ExitStack() as held:
            self._world = world = held.enter_context(open_world(comm))
            given = with_whole_arrays(together(world, lambda: case_from(case)), world)
            require_same(world, shared_settings(given))
            files = InputFiles(world)
            self._given, self._digests = given, files.digests(given)
            self._assembly = assembly = Assembly(given, device, world)
            held.push(lambda kind, error, traceback: self._assembly.close(error))
            self._device, self._warned = assembly.device, set[str]()
            for message in (*files.warnings(given), *assembly.discrete.warnings):
                self._warn(message)
            assembly.controller.warn = self._warn
            with self._device:
                self._course = Course(assembly, world, self._digests)
                self._access = StateAccess(assembly, self._warn)
            files.refuse_changes()
            self._held: contextlib.ExitStack | None = held.pop_all()
        assert assembly.case
        self.case: Case = assembly.case
        """The case, with its defaults resolved."""

    @property
    def t(self) -> float:
        """The time of the state."""
        return self._course.t

    @_on_its_device
    def step(self) -> None:
        """Make one step. Like a run's, the one that reaches `time.end` is shortened to fit."""
        if self._held is None or not self._course.quick_step():
            self._settle()
            self._check_formulas(self._course.next_goal)
            self._course.step()

    @_on_its_device
    def advance(self, to: float) -> None:
        """Make steps up to exactly this time. The last is shortened if it has to be."""
        self._settle()
        is_time = isinstance(to, numbers.Real) and not isinstance(to, bool) and math.isfinite(to)
        if self._world.Get_size() > 1:
            require_same(
                self._world, {"the time to advance to": float(to) if is_time else repr(to)}
            )
        if not is_time:
            raise InputError(f"advance needs a finite time, not {to!r}.")
        to = float(to)
        if to < self.t - self._course.slack(to):
            raise InputError(f"cannot advance to t = {to:g}: the simulation is at t = {self.t:g}.")
        self._check_formulas(to)
        self._course.advance(to)

    @_on_its_device
    def __getitem__(self, name: str) -> Array:
        """A copy of a field on this rank's points and device. A vector's components come first."""
        self._require_usable()
        if not self._access.is_untouched(name):
            self._settle()
        return self._access.get(name)

    @_on_its_device
    def __setitem__(self, name: str, value: Any) -> None:
        """Give a field an array, a number, a function of the coordinates, or an expression."""
        self._require_usable()
        if self._world.Get_size() > 1:
            text = value if isinstance(value, str) else None
            require_same(self._world, {"the field to set": repr(name), "its expression": text})
        values = self._access.checked(
            name, self.evaluate(value) if isinstance(value, str) else value
        )
        self._course.leave_block()
        self._access.set(name, values)

    def __iter__(self) -> Iterator[str]:
        return iter((*self.case.equations, *self.case.constraints))

    @_on_its_device
    def evaluate(self, expression: str) -> Any:
        """The present value of anything that `[diagnostics]` may hold, such as "integral(u**2)"."""
        self._settle()
        return self._access.evaluate(expression)

    @_on_its_device
    def result(self) -> Result:
        """The run so far, whose last snapshot is the present state. Later steps leave it alone."""
        if self._course.is_broken and self._held:
            return self._course.result()
        self._settle()
        result = self._course.result()
        for message in self._assembly.warnings_at_end():
            self._warn(message)
        return result

    @property
    def x(self) -> np.ndarray:
        """This rank's points along the first axis. `y` and `z` are those of the others."""
        return self._axis("x")

    @property
    def y(self) -> np.ndarray:
        return self._axis("y")

    @property
    def z(self) -> np.ndarray:
        return self._axis("z")

    def close(self) -> None:
        """Free the device's memory and the communicators. Results stay valid."""
        self._close(None)

    def __enter__(self) -> Self:
        self._require_open()
        self._device.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._close(error)
        finally:
            self._device.__exit__()

    @_on_its_device
    def _close(self, error: BaseException | None) -> None:
        held, self._held = self._held, None
        if held is None:
            return
        try:
            if error is None:
                held.close()
            else:
                held.__exit__(type(error), error, error.__traceback__)
        finally:
            self._course.close()
            del self._assembly, self._access

    def __repr__(self) -> str:
        closed = ", closed" * (self._held is None)
        return f"<Simulation of {', '.join(self)} at t = {self.t:g}{closed}>"

    def _require_usable(self) -> None:
        self._require_open()
        self._course.require_whole()

    def _require_open(self) -> None:
        if self._held is None:
            raise InputError("this simulation is closed. Use it inside its `with` block.")

    def _settle(self) -> None:
        self._require_usable()
        if self._access.has_changes:
            self._access.settle()
            self._course.note_change()

    def _check_formulas(self, goal: float) -> None:
        """Formulas of t are checked and simplified for a span of time, so assemble for a longer."""
        old, start = self._assembly, self.case.time.start
        if goal <= old.time.end + self._course.slack(goal) or not self._access.depends_on_time:
            return
        try:
            new = self._assembled(2 * goal - start)  # so that this is seldom needed
        except InputError:
            try:
                new = self._assembled(goal)
            except InputError as error:
                raise InputError(
                    f"cannot go past t = {old.time.end:g}, since the case is refused with "
                    f"time.end = {goal:g}: {error}"
                ) from error
        self._course.leave_block()
        new.carry_on(old)
        self._course.move_to(new)
        self._assembly, self._access = new, StateAccess(new, self._warn)
        old.close()
        for message in new.discrete.warnings:
            self._warn(message)

    def _assembled(self, end: float) -> Assembly:
        for key, digest in InputFiles(self._world).digests(self._given).items():
            if digest != self._digests.get(key) and not key.startswith("initial."):
                raise InputError(f"the file of {key} has changed since the simulation began.")
        with explaining_memory_errors():
            return Assembly(self._given.replace({"time.end": end}), self._device, self._world)

    def _axis(self, name: str) -> np.ndarray:
        self._require_open()
        discrete = self._assembly.discrete
        if name not in discrete.coordinates:
            raise AttributeError(f"the simulation has no axis {name}")
        return discrete.coordinates[name][discrete.region["xyz".index(name)]].copy()

    def _warn(self, message: str) -> None:
        if self._world.Get_rank() == 0 and message not in self._warned:
            self._warned.add(message)
            Listener().warn(message)
