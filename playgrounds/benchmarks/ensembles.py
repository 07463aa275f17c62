"""Many members of Kuramoto-Sivashinsky, beside one member and beside exponax under `vmap`.

python ensembles.py cpu|gpu [MEMBERS]
"""

import math
import os
import sys

from measuring import heading, ours, race, require_agreement, row
from peers import Exponax

import pintcomm

POINTS, LENGTH, END = 512, 32 * math.pi, 20.0
STEPS = {"cpu": 160, "gpu": 3200}
REPEATS = 5
TOLERANCE = 1e-9
"""The flow is chaotic, and magnifies round-off a few hundred times by `END`."""


def flames(members, steps):
    return pintcomm.Case(
        equations={"u": "-dx(u**2)/2 - lap(u) - lap(lap(u))"},
        initial={"u": "smooth_noise(seed, 1)"},
        ensemble={"seed": f"1..{members}"},
        domain={"shape": [POINTS], "bounds": [0, LENGTH], "dealias": True},
        time={"end": END, "dt": END / steps},
        method={"integrator": "etdrk4"},
    )


def exponax_under_vmap(start, steps):
    kept = (math.ceil(POINTS / 3) + 0.01) / (POINTS // 2)  # the modes that pintcomm keeps

    def make(steppers):
        kind = steppers.KuramotoSivashinskyConservative
        return kind(1, LENGTH, POINTS, END / steps, order=4, dealiasing_fraction=kept)

    return Exponax(make, start[:, None], steps, has_members=True)


def main(device, members="256"):
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX would take every core
    steps = STEPS[device]
    case = flames(int(members), steps)
    with ours(case.member(-1), device) as one, ours(case, device) as many:
        peer = exponax_under_vmap(many.start["u"], steps)

        def check():
            require_agreement(many.end[-1], one.end, TOLERANCE)
            require_agreement(many.end, peer.end, TOLERANCE)

        single, own, theirs = race([one, many, peer], REPEATS, check)
    title = f"Kuramoto-Sivashinsky on {POINTS} points, {steps} steps of ETDRK4"
    heading(title, "Run", "Transforms", "ms per step", "Over the ensemble's time")
    for name, path, timing in (
        ("pintcomm, one member", one.summary.transforms, single),
        (f"pintcomm, {members} members", many.summary.transforms, own),
        (f"exponax, {members} members", "JAX", theirs),
    ):
        row(name, path, timing.ms(steps), f"{timing / own:.2f}")
    difference = abs(many.end - peer.end).max()
    print(f"\nThe members cost {own / single:.2f} times one. exponax differs by {difference:.1e}.")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["cpu"], ["gpu"]):
        raise SystemExit(__doc__)
    main(*sys.argv[1:])
