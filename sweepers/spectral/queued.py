"""Whole steps that measure every sweep's residual, for the host to judge afterwards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sweepers.kernels.backend import Work, in_sequence
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import Operand, Place, Total, Value
from sweepers.listed import Listing
from sweepers.modes.mode import Mode
from sweepers.problems import Gauge
from sweepers.reuse import built_once
from sweepers.spectral.residual import ResidualMeter
from sweepers.spectral.sequence import Sequencer
from sweepers.spectral.workspace import Workspace
from sweepers.sweeper import Freshness, Residual, Sweeper

LANES = 2
"""Steps in flight: the device makes one while the host judges the other."""


class _Part(NamedTuple):
    """A compiled script, and those of its maps that leave totals for the host."""

    script: Listing
    work: Work
    measures: list[Map]


class _Step(NamedTuple):
    work: Work
    sizes: list[Map]
    residuals: list[Map]
    evaluations: int
    solves: int


class StepQueue:
    """Makes steps of a given number of sweeps on one rank, each as one graph, without waiting.

    Each lane has its own totals and a copy of its step's start, so that the step can be undone.
    """

    def __init__(
        self,
        sweeper: Sweeper,
        arrays: Workspace,
        sequencer: Sequencer,
        meter: ResidualMeter,
        residual: Map,
    ) -> None:
        self._sweeper, self._arrays, self._sequencer = sweeper, arrays, sequencer
        self._meter, self._residual, self._backend = meter, residual, sweeper.backend
        xp, on_gpu = self._backend.xp, self._backend.on_gpu
        self._starts = [xp.zeros_like(arrays.values[:1]) for _ in range(LANES)]
        self._ends = [xp.cuda.Event(disable_timing=True) for _ in range(LANES * on_gpu)]

    def launch(self, lane: int, t: float, dt: float, sweeps: int) -> None:
        """Queue a step, which leaves its end in the place of the start value."""
        self._sweeper.begin(t, dt)
        self._step(lane, sweeps).work()
        if self._ends:
            self._ends[lane].record()

    def residuals(self, lane: int, sweeps: int) -> Iterator[Residual]:
        """Wait for this lane's step alone, and give the residual after each of its sweeps."""
        step = self._step(lane, sweeps)
        if self._ends:
            self._ends[lane].synchronize()
        sizes = np.concatenate([part.sink.values for part in step.sizes], axis=-1)
        return (self._meter.judge(part.sink.values, sizes) for part in step.residuals)

    def keep(self, lane: int, sweeps: int) -> None:
        """Count the step's work, which is thereby the same as if each sweep had been judged."""
        step = self._step(lane, sweeps)
        self._sweeper.evaluations += step.evaluations
        self._sweeper.solves += step.solves

    def undo(self, lane: int) -> None:
        """Go back to the start of this lane's step, whatever has been queued since."""
        self._arrays.values[:1] = self._starts[lane]

    @built_once
    def _step(self, lane: int, sweeps: int) -> _Step:
        later = [self._later_sweep(lane, made) for made in range(1, sweeps)]
        parts = [self._first_sweep(lane), *later, self._ending(lane)]
        work = in_sequence([part.work for part in parts])
        is_replayable = all(op.is_replayable for part in parts for op in part.script.ops)
        return _Step(
            self._backend.replayable(work) if is_replayable else work,
            parts[0].measures,
            [measure for part in parts[1:] for measure in part.measures],
            sum(part.script.evaluations for part in parts),
            sum(part.script.solves for part in parts),
        )

    @built_once
    def _first_sweep(self, lane: int) -> _Part:
        gauge: Gauge = self._arrays.problem.gauge(self._arrays.values[:1])
        script = Listing(Freshness(True, True, self._sweeper.rule.unknowns), list(gauge.ops))
        self._sequencer.sweep(script, self._sweeper.scheme.stage(0))
        self._sequencer.refresh(script)
        return self._compiled(script, gauge.ops)

    @built_once
    def _later_sweep(self, lane: int, made: int) -> _Part:
        """The residual of the sweep before reads what this one does, so they share a kernel."""
        script = Listing(Freshness(False, False, range(0)))
        self._sequencer.sweep(script, self._sweeper.scheme.stage(made))
        self._sequencer.refresh(script)
        update = script.ops[0]
        assert isinstance(update, Map)
        script.ops[0] = _at_once(self._residual, update)
        return self._compiled(script, script.ops[:1])

    @built_once
    def _ending(self, lane: int) -> _Part:
        def formula(mode: Mode, start: Operand) -> None:
            self._arrays.blocks(start)[0] = mode.u[0]
            mode.u[0] = self._sequencer.end_value(mode)

        ops: list[Op] = [_at_once(self._residual, self._arrays.map(formula, self._starts[lane]))]
        return self._compiled(Listing(Freshness(False, False, range(0)), ops), ops)

    def _compiled(self, script: Listing, measuring: list[Op]) -> _Part:
        measures = [op for op in measuring if isinstance(op, Map) and op.trace.totals]
        return _Part(script, self._backend.compile(script.ops), measures)


def _at_once(measure: Map, update: Map) -> Map:
    """Make a map with the totals of one and the stores of the other, which read the same values."""

    def formula(*operands: Operand) -> list[Total]:
        def replay(op: Map, own: tuple[Operand, ...]) -> tuple[dict[Place, Value], list[Total]]:
            return op.trace.replay(own[0].trace, lambda at: own[at.operand][at.block, at.row])

        of_measure, of_update = operands[: len(measure.stacks)], operands[len(measure.stacks) :]
        for place, value in replay(update, of_update)[0].items():
            of_update[place.operand][place.block, place.row] = value
        return replay(measure, of_measure)[1]

    return Map(formula, *measure.stacks, *update.stacks, members=measure.members)
