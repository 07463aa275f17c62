"""Two CPU ranks: across time against pySDC, and across space against one rank.

mpiexec -n 2 python across_ranks.py
"""

import contextlib
import time
import tracemalloc

import workloads
from measuring import heading, ours, race, require_agreement, row
from mpi4py import MPI
from pysdc_peer import PySDC

WORLD = MPI.COMM_WORLD
REPEATS = 15
STEPS = 8


class OnFirstRank:
    """A one-rank run. The other ranks sleep, since one that spins would slow it."""

    def __init__(self, solver):
        self.solver = solver

    def run(self):
        seconds = self.solver.run() if WORLD.rank == 0 else None
        request = WORLD.Ibarrier()
        while not request.Test():
            time.sleep(0.005)
        self.end = WORLD.bcast(getattr(self.solver, "end", None))
        return WORLD.bcast(seconds)


def across_time():
    case = workloads.pfasst()
    with ours(case, "cpu") as pfasst:
        peer = PySDC(case, comm=WORLD)
        times = race([pfasst, peer], REPEATS, lambda: require_agreement(peer.end, pfasst.end, 1e-7))
    heading("PFASST on Allen-Cahn at 256², 16 steps: ms", "pintcomm", "pySDC", "Times faster")
    row(*(timing.ms() for timing in times), f"{times[1] / times[0]:.2f}")


def across_space():
    case = workloads.allen_cahn(1024, STEPS, nodes=3, implicit="LU")
    with (
        ours(case, "cpu", MPI.COMM_SELF) as solver,
        ours(case.replace({"parallel.space": 2}), "cpu") as two,
    ):
        one = OnFirstRank(solver)
        times = race([one, two], REPEATS, same_rows(one, two))
    heading("Allen-Cahn at 1024², 4 sweeps: ms per step", "One rank", "Two in space", "Speed-up")
    row(*(timing.ms(STEPS) for timing in times), f"{times[0] / times[1]:.2f}")


def same_rows(whole, part):
    return lambda: require_agreement(whole.end[part.assembly.discrete.region], part.end, 1e-12)


def memory():
    heading("Allen-Cahn at 1024²: peak of a rank's arrays", "Space ranks", "MiB")
    for comm in (MPI.COMM_SELF, WORLD):
        case = workloads.allen_cahn(1024, 2).replace({"parallel.space": comm.size})
        tracemalloc.start()
        with ours(case, "cpu", comm) as solver:
            solver.run()
        row(
            comm.size, f"{WORLD.allreduce(tracemalloc.get_traced_memory()[1], MPI.MAX) / 2**20:.0f}"
        )
        tracemalloc.stop()


if __name__ == "__main__":
    if WORLD.size != 2:
        raise SystemExit("this benchmark needs two ranks: mpiexec -n 2 python across_ranks.py")
    with contextlib.redirect_stdout(None) if WORLD.rank else contextlib.nullcontext():
        across_time()
        across_space()
        memory()
