"""Ranks that differ, or one rank's bad argument: an error on all, and the group works on."""

import re

import numpy as np
import pytest

import pintcomm
from pintcomm import CommError, CommTimeout, InputError
from tests.comm.arrays.groups import in_groups


@in_groups(3)
def test_ranks_that_differ_are_named(rig):
    group, odd = rig.group, rig.rank == 1
    a, b = rig.put(np.ones((2, 3))), rig.put(np.ones((3, 2)))
    single = rig.put(np.ones((2, 3)), "float32")
    differences = {
        "on ranks 0, 2, array 1 is float64 (2, 3); on rank 1, array 1 is float64 (3, 2)": (
            lambda: group.allreduce([a, b if odd else a])
        ),
        "on rank 1, array 0 is float32": lambda: group.bcast(single if odd else a),
        "on rank 1, the list has length 0": lambda: group.allreduce([] if odd else [a]),
        "on rank 1, op is 'mean'": lambda: group.reduce(a, "mean" if odd else "sum"),
        "on rank 1, root is 1": lambda: group.gatherv(a, root=int(odd)),
        "on rank 1, wire_dtype is float32": (
            lambda: group.allreduce(a, wire_dtype="float32" if odd else None)
        ),
        "on rank 1, the call is bcast": lambda: (group.bcast if odd else group.allreduce)(a),
        "on rank 1, a row is float64 (2,)": lambda: group.allgather(b if odd else a),
        "on rank 1, array 0 is float64 (3, 2)": (
            lambda: group.allreduce_async(b if odd else a).wait()
        ),
        "on rank 1, the call is allreduce_async": (
            lambda: group.allreduce_async(a).wait() if odd else group.allreduce(a)
        ),
        "rank 1 for [1, 0]": lambda: group.subgroup([1, 0] if odd else [0, 1]),
    }
    if rig.kind != "host":
        differences["on rank 1, the arrays are on the CPU"] = lambda: group.allreduce(
            np.ones((2, 3)) if odd else a
        )
    for message, call in differences.items():
        with pytest.raises(CommError, match=re.escape(message)):
            call()
    rig.expect(a, 1)
    rig.expect(group.allreduce(a), 3)


@in_groups(3)
def test_a_bad_argument_on_one_rank_is_raised_on_all(rig):
    group, good = rig.group, rig.put([1.0, 1.0])
    mistakes = {
        "op must be one of": lambda: group.allreduce(good, op="average"),
        "wire_dtype must be": lambda: group.allreduce(good, wire_dtype="int8"),
        "wire_dtype must be float16": lambda: group.allreduce(good, wire_dtype="half-size"),
        "prescale must be a finite": lambda: group.allreduce(good, prescale=np.nan),
        "postscale must be a finite": lambda: group.allreduce_async(good, postscale="2"),
        "root must be a rank from 0 to 2, not 3": lambda: group.bcast(good, root=3),
        "root must be a rank from 0 to 2, not None": lambda: group.reduce(good, root=None),
        "root must be a rank from 0 to 2, not -1": lambda: group.gatherv(good, root=-1),
        "array 1 is a float, not a NumPy or CuPy": lambda: group.allreduce([good, 1.0]),
        "array 0 is a list, not a NumPy or CuPy": lambda: group.allgather([1.0]),
        "array 0 is read-only": lambda: group.allreduce(rig.xp.broadcast_to(good, (2, 2))),
        "array 0 has dtype object, which": lambda: group.bcast(np.array([None])),
        "array 0 has dtype >f8; reductions": lambda: group.allreduce(np.ones(2, ">f8")),
        "a subgroup is given as a list": lambda: group.subgroup(2),
        "a subgroup names each rank once": lambda: group.subgroup([0, 0]),
        "each member of a subgroup must be": lambda: group.subgroup([0, 7]),
    }
    if rig.kind != "host":
        mistakes["array 0 is on the CPU and array 1 on GPU"] = lambda: group.bcast(
            [np.ones(1), good]
        )
        mistakes["stream must be a CuPy stream"] = lambda: group.allreduce(good, stream=0)
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=f"^on rank 2, {message}"):
            mistake() if rig.rank == 2 else group.allreduce(good)
    rig.expect(group.allreduce(good), 3)


@in_groups(2, kinds=["host"])
def test_a_rank_that_never_calls_is_a_timeout(rig):
    comm = pintcomm.NCCLComm(rig.world.Dup(), timeout=1.5)
    group = pintcomm.Communicator(comm)
    rig.expect(group.allreduce_async(np.ones(2)).wait(), 2)
    if rig.rank == 0:
        with pytest.raises(CommTimeout, match=r"rank 0 timed out after 1\.5 s waiting for"):
            group.allreduce(np.ones(2))
        with pytest.raises(CommError, match="out of step"):
            group.allreduce(np.ones(2))
    rig.world.Barrier()
