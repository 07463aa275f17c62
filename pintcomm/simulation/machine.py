"""What a rank takes of its machine: the device, its share of the cores, and memory."""

import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from pintcomm.comm.agreement import together
from pintcomm.comm.protocol import Comm
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.device import Device, cpu_device, gpu_address
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.settings import Parallel
from pintcomm.simulation.allocation import is_out_of_memory, sharing_memory_errors
from sweepers.kernels.backend import Backend
from sweepers.kernels.cpu import CpuBackend

_LESS_MEMORY = "Use a smaller grid, single precision, or parallel.space across more hosts."
_SURELY_NEEDED = 0.8
"""The share of a memory estimate that a run needs even where the estimate is high."""


@contextmanager
def occupy(
    world: Comm, layout: Layout, device: Device, parallel: Parallel
) -> Iterator[tuple[Ranks, Backend]]:
    """Collective, with the device current.

    After an error that only this rank may know of, nothing collective is freed.
    """
    with sharing_memory_errors(world):
        ranks = Ranks(world, layout)
        threads = _share_of_cores(world)
        backend: Backend = CpuBackend(parallel.threads or threads)
        if device != cpu_device:
            from sweepers.kernels.gpu import GpuBackend

            backend = GpuBackend(world.wait_for_device if world.Get_size() > 1 else None)
            ranks.start()
        try:
            yield ranks, backend
        except (InputError, ConvergenceError):
            ranks.free()
            raise
        ranks.free()


def _share_of_cores(world: Comm) -> int:
    """The cores that this rank may run on, divided among the ranks that may run there too."""
    can_ask = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if can_ask else set(range(os.cpu_count() or 1))
    host = socket.gethostname()
    rivals = sum(
        there == host and bool(cores & theirs) for there, theirs in world.allgather((host, cores))
    )
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(len(cores) // rivals, int(limit) if limit.isdecimal() else len(cores)))


def check_memory(world: Comm, device: Device, arrays: int, set_up: int, what: str) -> None:
    """Refuse a run whose bytes per rank, on its device and briefly on the host, cannot fit."""
    host = socket.gethostname()
    needs = {f"host {host}": (set_up, psutil.virtual_memory().total)}
    if device == cpu_device:
        needs = {place: (arrays + brief, size) for place, (brief, size) in needs.items()}
    else:
        card = f"GPU {gpu_address(device.id)} of {host}"
        needs[card] = (arrays, device.xp.cuda.runtime.memGetInfo()[1])
    everyone = world.allgather(needs)
    for place, (_, size) in (item for theirs in everyone for item in theirs.items()):
        needed = sum(theirs[place][0] for theirs in everyone if place in theirs)
        if needed > size:
            raise InputError(
                f"{what} needs about {_gibibytes(needed)} of memory on {place}, which has "
                f"{_gibibytes(size)}. {_LESS_MEMORY}"
            )
    place = next(reversed(needs))
    refusal = f"{what} needs about {_gibibytes(arrays)} of memory on {place}"
    together(world, lambda: _try_allocating(device, int(_SURELY_NEEDED * arrays), refusal))


def _try_allocating(device: Device, count: int, refusal: str) -> None:
    """Meet a limit on the process, or a GPU that others fill, while all ranks can be told."""
    try:
        device.xp.empty(count, "uint8")  # never touched, so it costs no time
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{refusal}, and could not get it. {_LESS_MEMORY}") from error
    if device != cpu_device:
        device.xp.get_default_memory_pool().free_all_blocks()


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:,.{max(0, 2 - int(math.log10(max(count / 2**30, 1))))}f} GiB"
