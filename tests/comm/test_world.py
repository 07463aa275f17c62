"""Finding the ranks of a job, and giving each a device."""

import os
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm import CommError, ConvergenceError, InputError, cpu_device
from pintcomm.comm import world as worlds
from pintcomm.comm.launcher import launcher_mismatch, launcher_rank
from pintcomm.comm.placement import choose_device
from pintcomm.comm.protocol import Alone
from pintcomm.comm.world import host_ranks, open_world
from tests.support.comms import assert_equal, environment, fill_slowly, gpu, is_stand_in, shared
from tests.support.launch import run_python
from tests.support.ranks import on_ranks

OPEN = """
import sys
from pintcomm.comm.placement import choose_device
from pintcomm.comm.world import open_world
{}
with open_world() as world:
    print(type(world).__name__, choose_device("cpu", world), end=" ")
print([name for name in ("mpi4py.MPI", "cupy") if sys.modules.get(name)])
"""
NO_MPI = "sys.modules['mpi4py'] = None"


@pytest.mark.parametrize(
    ("prelude", "env"), [("", {}), (NO_MPI, {"SLURM_STEP_NUM_TASKS": "1"})], ids=["alone", "no MPI"]
)
def test_one_process_loads_neither_mpi_nor_cupy(prelude, env):
    job = run_python("-c", OPEN.format(prelude), env=env)
    assert job.stdout == "Alone Device('cpu') []\n", job.stderr


def test_several_ranks_without_mpi_are_refused():
    job = run_python("-c", OPEN.format(NO_MPI), env={"PMI_SIZE": "4"})
    assert "InputError: 4 ranks were started (PMI_SIZE=4), but no MPI library" in job.stderr


@on_ranks(1)
def test_an_mpiexec_of_another_library_is_caught(world):
    assert launcher_mismatch() is None
    with environment(OMPI_COMM_WORLD_SIZE="3", OMPI_COMM_WORLD_RANK="2"):
        assert launcher_rank() == 2
        with pytest.raises(InputError, match=r"3 ranks were started .* sees one"), open_world():
            pass


def test_alone_is_a_world_of_one():
    with open_world(Alone()) as world:
        part = world.Split()
        part.start()
        part.Barrier()
        assert (part.bcast(1), part.gather(2), part.allgather(3)) == (1, [2], [3])
        assert (part.Get_rank(), part.Get_size(), host_ranks(part)) == (0, 1, (0, 1))
        assert part.route("Send", np.ones(1)).transport == "none"
        with pytest.raises(CommError, match="without MPI"):
            part.Send(np.ones(1), 0)
        part.Free()
    with pytest.raises(InputError, match="not 'world'"), open_world("world"):
        pass


@on_ranks(3)
def test_the_world_is_private_and_freed_when_that_is_safe(world):
    assert launcher_rank() == world.rank
    with open_world() as opened:
        assert opened != world
        assert host_ranks(opened) == (world.rank, 3)
        with mock.patch.object(worlds.socket, "gethostname", return_value=f"h{world.rank % 2}"):
            assert host_ranks(opened) == [(0, 2), (0, 1), (1, 2)][world.rank]
    assert not opened
    for error, freed in ((InputError, True), (ConvergenceError, True), (KeyError, False)):
        with pytest.raises(error), open_world(world) as opened:
            raise error
        assert bool(opened) != freed
    with environment(PINTCOMM_TIMEOUT="x"), pytest.raises(InputError), open_world():
        pass


@on_ranks(2, gpu=True)
def test_nccl_waits_for_the_choice_of_a_device(world):
    x = gpu().ones(2)
    with open_world(shared("nccl")) as opened:
        with choose_device("cpu", opened):
            opened.start()
        assert "has not started" in opened.route("Send", x).reason
        with choose_device("gpu", opened), opened.Split() as part:
            part.start()
            assert part.route("Send", x).transport == "nccl"
    with open_world(pintcomm.NCCLComm(world, transport="mpi")) as opened:
        opened.Allreduce(None, x)
        assert_equal(x, [2, 2])
        assert list(opened.stats) == [("Allreduce", "staged")]
    with gpu().cuda.Stream(non_blocking=True) as stream:
        fill_slowly(x, 1)
        Alone().wait_for_device()
        assert not stream._queue if is_stand_in() else stream.done


@on_ranks(3, gpu=True)
def test_ranks_take_the_gpus_of_their_host_in_turn(world):
    from pintcomm.comm import placement

    if not is_stand_in():
        pytest.skip("needs a chosen number of GPUs")
    with (
        mock.patch.dict(os.environ, STANDIN_GPUS="2"),
        mock.patch.object(placement, "find_gpus", return_value=(2, "")) as found,
    ):
        assert choose_device("auto", world) == choose_device("GPU", world) == world.rank % 2
        assert choose_device(1, world) == 1
        with pytest.raises(InputError, match="rank 1 would run on a GPU and rank 0 on the CPU"):
            choose_device(world.rank - 1, world)
        found.return_value = (0, "it has none") if world.rank == 2 else (2, "")
        assert choose_device("auto", world) == cpu_device
        with pytest.raises(InputError, match=r"on rank 2, device 'gpu' .* it has none"):
            choose_device("gpu", world)
        with pytest.raises(InputError, match="not 'tpu'"):
            choose_device("tpu", world)
