"""Judging each member of an ensemble by its own sizes, and naming the one that a warning is of."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pintcomm.equations.programs.evaluation import peak
from pintcomm.equations.system import System
from pintcomm.settings.ensemble import label_of
from pintcomm.space.space import Space


def rows_of(values: np.ndarray, space: Space) -> Sequence[np.ndarray]:
    """Each member's values, or just one array if all members share it."""
    return list(values) if values.ndim > len(space.axes) else [values]


def peaks(values: np.ndarray, space: Space) -> np.ndarray:
    """The largest finite modulus of each of the `rows_of` the values. Collective."""
    return np.array([peak(row, space) for row in rows_of(values, space)])


def about_member(system: System, number: int) -> str:
    """What a warning about that one of this rank's members begins with."""
    return f"in {label_of(system.ensemble, system.share[number])}, " if system.ensemble else ""


def of_first_member(system: System, by_member: Iterable[Iterable[str]]) -> Iterator[str]:
    """The warnings of the first member that has any, since the others would say much the same."""
    for number, warnings in enumerate(by_member):
        if found := list(warnings):
            yield from (about_member(system, number) + warning for warning in found)
            return
