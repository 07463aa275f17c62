import csv
import json
import math

import numpy as np
import pytest

import pintcomm
from pintcomm import Method
from pintcomm.cli import main
from pintcomm.comm.protocol import Alone
from pintcomm.settings.methods import ONE_STEP
from pintcomm.tools.stability.blocks import multigrid_factor
from pintcomm.tools.stability.scalar import growth, sweep_factor
from tests.support.cases import alone, case

RANDOM = np.random.default_rng(3)
IMPLICIT = -RANDOM.uniform(0, 30, 20) + 1j * RANDOM.uniform(-10, 10, 20)
EXPLICIT = -RANDOM.uniform(0, 1, 20) + 1j * RANDOM.uniform(-1, 1, 20)
BOTH, NONE = IMPLICIT + EXPLICIT, 0 * IMPLICIT


@pytest.fixture
def stability(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, keys=()):
        with pytest.raises(SystemExit) as end:
            main(["stability", *arguments, *(word for key in keys for word in ("--set", key))])
        return end.value.code, *capsys.readouterr()

    return call


def value(stability, kind, at, *keys):
    return json.loads(stability("--json", "--at", at, keys=keys)[1])["values"][0][kind]


def pade(z, top, bottom):
    def part(n, z):
        terms = (math.comb(n, j) / math.perm(top + bottom, j) * z**j for j in range(n + 1))
        return sum(terms)

    return part(top, z) / part(bottom, -z)


def taylor(z, order):
    return sum(z**n / math.factorial(n) for n in range(order + 1))


@pytest.mark.parametrize(
    ("keys", "implicit", "explicit", "expected"),
    [
        ({"integrator": "euler"}, IMPLICIT, EXPLICIT, (1 + EXPLICIT) / (1 - IMPLICIT)),
        ({"integrator": "rk222"}, NONE, EXPLICIT, taylor(EXPLICIT, 2)),
        ({"integrator": "etdrk4"}, NONE, EXPLICIT, taylor(EXPLICIT, 4)),
        ({"integrator": "etdrk2"}, IMPLICIT, NONE, np.exp(IMPLICIT)),
        ({}, IMPLICIT, EXPLICIT, pade(BOTH, 2, 3)),
        ({"quadrature": "gauss", "nodes": 2}, IMPLICIT, EXPLICIT, pade(BOTH, 2, 2)),
        ({"quadrature": "lobatto", "nodes": 4}, IMPLICIT, EXPLICIT, pade(BOTH, 3, 3)),
        ({"implicit": "MIN-SR-FLEX", "coarse_nodes": 2}, IMPLICIT, EXPLICIT, pade(BOTH, 2, 3)),
        ({"sweeper": "explicit", "sweeps": 3}, EXPLICIT / 2, EXPLICIT / 2, taylor(EXPLICIT, 3)),
        ({"sweeper": "implicit", "nodes": 1, "sweeps": 1}, IMPLICIT, EXPLICIT, 1 / (1 - BOTH)),
    ],
)
def test_growth_is_the_closed_form(keys, implicit, explicit, expected):
    assert growth(Method(**keys), implicit, explicit) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "keys",
    [
        *({"integrator": name} for name in ONE_STEP),
        {"sweeps": 6, "explicit": "EE", "quadrature": "gauss"},
        {"sweeps": 3, "implicit": "MIN-SR-FLEX"},
        {"sweeps": 2, "coarse_nodes": 2},
        {"sweeper": "exponential", "residual": 1e-14},
        {"sweeps": 2, "implicit": [[0.3], [0.2, 0.4], [0.1, 0.3, 0.5]], "node_type": "equidistant"},
    ],
    ids=str,
)
def test_growth_is_that_of_a_run(keys):
    equation = {"implicit": "30*lap(u) + 10*dx(u)", "explicit": "-2*u + 7*dx(u)"}
    end = alone(case(equation, "cos(x)", {"time.end": 0.1}, (8,), method=keys))["u"][-1]
    [expected] = growth(Method(**keys), np.array([-3 + 1j]), np.array([-0.2 + 0.7j]))
    assert np.fft.rfft(end)[1] / 4 == pytest.approx(expected, abs=1e-13)


def test_a_sweeps_factor_with_an_own_matrix_on_equidistant_nodes():
    Q = np.array([[0.75, -0.25], [1, 0]])  # for the nodes 1/2 and 1
    own, euler = np.array([[0.4, 0], [0.7, 0.3]]), np.array([[0, 0], [0.5, 0]])
    method = Method(nodes=2, node_type="equidistant", implicit=own, explicit="EE")
    for z, w, found in zip(
        IMPLICIT, EXPLICIT, sweep_factor(method, IMPLICIT, EXPLICIT), strict=True
    ):
        low = z * own + w * euler
        matrix = np.linalg.solve(np.eye(2) - low, (z + w) * Q - low)
        assert found == pytest.approx(abs(np.linalg.eigvals(matrix)).max())


@pytest.mark.parametrize("keys", [{"implicit": "IE"}, {"implicit": "PIC", "coarsen": 1}], ids=str)
def test_a_sweeps_factor_is_the_rate_at_which_a_runs_residual_falls(keys):
    keys = {"nodes": 2, "residual": 1e-12, **keys}
    problem = pintcomm.Problem(explicit=[[-0.5]], implicit=[[-1.0]])
    if "coarsen" in keys:
        same = {"restrict": np.eye(1), "interpolate": np.eye(1)}
        problem = pintcomm.Problem([[-0.5]], [[-1.0]], coarse=problem, **same)
    time = pintcomm.Time(end=1, dt=1)
    result = pintcomm.solve(problem, np.ones(1), time, Method(**keys), comm=Alone())
    residuals = result.steps["residuals"][-1]
    residuals = residuals[np.isfinite(residuals)]
    rate = (residuals[-1] / residuals[0]) ** (1 / (len(residuals) - 1))
    assert sweep_factor(Method(**keys), -np.ones(1), -np.ones(1) / 2) == pytest.approx(rate, 0.1)


def test_parareal_and_mgrit_have_the_known_bounds(stability):
    z, w = -0.3 + 0.1j, 0.05j
    fine, coarse = ((1 + w) / (1 - z)) ** 4, (1 + 4 * w) / (1 - 4 * z)
    bound, at = abs(fine - coarse) / (1 - abs(coarse)), "-0.3+0.1j,0.05j"
    keys = ("method.integrator=euler", "pint.ratio=4")
    for kind, more, expected in [
        ("parareal", [], bound),
        ("parareal", ["parallel.batch=3"], bound * (1 - abs(coarse) ** 2)),
        ("parareal", ["parallel.time=2", "parallel.batch=4"], bound * (1 - abs(coarse) ** 7)),
        ("mgrit", ["pint.relaxation=F"], bound),
        ("mgrit", [], bound * abs(fine)),
    ]:
        found = value(stability, kind, at, *keys, f"pint.method={kind}", *more)
        assert found == pytest.approx(expected, rel=1e-12)


def test_parareal_with_euler_over_an_exact_fine_step_peaks_at_0_2984(stability):
    keys = ("method.integrator=etdrk4", "pint.coarse=euler", "pint.method=parareal", "pint.ratio=2")
    assert value(stability, "parareal", "-1.7933/2", *keys) == pytest.approx(0.29842561, abs=1e-7)


def cycle_matrix(factors, ratios, is_fcf, points):
    """The error's matrix for a V-cycle, from those of relaxation and of the coarse correction."""
    one, m = np.eye(points), ratios[0]
    step = factors[0] * np.eye(points, k=-1)
    is_coarse = np.arange(1, points + 1) % m == 0
    fine = np.linalg.solve(one - step * ~is_coarse[:, None], one * is_coarse)
    relaxed = fine @ step @ fine if is_fcf else fine
    inverse = np.linalg.inv(np.eye(points // m) - factors[1] * np.eye(points // m, k=-1))
    if ratios[1:]:
        inverse -= cycle_matrix(factors[1:], ratios[1:], is_fcf, points // m) @ inverse
    return fine @ (one - one[:, is_coarse] @ inverse @ (one - step)[is_coarse]) @ relaxed


@pytest.mark.parametrize("is_fcf", [False, True])
@pytest.mark.parametrize(("ratios", "slices"), [((2, 3), 14), ((2, 2, 2), 12), ((3, 2), 2)])
def test_the_bound_on_several_levels_is_the_norm_of_the_cycle(ratios, slices, is_fcf):
    factors = [1 / (1 - n * np.array([-0.02 + 0.1j])) for n in np.cumprod([1, *ratios])]
    matrix = cycle_matrix(factors, ratios, is_fcf, slices * math.prod(ratios))
    norm = np.linalg.norm(matrix[ratios[0] - 1 :: ratios[0]], np.inf)
    assert multigrid_factor(factors, ratios, is_fcf, slices) == pytest.approx(norm)


def test_a_picture_replaces_only_its_like(stability, tmp_path):
    few = ("heat", "--points", "9", "--plane", "explicit")
    picture = tmp_path / "heat-stability.png"
    picture.write_text("mine")
    assert "--overwrite" in stability(*few)[2]
    status, out, _ = stability(*few, "--overwrite")
    assert (status, picture.read_bytes()[:4]) == (0, b"\x89PNG")
    assert "convergence factor of a sweep" in out
    assert stability(*few, "--kind", "region")[0] == 0


def test_a_table_has_every_point_and_survives_a_pole(stability, tmp_path):
    arguments = ("--plane", "implicit", "--real", "-1,1", "--imag", "0,2", "--explicit", "0.5j")
    for _ in range(2):
        done = stability(
            *arguments, "--points", "3", "--out", "r.csv", keys=["method.integrator=euler"]
        )
        assert done[0] == 0
    with (tmp_path / "r.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 9
    for row in rows:
        z = complex(float(row["implicit_real"]), float(row["implicit_imag"]))
        assert float(row["value"]) == pytest.approx(
            abs(1 + 0.5j) / abs(1 - z) if z != 1 else np.inf
        )
    assert value(stability, "region", "0,1", "method.nodes=1") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "time.dt=1"], "time.dt has no meaning without a case"),
        (["--set", "method.implicit=LV"], "is not a preconditioner"),
        (["--set", "method.nodse=2"], "Did you mean 'nodes'"),
        (["--kind", "parareal"], "needs --set pint.method=parareal"),
        (["--kind", "sdc", "--set", "method.integrator=rk222"], "--kind sdc needs sweeps"),
        (["--plane", "imx"], "Did you mean 'imex'"),
        (["--real", "2,-2"], "a lower and a higher number"),
        (["--at", "1,2,3"], "--at takes"),
        (["--out", "a.txt"], "must end in one of"),
        (["--set", "pint.method=mgrit", "--set", "pint.ratio=[2,16,16]"], "64 at most"),
    ],
)
def test_bad_input(stability, arguments, message):
    status, _, err = stability(*arguments)
    assert status == 2
    assert message in err
