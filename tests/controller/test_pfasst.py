"""PFASST under [pint], and a batch of steps on one rank."""

import numpy as np
import pytest
from qmat import genQCoeffs, genQDeltaCoeffs

import pintcomm
from pintcomm import Method, Parallel, Pint, Time
from pintcomm.comm.protocol import Alone
from pintcomm.errors import MethodError
from pintcomm.simulation.recipes import pfasst as pfasst_recipe
from pintcomm.space.transfer import ModeTransfer
from tests.support.cases import alone, bistable, case, decay, distance, forced
from tests.support.modes import long
from tests.support.ranks import call_on_ranks, on_ranks
from tests.support.walled_cases import heat_wave

LEVELS = {"method.coarsen": [2]}


def _by_matrices(steps, iterations, implicit=-0.05, explicit=-0.15):
    """The ends of multi-step SDC for u' = λu after each iteration, for parts of λ dt."""
    nodes, _, Q = genQCoeffs("Collocation", nNodes=3, nodeType="LEGENDRE", quadType="RADAU-RIGHT")
    QI = genQDeltaCoeffs("LU", Q=Q)
    u, ends = np.ones((steps, len(nodes))), [np.ones(steps)]
    for _ in range(iterations):
        starts = np.append(1, u[:-1, -1])[:, None]
        known = starts + u @ (implicit * (Q - QI) + explicit * Q).T
        u = np.linalg.solve(np.eye(3) - implicit * QI, known.T).T
        ends.append(u[:, -1])
    return np.array(ends)


def _scalar(pint, batch=5):
    problem = pintcomm.Problem(np.array([[-1.5]]), np.array([[-0.5]]))
    options = {"parallel": Parallel(batch=batch), "pint": pint, "comm": Alone()}
    return pintcomm.solve(problem, np.ones(1), Time(end=0.5, dt=0.1), **options)


@pytest.mark.parametrize("iterations", [1, 4])
def test_fixed_iterations_are_those_of_the_matrix_form_and_warn(iterations):
    ends = _by_matrices(5, iterations)
    changes = (abs(np.diff(ends, axis=0)) / ends[1:]).max(axis=1)
    chosen = decay({"time.end": 0.5, "parallel.batch": 5, "pint.iterations": iterations})
    with pytest.warns(UserWarning, match=f"pint.iterations = {iterations}, a block"):
        typed = alone(chosen)
    with pytest.warns(UserWarning, match="pint.iterations"):
        own = _scalar(Pint(iterations=iterations))
    assert distance(typed["u", -1], ends[-1, -1] * np.sin(typed.x)) < 1e-14
    assert distance(own["u", -1], ends[-1, -1]) < 1e-14
    for result in (typed, own):
        np.testing.assert_allclose(result.blocks["changes"], [changes], rtol=1e-11)
        assert result.summary.iterations == iterations


def test_a_block_stops_at_the_first_change_within_the_tolerance():
    result = _scalar(Pint(tolerance=1e-6), batch=3)
    assert result.blocks["step"].tolist() == [3, 5]
    assert result.summary.iterations == result.blocks["iterations"].sum()
    for count, changes in zip(result.blocks["iterations"], result.blocks["changes"], strict=True):
        assert changes[count - 1] <= 1e-6 < changes[count - 2]
    assert distance(result["u", -1], np.exp(-1)) < 1e-6


def test_one_step_at_a_time_follows_the_keys_too():
    result = alone(decay({"pint.iterations": 9}))
    assert distance(result["u"], alone(decay({"method.sweeps": 9}))["u"]) < 1e-14
    assert result.summary.iterations == 90


def test_no_iterations_leave_the_coarse_prediction():
    with pytest.warns(UserWarning, match="is a prediction"):
        result = alone(decay({**LEVELS, "parallel.batch": 4, "pint.iterations": 0}))
    assert result.summary.iterations == result.summary.sweeps == 0
    assert 1e-6 < result.summary.error < 1e-2


@pytest.mark.parametrize("goal", [{}, {"pint.tolerance": 1e-9}])
def test_too_few_iterations_are_an_error(goal):
    with pytest.raises(pintcomm.ConvergenceError, match=r"pint\.max_iterations = 3 iterations"):
        alone(decay({"parallel.batch": 4, "pint.max_iterations": 3, **goal}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parallel.batch": 2, "method.sweeps": 3}, "with parallel.batch = 2: later steps"),
        ({"pint.tolerance": 1e-8, "method.sweeps": 3}, "method.sweeps = 3 cannot"),
        ({"parallel.batch": 2, "method.integrator": "rk222"}, "parallel.batch is for"),
        ({"pint.iterations": 2, "method.integrator": "rk222"}, "pint.iterations is for"),
        ({"pint.iterations": 0}, "there is none"),
        ({"pint.interpolate": "rates", **LEVELS, "method.coarse_nodes": [2]}, "only in their"),
        ({"pint.iterations": 0, "time.tolerance": 1e-3, **LEVELS}, "time.tolerance"),
        ({"pint.tolerance": 1e-9, "method.precision": "single"}, "below the round-off"),
    ],
)
def test_what_has_no_meaning_is_refused(changes, message):
    with pytest.raises(MethodError, match=message):
        alone(decay(changes))


def restarting(changes):
    """Early start values make later steps overflow, so they start again."""
    return case("8*lap(u) - 100*t**2*u**3", "3*sin(x)", {"time.end": 0.5, **changes})


def test_a_step_that_overflows_on_early_values_starts_again():
    result = alone(restarting({**LEVELS, "parallel.batch": 4}))
    assert np.isinf(result.blocks["changes"][0]).any()
    assert distance(result["u"], alone(restarting({}))["u"]) < 1e-9


def test_interpolated_rates_reach_the_same_solution_with_fewer_evaluations():
    changes = {**LEVELS, "method.explicit": "EE"}
    values, rates = (
        alone(bistable({**changes, "pint.interpolate": x})) for x in ("values", "rates")
    )
    assert distance(rates["u"], values["u"]) < 1e-9
    assert rates.summary.evaluations < 0.9 * values.summary.evaluations


def test_levels_that_share_modes_iterate_as_any_others_do(monkeypatch):
    chosen = bistable({"method.coarsen": [2, 2], "method.quadrature": "lobatto"}, (32, 16))
    expected = _run(Alone(), chosen.replace, {"parallel.batch": 3})
    monkeypatch.setattr(ModeTransfer, "keeps_symbol", False)
    _assert_same(_run(Alone(), chosen.replace, {"parallel.batch": 3}), expected)


def test_each_member_of_an_ensemble_is_its_own_batch():
    changes = {**LEVELS, **ODD, "parallel.batch": 3, "pint.iterations": 9}
    chosen = case("nu*lap(u) - u**3", "sin(x)", changes, ensemble={"nu": [0.1, 0.7]})
    together = alone(chosen)["u"]
    for number in range(2):
        assert distance(together[:, number], alone(chosen.member(number))["u"]) < 1e-13


def noisy(changes):
    return case("lap(u) - u + 0.1*white_noise(1)", "sin(x)", changes)


ODD = {"time.end": 0.65, "output.every": 0.17}
"""The last step is short, and snapshots fall inside steps."""
SAME_ITERATES = [
    (bistable, {**LEVELS, **ODD}),
    (bistable, {"time.tolerance": 1e-3}),
    (forced, {"method.coarsen": [2, 2], "method.coarse_nodes": [3, 2], "pint.tolerance": 1e-8}),
    (forced, {**LEVELS, **ODD, "method.quadrature": "gauss", "method.implicit": "MIN-SR-FLEX"}),
    (heat_wave, {**LEVELS, **ODD}),
    (restarting, LEVELS),
    (noisy, {**LEVELS, "pint.interpolate": "rates"}),
    long(restarting, {}),
    long(forced, {**LEVELS, **ODD, "method.quadrature": "lobatto", "method.explicit": "EE"}),
    long(forced, {**LEVELS, "method.sweeper": "exponential", "pint.iterations": 9}),
    long(bistable, {**LEVELS, "method.predictor": "spread"}),
]


def _record(result):
    sizes = (result.summary.sweeps, result.summary.iterations, result.summary.rejected)
    return result["u" if "u" in result.fields else "T"], result.blocks["changes"], sizes


def _run(world, make, changes):
    return _record(pintcomm.run(make(changes), device="cpu", comm=world))


def _assert_same(found, expected):
    assert found[2] == expected[2]
    assert distance(found[0], expected[0]) < 1e-12
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("make", "changes"), SAME_ITERATES)
def test_a_batch_makes_the_iterates_of_as_many_ranks(make, changes):
    expected = call_on_ranks(4, _run, make, changes)[0]
    _assert_same(_run(Alone(), make, {**changes, "parallel.batch": 4}), expected)
    _assert_same(call_on_ranks(2, _run, make, {**changes, "parallel.batch": 2})[0], expected)


@pytest.mark.parametrize("together", [1, 2])
def test_the_iterates_do_not_depend_on_how_steps_share_arrays(together, monkeypatch):
    changes = {**LEVELS, **ODD, "parallel.batch": 5}
    expected = _run(Alone(), forced, changes)
    monkeypatch.setattr(pfasst_recipe, "steps_in_an_array", lambda *_: together)
    _assert_same(_run(Alone(), forced, changes), expected)


@pytest.mark.parametrize("across", ["space", "nodes"])
def test_a_batch_on_time_ranks_that_share_their_steps(across):
    changes = {**LEVELS, "method.implicit": "MIN-SR-S", "pint.tolerance": 1e-9}
    whole, *rest = _run(Alone(), bistable, {**changes, "parallel.batch": 4})
    shared = {**changes, "parallel.batch": 2, f"parallel.{across}": 2}
    found = call_on_ranks(4, _run, bistable, shared)[0]
    _assert_same(found, (whole[:, : found[0].shape[1]], *rest))


def _van_der_pol(world, batch):
    problem = pintcomm.Problem(
        implicit=lambda t, u: np.array([u[1], (1 - u[0] ** 2) * u[1] - u[0]])
    )
    options = {"parallel": Parallel(batch=batch), "comm": world, "pint": Pint(tolerance=1e-8)}
    time = Time(end=1.5, dt=0.2)
    return _record(pintcomm.solve(problem, np.array([2.0, 0]), time, Method(), **options))


def test_each_step_of_a_batch_has_its_own_newton_iteration():
    found, expected = _van_der_pol(Alone(), 4), call_on_ranks(4, _van_der_pol, 1)[0]
    assert found[2] == expected[2]
    np.testing.assert_array_equal(found[0], expected[0])


def test_a_batch_resumes_with_another_width(tmp_path):
    changes, path = {**LEVELS, "output.every": 0.2, "pint.tolerance": 1e-11}, tmp_path / "u.h5"
    alone(forced({**changes, "time.end": 0.4, "parallel.batch": 3}), out=path)
    resumed = alone(forced({**changes, "parallel.batch": 4}), out=path, resume=True)
    assert resumed.blocks["step"].tolist() == [3, 4, 8, 10]
    assert distance(resumed["u"], alone(forced(changes))["u"]) < 1e-10


@on_ranks(2, gpu=True, limit=150)
def test_batches_on_gpus_make_the_iterates_of_a_cpu(world):
    changes = {**LEVELS, **ODD, "pint.tolerance": 1e-9}
    for make in (bistable, heat_wave):
        result = pintcomm.run(make({**changes, "parallel.batch": 3}), device="gpu", comm=world)
        _assert_same(_record(result), _run(Alone(), make, {**changes, "parallel.batch": 6}))
