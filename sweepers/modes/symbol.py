"""A linear part L that is a small matrix over the fields at each mode."""

from collections.abc import Mapping, Sequence

import numpy as np

from sweepers.kernels.arrays import Array, Stack, tiled
from sweepers.kernels.backend import Backend
from sweepers.kernels.ops import Map, Op
from sweepers.kernels.tracing import BATCH, Operand, distinct
from sweepers.modes.mode import Blocks, ModeMatrix, TableAtMode
from sweepers.reuse import copying


class Symbol:
    """L's entries that are not zero, by row and column, each of shape (1, 1, modes).

    Equal entries should be one array, which kernels then read once. An entry that is shorter than a
    state's row of `points` repeats along it, for members that share it.
    """

    def __init__(
        self,
        backend: Backend,
        fields: int,
        entries: Mapping[tuple[int, int], Array],
        mode_weight: float,
        points: int | None = None,
    ) -> None:
        self._backend, self._fields, self.entries = backend, fields, entries
        self.mode_weight = mode_weight
        """No value at a point exceeds this times the sum of its coefficients' moduli."""
        self._arrays = distinct(list(entries.values()))
        self.points = points or max((array.shape[2] for array in self._arrays), default=1)
        self.stacks: list[Stack] = [tiled(array, self.points) for array in self._arrays]
        """What a map must be given to read L."""
        numbers = {id(stack): number for number, stack in enumerate(self._arrays)}
        self._numbers = {place: numbers[id(entry)] for place, entry in entries.items()}

    @property
    def is_diagonal(self) -> bool:
        return all(row == column for row, column in self.entries)

    def at_mode(self, operands: Sequence[Operand]) -> ModeMatrix:
        """L inside a formula, from the operands of `stacks`."""
        return ModeMatrix({place: operands[n][0, 0] for place, n in self._numbers.items()})

    def on_host(self) -> dict[tuple[int, int], np.ndarray]:
        """The entries as vectors over the modes."""
        vectors = [self._backend.to_host(stack)[0, 0] for stack in self._arrays]
        return {place: vectors[n] for place, n in self._numbers.items()}

    def like_fields(self) -> list[list[int]]:
        """The fields, in groups that have the same entry on the diagonal."""
        groups: dict[int | None, list[int]] = {}
        for field in range(self._fields):
            groups.setdefault(self._numbers.get((field, field)), []).append(field)
        return list(groups.values())

    def product(self, values: Stack, out: Stack) -> Map:
        """The map that sets out[i] = L values[i]."""

        def formula(to: Operand, u: Operand, *symbol: Operand) -> None:
            Blocks(to, self._fields)[BATCH] = self.at_mode(symbol) @ Blocks(u, self._fields)[BATCH]

        return Map(formula, out, values, *self.stacks, batch=out.shape[0])


class ModeSolver:
    """Solves (1 - factor L) u = rhs at each mode. It meets `sweepers.problems.Solver`."""

    def __init__(self, symbol: Symbol, backend: Backend, rhs: Stack, value: Stack) -> None:
        fields, self._backend = value.shape[1], backend
        self._factor = backend.xp.zeros((1, 1, 1), np.finfo(value.dtype).dtype)

        def formula(u: Operand, given: Operand, factor: Operand, *entries: Operand) -> None:
            solution = symbol.at_mode(entries).solve_shifted(factor[0, 0], Blocks(given, fields)[0])
            Blocks(u, fields)[0] = solution

        self.ops: list[Op] = [Map(formula, value, rhs, self._factor, *symbol.stacks)]

    def set_factor(self, factor: float) -> None:
        self._backend.upload(self._factor, np.full((1, 1, 1), factor, self._factor.dtype))


class ImplicitBySymbol:
    """The implicit part, the solve and the unit mass of a `Problem` that has a `symbol`."""

    symbol: Symbol
    backend: Backend

    def implicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        return [self.symbol.product(values, rates)]

    def mass(self, values: Stack, out: Stack) -> list[Op]:
        return [copying(values, out)]

    def solver(self, rhs: Stack, value: Stack, time: Array) -> ModeSolver:
        return ModeSolver(self.symbol, self.backend, rhs, value)


class ModeTable:
    """Coefficients that depend on a diagonal L, such as exp(dt L), stored once for like fields.

    Each group of `Symbol.like_fields` has a stack of shape (count, 1, modes), which is real if its
    entry is, and has a single point if it has no entry.
    """

    def __init__(self, symbol: Symbol, backend: Backend, count: int, dtype: np.dtype) -> None:
        self.groups = symbol.like_fields()
        zero = np.zeros((1, 1, 1), np.finfo(dtype).dtype)
        entries = (symbol.entries.get((group[0], group[0]), zero) for group in self.groups)
        self.stacks = [backend.xp.zeros((count, 1, x.shape[2]), x.dtype) for x in entries]
        self.for_maps: list[Stack] = [tiled(stack, symbol.points) for stack in self.stacks]

    def at_mode(self, operands: Sequence[Operand]) -> TableAtMode:
        """The table inside a formula, from the operands of `for_maps`."""
        by_field = {f: x for group, x in zip(self.groups, operands, strict=True) for f in group}
        return TableAtMode([by_field[field] for field in sorted(by_field)])
