"""Convection between walls: beside Dedalus and pySDC on one CPU core, and in 3D on a GPU.

python walls.py cpu [PYTHON WITH DEDALUS [PYTHON WITH PYSDC]]
python walls.py gpu [MODES_X,MODES_Y,MODES_Z ...]

Grids are named by their kept modes. The peers' environments come from conda-forge:

micromamba create -p dedalus -c conda-forge python=3.12 dedalus psutil
micromamba create -p pysdc -c conda-forge python=3.12 mpi4py-fft mpich scipy psutil pip
pysdc/bin/pip install pySDC==5.9
"""

import contextlib
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import walls_peers
from measuring import hardware, heading, ours, race, require_agreement, row
from stopwatch import Stopwatch

import pintcomm
from pintcomm.controller.schedule import Interval

MODES, STEPS, REPEATS = (512, 128), 4, 5
RK443, SDC = {"integrator": "rk443"}, {"nodes": 3, "sweeps": 4, "implicit": "LU"}
SDC_3D = {"nodes": 4, "sweeps": 4, "implicit": "MIN-SR-S"}
PUBLISHED = {
    (128, 128, 32): "727 on one GPU of JUWELS Booster",
    (256, 256, 64): "421 on 32 GPUs of JUPITER",
}
"""The milliseconds for a step of `SDC_3D` that pySDC's authors publish."""


def convection(modes, steps, method):
    """The flow of `walls_peers`. In 3D its warm patch varies along y too."""
    z, across = "xyz"[len(modes) - 1], len(modes) - 1
    bump, phase = f"{z}*(1 - {z})", "1" if across == 1 else "sin(pi*y/2)"
    roll = [f"2*{bump}*(1 - 2*{z})*sin(pi*x/2)", "0", f"-pi/2*({bump})**2*cos(pi*x/2)"]
    return pintcomm.Case(
        equations={
            # Buoyancy is implicit, as in both peers.
            "u": {"implicit": f"nu*lap(u) - grad(p) + T*e{z}", "explicit": "cross(u, curl(u))"},
            "T": "nu*lap(T) - advect(u, T)",
        },
        constraints={"p": "div(u)"},
        walls={"u": 0, "T": {"low": 1, "high": 0}},
        initial={
            "u": [*roll[:across], roll[-1]],
            "T": f"1 - {z} + 0.4*{bump}*cos(pi*x + {phase})",
        },
        parameters={"nu": walls_peers.RAYLEIGH**-0.5},
        domain=pintcomm.Domain(
            shape=tuple(3 * count // 2 for count in modes),
            bounds=(*((0, walls_peers.WIDTH),) * across, (0, 1)),
            boundary=(*("periodic",) * across, "chebyshev"),
            dealias=True,
        ),
        time=pintcomm.Time(end=steps * walls_peers.DT, dt=walls_peers.DT),
        method=pintcomm.Method(**method),
        parallel=pintcomm.Parallel(threads=1),
    )


def name_of(modes):
    return " x ".join(map(str, modes))


class Contestant:
    """A program in a process of its own, so that its set-up and memory are counted apart."""

    def __init__(self, stack, *command):
        self._path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "end.npy")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen([*map(str, command), self._path], env=environment, **pipes)
        self._process = stack.enter_context(process)
        self.importing, self.first_run = self._answer(), self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._process.args} has failed")
        return float(line)

    def run(self):
        print("run", file=self._process.stdin, flush=True)
        return self._answer()

    def fetch_end(self):
        """Leaves `end`, and the `peak` of its bytes before it made that."""
        print("end", file=self._process.stdin, flush=True)
        self.peak, self.end = self._answer(), np.load(self._path)


def beside_peers(dedalus=None, pysdc=None):
    for method in (RK443, SDC):  # Set-up is timed once the kernels are compiled.
        with ours(convection(MODES, STEPS, method), "cpu") as solver:
            solver.run()
    columns = ("Program", "ms per step", "Times pintcomm's", "Set-up, s", "With imports, s")
    columns += ("Peak memory, MB", "Largest difference in u.x")
    heading(f"Convection, {name_of(MODES)}, one core", *columns)
    for scheme, method, peer, python in (
        ("RK443", RK443, "Dedalus", dedalus),
        ("SDC 3 x 4", SDC, "pySDC", pysdc),
    ):
        with contextlib.ExitStack() as stack:
            own = Contestant(stack, sys.executable, __file__, "serve", json.dumps(method))
            rivals = {"pintcomm": own}
            if python:
                arguments = (walls_peers.__file__, peer.lower(), *MODES, STEPS)
                rivals[peer] = Contestant(stack, python, *arguments)
            report(scheme, rivals)


def report(scheme, rivals):
    own = rivals["pintcomm"]

    def check():
        for rival in rivals.values():
            rival.fetch_end()
            require_agreement(rival.end, own.end, 1e-10)

    timings = race(list(rivals.values()), REPEATS, check)
    for (name, rival), timing in zip(rivals.items(), timings, strict=True):
        set_up = rival.first_run - timing.median  # The peers factor in their first step.
        difference = "" if rival is own else f"{abs(rival.end - own.end).max():.0e}"
        figures = (f"{x:.1f}" for x in (timing / timings[0], set_up, rival.importing + set_up))
        row(f"{name}, {scheme}", timing.ms(STEPS), *figures, round(rival.peak / 1e6), difference)


class Stepping:
    """Steps of these lengths from the start, by a solver's integrator alone."""

    def __init__(self, solver, lengths):
        self._integrator = solver.assembly.controller.integrator
        self._start, ends = self._integrator.state.copy(), itertools.accumulate(lengths)
        self._steps = [Interval(end - dt, dt, end) for dt, end in zip(lengths, ends, strict=True)]

    def run(self):
        self._integrator.state[...] = self._start
        self._integrator.backend.wait()
        began = time.perf_counter()
        if failure := self._integrator.advance(self._steps)[-1].failure:  # This waits for the GPU.
            raise SystemExit(f"a step {failure}")
        return time.perf_counter() - began


def changes_of_step():
    columns = ("Method", "ms per step, one Δt", "With a new Δt each", "A change, in steps")
    heading(f"Changing Δt, {name_of(MODES)}", *columns)
    lengths = walls_peers.DT * np.linspace(0.5, 1, 10)
    for name, method in (("RK443", RK443), ("SDC 3 x 4", SDC)):
        with ours(convection(MODES, 1, method), "cpu") as solver:
            rivals = [Stepping(solver, [lengths[-1]] * len(lengths)), Stepping(solver, lengths)]
            fixed, changing = race(rivals, REPEATS)
        row(name, fixed.ms(len(lengths)), changing.ms(len(lengths)), f"{changing / fixed - 1:.2f}")


def growth():
    columns = ("N", "ms per step", "µs over N log₂ N", "Peak of arrays, MB", "kB over N")
    heading(f"SDC 3 x 4 on {MODES[0]} x N", *columns)
    for count in (64, 128, 256, 512, 1024):
        case = convection((MODES[0], count), STEPS, SDC)
        with ours(case, "cpu") as solver:
            [timing] = race([solver], REPEATS)
        tracemalloc.start()
        with ours(case, "cpu") as solver:
            solver.run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        scaled = timing.ms(STEPS * count * math.log2(count) / 1e3)
        row(count, timing.ms(STEPS), scaled, f"{peak / 1e6:.0f}", f"{peak / 1e3 / count:.0f}")


def stages(modes, method, device, steps):
    """The time of a step, and then of its operations, each of which is waited for."""
    began = time.perf_counter()
    with Stopwatch() as watch, ours(convection(modes, steps, method), device) as solver:
        [timing] = race([Stepping(solver, [walls_peers.DT] * steps)], 3)
        columns = ("Transforms", "ms per step", "pySDC's ms, as published", "Seconds in all")
        heading(f"{name_of(modes)}, {method}", *columns)
        published, seconds = PUBLISHED.get(modes, ""), f"{time.perf_counter() - began:.0f}"
        row(solver.assembly.summary().transforms, timing.ms(steps), published, seconds)
        heading("One step, with no graph", "Operation", "Calls", "ms")
        for name, calls, seconds in watch.breakdown(Stepping(solver, [walls_peers.DT]).run):
            row(name, calls, f"{1e3 * seconds:.3g}")


def main(device, *arguments):
    if device == "serve":
        method, path = arguments
        case = convection(MODES, STEPS, json.loads(method))
        with contextlib.ExitStack() as stack:
            walls_peers.serve(lambda: stack.enter_context(ours(case, "cpu")), path)
        return
    print(hardware(device), flush=True)
    if device == "gpu":
        os.environ.setdefault("PINTCOMM_TRANSFORMS", "tuned")
        for modes in [tuple(map(int, text.split(","))) for text in arguments] or PUBLISHED:
            stages(modes, SDC_3D, device, 5)
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    beside_peers(*arguments)
    changes_of_step()
    growth()
    stages(MODES, SDC, device, STEPS)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["cpu"], ["gpu"], ["serve"]):
        raise SystemExit(__doc__)
    main(*sys.argv[1:])
