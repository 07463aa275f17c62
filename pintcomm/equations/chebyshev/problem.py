"""A system of equations on a grid with a Chebyshev axis, whose solves impose the walls."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import structural_rank

from pintcomm.equations.chebyshev.linear_part import linear_parts
from pintcomm.equations.chebyshev.solvability import WatchedFactors, WatchedSolves
from pintcomm.equations.chebyshev.wall_values import WallValues
from pintcomm.equations.problem import DiscreteEquations, FieldGauge, sampled_eigenvalues
from pintcomm.equations.programs.plan import StagePlan
from pintcomm.equations.programs.program import Program
from pintcomm.equations.symbolic.expressions import TIME, ZERO, Expr, Function, parts_of
from pintcomm.equations.symbolic.naming import by_entry
from pintcomm.equations.system import System
from pintcomm.space.space import Space
from sweepers.banded.system import LinearSystem
from sweepers.kernels.arrays import Array, Stack, in_memory
from sweepers.kernels.ops import Op
from sweepers.walled.problem import Factors, Oscillator, WalledProblem

_NO_TIME = {4: 1e-18, 8: 1e-40}
"""By the bytes of a real: a share of the run in which nothing moves, and nothing underflows."""
_SHORT_TIMES = (1e-6, 1e-4, 1e-2)
"""For systems that are singular in no time, as when a streamfunction holds all the conditions."""
_MEMBERS_SAMPLED = 8
_JUMPING = ("less", "less_equal", "where", "sign", "floor", "ceil", "atan2")


class RatesPlan(StagePlan):
    """Fills the rates with other expressions than the explicit terms."""

    def __init__(self, system: System, exprs: list[Expr]) -> None:
        self._exprs = exprs
        super().__init__(system)

    def _add_stages(self) -> None:
        self._spectral(self._exprs, self.rates)


class _GroupGauge(FieldGauge):
    def __init__(self, space: Space, state: Array, groups: Sequence[Sequence[int]]) -> None:
        super().__init__(space, state[:, : sum(map(len, groups))])
        self._groups = groups

    def totals(self) -> np.ndarray:
        sizes = super().totals()
        return np.array([sizes[..., list(rows)].max(axis=-1) for rows in self._groups]).T


class ChebyshevSystem(DiscreteEquations, WalledProblem):
    """Typed equations as a `WalledProblem`.

    The constrained fields are rows of the state. Making one is collective.
    """

    def __init__(self, system: System, space: Space) -> None:
        super().__init__(system, space)
        self.is_differential, self.mode_weight = system.is_differential, space.mode_weight
        self.groups, self.is_multiplier = _groups(system), multipliers_of(system)
        conditioned = (system.fields.index(condition.field) for condition in system.conditions)
        self.holds_multiplier = tuple(self.is_multiplier[row] for row in conditioned)
        self._sources = [
            ZERO if evolves else system.explicit[field]
            for field, evolves in zip(system.fields, self.is_differential, strict=True)
        ]
        self.has_sources = system.has_constraint_sources
        self.sources_move = any(TIME in source.free_symbols for source in self._sources)
        self.walls_move, self.walls = system.walls_move, WallValues(system, space)
        calls = (call for x in system.explicit.values() for call in parts_of(x, Function))
        self.may_jump = not self.is_autonomous or any(call.name in _JUMPING for call in calls)
        self.linears = linear_parts(system, space)
        self._distinct = list(dict.fromkeys(self.linears))
        self.balances = [self._balance(rows) for rows in self.groups]
        self.oscillators = self._oscillators()
        self.solves = WatchedSolves(system, space, self.linears)
        self.projects_at_once = True
        """Whether the h of `projection` is too short to move any field, once that has been made."""

    def _balance(self, rows: Sequence[int]) -> dict[int, float]:
        """The rate that a unit of each multiplier gives these rows.

        Only derivatives along z count, since they are what holds a fluid at rest.
        """
        rates = np.zeros((len(self._distinct), self.shape[0]))
        for own, linear in zip(rates, self._distinct, strict=True):
            for row, column, order, coefficients in linear.terms:
                if row in rows and order and self.is_multiplier[column]:
                    own[column] += abs(coefficients).max() * (2 / linear.height) ** order
        largest = self.space.gather(rates).max(axis=(0, 1))
        return {row: float(x) for row, x in enumerate(largest) if x}

    def _oscillators(self) -> list[Oscillator]:
        """The pairs in which one group is the other's rate, and is driven by its derivatives."""
        count = len(self.groups)
        group_of = {row: group for group, rows in enumerate(self.groups) for row in rows}
        sizes = np.zeros((len(self._distinct), 2, count, count))
        for own, linear in zip(sizes, self._distinct, strict=True):
            steepest = 2 * linear.length**2 / linear.height
            for row, column, order, coefficients in linear.terms:
                if row in group_of and column in group_of:
                    size = abs(coefficients).max(initial=0) * steepest**order
                    own[min(order, 1), group_of[row], group_of[column]] += size
        plain, derived = self.space.gather(sizes).max(axis=(0, 1))
        return [
            Oscillator(u, v, float(plain[u, v]), float(derived[v, u]))
            for u, v in itertools.permutations(range(count), 2)
            if plain[u, v] and derived[v, u] and not derived[u, v]
        ]

    def wall_values(self, times: Array) -> tuple[Array, list[Op]]:
        stack = self.backend.xp.repeat(self.walls.fixed, len(times), axis=0)
        return stack, self.walls.ops(stack, times) if self.walls_move else []

    @functools.cached_property
    def _source_program(self) -> Program:
        return Program(self.system, self.space, RatesPlan(self.system, self._sources))

    def sources(self, out: Array, times: Array) -> list[Op]:
        return self._source_program.bind(out, out, times)

    def factors(self) -> WatchedFactors:
        return self.solves.factors()

    @functools.cached_property
    def _projection(self) -> WatchedFactors:
        (start, end), factors = self.system.extent.box[TIME], self.factors()
        shortest = _NO_TIME[self.space.real_dtype.itemsize]
        for share in (shortest, *_SHORT_TIMES):
            factors.set(share * (end - start))
            if not self.space.gather(np.array(bool(factors.banded.trouble()))).any():
                self.projects_at_once = share == shortest
                return factors
        factors.set(shortest * (end - start))  # Its trouble is reported as any other is.
        return factors

    def projection(self) -> WatchedFactors:
        return self._projection

    def forget_projection(self) -> None:
        """Free the projection's factors, unless compiled work holds them."""
        vars(self).pop("_projection", None)

    def solve(
        self, factors: Sequence[Factors], rhs: Array, value: Array, walls: Array | None
    ) -> list[Op]:
        return self.solves.ops(factors, rhs, value, walls)

    def gauge(self, state: Stack) -> FieldGauge:
        return _GroupGauge(self.space, in_memory(state), self.groups)

    def largest_modes(self, rows: Iterable[Array]) -> np.ndarray:
        """For each member, the largest modulus in these rows of coefficients. It is collective."""
        sizes = (abs(row).reshape(self.members, -1).max(axis=1) for row in rows)
        return self.space.gather(np.array(list(map(self.backend.to_host, sizes)), float)).max(
            (0, 1)
        )

    def sample_eigenvalues(self) -> np.ndarray:
        """Estimate the eigenvalues by waves along z, as short as the points near a wall allow."""
        spread = np.unique(np.linspace(0, len(self._distinct) - 1, _MEMBERS_SAMPLED).astype(int))
        return np.concatenate([self._eigenvalues(self._distinct[member]) for member in spread])

    def _eigenvalues(self, linear: LinearSystem) -> np.ndarray:
        evolving = sum(self.is_differential)
        waves = 1j * np.geomspace(np.pi, max(np.pi, 0.44 * linear.length**2), 64) / linear.height
        modes = np.unique(np.linspace(0, linear.modes - 1, 16).astype(int))
        entries = {(0, 0): np.zeros(len(modes) * len(waves))}
        for row, column, order, coefficients in linear.terms:
            if max(row, column) < evolving:
                entry = np.outer(coefficients[modes], waves**order).ravel()
                entries[row, column] = entries.get((row, column), 0) + entry
        return sampled_eigenvalues(entries, evolving)

    def constrain(self, state: Array) -> None:
        """Nothing is done here: a `Settler` makes the start, and each solve keeps it so."""

    def tidy(self, state: Array) -> None:
        self._make_real(state[0])


def _groups(system: System) -> list[list[int]]:
    evolving = system.fields[: sum(system.is_differential)]
    return [list(map(evolving.index, group)) for group in by_entry(evolving).values()]


def multipliers_of(system: System) -> tuple[bool, ...]:
    """For each field, whether it is constrained, but the constraints do not give it by themselves.

    They cannot give a field without which they would say as much.
    """
    first, count = sum(system.is_differential), len(system.fields)
    holds = np.zeros((count, count))
    for row, column in system.couplings:
        holds[row, column] = min(row, column) >= first
    rank = structural_rank(csr_matrix(holds))
    return tuple(
        column >= first
        and bool(structural_rank(csr_matrix(holds * (np.arange(count) != column))) == rank)
        for column in range(count)
    )
