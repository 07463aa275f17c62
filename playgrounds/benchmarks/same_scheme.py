"""One rank: the same scheme as pySDC, the transform floor, threads, memory and growth with N.

python same_scheme.py cpu|gpu
"""

import math
import os
import sys
from unittest import mock

import workloads
from measuring import Floor, counting_grids, heading, ours, race, require_agreement, row
from pysdc_peer import PySDC

import pintcomm

PAIRS = 1 + 3 * 3
"""A step of 4 sweeps on 3 nodes evaluates its start once, and each node after all but one sweep."""
SIZES = {"cpu": (512, 1024), "gpu": (512, 2048, 4096)}
REPEATS = 5
REPEATS_IF_SMALL = 7
"""A short turn can fall wholly within a slow or a fast spell of a shared host."""
STEPS = 20
STEPS_BESIDE_PYSDC = {"cpu": 4, "gpu": STEPS}


def beside_pysdc(device):
    columns = ("Grid", "pySDC", "pintcomm", "Floor", "Times pySDC", "Of the floor")
    heading("Allen-Cahn, 4 sweeps: ms per step", *columns)
    steps = STEPS_BESIDE_PYSDC[device]
    for n in SIZES[device]:
        case = workloads.allen_cahn(n, steps)
        with ours(case, device) as solver:
            peer, floor = PySDC(case, device), Floor(solver.assembly, PAIRS, steps)
            floor.run()  # a graph is captured on the second run
            repeats = REPEATS_IF_SMALL if n == 512 else REPEATS
            times = race([peer, solver, floor], repeats, agreeing(peer, solver, 1e-12))
        ratios = (f"{times[0] / times[1]:.1f}", f"{times[1] / times[2]:.2f}")
        row(f"{n}²", *(timing.ms(steps) for timing in times), *ratios)


def to_a_residual(device):
    columns = ("Grid", "pySDC", "pintcomm", "Sweeps a step, each", "Times pySDC")
    heading("Allen-Cahn, to a residual of 1e-10: ms per step", *columns)
    steps = STEPS_BESIDE_PYSDC[device]
    for n in SIZES[device][:: len(SIZES[device]) - 1]:
        case = workloads.allen_cahn(n, steps, residual=1e-10)
        with ours(case, device) as solver:
            peer = PySDC(case, device)
            repeats = REPEATS_IF_SMALL if n == 512 else 3
            theirs, own = race([peer, solver], repeats, agreeing(peer, solver, 1e-9))
        sweeps = f"{sum(peer.iterations) / steps:.1f} and {solver.summary.sweeps / steps:.1f}"
        row(f"{n}²", theirs.ms(steps), own.ms(steps), sweeps, f"{theirs / own:.1f}")


def agreeing(a, b, tolerance):
    return lambda: require_agreement(a.end, b.end, tolerance)


def threads():
    columns = ("Case", "One thread", "The default", "Its threads", "Speed-up")
    heading("Threads: ms per step", *columns)
    cases = {
        "The built-in `allen-cahn`": workloads.pfasst(steps=8),
        "Allen-Cahn, 1024², 4 sweeps": workloads.allen_cahn(1024, 8),
        "Taylor-Green, 96³, 4 sweeps": workloads.taylor_green(96, 1, sweeps=4),
    }
    for name, case in cases.items():
        steps, default = case.time.end / case.time.dt, case.replace({"parallel.threads": None})
        with ours(case, "cpu") as one, ours(default, "cpu") as many:
            times = race([one, many], REPEATS, agreeing(one, many, 1e-13))
        count = many.assembly.discrete.problems[0].backend.threads
        row(name, *(timing.ms(steps) for timing in times), count, f"{times[0] / times[1]:.2f}")


def other_equations():
    heading("Other equations, 4 sweeps: ms per step", "Case", "pintcomm", "Floor", "Of the floor")
    cases = {
        "3D Gray-Scott, 256³": workloads.gray_scott_3d(256, STEPS),
        "2D complex NLS, 2048²": workloads.schrodinger_2d(2048, STEPS),
    }
    for name, case in cases.items():
        with ours(case, "gpu") as solver:
            floor = Floor(solver.assembly, PAIRS, STEPS)
            floor.run()
            own, least = race([solver, floor], 3)
        row(name, own.ms(STEPS), least.ms(STEPS), f"{own / least:.2f}")


def small_runs():
    columns = ("Sweeper", "Path", "4 sweeps", "To the residual", "Ratio")
    heading("Kuramoto-Sivashinsky, 512 points, 3 nodes: µs per evaluation", *columns)
    changes = {"domain.shape": 512, "output.every": None, "diagnostics": None, "method.nodes": 3}
    for sweeper in ("exponential", "imex"):
        case = pintcomm.Case.load("kuramoto-sivashinsky").replace(
            {**changes, "method.sweeper": sweeper}
        )
        with ours(case.replace({"method.sweeps": 4}), "gpu") as fixed, ours(case, "gpu") as judged:
            times = race([fixed, judged], 3)
        counts = (fixed.summary.evaluations, judged.summary.evaluations)
        costs = (timing.ms(count / 1e3) for timing, count in zip(times, counts, strict=True))
        ratio = times[1] / times[0] * counts[0] / counts[1]
        row(sweeper, judged.summary.transforms, *costs, f"{ratio:.2f}")


def growth_and_memory():
    columns = ("Grid", "ps per step and N log₂ N", "Grids' worth of memory")
    heading("Allen-Cahn, 4 sweeps: growth with the N points", *columns)
    for n in (512, 1024, 2048, 4096, 8192):
        case = workloads.allen_cahn(n, STEPS)
        with counting_grids(case) as grids, ours(case, "gpu") as solver:
            [own] = race([solver], 3)
        del solver
        operations = STEPS * n * n * math.log2(n * n)
        row(f"{n}²", own.ms(operations / 1e9), f"{grids[0]:.1f}")  # ms per 10⁹ are ps


def main(device):
    if device == "gpu":
        growth_and_memory()
        other_equations()
        with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS="library"):  # as `auto` would choose
            small_runs()
    else:
        threads()
    beside_pysdc(device)
    to_a_residual(device)


if __name__ == "__main__":
    main(sys.argv[1])
