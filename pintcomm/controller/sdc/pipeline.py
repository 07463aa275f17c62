"""What a time rank exchanges with the ranks before and after it in its block.

In each iteration a rank sends its successor its fine end value, then its verdict, and, unless it
has finished, its coarse corrections. The successor takes exactly those, in that order, so three
tags serve any number of iterations and nothing is left pending.

Where NCCL runs, values go by the blocking calls, since tagged ones would pass through the host.
"""

from collections.abc import Callable
from enum import IntEnum
from types import ModuleType
from typing import Protocol

import numpy as np

from pintcomm.comm.protocol import Alone, Comm
from pintcomm.controller.timeline import Timeline
from sweepers.kernels.backend import Array

_VALUE, _VERDICT, _COARSE = 1, 2, 3


class _Request(Protocol):
    def Wait(self) -> object: ...


class Verdict(IntEnum):
    """What a step tells the next one after each sweep."""

    ITERATING = 0
    CONVERGED = 1
    FAILED = 2


class Pipeline:
    """One time rank's messages. With `overlaps`, NCCL may run beside the rank's own kernels.

    Of its `batch` steps, the first receives and the last sends.
    """

    def __init__(
        self,
        comm: Comm,
        timeline: Timeline,
        xp: ModuleType,
        state: Array,
        overlaps: bool = False,
        batch: int = 1,
    ) -> None:
        self._comm, self._wait, self._xp = comm, timeline.wait, xp
        self.position, size = comm.Get_rank(), comm.Get_size()
        self._batch, self.first = batch, self.position * batch
        """The place in a block of this rank's first step."""
        self._blocks = comm.route("Sendrecv", state).transport == "nccl"
        self._side_stream = xp.cuda.Stream(non_blocking=True) if self._blocks and overlaps else None
        is_buffered = self.position < size - 1 and not self._blocks
        self._outgoing = xp.zeros_like(state) if is_buffered else None
        self._incoming = xp.zeros_like(state) if self.position else None
        self._own_verdict, self._their_verdict = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._requests: dict[str, _Request] = {}
        self.begin(1)

    def begin(self, steps: int) -> None:
        """Start a block of so many steps."""
        self.has_successor = self.first + self._batch < steps
        self.predecessor = Verdict.ITERATING if self.position else Verdict.CONVERGED

    @property
    def start_may_change(self) -> bool:
        return self.predecessor == Verdict.ITERATING

    def expect(self) -> None:
        """Post this iteration's receives, so that they proceed during the sweep."""
        source = self.position - 1
        if not self._blocks:
            self._requests["value in"] = self._comm.Irecv(self._incoming, source, _VALUE)
        self._requests["verdict in"] = self._comm.Irecv(self._their_verdict, source, _VERDICT)

    def pass_values(self, end: Array | None, meanwhile: Callable[[], None]) -> Array | None:
        """Send any `end` onward, and give the predecessor's end value if that still iterates.

        `meanwhile` is work that needs neither, and so can hide the transfers.
        """
        if not self._blocks:
            if end is not None:
                self._send("value out", self._outgoing, end, _VALUE)
            meanwhile()
            self._complete("value in")
        elif self._side_stream is None:
            self._exchange(end)
        else:
            self._side_stream.wait_event(self._xp.cuda.get_current_stream().record())
            meanwhile()
            with self._side_stream:
                self._exchange(end)
        return self._incoming if self.start_may_change else None

    def _exchange(self, end: Array | None) -> None:
        before, after = self.position - 1, self.position + 1
        end = end if end is None else self._xp.ascontiguousarray(end)
        if end is None:
            self._comm.Recv(self._incoming, before, _VALUE)
        elif not self.start_may_change:
            self._comm.Send(end, after, _VALUE)
        else:  # In one call, or each rank would queue behind all those after it.
            self._comm.Sendrecv(end, after, _VALUE, self._incoming, before, _VALUE)

    def send_verdict(self, verdict: Verdict) -> None:
        self._send("verdict out", self._own_verdict, int(verdict), _VERDICT)

    def receive_verdict(self) -> None:
        self._complete("verdict in")
        self.predecessor = Verdict(self._their_verdict[0])

    def send_coarse(self, change: Array) -> None:
        self._comm.Send(change, self.position + 1, _COARSE)

    def receive_coarse(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        change = self._xp.empty(shape, dtype)
        self._comm.Recv(change, self.position - 1, _COARSE)
        return change

    def finish(self) -> None:
        for name in list(self._requests):
            self._complete(name)

    def _send(self, name: str, buffer: Array, content: Array | int, tag: int) -> None:
        self._complete(name)  # the buffer is free only then
        buffer[...] = content
        self._requests[name] = self._comm.Issend(buffer, self.position + 1, tag)

    def _complete(self, name: str) -> None:
        if name in self._requests:
            self._wait(self._requests.pop(name).Wait)


class Rehearsal(Pipeline):
    """Stands for two neighbours, so that one rank alone can compile the work between them.

    The predecessor passes on `state`, and has converged after two iterations.
    """

    def __init__(self, state: Array, xp: ModuleType) -> None:
        super().__init__(Alone(), Timeline(0), xp, state)
        self.first, self.has_successor, self.predecessor = 1, True, Verdict.ITERATING
        self._state, self._verdicts = state, iter((Verdict.ITERATING, Verdict.CONVERGED))

    def expect(self) -> None:
        pass

    def pass_values(self, end: Array | None, meanwhile: Callable[[], None]) -> Array | None:
        meanwhile()
        return self._state if self.start_may_change else None

    def send_verdict(self, verdict: Verdict) -> None:
        pass

    def receive_verdict(self) -> None:
        self.predecessor = next(self._verdicts)

    def send_coarse(self, change: Array) -> None:
        pass

    def receive_coarse(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self._xp.zeros(shape, dtype)
