"""Counting sweeps, by running the real controller for a run's first blocks."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.sdc.integrator import SdcIntegrator
from pintcomm.controller.sdc.pfasst import PfasstIntegrator
from pintcomm.errors import ConvergenceError
from pintcomm.records import Pause, Position
from pintcomm.settings import Case
from pintcomm.simulation.assembly import Assembly
from pintcomm.tools.plan.layouts import field_count
from pintcomm.tools.plan.model import CountedBlock, SweepCounts

MOST_TIME_RANKS = 16
_EFFORT = 3e7
"""Values swept in one count, after which it stops early: a second or two."""
_VALUES_PER_CALL = 5000
"""What a sweep costs however small its grid."""


class _Reached(NamedTuple):
    position: Position
    sweeps: tuple[int, ...]
    effort: float


def _blocks(case: Case, ranks: int = 1) -> Iterator[_Reached]:
    """Run the blocks of so many time ranks as a batch, which makes the same sweeps.

    They are counted as they are made, since rejected steps are never reported.
    """
    with Assembly(case.replace({"parallel.batch": ranks}), "cpu", Alone()) as assembly:
        controller, effort, before = assembly.controller, 0.0, 0
        integrator, controller.warn = controller.integrator, lambda _: None
        values = math.prod(case.domain.shape) * field_count(case)
        # Steps that are watched come one to a block.
        events = assembly.events(with_fields=getattr(integrator, "is_plain", False))
        pauses = (event for event in events if isinstance(event, Pause))
        next(pauses)
        for pause in pauses:
            tried = controller.tally.own_sweeps
            sweeps = tuple(filter(None, [tried - before]))
            if sweeps and isinstance(integrator, PfasstIntegrator):
                sweeps = tuple(attempt.sweeps for attempt in integrator.latest.attempts)
                if ranks > 1 and integrator.latest.warning:
                    raise ConvergenceError(integrator.latest.warning)
            before, effort = tried, effort + sum(sweeps) * (values + _VALUES_PER_CALL)
            yield _Reached(pause.position, sweeps, effort)


class Pace:
    """How many steps a run on one rank takes to reach a time."""

    def __init__(self, case: Case) -> None:
        time = case.time
        self._times, self._steps = [time.start], [0.0]
        dt = time.dt or 0.0
        if not time.has_fixed_steps:
            for position, _, effort in _blocks(case):
                self._times.append(position.t)
                self._steps.append(position.steps)
                dt = position.dt
                if effort > 2 * _EFFORT and position.steps:
                    break
        self.is_extrapolated = not time.has_fixed_steps and self._times[-1] < time.end
        self.steps = round(self._steps[-1]) + math.ceil((time.end - self._times[-1]) / dt - 1e-9)
        self._times.append(time.end)
        self._steps.append(self.steps)
        self._is_adaptive = not time.has_fixed_steps

    def progress(self, position: Position) -> float:
        if self._is_adaptive:
            return float(np.interp(position.t, self._times, self._steps))
        return position.steps


def count_sweeps(case: Case, ranks: int, pace: Pace, steps: int) -> SweepCounts:
    """On so many time ranks, over about the first `steps`, and at least two blocks.

    `case` must not fix a layout. Raises `ConvergenceError` where a run would, or where
    `pint.iterations` are too few for so many ranks.
    """
    # Adaptive steps start short, and take some blocks to find their size.
    steps, least = (4 * steps, 6) if case.time.tolerance else (steps, 2)
    reached: list[_Reached] = []
    for block in _blocks(case, ranks):
        kept = block.position.steps - (reached[-1].position.steps if reached else 0)
        reached.append(block)
        is_enough = pace.progress(block.position) >= steps or block.effort > _EFFORT
        needed = least if block.effort <= 2 * _EFFORT else min(least, 3)
        # A block that lost steps may be the last before an error.
        may_stop = kept == ranks if case.time.has_fixed_steps else kept > 0
        if is_enough and may_stop and len(reached) >= needed:
            break
    marks = [0.0, *(pace.progress(block.position) for block in reached)]
    gains = (after - before for before, after in pairwise(marks))
    blocks = tuple(
        CountedBlock(block.sweeps, gain) for block, gain in zip(reached, gains, strict=True)
    )
    return SweepCounts(blocks, pace.steps - marks[-1])


def residual_of_fixed_sweeps(case: Case) -> float:
    """Give what `method.sweeps` leave in the first step, rounded down to a power of ten."""
    with Assembly(case, "cpu", Alone()) as assembly:
        assembly.fill()
        controller = assembly.controller
        assert isinstance(controller.integrator, SdcIntegrator)
        reached = controller.integrator.attempt(controller.schedule.upcoming(1)).residuals[-1]
    least = 1e-5 if case.method.precision == "single" else 1e-12
    return float(f"1e{math.floor(math.log10(max(least, min(reached, 1e-3))))}")
