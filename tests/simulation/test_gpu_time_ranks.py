"""PFASST on GPUs: what travels between time ranks, by which route, and when."""

import time

import pytest

import pintcomm
from pintcomm.comm.world import open_world
from pintcomm.records import Snapshot
from pintcomm.simulation.assembly import Assembly
from playgrounds.benchmarks.workloads import pfasst
from tests.controller.test_ranks import LEVELS, same_as_alone
from tests.simulation.test_gpu import breather
from tests.support.cases import bistable, by_one_rank, distance
from tests.support.comms import counted, environment, fill_slowly, shared
from tests.support.modes import in_turn
from tests.support.ranks import call_on_ranks, on_ranks


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "name"), in_turn([2, 3], ["allen-cahn", "nls-breather"]))
def test_pfasst_sends_states_by_nccl_and_only_verdicts_by_mpi(size, name):
    call_on_ranks(size, _check_routes, name, gpu=True, limit=150)


def _check_routes(world, name):
    chosen = pfasst(128, steps=5) if name == "allen-cahn" else breather(LEVELS)
    with open_world(world) as comm, Assembly(chosen, "gpu", comm) as simulation:
        *_, end = (event for event in simulation.events() if isinstance(event, Snapshot))
        summary, stats = simulation.summary(), simulation.controller.ranks.time.stats
    assert (
        distance(end.fields["u"], by_one_rank(world, chosen)["u", -1]) < 10 * chosen.method.residual
    )
    assert summary.transport == "nccl"
    assert summary.bytes["nccl"] > 0
    assert stats["Bcast", "nccl"].bytes > 0
    assert (stats["Send", "nccl"].bytes > 0) == (world.rank < world.size - 1)
    assert (stats["Recv", "nccl"].bytes > 0) == (world.rank > 0)
    assert (stats["Sendrecv", "nccl"].bytes > 0) == (0 < world.rank < world.size - 1)
    by_nccl = {name for name, transport in stats if transport == "nccl"}
    assert by_nccl <= {"Bcast", "Send", "Recv", "Sendrecv"}
    assert stats["Irecv" if world.rank else "Issend", "mpi"].bytes > 0
    assert summary.bytes["staged"] == 0


@on_ranks(3, gpu=True, limit=150)
def test_without_nccl_states_are_staged_by_the_tagged_calls(world):
    changes = {**LEVELS, "time.end": 0.3}
    with pintcomm.NCCLComm(world, transport="mpi") as comm, environment(PINTCOMM_CUDA_AWARE="0"):
        sent = same_as_alone(comm, bistable, changes, device="gpu").summary.bytes
    assert sent["nccl"] == 0 < sent["staged"]


@on_ranks(4, gpu=True, limit=150)
def test_neighbours_work_at_the_same_time_and_none_waits_for_the_last(world):
    import cupy

    from pintcomm.controller.sdc.pipeline import Pipeline
    from pintcomm.controller.timeline import Timeline

    def wait_until_the_first_rank_is_through():
        while world.rank == 3 and not world.iprobe(0, tag=9):
            time.sleep(0.001)

    end, comm = cupy.full(1000, float(world.rank)), shared("nccl")
    pipeline = Pipeline(comm, Timeline(world.rank), cupy, end, overlaps=True)
    pipeline.begin(4)
    for meanwhile in (lambda: None, wait_until_the_first_rank_is_through):  # NCCL connects first
        fill_slowly(end, world.rank + 0.5)
        with counted(comm) as moved:
            start = pipeline.pass_values(end if world.rank < 3 else None, meanwhile)
        assert {transport for _, transport in moved} == {"nccl"}
        assert start is None if world.rank == 0 else (start.get() == world.rank - 0.5).all()
        end.fill(-1)
    if world.rank == 0:
        world.send(None, 3, tag=9)
    if world.rank == 3:
        world.recv(source=0, tag=9)
