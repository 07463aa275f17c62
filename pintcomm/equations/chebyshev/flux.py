"""Finding a net flux through the walls, with which a constraint such as div(u) cannot hold."""

from collections.abc import Iterable

import numpy as np

from pintcomm.equations.chebyshev.problem import ChebyshevSystem
from pintcomm.equations.chebyshev.settling import Settler
from pintcomm.equations.chebyshev.solvability import found_in
from pintcomm.equations.constraints import keys_of
from pintcomm.equations.symbolic.expressions import TIME, Expr
from pintcomm.equations.symbolic.naming import keys_in
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from sweepers.kernels.arrays import Array


def flux_rows(system: System) -> list[int]:
    """The constraints that do not hold their own field, as div(u) does not hold p."""
    rows = range(sum(system.is_differential), len(system.fields))
    return [row for row in rows if (row, row) not in system.couplings]


class FluxWatch:
    """Looks for a net flux before and during a run. Its methods are collective across space.

    A flux is judged by imposing the walls on a state of zeros, since a step's own solves also
    leave the round-off of its other terms.
    """

    def __init__(self, problem: ChebyshevSystem) -> None:
        self._problem, self._system = problem, problem.system
        system, self._rows = problem.system, flux_rows(problem.system)
        self._held = sorted({column for row, column in system.couplings if row in self._rows})
        given = [system.explicit[system.fields[row]] for row in self._rows]
        given += [x.value for x in system.conditions if system.fields.index(x.field) in self._held]
        self._moving = [expr for expr in given if TIME in expr.free_symbols]
        self.may_set_in = bool(self._moving)
        self.batches: list[ChebyshevSystem] = []
        """The problems that make the same steps for several slices at once."""
        self._share = float(np.finfo(problem.dtype).eps) ** 0.5
        self._largest = np.zeros((problem.members, len(system.fields)))
        """For each member, the size of each constraint's terms, in all states seen so far."""

    def check_ahead(self, settler: Settler) -> None:
        """Refuse wall values that are not finite, or that have a net flux, at telling times."""
        for condition in self._system.conditions:
            for t in self._telling_times([condition.value]):
                self._problem.walls.on_wall(condition, t)
        if self._rows and (words := self.first_among(self._telling_times(self._moving), settler)):
            raise InputError(words)

    def _telling_times(self, exprs: Iterable[Expr]) -> list[float]:
        extent = self._system.extent
        times = (extent.telling_values(x, TIME).tolist() for x in exprs if TIME in x.free_symbols)
        return sorted({extent.box[TIME][0]}.union(*times))

    def is_suspected(self, state: Array) -> bool:
        """Whether the solves since the last call, which led to `state`, may have met a flux."""
        found = (problem.solves.unmet_means() for problem in (self._problem, *self.batches))
        means = np.concatenate(list(found)).reshape(-1, *self._largest.shape).max(axis=0)
        if self._exceeding(means):
            self._note(state)
        return bool(self._exceeding(means))

    def first_among(self, times: list[float], settler: Settler) -> str | None:
        """Words for the first of these times at which there is a net flux, if any."""
        problem, found = self._problem, []
        state = problem.backend.xp.zeros(problem.shape, problem.dtype)
        problem.solves.unmet_means()
        for t in times:
            state.fill(0)
            settler.project(state, t)
            found.append(problem.solves.unmet_means())
            self._note(state)
        for t, means in zip(times, found, strict=True):
            for member, row in self._exceeding(means):
                words = self._in_words(row, means[member, row]) + found_in(self._system, member)
                return f"at t = {t:.6g}, " * self.may_set_in + words
        return None

    def _exceeding(self, means: np.ndarray) -> list[list[int]]:
        """The members and rows that have a net flux."""
        found = np.argwhere(means > self._share * self._largest).tolist()
        return [[member, row] for member, row in found if row in self._rows]

    def _note(self, state: Array) -> None:
        """Record the size of the constraints' terms in a state.

        A flow along the walls adds no term, but may add round-off.
        """
        low, high = self._system.grid.bounds[-1]
        speed = self._problem.largest_modes(state[row] for row in self._held)[:, None]
        sizes = self._problem.solves.term_sizes(state) + 100 * self._share * speed / (high - low)
        self._largest = np.fmax(self._largest, sizes)

    def _in_words(self, row: int, mean: float) -> str:
        fields = self._system.fields
        held = (fields[column] for own, column in self._system.couplings if own == row)
        keys = keys_in("walls", held)
        return (
            f"{keys_of([fields[row]])} cannot hold with {keys}: there is a net flux through the "
            f"walls, which leaves the constraint a mean of {mean:.3g}. As much must flow in as "
            "flows out."
        )
