"""Several ranks, across time, nodes and space."""

import functools
import itertools

import numpy as np
import pytest

import pintcomm
from playgrounds.benchmarks.workloads import pfasst
from tests.support.cases import alone, bistable, by_one_rank, case, decay, distance, forced
from tests.support.modes import in_turn, long
from tests.support.overhead import untraced
from tests.support.ranks import call_on_ranks, on_ranks

LEVELS = {"method.coarsen": [2]}


def same_as_alone(world, make, changes, tolerance=1e-8, device="cpu"):
    """Every rank's snapshots are those of one rank on the CPU."""
    result = pintcomm.run(make(changes), device=device, comm=world)
    serial = {key: x for key, x in changes.items() if "parallel" not in key}
    expected = by_one_rank(world, make(serial))
    space, rows = changes.get("parallel.space", 1), len(expected.x)
    own = slice(*(rows * (world.rank % space + edge) // space for edge in (0, 1)))
    np.testing.assert_array_equal(result.t, expected.t)
    assert distance(result["u"], expected["u"][:, own]) < tolerance
    return result


def _run_workload(world):
    result = pintcomm.run(pfasst(), device="cpu", comm=world)
    return result["u", -1], result.steps["sweeps"]


@functools.cache
def _serial_workload():
    return alone(pfasst().replace({"method.coarsen": []}))["u", -1]


@pytest.mark.compiled
@pytest.mark.parametrize("ranks", [long(2), long(3), 4, long(8)])
@untraced()
def test_pfasst_needs_at_most_one_iteration_more_than_pysdc(ranks):
    from playgrounds.benchmarks.pysdc_peer import PySDC

    peer = PySDC(pfasst(), ranks=ranks)
    peer.run()
    for end, sweeps in call_on_ranks(ranks, _run_workload):
        assert distance(end, _serial_workload()) < 1e-8
        assert distance(end, peer.end) < 1e-7
        for first in range(0, 16, ranks):
            block = slice(first, first + ranks)
            assert max(sweeps[block]) <= max(peer.iterations[block]) + 1


def layouts():
    """Beyond four ranks, most are left to the long mode."""
    for ranks, nodes, space in itertools.product(range(2, 9), (1, 2, 3), range(1, 9)):
        layout = (ranks, nodes, space)
        if ranks % (nodes * space) == 0:
            yield layout if ranks <= 4 or layout == (8, 2, 2) else long(*layout)


@untraced()
@on_ranks(8)
@pytest.mark.parametrize(("ranks", "nodes", "space"), list(layouts()))
def test_every_layout_gives_the_answer_of_one_rank(world, ranks, nodes, space):
    part = world.Split(world.rank < ranks)  # one job serves every size, which saves starting six
    if world.rank < ranks:
        layout = {"parallel.nodes": nodes, "parallel.space": space}
        levels = LEVELS if space <= 5 else {}  # the coarse grid has five sizes of mode
        same_as_alone(part, bistable, {**layout, **levels, "time.end": 0.3, "output.every": 0.13})
    part.Free()


@on_ranks(4)
@pytest.mark.parametrize(
    ("steps", "changes"),
    in_turn(
        [2, 10],
        [
            {},
            {**LEVELS, "method.quadrature": "gauss"},
            {**LEVELS, "method.quadrature": "lobatto", "method.predictor": "spread"},
            {**LEVELS, "method.sweeper": "exponential", "parallel.space": 2},
            {"method.coarsen": [2, 2], "method.coarse_nodes": [3, 2]},
        ],
    ),
    ids=str,
)
def test_any_number_of_steps_on_four_ranks(world, steps, changes):
    result = same_as_alone(
        world, bistable, {**changes, "time.end": steps / 10, "output.every": 0.07}
    )
    assert result.summary.steps == steps


@on_ranks(3)
@pytest.mark.parametrize("quadrature", ["radau-right", "lobatto"])
def test_fixed_sweeps_across_nodes_give_the_numbers_of_one_rank(world, quadrature):
    method = {"method.implicit": "MIN-SR-S", "method.sweeps": 4, "method.quadrature": quadrature}
    same_as_alone(world, forced, {**method, "parallel.nodes": 3}, 1e-14)


@on_ranks(2)
@pytest.mark.parametrize("across", ["nodes", "space"])
def test_uneven_shares_of_a_nonlinear_term_give_the_numbers_of_one_rank(world, across):
    method = {"method.implicit": "MIN-SR-S", "method.sweeps": 4}
    same_as_alone(world, bistable, {**method, f"parallel.{across}": 2}, 1e-14)


@on_ranks(3)
def test_a_sweep_takes_one_collective_to_the_nodes_and_one_back(world):
    from pintcomm.comm.world import open_world
    from pintcomm.simulation.assembly import Assembly

    with open_world(world) as comm, Assembly(decay({"parallel.nodes": 3}), "cpu", comm) as run:
        [across_nodes] = run.controller.ranks.made
        before = sum(tally.calls for tally in across_nodes.stats.values())
        list(run.events())
        after = sum(tally.calls for tally in across_nodes.stats.values())
        summary = run.summary()
        # Each step's start is gathered for its terms and its size, and so are two snapshots.
        assert after - before == 2 * summary.sweeps + 2 * summary.steps + 2


@untraced()
@on_ranks(3)
@pytest.mark.parametrize("changes", [{}, LEVELS, {"parallel.nodes": 3}], ids=str)
def test_adaptive_steps_on_several_ranks(world, changes):
    adaptive = {"time.tolerance": 1e-6, "time.dt": 0.3, "output.every": 0.25}
    result = pintcomm.run(forced({**adaptive, **changes}), device="cpu", comm=world)
    assert result.summary.rejected > 0
    assert list(result.t) == [0, 0.25, 0.5, 0.75, 1]
    assert distance(result["u"], np.outer(np.sin(3 * result.t), np.sin(result.x))) < 1e-6


@untraced()
@on_ranks(3)
def test_over_a_hundred_iterations_with_ranks_that_finish_apart(world):
    slow = {"method.implicit": "PIC", "method.max_sweeps": 900, "time.dt": 3.3, "time.end": 9.9}
    result = same_as_alone(world, lambda c: case("lap(u)", "sin(x)", c, shape=(3,)), slow)
    assert 100 < result.steps["sweeps"][0] < result.steps["sweeps"][-1]


@on_ranks(4)
@pytest.mark.parametrize("changes", [{}, LEVELS, {"parallel.nodes": 2}], ids=str)
def test_nan_in_one_step_stops_all_ranks_and_names_it(world, changes):
    poisoned = case("lap(u) + sqrt(0.55 - t)", "0", changes)
    with pytest.raises(pintcomm.ConvergenceError, match=r"step 6 \(t = 0.5 to 0.6\) diverged"):
        pintcomm.run(poisoned, device="cpu", comm=world)
    same_as_alone(world, decay, {})  # nothing was left pending


@on_ranks(4)
def test_a_step_that_diverges_on_early_values_starts_again(world):
    # The root is real along the solution, but not for the start value at a later time.
    def make(changes):
        return case("lap(u) - 2 + 0.01*sqrt(3 - u - 2*t)", "2.5", changes)

    same_as_alone(world, make, {"time.dt": 0.2, "time.end": 0.8})


@on_ranks(8)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method.sweeps": 4}, "cannot be used on 8 time ranks"),
        ({"parallel.space": 3}, "needs a multiple of 3 ranks, and this job has 8"),
        ({"parallel.time": 2}, "parallel.time = 2 .* needs 2 ranks"),
        ({"parallel.nodes": 4}, "more ranks than method.nodes = 3"),
        ({"parallel.nodes": 2, "method.explicit": "EE"}, "'EE' makes each node wait"),
        ({"parallel.space": 8, **LEVELS}, "a grid of 9 x 8 fits at most 5"),
        (
            {"parallel.space": 2, "domain.shape": [8], "domain.bounds": [[0, 1]], "initial.u": "1"},
            "2 or 3",
        ),
    ],
)
def test_a_layout_with_no_meaning_is_refused_on_every_rank(world, changes, message):
    with pytest.raises(pintcomm.InputError, match=message):
        pintcomm.run(bistable(changes), device="cpu", comm=world)


@on_ranks(2, job={"env": {"OMP_NUM_THREADS": "4096"}})
def test_ranks_share_the_cores(world):
    import os

    threads = pintcomm.run(decay(), device="cpu", comm=world).summary.layout["threads"]
    assert threads == max(1, len(os.sched_getaffinity(0)) // 2)
