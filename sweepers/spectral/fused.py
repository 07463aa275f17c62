"""Running a spectral sweep's operations, each piece of work compiled once as one list."""

from abc import abstractmethod

import numpy as np

from sweepers.accuracy import error_ratio, time_blur
from sweepers.collocation import Gap
from sweepers.kernels.backend import Array
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import Operand
from sweepers.listed import ListedSweeper, Listing
from sweepers.modes.mode import Mode
from sweepers.preconditioners import Scheme
from sweepers.problems import Clock, Problem, Times
from sweepers.reuse import built_once
from sweepers.spectral.queued import StepQueue
from sweepers.spectral.residual import meter_for, residual_totals
from sweepers.spectral.sequence import Formulas, Sequencer
from sweepers.spectral.workspace import Workspace
from sweepers.sweeper import Residual
from sweepers.team import Team


class FusedSweeper(ListedSweeper):
    """The fast sweeper for a problem with a symbol. A subclass gives its formulas at one mode."""

    def __init__(
        self,
        problem: Problem,
        scheme: Scheme,
        team: Team,
        formulas: Formulas,
        is_coarse: bool,
    ) -> None:
        super().__init__(problem, scheme, team)
        self._arrays = Workspace(problem, self.values, is_coarse)
        self.rates = self._arrays.rates
        self.correction: Array = self._arrays.correction
        """That of FAS. It is None on the finest level."""
        self._sequencer = Sequencer(self._arrays, scheme, team, formulas)
        self._meter = meter_for(self, self._arrays.symbol.mode_weight)
        self._probe = Clock(problem, 1)

    @property
    def spare(self) -> Array:
        return self._arrays.spare

    @abstractmethod
    def _estimate(self) -> Array:
        """Put the step's estimated error in the spare state, and return that."""

    def _step_size_changed(self) -> None:
        """Renew what depends on `dt`."""

    # Stepping.

    def begin(self, t: Times, dt: float) -> None:
        is_new_size = dt != self.dt
        super().begin(t, dt)
        self._meter.forget_sizes()
        if is_new_size or not self.problem.is_autonomous:
            self._arrays.clock.set_step(t, dt, self.rule.points)
        if is_new_size:
            self._step_size_changed()

    def changed(self, *, start: bool, nodes: bool) -> None:
        super().changed(start=start, nodes=nodes)
        self._meter.start_has_moved |= start

    def take_slice(self, batched: "FusedSweeper", index: int, sweeps_made: int) -> None:
        """Go on with one slice of another sweeper, which has had so many sweeps."""
        assert isinstance(batched.t, np.ndarray)
        self.begin(float(batched.t[index]), batched.dt)
        corrections = (self.correction, batched.correction)
        for own, whole in ((self.values, batched.values), (self.rates, batched.rates), corrections):
            if own is not None and whole is not None:
                own[...] = whole.reshape(*own.shape[:2], -1, own.shape[2])[:, :, index]
        self._freshness, self._sweeps_made = batched._freshness, sweeps_made

    def sweep(self) -> None:
        self._run(self._sequencer.sweep, self.scheme.stage(self._sweeps_made))
        self._sweeps_made += 1

    def evaluate(self) -> None:
        self._run(self._sequencer.refresh)

    def advance(self, t: Times, dt: float, sweeps: int) -> None:
        self.begin(t, dt)
        self._run(self._sequencer.whole_step, sweeps)

    def _integrate_to_end(self) -> Array:
        self._run(self._sequencer.integrate_to_end)
        return self.spare[0]

    # The residual and the defect.

    def residual(self) -> Residual:
        self._run(self._measure, None, self._meter.wants_sizes)
        return self._meter.read(self._residual_map(), self._gauge(0))

    def residuals(self) -> list[Residual]:
        return self._meter.by_slice(self.residual())

    def sweep_and_measure(self) -> Residual:
        self._run(self._measure, self.scheme.stage(self._sweeps_made), self._meter.wants_sizes)
        self._sweeps_made += 1
        return self._meter.read(self._residual_map(), self._gauge(0))

    def queue(self) -> StepQueue:
        """Make a queue for whole steps whose residuals are judged afterwards."""
        return StepQueue(self, self._arrays, self._sequencer, self._meter, self._residual_map())

    def _measure(self, script: Listing, stage: int | None, with_sizes: bool) -> None:
        """List the residual's totals, after a sweep with this stage's matrix if one is given."""
        if stage is not None:
            self._sequencer.sweep(script, stage)
        self._sequencer.refresh(script)
        script.ops.append(self._residual_map())
        if with_sizes:
            script.ops += self._gauge(0).ops

    @built_once
    def _residual_map(self) -> Map:
        return self._arrays.map(lambda mode: residual_totals(mode, self._sequencer.defects(mode)))

    def defect(self) -> Array:
        self._run(self._find_defect)
        return self._defect_map()[1]

    def _find_defect(self, script: Listing) -> None:
        self._sequencer.refresh(script)
        script.ops.append(self._defect_map()[0])

    @built_once
    def _defect_map(self) -> tuple[Map, Array]:
        def formula(mode: Mode, out: Operand) -> None:
            for m, defect in self._sequencer.defects(mode).items():
                self._arrays.blocks(out)[m] = defect

        defect = self.backend.xp.zeros_like(self.values)
        return self._arrays.map(formula, defect), defect

    def match_defect(self, target: Array) -> None:
        self.correction.fill(0)
        self.backend.xp.subtract(target, self.defect(), out=self.correction)

    # Sizes and errors.

    def error(self, tolerance: float) -> float:
        self._estimate()
        points = (0, len(self.values) - 1, None)
        self._run(self._gauge_at, *points)
        sizes = [self._gauge(point).totals() for point in points]
        for gap in self.rule.gaps:
            self._probe.set([self.t + self.dt * gap.probe(tolerance)])
            self._run(self._estimate_in_gap, gap.end)
            sizes.append(self._gauge(None).totals())
        start, end, *estimates = self.team.gather(np.stack(sizes)).max(axis=0)
        estimate, problem = np.max(estimates, axis=0), self.problem
        blur = time_blur(self.t, self.dt)
        return error_ratio(estimate, start, end, tolerance, problem.dtype, problem.drivers, blur)

    def _estimate_in_gap(self, script: Listing, end: int) -> None:
        """Gauge what a jump could add. Only N can jump, and `rates[0]` is free to hold it."""
        gap: Gap = self.rule.gaps[end]
        spare = self.spare

        def formula(mode: Mode, out: Operand) -> None:
            terms = (weight * mode.N[j] for j, weight in enumerate(gap.weights))
            missed = sum(terms, 0 * mode.N[0]) * mode.dt
            # A stiff mode forgets what it missed.
            self._arrays.blocks(out)[0] = mode.L.solve_shifted(mode.dt * gap.width, missed)

        (self._sequencer.integrate_to_end if end else self._sequencer.refresh)(script)
        value = spare if end else self.values[:1]
        if self.problem.has_explicit:
            script.ops += self.problem.explicit(value, self.rates[:1], self._probe.numbers)
        script.ops += [self._arrays.map(formula, spare), *self._gauge(None).ops]
        script.evaluations += len(self.team.own(range(1)))
