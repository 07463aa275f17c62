"""The α-circulant preconditioner of a block of steps, and the small matrices that it falls into.

In the preconditioner, a block's first step starts from α times the end of its last. With step l of
n scaled by α**(l/n), a Fourier transform across the steps leaves one system for each frequency k:

    (G ⊗ M - dt Q ⊗ L) x = r

It is a step that starts from d times its own end, where d = α**(1/n) exp(-2πik/n).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import schur

from sweepers.collocation import Rule


def points_and_weights(rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """A rule's points and Q, with the step's end as a last point if no node lies there."""
    if rule.ends_on_node:
        return rule.points, rule.Q
    return np.append(rule.points, 1.0), np.pad(np.vstack([rule.Q, rule.weights]), ((0, 0), (0, 1)))


def default_alpha(tolerance: float, epsilon: float, steps: int) -> float:
    """The largest α with which a linear problem takes the fewest iterations to the tolerance.

    An iteration multiplies the linear part's error by about α + steps ε / α, whose second term is
    round-off that the scaling has magnified.
    """
    best, aim = min(math.sqrt(steps * epsilon), 0.1), tolerance / 100
    return aim ** (1 / math.ceil(math.log(aim, best))) if aim else best


class TriangularForms(NamedTuple):
    """Matrices with G⁻¹Q = basis upper basisᴴ, stacked for some frequencies.

    So x = basis y, where (M - dt upper ⊗ L) y = into r is solved from the last point upwards.
    Schur's form is taken because G⁻¹Q has no basis of eigenvectors at some α.
    """

    into: np.ndarray
    upper: np.ndarray
    basis: np.ndarray


def triangular_forms(
    Q: np.ndarray, alpha: float, steps: int, frequencies: range, count: int
) -> TriangularForms:
    """The forms at these frequencies, followed by zeros up to `count`. `Q` has the start too."""
    size = len(Q) - 1
    forms = TriangularForms(*np.zeros((3, count, size, size), complex))
    for slot, k in enumerate(frequencies):
        d = alpha ** (1 / steps) * np.exp(-2j * np.pi * k / steps)
        start = d * np.eye(size)[-1]
        inverse = np.eye(size) + start / (1 - d)
        upper, basis = schur(inverse @ (Q[1:, 1:] + np.outer(Q[1:, 0], start)), "complex")
        forms.into[slot] = basis.conj().T @ inverse
        forms.upper[slot], forms.basis[slot] = upper, basis
    return forms
