"""Each built-in case, made small, against a closed form or SciPy on an equation typed afresh."""

import numpy as np
import pytest
from scipy import fft, integrate, linalg, optimize

import pintcomm
from pintcomm.cases import built_in_cases
from pintcomm.equations.system import System
from tests.equations.oracle import Box, assert_close, integrated
from tests.support.overhead import untraced


def run(name, shape, end, changes=None, **options):
    changes = {"domain.shape": shape, "time.end": end, "output.every": None, **(changes or {})}
    result = pintcomm.run(pintcomm.Case.load(name).replace(changes), "cpu", **options)
    return result, Box.of(result.case)


def assert_kept(result, name, tolerance):
    values = result.diagnostics[name]
    assert len(values) > 2
    assert_close(values, values[0], tolerance, name)


@pytest.mark.parametrize("name", built_in_cases())
def test_it_is_read_without_a_warning(name):
    assert not System(pintcomm.Case.load(name)).warnings


@pytest.mark.compiled
def test_heat():
    result, box = run("heat", [12, 9], 1)
    assert_close(result["u", -1], box("exp(-0.2)*sin(x)*sin(y) + exp(-0.9)*cos(3*x)/2"), 1e-9)
    assert result.summary.error < 1e-9


@pytest.mark.parametrize(
    ("name", "shape", "loss"),
    [("gray-scott", [24, 21], 0.09), ("gray-scott-3d", [12, 11, 10], 0.088)],
)
@pytest.mark.compiled
def test_gray_scott(name, shape, loss):
    result, box = run(name, shape, 40, {"time.dt": 1, "method.residual": 1e-11})
    texts = ("2e-5*lap(u) - u*v*v + 0.03*(1 - u)", f"1e-5*lap(v) + u*v*v - {loss}*v")
    start = [result["u", 0], result["v", 0]]
    expected = integrated(lambda t, u, v: [box(text, u=u, v=v) for text in texts], start, 40)
    assert_close([result["u", -1], result["v", -1]], expected, 1e-7)


@untraced()
@pytest.mark.compiled
def test_kdv_through_the_collision():
    result, box = run("kdv", 384, 0.5)
    # Hirota's form: u = 2 (log f)''.
    a, b = 3 * box("exp(2*x - 8*t)", 0.5), 3 * box("exp(4*x - 64*t)", 0.5)
    f, f1, f2 = ((n == 0) + 2**n * a + 4**n * b + 6**n * a * b / 9 for n in range(3))
    assert_close(result["u", -1], 2 * (f2 / f - (f1 / f) ** 2), 1e-9)
    assert result.summary.error < 1e-8
    for name, value in {"mass": 12, "momentum": 48, "energy": -211.2}.items():
        assert_close(result.diagnostics[name], value, 1e-9, name)


@pytest.mark.compiled
def test_kuramoto_sivashinsky():
    result, box = run("kuramoto-sivashinsky", 96, 20)
    [expected] = integrated(
        lambda t, u: [box.truncated(box("-dx(u*u)/2 - lap(u + lap(u))", u=u), 2 / 3)],
        [box("cos(x/16)*(1 + sin(x/16))")],
        20,
    )
    assert_close(result["u", -1], expected, 1e-7)
    assert abs(result.diagnostics["mass"]).max() < 1e-11
    assert_close(result.diagnostics["power"][-1].sum(), np.mean(expected**2), 1e-7)


@pytest.mark.compiled
def test_burgers_meets_the_cole_hopf_solution():
    nu, t = 0.03, 0.6
    result, _ = run("burgers", 256, t, {"parameters.nu": nu})
    shift = np.linspace(-3, 3, 2001)[:, None]
    origin = np.pi * (result.x - shift)
    weight = np.exp(-np.cos(origin) / (2 * np.pi * nu) - shift**2 / (4 * nu * t))
    assert_close(result["u", -1], -(np.sin(origin) * weight).sum(0) / weight.sum(0), 1e-7)
    assert result.steps["dt"].max() > 3 * result.steps["dt"].min()


@untraced()
@pytest.mark.compiled
def test_cahn_hilliard():
    changes = {"domain.bounds": [[0, 16], [0, 14]], "time.tolerance": 1e-6}
    result, box = run("cahn-hilliard", [16, 15], 30, changes)
    rates = lambda t, u: [box("lap(u**3 - u - lap(u))", u=u)]  # noqa: E731
    [expected] = integrated(rates, [result["u", 0]], 30, "LSODA", accuracy=1e-10)
    assert abs(expected).max() > 0.9, "the phases have separated"
    assert_close(result["u", -1], expected, 1e-5)
    assert_kept(result, "mass", 1e-12)
    assert (np.diff(result.diagnostics["energy"]) < 0).all()


@pytest.mark.compiled
def test_navier_stokes_on_a_flow_whose_advection_does_not_vanish():
    changes = {"initial.w": "sin(x)*sin(y) + cos(2*x + y) + sin(3*y)/2", "method.residual": 1e-11}
    result, box = run("navier-stokes", [24, 21], 1, changes)
    velocity = ("-dy(inv_lap(w))", "dx(inv_lap(w))")

    def rates(t, w):
        u, v = (box(text, w=w) for text in velocity)
        return [box.truncated(box("lap(w)/1000 - dx(u*w) - dy(v*w)", u=u, v=v, w=w), 2 / 3)]

    start = box(changes["initial.w"])
    [expected] = integrated(rates, [start], 1)
    assert abs(expected - start).max() > 0.5
    assert_close(result["w", -1], expected, 1e-8)
    # Only viscosity takes energy.
    values = result.diagnostics
    lost = 2e-3 * integrate.simpson(values["enstrophy"], x=values["t"])
    assert_close(values["energy"][0] - values["energy"][-1], lost, 1e-6)


@pytest.mark.parametrize("shape", [[96, 96], [90, 135]])
@pytest.mark.compiled
def test_forced_turbulence_gains_its_injection_on_any_grid(shape):
    changes = {"parameters.nu": 0, "parameters.drag": 0, "time.dt": 0.02}
    result, _ = run("forced-turbulence", shape, 0.5, changes)
    # About 500 waves are stirred, so one run's energy is within 6% of the mean.
    assert result.diagnostics["energy"][-1] == pytest.approx(0.01 * 0.5, rel=0.15)
    assert result.diagnostics["power"][-1].argmax() == 24


@pytest.mark.compiled
def test_wave_meets_its_sine_series():
    result, box = run("wave", [32, 31], 1, {"parameters.c": 1.5, "parameters.width": 0.2})
    frequency = 1.5 * np.pi / 2 * np.hypot(*np.ix_(np.arange(1, 33), np.arange(1, 32)))
    modes = fft.dstn(box("exp(-((x - 0.3)**2 + (y - 0.2)**2)/0.04)"))
    assert_close(result["u", -1], fft.idstn(modes * np.cos(frequency)), 1e-8)
    assert_close(result["v", -1], fft.idstn(-frequency * modes * np.sin(frequency)), 1e-8)
    assert_kept(result, "energy", 1e-8)


HAMILTONIAN = "-lap(p)/2 + (x**2 + y**2)/2*p + 100*abs(p)**2*p"


@pytest.mark.compiled
def test_gross_pitaevskii():
    result, box = run("gross-pitaevskii", [32, 33], 0.2)
    [expected] = integrated(lambda t, p: [-1j * box(HAMILTONIAN, p=p)], [result["psi", 0]], 0.2)
    assert_close(result["psi", -1], expected, 1e-7)
    assert_close(result.diagnostics["mass"], 1, 1e-9)


def radial_ground_state(cells):
    """Chemical potential and energy, by finite volumes in the radius and Newton's method."""
    faces, h = np.linspace(0, 8, cells + 1, retstep=True)
    r = faces[:-1] + h / 2
    gradient = linalg.toeplitz([-1, *[0] * (cells - 2)], [-1, 1, *[0] * (cells - 2)]) / h
    linear = (gradient.T * faces[1:-1]) @ gradient / (2 * r[:, None]) + np.diag(r**2 / 2)
    area = 2 * np.pi * r * h

    def defect(unknowns):
        p, mu = unknowns[:-1], unknowns[-1]
        return np.append(linear @ p + 100 * p**3 - mu * p, area @ p**2 - 1)

    solution = optimize.root(defect, [*(0.24 * np.exp(-((r / 2.9) ** 4))), 5.7], tol=1e-11)
    p, mu = solution.x[:-1], solution.x[-1]
    assert abs(defect(solution.x)).max() < 1e-8
    return np.array([mu, mu - 50 * area @ p**4])


@untraced()
@pytest.mark.compiled
def test_gross_pitaevskii_finds_its_ground_state_and_stays_in_it(tmp_path):
    ground, _ = run("gross-pitaevskii-ground", 48, 5, out=tmp_path / "ground.h5")
    mu, energy = (4 * radial_ground_state(200) - radial_ground_state(100)) / 3
    assert ground.diagnostics["chemical_potential"][-1] == pytest.approx(mu, rel=1e-6)
    assert ground.diagnostics["energy"][-1] == pytest.approx(energy, rel=1e-6)

    start = {"initial.psi": {"file": tmp_path / "ground.h5"}, "method.residual": 1e-12}
    result, _ = run("gross-pitaevskii", [64, 63], 0.5, start)
    assert_close(result.diagnostics["mass"], 1, 1e-8)
    assert_close(result.diagnostics["energy"], energy, 1e-6)
    assert_kept(result, "energy", 1e-9)
    assert_close(result["psi", -1], result["psi", 0] * np.exp(-0.5j * mu), 1e-4)
