"""The model of `pintcomm plan` beside real runs on two ranks, and then up to 16 time ranks.

mpiexec -n 2 python model_check.py
"""

import contextlib
import statistics
import time

import numpy as np
import workloads
from across_ranks import OnFirstRank
from measuring import Timing, hardware, heading, ours, row
from mpi4py import MPI

import pintcomm
from pintcomm.controller.ranks import Layout
from pintcomm.tools.plan.layouts import ONE_RANK
from pintcomm.tools.plan.model import Link
from pintcomm.tools.plan.planner import Planner

WORLD = MPI.COMM_WORLD
REPEATS = 3
STEPS = 4


def on_first_rank(action):
    """The other rank sleeps, since one that spins would slow it."""
    result = action() if WORLD.rank == 0 else None
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.005)
    return WORLD.bcast(result)


def measure_link():
    """From exchanges in both directions at once, through the solver's communicator."""

    def seconds(size, repeats):
        outgoing, incoming = np.ones((2, size), np.uint8)
        samples = []
        for _ in range(repeats):
            began = time.perf_counter()
            comm.Sendrecv(outgoing, 1 - WORLD.rank, recvbuf=incoming, source=1 - WORLD.rank)
            samples.append(time.perf_counter() - began)
        return WORLD.bcast(statistics.median(samples))

    with pintcomm.NCCLComm(WORLD) as comm:
        latency, large = seconds(8, 1000), 1 << 22
        return Link(large / (seconds(large, 50) - latency), latency)


def compare(name, case, layout, link):
    """Modelling and running take turns, so that a change in the machine's speed meets both."""
    spread = case.replace({"parallel.nodes": layout.nodes, "parallel.space": layout.space})

    def model():
        planner = Planner(case, 2, pintcomm.cpu_device)
        return [planner.estimate(x, link).seconds for x in (ONE_RANK, layout)]

    with ours(case, "cpu", MPI.COMM_SELF) as alone, ours(spread, "cpu") as two:
        rivals = [OnFirstRank(alone), two]
        for rival in rivals:
            rival.run()
        turns = [(*on_first_rank(model), *(x.run() for x in rivals)) for _ in range(REPEATS)]
    timings = [Timing(seconds) for seconds in zip(*turns, strict=True)]
    modelled, measured = timings[:2], timings[2:]
    for ranks, predicted, real in zip((1, 2), modelled, measured, strict=True):
        speedups = (f"{modelled[0] / predicted:.2f}", f"{measured[0] / real:.2f}")
        row(name, ranks, predicted.ms(), real.ms(), f"{predicted / real:.2f}", *speedups)


def two_ranks(link):
    heading(
        "The model beside real runs of Allen-Cahn",
        *("Across", "Ranks", "Modelled ms", "Measured ms", "Modelled over measured"),
        *("Modelled speed-up", "Measured speed-up"),
    )
    compare("time, 256², two levels", workloads.pfasst(), Layout(2, 1, 1), link)
    diagonal = workloads.allen_cahn(1024, STEPS, nodes=4, implicit="MIN-SR-S")
    compare("nodes, 1024²", diagonal, Layout(1, 2, 1), link)
    compare("space, 1024²", workloads.allen_cahn(1024, STEPS), Layout(1, 1, 2), link)


def time_ranks(link):
    heading(
        "PFASST on Allen-Cahn at 256², 32 steps: real iterations and modelled times",
        *("Time ranks", "Last rank's iterations, first block", "Later blocks", "Modelled ms"),
        *("Modelled speed-up", "Over one-level SDC"),
    )
    case = workloads.pfasst(steps=32)
    planner = Planner(case, 16, pintcomm.cpu_device)
    one_level = Planner(case.replace({"method.coarsen": []}), 16, pintcomm.cpu_device)
    serial = [x.estimate(ONE_RANK, link).seconds for x in (planner, one_level)]
    for ranks in (1, 2, 4, 8, 16):
        seconds = planner.estimate(Layout(ranks, 1, 1), link).seconds
        first, *later = (block.sweeps[-1] for block in planner.counts(ranks, {}).blocks)
        span = " to ".join(map(str, sorted({min(later), max(later)})))
        row(ranks, first, span, f"{1e3 * seconds:.4g}", *(f"{x / seconds:.2f}" for x in serial))


if __name__ == "__main__":
    if WORLD.size != 2:
        raise SystemExit("this benchmark needs two ranks: mpiexec -n 2 python model_check.py")
    with contextlib.redirect_stdout(None) if WORLD.rank else contextlib.nullcontext():
        measured_link = measure_link()
        print(
            f"{hardware('cpu')}. Measured link: {measured_link.bandwidth / 1e9:.3g} GB/s, "
            f"{measured_link.latency * 1e6:.3g} µs a message."
        )
        two_ranks(measured_link)
        on_first_rank(lambda: time_ranks(measured_link))
