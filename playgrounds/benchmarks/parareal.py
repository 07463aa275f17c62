"""Parareal on one device, against the same steps run serially and the fastest serial setting.

python parareal.py [gpu|cpu] [--quick]

With --quick, the search for the fastest serial setting is left out.
"""

import sys

import numpy as np
from measuring import hardware, heading, ours, race, require_agreement
from serial_rivals import end_of, report, report_fewest_steps, with_steps

import pintcomm

SLICES, RATIO, DT = 256, 128, 2.5e-4
END = SLICES * RATIO * DT
REPEATS = 3
SERIAL = pintcomm.Case(
    equations={"u": "0.1*lap(u) - dx(u**2)/2 + sin(x - t)*cos(3*t)"},
    initial={"u": "sin(x)"},
    domain=pintcomm.Domain(shape=(512,), bounds=((0, 2 * np.pi),), dealias=True),
    time=pintcomm.Time(end=END, dt=DT),
    method=pintcomm.Method(integrator="rk222"),
)
PARAREAL = SERIAL.replace(
    {"pint.method": "parareal", "pint.ratio": RATIO, "pint.tolerance": 1e-9}
    | {"parallel.batch": SLICES}
)
RIVALS = {
    "rk443": {"integrator": "rk443"},
    "ark548": {"integrator": "ark548"},
    "etdrk4": {"integrator": "etdrk4"},
    "sdc, 3 nodes, 5 sweeps": {"nodes": 3, "sweeps": 5},
}
STEP_COUNTS = [round(64 * 2 ** (n / 3)) for n in range(25)]


def main(device, is_quick):
    with ours(PARAREAL, device) as parareal, ours(SERIAL, device) as serial:
        times = race(
            [parareal, serial], REPEATS, lambda: require_agreement(parareal.end, serial.end, 1e-8)
        )
    # Errors are found on the CPU, which sets a small run up sooner.
    truth = end_of(with_steps(SERIAL, {"integrator": "ark548"}, 8192), "cpu")
    errors = [abs(solver.end - truth).max() for solver in (parareal, serial)]
    title = f"Forced Burgers on 512 points, to t = {END:g} ({hardware(device)})"
    heading(title, "Run", "Steps", "Error", "ms", "Times Parareal's")
    name = f"Parareal, rk222, {SLICES} slices, {parareal.summary.iterations} iterations"
    report(name, SLICES * RATIO, errors[0], times[0], times[0])
    report("serial rk222", SLICES * RATIO, errors[1], times[1], times[0])

    def error_of(case):
        return abs(end_of(case, "cpu") - truth).max()

    if not is_quick:
        search = (SERIAL, RIVALS, STEP_COUNTS, error_of, errors[0])
        report_fewest_steps(*search, device, REPEATS, times[0], {"rk222": times[1]})


if __name__ == "__main__":
    main("cpu" if "cpu" in sys.argv[1:] else "gpu", "--quick" in sys.argv[1:])
