"""What sweepers have in common that list their work as operations, and compile each list once."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sweepers.kernels.backend import Array, Work
from sweepers.kernels.ops import Call, Map, Op
from sweepers.preconditioners import Scheme
from sweepers.problems import Equations, Gauge, members_of, shares_modes
from sweepers.reuse import all_finite, built_once, copying, finite_members, summing
from sweepers.sweeper import Freshness, Sweeper
from sweepers.team import Team


@dataclass
class Listing:
    """Operations being listed, with what they will leave up to date and what they will cost."""

    freshness: Freshness
    ops: list[Op] = field(default_factory=list)
    evaluations: int = 0
    solves: int = 0


class Evaluations:
    """Lists the evaluations of a step's explicit terms, as they are needed.

    `values`, `rates` and `times` have a block for each of the rule's points.
    """

    def __init__(
        self,
        problem: Equations,
        scheme: Scheme,
        team: Team,
        values: Array,
        rates: Array,
        times: Array,
    ) -> None:
        self._problem, self._scheme, self._rule, self._team = problem, scheme, scheme.rule, team
        self._values, self._rates, self._times = values, rates, times

    def refresh(self, script: Listing) -> None:
        """Bring the explicit terms up to date with the values."""
        is_uniform, (is_spread, start_is_stale, stale) = (
            self._has_one_rate(script),
            script.freshness,
        )
        if is_spread:
            script.ops.append(self._start_to_nodes(False))
        if is_uniform or (start_is_stale and self._rule.starts_on_node):
            self._evaluate(script, range(1))
        if is_uniform:
            script.ops.append(self._start_to_nodes(True))
        elif stale:
            own, is_shared = self._team.own(stale), shares_modes(self._problem)
            script.ops += self._evaluation(stale if is_shared else own)
            script.evaluations += len(own)
            if self._team.node_ranks > 1 and not is_shared:
                share = functools.partial(self._team.share, nodes=stale)
                script.ops.append(Call(share, (self._rates,)))
        script.freshness = Freshness(False, False, range(0))

    def _has_one_rate(self, script: Listing) -> bool:
        """Copies of one value have one explicit term, unless it depends on the time."""
        return script.freshness.is_spread and self._problem.is_autonomous

    def _evaluate(self, script: Listing, nodes: range) -> None:
        script.ops += self._evaluation(nodes)
        script.evaluations += len(self._team.own(nodes))

    @built_once
    def _evaluation(self, nodes: range) -> list[Op]:
        if not (nodes and self._problem.has_explicit):
            return []
        part = slice(nodes.start, nodes.stop)
        return self._problem.explicit(self._values[part], self._rates[part], self._times[part])

    @built_once
    def _start_to_nodes(self, of_rates: bool) -> Map:
        stack: Array = self._rates if of_rates else self._values
        return copying(stack[:1], stack[1:])

    @built_once
    def _last_node_to_start(self) -> Map:
        return copying(self._values[-1:], self._values[:1])


class _Piece(NamedTuple):
    """A compiled script. It holds what it leaves fresh, so a replay cannot disagree with it."""

    work: Work
    leaves: Freshness
    evaluations: int
    solves: int


class ListedSweeper(Sweeper):
    """Runs scripts, each of which is compiled when it is first needed."""

    def __init__(self, problem: Equations, scheme: Scheme, team: Team) -> None:
        super().__init__(problem.backend, scheme, problem.shape, problem.dtype, team)
        self.problem = problem
        self._pieces: dict[Hashable, _Piece] = {}

    @property
    @abstractmethod
    def spare(self) -> Array:
        """A stack of one state, for results."""

    def _run(self, write: Callable[..., None], *arguments: Hashable) -> None:
        """Do what `write(script, *arguments)` lists. It is asked once for each freshness."""
        key = (write.__name__, arguments, self._freshness)
        if (piece := self._pieces.get(key)) is None:
            write(script := Listing(self._freshness), *arguments)
            work = self.backend.compile(script.ops)
            piece = _Piece(work, script.freshness, script.evaluations, script.solves)
            self._pieces[key] = piece
        piece.work()
        self._freshness = piece.leaves
        self.evaluations += piece.evaluations
        self.solves += piece.solves

    def release(self) -> None:
        """Drop the compiled work, and with it a GPU's graphs."""
        self._pieces.clear()

    def tidy(self) -> None:
        self.problem.tidy(self.values[:1])

    def _gauge_at(self, script: Listing, *points: int | None) -> None:
        script.ops += [op for point in points for op in self._gauge(point).ops]

    @built_once
    def _gauge(self, point: int | None) -> Gauge:
        """The gauge of the value at a point, or of the spare state."""
        return self.problem.gauge(self.spare if point is None else self.values[point:][:1])

    def is_finite(self) -> bool:
        self._run(self._add_up_start)
        return all_finite(self._size_map(), self.team)

    def finite_members(self) -> np.ndarray:
        self._run(self._add_up_start)
        return finite_members(self._size_map(), self.team)

    def _add_up_start(self, script: Listing) -> None:
        script.ops.append(self._size_map())

    @built_once
    def _size_map(self) -> Map:
        return summing(self.values, members_of(self.problem))
