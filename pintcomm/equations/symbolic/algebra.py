"""Sums, products and inverses of operators with constant coefficients, and of matrices of them.

Each is one number, or one small matrix, at each mode. They are kept as sums of derivatives and of
powers of the Laplacian where they can be, since a kernel can work those out with no array.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from pintcomm.equations.symbolic.expressions import (
    IDENTITY,
    WAVENUMBER,
    WAVENUMBERS,
    ZERO,
    Expr,
    Function,
    MemberNumber,
    Operator,
    WalledFields,
    apply,
    constant,
    first_members,
    for_member,
)
from pintcomm.equations.symbolic.multipliers import Multiplier, filter_values
from pintcomm.language.by_member import ByMember, all_values, for_each_member, of_member, per_member

MultiplierMatrix = list[list[Multiplier]]

ONE: Multiplier = ((1.0, IDENTITY),)
_MEAN: Multiplier = (*ONE, (-1.0, Operator(laplacians=1, inverse_laplacians=1)))
"""1 at k = 0, and 0 at every other mode."""
_ROUND_OFF = 1e-13
"""Coefficients whose sum is this small beside them have cancelled."""


def scaled(multiplier: Multiplier, factor: complex) -> Multiplier:
    return tuple((factor * size, operator) for size, operator in multiplier)


def plain_forms(multiplier: Multiplier) -> dict[int | None, Multiplier]:
    """Each of its forms under the first member that has it, or its only form under None."""
    parts = (x for size, operator in multiplier for x in (constant(size), operator.filter))
    forms: dict[int | None, Multiplier] = {
        member: _collected(
            (of_member(size, member), part._replace(filter=for_member(part.filter, member)))
            for size, part in multiplier
        )
        for member in first_members(sympy.Tuple(*parts))
    }
    return forms or {None: multiplier}


def applied(multiplier: Multiplier, expr: Expr, walled_fields: WalledFields) -> Expr:
    return sympy.Add(
        *(
            constant(size) * (expr if part == IDENTITY else apply(part, expr, walled_fields))
            for size, part in multiplier
        )
    )


def as_filter(size: complex, operator: Operator) -> Expr:
    """The term's factor on a mode, as a formula of the wavenumbers."""
    factor = constant(size * 1j ** sum(operator.orders)) * operator.filter
    factor *= sympy.Mul(*(k**order for k, order in zip(WAVENUMBERS, operator.orders, strict=True)))
    factor *= (-(WAVENUMBER**2)) ** (operator.laplacians - operator.inverse_laplacians)
    if operator.inverse_laplacians:
        return Function.of("where", Function.of("less", ZERO, WAVENUMBER), factor, ZERO)
    return factor


class Algebra:
    """Exact arithmetic on operators. Odd derivatives obey its rules at all modes but Nyquist's."""

    def __init__(self, dimensions: int, share: range | None = None) -> None:
        """`share` has the members of an ensemble that this rank works on."""
        self._dimensions = dimensions
        self.number = functools.partial(per_member, share=share)
        """Makes one number of a value for each member."""

    def total(self, parts: Iterable[Multiplier]) -> Multiplier:
        """The sum, which is empty if it is zero at every mode."""
        plain = _collected(itertools.chain(*parts))
        return min(plain, self._canonical(plain), key=len)

    def times(self, first: Multiplier, second: Multiplier) -> Multiplier:
        return self.dot([first], [second])

    def dot(self, row: Iterable[Multiplier], column: Iterable[Multiplier]) -> Multiplier:
        return self.total(
            tuple((a * b, one.then(other)) for a, one in first for b, other in second)
            for first, second in zip(row, column, strict=True)
        )

    def product(self, left: MultiplierMatrix, right: MultiplierMatrix) -> MultiplierMatrix:
        return [[self.dot(row, column) for column in zip(*right, strict=True)] for row in left]

    def difference(self, left: MultiplierMatrix, right: MultiplierMatrix) -> MultiplierMatrix:
        return [
            [self.total([a, scaled(b, -1)]) for a, b in zip(*rows, strict=True)]
            for rows in zip(left, right, strict=True)
        ]

    def at_zero(self, matrix: MultiplierMatrix) -> np.ndarray:
        """Its numbers at k = 0, where it acts on the fields' means.

        They are shaped (members, rows, columns), with one member if all members agree.
        """
        origin = [np.zeros(())] * self._dimensions

        def factor(function: Expr) -> np.ndarray:
            counts = [len(x.value.values) for x in function.atoms(MemberNumber)]
            forms = (for_member(function, member) for member in range(max(counts, default=1)))
            return np.array([complex(filter_values(form, origin)) for form in forms])

        def value(entry: Multiplier) -> np.ndarray:
            parts = (all_values(size) * factor(part.filter) for size, part in _plain(entry))
            return sum(parts, np.zeros(1, complex))

        values = np.broadcast_arrays(*(value(entry) for row in matrix for entry in row))
        return np.stack(values, axis=1).reshape(-1, len(matrix), len(matrix[0]))

    def determinant(self, matrix: MultiplierMatrix) -> Multiplier:
        every = tuple(range(len(matrix)))
        return self._minor(tuple(map(tuple, matrix)), every, every)

    def is_plain(self, determinant: Multiplier) -> bool:
        """Whether it is a multiple of a power of the Laplacian, and so is zero at k = 0 at most."""
        [(_, operator), *others] = self._away_from_zero(determinant)
        return not (others or any(operator.orders)) and operator.filter is sympy.S.One

    def is_zero_away_from_zero(self, multiplier: Multiplier) -> bool:
        return not self._away_from_zero(multiplier)

    def inverse(self, matrix: MultiplierMatrix) -> MultiplierMatrix:
        """It must exist at every kept mode but k = 0. There, this is the pseudo-inverse."""
        frozen, every = tuple(map(tuple, matrix)), range(len(matrix))
        reciprocal = self._reciprocal(self.determinant(matrix))

        def entry(i: int, j: int) -> Multiplier:
            rows, columns = (tuple(n for n in every if n != left_out) for left_out in (j, i))
            return self.times(
                scaled(self._minor(frozen, rows, columns), (-1) ** (i + j)), reciprocal
            )

        result = [[entry(i, j) for j in every] for i in every]
        wanted, given = np.linalg.pinv(self.at_zero(matrix)), self.at_zero(result)
        least = 1e-12 * abs(wanted).max(axis=(1, 2), keepdims=True)
        gaps = np.where(abs(wanted - given) > least, wanted - given, 0)
        return [
            [self.total([result[i][j], scaled(_MEAN, self.number(gaps[:, i, j]))]) for j in every]
            for i in every
        ]

    def _reciprocal(self, determinant: Multiplier) -> Multiplier:
        if self.is_plain(determinant):
            [(size, part)] = self._away_from_zero(determinant)
            flipped = Operator(
                laplacians=part.inverse_laplacians, inverse_laplacians=part.laplacians
            )
            return ((1 / size, flipped),)
        formula = Function.of("group", sympy.Add(*itertools.starmap(as_filter, determinant)))
        is_regular = Function.of("less", ZERO, Function.of("abs", formula))
        return ((1.0, Operator(filter=Function.of("where", is_regular, 1 / formula, ZERO))),)

    @functools.cached_property
    def _minors(self) -> dict[object, Multiplier]:
        return {}

    def _minor(
        self, matrix: Sequence[Sequence[Multiplier]], rows: Sequence[int], columns: Sequence[int]
    ) -> Multiplier:
        if not rows:
            return ONE
        if (key := (matrix, rows, columns)) not in self._minors:
            used = [(place, j) for place, j in enumerate(columns) if matrix[rows[0]][j]]
            self._minors[key] = self.dot(
                (scaled(matrix[rows[0]][j], (-1) ** place) for place, j in used),
                (self._minor(matrix, rows[1:], (*columns[:n], *columns[n + 1 :])) for n, _ in used),
            )
        return self._minors[key]

    def _canonical(self, multiplier: Multiplier) -> Multiplier:
        """The one form that all sums share which are equal at every mode."""
        form = self._away_from_zero(multiplier)
        gaps = _collected([*_plain(multiplier), *scaled(_plain(form), -1)])
        at_zero = ((x * y, part.then(mean)) for x, part in gaps for y, mean in _MEAN)
        return _collected([*form, *at_zero])

    def _away_from_zero(self, multiplier: Multiplier) -> Multiplier:
        """The canonical form for k ≠ 0, in which dz(dz(f)) is lap(f) less the other axes."""
        last, pending, done = self._dimensions - 1, list(multiplier), []
        while pending:
            size, part = pending.pop(0)
            if part.orders[last] < 2:
                done.append((size, _with_power(part, part.laplacians - part.inverse_laplacians)))
                continue
            lower = part.then(_along(last, -2))
            others = [(-size, lower.then(_along(axis, 2))) for axis in range(last)]
            pending = [*_collected([*pending, (size, lower.then(Operator(laplacians=1))), *others])]
        return _collected(done)


def _along(axis: int, order: int) -> Operator:
    return Operator(orders=tuple(order * (other == axis) for other in range(3)))


def _with_power(operator: Operator, power: int) -> Operator:
    return operator._replace(laplacians=max(power, 0), inverse_laplacians=max(-power, 0))


def _plain(multiplier: Multiplier) -> Multiplier:
    """The terms with no derivative and no Laplacian, which alone act on a mean."""
    return tuple(x for x in multiplier if x[1]._replace(filter=sympy.S.One) == IDENTITY)


def _collected(parts: Iterable[tuple[complex, Operator]]) -> Multiplier:
    sizes: dict[Operator, list[complex]] = {}
    for size, operator in parts:
        power = operator.laplacians - operator.inverse_laplacians
        if power or any(operator.orders):
            operator = _with_power(operator, power)
        elif operator.laplacians:  # lap(inv_lap(f)) is f less its mean
            operator = operator._replace(laplacians=1, inverse_laplacians=1)
        sizes.setdefault(operator, []).append(size)
    sums = ((_sum(numbers), operator) for operator, numbers in sizes.items())
    return tuple((size, operator) for size, operator in sums if size)


def _sum(numbers: list[complex]) -> complex:
    if any(isinstance(number, ByMember) for number in numbers):
        return numbers[0] if len(numbers) == 1 else for_each_member(lambda *x: _sum([*x]), *numbers)
    whole, least = complex(sum(numbers)), _ROUND_OFF * sum(map(abs, numbers))
    real, imag = (part if abs(part) > least else 0.0 for part in (whole.real, whole.imag))
    return complex(real, imag) if imag else real
