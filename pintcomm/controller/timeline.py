"""Noting when a rank computes and when it waits."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from pintcomm.comm.protocol import Comm
from pintcomm.records import Activity

_Result = TypeVar("_Result")
_SHORTEST = 50e-6
"""A shorter wait, or a shorter gap between two, is not worth its place in a result."""
_BLOCKING = ("Send", "Recv", "Sendrecv", "Bcast", "Allgatherv", "Alltoallv", "allgather")


class Timeline:
    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.reset()

    def reset(self) -> None:
        """Count from now."""
        self._origin = time.perf_counter()
        self._started = 0.0
        self._waits: list[tuple[float, float]] = []

    def carry_on(self, other: "Timeline") -> None:
        self._origin, self._started, self._waits = other._origin, other._started, other._waits

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def wait(self, call: Callable[..., _Result], *arguments: object, **options: object) -> _Result:
        """Make the call, and note its time as a wait."""
        began = self.now()
        result = call(*arguments, **options)
        ended = self.now()
        if ended - began > _SHORTEST:
            if self._waits and began - self._waits[-1][1] < _SHORTEST:
                began = self._waits.pop()[0]
            self._waits.append((began, ended))
        return result

    def take(self) -> Activity:
        """Give all since the last call, so a wait at the end of a block shows with the next."""
        activity = Activity(self._rank, self._started, self.now(), tuple(self._waits))
        self._started, self._waits = activity.finished, []
        return activity


class TimedComm:
    """A communicator whose blocking calls count as waits."""

    def __init__(self, comm: Comm, timeline: Timeline) -> None:
        self._comm, self._timeline = comm, timeline

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._comm, name)
        if name not in _BLOCKING:
            return attribute
        return lambda *arguments, **options: self._timeline.wait(attribute, *arguments, **options)
