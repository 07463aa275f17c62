"""Bring your own discretisation: linear finite elements on a graded mesh, for u' = u'' + f.

    python playgrounds/own_sparse_matrix.py

The matrices are factorised once for each node, and reused. Under mpiexec, the ranks work on several
steps at once.
"""

import numpy as np
from scipy import sparse

import pintcomm


def solution(t, x):
    return np.cos(t) * np.sin(np.pi * x)


def source(t, x):
    return (np.pi**2 * np.cos(t) - np.sin(t)) * np.sin(np.pi * x)


def error_with(elements):
    mesh = np.linspace(0, 1, elements + 1) ** 1.5
    x, h = mesh[1:-1], np.diff(mesh)  # u is 0 at both ends
    inner, bands = h[1:-1], [-1, 0, 1]
    mass = sparse.diags_array([inner / 6, (h[:-1] + h[1:]) / 3, inner / 6], offsets=bands)
    diffusion = sparse.diags_array([1 / inner, -1 / h[:-1] - 1 / h[1:], 1 / inner], offsets=bands)

    problem = pintcomm.Problem(
        explicit=lambda t, u: mass @ source(t, x), implicit=diffusion, mass=mass
    )
    result = pintcomm.solve(problem, solution(0, x), time=pintcomm.Time(end=1, dt=0.05))
    return np.abs(result["u", -1] - solution(1, x)).max()


for elements in (25, 50, 100):
    print(f"{elements} elements: error {error_with(elements):.3e}")
