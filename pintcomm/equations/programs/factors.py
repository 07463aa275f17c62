"""Multipliers as a kernel gets them: from a vector for each axis, or else from a whole array."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from pintcomm.equations.programs.evaluation import is_finite_everywhere, precision_hint
from pintcomm.equations.symbolic.expressions import IDENTITY, Operator
from pintcomm.equations.symbolic.multipliers import Multiplier, along_members, on_modes
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember, all_values
from pintcomm.space.grid import Parity
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Repeated, Stack
from sweepers.kernels.functions import select
from sweepers.kernels.tracing import Value


class Factor(NamedTuple):
    """A multiplier at one mode is `combine` of the values of `stacks` there."""

    stacks: list[Stack]
    combine: Callable[[Sequence[Value]], Value]


class _Derivative(NamedTuple):
    """The factor of a derivative along one axis: real `values` times 1 or i."""

    values: Repeated
    phase: complex


class Factors:
    """Makes the factors on one space's modes, which share their vectors."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._derivatives: dict[tuple[int, int, int], _Derivative] = {}

    def of(self, multiplier: Multiplier, parity: Parity, mask: np.ndarray | bool) -> Factor:
        """The multiplier on a series of this parity, and zero where `mask` is not. Collective.

        With a Chebyshev axis, it must be one of those that `by_chebyshev_order` gives.
        """
        space = self._space
        has_vectors = len(space.axes) > 1 and any(part != IDENTITY for _, part in multiplier)
        if has_vectors and not np.ndim(mask) and all(map(self._suits_kernel, multiplier)):
            return self._from_vectors(multiplier, parity)
        values = on_modes(multiplier, space, parity)
        if not is_finite_everywhere(values, space):
            hint = precision_hint(values, space)
            raise InputError(f"equations: a term overflows at this grid's highest modes.{hint}")
        return Factor([space.as_operand(values * mask, spectral=True)], lambda loaded: loaded[0])

    def _suits_kernel(self, term: tuple[complex, Operator]) -> bool:
        """Whether a term is a product of powers, none of which can overflow or vanish."""
        (size, operator), grid = term, self._space.grid
        axes = [grid.axes[number] for number in grid.wave_axes]
        if operator.filter is not sympy.S.One or not size:
            return False
        extremes = [axis.fundamental * n for axis in axes for n in (1, 2 * axis.mode_limit)]
        degree = sum(operator.orders) + 2 * (operator.laplacians + operator.inverse_laplacians)
        sizes = abs(all_values(size))
        digits = abs(np.log(sizes[sizes > 0])).max() + degree * max(
            abs(math.log(k)) for k in extremes
        )
        return digits < math.log(np.finfo(self._space.real_dtype).max) / 2

    def _derivative(self, axis: int, order: int, parity: Parity) -> _Derivative:
        space, key = self._space, (axis, order, parity[axis])
        if key not in self._derivatives:
            along = space.grid.axes[axis]
            values = along.derivative(order, space.numbers(axis), parity[axis])
            phase = 1j if order % 2 and along.has_complex_modes else 1
            vector = (values / phase).real.astype(space.real_dtype).reshape(1, 1, -1)
            position = space.along_modes(axis, np.empty(0)).shape.index(0)
            run = math.prod(space.mode_shape[position + 1 :])
            stack = Repeated(space.backend.xp.asarray(vector), run, space.all_modes)
            self._derivatives[key] = _Derivative(stack, phase)
        return self._derivatives[key]

    def _from_vectors(self, multiplier: Multiplier, parity: Parity) -> Factor:
        stacks: list[Stack] = []

        def slots(orders: dict[int, int]) -> tuple[Sequence[int], complex]:
            found = [self._derivative(axis, order, parity) for axis, order in orders.items()]
            stacks.extend(derivative.values for derivative in found)
            phase = math.prod(derivative.phase for derivative in found)
            return range(len(stacks) - len(found), len(stacks)), phase

        axes, terms = self._space.axes, []
        has_chebyshev = self._space.grid.has_chebyshev
        assert not any(has_chebyshev and part.order_along(axes[-1]) for _, part in multiplier)
        for size, operator in multiplier:
            own, phase = slots({axis: n for axis in axes if (n := operator.orders[axis])})
            has_laplacian = operator.laplacians or operator.inverse_laplacians
            squares, _ = slots(dict.fromkeys(axes if has_laplacian else (), 2))
            factor = along_members(size, len(axes)) if isinstance(size, ByMember) else size
            if np.ndim(factor):
                stacks.append(self._space.as_operand(np.asarray(factor), spectral=True))
                own, factor = [*own, len(stacks) - 1], 1
            terms.append((factor * phase, own, squares, operator))

        def combine(loaded: Sequence[Value]) -> Value:
            total = loaded[0].trace.lift(0)
            for size, own, squares, operator in terms:
                product = math.prod((loaded[slot] for slot in own), start=total.trace.lift(1))
                if squares:
                    laplacian = sum((loaded[slot] for slot in squares), total.trace.lift(0))
                    product *= _power(laplacian, operator.laplacians - operator.inverse_laplacians)
                total += product * size
            return total

        return Factor(stacks, combine)


def _power(laplacian: Value, exponent: int) -> Value:
    """Zero at the mean, whatever the exponent."""
    one = laplacian.trace.lift(1)
    if exponent > 0:
        return math.prod([laplacian] * exponent, start=one)
    inverse = select(laplacian.call("less", 0), laplacian.reciprocal() if exponent else 1, 0)
    return math.prod([inverse] * max(-exponent, 1), start=one)
