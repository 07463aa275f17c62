import tracemalloc

import numpy as np
import pytest

from pintcomm.comm.protocol import Alone
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.methods import expected_order
from playgrounds.benchmarks.pysdc_peer import PySDC
from playgrounds.benchmarks.workloads import allen_cahn
from tests.support.cases import alone, bistable, case, decay, distance, forced, wave_train

CONVERGED = {"method.residual": 1e-14}


def observed_order(make, changes, dt):
    errors = [alone(make({**changes, "time.dt": size})).summary.error for size in (dt, dt / 2)]
    assert errors[1] > 1e-13
    return np.log2(errors[0] / errors[1])


@pytest.mark.parametrize("sweeper", ["imex", "exponential"])
@pytest.mark.parametrize(
    ("quadrature", "order"), [("gauss", 6), ("radau-right", 5), ("lobatto", 4)]
)
@pytest.mark.parametrize("make", [decay, forced])
def test_three_converged_nodes_show_their_order(make, sweeper, quadrature, order):
    changes = {**CONVERGED, "method.sweeper": sweeper, "method.quadrature": quadrature}
    assert expected_order(make(changes).method) == order
    assert observed_order(make, changes, 0.1) == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize(
    "method",
    [
        *({"sweeps": sweeps} for sweeps in (1, 2, 3, 4)),
        {"sweeps": 2, "quadrature": "gauss"},
        *({"sweeps": 3, "sweeper": "exponential", "explicit": name} for name in ("PIC", "EE")),
    ],
    ids=str,
)
def test_each_sweep_gains_an_order(method):
    changes = {f"method.{key}": value for key, value in method.items()}
    order = expected_order(decay(changes).method)
    assert observed_order(decay, changes, 0.0125) == pytest.approx(order, abs=0.2)


def test_a_complex_exponential_scheme_of_high_order():
    faster = {"initial.u": "1.5*exp(1j*x)", "exact.u": "1.5*exp(1j*(x + 3.5*t))"}
    changes = {"method.sweeper": "exponential", "method.nodes": 4, **faster, **CONVERGED}
    assert observed_order(wave_train, changes, 0.1) == pytest.approx(7, abs=0.3)


def test_the_exponential_sweeper_is_exact_for_a_linear_dispersive_equation():
    changes = {"method.sweeper": "exponential", "time.dt": 0.5}
    airy = case("-dx(dx(dx(u)))", "sin(7*x)", changes, exact={"u": "sin(7*x + 343*t)"})
    assert alone(airy).summary.error < 1e-12


@pytest.mark.parametrize(
    ("nodes", "factor"),
    [
        (1, lambda z: 1 / (1 - z)),
        (3, lambda z: (1 + 2 * z / 5 + z**2 / 20) / (1 - 3 * z / 5 + 3 * z**2 / 20 - z**3 / 60)),
    ],
)
def test_one_radau_step_multiplies_each_mode_by_its_known_factor(nodes, factor):
    changes = {**CONVERGED, "method.nodes": nodes, "time.dt": 1}
    result = alone(case("lap(u)", "sin(x) + cos(5*x)", changes))
    expected = factor(-1) * np.sin(result.x) + factor(-25) * np.cos(5 * result.x)
    assert distance(result["u", -1], expected) < 1e-13


@pytest.mark.parametrize(
    "method",
    [
        {},
        {"implicit": "IE", "explicit": "EE"},
        *({"implicit": name} for name in ("MIN-SR-NS", "MIN-SR-S", "MIN-SR-FLEX")),
        {"implicit": "PIC", "sweeps": 2},
        {"quadrature": "gauss"},
        {"quadrature": "lobatto"},
    ],
    ids=str,
)
def test_the_same_scheme_gives_the_same_numbers_as_pysdc(method):
    same = allen_cahn(24, 5, **method)
    peer = PySDC(same)
    peer.run()
    assert distance(alone(same)["u", -1], peer.end) < 1e-12


def test_the_full_grid_agrees_with_pysdc():
    same = allen_cahn(512, 4)
    peer = PySDC(same)
    peer.run()
    assert distance(alone(same)["u", -1], peer.end) < 1e-12


@pytest.mark.parametrize("changes", [{"method.sweeps": 4}, {"method.explicit": "EE"}], ids=str)
@pytest.mark.compiled
def test_a_step_allocates_no_arrays(changes):
    with Assembly(bistable(changes, shape=(256, 256)), "cpu", Alone()) as simulation:
        simulation.fill()
        sweeper = simulation.controller.integrator.levels.finest

        def step():
            sweeper.advance(0.0, 0.01, 4)
            sweeper.begin(0.01, 0.01)
            sweeper.sweep()
            assert np.isfinite(sweeper.residual().relative)

        step()
        tracemalloc.start()
        step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < sweeper.values[0].nbytes / 20


def test_the_residual_is_bounded_from_above():
    with Assembly(bistable({"method.residual": 1e-9}), "cpu", Alone()) as simulation:
        simulation.fill()
        sweeper = simulation.controller.integrator.levels.finest
        space = sweeper.problem.space
        sweeper.begin(0.0, 0.2)
        for _ in range(5):
            sweeper.sweep()
            true = max(abs(space.to_physical(row[0])).max() for row in sweeper.defect())
            true /= max(abs(space.to_physical(row[0])).max() for row in sweeper.values)
            assert true <= sweeper.residual().relative < 10 * true
