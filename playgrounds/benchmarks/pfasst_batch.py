"""64 PFASST ranks as a batch on one core, against pySDC's serial controller and serial runs.

python pfasst_batch.py [gpu] [--quick]

With --quick, the search for the fastest serial setting is left out. On a GPU, so is pySDC.
"""

import sys
from contextlib import ExitStack

import workloads
from measuring import Timing, hardware, heading, ours, race, require_agreement, row
from serial_rivals import report_fastest, truth_of

RANKS, REPEATS, PEER_REPEATS = 64, 3, 2
CASE = workloads.pfasst(128, RANKS)
OURS = {
    f"PFASST, batch of {RANKS}": {"parallel.batch": RANKS},
    f"PFASST, rates, batch of {RANKS}": {"parallel.batch": RANKS, "pint.interpolate": "rates"},
    "SDC, 1 rank": {"method.coarsen": []},
}


def main(device, is_quick):
    with ExitStack() as stack:
        rivals = [stack.enter_context(ours(CASE.replace(x), device)) for x in OURS.values()]
        pfasst, _, sdc = rivals

        def check():
            for rival in rivals:
                require_agreement(rival.end, sdc.end, 1e-7)

        times = dict(zip(OURS, race(rivals, REPEATS, check), strict=True))
    ends = [rival.end for rival in rivals]
    counts = f"The block takes {pfasst.summary.iterations} iterations"
    if device == "cpu":
        from pysdc_peer import PySDC

        peer = PySDC(CASE, ranks=RANKS)
        timing = Timing([peer.run() for _ in range(PEER_REPEATS)])
        require_agreement(peer.end, pfasst.end, 1e-6)
        times[f"pySDC, serial controller, {RANKS} ranks"] = timing
        ends.append(peer.end)
        counts += f", and {max(peer.iterations)} in pySDC"
    truth, first = truth_of(CASE), next(iter(times.values()))
    errors = [abs(end - truth).max() for end in ends]
    print(f"{counts}.")
    heading(
        f"Allen-Cahn at 128² ({hardware(device)})", "Run", "Steps", "Error", "ms", "Times the first"
    )
    for (name, timing), error in zip(times.items(), errors, strict=True):
        row(name, RANKS, f"{error:.1e}", timing.ms(), f"{timing / first:.2f}")
    if device == "cpu" and not is_quick:
        known = {"SDC": times["SDC, 1 rank"]} if errors[2] <= 1.1 * errors[0] else {}
        report_fastest(CASE, truth, 1.1 * errors[0], first, known)


if __name__ == "__main__":
    main("gpu" if "gpu" in sys.argv[1:] else "cpu", "--quick" in sys.argv[1:])
