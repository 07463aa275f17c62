"""Banded solves for several members at once, whose horizontal modes join in one system."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweepers.banded.frame import tau_basis
from sweepers.banded.solver import BandedSystem, Factors
from sweepers.banded.system import LinearSystem, Trouble, UnsolvableError
from sweepers.kernels.arrays import Array, Scratch, ScratchPool, Stack
from sweepers.kernels.backend import Backend
from sweepers.kernels.ops import Call, Op


class _Group(NamedTuple):
    """Neighbouring members whose matrices differ only in their numbers."""

    members: slice
    matrix: BandedSystem


class MemberFactors:
    """The matrices M - h L of all members for one h, factored."""

    def __init__(self, groups: Sequence[_Group], modes: int) -> None:
        self._modes = modes
        self._groups, self.parts = groups, [group.matrix.factors() for group in groups]

    def set(self, factor: float) -> None:
        for part in self.parts:
            part.set(factor)

    def trouble(self) -> Trouble | None:
        """A failure of the last trial solves, if any. Waits for the device."""
        for group, part in zip(self._groups, self.parts, strict=True):
            if trouble := part.trouble():
                return _of_member(trouble, group.members, self._modes)
        return None


class BandedMembers:
    """A `BandedSystem` for rows that hold each of the `systems` in turn, for each of `slices`.

    Making one may raise `UnsolvableError`.
    """

    def __init__(
        self, systems: Sequence[LinearSystem], slices: int, backend: Backend, dtype: np.dtype
    ) -> None:
        self._shape = (slices, len(systems))
        self._modes, self._pool = systems[0].modes, ScratchPool(backend.xp)
        self._groups: list[_Group] = []
        for _, run in itertools.groupby(systems, functools.cache(_form)):
            own, first = list(run), self._groups[-1].members.stop if self._groups else 0
            members, joined = slice(first, first + len(own)), _joined(own * slices)
            try:
                self._groups.append(_Group(members, BandedSystem(joined, backend, dtype)))
            except UnsolvableError as error:
                raise UnsolvableError(_of_member(error.trouble, members, self._modes)) from None

    def factors(self) -> MemberFactors:
        return MemberFactors(self._groups, self._modes)

    def solve(
        self, factors: Sequence[MemberFactors], rhs: Stack, value: Stack, walls: Stack | None
    ) -> list[Op]:
        """As `BandedSystem.solve`, for rows of (members, N, K) and wall values of (members, K)."""
        ops: list[Op] = []
        for number, group in enumerate(self._groups):
            parts: list[Factors] = [own.parts[number] for own in factors]
            if self._shape == (1, 1):
                return group.matrix.solve(parts, rhs, value, walls)
            given = [rhs, value, *([walls] if walls is not None and walls.shape[1] else [])]
            joined = [self._scratch(name, stack, group) for name, stack in enumerate(given)]
            ops += [self._copy(group, *pair, False) for pair in zip(given, joined, strict=True)]
            ops += group.matrix.solve(parts, *joined)
            ops.append(self._copy(group, value, joined[1], True))
        return ops

    def _scratch(self, name: int, like: Stack, group: _Group) -> Scratch:
        blocks, rows, size = like.shape
        own = size // self._shape[1] * (group.members.stop - group.members.start)
        return Scratch(self._pool, name, (blocks, rows, own), like.dtype)

    def _copy(self, group: _Group, stack: Stack, joined: Scratch, is_back: bool) -> Call:
        def copy(stack: Array, joined: Array) -> None:
            own = self._as_joined(stack, group)
            source, target = (joined.reshape(own.shape), own)[:: 1 if is_back else -1]
            target[...] = source

        return Call(copy, (stack, joined), is_replayable=True)

    def _as_joined(self, stack: Array, group: _Group) -> Array:
        """A view of a group's part of a stack, as (blocks, rows, N or 1, slices, members, K)."""
        by_member = stack.reshape(*stack.shape[:2], *self._shape, -1, self._modes)
        return by_member[:, :, :, group.members].transpose(0, 1, 4, 2, 3, 5)

    def take_mismatch(self) -> np.ndarray:
        """`BandedSystem.take_mismatch`, with a row for each member."""
        return self._by_member(lambda group: group.matrix.take_mismatches())

    def term_sizes(self, state: Array) -> np.ndarray:
        """`BandedSystem.term_sizes`, with a row for each member."""
        return self._by_member(
            lambda group: group.matrix.sizes_by_mode(self._as_joined(state[None], group)[0])
        )

    def _by_member(self, by_mode: Callable[[_Group], np.ndarray]) -> np.ndarray:
        found = [by_mode(group) for group in self._groups]
        parts = [x.reshape(self._shape[0], -1, self._modes, x.shape[1]).max(axis=2) for x in found]
        return np.concatenate(parts, axis=1).reshape(math.prod(self._shape), -1)


def _form(system: LinearSystem) -> Hashable:
    """All that a banded system cannot let differ from mode to mode."""
    taus = tuple(tau_basis(system, row) for row in range(len(system.is_differential)))
    return system.conditions, tuple(term[:3] for term in system.terms), taus


def _joined(systems: list[LinearSystem]) -> LinearSystem:
    first, *others = systems
    if not others:
        return first
    terms = tuple(
        term._replace(coefficients=np.concatenate([x.terms[n].coefficients for x in systems]))
        for n, term in enumerate(first.terms)
    )
    modes = len(systems) * first.modes
    return replace(first, modes=modes, terms=terms, original=first.original or first)


def _of_member(trouble: Trouble, members: slice, modes: int) -> Trouble:
    """The trouble with the member that has it, and that member's own number for the mode."""
    copy, mode = divmod(trouble.mode or 0, modes)
    member = members.start + copy % (members.stop - members.start)
    return trouble._replace(member=member, mode=None if trouble.mode is None else mode)
