"""The plain data that describes a linear system between two walls, and what can be wrong with it.

Each of K horizontal modes obeys M u' = L u + ..., where M is 1 for a field that evolves and 0 for
one that is constrained. Equation i belongs to field i. z is the axis between the walls.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np


class Term(NamedTuple):
    """A term of L: in equation `row`, `coefficients` times d^order/dz^order of field `column`."""

    row: int
    column: int
    order: int
    coefficients: np.ndarray
    """One for each mode, real or complex, in double precision."""


class Condition(NamedTuple):
    """Σ_r weights[r] d^r field / dz^r has a given value on one wall."""

    field: int
    side: Literal["low", "high"]
    weights: tuple[complex, ...]


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """One rank's modes. All ranks list the same terms, even those that are zero on their modes."""

    length: int
    """N, the number of Chebyshev coefficients of a field."""
    modes: int
    height: float
    is_differential: tuple[bool, ...]
    terms: tuple[Term, ...]
    conditions: tuple[Condition, ...]
    """In the order of the rows of wall values."""
    pairs: tuple[tuple[int, int], ...] = ()
    """In 3D, the fields that are the two horizontal components of each vector."""
    original: "LinearSystem | None" = None
    """The system of which this one holds copies with other numbers. It decides the tau terms."""

    def shifted(self, shifts: np.ndarray) -> "LinearSystem":
        """A copy of all modes for each complex shift, which multiplies L where fields evolve."""
        factors = {True: shifts, False: np.ones(len(shifts))}
        terms = tuple(
            x._replace(coefficients=np.kron(factors[self.is_differential[x.row]], x.coefficients))
            for x in self.terms
        )
        return replace(self, modes=len(shifts) * self.modes, terms=terms, original=self)


class Trouble(NamedTuple):
    """Why a system cannot be solved."""

    kind: Literal["conditions", "length", "singular", "ill-conditioned"]
    """A field's conditions repeat each other; N is too small for them; the solution is not
    unique; or a trial solve has lost too many digits."""
    fields: tuple[int, ...]
    mode: int | None = None
    """The worst of this rank's modes, unless the trouble is alike at all of them."""
    error: float = float("inf")
    """The trial solve's relative error."""
    member: int = 0
    """Which of a rank's members has it."""


class UnsolvableError(Exception):
    """Raised on the ranks whose modes have the trouble, for the caller to put into words."""

    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble)
        self.trouble = trouble
