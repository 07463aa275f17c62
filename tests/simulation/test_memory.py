"""The estimate of a run's memory against the peak that is measured."""

import gc
import tracemalloc

import pytest

import pintcomm
from pintcomm.cases import built_in_cases
from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout
from pintcomm.equations.system import System
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.case.memory import memory_need
from pintcomm.simulation.methods import with_defaults
from tests.support.modes import long
from tests.support.overhead import untraced

pytestmark = [pytest.mark.compiled, pytest.mark.filterwarnings("ignore")]
# tests/cases runs these compiled, and their arrays are of the kinds that the other cases have.
LIKE_OTHERS = (
    *("burgers", "cahn-hilliard", "gray-scott-3d", "gross-pitaevskii", "gross-pitaevskii-ground"),
    *("channel", "kdv", "kuramoto-sivashinsky", "navier-stokes", "shear-flow", "taylor-green"),
    "forced-turbulence",
)

SLICES = {
    "domain.shape": [192, 192],
    "method": {"integrator": "rk222"},
    "time": {"dt": 1e-6, "end": 48e-6},
    "parallel.batch": 12,
    "pint.iterations": 2,
}
BATCH = {"domain.shape": [192, 192], "time": {"dt": 1e-6, "end": 12e-6}, "pint.iterations": 2}


def one_step(name, changes):
    case = pintcomm.Case.load(name)
    axes = len(case.domain.shape)
    dt = (case.time.dt or 1e-4) * (1e-3 if axes > 1 else 1e-9)
    time = {"time.dt": dt, "time.end": case.time.start + dt, "output.every": None}
    return case.replace(
        {
            "domain.shape": [{1: 2**16, 2: 384, 3: 48}[axes]] * axes,
            "parallel.threads": 1,
            **time,
            **changes,
        }
    )


def step_through(case):
    with Assembly(case, "cpu", Alone()) as simulation:
        for event in simulation.events():
            del event
        simulation.summary()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *(long(name, {}) if name in LIKE_OTHERS else (name, {}) for name in built_in_cases()),
        ("taylor-green", {"method": {"sweeps": 2}}),
        ("allen-cahn", {**SLICES, "pint.method": "parareal", "pint.ratio": 4}),
        long("allen-cahn", {**SLICES, "pint.method": "mgrit", "pint.ratio": [2, 2]}),
        long("allen-cahn", {"pint.method": "paradiag", "parallel.batch": 4}),
        ("allen-cahn", {**BATCH, "parallel.batch": 12}),
        long("allen-cahn", {**BATCH, "parallel.batch": 3}),
        long("gray-scott", {"domain.boundary": "neumann"}),
    ],
    ids=str,
)
def test_the_estimate_is_within_15_per_cent_of_the_peak(name, changes):
    case = one_step(name, changes)
    with untraced():
        step_through(case)  # compiles
        gc.collect()
        tracemalloc.start()
        try:
            step_through(case)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    layout = Layout.of(case.parallel, 1)
    need = memory_need(
        case, System(case), with_defaults(case.method, layout, case.time), layout, False
    )
    assert sum(need) == pytest.approx(peak, rel=0.15)
