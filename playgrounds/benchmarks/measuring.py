"""Timing rivals in turns, and printing what was found."""

import contextlib
import platform
import statistics
import time
from pathlib import Path

import numpy as np

from pintcomm.comm.world import open_world
from pintcomm.records import Position, Snapshot
from pintcomm.simulation.assembly import Assembly
from pintcomm.space.paths import BRIEF_USE
from pintcomm.space.space import Space


class Ours:
    """The `Assembly` that `pintcomm run` steps, set up once so that it can be timed often."""

    def __init__(self, assembly):
        self.assembly = assembly
        self.start = next(e for e in assembly.events() if isinstance(e, Snapshot)).fields

    def run(self):
        """Seconds of stepping, as `--json` reports them. Leaves the first field's `end`."""
        span = self.assembly.case.time
        for event in self.assembly.events((Position(span.start, 0, span.dt), self.start)):
            if isinstance(event, Snapshot):
                self.end = next(iter(event.fields.values()))
        self.summary = self.assembly.summary()
        return self.summary.seconds


@contextlib.contextmanager
def ours(case, device, comm=None):
    with open_world(comm) as world, Assembly(case, device, world) as assembly:
        yield Ours(assembly)


class Floor:
    """The transforms of a case's steps and nothing else: each field's pair, `pairs` times a step.

    They are the library's whole transforms, and on a GPU one graph.
    """

    def __init__(self, assembly, pairs, steps):
        problem = assembly.controller.integrator.levels.finest.problem
        own, fields, self._steps = problem.space, problem.shape[0], steps
        space = Space(
            own.grid, own.is_complex, own.real_dtype, own.backend, own.comm, path=BRIEF_USE
        )
        self._backend, xp = space.backend, space.backend.xp
        values = xp.asarray(np.random.default_rng(0).random(space.points), space.physical_dtype)
        values = values.reshape(1, 1, -1)
        spectral, result = xp.zeros((1, 1, space.modes), space.spectral_dtype), values.copy()
        forward = space.forward(values, spectral, [space.grid.parity])
        inverse = space.inverse(spectral, spectral, result, [space.grid.parity])

        def step():
            for _ in range(pairs * fields):
                forward()
                inverse()

        self._step = self._backend.replayable(step)

    def run(self):
        began = time.perf_counter()
        for _ in range(self._steps):
            self._step()
        self._backend.wait()
        return time.perf_counter() - began


def race(rivals, repeats, check=lambda: None):
    """Warm each up, `check` that they agree, and then time them in turns. Gives their seconds."""
    for rival in rivals:
        rival.run()
    check()
    turns = [[rival.run() for rival in rivals] for _ in range(repeats)]
    return [Timing(seconds) for seconds in zip(*turns, strict=True)]


class Timing:
    def __init__(self, seconds):
        self.median, self.least, self.most = statistics.median(seconds), min(seconds), max(seconds)

    def ms(self, per=1):
        median, least, most = (1e3 * x / per for x in (self.median, self.least, self.most))
        return f"{median:.4g} ({least:.4g} to {most:.4g})"

    def __truediv__(self, other):
        return self.median / other.median


def require_agreement(a, b, tolerance):
    difference = float(abs(a - b).max())
    if not difference <= tolerance:
        raise SystemExit(f"the answers differ by {difference:.2g}, so nothing was timed")


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def draw_work_and_precision(curves, label, path, goal=None):
    """`curves` holds pairs of an error and seconds, by name."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        errors, seconds = np.array(sorted(curve)).T
        axes.loglog(1e3 * seconds, errors, "o-", label=name, markersize=4)
    if goal:
        axes.axhline(goal, color="grey", linestyle=":")
    axes.set(xlabel="time to solution (ms)", ylabel=label)
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    figure.savefig(path, dpi=130)


@contextlib.contextmanager
def counting_grids(case):
    """Gives a list that ends up holding the peak of CuPy's pool, in units of 8 bytes a point."""
    import cupy

    pool, grids = cupy.get_default_memory_pool(), []
    cupy.fft.config.get_plan_cache().clear()
    pool.free_all_blocks()
    before = pool.total_bytes()
    yield grids
    # The pool never shrinks by itself, and holds cuFFT's work areas too.
    grids.append((pool.total_bytes() - before) / (8 * np.prod(case.domain.shape)))


def hardware(device):
    if device == "gpu":
        import cupy

        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        return f"{name}, CuPy {cupy.__version__}"
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{names[0]}, {len(names)} cores" if names else platform.processor()
