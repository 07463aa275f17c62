"""Parareal and MGRIT as the controller's `BlockIntegrator`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pintcomm.controller.blocks import BlockIntegrator, BlockOutcome
from pintcomm.controller.convergence import Convergence, relative_change
from pintcomm.controller.mgrit.cycle import Cycle
from pintcomm.controller.mgrit.level import TimeLevel
from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import Counts
from pintcomm.controller.schedule import Interval, as_array
from pintcomm.controller.unknowns import ChangeByUnknown
from sweepers.kernels.backend import Array
from sweepers.problems import Equations, members_of

_MOST_KEPT_BYTES = 1 << 27
_FAILED_PREDICTION = "diverged in the coarse steps that predict it"


class MgritIntegrator(BlockIntegrator):
    """Iterates on the values between runs of fine steps.

    The values inside a run are not kept. Where they are wanted, the fine steps are made once more.
    """

    def __init__(
        self,
        problem: Equations,
        levels: Sequence[TimeLevel],
        ranks: Ranks,
        convergence: Convergence,
        relaxes_twice: bool,
    ) -> None:
        """`problem` is the finest level's."""
        self._problem, self._levels, self._fine = problem, levels, levels[0]
        self._ranks, self._convergence = ranks, convergence
        self.backend, self.team = problem.backend, ranks.team
        self.state = self.backend.xp.zeros(problem.shape, problem.dtype)
        self.points, self.error_order = self._fine.single.points, 1
        self.slice_steps, self._ratio = levels[-1].stride, levels[1].stride
        self._cycle = Cycle(levels, relaxes_twice, ranks.time, self.backend)
        self._kept: dict[int, Array] = {}
        """The ends of some of this rank's steps, by their indices."""
        self._held: int | None = None
        """The step whose end the single fine propagator holds."""
        self._measured: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0))
        """The last iteration's largest differences and sizes, shaped (members, fields)."""
        self._by_unknown = ChangeByUnknown.of(problem, ranks)

    @np.errstate(over="ignore", invalid="ignore")  # The block's failure says more.
    def attempt_block(self, steps: Sequence[Interval]) -> BlockOutcome:
        cycle, convergence = self._cycle, self._convergence
        share = self._ranks.layout.batch * self.slice_steps
        first = self._ranks.step_index * share
        own = steps[first : first + share]
        self._kept, self._held = {}, None
        if own:
            cycle.predict(self.state, as_array(own), steps[0].dt, first, first + share < len(steps))
        if math.isnan(self._change(cycle.values if own else None)):
            return BlockOutcome((), (), _FAILED_PREDICTION)
        until_exact = math.ceil(len(steps) / (self._ratio * cycle.gain))
        changes: list[float] = []
        while len(changes) < until_exact and not convergence.is_over(changes):
            old = cycle.values if own else None
            if own:
                cycle.iterate()
            change = self._change(old)
            if self._by_unknown and math.isfinite(change):
                last = (own[-1].end, cycle.values[-1]) if own else None
                span = steps[-1].end - steps[0].t
                change = self._by_unknown.measure(self._moduli(old), change, last, span)
            changes.append(change)
        is_exact = len(changes) == until_exact
        if is_exact and math.isfinite(changes[-1]):
            changes += [0.0] * ((convergence.iterations or 0) - until_exact)
        return convergence.outcome(self._fine.attempts if own else (), changes, is_exact)

    def _change(self, old: Array | None) -> float:
        """Measure the iterate against `old`, over the block. A rank without steps gives None."""
        problem, xp = self._problem, self.backend.xp
        fields, members = problem.shape[0], members_of(problem)
        largest = np.zeros((2, fields, members))
        if old is not None and old.size:
            new, rows = self._cycle.values, (len(old) * fields * members, -1)
            by_row = xp.stack([abs(each).reshape(rows).max(axis=1) for each in (new - old, new)])
            largest[...] = self.backend.to_host(by_row).reshape(2, -1, fields, members).max(axis=1)
        on_team = self.team.gather(largest).max(axis=0)
        differences, sizes = np.max(self._ranks.time.allgather(on_team), axis=0)
        self._measured = differences.T, sizes.T
        return relative_change(*self._measured, problem)

    def _moduli(self, old: Array | None) -> Array:
        """Give each unknown's largest difference from `old`, and its largest value."""
        xp = self.backend.xp
        if old is None:
            return xp.zeros((2, self.state.size), self.state.real.dtype)
        new = self._cycle.values
        return xp.stack([abs(each).max(axis=0).reshape(-1) for each in (new - old, new)])

    def changes_by_member(self) -> np.ndarray:
        pairs = zip(*self._measured, strict=True)
        return np.array([relative_change(change, size, self._problem) for change, size in pairs])

    def expect(self, indices: Sequence[int], dense: bool) -> None:
        """Find the wanted values in one pass over all runs, if that beats one run at a time."""
        wanted = {n for index in indices for n in (index - dense, index) if self._is_inner(n)}
        if not wanted:
            return
        serial = sum({n // self._ratio: n % self._ratio + 1 for n in sorted(wanted)}.values())
        passes = math.ceil(self._levels[1].count / self._fine.batched.slices)
        at_once = self._fine.count
        if self.backend.on_gpu:  # where a step of all slices costs little more than that of one
            at_once = min(at_once, 2 * passes * self._ratio)
        is_worthwhile = serial * self._ranks.layout.time >= at_once  # Ranks would take turns.
        state_bytes = self.team.largest(self.state.nbytes)
        if is_worthwhile and len(wanted) * state_bytes <= _MOST_KEPT_BYTES:
            self._kept = {n: end.copy() for n, end in self._inner_ends() if n in wanted}

    def own_ends(self, count: int) -> Iterator[tuple[int, Array]]:
        if not count:
            return
        inner = sum(map(self._is_inner, range(count)))
        is_kept = sum(index < count for index in self._kept) == inner
        for index, end in self._kept.items() if is_kept else self._inner_ends():
            if index < count:
                yield index, self.backend.xp.ascontiguousarray(end)
        for index in range(count):
            if not self._is_inner(index):
                yield index, self._end_of(index)

    def value_of(self, index: int, theta: float | None) -> Array:
        if theta is None:
            return self._end_of(index)
        fine, start = self._fine, self._end_of(index - 1)
        fine.single.load(start[None].copy())
        self._held = None
        return fine.single.inside(float(fine.times[index]), fine.length(index), theta)

    def _is_inner(self, index: int) -> bool:
        """Whether the step ends between two C-points."""
        return bool((index + 1) % self._ratio) and index + 1 < self._fine.count

    def _inner_ends(self) -> Iterator[tuple[int, Array]]:
        self._held = None
        for steps, ends in self._fine.inner_values(self._cycle.values[:-1], self._ratio):
            yield from zip(range(self._fine.count)[steps], ends, strict=True)

    def _end_of(self, index: int) -> Array:
        fine, values = self._fine, self._cycle.values
        if not self._is_inner(index):
            return values[math.ceil((index + 1) / self._ratio)]
        if index in self._kept:
            return self._kept[index]
        run = index // self._ratio
        if self._held is None or not run * self._ratio <= self._held <= index:
            fine.single.load(values[run : run + 1])
            self._held = run * self._ratio - 1
        fine.single.steps(fine.times[self._held + 1 : index + 1, None], fine.length(index))
        self._held = index
        return fine.single.values[0]

    def warm_up(self, step: Interval, dense: bool) -> None:
        for level in self._levels:
            dt = level.stride * step.dt
            level.single.warm_up(step.t, dt, level is self._levels[-1])
            if level.batched is not level.single:
                level.batched.warm_up(step.t, dt, False)
        if dense:
            self._fine.single.inside(step.t, step.dt, 0.5)

    def rough_step(self, step: Interval) -> None:
        single, self._held = self._fine.single, None
        single.load(self.state[None])
        single.step(np.array([step.t]), step.dt)
        self.state[...] = single.values[0]

    def tidy(self) -> None:
        self._problem.tidy(self.state[None])

    def counts(self) -> Counts:
        each = [counts for level in self._levels for counts in level.counts()]
        each += [Counts(self._by_unknown.evaluations, 0)] if self._by_unknown else []
        return Counts.total(each)
