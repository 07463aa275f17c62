"""Two ranks across 4 nodes against one rank, on the CPU: time, memory, and the best serial rival.

mpiexec -n 2 python across_nodes.py
"""

import argparse
import contextlib
import tracemalloc

import workloads
from across_ranks import WORLD, OnFirstRank, same_rows
from measuring import hardware, heading, ours, race, row
from mpi4py import MPI
from serial_rivals import with_steps

import pintcomm

STEPS = 4
ACROSS = {"parallel.nodes": 2}
RIVALS = [
    *({"integrator": name} for name in ("etdrk4", "ark548")),
    *({"nodes": nodes, "sweeps": sweeps} for nodes, sweeps in ((3, 3), (3, 4), (3, 5), (4, 4))),
]
SEARCHED_POINTS = 256
"""The interface is resolved there, so the steps' error hardly changes on finer grids."""


def speed(cases, repeats):
    heading("ms per step", "Preconditioner", "One rank", "Two across nodes", "Speed-up")
    seconds = {}
    for name, case in cases.items():
        with (
            ours(case, "cpu", MPI.COMM_SELF) as solver,
            ours(case.replace(ACROSS), "cpu") as two,
        ):
            one = OnFirstRank(solver)
            alone, seconds[name] = times = race([one, two], repeats, same_rows(one, two))
        row(name, *(timing.ms(STEPS) for timing in times), f"{alone / seconds[name]:.2f}")
    return seconds


def memory(case):
    """Through `run`, so with the set-up and with the first and the last snapshot."""
    peaks = []
    for comm, changes in ((MPI.COMM_SELF, {}), (WORLD, ACROSS)):
        tracemalloc.start()
        pintcomm.run(case.replace({"time.end": case.time.dt, **changes}), "cpu", comm)
        peaks.append(WORLD.allreduce(tracemalloc.get_traced_memory()[1], MPI.MAX) / 2**20)
        tracemalloc.stop()
    heading("Peak of a rank's arrays, in MiB", "One rank", "Each of two", "Ratio")
    row(*(f"{peak:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}")


def against_serial(cases, seconds, repeats):
    """Give each rival the fewest steps that are as accurate, and time the two that need least."""

    def solved(case):
        small = case.replace({"domain.shape": [SEARCHED_POINTS] * 2})
        result = pintcomm.run(small, "cpu", MPI.COMM_SELF)
        return result["u", -1], result.summary.evaluations

    any_case = next(iter(cases.values()))
    truth, _ = solved(with_steps(any_case, {"nodes": 5, "sweeps": 10}, 2 * STEPS))
    tried = []
    for method in RIVALS:
        for steps in (1, 2, 3, 4, 6, 8, 12):
            end, evaluations = solved(with_steps(any_case, method, steps))
            tried.append((evaluations, abs(end - truth).max(), method, steps))
    tried.sort(key=lambda entry: entry[:2])
    columns = ("Two ranks with", "Error", "ms", "One rank with", "Error", "ms", "Speed-up")
    title = f"The fastest serial setting of the same error, which is found at {SEARCHED_POINTS}²"
    heading(f"{title}: ms for the time of {STEPS} steps", *columns)
    for name, case in cases.items():
        error, timed = abs(solved(case)[0] - truth).max(), []
        for _, theirs, method, steps in WORLD.bcast([x for x in tried if x[1] <= error][:2]):
            with ours(with_steps(case, method, steps), "cpu", MPI.COMM_SELF) as solver:
                [timing] = race([OnFirstRank(solver)], repeats)
            words = ", ".join(f"{key} = {value}" for key, value in method.items())
            timed.append((timing, f"{words}, {steps} steps", theirs))
        timing, words, theirs = min(timed, key=lambda entry: entry[0].median)
        ours_row = (name, f"{error:.1e}", seconds[name].ms())
        row(*ours_row, words, f"{theirs:.1e}", timing.ms(), f"{timing / seconds[name]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if WORLD.size != 2:
        raise SystemExit("this benchmark needs two ranks: mpiexec -n 2 python across_nodes.py")
    by_name = {
        name: workloads.allen_cahn(options.points, STEPS, nodes=4, implicit=name)
        for name in ("LU", "MIN-SR-S")
    }
    with contextlib.redirect_stdout(None) if WORLD.rank else contextlib.nullcontext():
        print(f"Allen-Cahn at {options.points}², 4 nodes and 4 sweeps, on {hardware('cpu')}")
        timings = speed(by_name, options.repeats)
        memory(by_name["LU"])
        against_serial(by_name, timings, max(1, options.repeats // 2))
