"""White noise and smooth noise, against closed forms and across devices and layouts."""

import math
import warnings

import numpy as np
import pytest
import scipy.stats

import pintcomm
from pintcomm.equations.noise.white import cuda_source
from tests.controller.test_ranks import LEVELS, same_as_alone
from tests.support.cases import alone, case, distance
from tests.support.modes import long
from tests.support.ranks import on_ranks

EVERY_STEP = {"output.every": 0.1}
METHODS = [
    {"method.integrator": "euler"},
    {"method.integrator": "rk222"},
    {"method.integrator": "etdrk4"},
    long({"method.integrator": "rk443"}),
    long({"method.integrator": "ark324"}),
    long({"method.integrator": "etdrk2"}),
    {"method.sweeps": 2},
    {"method.quadrature": "lobatto", "method.explicit": "EE"},
    long({"method.quadrature": "gauss", "method.sweeper": "exponential"}),
    LEVELS,
]


def wiener(changes=None, shape=(33,), seed=5):
    return case(f"white_noise({seed})", "0", {**EVERY_STEP, **(changes or {})}, shape)


def draws(result):
    """Each step's standard normal values, from a Wiener process that was kept at every step."""
    return (np.diff(result["u"], axis=0).T / np.sqrt(np.diff(result.t))).T


def stirred(changes=None, shape=(17, 15)):
    equation = "0.1*lap(u) - u**3 + filter(white_noise(1), exp(-k/3)) + 0.2*u*white_noise(2)"
    return case(equation, "smooth_noise(3, 2.5)", {"time.end": 0.45, **(changes or {})}, shape)


def test_the_draws_are_normal_and_independent_among_points_steps_and_seeds():
    euler = {"method.integrator": "euler", "time.end": 0.95}  # The last step is shorter.
    first, second = (draws(alone(wiener(euler, (50, 61), seed))) for seed in (5, 6))
    assert min(scipy.stats.kstest(step.ravel(), "norm").pvalue for step in first) > 1e-3
    neighbours = [np.roll(first, 1, axis) for axis in range(3)]
    for other in (second, np.roll(second, 1, 0), *neighbours):
        assert abs(np.mean(first * other)) < 4 / math.sqrt(first.size)


def test_the_draws_never_change():
    """A resumed run of any release must go on with its own noise."""
    found = draws(alone(wiener({"method.integrator": "euler"})))
    words = np.random.Philox(key=5 + (3 << 64)).random_raw(2)
    radius, turn = ((int(word) // 4096 + 0.5) / 2**52 for word in words)
    pair = math.sqrt(-2 * math.log(radius)) * np.exp(2j * math.pi * turn)
    assert distance(found[3, :2], [pair.real, pair.imag]) < 1e-13


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_every_method_holds_the_same_draw_through_a_step(method):
    expected = alone(wiener({"method.integrator": "euler"}, (32,)))
    assert distance(alone(wiener(method, (32,)))["u"], expected["u"]) < 1e-9


@pytest.mark.parametrize("method", [METHODS[1], METHODS[6]], ids=str)
def test_a_snapshot_inside_a_step_lies_on_that_steps_path(method):
    u = alone(wiener({**method, "output.every": 0.05}))["u"]
    assert distance(u[1::2], (u[:-1:2] + u[2::2]) / 2) < 1e-13
    assert distance(u[::2], alone(wiener(method))["u"]) < 1e-13


def test_ornstein_uhlenbeck_has_its_variance():
    changes = {"method.integrator": "etdrk2", "time.dt": 0.02, "output.every": 0.2}
    equation = {"implicit": "-2*u", "explicit": "3*white_noise(7)"}
    result = alone(case(equation, "0", changes, (20000,)))
    expected = 9 / 4 * (1 - np.exp(-4 * result.t))
    np.testing.assert_allclose(result["u"].var(axis=1), expected, rtol=0.04)


def test_a_mode_that_decays_within_a_step_has_the_documented_variance():
    equation = {"implicit": "-40*u", "explicit": "white_noise(7)"}
    u = alone(case(equation, "0", {"method.integrator": "etdrk2"}, (20000,)))["u", -1]
    assert u.var() == pytest.approx(math.tanh(2) / 2 / 80, rel=0.04)


@pytest.mark.parametrize(("integrator", "drift"), [("euler", 0), ("rk443", 0.5)])
def test_euler_is_ito_and_higher_orders_are_stratonovich(integrator, drift):
    changes = {"method.integrator": integrator, "time.dt": 0.005, "output.every": 1}
    path = alone(wiener(changes, (2000,)))["u", -1]
    u = alone(case("u*white_noise(5)", "1", changes, (2000,)))["u", -1]
    assert abs(np.mean(np.log(u) - (path + drift - 0.5))) < 0.01


def test_steps_limited_by_cfl_take_the_same_draws():
    changes = {"definitions.U": "1 + t", "time.cfl": {"U": 0.4}, "method.integrator": "rk222"}
    steps = []
    alone(wiener(changes), callback=lambda step: steps.append((step.dt, step["u"])))
    lengths, values = map(np.array, zip(*(step for step in steps if step[0]), strict=True))
    assert len(set(lengths)) > 10
    found = np.diff(values, axis=0, prepend=0) / np.sqrt(lengths)[:, None]
    assert distance(found[:10], draws(alone(wiener()))) < 1e-12


def test_a_resumed_run_goes_on_with_its_noise(tmp_path):
    out = tmp_path / "noisy.h5"
    alone(stirred({"time.end": 0.2}), out=out)
    assert (
        distance(alone(stirred(), out=out, resume=True)["u", -1], alone(stirred())["u", -1]) < 1e-9
    )


@on_ranks(2)
def test_noise_is_the_same_on_every_layout(world):
    for layout in ({"parallel.space": 2}, {"parallel.nodes": 2}, LEVELS):
        same_as_alone(world, stirred, layout)


@pytest.mark.filterwarnings("ignore:u is not resolved")
@pytest.mark.parametrize("method", [METHODS[1], METHODS[6]], ids=str)
def test_between_walls_each_step_adds_its_own_draw(method):

    domain = {"domain.boundary": "chebyshev", **method, "time.end": 0.3}
    free = alone(wiener(domain, (16,)))["u"]
    assert distance(free, alone(wiener({"time.end": 0.3}, (16,)))["u"]) < 1e-12


def test_a_pressure_leaves_out_the_noise():
    flow = pintcomm.Case.load("shear-flow").replace({"domain.shape": [12, 12], "time.end": 0.1})
    flow = flow.replace({"initial.u": ["sin(y)", "sin(x)"], "initial.s": "0"})
    noisy = flow.replace({"equations.u": flow.equations["u"] + " + white_noise(1)*ex"})
    calm, forced = alone(flow), alone(noisy.replace({"diagnostics.leak": "max(abs(div(u)))"}))
    assert distance(forced["p", 0], calm["p", 0]) < 1e-14 < 0.1 < distance(forced["u"], calm["u"])
    assert forced.diagnostics["leak"].max() < 1e-13


@pytest.mark.gpu
@on_ranks(2, gpu=True, limit=150)
def test_a_gpu_draws_the_cpus_noise(world):
    steps = {"method.integrator": "rk222", "parallel.space": 2}
    same_as_alone(world, stirred, steps, 1e-12, device="gpu")
    single = {"method.integrator": "euler", "method.precision": "single"}
    assert distance(alone(wiener(single), "gpu")["u"], alone(wiener())["u"]) < 1e-5


def test_nvrtc_compiles_the_draw():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(cuda_source(np.dtype("f4")).encode(), b"w.cu", 0, [], [])
    assert not int(nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=compute_90", b"--std=c++17"])[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time.tolerance": 1e-4}, "time.tolerance"),
        ({"pint.method": "parareal", "pint.ratio": 2}, "coarse steps would see other noise"),
        ({"initial.u": "white_noise(1)"}, r"initial.u: .* only stand in \[equations\]"),
        ({"definitions.f": "white_noise(1)", "diagnostics.a": "mean(f)"}, "diagnostics.a: "),
        ({"equations.u": "white_noise(1.5)"}, "seed of white_noise"),
        ({"initial.u": "smooth_noise(1, x)"}, "positive constant"),
        ({"initial.u": "smooth_noise(1)"}, "two arguments"),
        ({"initial.u": "smooth_noise(1, 0.9)"}, "least wavenumber is 1"),
        ({"initial.u": "smooth_noise(1, 1e300)"}, "shorter waves than the 33 points along x"),
        ({"initial.u": "smooth_noise(1, 12)", "domain.dealias": True}, "after dealiasing"),
    ],
)
def test_noise_that_would_be_wrong_is_refused(changes, message):
    with pytest.raises(pintcomm.PintcommError, match=message):
        alone(wiener(changes))


def test_a_square_of_white_noise_gets_a_warning():
    with pytest.warns(UserWarning, match="not linear in white noise"):
        result = alone(wiener({"equations.u": "white_noise(5)**2"}, (2000,)))
    assert result["u", -1].mean() == pytest.approx(10, rel=0.05)


def test_a_case_may_keep_the_new_names_for_its_own():
    own = case("white_noise", "smooth_noise", parameters={"white_noise": 2, "smooth_noise": 1})
    assert distance(alone(own)["u", -1], 3) < 1e-12


@pytest.mark.parametrize(
    "boundary",
    [["periodic"], ["dirichlet", "periodic"], ["neumann", "chebyshev"], long(["periodic"] * 3)],
    ids="-".join,
)
def test_smooth_noise_is_one_function_on_every_grid(boundary):
    point = ", ".join(["0.7", "1.9", "2.3"][: len(boundary)])
    numbers = {"square": "mean(u**2)", "value": f"at(u, {point})", "bend": f"at(lap(u), {point})"}
    found = []
    for size in (0, 7):
        shape = [size + (44 if kind == "chebyshev" else 15) for kind in boundary]
        changes = {"domain.boundary": boundary, "method.integrator": "euler", "time.end": 0.1}
        start = case("0", "smooth_noise(seed, 3)", changes, shape, parameters={"seed": 4})
        with warnings.catch_warnings(action="error"):
            result = alone(start.replace({f"diagnostics.{k}": x for k, x in numbers.items()}))
        found.append([result.diagnostics[name][0] for name in numbers])
    np.testing.assert_allclose(found[0], found[1], rtol=1e-9)
    assert found[0][0] == pytest.approx(1, abs=1e-11)


def test_smooth_noise_holds_the_wavenumbers_up_to_k():
    start = case(
        "0", "smooth_noise(2, 5)", {"domain.bounds": [[0, "2*pi"], [1, "1 + pi"]]}, (16, 9)
    )
    power = abs(np.fft.fft2(alone(start)["u", 0], norm="forward")) ** 2
    k = np.hypot(*np.ix_(np.fft.fftfreq(16, 1 / 16), 2 * np.fft.fftfreq(9, 1 / 9)))
    assert power[k > 5].max() < 1e-30 < 1e-7 < power[k <= 5].min()
    assert power.sum() == pytest.approx(1)
