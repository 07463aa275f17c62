"""Stepping slices of time side by side, and each of them alone."""

import numpy as np

from pintcomm.comm.protocol import Alone
from pintcomm.controller.ranks import Layout
from pintcomm.records import Snapshot
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.recipes.sdc import make_schemes
from sweepers.spectral.exponential import ExponentialSweeper
from sweepers.spectral.imex import ImexSweeper
from sweepers.steppers import make_stepper
from sweepers.steppers.tableaux import tableau
from sweepers.walled.problem import WalledProblem
from sweepers.walled.runge_kutta import WalledRungeKutta
from sweepers.walled.sweeper import WalledSweeper

TIMES = np.array([0.1, 0.45, 0.3])
SIZES = (1.0, 0.6, 1e-3)
DT = 0.02


def _stepped(assembly, problem, start, t):
    """The states that a few steps give, and their numbers with one for each slice."""
    method, team = assembly.method, assembly.controller.integrator.team
    is_walled, name = isinstance(problem, WalledProblem), method.integrator
    if name != "sdc":
        stepper = (
            WalledRungeKutta(problem, team, tableau(name), method.kind.order)
            if is_walled
            else make_stepper(name, problem, team)
        )
        stepper.state[...] = start
        for step in range(2):
            stepper.advance(t + step * DT, DT)
            stepper.tidy()
        stepper.attempt(t + 2 * DT, DT / 2)
        error = stepper.error(1e-6) if name == "ark324" else 0
        stepper.release()
        return [stepper.end_value().copy()], [0] * np.size(t), error
    [scheme, *_] = make_schemes(method, Layout(1, 1, 1))
    fused = ExponentialSweeper if method.kind.is_exponential else ImexSweeper
    sweeper = (WalledSweeper if is_walled else fused)(problem, scheme, team)
    sweeper.values[0] = start
    sweeper.advance(t, DT, 2)
    sweeper.tidy()
    sweeper.begin(t + DT, DT)
    sweeper.sweep()
    residuals = [residual.relative for residual in sweeper.residuals()]
    states = [sweeper.end_value().copy(), sweeper.value_at(0.4).copy(), sweeper.defect()[-1].copy()]
    error = sweeper.error(1e-6)
    sweeper.release()
    return states, residuals, error


def check_slices(case, device="cpu", world=None, path=None):
    """Slices with different times and sizes must step together as each does alone."""
    with Assembly(case, device, world or Alone()) as assembly:
        assembly.fill()
        discrete, start = assembly.discrete, assembly.controller.state
        batch, problem = discrete.batched(len(TIMES)), discrete.problems[0]
        xp, fields = problem.backend.xp, len(start)
        assert path in (None, batch.problems[0].space.path.name)
        starts = [size * start for size in SIZES]
        together = xp.stack(starts, axis=1).reshape(fields, -1)
        states, residuals, error = _stepped(assembly, batch.problems[0], together, TIMES)
        alone = [_stepped(assembly, problem, *x) for x in zip(starts, TIMES.tolist(), strict=True)]
        for number, (own, [residual], _) in enumerate(alone):
            size = max(float(abs(own[0]).max()), 1e-6)
            for state, expected in zip(states, own, strict=True):
                difference = state.reshape(fields, len(TIMES), -1)[:, number] - expected
                assert float(abs(difference).max()) <= 2000 * np.finfo(start.dtype).eps * size
            assert abs(residuals[number] - residual) <= 1e-3 * residual
        worst = max(own for _, _, own in alone)
        assert abs(error - worst) <= 1e-3 * worst
        for whole, single in zip(batch.transfers, discrete.transfers, strict=True):
            coarse = xp.stack([single.restrict(x) for x in starts], axis=1).reshape(fields, -1)
            assert bool((whole.restrict(together) == coarse).all())
            whole.add_interpolated(coarse, together)
            single.add_interpolated(single.restrict(starts[-1]), starts[-1])
            assert bool((together.reshape(fields, len(TIMES), -1)[:, -1] == starts[-1]).all())


def _end_of(case, device, world):
    with Assembly(case, device, world) as assembly:
        *_, last = (event for event in assembly.events() if isinstance(event, Snapshot))
        return last.fields


def check_members(case, device="cpu", world=None, tolerance=1e-11):
    """An ensemble's members must end as each does by itself on the CPU, and not all alike."""
    world = world or Alone()
    together = _end_of(case, device, world)
    for member in range(case.members):
        alone = _end_of(case.member(member), "cpu", world)
        size = max(abs(values).max() for values in alone.values())
        for name, values in alone.items():
            assert abs(together[name][member] - values).max() <= tolerance * size, (name, member)
    assert any(abs(values[0] - values[-1]).max() > 1e-6 for values in together.values())
