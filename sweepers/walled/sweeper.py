"""SDC between walls, on Radau-right nodes.

The collocation residual would need M's inverse, and would hold the tau terms, which never vanish.
So what a sweep changes stands for it: both to judge convergence, and as the defect that a coarse
level matches.
"""

import functools

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.kernels.functions import largest, taxicab
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import BATCH, Operand, Total
from sweepers.listed import ListedSweeper, Listing
from sweepers.preconditioners import Scheme
from sweepers.problems import Clock, Times, members_of
from sweepers.reuse import built_once
from sweepers.spectral.residual import meter_for
from sweepers.sweeper import Freshness, Residual
from sweepers.team import Team
from sweepers.walled.errors import ErrorGauges, balanced_rate
from sweepers.walled.problem import Factors, WalledProblem
from sweepers.walled.sequence import WalledSequencer
from sweepers.walled.sums import weighted

_SOLVE_ROUND_OFF = 8
"""How much more round-off a banded solve leaves than a division does."""


class WalledSweeper(ListedSweeper):
    """Sweeps with a solve that imposes walls and constraints at every node."""

    problem: WalledProblem

    def __init__(
        self, problem: WalledProblem, scheme: Scheme, team: Team, is_coarse: bool = False
    ) -> None:
        assert scheme.rule.quadrature == "radau-right"
        if is_coarse:  # A correction holds for one matrix only.
            scheme = Scheme(scheme.rule, scheme.implicit[-1:], scheme.explicit)
        super().__init__(problem, scheme, team)
        xp = self.backend.xp
        self.rates = xp.zeros_like(self.values)
        self._correction = xp.zeros_like(self.values) if is_coarse else None
        self._next_update: Array | None = None
        """What the next sweep will add, where `match_defect` has just arranged that."""
        self._sequencer = WalledSequencer(problem, scheme, team, self.values, self.rates)
        self._meter = meter_for(self, problem.mode_weight)
        self._weights = Clock(problem, len(self.values), is_shared=True)
        self._probe = Clock(problem, 1)

    @functools.cached_property
    def spare(self) -> Array:
        return self.backend.xp.zeros_like(self.values[:1])

    # Stepping.

    def begin(self, t: Times, dt: float) -> None:
        super().begin(t, dt)
        self._meter.forget_sizes()
        self._sequencer.begin(t, dt)
        self._next_update = None

    def changed(self, *, start: bool, nodes: bool) -> None:
        super().changed(start=start, nodes=nodes)
        self._meter.start_has_moved |= start
        self._next_update = None

    def take_slice(self, batched: "WalledSweeper", index: int, sweeps_made: int) -> None:
        """Go on with one slice of another coarse level, which has had so many sweeps."""
        assert isinstance(batched.t, np.ndarray)
        assert self._correction is not None
        self.begin(float(batched.t[index]), batched.dt)

        def own(stack: Array) -> Array:
            return stack.reshape(*stack.shape[:2], -1, self.values.shape[2])[:, :, index]

        self.values[...], self.rates[...] = own(batched.values), own(batched.rates)
        self._correction[...] = own(batched._correction)
        if batched._next_update is not None:
            self._next_update = own(batched._next_update)
        self._freshness, self._sweeps_made = batched._freshness, sweeps_made

    def sweep(self) -> None:
        if self._next_update is None:
            self._run(self._sweep, self.scheme.stage(self._sweeps_made))
        else:
            self.values += self._next_update
            self._next_update = None
        self._sweeps_made += 1

    def _sweep(self, script: Listing, stage: int) -> None:
        self._sequencer.sweep(script, stage, keeps=True)
        if self._correction is not None:
            script.ops.append(self._correcting())
            script.freshness = Freshness(False, False, self.rule.unknowns)

    @built_once
    def _correcting(self) -> Map:
        def formula(u: Operand, correction: Operand) -> None:
            for row in range(self.problem.shape[0]):
                u[BATCH, row] += correction[BATCH, row]

        assert self._correction is not None
        return Map(formula, self.values[1:], self._correction[1:], batch=len(self.values) - 1)

    def evaluate(self) -> None:
        self._run(self._sequencer.refresh)

    def advance(self, t: Times, dt: float, sweeps: int) -> None:
        self.begin(t, dt)
        self._run(self._sequencer.whole_step, sweeps)

    def _integrate_to_end(self) -> Array:
        raise AssertionError("the last node is the step's end")

    # The residual and the defect.

    def residual(self) -> Residual:
        """What the last sweep has changed, and any change of the start value since."""
        self._run(self._measure, self._meter.wants_sizes)
        return self._meter.read(self._update_map(), self._gauge(0))

    def residuals(self) -> list[Residual]:
        return self._meter.by_slice(self.residual())

    def _measure(self, script: Listing, with_sizes: bool) -> None:
        script.ops += [self._update_map(), *(self._gauge(0).ops if with_sizes else ())]

    @built_once
    def _update_map(self) -> Map:
        """The map that measures what a sweep has changed.

        Its totals are laid out as `residual_totals` are, with a group in place of a field.
        """
        points, last = range(len(self.values)), len(self.values) - 1

        def formula(u: Operand, old: Operand, clock: Operand) -> list[Total]:
            totals, updates, peaks = [], [], []
            for rows in self.problem.groups:
                sizes = [largest(*(taxicab(u[m, i] - old[m, i]) for i in rows)) for m in points]
                peaks.append(largest(*(taxicab(u[last, i]) for i in rows)))
                # The sum keeps a NaN, which `largest` may drop.
                sizes[0] += sum(taxicab(u[last, i] - u[last, i]) for i in rows)
                totals += [*(Total("sum", size) for size in sizes), Total("max", peaks[-1])]
                updates += sizes
            rates = (balanced_rate(balance, u, last) for balance in self.problem.balances)
            terms = largest(*peaks, largest(*rates) * clock[0, 0]) * _SOLVE_ROUND_OFF
            for pair in self.problem.oscillators:
                terms = largest(terms, peaks[pair.u] * pair.gain(clock[0, 0]))
            return [*totals, Total("max", largest(*updates)), Total("max", terms)]

        stacks = (self.values, self._sequencer.previous, self._sequencer.step_size)
        return Map(formula, *stacks, members=members_of(self.problem))

    def defect(self) -> Array:
        """What another sweep would add to the values."""
        self._next_update = None
        self._run(self._sweep, len(self.scheme.implicit) - 1)
        self._run(self._take_back)
        return self._sequencer.previous

    def _take_back(self, script: Listing) -> None:
        def formula(u: Operand, old: Operand) -> None:
            for row in range(self.problem.shape[0]):
                u[BATCH, row], old[BATCH, row] = old[BATCH, row], u[BATCH, row] - old[BATCH, row]

        stacks = (self.values, self._sequencer.previous)
        script.ops.append(Map(formula, *stacks, batch=len(self.values)))
        script.freshness = Freshness(False, False, self.rule.unknowns)

    def match_defect(self, target: Array) -> None:
        assert self._correction is not None
        self._correction.fill(0)
        self.backend.xp.subtract(target, self.defect(), out=self._correction)
        self._next_update = target

    # Values between the nodes, and errors.

    def value_at(self, theta: float) -> Array:
        self._combine(1.0, self.rule.dense_weights(theta)[0])
        return self.spare[0]

    def _combine(self, total: float, weights: np.ndarray) -> None:
        """Put Σ_j weights_j u_j in the spare state. The weights add up to `total`."""
        self.node_values()
        self._weights.set([total, *weights[1:]])
        self._run(self._list_combination)

    def _list_combination(self, script: Listing) -> None:
        script.ops.append(self._combination())

    @built_once
    def _combination(self) -> Map:
        def formula(out: Operand, u: Operand, weights: Operand) -> None:
            for row in range(self.problem.shape[0]):
                # Differences from the start, so that a field's size adds no round-off.
                changes = ((u[j, row] - u[0, row]) * weights[j, 0] for j in self.rule.unknowns)
                out[0, row] = u[0, row] * weights[0, 0] + sum(changes)

        return Map(formula, self.spare, self.values, self._weights.numbers)

    def error(self, tolerance: float) -> float:
        problem = self.problem
        self._combine(0.0, self.rule.error_weights[0])
        if problem.walls_move or problem.sources_move:
            self._run(self._without_given_values)
        self._run(self._gauge_step)
        sizes = [*self._ends.totals(), self._gauge(None).totals()]
        if problem.may_jump:
            [gap] = self.rule.gaps
            self._probe.set([self.t + self.dt * gap.probe(tolerance)])
            self._gap_factors.set(self.dt * gap.width)
            self._run(self._estimate_in_gap)
            sizes.append(self._gauge(None).totals())
        largest = self.team.gather(np.stack(sizes)).max(axis=0)
        return self._ends.ratio(largest, self.t, self.dt, tolerance)

    @functools.cached_property
    def _ends(self) -> ErrorGauges:
        return ErrorGauges(self.problem, self.values[:1], self.values[-1:])

    def _gauge_step(self, script: Listing) -> None:
        script.ops += [*self._ends.ops, *self._gauge(None).ops]

    def _without_given_values(self, script: Listing) -> None:
        """Take the changes of wall values and sources out of the error estimate.

        They are exact at every node, and no step would be short enough for one that jumps.
        """
        script.ops += self._filtered(self.problem.projection(), self.spare, np.ones(1), False)
        script.solves += len(self.team.own(range(1)))

    @functools.cached_property
    def _gap_factors(self) -> Factors:
        return self.problem.factors()

    def _estimate_in_gap(self, script: Listing) -> None:
        """Gauge what a jump of N could add. A stiff mode forgets what it missed."""
        self._sequencer.refresh(script)
        script.ops += self.problem.explicit(self.values[:1], self.rates[:1], self._probe.numbers)
        script.ops += self._filtered(self._gap_factors, self.rates, self.rule.gaps[0].weights, True)
        script.ops += self._gauge(None).ops
        script.evaluations += len(self.team.own(range(1)))
        script.solves += len(self.team.own(range(1)))

    def _filtered(
        self, factors: Factors, stack: Array, weights: np.ndarray, is_rate: bool
    ) -> list[Op]:
        """Solve for the spare state, with a sum of a stack's states as the only given value."""

        def formula(out: Operand, rhs: Operand, given: Operand, clock: Operand) -> None:
            for row, evolves in enumerate(self.problem.is_differential):
                total = weighted(weights * evolves, given, row)
                out[0, row], rhs[0, row] = 0, total * clock[0, 0] if is_rate else total

        fill = Map(formula, self.spare, self.rates, stack, self._sequencer.step_size)
        return [fill, *self.problem.solve([factors], self.rates[:1], self.spare, None)]
