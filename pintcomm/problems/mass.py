"""A singular mass matrix, which makes some of the equations constraints."""

import warnings

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from pintcomm.errors import ConvergenceError, InputError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.algebra import FlatSolver
from pintcomm.settings import Time
from sweepers.kernels.backend import Array
from sweepers.preconditioners import Scheme
from sweepers.scales import nearby, positive
from sweepers.steppers.tableaux import tableau

_SHORT_STEPS = (1e-2, 1e-5, 1e-8, 1e-11, 1e-14)
"""The lengths of the trial steps, as shares of the run."""
_MOST_CORRECTIONS = 12
LARGEST_SEARCHED = 1000
_NEEDS_IMPLICIT = (
    "its constraints must be solved implicitly. Give them as implicit=, and set "
    'method.sweeper to "imex" or "implicit"'
)


class SingularMass(InputError, ConvergenceError):
    """The method needs a solve with the mass matrix alone, which has no answer."""


def is_singular(problem: FlatProblem) -> bool:
    """Whether the mass is, to round-off, once its rows and columns are scaled to drop units."""
    return problem.space.anywhere(problem.space.checked(lambda: _is_singular_here(problem)))


def _is_singular_here(problem: FlatProblem) -> bool:
    if (mass := problem.mass_matrix) is None:
        return False
    is_sparse = hasattr(mass, "tocsr")
    matrix = mass_on_host(problem)
    for _ in ("rows", "columns"):
        largest = abs(matrix).max(axis=1).toarray().ravel()
        if not largest.all():
            return True
        matrix = (sparse.diags(1 / largest) @ matrix).T.tocsr()
    rhs = np.random.default_rng(0).standard_normal(matrix.shape[0])
    with warnings.catch_warnings(action="ignore"):
        try:
            solve = splu(matrix.tocsc()).solve if is_sparse else _dense_solver(matrix.toarray())
        except RuntimeError:
            return True
        once = solve(rhs)
        growth = max(abs(once).max(), abs(solve(once / abs(once).max())).max())
    return not growth * 4 * np.finfo(problem.dtype).eps < 1


def mass_on_host(problem: FlatProblem) -> sparse.csr_matrix:
    mass = problem.mass_matrix
    assert mass is not None
    matrix = sparse.csr_matrix(mass.get() if problem.backend.on_gpu else mass)
    return matrix.astype(np.result_type(matrix.dtype, float))


def _dense_solver(matrix: np.ndarray) -> FlatSolver:
    factors = linalg.lu_factor(matrix, check_finite=False)
    return lambda rhs: linalg.lu_solve(factors, rhs, check_finite=False)


def refuse_singular(problem: FlatProblem, scheme: Scheme, level: int, levels: int) -> None:
    """Raise for a problem whose mass is singular, unless SDC can keep its constraints."""
    if problem.implicit is None:
        need = _NEEDS_IMPLICIT
    elif scheme.rule.quadrature != "radau-right":
        need = (
            f'method.quadrature = "{scheme.rule.quadrature}" would carry an error in its '
            'constraints from step to step. Use "radau-right"'
        )
    elif not all(matrix.diagonal()[1:].all() for matrix in scheme.implicit):
        need = 'method.implicit must solve at every node. Use "LU", or "MIN-SR-S" across nodes'
    elif level < levels - 1:
        need = "the correction of a coarse level needs its inverse. Leave out coarse="
    else:
        return
    where = f" of coarse level {level}" if level else ""
    raise SingularMass(f"the mass matrix{where} is singular, and {need}.")


def refuse_singular_for(problem: FlatProblem, integrator: str) -> None:
    """Raise for a problem whose mass is singular, unless this Runge-Kutta scheme can serve it."""
    if problem.implicit is None:
        need = _NEEDS_IMPLICIT
    elif not tableau(integrator).is_stiffly_accurate:
        need = (
            f'method.integrator = "{integrator}" needs its inverse, since its steps do not end on '
            'a stage. Use "sdc", "rk443", "rk222" or "euler"'
        )
    elif problem.space.anywhere(_has_explicit_constraints(problem)):
        need = (
            f'its constraints have explicit terms, with which method.integrator = "{integrator}" '
            'is of first order at best. Move those terms to implicit=, or use "sdc"'
        )
    else:
        return
    raise SingularMass(f"the mass matrix is singular, and {need}.")


def _has_explicit_constraints(problem: FlatProblem) -> bool:
    """Whether the explicit part, near the start, adds to a sum of equations that has no mass.

    In a large problem, only single rows of zeros are looked for.
    """
    if problem.explicit is None:
        return False
    backend, (t, start) = problem.backend, problem.beginning
    try:
        with np.errstate(all="ignore"):
            rate = np.nan_to_num(backend.to_host(problem.explicit(t, nearby(backend.xp, start))))
    except (ArithmeticError, ValueError, ConvergenceError):
        return False  # the run may never come here, and raises it if it does
    matrix = mass_on_host(problem)
    largest = abs(matrix).max(axis=1).toarray().ravel()
    if rate[largest == 0].any():
        return True
    if len(rate) > LARGEST_SEARCHED:
        return False
    largest[largest == 0] = 1
    rows, rate = matrix.toarray() / largest[:, None], rate / largest
    columns, epsilon = abs(rows).max(axis=0), float(np.finfo(problem.dtype).eps)
    sums = linalg.null_space((rows / np.where(columns, columns, 1)).T, len(rate) * epsilon).T
    return bool((abs(sums @ rate) > epsilon**0.5 * abs(rate).max()).any())


def consistent_start(problem: FlatProblem, time: Time, start: Array) -> Array:
    """The value with the same mass @ u that meets the constraints, or `start` if none is found.

    A short implicit Euler step meets them. What it adds to mass @ u is taken off beforehand.
    """
    assert problem.mass is not None
    assert problem.mass_matrix is not None
    xp, epsilon = problem.backend.xp, float(np.finfo(problem.dtype).eps)
    t, span, wanted = time.start, time.end - time.start, problem.mass(start)
    problem.scales.remember(start)
    for factor in (share * span for share in _SHORT_STEPS):
        u, offset, before = start, xp.zeros_like(start), np.inf
        for correction in range(_MOST_CORRECTIONS):
            push = factor * problem.explicit(t, u) if problem.explicit else 0
            try:
                u = problem.solve(t, factor, wanted + push - offset, u).copy()
            except (ConvergenceError, ArithmeticError):  # f may be singular where a run starts
                break
            drift = problem.mass(u) - wanted
            sizes = positive(xp, abs(problem.mass_matrix) @ abs(start), problem.space)
            relative = float(problem.space.largest(abs(drift) / sizes))
            if relative <= 64 * epsilon:
                return u
            # The first drift comes of explicit terms at a start that may be far from consistent.
            if not relative < (before / 10 if correction > 1 else np.inf):
                break
            offset, before = offset + drift, relative
    return start
