"""Solve an equation of your own: here Swift-Hohenberg, in which stripes grow out of noise.

    python playgrounds/own_pde.py

It writes stripes.h5 and stripes.png. Under mpiexec, the ranks work on several steps at once.
"""

import pintcomm

case = pintcomm.Case(
    equations={"u": "(r - 1)*u - 2*lap(u) - lap(lap(u)) - u**3"},
    initial={"u": "0.1*noise(1)"},
    parameters={"r": 0.3},
    diagnostics={
        "energy": "integral(((u + lap(u))**2 - r*u**2)/2 + u**4/4)",
        "rms": "sqrt(mean(u**2))",
    },
    domain=pintcomm.Domain(shape=(64, 64), bounds=(0, "16*pi")),
    time=pintcomm.Time(end=60, tolerance=1e-4),
    output=pintcomm.Output(every=10),
)
result = pintcomm.run(case, out="stripes.h5", overwrite=True)

energy, rms = result.diagnostics["energy"], result.diagnostics["rms"]
print(f"{result.summary.steps} steps; the energy fell from {energy[0]:.1f} to {energy[-1]:.1f}")
print(f"rms of u: {rms[-1]:.3f}; of straight stripes: {(2 * case.parameters['r'] / 3) ** 0.5:.3f}")
