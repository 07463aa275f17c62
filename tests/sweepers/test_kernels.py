import numpy as np
import pytest

from sweepers.kernels.cache import load_kernel
from sweepers.kernels.cpu import CpuBackend
from sweepers.kernels.functions import taxicab
from sweepers.kernels.tracing import BATCH, Total
from sweepers.modes.mode import Blocks, ModeMatrix
from tests.support.launch import run_python
from tests.support.ranks import on_ranks


def formula(out, z, scale):
    value = (z[BATCH, 0] * z[BATCH, 1] - 2j) / (3 + z[BATCH, 1]) * scale[BATCH, 0]
    out[BATCH, 0] = value
    return [Total("sum", taxicab(value)), Total("max", taxicab(value))]


def check_formula(backend, dtype, points):
    random, xp = np.random.default_rng(points), backend.xp
    z = (random.uniform(-1, 1, (3, 2, points, 2)) @ [1, 1j]).astype(dtype)
    scale = random.normal(size=(3, 1, 1)).astype(z.real.dtype)
    out = xp.zeros((3, 1, points), dtype)
    kernel = backend.kernel(formula, out, xp.asarray(z), xp.asarray(scale), batch=3)
    for _ in range(2):  # the second call must not add to the first's totals
        kernel()
    expected = (z[:, :1] * z[:, 1:] - 2j) / (3 + z[:, 1:]) * scale
    sizes, tolerance = abs(expected.real) + abs(expected.imag), 50 * float(np.finfo(dtype).eps)
    np.testing.assert_allclose(backend.to_host(out), expected, rtol=tolerance)
    total, largest = kernel.totals()
    assert largest == pytest.approx(sizes.max(), rel=tolerance)
    summation = sizes.size * np.finfo(float).eps  # the bound for adding in any order
    assert total == pytest.approx(sizes.sum(dtype=float), rel=tolerance + summation)


compiled_and_interpreted = pytest.mark.parametrize(
    "way", [pytest.param("compiled", marks=pytest.mark.compiled), "interpreted"]
)


@compiled_and_interpreted
@pytest.mark.parametrize(
    ("dtype", "threads"), [("complex128", 1), ("complex128", 3), ("complex64", 2)]
)
def test_a_formula_on_the_cpu(dtype, threads, way, monkeypatch):
    monkeypatch.setattr("sweepers.kernels.threads.BYTES_PER_THREAD", 1 << 16)
    check_formula(CpuBackend(threads), dtype, 200_003)


@compiled_and_interpreted
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_totals_carry_a_value_that_is_not_finite_from_any_point(bad, way):
    z, scale = np.ones((1, 2, 67), complex), np.ones((1, 1, 1))
    kernel = CpuBackend().kernel(formula, np.zeros((1, 1, 67), complex), z, scale)
    for point in range(67):
        z.fill(1)
        z[0, 0, point] = bad
        kernel()
        assert not np.isfinite(kernel.totals()).any()


@on_ranks(1, gpu=True)
def test_a_formula_on_the_gpu(world):
    from sweepers.kernels.gpu import GpuBackend

    for dtype in ("complex128", "complex64"):
        for points in (1, 33, 300_007):
            check_formula(GpuBackend(), dtype, points)


def test_the_solve_at_each_mode_matches_numpy():
    places = [(0, 0), (0, 2), (1, 1), (2, 0), (2, 3), (3, 0), (3, 3)]
    random = np.random.default_rng(0)
    entries, rhs = random.normal(size=(1, len(places), 50)), random.normal(size=(1, 4, 50))
    out = np.zeros_like(rhs)

    def solve(out, entries, rhs):
        matrix = ModeMatrix({place: entries[0, i] for i, place in enumerate(places)})
        Blocks(out, 4)[0] = matrix.solve_shifted(rhs[0, 0].trace.lift(0.3), Blocks(rhs, 4)[0])

    CpuBackend().kernel(solve, out, entries, rhs)()
    matrices = np.zeros((50, 4, 4))
    matrices[(slice(None), *zip(*places, strict=True))] = entries[0].T
    expected = np.linalg.solve(np.eye(4) - 0.3 * matrices, rhs[0].T[..., None])
    np.testing.assert_allclose(out[0].T, expected[..., 0], rtol=1e-11)


def mix_rows(out, z):
    for row in range(8):
        out[0, row] = z[0, 7 - row] * z[0, (row + 3) % 8]
    return [Total("sum", taxicab(z[0, 0])), Total("max", taxicab(z[0, 1]))]


@pytest.mark.compiled
@pytest.mark.parametrize("result_for", [np.zeros_like, np.asarray, np.ndarray.view])
def test_a_kernel_over_many_rows_is_vectorised_and_reads_before_it_writes(monkeypatch, result_for):
    compiled = []

    def load_uncached(source):  # Numba cannot show the code of what it has cached
        compiled.append(load_kernel(source.replace("cache=True", "cache=False")))
        return compiled[0]

    monkeypatch.setattr("sweepers.kernels.cpu.load_kernel", load_uncached)
    z = np.random.default_rng(0).normal(size=(1, 8, 101, 2)) @ [1, 1j]
    expected, out = z[:, ::-1] * np.roll(z, -3, axis=1), result_for(z)
    CpuBackend().kernel(mix_rows, out, z)()
    np.testing.assert_allclose(out, expected, rtol=1e-14)
    [code] = compiled[0].inspect_llvm().values()
    assert "vector.body" in code
    assert "vector.memcheck" not in code  # a test for overlap, which would choose the scalar loop


@pytest.mark.compiled
def test_rows_that_meet_in_only_one_member_of_a_batch_keep_their_own_addresses():
    def formula(out, values, first):
        out[BATCH, 0] = values[BATCH, 0] - 2 * first[0, 0]

    values, out = np.random.default_rng(0).normal(size=(2, 3, 1, 40))
    CpuBackend().kernel(formula, out, values, values[:1], batch=3)()
    np.testing.assert_array_equal(out, values - 2 * values[:1])


SOURCE = "import numba\n@numba.njit('int64()', cache=True)\ndef kernel():\n    return 7\n"
USE = f"from sweepers.kernels.cache import load_kernel; assert load_kernel({SOURCE!r})() == 7"


def test_the_cache_survives_ranks_that_start_together_and_then_damage(tmp_path):
    env = {"PINTCOMM_CACHE_DIR": str(tmp_path)}
    assert run_python("-c", USE, ranks=3, env=env).returncode == 0
    [compiled] = tmp_path.rglob("*.nbc")
    compiled.write_bytes(b"damaged")
    assert run_python("-c", USE, env=env).returncode == 0


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PINTCOMM_CACHE_DIR", str(tmp_path / "file" / "folder"))
    assert load_kernel(SOURCE)() == 7


@on_ranks(1, gpu=True)
def test_a_reciprocal_on_the_gpu_is_right_to_the_last_place(world):
    import cupy

    from sweepers.kernels.gpu import GpuBackend

    def invert(out, x):
        out[0, 0] = 1 / x[0, 0]

    random = np.random.default_rng(0)
    ordinary = random.normal(size=10**5) * 10 ** random.uniform(-300, 300, 10**5)
    x = np.concatenate([ordinary, [0.0, -0.0, np.inf, -np.inf, np.nan, 1, 2, 3]])
    out = cupy.zeros((1, 1, len(x)))
    GpuBackend().kernel(invert, out, cupy.asarray(x[None, None]))()
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(out.get()[0, 0], 1 / x, rtol=np.finfo(float).eps, atol=0)
