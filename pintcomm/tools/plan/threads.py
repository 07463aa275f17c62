"""Time ranks within one process: threads, of which one runs at a time.

SymPy and Numba are not safe in threads, so a rank holds one lock for as long as it runs, and gives
it up only to wait for a message.
"""

# mypy: disable-error-code="override"
# `Alone` refuses every transfer, so its signatures promise never to return.

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pintcomm.comm.protocol import Alone

_Result = TypeVar("_Result")
_COLLECTIVE = -1


class _Abandoned(Exception):
    """Another rank has failed, so the message will never come."""


@dataclass
class _Post:
    turn: threading.Condition = field(default_factory=threading.Condition)
    boxes: dict[tuple[int, int, int], deque[Any]] = field(
        default_factory=lambda: defaultdict(deque)
    )
    """By source, destination and tag."""
    errors: list[BaseException] = field(default_factory=list)


@dataclass(frozen=True)
class _Request:
    Wait: Callable[[], None]


class ThreadComm(Alone):
    """What the controller needs across time, for host arrays. Sends are buffered."""

    def __init__(self, post: _Post, rank: int, size: int) -> None:
        super().__init__()
        self._post, self.rank, self.size = post, rank, size

    def _put(self, content: Any, dest: int, tag: int) -> None:
        self._post.boxes[self.rank, dest, tag].append(content)
        self._post.turn.notify_all()

    def _take(self, source: int, tag: int) -> Any:
        box = self._post.boxes[source, self.rank, tag]
        self._post.turn.wait_for(lambda: box or self._post.errors)
        if self._post.errors:
            raise _Abandoned
        return box.popleft()

    def Split(self, color: int = 0, key: int = 0) -> "ThreadComm":
        """All ranks lie across time, so none is parted from another."""
        return self

    def allgather(self, sendobj: Any) -> list[Any]:
        for rank in range(self.size):
            self._put(sendobj, rank, _COLLECTIVE)
        return [self._take(rank, _COLLECTIVE) for rank in range(self.size)]

    def gather(self, sendobj: Any, root: int = 0) -> list[Any]:
        return self.allgather(sendobj)

    def bcast(self, obj: Any, root: int = 0) -> Any:
        return self.allgather(obj)[root]

    def Barrier(self) -> None:
        self.allgather(None)

    def Bcast(self, buf: Any, root: int = 0) -> None:
        buf[...] = self.bcast(buf.copy() if self.rank == root else None, root)

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        self._put(buf.copy(), dest, tag)

    def Recv(self, buf: Any, source: int = 0, tag: int = 0, status: Any = None) -> None:
        buf[...] = self._take(source, tag)

    def Issend(self, buf: Any, dest: int, tag: int = 0) -> _Request:
        self.Send(buf, dest, tag)
        return _Request(lambda: None)

    def Irecv(self, buf: Any, source: int = 0, tag: int = 0) -> _Request:
        return _Request(lambda: self.Recv(buf, source, tag))


def on_threads(size: int, action: Callable[[ThreadComm], _Result]) -> _Result:
    """What `action` gives on rank 0, which is the calling thread; or any rank's first error."""
    post, results = _Post(), {}

    def serve(rank: int) -> None:
        try:
            with post.turn:
                results[rank] = action(ThreadComm(post, rank, size))
        except BaseException as error:
            post.errors.append(error)
            with post.turn:
                post.turn.notify_all()

    others = [threading.Thread(target=serve, args=(rank,), daemon=True) for rank in range(1, size)]
    for thread in others:
        thread.start()
    serve(0)
    for thread in others:
        thread.join()
    if post.errors:
        raise post.errors[0]
    return results[0]
