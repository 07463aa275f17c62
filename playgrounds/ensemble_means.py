"""Means over an ensemble, one share of it on each rank: packed, and overlapping the next step.

Run it with `mpiexec -n 2 python ensemble_means.py`, or alone. With no GPU it uses NumPy arrays.

Each member is a particle with dx = -x dt + sqrt(2) dW from x = 2, so at time t the ensemble has
mean 2 exp(-t) and variance 1 - exp(-2t).
"""

import math

import numpy as np

import pintcomm

MEMBERS, STEPS, DT = 20_000, 8, 0.25

group = pintcomm.Communicator()
try:
    xp = pintcomm.Device("gpu").xp
    pintcomm.Device(group.rank % xp.cuda.runtime.getDeviceCount()).use()
except pintcomm.InputError:
    xp = np
random = np.random.default_rng(group.rank)


def advance(x):
    noise = xp.asarray(random.standard_normal(x.size))
    return math.exp(-DT) * x + math.sqrt(1 - math.exp(-2 * DT)) * noise


def moments(x):
    """Arrays of any shapes and floating-point types can travel together."""
    return [x.mean(keepdims=True), (x * x).mean(keepdims=True).astype(np.float32)]


def report(t, first, second):
    mean = float(first[0])
    if group.rank == 0:
        print(
            f"t = {t:4.2f}  mean {mean:.3f} (exact {2 * math.exp(-t):.3f})  "
            f"variance {float(second[0]) - mean**2:.3f} (exact {1 - math.exp(-2 * t):.3f})"
        )


x = advance(xp.full(MEMBERS, 2.0))
for step in range(1, STEPS):
    handle = group.allreduce_async(moments(x), op="mean", name=f"moments of step {step}")
    x = advance(x)  # computed while the moments travel
    report(step * DT, *handle.wait())
report(STEPS * DT, *group.allreduce(moments(x), op="mean"))
group.close()
