"""The cases that the benchmarks run."""

import pintcomm


def allen_cahn(n, steps, **method):
    """One level, 3 Radau-right nodes, LU and PIC, and 4 sweeps unless `method` says otherwise."""
    circle = pintcomm.Case.load("allen-cahn")
    stopping = {} if "residual" in method else {"sweeps": 4}
    return pintcomm.Case(
        equations=circle.equations,
        initial=circle.initial,
        parameters=circle.parameters,
        domain=pintcomm.Domain(shape=(n, n), bounds=circle.domain.bounds),
        time=pintcomm.Time(end=steps * 1e-4, dt=1e-4),
        method=pintcomm.Method(**{**stopping, **method}),
        parallel=pintcomm.Parallel(threads=1),
    )


def pfasst(n=256, steps=16):
    """The built-in case: two levels, 4 nodes, LU and EE, a residual of 1e-9."""
    changes = {"domain.shape": [n, n], "time.end": steps * 2.5e-4, "output.every": 1}
    return pintcomm.Case.load("allen-cahn").replace({**changes, "parallel.threads": 1})


def gray_scott_3d(n, steps):
    spot = "exp(-(x**2 + y**2 + z**2)/0.1**2)"
    return pintcomm.Case(
        equations={
            "u": "2e-5*lap(u) - u*v**2 + 0.03*(1 - u)",
            "v": "1e-5*lap(v) + u*v**2 - 0.09*v",
        },
        initial={"u": f"1 - 0.5*{spot}", "v": f"0.25*{spot}"},
        domain=pintcomm.Domain(shape=(n, n, n), bounds=((-0.5, 0.5),) * 3),
        time=pintcomm.Time(end=steps * 0.5, dt=0.5),
        method=pintcomm.Method(sweeps=4),
    )


def schrodinger_2d(n, steps):
    return pintcomm.Case(
        equations={"u": "1j*lap(u) - 2j*abs(u)**2*u"},
        initial={"u": "exp(-(x**2 + y**2) + 1j*x)"},
        domain=pintcomm.Domain(shape=(n, n), bounds=((-10, 10),) * 2),
        time=pintcomm.Time(end=steps * 1e-4, dt=1e-4),
        method=pintcomm.Method(sweeps=4),
    )
