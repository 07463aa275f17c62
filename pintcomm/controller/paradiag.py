"""ParaDiag as the controller's `BlockIntegrator`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pintcomm.controller.blocks import BlockIntegrator, BlockOutcome
from pintcomm.controller.convergence import Convergence, relative_change
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import DIVERGED, Attempt, Counts
from pintcomm.controller.schedule import Interval, as_array
from pintcomm.controller.unknowns import ChangeByUnknown
from sweepers.accuracy import ROUND_OFF_ULPS
from sweepers.kernels.backend import Array
from sweepers.paradiag.general import GeneralParaDiag
from sweepers.paradiag.iteration import ParaDiag
from sweepers.problems import Equations
from sweepers.scales import Scales
from sweepers.sweeper import Sweeper

_ROUGH_SWEEPS = 6


class ParaDiagIntegrator(BlockIntegrator):
    """Iterates on all steps of a block at once.

    The result is that of SDC, so a `sweeper` on the same nodes gives each step's values between
    them, and its error estimate.
    """

    needs_equal_steps = True

    def __init__(
        self,
        block: ParaDiag,
        sweeper: Sweeper,
        problem: Equations,
        ranks: Ranks,
        convergence: Convergence,
        alpha_for: Callable[[int], float],
        tolerance: float | None,
    ) -> None:
        """`alpha_for` gives α for so many steps, and `tolerance` is that of adaptive steps."""
        self._block, self._sweeper, self._problem, self._ranks = block, sweeper, problem, ranks
        self._convergence, self._alpha_for, self._tolerance = convergence, alpha_for, tolerance
        self.backend, self.team = sweeper.backend, sweeper.team
        self.state = self.backend.xp.zeros(problem.shape, problem.dtype)
        self.points, self.error_order = sweeper.rule.points, len(sweeper.rule.nodes)
        self._round_off = ROUND_OFF_ULPS * sweeper.epsilon
        self._scales: Scales | None = getattr(problem, "scales", None)
        self._steps: Sequence[Interval] = ()
        self._by_unknown = ChangeByUnknown.of(problem, ranks)

    def warm_up(self, step: Interval, dense: bool) -> None:
        width = self._ranks.layout.width
        self._steps = [step] * width
        self._block.begin(self.state, np.full(width, step.t), step.dt, self._alpha_for(width))
        self._block.iterate()
        if dense:
            self.value_of(0, 0.5)
        if self._tolerance:
            self._loaded(0).error(self._tolerance)

    def attempt_block(self, steps: Sequence[Interval]) -> BlockOutcome:
        block, alpha, changes = self._block, self._alpha_for(len(steps)), list[float]()
        self._steps = steps
        if self._scales:
            self._scales.remember(self.state)
        with np.errstate(all="ignore"):
            block.begin(self.state, as_array(steps)[0], steps[0].dt, alpha)
            while not self._convergence.is_over(changes):
                changes.append(self._change(block.iterate()))
        attempts = [Attempt(sweeps=len(changes))] * len(block.own_steps)
        outcome = self._convergence.outcome(attempts, changes)
        if outcome.failure or not self._tolerance:
            return outcome
        errors = (self._loaded(index).error(self._tolerance) for index in range(len(attempts)))
        judged = [Attempt(x, len(changes)) if math.isfinite(x) else DIVERGED for x in errors]
        return outcome._replace(attempts=judged)

    def _change(self, own: np.ndarray) -> float:
        """The largest change in any step, relative to the field's size in that step."""
        parts, team = self._ranks.world.allgather(own), self.team.size
        by_time = (
            np.max(parts[first : first + team], axis=0) for first in range(0, len(parts), team)
        )
        updates, sizes = np.concatenate(list(by_time), axis=1)
        # The transform gives each step the round-off of the largest, so none is judged below it.
        faintest = min(1.0, self._round_off / self._convergence.tolerance) * sizes.max(axis=0)
        change = relative_change(updates, np.maximum(sizes, faintest), self._problem)
        if not (self._by_unknown and math.isfinite(change)):
            return change
        block, steps, last = self._block, self._steps, None
        assert isinstance(block, GeneralParaDiag)
        if own_steps := block.own_steps:
            last = steps[own_steps[-1]].end, block.by_step(block.values[-1])[:, len(own_steps) - 1]
        return self._by_unknown.measure(block.by_unknown(), change, last, len(steps) * steps[0].dt)

    def _loaded(self, index: int) -> Sweeper:
        """The sweeper, with the values of one of this rank's steps."""
        sweeper, step = self._sweeper, self._steps[self._block.own_steps[index]]
        values = self._block.by_step(self._block.values)[: len(sweeper.values), :, index]
        sweeper.values[0] = values[0]
        sweeper.begin(step.t, step.dt)
        sweeper.node_values()[1:] = values[1:]
        sweeper.changed(start=True, nodes=True)
        return sweeper

    def value_of(self, index: int, theta: float | None) -> Array:
        if theta is not None:
            return self._loaded(index).value_at(theta)
        end = self._sweeper.values[0]  # since kernels need a state in one piece
        end[...] = self._block.by_step(self._block.values[-1])[:, index]
        return end

    def rough_step(self, step: Interval) -> None:
        self._sweeper.values[0] = self.state
        self._sweeper.advance(step.t, step.dt, _ROUGH_SWEEPS)
        self.state[...] = self._sweeper.values[0]

    def tidy(self) -> None:
        self._problem.tidy(self.state[None])

    def counts(self) -> Counts:
        block, sweeper = self._block, self._sweeper
        evaluations = sum(each.evaluations for each in (block, sweeper, self._by_unknown) if each)
        return Counts(evaluations, block.solves + sweeper.solves)
