"""Parareal and MGRIT against closed forms, PyMGRIT and the serial fine run."""

import math

import numpy as np
import pytest

import pintcomm
from pintcomm import Method, Output, Parallel, Pint, Problem, Time
from pintcomm.comm.protocol import Alone
from tests.support.cases import alone, bistable, case, distance, forced
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection, heat_wave

EULER = Method(integrator="euler")
PARAREAL = {"pint.method": "parareal", "pint.ratio": 3}
MGRIT = {"pint.method": "mgrit", "pint.ratio": [2, 2]}


def burgers(changes=None):
    """Its 41 steps fill no whole slice, the last is short, and snapshots fall inside steps."""
    equation = "0.3*lap(u) - dx(u**2)/2 + sin(x - t)*cos(3*t)"
    settings = {"time.dt": 0.02, "time.end": 0.81, "output.every": 0.25}
    chosen = case(equation, "sin(x)", settings, method=Method(integrator="rk222"))
    return chosen.replace(changes or {})


def oscillator(changes):
    coupled = {"equations.u": {"implicit": "dx(v)"}, "equations.v": "dx(u)", "initial.v": "0*x"}
    return case("u", "sin(x)", {**coupled, **changes})


def decay(pint, slices, comm=None, **options):
    """u' = -3 u - u/2, with the first term implicit, in steps of 1/16."""
    problem = Problem(lambda t, u: -u / 2, np.array([[-3.0]]))
    comm, time = comm or Alone(), Time(end=slices * pint.slice_steps / 16, dt=1 / 16)
    parallel = Parallel(batch=slices // comm.Get_size())
    return pintcomm.solve(
        problem, [1.0], time, EULER, parallel=parallel, comm=comm, pint=pint, **options
    )


def binomial_sum(slices, iterations, ratio):
    F, G = (((1 - n / 32) / (1 + 3 * n / 16)) ** (ratio // n) for n in (1, ratio))
    terms = range(min(iterations, slices) + 1)
    return sum(math.comb(slices, j) * (F - G) ** j * G ** (slices - j) for j in terms)


@pytest.mark.parametrize("iterations", [0, 1, 3])
@pytest.mark.parametrize("keys", [{"method": "parareal"}, {"method": "mgrit", "relaxation": "F"}])
def test_the_iterates_are_binomial_sums_and_a_large_last_change_is_warned_of(iterations, keys):
    pint = Pint(ratio=4, iterations=iterations, **keys)
    with pytest.warns(UserWarning, match=f"pint.iterations = {iterations}"):
        result = decay(pint, 6, output=Output(every=0.25))
    expected = [binomial_sum(n, iterations, 4) for n in range(7)]
    assert result["u"].ravel() == pytest.approx(expected, rel=1e-13)
    assert result.summary.iterations == iterations
    # Slices that are final are not made again, and neither are any for these snapshots.
    assert result.summary.solves == 6 + sum(6 + 4 * (6 - k) for k in range(iterations))


@pytest.mark.parametrize(("method", "iterations"), [("parareal", 6), ("mgrit", 3), ("mgrit", 5)])
def test_it_is_exact_after_as_many_iterations_as_slices_or_half_with_fcf(method, iterations):
    result = decay(Pint(method=method, ratio=4, iterations=iterations), 6)
    assert result["u", -1] == pytest.approx((31 / 38) ** 24, rel=1e-14)
    assert list(result.blocks["iterations"]) == [iterations]


@pytest.mark.parametrize(
    ("ratio", "relaxation", "iterations", "first_changes"),
    [
        ([4], "F", 10, [6.185088e-02, 2.046527e-03, 2.319257e-04]),
        ([4], "FCF", 7, [6.195622e-02, 1.321719e-03, 8.669578e-05]),
        ([2, 4], "F", 10, [2.394365e-02, 1.305977e-03, 1.573582e-04]),
        ([2, 2, 2], "FCF", 7, [2.175379e-02, 6.746103e-04, 4.364906e-05]),
    ],
)
def test_iterations_and_changes_are_those_of_pymgrit(ratio, relaxation, iterations, first_changes):
    """The figures are from the iterates of PyMGRIT 1.0.6 on its Heat1D, with nested iteration.

    A change is the largest over the unknowns, each against its own largest value.
    """
    x = np.linspace(0, 1, 10)[1:-1]
    matrix = 0.1 * 81 * (np.eye(8, k=1) - 2 * np.eye(8) + np.eye(8, k=-1))

    def solve(t, factor, rhs, guess):
        return np.linalg.solve(np.eye(8) - factor * matrix, rhs + factor * np.sin(3 * t) * x)

    heat = Problem(implicit=lambda t, u: matrix @ u + np.sin(3 * t) * x, solve=solve)
    pint = Pint(method="mgrit", ratio=ratio, relaxation=relaxation, tolerance=1e-9)
    options = {"parallel": Parallel(batch=64 // pint.slice_steps), "comm": Alone(), "pint": pint}
    result = pintcomm.solve(heat, x * (1 - x), Time(end=2, dt=1 / 32), EULER, **options)
    assert result.summary.iterations == iterations
    assert result.blocks["changes"][0, :3] == pytest.approx(first_changes, rel=1e-6)


def assert_close(result, expected, tolerance):
    assert result.t == pytest.approx(expected.t, abs=1e-14)
    assert result.steps["t"] == pytest.approx(expected.steps["t"], abs=1e-14)
    for name in expected.fields:
        assert distance(result[name], expected[name]) < tolerance


@pytest.mark.parametrize(
    ("serial", "changes"),
    [
        (burgers({"diagnostics.energy": "integral(u**2)"}), PARAREAL),
        (burgers({"method.integrator": "etdrk2"}), {**MGRIT, "pint.coarse": "euler"}),
        (burgers({"method": {"nodes": 2}}), {**PARAREAL, "pint.coarse": "rk222"}),
        (burgers({"method": {"sweeps": 2, "nodes": 2}}), {**MGRIT, "method.coarsen": [2]}),
        (heat_wave({"method.integrator": "rk443", "time.dt": 0.04}), MGRIT),
        (convection({"method.integrator": "rk222"}), {**PARAREAL, "method.coarsen": [2]}),
    ],
    ids=["diagnostics", "exponential", "sdc", "coarse grid", "moving walls", "pressure"],
)
def test_a_batch_converges_to_the_serial_fine_run(serial, changes):
    result = alone(serial.replace({**changes, "parallel.batch": 8, "pint.tolerance": 1e-12}))
    expected = alone(serial)
    assert_close(result, expected, 1e-10)
    assert list(result.steps["sweeps"]) == list(expected.steps["sweeps"])
    for name, values in expected.diagnostics.items():
        assert distance(result.diagnostics[name], values) < 1e-10


@pytest.mark.filterwarnings("ignore:with pint.iterations")
@on_ranks(3)
def test_ranks_make_the_iterates_of_a_batch(world):
    for changes in (PARAREAL, {**MGRIT, "method.coarsen": [2]}):
        chosen = burgers({**changes, "pint.iterations": 1})
        with pytest.warns(UserWarning, match="pint.iterations"):
            batched = alone(chosen.replace({"parallel.batch": 6}))
        shared = pintcomm.run(chosen.replace({"parallel.batch": 6 // world.size}), "cpu", world)
        assert_close(shared, batched, 1e-14)
        assert distance(shared.blocks["changes"], batched.blocks["changes"]) < 1e-14
    assert distance(batched["u", -1], alone(burgers())["u", -1]) > 1e-7


@on_ranks(4)
def test_time_ranks_work_with_ranks_across_space_or_nodes(world):
    for key, method in (("space", {"integrator": "rk222"}), ("nodes", {"nodes": 2})):
        serial = bistable({"method": method, "output.every": 0.25}, shape=(8, 8))
        layout = {f"parallel.{key}": 2, "parallel.batch": 2}
        result = pintcomm.run(serial.replace({**PARAREAL, **layout, "pint.ratio": 2}), "cpu", world)
        rows = np.array_split(alone(serial)["u"], 2, axis=1)
        wanted = rows[world.rank % 2] if key == "space" else np.concatenate(rows, axis=1)
        assert distance(result["u"], wanted) < 1e-9


@on_ranks(2)
def test_every_rank_learns_of_a_failure(world):
    pint = Pint(method="parareal", ratio=4, max_iterations=2)
    with pytest.raises(
        pintcomm.ConvergenceError, match=r"steps 1 to 24 .* pint.max_iterations = 2"
    ):
        decay(pint, 6, world)
    unstable = case("-u**3", "3 + 0*x", {"time.dt": 0.05, "time.end": 16}, method=EULER)
    changes = {**PARAREAL, "pint.ratio": 20, "parallel.batch": 8}
    with pytest.raises(pintcomm.ConvergenceError, match=r"coarse steps .* pint.ratio"):
        pintcomm.run(unstable.replace(changes), "cpu", world)

    def fails_late(t, u):
        return -u if t < 0.7 else {}["missing"]

    with pytest.raises(KeyError if world.rank else Exception, match="missing"):
        pintcomm.solve(Problem(fails_late), [1.0], Time(end=1, dt=0.125), comm=world, pint=pint)


def test_the_member_whose_coarse_steps_diverge_is_named_though_its_fine_ones_do_not():
    members = {"ensemble.a": [0.01, 1], "time.dt": 0.05, "time.end": 16, "parallel.batch": 16}
    chosen = case("-a*u**3 + sin(40*t)*(1 - a)", "3 + 0*x", method=EULER, parameters={"a": 1})
    with pytest.raises(pintcomm.ConvergenceError, match=r"predict it, in member 1 \(a = 1\)"):
        alone(chosen.replace({**PARAREAL, "pint.ratio": 20, **members}))


def test_a_resumed_run_keeps_the_blocks_of_both_parts(tmp_path):
    chosen, out = burgers({**PARAREAL, "parallel.batch": 5}), tmp_path / "run.h5"
    alone(chosen.replace({"time.end": 0.3}), out=out)
    resumed, whole = alone(chosen, out=out, resume=True), alone(chosen)
    assert distance(resumed["u", -1], whole["u", -1]) < 1e-14
    assert list(pintcomm.load(out).blocks["step"]) == [15, 30, 41]
    np.testing.assert_allclose(resumed.blocks["changes"], whole.blocks["changes"], atol=1e-14)
    assert resumed.summary.iterations == whole.blocks["iterations"][1:].sum()  # as its steps


def test_a_callback_sees_every_fine_step():
    seen, expected = [], []
    alone(forced({**MGRIT, "parallel.batch": 2}), callback=lambda step: seen.append(step["u"]))
    alone(forced(), callback=lambda step: expected.append(step["u"]))
    assert distance(seen, expected) < 1e-9


def test_round_off_that_breaks_a_field_s_realness_is_not_handed_from_slice_to_slice():
    """The two parts nearly cancel, but only the growing one sees that round-off."""
    changes = {"time.end": 40, "time.dt": 0.25, "method.integrator": "etdrk2"}
    changes["equations.u"] = {"implicit": "2*u", "explicit": "-2*tanh(u)"}
    serial = case("u", "1e-3*(sin(x + 1)*cos(y) + cos(x + 2))", changes, shape=(12, 6))
    slices = {"pint.ratio": 4, "parallel.batch": 40, "pint.max_iterations": 4}
    result = alone(serial.replace({**PARAREAL, **slices}))
    assert distance(result["u", -1], alone(serial)["u", -1]) < 1e-13


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        (forced({**PARAREAL, "time.tolerance": 1e-6}), "time.tolerance"),
        (forced({"pint.method": "mgrit"}), "pint.ratio is missing"),
        (forced({**PARAREAL, "method.coarsen": [2, 2]}), "only 1 in time"),
        (heat_wave({**PARAREAL, "pint.coarse": "etdrk2"}), "pint.coarse = 'etdrk2' needs"),
        (oscillator({**PARAREAL, "pint.coarse": "etdrk4"}), "pint.coarse = 'etdrk4' needs"),
        (
            forced(
                {
                    **PARAREAL,
                    "method.coarsen": [2],
                    "method.coarse_nodes": [2],
                    "pint.coarse": "euler",
                }
            ),
            "coarse_nodes",
        ),
        (forced({**PARAREAL, "time.dt": 1e-8, "pint.ratio": 10**6, "parallel.batch": 11}), "Lower"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(chosen, words):
    with pytest.raises(pintcomm.InputError, match=words):
        alone(chosen)


def test_a_problem_has_no_exponential_coarse_steps():
    with pytest.raises(pintcomm.InputError, match=r"pint.coarse = 'etdrk2' needs"):
        decay(Pint(method="parareal", coarse="etdrk2"), 2)


@on_ranks(2, gpu=True, limit=150)
def test_on_gpus_series_of_steps_are_right_and_states_travel_by_nccl(world):
    """Slices and chains are longer than a series, and no multiple of it."""
    serial = burgers({"time.dt": 0.001, "time.end": 0.7005})
    chosen = serial.replace({**PARAREAL, "pint.ratio": 18, "parallel.batch": 17})
    on_gpu, on_cpu = (pintcomm.run(chosen, device, world) for device in ("gpu", "cpu"))
    assert_close(on_gpu, alone(serial), 1e-10)
    np.testing.assert_allclose(on_gpu.blocks["changes"], on_cpu.blocks["changes"], atol=1e-13)
    assert on_gpu.summary.bytes["nccl"] > 0 == on_gpu.summary.bytes["staged"]


@on_ranks(3, gpu=True, limit=150)
def test_on_gpus_mgrit_passes_states_through_a_middle_rank(world):
    result = pintcomm.run(burgers({**MGRIT, "parallel.batch": 2}), "gpu", world)
    assert_close(result, alone(burgers()), 1e-10)
    assert result.summary.bytes["nccl"] > 0 == result.summary.bytes["staged"]
