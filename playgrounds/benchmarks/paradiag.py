"""ParaDiag on one device, against serial SDC and the fastest serial setting of the same error.

python paradiag.py [gpu|cpu] [linear|walls|burgers ...]
"""

import math
import sys

import numpy as np
from measuring import hardware, heading, ours, race, require_agreement
from serial_rivals import end_of, report, report_fewest_steps, with_steps

import pintcomm

REPEATS, MOST_STEPS = 3, 20_000
NODES = {"nodes": 4}
RING = pintcomm.Domain(shape=(512,), bounds=((0, 2 * np.pi),), dealias=True)
WAVE = "exp(-2*x)*cos(8*t - 2*x)"
LINEAR = pintcomm.Case(
    equations={"u": "0.01*lap(u) - dx(u) + exp(sin(x - t))*cos(3*t)"},
    initial={"u": "sin(x)"},
    domain=RING,
    time=pintcomm.Time(end=64, dt=1 / 8),
)
WALLS = pintcomm.Case(
    equations={"T": "lap(T)"},
    walls={"T": WAVE},
    initial={"T": WAVE},
    domain=pintcomm.Domain(shape=(32,), bounds=((0, 1),), boundary="chebyshev"),
    time=pintcomm.Time(end=8, dt=1 / 64),
)
BURGERS = LINEAR.replace(
    {
        "equations.u": "0.1*lap(u) - dx(u**2)/2 + sin(x - t)*cos(3*t)",
        "time.end": 8,
        "time.dt": 1 / 16,
    }
)
RUNS = {
    "linear": ("Forced advection and diffusion, 512 points", LINEAR, 512),
    "walls": ("Heat between moving wall values, 32 points", WALLS, 512),
    "burgers": ("Forced Burgers, 512 points", BURGERS, 16),
}
"""A title, a case, and the steps in a block."""
RIVALS = {
    "etdrk4": {"integrator": "etdrk4"},
    "ark548": {"integrator": "ark548"},
    "sdc, 6 nodes": {"nodes": 6},
    "sdc, 6 nodes, 8 sweeps": {"nodes": 6, "sweeps": 8},
}


def step_counts(steps):
    """From a sixteenth of these on, each √2 times the last."""
    counts = [steps // 16]
    while (more := round(counts[-1] * math.sqrt(2))) <= MOST_STEPS:
        counts.append(more)
    return counts


def compare(title, case, batch, device):
    steps = round(case.time.end / case.time.dt)
    serial = with_steps(case, NODES, steps)
    together = serial.replace({"pint.method": "paradiag", "parallel.batch": batch})
    truth = end_of(with_steps(case, {"nodes": 6, "residual": 1e-13}, steps), device)
    with ours(together, device) as paradiag, ours(serial, device) as sdc:
        times = race(
            [paradiag, sdc], REPEATS, lambda: require_agreement(paradiag.end, sdc.end, 1e-7)
        )
    error = abs(paradiag.end - truth).max()
    heading(f"{title} ({hardware(device)})", "Run", "Steps", "Error", "ms", "Times ParaDiag's")
    each = paradiag.summary.iterations / math.ceil(steps / batch)
    name = f"ParaDiag, 4 nodes, blocks of {batch}, {each:.3g} iterations"
    report(name, steps, error, times[0], times[0])
    report("serial sdc, 4 nodes", steps, abs(sdc.end - truth).max(), times[1], times[0])

    def error_of(rival):
        return abs(end_of(rival, device) - truth).max()

    rivals = {name: x for name, x in RIVALS.items() if not (case.walls and name == "etdrk4")}
    search = (case, rivals, step_counts(steps), error_of, error)
    report_fewest_steps(*search, device, REPEATS, times[0], {"sdc, 4 nodes": times[1]})


if __name__ == "__main__":
    for chosen in [name for name in RUNS if name in sys.argv[1:]] or RUNS:
        compare(*RUNS[chosen], "cpu" if "cpu" in sys.argv[1:] else "gpu")
