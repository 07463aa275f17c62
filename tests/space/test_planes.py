"""The CPU's tuned path gives NumPy's transforms and the library path's numbers."""

import contextlib
import os
import random
import sys
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.protocol import Alone
from pintcomm.space.grid import Grid
from pintcomm.space.paths import TransformPath
from pintcomm.space.space import Space
from sweepers.kernels.cpu import CpuBackend
from sweepers.kernels.functions import taxicab
from sweepers.kernels.ops import Call, Map, Transform
from sweepers.kernels.tracing import BATCH, Total
from tests.equations.harness import BOUNDS, random_field
from tests.equations.oracle import assert_close
from tests.support.ranks import on_ranks


@contextlib.contextmanager
def cut_finely(choose):
    """Make a small grid go in many bands, pieces and threads, by either library."""
    sizes = {
        name: choose([1, 700, 5000]) for name in ("_BAND_BYTES", "_CALL_BYTES", "_COLUMN_BYTES")
    }
    with (
        mock.patch.multiple("pintcomm.space.planes", **sizes, _LEAST_STRIP_BYTES=0),
        mock.patch("sweepers.kernels.threads.BYTES_PER_THREAD", 64),
        mock.patch.dict(sys.modules, choose([{}, {"ducc0": None}])),
    ):
        yield


def random_space(choose, comm):
    dimensions = choose([1, 2, 3] if comm.size == 1 else [2, 3])
    shape = [choose(range(2 * comm.size - 1, 14)) for _ in range(dimensions)]
    grid = Grid.of(shape, BOUNDS[:dimensions]).dealiased(choose([1, 1, 2 / 3, 0.4, 0.999]))
    kind = (choose([False, True]), np.dtype(choose(["f8", "f8", "f4"])))
    return Space(grid, *kind, CpuBackend(choose([1, 1, 2, 5])), comm, path=TransformPath("planes"))


class Sample:
    """Two fields to the points, three back, and those to the points again, for a batch."""

    def __init__(self, space, batch, is_grid_read_later):
        self.space, self.axes = space, tuple(range(-len(space.axes), 0))
        shape, series = space.grid.shape, [space.grid.parity] * 3
        self.fields = self.truncated(random_field((batch, 2, *shape), 1, space.is_complex))
        self.V, self.clock = random_field(shape, 2), 1.0 + np.arange(batch).reshape(-1, 1, 1)
        self.state = self.coefficients(self.fields)
        self.rates = np.zeros((batch, 3, space.modes), space.spectral_dtype)
        self.seen = np.zeros((batch, 2, space.points), space.physical_dtype)
        self.end = np.zeros((1, 3, space.points), space.physical_dtype)
        values, terms = (space.scratch_stack(n, batch, 2 + n, spectral=False) for n in (0, 1))
        work, spare = (
            space.scratch_stack(n, *s, spectral=True) for n, s in enumerate([(batch, 2), (1, 3)])
        )

        def products(out, u, V, clock):
            out[BATCH, 0], out[BATCH, 1] = u[BATCH, 0] * u[BATCH, 1], u[BATCH, 0] * V[0, 0]
            out[BATCH, 2] = u[BATCH, 1] * clock[BATCH, 0]

        def scale(u):
            for row in range(3):
                u[BATCH, row] = u[BATCH, row] * space.forward_scale

        def sizes(u):
            return [Total("max", taxicab(u[BATCH, 0])), Total("sum", taxicab(u[BATCH, 1]))]

        V = space.as_operand(self.V[space.region], spectral=False)
        self.gauge = Map(sizes, values, batch=batch)
        self.ops = [
            Transform(space, self.state, values, series[:2], work),
            Map(products, terms, values, V, self.clock.astype(space.real_dtype), batch=batch),
            self.gauge,
            Map(scale, terms, batch=batch),
            Transform(space, terms, self.rates, series),
            *[Call(np.copyto, (self.seen, values))] * is_grid_read_later,
            Transform(space, self.rates[-1:], self.end, series, spare),
        ]
        self.is_grid_read_later = is_grid_read_later

    def truncated(self, fields):
        modes = np.fft.fftn(fields, axes=self.axes)
        for axis, numbers in zip(self.axes, self.space.storage.stored_numbers, strict=True):
            every = abs(np.fft.fftfreq(fields.shape[axis], 1 / fields.shape[axis])).round()
            np.moveaxis(modes, axis, 0)[every > abs(numbers).max()] = 0
        fields = np.fft.ifftn(modes, axes=self.axes)
        return fields if self.space.is_complex else fields.real

    def coefficients(self, fields):
        modes = np.fft.fftn(fields, axes=self.axes, norm="forward")
        own = modes[..., *np.ix_(*self.space.mode_numbers)].reshape(*fields.shape[:2], -1)
        return own.astype(self.space.spectral_dtype, "C")

    def at_own_points(self, fields):
        return fields[..., *self.space.region].reshape(*fields.shape[:2], -1)

    def check(self):
        (a, b), clock = self.fields.swapaxes(0, 1), self.clock.reshape(-1, *[1] * len(self.axes))
        terms, own = np.stack([a * b, a * self.V, b * clock], 1), self.at_own_points(self.fields)
        sizes = abs(own.real) + abs(own.imag)
        tolerance = 200 * np.finfo(self.space.real_dtype).eps
        pairs = [
            (self.state, self.coefficients(self.fields)),
            (self.rates, self.coefficients(terms)),
            (self.end, self.at_own_points(self.truncated(terms[-1:]))),
            (self.gauge.totals(), np.array([sizes[:, 0].max(), sizes[:, 1].sum()])),
            (self.seen, own * self.is_grid_read_later),
        ]
        for got, expected in pairs:
            assert abs(got - expected).max() <= tolerance * max(1, abs(expected).max())


def check_at_random(seed, comm):
    choose = random.Random(seed).choice
    with cut_finely(choose):
        space = random_space(choose, comm)
        batch, is_read = choose([1, 2]), choose([False, True])
        common = (space.grid, space.is_complex, space.real_dtype, space.backend, comm)
        for own in (Space(*common, path=TransformPath("library")), space):
            sample = Sample(own, batch, is_read)
            work = own.backend.compile(sample.ops)
            for _ in range(2):  # What one run leaves behind must not reach the next.
                work()
                sample.check()
    grids = {name[0] for name, _ in space.pool._memory if not name[1]}
    assert grids == ({0} if is_read else set())


@pytest.mark.parametrize("seed", range(60))
def test_both_paths_give_numpys_numbers_and_the_grid_is_stored_only_if_it_is_read(seed):
    check_at_random(seed, Alone())


@on_ranks(2, 3)
def test_and_so_they_do_across_space(comm):
    for seed in range(12):
        check_at_random(100 * comm.size + seed, comm)


@pytest.mark.compiled
def test_compiled_kernels_run_on_bands_and_threads():
    grid = Grid.of((9, 6, 10), BOUNDS).dealiased(2 / 3)
    with cut_finely(lambda options: options[0]):
        space = Space(
            grid, False, np.dtype(float), CpuBackend(2), Alone(), path=TransformPath("planes")
        )
        sample = Sample(space, 2, False)
        space.backend.compile(sample.ops)()
    sample.check()


def test_a_map_that_touches_half_done_lines_stays_outside():
    space = Space(
        Grid.of((4, 6), BOUNDS[:2]),
        True,
        np.dtype(float),
        CpuBackend(),
        Alone(),
        path=TransformPath("planes"),
    )
    u = random_field((1, 1, 24), is_complex=True)
    modes, values = space.to_spectral(u.reshape(4, 6))[None, None], np.zeros_like(u)

    def doubled(out, values):
        out[0, 0] = 2 * values[0, 0]

    ops = [Transform(space, modes, values, [(0, 0)], modes), Map(doubled, modes, values)]
    ops += [Map(doubled, values, modes), Transform(space, values, modes, [(0, 0)])]
    space.backend.compile(ops)()
    assert_close(modes.reshape(4, 6), np.fft.fft2(4 * u.reshape(4, 6)))


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_map_writes_the_copy_that_a_2d_transform_destroys(is_complex):
    kind, path = (is_complex, np.dtype(float)), TransformPath("planes")
    space = Space(Grid.of((4, 6), BOUNDS[:2]), *kind, CpuBackend(), Alone(), path=path)
    u = random_field((4, 6), is_complex=is_complex)
    given = space.to_spectral(u)[None, None]
    modes, work, values = 0 * given, 0 * given, np.zeros((1, 1, 24), u.dtype)

    def doubled(out, given):
        out[0, 0] = 2 * given[0, 0]

    ops = [Map(doubled, modes, given), Transform(space, modes, values, [(0, 0)], work)]
    assert len(space.fuse(ops)[0].writes) == 2
    space.backend.compile(ops)()
    assert_close(values.reshape(4, 6), 2 * u)
    assert_close(modes, 2 * given)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("navier-stokes", {"domain.shape": [36, 45], "method.coarsen": [2]}),
        ("allen-cahn", {"domain.shape": [18, 20], "method.explicit": "PIC"}),
        ("gray-scott-3d", {"domain.shape": [6, 8, 5]}),
        ("nls-breather", {"domain.shape": [33]}),
    ],
)
def test_a_run_ends_alike_on_both_paths(name, changes):
    case = pintcomm.Case.load(name)
    case, results = case.replace({**changes, "time.end": 3 * case.time.dt}), []
    for wish in ("library", "tuned"):
        with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS=wish):
            results.append(pintcomm.run(case, "cpu"))
    library, tuned = results
    pairs = [(tuned[name], library[name]) for name in library.fields]
    pairs += [(tuned.diagnostics[name], values) for name, values in library.diagnostics.items()]
    for got, expected in pairs:
        np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(
    ("shape", "boundary", "wish", "name", "words"),
    [
        ((512, 512), "periodic", "", "planes", None),
        ((16, 16), "periodic", "auto", "library", "as fast"),
        ((1 << 20,), "periodic", "auto", "library", "as fast"),
        ((16, 16), "periodic", " Tuned", "planes", None),
        ((512, 512), "neumann", "tuned", "library", "walls"),
    ],
)
def test_the_path_and_its_reason(shape, boundary, wish, name, words):
    grid = Grid.of(shape, BOUNDS[: len(shape)], boundary)
    with mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS=wish):
        path = Space(grid, False, np.dtype(float), CpuBackend(), Alone()).path
    assert path.name == name
    assert words in path.reason if words else path.reason is None
