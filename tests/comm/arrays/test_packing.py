"""One buffer, one collective, two kernels, and no new memory."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.comm.arrays import batch, kernels
from tests.comm.arrays.groups import in_groups
from tests.support.ranks import call_on_ranks, on_ranks

MIXED = ("float16", "float32", "float64", "complex64", "complex128")


def mixed_arrays(rig, count=200):
    return [rig.put(np.full(1 + i % 7, i + rig.rank), MIXED[i % 5]) for i in range(count)]


@in_groups(2)
def test_a_mixed_list_takes_one_collective_and_two_kernels(rig):
    arrays = mixed_arrays(rig)
    before = rig.calls("Allreduce"), rig.calls("Bcast")
    with mock.patch.object(kernels, "kernel", wraps=kernels.kernel) as launched:
        rig.group.allreduce(arrays)
    rig.group.bcast(arrays)
    assert (rig.calls("Allreduce"), rig.calls("Bcast")) == (before[0] + 1, before[1] + 1)
    launches = [call.args[0] for call in launched.call_args_list]
    assert launches == ([] if rig.kind == "host" else ["pack", "unpack"])
    for index, array in enumerate(arrays):
        rig.expect(array, 2 * index + 1)


@in_groups(2, kinds=["host"])
def test_host_memory_is_reused(rig):
    arrays = [np.zeros(2**17), np.zeros(2**17, "float32")]
    rig.group.allreduce(arrays, op="mean")
    tracemalloc.start()
    rig.group.allreduce(arrays, op="mean")
    rig.group.allreduce(arrays[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < arrays[1].nbytes


@in_groups(2, kinds=["nccl"])
def test_device_memory_and_pointer_tables_are_reused(rig):
    arrays = mixed_arrays(rig, 10)
    rig.group.allreduce(arrays)
    with (
        mock.patch.object(rig.xp, "empty", side_effect=AssertionError("allocated")),
        mock.patch.object(kernels, "pointer_table", side_effect=AssertionError("rebuilt")),
    ):
        rig.group.allreduce(arrays)
        rig.group.allreduce([array[:] for array in arrays])
    rig.expect(arrays[3], 4 * 7)


@in_groups(2, kinds=["host", "staged"])
def test_new_arrays_are_never_taken_for_dead_ones(rig):
    store = rig.put(np.ones(200))
    for turn in range(70):  # Python gives each turn's views the ids of the last turn's
        rig.group.allreduce([store[turn : turn + 1], store[100 : 101 + turn : turn + 1]], "prod", 2)
        rig.group.allreduce([store[100:101], store[101 : 101 + turn]], "max", postscale=0)
    rig.expect(store[:71], [4] * 70 + [1])


@in_groups(2, kinds=["nccl"])
def test_what_is_remembered_of_many_lists_is_bounded(rig):
    first, second = rig.put([1.0]), rig.put([2.0])
    lists = [[first[:], second] for _ in range(1100)]
    assert len({batch.describe(arrays) for arrays in lists}) == 1
    assert 0 < len(batch._batch_by_identity) <= 1024


def read_what_nccl_got(world):
    import cupy
    from cupy.cuda import nccl

    seen = []

    class Watched(nccl.NcclCommunicator):
        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            seen.append((count, datatype))
            return super().allReduce(sendbuf, recvbuf, count, datatype, op, stream)

    with mock.patch.object(nccl, "NcclCommunicator", Watched):
        comm = pintcomm.NCCLComm(world.Dup(), transport="nccl")
    with pintcomm.Communicator(comm) as group:
        for wire_dtype, code, third in (
            (None, nccl.NCCL_FLOAT64, 1 / 3),
            ("complex64", nccl.NCCL_FLOAT32, float(np.float32(1 / 3))),
            (np.float16, nccl.NCCL_FLOAT16, float(np.float16(1 / 3))),
        ):
            arrays = [cupy.asarray(np.full(3, 1 / 3)), cupy.asarray(np.full(2, 1j, "complex64"))]
            seen.clear()
            group.allreduce(arrays, wire_dtype=wire_dtype)
            assert seen == [(7, code)]
            assert [array.get()[0] for array in arrays] == [2 * third, 2j]
    comm.Free()


@pytest.mark.gpu
def test_nccl_gets_the_wire_dtype():
    call_on_ranks(2, read_what_nccl_got, gpu=True)


@in_groups(2, kinds=["host", "staged"])
def test_float16_is_converted_as_numpy_does(rig):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float64)
        ties = (exact[1:] + exact[:-1]) / 2
        edges = [65519.999, 65520, 1e5, -1e300, 1e-300]
        doubles = np.concatenate([exact, ties, *(np.nextafter(ties, to) for to in (0, 9e9)), edges])
        rounded = doubles.astype(np.float16)
    alone = rig.group.subgroup([rig.rank])
    rig.expect(alone.allreduce(rig.put(doubles), wire_dtype="float16"), rounded)
    rig.expect(alone.allreduce(rig.put(halves), wire_dtype="float64"), halves)
    alone.close()


@in_groups(2, kinds=["host", "nccl"])
def test_subclasses_are_reduced_in_place(rig):
    class Mesh(rig.xp.ndarray):
        def __array_ufunc__(self, *arguments, **options):
            raise AssertionError("a subclass's arithmetic may mean anything")

    stores = [rig.put([1.0 + 2 * rig.rank] * 2) for _ in range(3)]
    first, *others = [store.view(Mesh) for store in stores]
    assert rig.group.allreduce(first, op="mean") is first
    rig.group.allreduce(others, op="mean")
    for store in stores:
        rig.expect(store, 2)


@on_ranks(2, gpu=True)
def test_offsets_beyond_32_bits(world):
    cupy = pintcomm.Device("gpu").xp
    if "standin" in cupy.__file__ or cupy.cuda.runtime.memGetInfo()[1] < 24 * 2**30:
        pytest.skip("needs a real GPU with 24 GiB")
    if world.rank:
        return
    from pintcomm.comm.protocol import Alone

    large, small = cupy.ones(2**31 + 8, "float16"), cupy.full(3, 5, "float16")
    with pintcomm.Communicator(Alone()) as group:
        group.allreduce([large, small], prescale=3, wire_dtype="float16")
        group.allreduce(large[:: 2**31 + 7], postscale=2)
    assert (large[:2].get().tolist(), large[-2:].get().tolist()) == ([6, 3], [3, 6])
    assert small.get().tolist() == [15] * 3
    del large
    cupy.get_default_memory_pool().free_all_blocks()
