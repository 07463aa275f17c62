"""What ParaDiag does alike for all problems whose steps are the members of one array."""

import numpy as np

from sweepers.collocation import Rule
from sweepers.kernels.backend import Array
from sweepers.kernels.functions import largest, taxicab
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import Operand, Total
from sweepers.paradiag.exchange import StepExchange
from sweepers.paradiag.iteration import ParaDiag
from sweepers.problems import Clock, Equations, members_of


class ListedParaDiag(ParaDiag):
    """`batched` is the problem with a slice for each of the steps that are evaluated at once."""

    def __init__(
        self, problem: Equations, batched: Equations, rule: Rule, exchange: StepExchange
    ) -> None:
        super().__init__(problem, rule, exchange)
        self._clock = Clock(batched, len(self.values) + 1)
        """It holds dt and then the points' times."""
        self._rates = self.backend.xp.zeros((len(self.values), *batched.shape), batched.dtype)
        members = exchange.batch * members_of(problem)
        self._adding = Map(self._add, self.values, self._update, members=members)
        self._add_work = self.backend.compile([self._adding])

    def _evaluation(self, batched: Equations, values: Array) -> list[Op]:
        """The operations that give the nodes their explicit terms."""
        stacks = (values, self._rates, self._clock.numbers[1:])
        return batched.explicit(*(x[self._nodes] for x in stacks)) if batched.has_explicit else []

    def _add(self, u: Operand, update: Operand) -> list[Total]:
        updates, sizes, points = [], [], range(1, len(self.values))
        for row in range(self._fields):
            for m in points:
                u[m, row] += update[m - 1, row]
            updates.append([taxicab(update[m - 1, row]) for m in points])
            sizes.append([taxicab(u[m, row] + update[m - 1, row]) for m in points])
        # A sum keeps a NaN, which `largest` may drop.
        whole = sum((size for row in sizes for size in row), 0 * sizes[0][0])
        return [*(Total("max", largest(*row)) for row in (*updates, *sizes)), Total("sum", whole)]

    def _add_update(self) -> np.ndarray:
        self._add_work()
        totals = self._adding.totals().reshape(self._exchange.batch, -1, 2 * self._fields + 1)
        maxima = np.where(np.isfinite(totals[..., -1:]), totals[..., :-1], np.nan)
        return np.stack(np.split(maxima, 2, axis=2))

    def release(self) -> None:
        """Drop the compiled work, and with it a GPU's graphs."""
        for name in [name for name in vars(self) if name.endswith("_work")]:
            delattr(self, name)
