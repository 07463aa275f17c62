"""What the controller needs of those who use it."""

from typing import Any, Protocol

from pintcomm.records import Fields, Snapshot
from sweepers.kernels.backend import Array

Scalars = dict[str, float | complex]


class Observer(Protocol):
    """Turns the sweeper's states into what users see."""

    has_scalars: bool

    def scalars(self, t: float, state: Array) -> Scalars: ...
    def fields(self, state: Array) -> dict[str, Array]: ...
    def host_fields(self, state: Array) -> Fields: ...
    def snapshot(self, t: float, state: Array) -> Snapshot: ...


class Faults(Protocol):
    """What went wrong in a user's functions, which then gave NaN and did not raise."""

    def take(self) -> Any:
        """A picklable account of this rank's fault since the last call."""

    def explain(self, faults: list[Any]) -> str | None:
        """Raise a fault that must end the run. Else say what made the step fail, if known."""
