"""Steps that are queued whole and judged afterwards, against judging each sweep at once."""

import itertools
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.controller.sdc.lookahead import Lookahead
from pintcomm.simulation.recipes import sdc as sdc_recipe
from sweepers.spectral.queued import StepQueue
from tests.support.cases import alone, bistable, case, distance, forced
from tests.support.overhead import untraced
from tests.support.ranks import on_ranks


def chaos(changes=None):
    """Kuramoto-Sivashinsky, whose steps need now more sweeps and now fewer."""
    return case(
        "-u*dx(u) - lap(u) - lap(lap(u))",
        "cos(x/4)*(1 + sin(x/4))",
        {"domain.bounds": [0, "8*pi"], "domain.dealias": True, "time.end": 12, **(changes or {})},
        shape=(48,),
    )


def looking_ahead(case, **options):
    with mock.patch.object(sdc_recipe, "_gains_by_lookahead", return_value=True):
        return alone(case, **options)


def assert_same(result, expected):
    assert result.steps["sweeps"].tolist() == expected.steps["sweeps"].tolist()
    residuals = result.steps["residuals"], expected.steps["residuals"]
    np.testing.assert_allclose(*residuals, rtol=1e-6, atol=1e-13)
    assert distance(result["u"], expected["u"]) < 1e-11
    assert result.summary.evaluations == expected.summary.evaluations
    assert result.summary.solves == expected.summary.solves


SHORT = {"time.end": 3}
CASES = {
    "exponential": lambda: chaos({**SHORT, "method.sweeper": "exponential"}),
    "node by node": lambda: chaos({**SHORT, "method.explicit": "EE"}),
    "gauss": lambda: chaos({**SHORT, "method.quadrature": "gauss"}),
    "changing matrices": lambda: bistable({"method.implicit": "MIN-SR-FLEX"}),
    "time-dependent": lambda: forced({"method.quadrature": "lobatto", "time.dt": 0.07}),
    "snapshots inside steps": lambda: chaos({**SHORT, "output.every": 0.45}),
    "a diagnostic": lambda: chaos({**SHORT, "diagnostics.peak": "max(u)"}),
    "stalling at round-off": lambda: bistable({"method.residual": 1e-30, "time.dt": 0.02}),
    "many sweeps": lambda: bistable({"method.implicit": "PIC", "time.dt": 0.09}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_sweeps_and_values_are_those_of_judging_at_once(name, monkeypatch):
    if "round-off" in name:  # The last bit decides, and two compiled kernels round it differently.
        monkeypatch.setenv("PINTCOMM_INTERPRET", "1")
    with untraced():
        expected = alone(CASES[name]())
    assert_same(looking_ahead(CASES[name]()), expected)


@untraced()
def test_wrong_predictions_change_nothing():
    guesses = itertools.cycle(np.random.default_rng(0).integers(1, 12, 50).tolist())
    with mock.patch.object(Lookahead, "_predicted", side_effect=guesses):
        assert_same(looking_ahead(chaos(SHORT)), alone(chaos(SHORT)))


@pytest.mark.parametrize("changes", [{"method.max_sweeps": 9}, {"method.residual": 1e300}])
def test_a_step_that_fails_is_named_as_otherwise(changes):
    messages = []
    for run in (alone, looking_ahead):
        with pytest.raises(pintcomm.ConvergenceError, match=r"step ([3-9]|\d\d)") as failure:
            run(case("u**2", "1 + 0*x", {"time.end": 3, "time.dt": 0.05, **changes}))
        messages.append(str(failure.value))
    assert messages[0] == messages[1]


@on_ranks(1, gpu=True)
def test_a_gpu_waits_about_once_a_step_and_seldom_makes_one_twice(world):
    from sweepers.kernels.gpu import GpuBackend

    def spying(owner, name):
        return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    with (
        spying(StepQueue, "undo") as undo,
        spying(StepQueue, "keep") as keep,
        spying(GpuBackend, "wait") as wait,
    ):
        result = alone(chaos(), "gpu")
    assert_same(result, alone(chaos()))
    steps = result.summary.steps
    assert len(set(result.steps["sweeps"])) > 1
    assert keep.call_count == steps - 1
    assert undo.call_count <= steps / 10
    assert wait.call_count < steps / 2  # for all queued work, and all at the start
