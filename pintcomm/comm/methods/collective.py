"""Collectives on buffers."""

from typing import Any

import numpy as np
from mpi4py import MPI

from pintcomm.comm import collectives
from pintcomm.comm.buffers import Form, host_bytes
from pintcomm.comm.calls import FORMS
from pintcomm.comm.methods import Methods, named

_SUM, _IN_PLACE, _NDARRAY = MPI.SUM, MPI.IN_PLACE, np.ndarray
_IS_SPLIT = {  # Whether the send and the receive buffer have a block for each rank.
    name: tuple(form is not Form.ONE for form in forms)
    for blocking, forms in FORMS.items()
    for name in (blocking, "I" + blocking.lower())
}


def _is_real(spec: Any) -> bool:
    """For a buffer that `host_bytes` has passed. Complex MAX and MIN take the long way, to fail."""
    array = spec[0] if isinstance(spec, (list, tuple)) else spec
    return not hasattr(array, "dtype") or array.dtype.kind != "c"


def _plain_bytes(self: Methods, name: str, sendbuf: Any, recvbuf: Any, op: MPI.Op = _SUM) -> int:
    """The bytes to count if MPI can take this call as it is, and else 0."""
    endpoint = self._endpoint
    send_is_split, recv_is_split = _IS_SPLIT[name]
    sent = host_bytes(sendbuf, endpoint.size if send_is_split else 1)
    received = host_bytes(recvbuf, endpoint.size if recv_is_split else 1)
    if sent < 0 or received < 0 or not endpoint.plain:
        return 0
    return (sent or received) if op is _SUM or _is_real(sendbuf if sent else recvbuf) else 0


def _broadcast(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, buf: Any, root: int = 0) -> Any:
        if not (nbytes := _plain_bytes(self, name, buf, None)):
            return collectives.run(self._endpoint, name, buf, buf, root=root)
        request = inherited(self, buf, root)
        self._endpoint.stats.add(name, "mpi", nbytes)
        return request

    return named(name, method)


def _rooted(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, sendbuf: Any, recvbuf: Any, root: int = 0) -> Any:
        if not (nbytes := _plain_bytes(self, name, sendbuf, recvbuf)):
            return collectives.run(self._endpoint, name, sendbuf, recvbuf, root=root)
        request = inherited(self, sendbuf, recvbuf, root)
        self._endpoint.stats.add(name, "mpi", nbytes)
        return request

    return named(name, method)


def _among_all(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, sendbuf: Any, recvbuf: Any) -> Any:
        if not (nbytes := _plain_bytes(self, name, sendbuf, recvbuf)):
            return collectives.run(self._endpoint, name, sendbuf, recvbuf)
        request = inherited(self, sendbuf, recvbuf)
        self._endpoint.stats.add(name, "mpi", nbytes)
        return request

    return named(name, method)


def _reduction(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, sendbuf: Any, recvbuf: Any, op: MPI.Op = _SUM) -> Any:
        if not (nbytes := _plain_bytes(self, name, sendbuf, recvbuf, op)):
            return collectives.run(self._endpoint, name, sendbuf, recvbuf, op)
        request = inherited(self, sendbuf, recvbuf, op)
        self._endpoint.stats.add(name, "mpi", nbytes)
        return request

    return named(name, method)


def _rooted_reduction(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, sendbuf: Any, recvbuf: Any, op: MPI.Op = _SUM, root: int = 0) -> Any:
        if not (nbytes := _plain_bytes(self, name, sendbuf, recvbuf, op)):
            return collectives.run(self._endpoint, name, sendbuf, recvbuf, op, root)
        request = inherited(self, sendbuf, recvbuf, op, root)
        self._endpoint.stats.add(name, "mpi", nbytes)
        return request

    return named(name, method)


def _scattered_reduction(name: str) -> Any:
    def method(
        self: Methods, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = _SUM
    ) -> Any:
        return collectives.run(self._endpoint, name, sendbuf, recvbuf, op, recvcounts=recvcounts)

    return named(name, method)


_allreduce = _reduction("Allreduce")


class CollectiveMethods(Methods):
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = _SUM) -> None:
        """Reduce to all ranks."""
        endpoint = self._endpoint
        engine = endpoint.link.engine
        # The commonest calls, on the host and on the device, skip the general reading of buffers.
        if (
            type(recvbuf) is _NDARRAY
            and op is _SUM
            and endpoint.plain
            and (sendbuf is _IN_PLACE or type(sendbuf) is _NDARRAY)
            and (nbytes := host_bytes(recvbuf)) > 0
        ):
            endpoint.mpi.Allreduce(sendbuf, recvbuf)
            endpoint.stats.add("Allreduce", "mpi", nbytes)
        elif (
            engine is not None
            and isinstance(recvbuf, engine.array_type)
            and endpoint.lean
            and engine.allreduce_arrays(sendbuf, recvbuf, op)
        ):
            endpoint.stats.add("Allreduce", "nccl", recvbuf.nbytes)
        else:
            _allreduce(self, sendbuf, recvbuf, op)

    Iallreduce = _reduction("Iallreduce")
    Bcast, Ibcast = map(_broadcast, ("Bcast", "Ibcast"))
    Reduce, Ireduce = map(_rooted_reduction, ("Reduce", "Ireduce"))
    Gather, Igather = map(_rooted, ("Gather", "Igather"))
    Gatherv, Igatherv = map(_rooted, ("Gatherv", "Igatherv"))
    Scatter, Iscatter = map(_rooted, ("Scatter", "Iscatter"))
    Scatterv, Iscatterv = map(_rooted, ("Scatterv", "Iscatterv"))
    Allgather, Iallgather = map(_among_all, ("Allgather", "Iallgather"))
    Allgatherv, Iallgatherv = map(_among_all, ("Allgatherv", "Iallgatherv"))
    Alltoall, Ialltoall = map(_among_all, ("Alltoall", "Ialltoall"))
    Alltoallv, Ialltoallv = map(_among_all, ("Alltoallv", "Ialltoallv"))
    Scan, Iscan = map(_reduction, ("Scan", "Iscan"))
    Exscan, Iexscan = map(_reduction, ("Exscan", "Iexscan"))
    Reduce_scatter = _scattered_reduction("Reduce_scatter")
    Ireduce_scatter = _scattered_reduction("Ireduce_scatter")
    Reduce_scatter_block = _reduction("Reduce_scatter_block")
    Ireduce_scatter_block = _reduction("Ireduce_scatter_block")
