"""The GPU's fused transforms against NumPy's, and their source under NVIDIA's compiler."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from pintcomm.comm.protocol import Alone
from pintcomm.space.lines.blocks import LARGEST_RADIX, block_for, stages
from pintcomm.space.lines.compiling import include_options
from pintcomm.space.lines.geometry import Geometry
from pintcomm.space.lines.planning import Leg, LinePass, PassPlanner
from pintcomm.space.lines.source import MOST_POINTERS, module_source
from pintcomm.space.lines.transformer import LineTransformer, obstacle
from sweepers.kernels.arrays import Repeated, Scratch, ScratchPool, rows_of
from sweepers.kernels.functions import taxicab
from sweepers.kernels.ops import Call, Map, Transform
from sweepers.kernels.tracing import BATCH, Total
from sweepers.reuse import copying
from tests.support.ranks import call_on_ranks, on_ranks
from tests.support.transforms import ByNumpy, ByPolynomials

pytestmark = pytest.mark.skipif(include_options() is None, reason="needs nvidia-mathdx")


def geometry_of(shape, is_complex=False, fraction=1, precision="f8", members=1, chebyshev=False):
    numbers = [np.fft.fftfreq(n, 1 / n).round().astype(int) for n in shape]
    numbers[-1] = numbers[-1] if is_complex else np.arange(shape[-1] // 2 + 1)
    if fraction < 1:
        numbers = [k[abs(k) < fraction * n / 2] for k, n in zip(numbers, shape, strict=True)]
    if chebyshev:
        numbers[0] = np.arange(round(fraction * shape[0]))
    modes = [np.arange(len(k)) for k in numbers[1:2]]
    rows = [slice(0, shape[0])]
    precision = np.dtype(precision)
    return Geometry(shape, numbers, is_complex, precision, rows, modes, 0, members, chebyshev)


class Sample:
    """Two evaluations in a row, for a batch of two, and then totals over the grid."""

    def __init__(self, geometry):
        import cupy

        from sweepers.kernels.gpu import GpuBackend

        self.backend, self.pool = GpuBackend(), ScratchPool(cupy)
        self.transformer = lines = LineTransformer(geometry, self.backend, Alone())
        random = np.random.default_rng(0)
        self.truth = (ByPolynomials if geometry.is_chebyshev else ByNumpy)(geometry)
        self.points = points = geometry.members * math.prod(geometry.shape)
        start = random.normal(size=(2, 2, points, 2)) @ [1, 1j * geometry.is_complex]
        self.start = self.truth.forward(start if geometry.is_complex else start.real) / points
        self.k, self.V = abs(geometry.numbers[0]) + 1.0, random.normal(size=points)
        modes, real = self.start.shape[2], geometry.precision
        on_grid = geometry.dtype if geometry.is_complex else real
        u, V = cupy.asarray(self.start.astype(geometry.dtype)), cupy.asarray(self.V.astype(real))
        k = Repeated(cupy.asarray(self.k.astype(real))[None, None], 1, modes)
        self.out, self.grid = (
            cupy.zeros((2, 1, modes), u.dtype),
            cupy.zeros((2, 1, points), on_grid),
        )
        s0, s1 = (Scratch(self.pool, n, (2, 3 - n, modes), u.dtype) for n in range(2))
        p0, p1 = (Scratch(self.pool, n + 2, (2, 3 - n, points), on_grid) for n in range(2))
        last = Scratch(self.pool, "last", (1, 1, points), on_grid)

        def before(out, u, k):
            out[BATCH, 0], out[BATCH, 1] = u[BATCH, 0], u[BATCH, 1]
            out[BATCH, 2] = u[BATCH, 0] * k[0, 0]

        def products(out, u, V):
            out[BATCH, 0], out[BATCH, 1] = u[BATCH, 0] * u[BATCH, 1], u[BATCH, 2] * V[0, 0]

        def after(out, u):
            out[BATCH, 0] = (u[BATCH, 0] + 2 * u[BATCH, 1]) * (1 / points)

        def sizes(u):
            return [Total("max", taxicab(u[0, 0])), Total("sum", taxicab(u[0, 0]))]

        self.gauge = Map(sizes, last)
        self.ops = [
            Map(before, s0, u, k, batch=2),
            Transform(lines, s0, p0, [], work=s0),
            Map(products, p1, p0, V[None, None], batch=2),
            Transform(lines, p1, s1, []),
            Map(after, self.out, s1, batch=2),
            Transform(
                lines, self.out, self.grid, [], Scratch(self.pool, 4, self.out.shape, u.dtype)
            ),
            Transform(lines, u[:1, :1], last, [], Scratch(self.pool, 4, (1, 1, modes), u.dtype)),
            self.gauge,
        ]

    def errors(self):
        truth, u = self.truth, self.truth.inverse(self.start)
        weighted = truth.inverse(self.start[:, :1] * np.resize(self.k, self.start.shape[2]))
        out = truth.forward(u[:, :1] * u[:, 1:] + 2 * weighted * self.V) / self.points
        sizes = abs(u[0, 0].real) + abs(u[0, 0].imag)
        pairs = [(self.out.get(), out), (self.grid.get(), truth.inverse(out))]
        pairs.append((self.gauge.totals() / [sizes.max(), sizes.sum()], np.ones(2)))
        return [abs(got - expected).max() / abs(expected).max() for got, expected in pairs]


def check_against_numpy(grid):
    geometry = geometry_of(*grid)
    sample = Sample(geometry)
    work = sample.backend.compile(sample.ops)
    for _ in range(2):  # the second time as a graph
        work()
        assert max(sample.errors()) < 20 * np.finfo(geometry.precision).eps
    stored = {name for name, _ in sample.pool._memory}
    assert stored == ({0, 1} if len(geometry.shape) == 1 else set())  # never the grid


@on_ranks(1, gpu=True, limit=200)
@pytest.mark.parametrize(
    "grid",
    [
        ((96,), False, 2 / 3, "f8", 2),
        ((12, 20, 36), False, 2 / 3),
        ((45, 30), True, 1, "f4", 2),
        ((45, 10), True, 1, "f4", 1, True),
    ],
    ids=str,
)
def test_maps_inside_the_transforms_give_numpys_numbers(world, grid):
    check_against_numpy(grid)


def _source_of_sample(world):
    sample = Sample(geometry_of((6, 20, 36), False, 2 / 3, chebyshev=True))
    calls = [op for op in sample.transformer.fuse(sample.ops) if isinstance(op, Call)]
    return module_source(
        np.dtype(float),
        {call.function.source.name: call.function.source for call in calls}.values(),
    )


def test_nvrtc_compiles_the_kernels_and_no_butterfly_overwrites_its_input():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    from cuda.pathfinder import find_nvidia_header_directory

    [source] = call_on_ranks(1, _source_of_sample, gpu=True)
    headers = Path(find_nvidia_header_directory("cudart"))
    options = [*include_options(), "-arch=compute_90", f"-I{headers}", f"-I{headers / 'cccl'}"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"lines.cu", 0, [], [])
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log, ptx = (
        b" " * size(program)[1] for size in (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetPTXSize)
    )
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not int(status), log.decode()
    nvrtc.nvrtcGetPTX(program, ptx)
    assembly = re.findall(r"begin inline asm(.*?)end inline asm", ptx.decode(), re.S)
    butterflies = [text for text in assembly if "add" in text]
    assert len(butterflies) > 10
    for text in butterflies:
        inputs, results = set(), set()
        for result, operands in re.findall(
            r"(?:add|sub|mul|fma|neg|mov)\S*\s+(%?\w+),(.*?);", text
        ):
            inputs |= set(re.findall(r"%\w+", operands)) - results
            results.add(result)
        assert not inputs & results


def _planned_on_one_axis(make_ops):
    """The plan of operations on a complex line, which has as many modes as points."""
    geometry = geometry_of((16,), is_complex=True)
    planner = PassPlanner(geometry, ScratchPool(np), partial(block_for, geometry, shared_limit=1e5))
    state, rates = np.zeros((2, 1, 1, 16), complex)
    modes, values = (Scratch(ScratchPool(np), n, state.shape, state.dtype) for n in range(2))
    plan = planner.plan(make_ops(state, rates, modes, values), lambda _: True)
    return [item for item in plan if not isinstance(item, Leg)], set(rows_of(modes))


def test_on_one_axis_merged_maps_store_the_modes_that_a_transform_reads():
    [stores, _], modes = _planned_on_one_axis(
        lambda state, rates, modes, values: [
            copying(rates, state),
            copying(state, modes),
            Transform(None, modes, values, [], modes),
            copying(values, rates),
        ]
    )
    assert modes < stores.writes


def test_on_one_axis_a_map_reads_the_modes_before_a_transform_replaces_them():
    plan, _ = _planned_on_one_axis(
        lambda state, rates, modes, values: [
            copying(rates, state),
            copying(np.zeros_like(state), values),
            Transform(None, values, rates, []),
        ]
    )
    assert list(map(type, plan)) == [Map, LinePass]


def test_merged_maps_have_no_more_arrays_than_a_kernel_takes():
    a, b, c = np.zeros((3, 3, 40, 16), complex)
    plan, _ = _planned_on_one_axis(lambda *_: [copying(a, b), copying(b, c)])
    assert max(len(op.stacks) for op in plan) <= MOST_POINTERS


def test_every_length_with_small_factors_has_stages_that_a_thread_can_hold():
    for length in range(2, 1600):
        rest = length
        for prime in (2, 3, 5, 7, 11, 13):
            while rest % prime == 0:
                rest //= prime
        if rest > 1:
            assert stages(length) is None
            continue
        radices, team = stages(length)
        assert math.prod(radices) == length
        assert all(math.ceil(length / radix / team) * radix <= LARGEST_RADIX for radix in radices)


@on_ranks(1, gpu=True)
def test_a_grid_that_cannot_be_served_is_named(world):
    from sweepers.kernels.gpu import GpuBackend

    for shape, words in [((8, 9), "odd length"), ((34, 8), "prime factor"), ((2**15,), "shared")]:
        assert words in obstacle(geometry_of(shape), GpuBackend())
    assert obstacle(geometry_of((1024, 768, 1536)), GpuBackend()) is None
