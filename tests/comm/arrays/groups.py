"""What the Communicator's tests share: one group for each kind of array and transport."""

import functools
import importlib

import numpy as np
import pytest

import pintcomm
from tests.support.ranks import call_on_ranks

KINDS = ("host", "nccl", "staged")
_comms = {}


def comm_of(world, kind):
    """Kept for the life of the rank, since NCCL takes a second to start."""
    if kind not in _comms:
        transport = "nccl" if kind == "nccl" else "mpi"
        _comms[kind] = pintcomm.NCCLComm(world.Dup(), transport=transport)
    return _comms[kind]


class Rig:
    """A rank's group, and ways to get arrays to its device and back."""

    def __init__(self, world, kind):
        self.world, self.kind = world, kind
        self.rank, self.size = world.rank, world.size
        self.comm = comm_of(world, kind)
        self.group = pintcomm.Communicator(self.comm)
        self.xp = np if kind == "host" else pintcomm.Device("gpu").xp

    def put(self, values, dtype=None):
        return self.xp.asarray(np.array(values, dtype))

    def get(self, array):
        return np.asarray(array) if self.kind == "host" else array.get()

    def expect(self, array, expected):
        assert isinstance(array, self.xp.ndarray)
        expected = np.broadcast_to(np.asarray(expected).astype(array.dtype), array.shape)
        np.testing.assert_array_equal(self.get(array), expected, strict=True)

    def calls(self, operation):
        return sum(tally.calls for key, tally in self.comm.stats.items() if key[0] == operation)


def _with_rig(world, module, name, kind):
    test = getattr(importlib.import_module(module), name).body
    rig = Rig(world, kind)
    test(rig)
    rig.group.close()


def in_groups(*sizes, kinds=KINDS):
    """Run `test(rig)` on each number of ranks, for each kind of group."""

    def decorate(test):
        def launcher(size, kind):
            call_on_ranks(size, _with_rig, test.__module__, test.__name__, kind, gpu=kind != "host")

        functools.update_wrapper(launcher, test)
        del launcher.__wrapped__
        launcher.body = test
        cases = [
            pytest.param(size, kind, marks=[] if kind == "host" else [pytest.mark.gpu])
            for kind in kinds
            for size in sizes
        ]
        return pytest.mark.parametrize(("size", "kind"), cases)(launcher)

    return decorate


def adasum_by_tree(vectors):
    """The definition: neighbours merge down to a power of two, then a binary tree."""

    def pair(a, b):
        cross = np.vdot(a, b).real
        weights = [1 - cross / (2 * np.vdot(v, v).real) if v.any() else 1 for v in (a, b)]
        return weights[0] * a + weights[1] * b

    level = [np.asarray(v, np.result_type(v, np.float64)) for v in vectors]
    surplus = len(level) - 2 ** int(np.log2(len(level)))
    level = [pair(*level[2 * i : 2 * i + 2]) for i in range(surplus)] + level[2 * surplus :]
    while len(level) > 1:
        level = [pair(a, b) for a, b in zip(level[::2], level[1::2], strict=True)]
    return level[0]
