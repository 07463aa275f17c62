"""Run a built-in case with one key changed, and read its result.

    python playgrounds/first_simulation.py

It writes breather.h5 and breather.png, and uses the GPU if there is one.
"""

import numpy as np

import pintcomm

case = pintcomm.Case.load("nls-breather").replace({"time.dt": 0.01})
result = pintcomm.run(case, out="breather.h5", overwrite=True)

summary = result.summary
print(f"{summary.steps} steps and {summary.sweeps} sweeps on the {summary.device}")
print(f"error against the exact solution: {summary.error:.1e}")

peaks = np.abs(result["u"]).max(axis=1)  # result["u"] is shaped (snapshots, points)
for t, peak in zip(result.t[::5], peaks[::5], strict=True):
    print(f"t = {t:.2f}: max |u| = {peak:.6f}")
