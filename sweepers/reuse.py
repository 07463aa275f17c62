"""Small parts that all who list operations need."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from sweepers.kernels.arrays import Stack
from sweepers.kernels.functions import taxicab
from sweepers.kernels.ops import Map
from sweepers.kernels.tracing import BATCH, Operand, Total
from sweepers.team import Team

_Owner = TypeVar("_Owner")
_Built = TypeVar("_Built")
_Arguments = ParamSpec("_Arguments")


def built_once(
    method: Callable[Concatenate[_Owner, _Arguments], _Built],
) -> Callable[Concatenate[_Owner, _Arguments], _Built]:
    """Remember what a method returns for its arguments. It is freed with the instance."""

    @functools.wraps(method)
    def lookup(self: _Owner, /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Built:
        built, key = self.__dict__.setdefault("_built", {}), (method, arguments, *named.items())
        if key not in built:
            built[key] = method(self, *arguments, **named)
        return built[key]

    return lookup


def copying(source: Stack, out: Stack) -> Map:
    """The map that copies a stack to `out`, or a single state to every block of it."""

    def formula(to: Operand, state: Operand) -> None:
        for row in range(out.shape[1]):
            to[BATCH, row] = state[0 if source.shape[0] == 1 else BATCH, row]

    return Map(formula, out, source, batch=out.shape[0])


def summing(stack: Stack, members: int = 1) -> Map:
    """The map whose totals are finite for each member whose first state in the stack is."""

    def formula(u: Operand) -> list[Total]:
        return [Total("sum", taxicab(u[0, row])) for row in range(stack.shape[1])]

    return Map(formula, stack, members=members)


def all_finite(sums: Map, team: Team) -> bool:
    """Whether the totals of `summing` are finite on all ranks of the team."""
    totals = team.gather(sums.totals())
    return np.count_nonzero(np.isfinite(totals)) == totals.size  # `all` takes three times as long.


def finite_members(sums: Map, team: Team) -> np.ndarray:
    """For each member, whether the totals of `summing` are finite on all ranks of the team."""
    totals = team.gather(sums.totals()).reshape(team.size, sums.members, -1)
    return np.isfinite(totals).all(axis=(0, 2))
