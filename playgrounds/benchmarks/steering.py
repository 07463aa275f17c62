"""What it costs to step a case from Python, and to look at it and change it.

python steering.py [cpu|gpu]
"""

import sys
import time
import warnings

from measuring import Timing, hardware, heading, require_agreement, row
from workloads import allen_cahn

import pintcomm

REPEATS = 5


def burgers(steps, **method):
    return pintcomm.Case(
        equations={"u": "0.1*lap(u) - dx(u**2)/2"},
        initial={"u": "sin(x)"},
        domain=pintcomm.Domain(shape=(512,), bounds=((0, "2*pi"),), dealias=True),
        time=pintcomm.Time(end=steps * 2.5e-4, dt=2.5e-4),
        method=pintcomm.Method(**method),
        parallel=pintcomm.Parallel(threads=1),
    )


CASES = {
    "Burgers 512, rk222": burgers(1600, integrator="rk222"),
    "the same, with a diagnostic": burgers(800, integrator="rk222").replace(
        {"diagnostics.energy": "integral(u**2)"}
    ),
    "Burgers 512, SDC to a residual": burgers(400),
    "Allen-Cahn 128², 4 sweeps": allen_cahn(128, 96),
}


def by_run(case, device):
    """Seconds from the first step to the last with their recording, and the last state."""
    from pintcomm.simulation.job import Listener
    from pintcomm.simulation.run import observed_run

    class Clock(Listener):
        def starting(self, assembly, position):
            summary, self.began = assembly.summary, time.perf_counter()

            def stopping():
                self.seconds = time.perf_counter() - self.began
                return summary()

            assembly.summary = stopping

    result = observed_run(clock := Clock(), case, device, None, None, None, False, False)
    return clock.seconds, result["u", -1]


def by_steps(case, device, between=lambda sim: None):
    with pintcomm.Simulation(case, device) as sim:
        between(sim)  # compiles
        began = time.perf_counter()
        while sim.t < case.time.end:
            sim.step()
            between(sim)
        return time.perf_counter() - began, pintcomm.to_device(sim["u"])


def measure(sim):
    sim.evaluate("integral(u**2)")


def change(sim):
    sim["u"] = sim["u"]


def main(device):
    columns = ("Case", "`run`", "`step()`", "Added, µs", "With `evaluate`", "With a get and a set")
    heading(f"ms per step, on {hardware(device)}", *columns)
    for name, case in CASES.items():
        steps = round(case.time.end / case.time.dt)
        require_agreement(by_run(case, device)[1], by_steps(case, device)[1], 1e-13)
        turns = [(by_run(case, device)[0], by_steps(case, device)[0]) for _ in range(REPEATS)]
        run, stepped = map(Timing, zip(*turns, strict=True))
        others = (
            Timing([by_steps(case, device, f)[0] for _ in range(2)]) for f in (measure, change)
        )
        added = f"{1e6 * (stepped.median - run.median) / steps:.1f}"
        least = (f"{1e3 * timing.least / steps:.4g}" for timing in others)
        row(name, run.ms(steps), stepped.ms(steps), added, *least)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1] if sys.argv[1:] else "cpu")
