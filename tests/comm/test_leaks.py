"""Communicators that are opened and closed leave no handles and no GPU memory behind."""

from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm import CommError
from tests.support.comms import device_bytes, gpu, is_stand_in
from tests.support.overhead import untraced
from tests.support.ranks import on_ranks


@on_ranks(1)
def test_thousands_of_communicators_leak_no_handles(world):
    """MPICH runs out near 2,040."""
    for _ in range(2100):
        with untraced(), pintcomm.NCCLComm(world) as comm, comm.Split():
            pintcomm.NCCLComm(plain := world.Dup()).Free()
    assert not plain
    with pytest.raises(CommError, match="predefined"):
        comm.Free()
    comm.free()
    assert world.allreduce(1) == 1


@pytest.mark.last
@on_ranks(1, gpu=True)
def test_starting_and_closing_nccl_leaks_nothing(world):
    cp, least = gpu(), 60 if is_stand_in() else 6
    x, free, handles = cp.ones(4), [], set()
    before = device_bytes()
    # On a GPU that others keep busy, NCCL may take longer to end than `close` waits for it.
    patience = mock.patch("pintcomm.comm.libraries.nccl._SECONDS_TO_END", 60)
    # Other processes move the GPU's free memory, so wait for a round that leaves it as it was.
    # With a leak there is none.
    while len(free) < least or (len(free) < 60 and 0 not in np.diff(free)):
        with patience, pintcomm.NCCLComm(world.Dup(), transport="nccl") as comm:
            handle = comm.commNCCL
            handles.add(comm.py2f())
            comm.Allreduce(None, x)
        assert not handle.comm
        comm.free()
        free.append(cp.cuda.runtime.memGetInfo()[0])
    assert device_bytes() <= before
    assert len(handles) < 10  # MPI reuses the handles that were freed.
    assert 0 in np.diff(free), free
