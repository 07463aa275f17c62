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
from pintcomm.simulation.access import StateAccess
from pintcomm.simulation.allocation import explaining_memory_errors
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.course import Course
from pintcomm.simulation.destination import PathLike
from pintcomm.simulation.inputs import InputFiles, case_from, shared_settings, with_whole_arrays
from pintcomm.simulation.job import Listener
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
            digests = files.digests(given)
            self._assembly = assembly = Assembly(given, device, world)
            held.push(lambda kind, error, traceback: assembly.close(error))
            self._device, self._warned = assembly.device, set[str]()
            for message in (*files.warnings(given), *assembly.discrete.warnings):
                self._warn(message)
            assembly.controller.warn = self._warn
            with self._device:
                self._course = Course(assembly, world, digests)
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
        if self._held is None or self._access.has_changes:
            self._settle()
        if self._course.has_reached_end:
            self._check_past_end()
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
        if to > self.case.time.end + self._course.slack(to):
            self._check_past_end()
        self._course.advance(to)

    @_on_its_device
    def __getitem__(self, name: str) -> Array:
        """A copy of a field on this rank's points and device. A vector's components come first."""
        self._catch_up()
        if not self._access.is_untouched(name):
            self._settle()
        return self._access.get(name)

    @_on_its_device
    def __setitem__(self, name: str, value: Any) -> None:
        """Give a field an array, a number, a function of the coordinates, or an expression."""
        self._catch_up()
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
            if error is not None:
                held.__exit__(type(error), error, error.__traceback__)
                return
            with held:
                if not self._course.is_broken:
                    self._course.catch_up()  # A step that fails must not go unnoticed.
        finally:
            self._course.close()
            del self._assembly, self._access

    def __repr__(self) -> str:
        closed = ", closed" * (self._held is None)
        return f"<Simulation of {', '.join(self)} at t = {self.t:g}{closed}>"

    def _catch_up(self) -> None:
        self._require_open()
        self._course.catch_up()

    def _require_open(self) -> None:
        if self._held is None:
            raise InputError("this simulation is closed. Use it inside its `with` block.")

    def _settle(self) -> None:
        self._catch_up()
        if self._access.has_changes:
            self._access.settle()
            self._course.restart()

    def _check_past_end(self) -> None:
        if self._access.depends_on_time:
            raise InputError(
                f"cannot go past time.end = {self.case.time.end:g}: this case's formulas hold t, "
                "and were checked only up to there. Give the case a later end."
            )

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
