"""Device memory, which is host memory that only the stand-in's own work may touch."""

import ctypes

import numpy as np

from cupy import _streams

_live = {}


class Memory:
    def __init__(self, array):
        self._array, self._live, self._streams = array, _live, _streams
        self.ptr = array.ctypes.data if array.size else 0
        self.size = array.nbytes
        self.device_id = _streams.this_thread.device
        _live[id(self)] = (self.ptr, self.size, self.device_id)

    def __del__(self):
        del self._live[id(self)]
        if self._streams._busy:
            self._streams.freed_too_early.append(self._array)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self):
        return self.ptr


def device_of(address, nbytes=1):
    """The device that holds all of this range, or None."""
    for start, size, device in _live.copy().values():
        if start <= address and address + nbytes <= start + size:
            return device
    return None


def at(address, nbytes):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))


class MemoryPool:
    def used_bytes(self):
        return sum(-(-size // 512) * 512 for _, size, _ in _live.copy().values())

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


class PinnedMemoryPool:
    def free_all_blocks(self):
        pass


def alloc_pinned_memory(size):
    """Like a pool's block, it may be larger than was asked for, and holds rubbish."""
    return memoryview(np.full(size + 8, 0xA5, np.uint8))
