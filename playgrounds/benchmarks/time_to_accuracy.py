"""Time to an error, beside exponax's ETDRK4 in JAX: Allen-Cahn to t = 0.016, in float64.

python time_to_accuracy.py cpu|gpu [GRID [PICTURE]]
"""

import os
import sys
import time

import numpy as np
import workloads
from measuring import heading, ours, race, require_agreement, row

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

END, GOAL = 0.016, 1e-10
THEIR_STEPS = (16, 32, 64, 128, 256, 512, 1024, 2048)
# Lobatto nodes, sweeps and steps.
OUR_SETTINGS = (
    *((3, 3, 16), (3, 4, 32), (4, 5, 24), (4, 6, 32), (5, 7, 24)),
    *((5, 8, 24), (5, 8, 32), (6, 9, 20), (6, 10, 24)),
)


def our_case(n, nodes, sweeps, steps):
    method = {"sweeper": "exponential", "quadrature": "lobatto", "nodes": nodes, "sweeps": sweeps}
    case = workloads.allen_cahn(n, 1, **method)
    return case.replace({"time.end": END, "time.dt": END / steps})


class Exponax:
    """Compiled, with the state kept in spectral space. Its equation is for v = 2u - 1."""

    def __init__(self, case, start, steps):
        import equinox
        import exponax
        import jax

        jax.config.update("jax_enable_x64", True)
        rate = 1 / case.parameters["eps"] ** 2
        stepper = exponax.stepper.reaction.AllenCahn(
            2,
            1.0,
            len(start),
            END / steps,
            diffusivity=1.0,
            first_order_coefficient=rate,
            third_order_coefficient=-rate,
            order=4,
            dealiasing_fraction=2.0,  # at 1 it would still drop the highest modes
        )
        self._stepper = exponax.RepeatedStepper(stepper, steps)
        self._advance = equinox.filter_jit(lambda stepper, v: stepper(v))
        self._start = jax.numpy.asarray(2 * start[None] - 1)

    def run(self):
        began = time.perf_counter()
        v = self._advance(self._stepper, self._start).block_until_ready()
        seconds = time.perf_counter() - began
        self.end = (np.asarray(v[0]) + 1) / 2
        return seconds


def time_at_goal(curve):
    """Read off the curve between its points, in logarithms, which favours neither side."""
    errors, seconds = np.log(sorted(curve)).T
    reaches = errors[0] <= np.log(GOAL)
    return float(np.exp(np.interp(np.log(GOAL), errors, seconds))) if reaches else np.inf


def main(device, n=1024, picture=None):
    n = int(n)
    with ours(finest := our_case(n, 8, 14, 128), device) as reference:
        reference.run()
    start = reference.start["u"]
    curves = {"exponax, ETDRK4": [], "pintcomm, exponential SDC": []}
    theirs, own = curves.values()
    heading(f"Allen-Cahn at {n}² to t = {END}", "Solver", "Setting", "Error", "ms")

    def note(curve, name, setting, solver):
        [timing] = race([solver], 3)
        curve.append((float(abs(solver.end - reference.end).max()), timing.median))
        row(name, setting, f"{curve[-1][0]:.1e}", timing.ms())

    for steps in THEIR_STEPS:
        note(theirs, "exponax", f"{steps} steps", peer := Exponax(finest, start, steps))
    require_agreement(peer.end, reference.end, GOAL / 10)  # which also checks the reference
    for nodes, sweeps, steps in OUR_SETTINGS:
        with ours(our_case(n, nodes, sweeps, steps), device) as solver:
            note(own, "pintcomm", f"{nodes} nodes, {sweeps} sweeps, {steps} steps", solver)
    slow, fast = 1e3 * time_at_goal(theirs), 1e3 * time_at_goal(own)
    print(f"\nTo {GOAL:g}: exponax {slow:.0f} ms, pintcomm {fast:.0f} ms, {slow / fast:.1f}x")
    if picture:
        draw(curves, picture)


def draw(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        errors, seconds = np.array(sorted(curve)).T
        axes.loglog(1e3 * seconds, errors, "o-", label=name)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.set(xlabel="time to solution (ms)", ylabel="largest error in u")
    axes.legend()
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
