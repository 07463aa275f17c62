"""Combining a problem's equations so that each constraint is a row of zeros in its mass.

Where rows of the mass only cancel, as in a circuit, a solve divides their round-off by the step.
Short steps then look worse than long ones, and adaptive steps shrink without end.
"""

from types import SimpleNamespace

import numpy as np
from scipy import linalg, sparse

from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.mass import LARGEST_SEARCHED, mass_on_host
from pintcomm.problems.problem import Matrix, Part, Problem
from sweepers.kernels.backend import Array

_ROUND_OFF_ULPS = 16


def separating_rows(problem: Problem, flat: FlatProblem) -> sparse.csr_matrix | None:
    """The matrix that takes from each dependent row of the mass what other rows make of it.

    It is None if there is no such row, or if the solve is the user's, or on a GPU, or large,
    or across space.
    """
    if flat.space.is_split:
        return None
    if problem.solve is not None or flat.backend.on_gpu or flat.shape[0] > LARGEST_SEARCHED:
        return None
    mass, round_off = mass_on_host(flat).toarray(), _ROUND_OFF_ULPS * np.finfo(flat.dtype).eps
    units = abs(mass).max(axis=1)
    used = np.flatnonzero(units)
    if np.count_nonzero(mass, axis=0).max() < 2:
        return None
    scaled = mass[used] / units[used, None]
    columns = abs(scaled).max(axis=0)
    upper, order = linalg.qr((scaled / np.where(columns, columns, 1)).T, mode="r", pivoting=True)
    rank = np.count_nonzero(abs(upper.diagonal()) > round_off * abs(upper[0, 0]))
    if rank == len(used):
        return None
    shares = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    shares[abs(shares) < _ROUND_OFF_ULPS * np.finfo(float).eps] = 0
    free, dependent = used[order[:rank]], used[order[rank:]]
    rows = np.eye(len(mass), dtype=mass.dtype)
    rows[np.ix_(dependent, free)] = -shares * units[dependent, None] / units[free]
    return sparse.csr_matrix(rows)


def separated(problem: Problem, flat: FlatProblem, rows: sparse.csr_matrix) -> Problem:
    """The problem whose equations are `rows` times those of this one, which `flat` has checked."""

    def part(name: str) -> Part | None:
        if name not in flat.functions:
            return None if name not in flat.parts else matrix(getattr(problem, name))
        function = flat.functions[name]
        return lambda t, u: (rows @ function(t, u.reshape(-1))).reshape(u.shape)

    def matrix(given: Matrix) -> Matrix:
        if hasattr(given, "matvec"):
            return SimpleNamespace(matvec=lambda u: (rows @ given.matvec(u)).astype(u.dtype))
        return rows @ flat.algebra.matrix(given, "the Jacobian", rows.shape)

    def jacobian(t: float, u: Array) -> Matrix:
        given: Matrix = problem.jacobian
        return matrix(given(t, u) if callable(given) and not hasattr(given, "matvec") else given)

    is_unchanged = sparse.diags((np.diff(rows.indptr) == 1).astype(float))
    return Problem(
        part("explicit"),
        part("implicit"),
        jacobian=None if problem.jacobian is None else jacobian,
        mass=is_unchanged @ flat.mass_matrix,
    )
