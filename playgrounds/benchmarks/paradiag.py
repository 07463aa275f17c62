"""ParaDiag on one device, against serial SDC and the fastest serial setting of the same error.

python paradiag.py [gpu|cpu] [linear|walls|burgers ...]
"""

import math
import sys

import numpy as np
from measuring import hardware, heading, ours, race, require_agreement, row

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


def with_steps(case, method, steps):
    return case.replace({"method": method, "time.dt": case.time.end / steps})


def end_of(case, device):
    try:
        return pintcomm.run(case, device)[next(iter(case.equations)), -1]
    except pintcomm.ConvergenceError:
        return np.inf


def fewest_steps(case, method, device, truth, error):
    """The fewest steps, to within a factor √2, that are as accurate, and their error."""
    steps = round(case.time.end / case.time.dt) // 16
    while steps <= MOST_STEPS:
        if (own := abs(end_of(with_steps(case, method, steps), device) - truth).max()) <= error:
            return steps, own
        steps = round(steps * math.sqrt(2))
    return None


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

    def report(name, steps, error, timing):
        row(name, steps, f"{error:.1e}", timing.ms(), f"{timing / times[0]:.2f}")

    each = paradiag.summary.iterations / math.ceil(steps / batch)
    report(f"ParaDiag, 4 nodes, blocks of {batch}, {each:.3g} iterations", steps, error, times[0])
    report("serial sdc, 4 nodes", steps, abs(sdc.end - truth).max(), times[1])
    seconds = {"sdc, 4 nodes": times[1].median}
    for name, method in RIVALS.items():
        if case.walls and name == "etdrk4":
            continue
        if found := fewest_steps(case, method, device, truth, error):
            with ours(with_steps(case, method, found[0]), device) as rival:
                [timing] = race([rival], REPEATS)
            report(f"serial {name}", *found, timing)
            seconds[name] = timing.median
        else:
            row(f"serial {name}", f"over {MOST_STEPS}", "", "", "")
    print(f"\nThe fastest serial setting of that error is {min(seconds, key=seconds.get)}.")


if __name__ == "__main__":
    for chosen in [name for name in RUNS if name in sys.argv[1:]] or RUNS:
        compare(*RUNS[chosen], "cpu" if "cpu" in sys.argv[1:] else "gpu")
