"""Reductions over the whole of an array, of which each rank may hold only a part."""

import numpy as np

from sweepers.kernels.backend import Array
from sweepers.team import Group, Team


class Whole:
    """Its methods are collective over the ranks with a part, and give all of them one answer.

    None stands for a single rank.
    """

    def __init__(self, ranks: Group | None = None) -> None:
        self._team = Team(ranks)
        self.is_split = self._team.size > 1

    def largest(self, values: Array) -> Array:
        """The largest of real values, or NaN if any is."""
        if not self.is_split:
            return values.max()
        return self._team.largest(float(values.max()))

    def total(self, numbers: np.ndarray) -> np.ndarray:
        """The sum over the ranks of real numbers on the host."""
        return self._team.gather(numbers.astype(float)).sum(axis=0) if self.is_split else numbers

    def anywhere(self, flag: Array | bool) -> bool:
        return bool(self.total(np.array([bool(flag)]))[0] if self.is_split else flag)

    def everywhere(self, flag: Array | bool) -> bool:
        return not self.anywhere(not flag)


UNSPLIT = Whole()
