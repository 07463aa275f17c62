"""The solver on one GPU, against itself on the CPU."""

import gc

import pytest

import pintcomm
from pintcomm.comm.world import open_world
from pintcomm.simulation.assembly import Assembly
from playgrounds.benchmarks.workloads import allen_cahn, gray_scott_3d, pfasst
from tests.support.cases import alone, bistable, case, distance, forced, wave_train
from tests.support.modes import long
from tests.support.ranks import on_ranks

FIXED = {"method.sweeps": 4}


def breather(changes=None):
    return pintcomm.Case.load("nls-breather").replace({"time.end": 0.025, **(changes or {})})


ONE_RANK = {
    "allen-cahn": lambda: allen_cahn(96, 20),
    "node by node": lambda: allen_cahn(48, 20, explicit="EE"),
    "values that are read again after their transform": lambda: allen_cahn(48, 20).replace(
        {"equations.u": {"implicit": "lap(u)", "explicit": "dx(u**2) + 5*dy(u)"}}
    ),
    "nls-breather": lambda: breather({**FIXED, "time.end": 0.2}),
    "time-dependent, with a short last step": lambda: forced({**FIXED, "time.dt": 0.03}),
    "dense output": lambda: forced({**FIXED, "output.every": 0.33, "method.quadrature": "lobatto"}),
    "exponential": lambda: wave_train(
        {**FIXED, "method.sweeper": "exponential", "output.every": 0.25}
    ),
    "3D, two fields": lambda: gray_scott_3d(12, 5),
}


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("name", ONE_RANK)
def test_fixed_sweeps_agree_with_the_cpu_to_round_off(world, name):
    on_gpu, on_cpu = (alone(ONE_RANK[name](), device) for device in ("gpu", "cpu"))
    assert on_gpu.summary.device == "gpu"
    assert distance(on_gpu["u"], on_cpu["u"]) < 1e-12


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("dimensions", [2, long(3)])
def test_a_large_grid_is_evaluated_node_by_node_on_the_callers_stream(world, dimensions):
    import cupy

    def large():
        return allen_cahn(1050, 1) if dimensions == 2 else gray_scott_3d(105, 1)

    with cupy.cuda.Stream(non_blocking=True):
        on_gpu = alone(large(), "gpu")
    assert distance(on_gpu["u"], alone(large())["u"]) < 1e-12


@on_ranks(1, gpu=True)
def test_a_fixed_step_is_one_graph_launch_and_allocates_nothing(world):
    import cupy

    from sweepers.kernels import gpu

    with open_world(world) as comm, Assembly(forced(FIXED), "gpu", comm) as simulation:
        simulation.fill()
        sweeper, pool = (
            simulation.controller.integrator.levels.finest,
            cupy.get_default_memory_pool(),
        )
        before = pool.used_bytes()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(gpu.GpuKernel, "__call__", lambda _: pytest.fail("launched by itself"))
            for step in range(10):
                sweeper.advance(step / 10, 0.1, 4)
        assert pool.used_bytes() <= before
        end = sweeper.problem.space.to_physical(sweeper.values[0, 0]).get()
    assert distance(end, alone(forced(FIXED))["u", -1]) < 1e-12


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("workload", [allen_cahn, pfasst])
def test_a_finished_run_frees_its_arrays_without_the_garbage_collector(world, workload):
    import cupy

    pool = cupy.get_default_memory_pool()
    alone(workload(96, 2), "gpu")  # fills the libraries' own caches
    gc.collect()
    before = pool.used_bytes()
    gc.disable()
    try:
        alone(workload(96, 2), "gpu")
        assert pool.used_bytes() <= before
    finally:
        gc.enable()


@on_ranks(1, gpu=True)
def test_adaptive_steps_and_single_precision(world):
    for sweeper in ("imex", "exponential"):
        changes = {"time.tolerance": 1e-5, "method.sweeper": sweeper}
        assert alone(wave_train(changes), "gpu").summary.error < 1e-5
    single = alone(bistable({"method.precision": "single"}), "gpu")["u"]
    assert single.dtype == "float32"
    assert distance(single, alone(bistable())["u"]) < 1e-4


@on_ranks(1, gpu=True)
@pytest.mark.parametrize("stopping", [{}, FIXED], ids=str)
def test_divergence_names_the_step(world, stopping):
    with pytest.raises(pintcomm.ConvergenceError, match=r"step 8 .* diverged"):
        alone(case("lap(u) + sqrt(0.75 - t)", "0", stopping), "gpu")
