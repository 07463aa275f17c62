"""Cases with a Chebyshev axis on several ranks and on GPUs, against one rank on the CPU."""

import functools

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.world import open_world
from pintcomm.simulation.assembly import Assembly
from tests.support.cases import alone, by_one_rank, distance
from tests.support.modes import long
from tests.support.overhead import untraced
from tests.support.ranks import on_ranks
from tests.support.walled_cases import convection, driven_potential, method, vortices

SHORT = {"time.end": 0.375, "output.every": 0.2}
DIAGONAL = method((3, 3, "MIN-SR-S"))
ADAPTIVE = {"time.tolerance": 1e-3}
LEVELS = {"method.coarsen": [2]}
in_3d = functools.partial(convection, shape=(9, 6, 18))


def same_as_alone(world, make, changes, tolerance, device="cpu"):
    """Every rank's snapshots, the pressure's too, are its planes of those of one CPU rank."""
    changes = {**SHORT, **changes}
    result = pintcomm.run(make(changes), device=device, comm=world)
    serial = {key: x for key, x in changes.items() if "parallel" not in key}
    expected = by_one_rank(world, make(serial))
    axis = "xyz"[len(make().domain.shape) - 1]
    own = np.isin(getattr(expected, axis), getattr(result, axis))
    assert own.sum() * changes.get("parallel.space", 1) == pytest.approx(len(own), abs=world.size)
    for name in (*make().equations, *make().constraints):
        assert distance(result[name], expected[name][..., own]) < tolerance
    return result


@untraced()
@on_ranks(2, limit=120)
@pytest.mark.parametrize(
    ("make", "changes", "tolerance"),
    [
        (convection, {"parallel.space": 2, "time.cfl": {"u": 0.01}, **method("rk443")}, 1e-12),
        (in_3d, {"parallel.space": 2, **method((2, 2))}, 1e-12),
        (vortices, {"parallel.space": 2, **method("ark324"), **ADAPTIVE}, 1e-11),
        (vortices, {"parallel.nodes": 2, **DIAGONAL}, 1e-12),
        (
            driven_potential,
            {"parallel.nodes": 2, **method((3, None, "MIN-SR-S")), **ADAPTIVE},
            1e-12,
        ),
        (convection, {"parallel.time": 2}, 1e-9),
    ],
    ids=["space, cfl", "space, 3D", "space, adaptive", "nodes", "nodes, adaptive", "time"],
)
def test_two_ranks_give_the_answer_of_one(world, make, changes, tolerance):
    same_as_alone(world, make, changes, tolerance)


@untraced()
@on_ranks(4, limit=120)
@pytest.mark.parametrize("other", ["space", long("nodes")])
def test_pfasst_with_moving_walls_gives_the_answer_of_one_rank(world, other):
    same_as_alone(world, vortices, {f"parallel.{other}": 2, "parallel.time": 2, **LEVELS}, 1e-8)


@on_ranks(2, limit=60)
def test_all_ranks_hear_of_what_one_of_them_finds(world):
    def run(changes):
        pintcomm.run(convection({"parallel.space": 2, **changes}), device="cpu", comm=world)

    with pytest.raises(pintcomm.InputError, match="net flux"):
        run({"walls.u": {"low": [0, 1], "high": 0}})
    with pytest.raises(pintcomm.InputError, match=r"horizontal mode \[3\]"):
        run({"constraints.q": "lap(q) + 10*pi**2*q + T", "walls.q": 0})
    # Only the short last step is singular, and only the run itself meets the flux.
    growth = {"implicit": "lap(T) + (20 + 10*pi**2)*T", "explicit": "0"}
    with pytest.raises(
        pintcomm.ConvergenceError, match=r"step 2 .* failed: .* conditions of T are"
    ):
        run({"equations.T": growth, **method("euler"), "time.end": 0.175})
    leak = {"low": [0, "where(abs(t - 0.25 - 1e-9*sin(pi*x)) < 1e-6, 1, 0)"], "high": 0}
    with pytest.raises(pintcomm.ConvergenceError, match=r"at t = 0.25, .* net flux"):
        run({"walls.u": leak, **method("euler"), "time.end": 0.93})


ON_ONE_GPU = {
    "sweeps": (convection, method((3, 4)), 1e-12),
    "moving walls, adaptive": (vortices, {**method("ark324"), **ADAPTIVE}, 1e-10),
    "single precision": (convection, {**method("rk443"), "method.precision": "single"}, 1e-5),
}


@untraced()
@on_ranks(1, gpu=True, limit=200)
@pytest.mark.parametrize(
    "name", [long(x) if x.startswith(("3D", "levels")) else x for x in ON_ONE_GPU]
)
def test_a_gpu_gives_the_answer_of_the_cpu(world, name):
    assert same_as_alone(world, *ON_ONE_GPU[name], "gpu").summary.device == "gpu"


@untraced()
@on_ranks(2, gpu=True, limit=200)
@pytest.mark.parametrize(
    ("make", "changes", "tolerance"),
    [
        (convection, {"parallel.space": 2, **method((3, 4))}, 1e-12),
        long(in_3d, {"parallel.nodes": 2, **DIAGONAL}, 1e-12),
        long(vortices, {"parallel.time": 2, **LEVELS}, 1e-8),
    ],
    ids=["space", "nodes", "time"],
)
def test_two_gpu_ranks_give_the_answer_of_the_cpu(world, make, changes, tolerance):
    same_as_alone(world, make, changes, tolerance, "gpu")


@untraced()
@on_ranks(1, gpu=True, limit=200)
def test_steps_of_any_size_replay_their_graphs_and_allocate_nothing(world):
    import cupy

    from sweepers.kernels import gpu

    # It is linear, since only the fused transforms of a Chebyshev grid can be replayed.
    linear = {
        "u": {"implicit": "0.02*lap(u) - grad(p) + T*ey", "explicit": "0*u"},
        "T": "0.02*lap(T)",
    }
    case = convection({**method((3, 4)), "time.end": 0.3, "equations": linear})
    with open_world(world) as comm, Assembly(case, "gpu", comm) as simulation:
        simulation.fill()
        controller, pool = simulation.controller, cupy.get_default_memory_pool()
        sweeper, before = controller.integrator.levels.finest, pool.used_bytes()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(gpu.GpuKernel, "__call__", lambda _: pytest.fail("launched by itself"))
            for step in controller.schedule.upcoming(3):
                sweeper.advance(step.t, step.dt, 4)
        assert pool.used_bytes() <= before
        end = controller.reader.snapshot(0.3, controller.state).fields["u.y"]
    assert distance(end, alone(case)["u.y", -1]) < 1e-12
