"""The life of a communicator: its transport, what derives from it, its limits and its end."""

import copy
import inspect
import os
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm import CommError, CommTimeout, InputError
from tests.support.comms import (
    UNMEASURED,
    assert_equal,
    counted,
    environment,
    fresh,
    gpu,
    is_stand_in,
    shared,
)
from tests.support.launch import run_python
from tests.support.ranks import on_ranks


@on_ranks(2, gpu=True)
def test_route_says_what_stats_then_shows(world):
    from mpi4py import MPI

    comm, x = shared("nccl"), gpu().ones(2)
    expected = {"Allreduce": "nccl", "Send": "nccl", "Alltoallv": "nccl", "Issend": "staged"}
    expected |= {"Scan": "staged", "Alltoallw": "staged", "bcast": "mpi", "Barrier": "mpi"}
    expected |= {"Send_init": "staged", "Recv_init": "staged"}
    assert {name: comm.route(name, x).transport for name in expected} == expected
    assert comm.route("Allreduce", np.ones(2)).transport == "mpi"
    assert "no tags" in comm.route("Irecv", x).reason
    assert "PROD" in comm.route("Allreduce", x.astype(complex), MPI.PROD).reason
    assert "transport 'mpi'" in shared("mpi").route("Bcast", x).reason
    with pytest.raises(InputError, match="no operation 'Alreduce'"):
        comm.route("Alreduce", x)
    with pytest.raises(CommError, match="Bcast_init"):
        comm.route("Bcast_init", x)
    with pintcomm.NCCLComm(comm) as other:
        other.Allreduce(x, x.copy())
        assert other.stats["Allreduce", "nccl"].bytes == 16
        assert other.stats["Bcast", "nccl"].calls == 0
        assert list(other.stats) == [("Allreduce", "nccl")]
        assert (len(other.stats), ("Bcast", "nccl") in other.stats) == (1, False)
        assert "calls=1" in repr(other.stats)


@on_ranks(2, gpu=True)
def test_nccl_starts_at_the_first_collective_and_ends_with_its_last_user(world):
    cp, plain = gpu(), world.Dup()
    x = cp.full(2, 1.0 + world.rank)
    first, second = pintcomm.NCCLComm(plain), pintcomm.NCCLComm(plain)
    assert "has not started" in first.route("Send", x).reason
    assert first.route("Bcast", x).transport == "nccl"
    first.Sendrecv_replace(x, 1 - world.rank)
    first.Bcast(x)
    assert list(first.stats) == [("Sendrecv_replace", "staged"), ("Bcast", "nccl")]
    handle = first.commNCCL
    assert second.commNCCL is handle
    first.close()
    first.close()
    with pytest.raises(CommError, match="closed"):
        first.Bcast(x)
    second.Allreduce(None, x)
    assert_equal(x, [4, 4])
    assert handle.comm
    second.close()
    assert not handle.comm
    assert plain.allreduce(1) == 2
    plain.Free()


@on_ranks(2, gpu=True)
def test_names_from_the_wrapper_of_pysdc(world):
    from mpi4py import MPI

    comm, cp = shared("nccl"), gpu()
    from cupy.cuda import nccl

    z = cp.full(3, 1 + 2j, "c8")
    assert comm.commMPI == comm
    assert type(comm.commMPI) is MPI.Intracomm
    assert (comm.get_dtype(z), comm.get_count(z)) == (nccl.NCCL_FLOAT32, 6)
    for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float64"):
        assert comm.get_dtype(np.empty(1, name)) == getattr(nccl, f"NCCL_{name.upper()}")
    for name in ("SUM", "PROD", "MAX", "MIN"):
        assert comm.get_op(getattr(MPI, name)) == getattr(nccl, f"NCCL_{name}")
    sizes = comm.get_count(z), comm.get_dtype(z), comm.get_op(MPI.SUM, z)
    comm.commNCCL.allReduce(z.data.ptr, z.data.ptr, *sizes, cp.cuda.get_current_stream().ptr)
    assert_equal(z, [2 + 4j] * 3)
    with pytest.raises(CommError, match="pairs of reals"):
        comm.get_op(MPI.PROD, z)
    with pytest.raises(CommError, match="bool"):
        comm.get_dtype(cp.ones(1, bool))
    assert shared("mpi").commNCCL is None


def assert_all_fall_back_or_raise(world, reason):
    x = gpu().ones(2)
    with fresh(world) as comm:
        comm.Allreduce(None, x)
        assert_equal(x, [world.size] * 2)
        assert list(comm.stats) == [("Allreduce", "staged")]
        assert reason in comm.route("Allreduce", x).reason
        with pytest.raises(CommError, match=reason):
            pintcomm.NCCLComm(comm, transport="nccl")


@on_ranks(2, gpu=True)
def test_ranks_that_share_a_gpu_fall_back_together(world):
    gpu()
    with (
        environment(NCCL_HOSTID="one host"),
        mock.patch("cupy.cuda.runtime.deviceGetPCIBusId", return_value="one GPU"),
    ):
        with fresh(world) as comm:
            assert comm.route("Bcast", gpu().ones(1)).transport == "staged"
        assert_all_fall_back_or_raise(world, "ranks 0 and 1 share one GPU")
        with pytest.raises(CommError, match="share one GPU"):
            shared_before(world).Split()


def shared_before(world):
    """A communicator that insists on NCCL, made without starting it."""
    with mock.patch("pintcomm.comm.lifecycle.starting.start"):
        return pintcomm.NCCLComm(world.Dup(), transport="nccl")


@pytest.mark.parametrize(
    ("name", "rank", "reason"),
    [
        ("get_unique_id", 0, "rank 0 could not make an NCCL id"),
        ("available", 1, "on rank 1, NCCL is not installed"),
        ("NcclCommunicator", 1, "did not start on rank 1"),
    ],
)
@on_ranks(2, gpu=True)
def test_a_failure_to_start_on_one_rank_reaches_all(world, name, rank, reason):
    if name == "NcclCommunicator" and not is_stand_in():
        pytest.skip("this leaves real NCCL waiting in a thread for the rest of the tests")
    import cupy.cuda.nccl

    with pytest.MonkeyPatch.context() as patch:
        if world.rank == rank:
            broken = name != "available" and mock.Mock(side_effect=RuntimeError("broken"))
            patch.setattr(cupy.cuda.nccl, name, broken)
        assert_all_fall_back_or_raise(world, reason)


@on_ranks(2)
def test_options_are_checked_and_agreed(world):
    from mpi4py import MPI

    make, odd = pintcomm.NCCLComm, world.rank == 1
    mistakes = {
        "transport must be": lambda: make(world, transport="ncl" if odd else "auto"),
        "timeout must be": lambda: make(world, timeout="soon"),
        "rank 1 asks for transport 'nccl'": lambda: make(world, "nccl" if odd else "mpi"),
        "null or freed": lambda: make(MPI.Intracomm()),
        "not None": lambda: make(None),
    }
    for message, call in mistakes.items():
        with pytest.raises(InputError, match=message):
            call()
    for variable in ("TRANSPORT", "TIMEOUT", "DEBUG", "ABORT", "CUDA_AWARE"):
        name = f"PINTCOMM_{variable}"
        with environment(**{name: "-1"}), pytest.raises(InputError, match=name):
            make(world)
    with environment(PINTCOMM_TRANSPORT="NCCL"), pytest.raises(CommError, match="rank 0, C"):
        make(world)
    with make(world, timeout=30 if odd else None) as comm:
        comm.start()
        comm.Allreduce(None, x := np.ones(1))
        assert x == 2


def derived_from(comm):
    from mpi4py import MPI

    later, request = comm.Idup()
    request.Wait()
    cart, peer = comm.Create_cart([2, 1], periods=[True, False]), [1 - comm.rank]
    half = comm.Split(comm.rank)
    bridge = half.Create_intercomm(0, comm, peer[0])
    with pytest.raises(CommError, match="Send does not take"):
        bridge.Send(gpu().ones(1), 0)
    yield from (comm.Dup(), comm.Clone(), later, comm.Split(), cart.Dup(), cart.Sub([True, False]))
    yield from (comm.Create(comm.group), comm.Create_group(comm.group), cart)
    yield from (comm.Split_type(MPI.COMM_TYPE_SHARED), comm.Create_graph([1, 2], [1, 0]))
    yield comm.Create_dist_graph_adjacent(peer, peer)
    with environment(PINTCOMM_TRANSPORT="mpi"):
        yield bridge.Merge()
    bridge.Free()
    half.Free()


@on_ranks(2, gpu=True)
def test_derived_communicators_keep_the_behaviour(world):
    from mpi4py import MPI

    comm = shared("mpi")
    for derived in derived_from(comm):
        with derived:
            derived.Allreduce(None, x := gpu().ones(1))
            assert_equal(x, [derived.size])
            assert list(derived.stats) == [("Allreduce", "staged")]
            assert isinstance(derived, MPI.Cartcomm) == (derived.topology == MPI.CART)
        assert derived == MPI.COMM_NULL
        derived.Free()
    assert comm.Split(MPI.UNDEFINED) == MPI.COMM_NULL
    assert copy.copy(comm) is copy.deepcopy(comm) is comm


@on_ranks(3, gpu=True)
def test_a_split_has_its_own_nccl(world):
    with shared("nccl").Split(world.rank // 2) as part:
        part.Allreduce(None, x := gpu().ones(1))
        assert_equal(x, [2 if world.rank < 2 else 1])
        assert list(part.stats) == [("Allreduce", "nccl")]


@on_ranks(2, gpu=True)
def test_neighbour_collectives_and_alltoallw_are_staged(world):
    from mpi4py import MPI

    for xp in (gpu(), np):
        with shared("mpi").Create_cart([2]) as line:
            line.Neighbor_allgather(xp.full(1, 5.0 + world.rank), out := xp.full(2, -1.0))
            assert_equal(out, [5, -1] if world.rank else [-1, 6])
            assert line.neighbor_allgather(world.rank) == ([0, None] if world.rank else [None, 1])
            layout = [1, 1], [0, 8], [MPI.DOUBLE] * 2
            line.Alltoallw(MPI.IN_PLACE, [out, *layout])
            assert_equal(out, [6, -1] if world.rank else [-1, 5])


@on_ranks(1, gpu=True)
def test_no_method_hands_a_device_pointer_to_mpi(world):
    """Each method with a buffer parameter is called with device arrays."""
    from mpi4py import MPI

    cp, outcomes = gpu(), {}
    comm = shared("mpi").Create_cart([1], periods=[True])
    MPI.Attach_buffer(bytearray(2**16))
    required = {"dest": 0, "partitions": 1, "sendobj": None}
    for name, inherited in inspect.getmembers(MPI.Cartcomm, inspect.isroutine):
        parameters = [] if name[0] == "_" else inspect.signature(inherited).parameters
        buffers = [p for p in parameters if p.endswith("buf") or (name, p) == ("Iagree", "flag")]
        if not buffers:
            continue
        assert getattr(type(comm), name) is not inherited, f"{name} is inherited unguarded"
        arguments = {p: required[p] for p in parameters if p in required}
        arguments |= {p: cp.ones(2) for p in buffers}
        if name.startswith("Neighbor_allgather"):
            arguments["sendbuf"] = cp.ones(1)
        if name.endswith("w"):
            blocks = 1 + ("eighbor" in name)
            layout = [1] * blocks, [0, 8][:blocks], [MPI.DOUBLE] * blocks
            arguments = {p: [cp.ones(2), *layout] for p in buffers}
        outcomes[name] = call_with_a_partner(comm, name, arguments)
    MPI.Detach_buffer()
    comm.Free()
    staged = {name for name, outcome in outcomes.items() if outcome == "staged"}
    assert staged >= {"Ssend", "Iallreduce", "Scan", "Neighbor_alltoallw", "Sendrecv_replace"}
    assert staged >= {"Send_init", "Ssend_init", "Bsend_init", "Rsend_init", "Recv_init"}
    assert set(outcomes) - staged >= {"Psend_init", "Bcast_init", "Isendrecv", "irecv"}
    comm = shared("mpi")
    request = comm.Isend(np.ones(2), 0)
    message = comm.Mprobe()
    with pytest.raises(CommError, match="Recv does not take"):
        message.Recv(cp.ones(2))
    message.Recv(np.ones(2))
    request.Wait()


def call_with_a_partner(comm, name, arguments):
    lone = "buf" in arguments and "recv" not in name.lower() and "dest" in arguments
    partner = comm.commMPI.Irecv(np.ones(2)) if lone else None
    if name in ("Recv", "Irecv", "Recv_init"):
        partner = comm.commMPI.Isend(np.ones(2), 0)
    with counted(comm) as moved:
        try:
            request, refusal = getattr(comm, name)(**arguments), None
            if isinstance(request, pintcomm.Prequest):
                request.Start()
        except CommError as error:
            request, refusal = None, str(error)
    if refusal and partner:
        partner.Cancel()
    pintcomm.Request.Waitall([each for each in (request, partner) if each])
    assert refusal.startswith(f"{name} ") if refusal else list(moved) == [(name, "staged")]
    return "refused" if refusal else "staged"


@on_ranks(2, gpu=True)
def test_a_persistent_host_receive_claims_a_device_send(world):
    comm = shared("nccl")
    if world.rank:
        for value in (1.0, 2.0):
            comm.Send(gpu().full(1, value), 0, 4)
        return
    (request := comm.Recv_init(first := np.zeros(1), 1, tag=4)).Start()
    comm.Recv(second := gpu().zeros(1), 1, 4)
    request.Wait()
    request.Free()
    assert (first[0], float(second[0])) == (1, 2)


@on_ranks(2)
def test_a_timeout_names_the_operation_peer_and_tag(world):
    comm, x = world.Dup(), np.zeros(1)
    with environment(PINTCOMM_TIMEOUT="0.5"):
        world.Barrier()
        comm = pintcomm.NCCLComm(comm)
    waits = {
        "rank 0 timed out after 0.5 s in Recv from rank 1 with tag 7": lambda: comm.Recv(x, 1, 7),
        "Ssend to rank 1 with tag 2": lambda: comm.Ssend(x, 1, 2),
        "recv from any rank with any tag": comm.recv,
        "Irecv from rank 1 with tag 3": lambda: pintcomm.Request.Waitall([comm.Irecv(x, 1, 3)]),
        "Reduce with root 0": lambda: comm.Reduce(x, x.copy()),
    }
    for message, wait in waits.items():
        if world.rank == 0:
            with pytest.raises(CommTimeout, match=message):
                wait()
    world.Barrier()
    if world.rank:  # Finish what rank 0 left pending.
        comm.commMPI.Recv(x, 0, 2)
        comm.commMPI.Send(x, 0, 3)
        comm.commMPI.Ireduce(x, None).Wait()
    world.Barrier()


@on_ranks(2, gpu=True)
def test_a_timeout_aborts_a_collective_that_a_peer_never_joins(world):
    x = gpu().ones(4)
    with fresh(world, transport="nccl") as patient:
        patient.Allreduce(None, x)
        patient.wait_for_device()
        world.Barrier()
        comm = pintcomm.NCCLComm(patient, timeout=1)
        if world.rank == 0:
            comm.Allreduce(None, x)
            with pytest.raises(CommTimeout, match="latest NCCL work queued was Allreduce"):
                comm.wait_for_device()
            gpu().cuda.get_current_stream().synchronize()
            with pytest.raises(CommError, match="NCCL was aborted: rank 0 timed out"):
                comm.Allreduce(None, x)


@on_ranks(2, gpu=True)
def test_an_unanswered_device_send_times_out(world):
    with fresh(world, transport="mpi", timeout=1) as comm:
        request = comm.Issend(gpu().ones(1), 0, 6) if world.rank else None
        if request:
            with pytest.raises(CommTimeout, match="Issend to rank 0 with tag 6"):
                request.Wait()
        world.Barrier()
        request.Wait() if request else comm.commMPI.Recv(np.zeros(1))


@on_ranks(2, gpu=True)
def test_errors_of_nccl_surface(world):
    if not is_stand_in():
        pytest.skip("real NCCL does not detect calls that do not match")
    cp = gpu()
    with fresh(world, transport="nccl") as comm:
        refusal = cp.cuda.nccl.NcclError(4, "no")
        with mock.patch.object(comm.commNCCL, "allReduce", side_effect=refusal):
            for spec in (cp.ones(1), [cp.ones(1), "d"]):
                with pytest.raises(CommError, match="NCCL refused Allreduce"):
                    comm.Allreduce(None if isinstance(spec, list) else spec, spec)
        comm.Allreduce(None, cp.ones(1 + world.rank))
        with pytest.raises(CommError, match="met an NCCL error"):
            comm.Barrier()


@on_ranks(2, gpu=True)
def test_leaving_on_an_exception_aborts_without_waiting_for_anyone(world):
    gpu()
    comm = pintcomm.NCCLComm(world.Dup(), transport="nccl")
    handle = comm.commNCCL
    for rank in range(2):
        if rank == world.rank:
            with pytest.raises(KeyError), comm:
                raise KeyError
            assert not handle.comm
        world.Barrier()
    with pintcomm.NCCLComm(comm, transport="mpi") as again:
        again.Allreduce(None, x := gpu().ones(1))
        assert_equal(x, [2])
    comm.Free()


@on_ranks(2, gpu=True)
def test_a_buffer_on_another_gpu_is_refused(world):
    if not is_stand_in():
        pytest.skip("needs two GPUs for each rank")
    comm, cp = shared("nccl"), gpu()
    with mock.patch.dict(os.environ, STANDIN_GPUS="2"):
        with cp.cuda.Device(1):
            x = cp.ones(1)
            with pytest.raises(InputError, match="NCCL was started on GPU 0"):
                comm.Allreduce(x, x)
        with pytest.raises(InputError, match="on GPU 1, but GPU 0 is current"):
            comm.Allreduce(x, cp.ones(1))


FAILING_JOB = """
import sys, numpy, pintcomm
from mpi4py import MPI
sys.excepthook = lambda *e: (print("earlier hook", file=sys.stderr), sys.__excepthook__(*e))
comm = pintcomm.NCCLComm(MPI.COMM_WORLD).Split()
comm.Barrier()
assert "cupy" not in sys.modules
if comm.rank == 1:
    raise ZeroDivisionError("the cause")
if sys.argv[1] == "collective":
    comm.Allreduce(MPI.IN_PLACE, numpy.ones(1))
"""


def test_an_exception_on_one_rank_ends_the_job():
    job = run_python("-c", FAILING_JOB, "collective", ranks=2, limit=30, env=UNMEASURED)
    assert job.returncode != 0
    assert "ZeroDivisionError: the cause" in job.stderr
    assert "earlier hook" in job.stderr


def test_ending_the_job_can_be_turned_off():
    env = {"PINTCOMM_ABORT": "0", **UNMEASURED}
    job = run_python("-c", FAILING_JOB, "nothing", ranks=2, limit=30, env=env)
    assert "ZeroDivisionError: the cause" in job.stderr
    assert "all ranks end" not in job.stderr


@on_ranks(2)
def test_the_hook_aborts_the_world(world):
    from pintcomm.comm.lifecycle import excepthook

    with mock.patch.object(excepthook, "MPI") as mpi, mock.patch("sys.excepthook") as earlier:
        import sys

        mpi.Is_finalized.return_value = False
        excepthook.install.__wrapped__()
        sys.excepthook(KeyError, KeyError(), None)
    earlier.assert_called_once()
    mpi.COMM_WORLD.Abort.assert_called_once_with(1)


@on_ranks(2, gpu=True)
def test_closing_without_the_other_ranks_times_out(world):
    if not is_stand_in():
        pytest.skip("starts NCCL only to abandon it")
    comm = pintcomm.NCCLComm(world.Dup(), transport="nccl")
    with environment(PINTCOMM_TIMEOUT="1"):
        hasty = pintcomm.NCCLComm(comm)
    comm.close()
    handle = hasty.commNCCL
    if world.rank == 0:
        with pytest.raises(CommTimeout, match="in close"):
            hasty.close()
    world.Barrier()
    if world.rank == 1:
        hasty.close()
    assert not handle.comm
