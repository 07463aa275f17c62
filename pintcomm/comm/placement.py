"""Giving each rank a device."""

from pintcomm.comm.protocol import Comm
from pintcomm.comm.world import host_ranks
from pintcomm.device import Device, cpu_device, find_gpus
from pintcomm.errors import InputError


def choose_device(choice: str | int | Device, comm: Comm) -> Device:
    """This rank's device: `"auto"`, `"cpu"`, `"gpu"` or a given one. Collective.

    The ranks on a host take its GPUs in turn. `"auto"` takes GPUs only if every rank has one.
    """
    rank_on_host, _ = host_ranks(comm)
    name = choice.strip().lower() if isinstance(choice, str) else None
    try:
        device, failure = _own_choice(choice if name is None else name, rank_on_host), ""
    except InputError as error:
        device, failure = cpu_device, str(error)
    failures, on_gpu = zip(*comm.allgather((failure, device != cpu_device)), strict=True)
    for rank, failure in enumerate(failures):
        if failure:
            raise InputError(failure if all(failures) else f"on rank {rank}, {failure}")
    if any(on_gpu) and not all(on_gpu):
        if all(comm.allgather(name == "auto")):
            return cpu_device
        raise InputError(
            f"rank {on_gpu.index(True)} would run on a GPU and rank {on_gpu.index(False)} on "
            "the CPU; all ranks need the same kind of device"
        )
    return device


def _own_choice(choice: str | int | Device, rank_on_host: int) -> Device:
    if choice in ("auto", "gpu"):
        count, obstacle = find_gpus()
        if not count and choice == "gpu":
            raise InputError(f"device 'gpu' was asked for, but {obstacle}")
        return Device(rank_on_host % count) if count else cpu_device
    if isinstance(choice, str) and choice != "cpu":
        raise InputError(f"device must be 'auto', 'cpu' or 'gpu', not {choice!r}")
    return Device(choice)
