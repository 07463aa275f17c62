"""PFASST on two CPU ranks, against SDC on one and the fastest serial setting of the same error.

mpiexec -n 2 python pfasst.py [--quick]

With --quick, the search for the fastest serial setting is left out.
"""

import contextlib
import sys
import time

import workloads
from across_ranks import WORLD, OnFirstRank
from measuring import hardware, heading, ours, race, require_agreement, row
from mpi4py import MPI
from serial_rivals import report_fastest, truth_of

STEPS, REPEATS = 64, 5
CASE = workloads.pfasst(steps=STEPS)
RATES = {"pint.interpolate": "rates"}
PARALLEL = {"PFASST, 2 ranks": {}, "PFASST, rates, 2 ranks": RATES}
SERIAL = {"SDC, 1 rank": {"method.coarsen": []}, "two-level SDC, 1 rank": {}}


def main(is_quick):
    with contextlib.ExitStack() as stack:

        def solver(changes, comm):
            return stack.enter_context(ours(CASE.replace(changes), "cpu", comm))

        rivals = {name: solver(changes, WORLD) for name, changes in PARALLEL.items()}
        rivals |= {name: OnFirstRank(solver(x, MPI.COMM_SELF)) for name, x in SERIAL.items()}

        def check():
            for rival in rivals.values():
                require_agreement(rival.end, rivals["SDC, 1 rank"].end, 1e-7)

        times = dict(zip(rivals, race(list(rivals.values()), REPEATS, check), strict=True))
    if WORLD.rank:
        return
    truth, pfasst = truth_of(CASE), times["PFASST, 2 ranks"]
    errors = {name: abs(rival.end - truth).max() for name, rival in rivals.items()}
    title = f"The built-in allen-cahn, at 256² ({hardware('cpu')})"
    heading(title, "Run", "Steps", "Error", "ms", "Times PFASST's")
    for name, timing in times.items():
        row(name, STEPS, f"{errors[name]:.1e}", timing.ms(), f"{timing / pfasst:.2f}")
    if not is_quick:
        goal = errors["PFASST, 2 ranks"]
        known = {name: times[name] for name in SERIAL if errors[name] <= 1.1 * goal}
        report_fastest(CASE, truth, 1.1 * goal, pfasst, known)


if __name__ == "__main__":
    if WORLD.size != 2:
        raise SystemExit("this benchmark needs two ranks: mpiexec -n 2 python pfasst.py")
    main("--quick" in sys.argv[1:])
    finished = WORLD.Ibarrier()
    while not finished.Test():  # a rank that spins would slow the one that still times
        time.sleep(0.05)
