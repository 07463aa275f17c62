"""What the solver needs of a communicator, and a one-rank communicator that needs no MPI."""

from typing import Any, NoReturn, Protocol

from pintcomm.comm.libraries.streams import busy_stream
from pintcomm.comm.stats import Route, Stats
from pintcomm.errors import CommError


class Comm(Protocol):
    """The methods that move buffers are called only on several ranks."""

    stats: Stats

    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def Split(self, color: int = 0, key: int = 0) -> "Comm": ...
    def Free(self) -> None: ...
    def start(self) -> None: ...
    def route(self, operation: str, buffer: Any, op: Any = None) -> Route: ...
    def wait_for_device(self) -> None: ...
    def Barrier(self) -> None: ...
    def Ibarrier(self) -> Any: ...
    def bcast(self, obj: Any, root: int = 0) -> Any: ...
    def allgather(self, sendobj: Any) -> list[Any]: ...
    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None: ...
    def Send(self, buf: Any, dest: int, tag: int = ...) -> None: ...
    def Recv(self, buf: Any, source: int = ..., tag: int = ..., status: Any = ...) -> None: ...
    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = ...,
        recvbuf: Any = ...,
        source: int = ...,
        recvtag: int = ...,
    ) -> None: ...
    def Issend(self, buf: Any, dest: int, tag: int = ...) -> Any: ...
    def Irecv(self, buf: Any, source: int = ..., tag: int = ...) -> Any: ...
    def Bcast(self, buf: Any, root: int = ...) -> None: ...
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Any = ...) -> None: ...
    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Any = ...) -> Any: ...
    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None: ...
    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None: ...


class Alone:
    """The communicator of a process that runs by itself."""

    rank = 0
    size = 1

    def __init__(self) -> None:
        self.stats = Stats()

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self.size

    def Split(self, color: int = 0, key: int = 0) -> "Alone":
        return Alone()

    def Free(self) -> None:
        """There is nothing to free."""

    def start(self) -> None:
        """There is nothing to start."""

    def route(self, operation: str, buffer: Any, op: Any = None) -> Route:
        return Route("none", "there is only one rank")

    def wait_for_device(self) -> None:
        if (stream := busy_stream()) is not None:
            stream.synchronize()

    def Barrier(self) -> None:
        self.wait_for_device()

    def bcast(self, obj: Any, root: int = 0) -> Any:
        return obj

    def allgather(self, sendobj: Any) -> list[Any]:
        return [sendobj]

    def gather(self, sendobj: Any, root: int = 0) -> list[Any]:
        return [sendobj]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CommError("a process that runs without MPI has no rank to exchange buffers with")

    Send = Recv = Sendrecv = Issend = Irecv = _refuse
    Ibarrier = Bcast = Allreduce = Iallreduce = Allgatherv = Alltoallv = _refuse
