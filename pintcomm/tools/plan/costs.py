"""Timing one rank's share of a step on this device, with the other ranks left out."""

# mypy: disable-error-code="override"
# `Alone` refuses every transfer, so its signatures promise never to return.

import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.blocks import BlockIntegrator
from pintcomm.controller.ranks import Layout
from pintcomm.controller.schedule import Interval
from pintcomm.controller.sdc.pfasst import PfasstIntegrator
from pintcomm.device import Device, cpu_device
from pintcomm.equations.system import System
from pintcomm.settings import Case
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.case.memory import memory_need
from pintcomm.simulation.methods import precision_of
from pintcomm.space.space import Space
from pintcomm.tools.plan.layouts import field_count, shrunken
from pintcomm.tools.plan.model import Costs, Effort, rounds
from sweepers.kernels.backend import Array, Backend
from sweepers.kernels.cpu import CpuBackend

_MOST_VALUES = {False: 1 << 20, True: 1 << 24}
"""The most values on which a CPU or a GPU is timed: enough to leave the caches, and quick."""
_MOST_SAMPLES = 50
_SECONDS_OF_SAMPLES = 0.1


@dataclass
class _Ledger:
    clock: Callable[[], float] = time.perf_counter
    messages: int = 0
    bytes: int = 0
    idle: float = 0.0
    """Seconds spent in standing in for other ranks."""

    def note(self, messages: int, size: int) -> None:
        self.messages += messages
        self.bytes += size


class _LastRank(Alone):
    """The last rank, whose share is the largest, of ranks that are not there.

    It notes what would travel, and receives zeros. So its values are wrong, but not its work.
    """

    def __init__(self, size: int, ledger: _Ledger, splits: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.rank, self.size, self._ledger, self._splits = size - 1, size, ledger, iter(splits)

    def Split(self, color: int | None = None, key: int = 0) -> "_LastRank":
        """Give the next of the layout's parts, or without a `color` all the ranks again."""
        return self if color is None else _LastRank(next(self._splits), self._ledger)

    def allgather(self, sendobj: Any) -> list[Any]:
        self._ledger.note(rounds(self.size), 0)
        return [sendobj]

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._ledger.note(rounds(self.size), recvbuf.nbytes - sendbuf.nbytes)
        recvbuf[...] = sendbuf

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        began = self._ledger.clock()
        array, (counts, offsets) = recvbuf
        self._ledger.note(rounds(self.size), sum(counts) * array.itemsize)
        for count, offset in zip(counts, offsets, strict=True):
            array.reshape(-1)[offset : offset + count] = 0
        self._ledger.idle += self._ledger.clock() - began


def check_space(case: Case, ranks: int) -> None:
    """Raise what a run would, if the grid of some level cannot be shared among so many."""
    system, comm = System(case), _LastRank(ranks, _Ledger())
    precision = precision_of(case.method)
    space = Space(system.grid, system.needs_complex_grid, precision, CpuBackend(), comm)
    for factor in case.method.coarsen:
        space = space.like(space.grid.coarsened(factor))


def measure_costs(
    case: Case, nodes: int, space: int, device: Device, in_pipeline: bool = False
) -> Costs:
    """Time a rank among `nodes` x `space`. A large grid is timed smaller, and scaled as N log N.

    `in_pipeline`, among time ranks, a sweep and its residual cannot be one graph on a GPU.
    """
    most = _MOST_VALUES[device != cpu_device] * space // field_count(case)
    shape = case.domain.shape
    if math.prod(shape) > most:  # it is scaled anyway, and a plan for it has many splits to time
        narrowest = 2 * space * math.prod(case.method.coarsen)
        shape = shrunken(shape, most // 2, narrowest, case.domain.has_chebyshev)
    points, timed = math.prod(case.domain.shape), math.prod(shape)
    larger = points / timed
    slower = larger * math.log(points + 1) / math.log(timed + 1)
    changes = {"domain.shape": list(shape), "parallel.nodes": nodes, "parallel.space": space}
    # One thread's own time leaves out whatever else the machine is busy with.
    is_one_thread = device == cpu_device and case.parallel.threads == 1
    ledger = _Ledger(time.thread_time if is_one_thread else time.perf_counter)
    # As `Ranks` asks for them.
    splits = tuple(size for size in (nodes, space, nodes * space) if size > 1)
    world = _LastRank(nodes * space, ledger, splits)
    timed_case = case.replace(changes)
    with (
        np.errstate(all="ignore"),
        Assembly(timed_case, device, world) as assembly,
    ):
        controller = assembly.controller
        assembly.fill()
        [step], backend = controller.schedule.upcoming(1), controller.integrator.backend
        integrator = controller.integrator
        if isinstance(integrator, PfasstIntegrator):
            integrator = integrator.serial
        assert not isinstance(integrator, BlockIntegrator)
        workload = integrator.workload(step, in_pipeline)
        firsts = [workload.first]
        if case.domain.has_chebyshev and not case.time.has_fixed_steps:
            # Each new step size is factored anew.
            shorter = Interval(step.t, step.dt / 4, step.t + step.dt / 4)
            firsts.append(integrator.workload(shorter, in_pipeline).first)
        in_turn = itertools.cycle(firsts)

        def first_and_diagnostics() -> None:
            next(in_turn)()
            if controller.reader.has_scalars:
                controller.reader.scalars(step.t, controller.state)
            if controller.cfl_rate:
                controller.cfl_rate(step.t, controller.state)

        handing_over = _handover(controller.state, backend)
        pieces = [first_and_diagnostics, workload.further, workload.turn, handing_over]
        first, further, turn, handover = (
            Effort(work.seconds * slower, work.messages, work.bytes * larger)
            for work in _time(pieces, backend, ledger)
        )
        on_gpu, layout = backend.on_gpu, Layout(1, nodes, space)
        need = memory_need(case, System(case), assembly.method, layout, on_gpu)
        return Costs(
            first,
            further,
            turn,
            handover=handover.seconds * larger / slower,
            state_bytes=controller.state.nbytes * larger,
            coarse_bytes=workload.coarse_bytes * larger,
            predicts=workload.predicts,
            memory=need.on_device + need.on_host * (not on_gpu),
            shape=shape,
            sends_block=device != cpu_device,
        )


def _handover(state: Array, backend: Backend) -> Callable[[], None]:
    """Copy into the pipeline's buffer and out of it. NCCL sends straight from a GPU's array."""
    buffer = state.copy()

    def hand_over() -> None:
        if not backend.on_gpu:
            buffer[...] = state
        state[...] = buffer

    return hand_over


def _time(pieces: list[Callable[[], None]], backend: Backend, ledger: _Ledger) -> list[Effort]:
    """Give each piece's low median, which passes over a cold start."""

    def once(piece: Callable[[], None]) -> Effort:
        backend.wait()
        ledger.messages, ledger.bytes, ledger.idle = 0, 0, 0.0
        began = ledger.clock()
        piece()
        backend.wait()
        return Effort(ledger.clock() - began - ledger.idle, ledger.messages, ledger.bytes)

    for piece in pieces * 2 * backend.on_gpu:
        piece()
    samples = [[once(piece) for piece in pieces]]
    deadline = time.perf_counter() + _SECONDS_OF_SAMPLES
    while len(samples) < _MOST_SAMPLES and time.perf_counter() < deadline:
        samples.append([once(piece) for piece in pieces])
    return [
        Effort(
            statistics.median_low(work.seconds for work in works),
            works[-1].messages,
            works[-1].bytes,
        )
        for works in zip(*samples, strict=True)
    ]
