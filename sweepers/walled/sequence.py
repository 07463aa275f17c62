"""The order of a sweep's operations between walls. With q = QI_mm, node m solves

    u_m - dt q L (u_m + c)  =  u_0 + dt Σ_j ((Q - QE)_mj N_j^old + QE_mj N_j^new)
    c  =  Σ_j ((Q - QI)_mj u_j^old + QI_mj u_j^new) / q

where new values are those of earlier nodes. Walls and constraints hold at the node's own time:
integrating them by Q, like an equation, would fall to first order.

A multiplier takes up any offset of its own, so it gets none: with one, a pressure would converge
more slowly than the fields, and could grow from step to step. Its solves then give (Q p)_m / q,
from which p follows once all nodes have been solved.
"""

import functools
import itertools

import numpy as np

from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Call, Map, Op
from sweepers.kernels.tracing import Operand
from sweepers.listed import Evaluations, Listing
from sweepers.preconditioners import Scheme
from sweepers.problems import Clock, Times
from sweepers.reuse import built_once
from sweepers.sweeper import Freshness
from sweepers.team import Team
from sweepers.walled.problem import WalledProblem
from sweepers.walled.sums import weighted


class WalledSequencer(Evaluations):
    """Lists the operations of sweeps.

    A node's offset takes the place of its value, and its right side that of its explicit term, so a
    sweep needs no other memory.
    """

    _problem: WalledProblem

    def __init__(
        self, problem: WalledProblem, scheme: Scheme, team: Team, values: Array, rates: Array
    ) -> None:
        self._clock = Clock(problem, len(values) + 1)
        """It holds dt and then the points' times."""
        super().__init__(problem, scheme, team, values, rates, self._clock.numbers[1:])
        self._is_chain = not (scheme.is_implicit_diagonal and scheme.is_picard)
        self._own = scheme.rule.unknowns if self._is_chain else team.own(scheme.rule.unknowns)
        """The nodes that this rank solves at. Where each waits for the last, all ranks do all."""
        shares = {float(matrix[m, m]) for matrix in scheme.implicit for m in self._own}
        self._factors = {share: problem.factors() for share in sorted(shares)}
        walls, ops = problem.wall_values(self._times)
        sweeps = list(itertools.product(range(len(scheme.implicit)), (False, True)))
        self._walls: dict[tuple[int, bool], Array] = dict.fromkeys(sweeps, walls)
        """What a sweep imposes, by its stage and by whether it starts from copies of the start."""
        if any(problem.holds_multiplier):
            self._walls = {sweep: walls.copy() for sweep in sweeps}
            ops = [*ops, *(self._walls_for(*sweep, walls) for sweep in sweeps)]
        self._renew_walls = problem.backend.compile(ops)
        self._dt = 0.0

    def _walls_for(self, stage: int, is_spread: bool, walls: Array) -> Map:
        """A condition on a multiplier takes in the wall values of the offset that it lacks."""
        implicit = self._scheme.implicit[stage]
        of_old = self._rule.Q - implicit
        if is_spread:
            of_old = np.outer(of_old.sum(axis=1), np.eye(len(implicit))[0])

        def formula(out: Operand, given: Operand) -> None:
            for row, is_summed in enumerate(self._problem.holds_multiplier):
                for m in self._rule.unknowns:
                    weights = (implicit + of_old)[m] / implicit[m, m]
                    out[m, row] = weighted(weights, given, row) if is_summed else given[m, row]

        return Map(formula, self._walls[stage, is_spread], walls)

    @functools.cached_property
    def previous(self) -> Array:
        return self._problem.backend.xp.zeros_like(self._values)

    @property
    def step_size(self) -> Array:
        """A stack whose first number is dt."""
        return self._clock.dt

    def begin(self, t: Times, dt: float) -> None:
        """Queue the renewal of what depends on the step's times."""
        problem = self._problem
        if dt != self._dt or problem.walls_move or not problem.is_autonomous:
            self._clock.set_step(t, dt, self._rule.points)
        self._dt = dt
        self._renew_walls()
        for share, factors in self._factors.items():
            factors.set(dt * share)

    def whole_step(self, script: Listing, sweeps: int) -> None:
        """Make so many sweeps, and leave the step's end in the place of its start."""
        for sweep in range(sweeps):
            self.sweep(script, self._scheme.stage(sweep), ends_step=sweep == sweeps - 1)

    def sweep(
        self, script: Listing, stage: int, keeps: bool = False, ends_step: bool = False
    ) -> None:
        """Sweep once. With `keeps`, the old values are left in `previous`.

        With `ends_step`, only the last node is wanted, and it becomes the next start value.
        """
        scheme, unknowns = self._scheme, self._rule.unknowns
        is_uniform, is_spread = self._has_one_rate(script), script.freshness.is_spread
        if is_uniform:
            self._evaluate(script, range(1))
        else:
            self.refresh(script)
        is_chain = self._is_chain
        wanted = unknowns[-1:] if ends_step and not is_chain else unknowns
        nodes = range(max(wanted.start, self._own.start), self._own.stop)
        is_shared = self._team.node_ranks > 1 and not is_chain
        end = 0 if ends_step and not is_shared else unknowns[-1]
        if nodes or keeps:
            script.ops += self._from_old(stage, nodes, is_uniform, end, keeps)
        if is_chain:
            self._one_by_one(script, stage, is_spread, end)
        elif nodes:
            script.ops += self._solves(stage, is_spread, nodes, end)
        script.solves += len(self._team.own(nodes) if is_chain else nodes)
        if is_shared:
            share = functools.partial(self._team.share, nodes=wanted)
            script.ops += [Call(share, (self._values,)), *[self._last_node_to_start()] * ends_step]
        if any(self._problem.is_multiplier) and (is_chain if ends_step else keeps):
            script.ops.append(self._multipliers(stage, end))
        script.freshness = Freshness(False, False, unknowns if scheme.is_picard else unknowns[-1:])

    def _one_by_one(self, script: Listing, stage: int, is_spread: bool, end: int) -> None:
        for m in self._rule.unknowns:
            if m > 1:
                self._evaluate(script, range(0) if self._scheme.is_picard else range(m - 1, m))
                script.ops.append(self._from_new(stage, m, self._block(m, end)))
            script.ops += self._solves(stage, is_spread, range(m, m + 1), self._block(m, end))

    def _block(self, m: int, end: int) -> int:
        """Where node m's value goes, if the last node's goes to `end`."""
        return end if m == self._rule.unknowns[-1] else m

    @built_once
    def _solves(self, stage: int, is_spread: bool, nodes: range, end: int) -> list[Op]:
        """The solves at some nodes. `end` is 0 if one node's value lies in the start's place."""
        implicit, first = self._scheme.implicit[stage], nodes.start if end else 0
        return self._problem.solve(
            [self._factors[float(implicit[m, m])] for m in nodes],
            self._rates[nodes.start : nodes.stop],
            self._values[first:][: len(nodes)],
            self._walls[stage, is_spread][nodes.start : nodes.stop],
        )

    @built_once
    def _from_old(
        self, stage: int, nodes: range, is_uniform: bool, end: int, keeps: bool
    ) -> list[Map]:
        """The maps that start the nodes' offsets and right sides from the last sweep's values."""
        problem, implicit = self._problem, self._scheme.implicit[stage]
        of_values, of_rates = self._rule.Q - implicit, self._rule.Q - self._scheme.explicit
        if is_uniform:  # All points read as the start.
            of_values, of_rates = (x.sum(axis=1, keepdims=True) for x in (of_values, of_rates))
        of_rates = of_rates * problem.has_explicit

        def of_row(row: int, u: Operand, N: Operand, clock: Operand, *kept: Operand) -> None:
            for m in range(len(self._values) * keeps):
                kept[0][m, row] = u[0 if is_uniform else m, row]
            for m in nodes:
                weights = of_values[m] / implicit[m, m] * (not problem.is_multiplier[row])
                u[self._block(m, end), row] = weighted(weights, u, row)
                if problem.is_differential[row]:
                    N[m, row] = u[0, row] + weighted(of_rates[m], N, row) * clock[0, 0]
                elif not problem.has_sources:
                    N[m, row] = 0
                elif is_uniform:
                    N[m, row] = N[0, row]

        def formula(rows: range, *operands: Operand) -> None:
            for row in rows:
                of_row(row, *operands)

        # All fields at once are more streams than a CPU can prefetch, and take three times as long.
        rows = range(problem.shape[0])
        bands = [rows] if problem.backend.on_gpu else [rows[row : row + 1] for row in rows]
        stacks = (self._values, self._rates, self.step_size, *([self.previous] if keeps else []))
        return [Map(functools.partial(formula, band), *stacks) for band in bands]

    @built_once
    def _multipliers(self, stage: int, end: int) -> Map:
        """Turn the sums that the solves have left into the multipliers' values."""
        unknowns = self._rule.unknowns
        weights = np.linalg.inv(self._rule.Q[1:, 1:]) * self._scheme.implicit[stage].diagonal()[1:]

        def formula(u: Operand) -> None:
            for row in np.flatnonzero(self._problem.is_multiplier).tolist():
                sums = [u[self._block(j, end), row] for j in unknowns]
                for m in unknowns if end else unknowns[-1:]:
                    terms = zip(sums, weights[m - 1].tolist(), strict=True)
                    u[self._block(m, end), row] = sum(value * weight for value, weight in terms)

        return Map(formula, self._values)

    @built_once
    def _from_new(self, stage: int, m: int, block: int) -> Map:
        """The map that adds this sweep's earlier nodes to node m's offset and right side."""
        implicit = self._scheme.implicit[stage]
        of_rates = self._scheme.explicit[m, :m] * self._problem.has_explicit

        def formula(u: Operand, N: Operand, clock: Operand) -> None:
            for row, evolves in enumerate(self._problem.is_differential):
                if not self._problem.is_multiplier[row]:
                    u[block, row] += weighted(implicit[m, :m] / implicit[m, m], u, row)
                if evolves and of_rates.any():
                    N[m, row] += weighted(of_rates, N, row) * clock[0, 0]

        return Map(formula, self._values, self._rates, self.step_size)
