"""What a running simulation reports: plain data, shared by its producers and its consumers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Fields = Mapping[str, np.ndarray]
"""Host arrays in physical space, by name. A rank holds its own region of the grid."""
Numbers = dict[str, Any]
"""Diagnostics by name. Each is a number, or an array with one for each member of an ensemble."""


@dataclass(frozen=True)
class Activity:
    """One rank's wall time on one step, in seconds since stepping began."""

    rank: int
    started: float
    finished: float
    waits: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class UnseenSteps:
    """Steps in a row at whose ends nothing was observed, with an entry for each."""

    t: np.ndarray
    dt: np.ndarray
    sweeps: np.ndarray
    residuals: Sequence[tuple[float, ...]] = ()
    """It is empty if no step has any."""


@dataclass(frozen=True)
class Step:
    """An accepted step. `index` counts from 1, and `t` is the time at its end."""

    index: int
    t: float
    dt: float
    sweeps: int
    residuals: tuple[float, ...] = ()
    """One per sweep; none where a fixed number of sweeps is made without measuring."""
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    """Each is a number, or an array with one for each member of an ensemble."""
    activity: tuple[Activity, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)
    """A copy of the state at `t`, on the run's device. Filled only for a callback.

    Changing it cannot change the run.
    """
    changes: tuple[float, ...] | None = None
    """On the last step of a block that was iterated: the relative change of each iteration."""
    earlier: UnseenSteps | None = None
    """The steps just before this one that have no event of their own. A callback misses none."""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __setitem__(self, name: str, value: Any) -> None:
        raise TypeError(
            f"step[{name!r}] is a copy of the state, so setting it cannot change the run. "
            "Put the change in the equations, or start a new run from the changed values."
        )


@dataclass(frozen=True)
class Snapshot:
    """The state at a time that the user asked for."""

    t: float
    fields: Fields
    field_diagnostics: Fields = field(default_factory=dict)
    spectra: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whole on every rank, one value per shell of wavenumbers."""
    profiles: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whole on every rank, one value per point of the last axis."""
    wall_values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whole on every rank, one value per point of the other axes."""


@dataclass(frozen=True)
class Position:
    """How far a run has come: with the state, all that is needed to carry on."""

    t: float
    steps: int
    dt: float
    """The size of the next step to try."""
    ceiling: float = math.inf
    """What adaptive steps stay under, since a longer one has failed."""


@dataclass(frozen=True)
class Pause:
    """A moment between blocks, which all ranks reach together and at which they may stop.

    Every step and snapshot up to `position.t` has been reported.
    """

    position: Position
    fields: Callable[[], Fields]
    """Gives the state; collective, and valid until the next event is asked for."""
    is_inside_block: bool = False
    """Whether the block's later steps are made already, so that to stop here gives them up."""


Event = Step | Snapshot | Pause


@dataclass(frozen=True)
class Summary:
    """What one call of `run` did. It is the same on every rank."""

    t_end: float
    steps: int
    sweeps: int
    rejected: int
    error: float | None
    """The largest absolute difference from `[exact]` at `t_end`."""
    seconds: float
    device: str
    ranks: int
    layout: Mapping[str, int]
    """Ranks across `time`, `nodes` and `space`, `threads` per rank, any `batch` and `members`."""
    bytes: Mapping[str, int]
    """Sent by all ranks while stepping, by transport."""
    transport: str
    """The transport of the blocking calls: `nccl`, `mpi`, `staged`, or `none` on one rank."""
    transport_reason: str
    evaluations: int | None = None
    """How often the right-hand side was evaluated. Older result files lack this and the rest."""
    solves: int | None = None
    """How often an implicit system was solved."""
    transforms: str | None = None
    """The path that the transforms took, or `none` without a grid."""
    transforms_reason: str | None = None
    iterations: int | None = None
    """The sum over the blocks, if the steps of a block were iterated together."""
    members: int | None = None
    """How many an ensemble has. `error` is the worst one's, and an evaluation serves them all."""
