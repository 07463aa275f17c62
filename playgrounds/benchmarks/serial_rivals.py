"""The serial settings that reach a case's error soonest, to stand beside a parallel speed-up."""

import math

import numpy as np
from measuring import ours, race, row

import pintcomm
from pintcomm.comm.protocol import Alone

_SWEEPS = {"explicit": "EE", "residual": 1e-10}
_LEVELS = {"method.coarsen": [4], "pint.interpolate": "rates"}
RIVALS = {
    "etdrk4": (4, 1024, {"method": {"integrator": "etdrk4"}}),
    "ark548": (5, 512, {"method": {"integrator": "ark548"}}),
    "SDC, 5 nodes": (9, 32, {"method": {"nodes": 5, **_SWEEPS}}),
    "two-level SDC, rates, 5 nodes": (9, 20, {"method": {"nodes": 5, **_SWEEPS}, **_LEVELS}),
    "two-level SDC, rates, 6 nodes": (11, 12, {"method": {"nodes": 6, **_SWEEPS}, **_LEVELS}),
}
"""Each has its order, the steps to try first, and its changes to an Allen-Cahn case."""
_TRIES = 3


def with_steps(case, method, steps):
    return case.replace({"method": method, "time.dt": case.time.end / steps})


def end_of(case, device):
    try:
        return pintcomm.run(case, device)[next(iter(case.equations)), -1]
    except pintcomm.ConvergenceError:
        return np.inf


def report(name, steps, error, timing, reference):
    row(name, steps, f"{error:.1e}", timing.ms(), f"{timing / reference:.2f}")


def report_fewest_steps(case, methods, counts, error_of, goal, device, repeats, reference, known):
    """Add a row for each method, with the first of the step `counts` that reaches the `goal`.

    `error_of` gives a case's error, and `known` has the timings of other serial runs.
    """
    seconds = {name: timing.median for name, timing in known.items()}
    for name, method in methods.items():
        for steps in counts:
            chosen = with_steps(case, method, steps)
            if (error := error_of(chosen)) <= goal:
                with ours(chosen, device) as rival:
                    [timing] = race([rival], repeats)
                report(f"serial {name}", steps, error, timing, reference)
                seconds[name] = timing.median
                break
        else:
            row(f"serial {name}", f"over {counts[-1]}", "", "", "")
    _name_fastest(seconds)


def _name_fastest(seconds):
    best = min(seconds, key=seconds.get, default="none of these")
    print(f"\nThe fastest serial setting of that error is {best}.")


def _serial(case, changes, steps):
    """Give the end of a run on one rank, and its seconds of stepping."""
    chosen = case.replace({**changes, "time.dt": case.time.end / steps})
    try:
        result = pintcomm.run(chosen, "cpu", comm=Alone())
    except pintcomm.ConvergenceError:
        return np.inf, math.inf
    return result["u", -1], result.summary.seconds


def truth_of(case):
    """The end on the same grid, with an error in time that is far below the case's own."""
    method = {"nodes": 6, "explicit": "EE", "residual": 1e-13}
    return _serial(case, {"method": method}, round(case.time.end / case.time.dt))[0]


def _fastest(case, order, steps, changes, truth, goal):
    """Close in on the error `goal` by the order. Gives seconds, steps and error, or None."""
    found = []
    for _ in range(_TRIES):
        end, seconds = _serial(case, changes, steps)
        error = abs(end - truth).max()
        found += [(seconds, steps, error)] * bool(error <= goal)
        factor = 1.04 * (error / goal) ** (1 / order)
        if found and 0.9 < factor < 1.1:
            break
        steps = math.ceil(steps * min(max(factor, 0.5), 2))
    return min(found, default=None)


def report_fastest(case, truth, goal, reference, known):
    """Add a row for each rival, timed once. `known` has the timings of other serial runs."""
    seconds = {name: timing.median for name, timing in known.items()}
    for name, rival in RIVALS.items():
        if not (found := _fastest(case, *rival, truth, goal)):
            row(f"{name}, 1 rank", "", "not reached", "", "")
            continue
        seconds[name], steps, error = found
        ratio = seconds[name] / reference.median
        row(f"{name}, 1 rank", steps, f"{error:.1e}", f"{1e3 * seconds[name]:.4g}", f"{ratio:.2f}")
    _name_fastest(seconds)
