"""Putting a model and a method together on their ranks and devices, for `run` and `solve`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Self

from pintcomm.comm.placement import choose_device
from pintcomm.comm.protocol import Comm
from pintcomm.controller.controller import Controller
from pintcomm.controller.failures import Advice
from pintcomm.controller.members import Members
from pintcomm.controller.ranks import Layout
from pintcomm.device import Device
from pintcomm.records import Event, Fields, Position, Summary
from pintcomm.settings import Case
from pintcomm.simulation.advice import shorter_steps
from pintcomm.simulation.case.model import CaseModel
from pintcomm.simulation.machine import occupy
from pintcomm.simulation.methods import make_recipe
from pintcomm.simulation.models import Model
from pintcomm.simulation.summary import summarise


class Assembly:
    """A case, or any other model, that is ready to run. Everything here is collective."""

    def __init__(
        self,
        source: Case | Model,
        device: str | int | Device,
        world: Comm,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`announce` is told of any part of the set-up that takes long, before it begins."""
        layout = Layout.of(source.parallel, world.Get_size())
        recipe = make_recipe(source.method, source.time, layout, source.pint)
        model = CaseModel(source, world, layout) if isinstance(source, Case) else source
        self.time, self.method = model.time, recipe.method
        self.case = model.case and replace(model.case, method=recipe.method)
        self.device = device = choose_device(device, world)
        with device, ExitStack() as stack:
            ranks, backend = stack.enter_context(occupy(world, layout, device, model.parallel))
            backend.announce = announce
            model.check_memory(device, layout, recipe.method)
            ensemble = model.case.ensemble if model.case else None
            self.members = members = Members(ensemble, ranks.members)
            with members.agreeing():
                self.discrete = discrete = model.discretise(ranks, backend, recipe)
                integrator = recipe.build(discrete, ranks, stack)
            self.controller = Controller(
                integrator,
                ranks,
                model.time,
                model.output.every,
                discrete.reader,
                Advice(shorter_steps(model.time, recipe.method, source.pint), discrete.advice),
                discrete.faults,
                discrete.stride,
                discrete.cfl_rate,
                discrete.calls_user_code,
                plan_steps=discrete.plan_steps,
                members=members,
                completed=discrete.completed,
            )
            if discrete.compiles:
                with members.agreeing():
                    self.controller.prepare()
                    discrete.prepared(self.controller.state)
            discrete.warnings = members.warnings(discrete.warnings)
            self._stack = stack.pop_all()
        self.writes = ranks.step_index == ranks.node_index == 0
        """Whether this rank is the one that writes its part of the grid."""

    def __enter__(self) -> Self:
        self.device.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self.close(error)
        finally:
            self.device.__exit__()

    def close(self, error: BaseException | None = None) -> None:
        """End an assembly that no `with` block holds, after this error if there was one."""
        with self.device:
            self._stack.__exit__(
                type(error) if error else None, error, getattr(error, "__traceback__", None)
            )

    def fill(self, fields: Fields | None = None) -> None:
        """Give the state a checkpoint's fields, or else the start values."""
        with self.members.agreeing():
            self.discrete.fill(self.controller.state, fields)

    def events(
        self, resume: tuple[Position, Fields] | None = None, with_fields: bool = False
    ) -> Iterator[Event]:
        """Give the steps, snapshots and pauses, from the start or from a checkpoint."""
        position, fields = resume or (None, None)
        self.fill(fields)
        controller = self.controller
        if position:  # A step that needs the pressure at its start gets it, whatever made the file.
            controller.state[...] = self.discrete.completed(position.t, controller.state)
        events = controller.events(position, with_fields)
        return self.discrete.watched(events, controller.integrator.points, controller.warn)

    def carry_on(self, other: "Assembly") -> None:
        """Take the state and the place of an assembly of the same case with another end."""
        old, t = other.controller, other.controller.schedule.position.t
        self.fill(other.discrete.reader.host_fields(old.completed(t, old.state)))
        self.controller.state[...] = self.discrete.completed(t, self.controller.state)
        self.controller.carry_on(old)

    def warnings_at_end(self) -> list[str]:
        """Give the doubts that only the last state can raise."""
        controller = self.controller
        own = self.discrete.warnings_at_end(controller.schedule.position.t, controller.shown)
        return self.members.warnings(own)

    def summary(self) -> Summary:
        controller = self.controller
        error = self.discrete.error(controller.schedule.position.t, controller.shown)
        return summarise(controller, error, *self.discrete.transforms)
