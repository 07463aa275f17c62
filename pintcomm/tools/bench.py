"""Latency and bandwidth of the communicator, by operation, size and transport."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pintcomm.comm.launcher import launcher_mismatch, load_mpi
from pintcomm.comm.placement import choose_device
from pintcomm.device import Device, cpu_device
from pintcomm.errors import InputError
from pintcomm.simulation.allocation import sharing_memory_errors

if TYPE_CHECKING:
    from pintcomm.comm.nccl_comm import NCCLComm

OPERATIONS = ("Allreduce", "Bcast", "Alltoall", "Sendrecv", "Issend")
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_LARGEST = 2**31
_SAMPLE_SECONDS = 0.005
_MOST_CALLS = 200
_LESS_MEMORY = "Use smaller --sizes, or end other programs that hold memory there."


@dataclass(frozen=True)
class Timing:
    """Seconds per call on the slowest rank: the median of the samples, and their range."""

    operation: str
    memory: str
    transport: str
    nbytes: int
    seconds: float
    fastest: float
    slowest: float

    @property
    def bandwidth(self) -> float:
        """Bytes of one rank's buffer per second."""
        return self.nbytes / self.seconds

    @property
    def path(self) -> str:
        return f"{self.memory}, {self.transport}"


@dataclass(frozen=True)
class Benchmark:
    timings: list[Timing]
    setting: str
    """The ranks and hardware behind the figures."""
    is_first_rank: bool


def read_size(text: str) -> int:
    """The bytes in `4096`, `64K` or `32MiB`."""
    match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:([kmg])i?)?b?\s*", text.lower())
    nbytes = int(match[1]) * _UNITS[match[2] or ""] if match else 0
    if not 0 < nbytes <= _LARGEST or nbytes % 8:
        raise InputError(f"a size is a multiple of 8 bytes up to 2G, such as 64K, not {text!r}")
    return nbytes


def read_operation(text: str) -> str:
    for operation in OPERATIONS:
        if operation.lower() == text.strip().lower():
            return operation
    raise InputError(f"the operations are {', '.join(OPERATIONS)}, not {text!r}")


def bench(
    sizes: Sequence[int], operations: Sequence[str], device: str = "auto", samples: int = 5
) -> Benchmark:
    """Time each operation on float64 buffers over all ranks of the job. Collective."""
    if mismatch := launcher_mismatch():
        raise InputError(mismatch)
    mpi, obstacle = load_mpi()
    if mpi is None:
        raise InputError(f"bench needs an MPI library ({obstacle}); pip install mpich")
    from pintcomm.comm.nccl_comm import NCCLComm

    with contextlib.ExitStack() as stack:
        without_nccl = stack.enter_context(NCCLComm(mpi.COMM_WORLD, transport="mpi"))
        stack.enter_context(sharing_memory_errors(without_nccl, _LESS_MEMORY))
        chosen = stack.enter_context(choose_device(device, without_nccl))
        paths = [(without_nccl, cpu_device)]
        if chosen != cpu_device:
            with_nccl = stack.enter_context(NCCLComm(mpi.COMM_WORLD))
            with_nccl.start()
            paths += [(without_nccl, chosen), (with_nccl, chosen)]
        timings = [
            timing
            for operation in dict.fromkeys(operations)
            for timing in _time_operation(operation, paths, sorted(set(sizes)), samples)
        ]
        return Benchmark(timings, describe_setting(without_nccl, chosen), without_nccl.rank == 0)


def _time_operation(
    operation: str, paths: list[tuple["NCCLComm", Device]], sizes: list[int], samples: int
) -> Iterator[Timing]:
    seen = set()
    for comm, device in paths:
        memory = "host" if device == cpu_device else "GPU"
        transport = comm.bcast(comm.route(operation, device.xp.zeros(1)).transport)
        if (memory, transport) in seen:
            continue
        seen.add((memory, transport))
        blocks = comm.size if operation == "Alltoall" else 1
        for count in sorted({-(-nbytes // (8 * blocks)) * blocks for nbytes in sizes}):
            send, receive = device.xp.ones(count), device.xp.zeros(count)
            [seconds] = time_calls(comm, [exchange(operation, comm, send, receive)], samples)
            median = float(np.median(seconds))
            yield Timing(operation, memory, transport, 8 * count, median, *_range(seconds))


def _range(seconds: np.ndarray) -> tuple[float, float]:
    return float(seconds.min()), float(seconds.max())


def exchange(operation: str, comm: "NCCLComm", send: Any, receive: Any) -> Callable[[], object]:
    """One call of `operation`. Messages between pairs of ranks go round a ring."""
    from pintcomm.comm.messages.requests import Request

    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    calls: dict[str, Callable[[], object]] = {
        "Allreduce": lambda: comm.Allreduce(send, receive),
        "Bcast": lambda: comm.Bcast(receive if comm.rank else send),
        "Alltoall": lambda: comm.Alltoall(send, receive),
        "Sendrecv": lambda: comm.Sendrecv(send, after, recvbuf=receive, source=before),
        "Issend": lambda: Request.Waitall([comm.Irecv(receive, before), comm.Issend(send, after)]),
    }
    return calls[operation]


def time_calls(comm: "NCCLComm", calls: Sequence[Callable[[], object]], samples: int) -> np.ndarray:
    """Seconds per call on the slowest rank, shaped (calls, samples). The calls take turns."""

    def sample(call: Callable[[], object], repeats: int) -> float:
        comm.Barrier()
        started = time.perf_counter()
        for _ in range(repeats):
            call()
        comm.wait_for_device()
        return max(comm.allgather(time.perf_counter() - started)) / repeats

    plans = []
    for call in calls:
        sample(call, 1)  # connects the peers and allocates
        plans.append((call, min(1 + int(_SAMPLE_SECONDS / sample(call, 1)), _MOST_CALLS)))
    return np.array([[sample(*plan) for plan in plans] for _ in range(samples)]).T


def describe_setting(comm: "NCCLComm", device: Device) -> str:
    """One line on the ranks, the MPI library and the GPUs. Collective."""
    mpi, _ = load_mpi()
    vendor, version = mpi.get_vendor()
    ranks = "1 rank (no data leaves the process)" if comm.size == 1 else f"{comm.size} ranks"
    setting = f"{ranks}, {vendor} {'.'.join(map(str, version))}"
    if device == cpu_device:
        return setting
    name, address = identify_gpu(device)
    gpus = len(set(comm.allgather((os.uname().nodename, address))))
    sharing = "; ranks take turns on a GPU" if gpus < comm.size else ""
    return f"{setting}, {gpus} x {name}{sharing}"


def identify_gpu(device: Device) -> tuple[str, str]:
    """The GPU's model and its PCI address."""
    runtime = device.xp.cuda.runtime
    name = runtime.getDeviceProperties(device.id)["name"]
    return name.decode(), runtime.deviceGetPCIBusId(device.id)
