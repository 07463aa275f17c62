"""Collocation rules on the unit step, from qmat, and the polynomial through a step's values."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from qmat.lagrange import LagrangeApproximation
from qmat.qcoeff.collocation import Collocation

_QMAT_NODE_TYPES = {"legendre": "LEGENDRE", "equidistant": "EQUID"}
_GAP_SHARE = 0.25
"""At this share, a smooth but stiff solution gets about as much from a gap as from the nodes."""


class Gap(NamedTuple):
    """The part of a step between one of its ends and the nearest node, where a jump goes unseen.

    With the right-hand side at that end in the place of f[0], dt Σ_j weights[j] f[j] estimates
    the error: it is the distance from what the nodes predict, times a share of the gap's width.
    """

    end: int
    """0 for the step's start, and 1 for its end."""
    width: float
    weights: np.ndarray

    def probe(self, tolerance: float) -> float:
        """The share of the step at which to evaluate. It lies just inside, since a right-hand
        side may be singular where a run starts, and a jump at the very end does no harm."""
        return abs(self.end - min(tolerance, self.width / 1000))


@dataclass(frozen=True, eq=False)
class Rule:
    """A step is held at `points`: 0, and then each node that is not 0.

    The value at point m ≥ 1 solves u[m] = u[0] + dt Σ_j Q[m, j] f[j]. Column 0 of `Q` is zero
    unless 0 is a node, and row 0 always is.
    """

    quadrature: str
    generator: Collocation
    points: np.ndarray
    Q: np.ndarray
    weights: np.ndarray

    @property
    def unknowns(self) -> range:
        """The points whose values the sweeps find."""
        return range(1, len(self.points))

    @property
    def nodes(self) -> range:
        """The points whose right-hand sides the quadrature uses."""
        return range(0 if self.starts_on_node else 1, len(self.points))

    @property
    def starts_on_node(self) -> bool:
        return self.quadrature == "lobatto"

    @property
    def ends_on_node(self) -> bool:
        return self.quadrature != "gauss"

    @property
    def order(self) -> int:
        return int(self.generator.order)

    @property
    def title(self) -> str:
        """What a message calls the nodes, such as "3 equidistant lobatto nodes"."""
        spacing = "" if self.generator.nodeType == "LEGENDRE" else "equidistant "
        return f"{len(self.nodes)} {spacing}{self.quadrature} nodes"

    def on_points(self, matrix: np.ndarray) -> np.ndarray:
        """Renumber a matrix from qmat's nodes to `points`."""
        return _on_points(matrix, self.starts_on_node)

    def dense_weights(self, theta: float) -> tuple[np.ndarray, float]:
        """(a, b) with p(θ) = Σ_j a[j] u[j] + b dt f[0], for the collocation polynomial p.

        Values are used, and not slopes, because a stiff problem magnifies the error of a slope.
        Where 0 is a node the values are one too few, and the slope there completes them.
        """
        values = interpolation_matrix(self.points, np.array([theta]))[0]
        if not self.starts_on_node:
            return values, 0.0
        bubble = float(np.prod(theta - self.points) / np.prod(-self.points[1:]))
        return values - bubble * _slope_at_start(self.points), bubble

    @functools.cached_property
    def error_weights(self) -> tuple[np.ndarray, float]:
        """As `dense_weights`, for how far p is from a polynomial of one degree less.

        That is p's leading coefficient, of size dt**len(nodes), times the largest value on the
        step of the smallest monic polynomial of its degree, which is Chebyshev's.
        """
        scale = 2.0 ** (1 - 2 * len(self.nodes))
        if not self.starts_on_node:
            return scale * leading_weights(self.points), 0.0
        slope = scale / float(np.prod(-self.points[1:]))
        return -slope * _slope_at_start(self.points), slope

    @functools.cached_property
    def gaps(self) -> tuple[Gap, ...]:
        """One for each end of the step that is not a node."""
        nodes, gaps = self.points[1:], []
        for end, is_node in enumerate((self.starts_on_node, self.ends_on_node)):
            if not is_node:
                width = float(abs(nodes - end).min())
                predicted = interpolation_matrix(nodes, np.array([end]))[0]
                gaps.append(Gap(end, width, _GAP_SHARE * width * np.array([1, *-predicted])))
        return tuple(gaps)


@functools.cache
def make_rule(nodes: int, quadrature: str, node_type: str = "legendre") -> Rule:
    """`quadrature` says which ends of the step are nodes, and `node_type` how they are spaced."""
    generator = Collocation(
        nNodes=nodes, nodeType=_QMAT_NODE_TYPES[node_type], quadType=quadrature.upper()
    )
    starts_on_node = quadrature == "lobatto"
    padding = (0 if starts_on_node else 1, 0)
    points = np.pad(generator.nodes, padding)
    points[0] = 0.0
    if quadrature != "gauss":
        points[-1] = 1.0
    Q = _on_points(generator.Q, starts_on_node)
    return Rule(quadrature, generator, points, Q, np.pad(generator.weights, padding))


def _on_points(matrix: np.ndarray, starts_on_node: bool) -> np.ndarray:
    padded = np.pad(matrix, (0 if starts_on_node else 1, 0))
    padded[0] = 0
    return padded


@functools.lru_cache(maxsize=256)
def _lagrange(*points: float) -> LagrangeApproximation:
    return LagrangeApproximation(np.array(points))


def leading_weights(points: np.ndarray) -> np.ndarray:
    """Weights that give the leading coefficient of the polynomial through values at `points`."""
    return _lagrange(*points.tolist()).weights.copy()


def interpolation_matrix(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Entry [i, j] is the Lagrange polynomial of points[j] at targets[i]."""
    return _lagrange(*points.tolist()).getInterpolationMatrix(targets)


def differentiation_matrix(points: np.ndarray) -> np.ndarray:
    """Entry [i, j] is the slope of the Lagrange polynomial of points[j] at points[i]."""
    return _lagrange(*points.tolist()).getDerivativeMatrix()


def _slope_at_start(points: np.ndarray) -> np.ndarray:
    return differentiation_matrix(points)[0]
