"""The low-order matrices that precondition a sweep: qmat's or the user's, checked before use."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
from qmat import QDELTA_GENERATORS

from sweepers.collocation import Rule

_GENERATORS = {name.upper().replace("_", "-"): kind for name, kind in QDELTA_GENERATORS.items()}
NAMES = tuple(sorted(_GENERATORS))
_LU_FACTORS = {"LU": 1, "LU2": 2}
_VARYING_SWEEPS = 16
"""A preconditioner that changes with every sweep keeps this one's matrix from then on."""


class UnusablePreconditioner(ValueError):
    """The message says why, as a predicate of the preconditioner's name."""


@dataclass(frozen=True, eq=False)
class Scheme:
    """A rule and its preconditioners, numbered as the rule's points.

    `implicit` has a matrix for each sweep, of which the last serves all later ones.
    """

    rule: Rule
    implicit: tuple[np.ndarray, ...]
    explicit: np.ndarray

    def stage(self, sweeps_made: int) -> int:
        """The index into `implicit` for the next sweep."""
        return min(sweeps_made, len(self.implicit) - 1)

    @property
    def is_implicit_diagonal(self) -> bool:
        return not any(np.tril(matrix, -1).any() for matrix in self.implicit)

    @property
    def is_picard(self) -> bool:
        """Whether no node waits for an earlier node's new explicit term."""
        return not self.explicit.any()


@functools.cache
def implicit_matrices(rule: Rule, name: str | tuple) -> tuple[np.ndarray, ...]:
    """In place of a name, both this and `explicit_matrix` take a matrix or several, as tuples."""
    matrices = _generate(rule, name)
    if any(np.triu(matrix, 1).any() for matrix in matrices):
        raise UnusablePreconditioner("is not lower triangular, so it cannot be swept")
    if name in ("MIN-SR-S", "MIN-SR-FLEX"):
        _check_stiff_limit(rule, matrices[-1])
    return matrices


@functools.cache
def explicit_matrix(rule: Rule, name: str | tuple) -> np.ndarray:
    matrix, *later = _generate(rule, name)
    if later or np.triu(matrix).any():
        raise UnusablePreconditioner("is implicit")
    return matrix


def _generate(rule: Rule, name: str | tuple) -> tuple[np.ndarray, ...]:
    on_nodes = _from_qmat(rule, name) if isinstance(name, str) else np.array(name, float, ndmin=3)
    matrices = [rule.on_points(matrix) for matrix in on_nodes]
    if not np.isfinite(matrices).all():
        raise UnusablePreconditioner(f"does not exist for {rule.title}")
    for matrix in matrices:
        matrix[:, 0] = 0  # the start value is the same before and after a sweep, so it cancels
    while len(matrices) > 1 and np.array_equal(matrices[-1], matrices[-2]):
        matrices.pop()
    return tuple(matrices)


def _from_qmat(rule: Rule, name: str) -> np.ndarray:
    if name in _LU_FACTORS and rule.generator.nodeType == "EQUID":
        return _LU_FACTORS[name] * _unpivoted_lu(rule.generator.Q)[None]
    try:
        with warnings.catch_warnings(action="ignore"):
            generator = _GENERATORS[name](qGen=rule.generator)
            sweeps = range(1, _VARYING_SWEEPS + 2) if generator.isKDependent() else [None]
            return np.array([generator.getQDelta(k=sweep).copy() for sweep in sweeps])
    except (NotImplementedError, ValueError, IndexError, np.linalg.LinAlgError) as error:
        raise UnusablePreconditioner(f"does not exist for {rule.title}") from error


def _unpivoted_lu(Q: np.ndarray) -> np.ndarray:
    """Give Uᵀ for Qᵀ = LU. On equidistant nodes qmat swaps rows, with which the sweeps diverge."""
    U = Q.T.copy()
    for k in range(len(U)):
        if U[k, k]:  # It is zero for a node at the step's start.
            U[k + 1 :] -= np.outer(U[k + 1 :, k] / U[k, k], U[k])
    return np.triu(U).T


def _check_stiff_limit(rule: Rule, matrix: np.ndarray) -> None:
    """MIN-SR-S makes the stiff limit's iteration nilpotent, unless its root finder has failed."""
    size = len(rule.unknowns)
    iteration = np.eye(size) - np.linalg.solve(matrix[1:, 1:], rule.Q[1:, 1:])
    if not np.abs(np.linalg.matrix_power(iteration, size)).max() < 1e-3:
        raise UnusablePreconditioner(
            f"could not be computed accurately for {len(rule.nodes)} nodes"
        )
