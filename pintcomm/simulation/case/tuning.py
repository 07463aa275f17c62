"""Judging whether a run on a GPU is long enough to repay compiling the fused transforms."""

import contextlib
import hashlib
import math
from pathlib import Path

from pintcomm.controller.ranks import Layout
from pintcomm.equations.programs.plan import StagePlan
from pintcomm.equations.programs.stages import Conversion
from pintcomm.equations.system import System
from pintcomm.settings import Case, Method
from sweepers.kernels.cache import cache_folder

_SECONDS_FOR_A_POINT, _SECONDS_FOR_AN_EVALUATION = 25e-12, 10e-6
"""What the library's path takes on a large GPU, for each point of each transform and besides."""
_SECONDS_FOR_A_CHEBYSHEV_FIELD = 500e-6
"""An estimate for each transform along a Chebyshev axis: many small launches, and no graph."""
_LONG_RUN = 45.0
"""Seconds. Fusing saves about half of them, which is what compiling takes."""
_LEAST_CHOSEN_STEPS = 1000
"""A guess for a run that chooses its own steps."""
_SHAPING_KERNELS = ("equations", "definitions", "constraints", "walls", "diagnostics", "domain")


def repays_compiling(case: Case, system: System, method: Method, layout: Layout) -> bool:
    """Whether the run is long, or an earlier one has compiled what it needs."""
    time = case.time
    steps = (time.end - time.start) / (time.dt or math.inf)
    steps = max(steps, _LEAST_CHOSEN_STEPS) if time.tolerance or time.cfl else steps
    in_a_step = method.nodes * (method.sweeps or 6) / layout.nodes if method.kind.iterates else 4
    transforms = sum(s.out.rows for s in StagePlan(system).stages if isinstance(s, Conversion))
    points = (
        transforms * system.members * layout.batch * math.prod(system.grid.shape) / layout.space
    )
    each = points * _SECONDS_FOR_A_POINT + _SECONDS_FOR_AN_EVALUATION * bool(transforms)
    each += transforms * _SECONDS_FOR_A_CHEBYSHEV_FIELD * system.grid.has_chebyshev
    is_long = steps / layout.width * in_a_step * each > _LONG_RUN
    return is_long or _mark(case, method, layout).exists()


def note_compiled(case: Case, method: Method, layout: Layout) -> None:
    """Let later runs of these equations know that CuPy's cache holds their kernels."""
    mark = _mark(case, method, layout)
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _mark(case: Case, method: Method, layout: Layout) -> Path:
    tables, chooses = case.to_dict(), (bool(case.time.tolerance), bool(case.time.cfl))
    key = repr(([tables.get(name) for name in _SHAPING_KERNELS], method, layout, chooses))
    key += f" for {list(case.ensemble)} of {case.members} members" if case.ensemble else ""
    return cache_folder() / f"fused_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
