"""A stand-in for the solver: the same events from a closed form, with nothing to compile.

Each step multiplies the state by exp(rate * dt), so a resumed run is right only if its
checkpoint was.
"""

import contextlib
import math
from importlib import import_module
from unittest import mock

import numpy as np

import pintcomm
from pintcomm.controller.members import Members
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.records import Activity, Pause, Position, Snapshot, Step, Summary

RATES = {"u": -1.0, "w": -0.5 + 2j}


def scripted_case(shape=(7, 5), **changes):
    case = pintcomm.Case(
        name="scripted",
        equations={"u": "-u", "w": "(2j - 0.5)*w"},
        initial={"u": "1", "w": "1"},
        parameters={"diverges_at": 0, "refused": 0},
        diagnostics={"decay": "max(u)", "turn": "mean(w)", "twice": "2*u", "power": "spectrum(u)"},
        domain=pintcomm.Domain(shape=shape, bounds=[(0, 2 * math.pi)] * len(shape)),
        time=pintcomm.Time(end=1, dt=0.0625),
        output=pintcomm.Output(every=0.25),
    )
    return case.replace({key.replace("__", "."): value for key, value in changes.items()})


def axes_of(shape):
    return {name: np.arange(n) * 2 * np.pi / n for name, n in zip("xyz", shape, strict=False)}


def exact(name, t, shape, rows=slice(None)):
    x, *others = axes_of(shape).values()
    grids = np.meshgrid(x[rows], *others, indexing="ij", sparse=True)
    start = math.prod(np.cos((i + 1) * grid) + 0.3 * i for i, grid in enumerate(grids))
    return start * np.exp(RATES[name] * t)


class Scripted:
    def __init__(self, case, device, world, announce=None):
        if case.parameters["refused"]:
            raise InputError("set-up was refused")
        self.case, self.time, self.world, self.discrete = case, case.time, world, self
        shape, space, rank = case.domain.shape, case.parallel.space, world.Get_rank()
        self.coordinates, self.wavenumbers = axes_of(shape), np.arange(6.0)
        self.rows = slice(*(shape[0] * (rank % space + i) // space for i in (0, 1)))
        self.region = (self.rows, *(slice(0, n) for n in shape[1:]))
        self.dtypes = {"u": float, "w": complex}
        self.controller = mock.Mock()
        start = {name: exact(name, 0, shape, self.rows) for name in RATES}
        self.controller.reader.snapshot = lambda t, state: self._snapshot(start)
        self.writes = rank < space
        self.members = Members()
        self.split = {"u": ("", "-u"), "w": ("(2j - 0.5)*w", "")}
        self.walls, self.misfit = {}, None
        self.warnings = ["a long step"] * (case.time.dt > 0.2)
        self.t, self.made = case.time.start, 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return None

    def events(self, resume=None, with_fields=False):
        time, every = self.case.time, self.case.output.every or math.inf
        if resume:
            self.t, index, state = resume[0].t, resume[0].steps, dict(resume[1])
        else:
            index = 0
            state = {name: exact(name, 0, self.case.domain.shape, self.rows) for name in RATES}
            yield Step(0, self.t, 0.0, 0, diagnostics=self._numbers())
            yield self._snapshot(state)
        yield Pause(Position(self.t, index, time.dt), lambda: state)
        while self.t < time.end:
            dt, index = min(time.dt, time.end - self.t), index + 1
            if index == self.case.parameters["diverges_at"] and dt > 0.05:
                raise ConvergenceError(f"step {index} diverged")
            self.t, self.made = self.t + dt, self.made + 1
            state.update({name: state[name] * np.exp(RATES[name] * dt) for name in RATES})
            residuals = tuple((10.0 ** -(np.arange(sweeps_of(index)) + self.t)).tolist())
            wall = self.made * 1e-3
            activity = (Activity(0, wall, wall + 9e-4, ((wall + 2e-4, wall + 5e-4),)),)
            fields = state if with_fields else {}
            yield Step(
                index, self.t, dt, len(residuals), residuals, self._numbers(), activity, fields
            )
            if self.t % every == 0 or self.t == time.end:
                yield self._snapshot(state)
            yield Pause(Position(self.t, index, time.dt), lambda: state)

    def warnings_at_end(self):
        return ["a late doubt"] * (self.case.time.dt > 0.2)

    def summary(self):
        ranks = len(self.world.allgather(None))
        layout = {"time": ranks, "nodes": 1, "space": 1, "threads": 1}
        sent = {"mpi": 2000 * (ranks - 1)}
        return Summary(
            self.t, self.made, 9, 1, 2e-9, 0.5, "cpu", ranks, layout, sent, "mpi", "host"
        )

    def _numbers(self):
        return {"decay": math.exp(-self.t), "turn": complex(np.exp(RATES["w"] * self.t))}

    def _snapshot(self, state):
        power = np.exp(-self.wavenumbers * (1 + self.t))
        return Snapshot(self.t, dict(state), {"twice": 2 * state["u"]}, {"power": power})


def sweeps_of(index):
    return 2 + index % 3 + 2 * (index > 10)


@contextlib.contextmanager
def scripted(pictures=False):
    """Within this, `pintcomm.run` follows the script. Pictures take most of its time."""
    module = import_module("pintcomm.simulation.run")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(module, "Assembly", Scripted))
        if not pictures:
            stack.enter_context(mock.patch.object(module.Job, "_draw"))
        yield


def run(case, *arguments, **options):
    with scripted():
        return pintcomm.run(case, *arguments, **options)


def assert_snapshots(result, rows=slice(None)):
    shape = result.case.domain.shape
    for name in RATES:
        truth = [exact(name, t, shape, rows) for t in result.t]
        np.testing.assert_allclose(result[name], np.reshape(truth, result[name].shape), atol=1e-13)
    np.testing.assert_array_equal(result.diagnostics["twice"], 2 * result["u"])
    power = np.exp(-np.outer(1 + result.t, np.arange(6)))
    np.testing.assert_allclose(result.diagnostics["power"], power)


def assert_complete(result, end=1.0, rows=slice(None)):
    """Everything that an unbroken run of `scripted_case` gives."""
    times = np.arange(round(16 * end) + 1) / 16
    sweeps = [sweeps_of(index) for index in range(1, len(times))]
    assert result.status == "finished"
    assert result.t.tolist() == times[::4].tolist()
    assert_snapshots(result, rows)
    assert result.steps["t"].tolist() == times[1:].tolist()
    assert result.steps["dt"].tolist() == [1 / 16] * len(sweeps)
    assert result.steps["sweeps"].tolist() == sweeps
    assert np.isfinite(result.steps["residuals"]).sum(axis=1).tolist() == sweeps
    np.testing.assert_allclose(result.steps["residuals"][:, 1], 10 ** -(1 + times[1:]))
    assert result.diagnostics["t"].tolist() == times.tolist()
    np.testing.assert_allclose(result.diagnostics["decay"], np.exp(-times))
    np.testing.assert_allclose(result.diagnostics["turn"], np.exp(RATES["w"] * times))


class Killed(BaseException):
    """Passes every handler in the product, and so leaves the files as a kill would."""


def kill_at(index):
    def callback(step):
        if step.index == index:
            raise Killed

    return callback


def killed_run(case, path, index, **options):
    with contextlib.suppress(Killed):
        run(case, out=path, callback=kill_at(index), **options)
        raise AssertionError("the run ended before it was killed")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
