"""Small ensembles, and comparing each of their members with its own single run."""

import numpy as np

import pintcomm
from tests.support.cases import alone, distance

DIAGNOSTICS = {
    "by_modes": "mean(nu*u**2) + integral(nu*u + nu)",
    "extremes": "max(abs(u)) + min(nu*u)",
    "nested": "mean((u - mean(u))**2) + mean(dx(u**2)**2)",
    "points": "at(u*dx(u), 1, 2) + at(u, nu, 2*nu)",
    "flux": "mean(u**2*grad(u))",
    "shared": "mean(x)",
    "power": "nu*spectrum(u)/mean(u**2)",
    "layers": "profile(nu*u)",
    "slope": "nu*grad(u)",
    "rest": "u - profile(u)",
}


def burgers(changes=None):
    """Three members that differ in the linear part, the source and the start."""
    return pintcomm.Case(
        equations={"u": "nu*lap(u) - u*dx(u) + nu*sin(x - t)"},
        initial={"u": "sin(x) + 0.2*smooth_noise(seed, 2) + 0.01*noise(seed)"},
        ensemble={"nu": [0.1, 0.2, 0.4], "seed": "1..3"},
        domain={"shape": [12, 10], "bounds": [0, "2*pi"], "dealias": True},
        time={"end": 0.2, "dt": 0.05},
        method={"integrator": "etdrk4"},
        output={"every": 0.1},
    ).replace(changes or {})


def blowing_up(changes=None):
    """u = 1/(1 - a t), so that only member 2 is singular before the end."""
    return pintcomm.Case(
        equations={"u": "lap(u) + a*u**2"},
        initial={"u": "1"},
        ensemble={"a": [0.1, -1, 2.5]},
        domain={"shape": [4], "bounds": [0, 1]},
        time={"end": 2, "dt": 0.1},
        method={"integrator": "rk222"},
    ).replace(changes or {})


def arrays_in(result):
    fields = {name: result[name] for name in (*result.fields, *result.components)}
    return fields | {k: x for k, x in result.diagnostics.items() if k not in ("t", "k")}


def assert_same(result, expected, tolerance=1e-12):
    ours, theirs = arrays_in(result), arrays_in(expected)
    assert {k: x.shape for k, x in ours.items()} == {k: x.shape for k, x in theirs.items()}
    assert np.allclose(result.steps["t"], expected.steps["t"], rtol=1e-6, atol=0)
    for name, values in theirs.items():
        assert distance(ours[name], values) <= tolerance * max(1, abs(values).max()), name


def assert_members_are_single_runs(result, case, tolerance=1e-12, members=None):
    for member in members or range(case.members):
        single = alone(case.member(member))
        assert_same(result.member(member), single, tolerance)
        for name, values in arrays_in(result).items():
            assert np.array_equal(values[:, member], arrays_in(result.member(member))[name])
