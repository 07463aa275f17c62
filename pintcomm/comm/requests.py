"""Requests for transfers that are not finished when MPI's part of them is."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from mpi4py import MPI

from pintcomm.comm import streams
from pintcomm.comm.endpoint import Endpoint, Subject
from pintcomm.comm.staging import View
from pintcomm.device import load_cupy
from pintcomm.errors import CommError

_Statuses = list[MPI.Status] | None


def fill_status(status: MPI.Status, source: int, tag: int, nbytes: int) -> None:
    status.Set_source(source)
    status.Set_tag(tag)
    status.Set_elements(MPI.BYTE, nbytes)
    status.Set_cancelled(False)


class Transfer:
    """An MPI request, the memory it uses, and the copy to the device that follows it."""

    def __init__(
        self,
        endpoint: Endpoint,
        request: MPI.Request,
        subject: Subject,
        read: View | None = None,
        written: View | None = None,
        is_message: bool = True,
    ) -> None:
        self.endpoint, self.request, self.subject = endpoint, request, subject
        self.status = MPI.Status()
        self._read, self._written, self._is_message = read, written, is_message
        self.error: CommError | None = None
        """Found while posting, and raised on completion, where MPI would raise it."""
        self._arrived = False
        self._uploaded: Any = None
        if written is not None and written.staged:
            # Kernels queued before now may still use the buffer, so the upload follows them.
            self._device_id = streams.current_device()
            queues = (streams.current_stream().ptr, *written.buffer.memory.streams)
            self._earlier_work = [streams.mark(stream) for stream in queues]
        if _dropped:
            _reap()

    def advance(self) -> bool:
        """Whether all is done. Never blocks."""
        if not self._arrived:
            if not self._test():
                return False
            self._arrived = True
            if self._written and self._written.staged and not self.status.Is_cancelled():
                self._upload(self._written)
        return self._uploaded is None or self._uploaded.done

    def _test(self) -> bool:
        if self.error is not None:
            self._arrived = True
            raise self.error
        try:
            return self.request.Test(self.status)
        except MPI.Exception as error:
            self._arrived = True
            if error.Get_error_class() != MPI.ERR_TRUNCATE or self._written is None:
                raise
            raise CommError(
                f"{_in_words(self.subject)}: the message is longer than the buffer's "
                f"{self._written.buffer.nbytes} bytes ({error})"
            ) from error

    def _upload(self, view: View) -> None:
        with load_cupy().cuda.Device(self._device_id):
            stream = streams.copy_stream(self._device_id)
            for event in self._earlier_work:
                stream.wait_event(event)
            view.upload(
                stream.ptr, self.status.Get_elements(MPI.BYTE) if self._is_message else None
            )
            self._uploaded = streams.mark(stream.ptr)

    def wait(self) -> None:
        try:
            self.endpoint.poll(lambda: self.advance() or self._arrived, self.subject)
            self.endpoint.poll(self.advance, self.subject, on_device=True)
        except BaseException:
            self.drop()
            raise

    def drop(self) -> None:
        """Keep the memory alive for as long as MPI may use it, though nobody waits any more."""
        if self not in _dropped:
            _dropped.append(self)

    def report(self, status: MPI.Status | None) -> None:
        if status is not None:
            own = self.status
            received = max(0, own.Get_elements(MPI.BYTE)) if self._written else 0
            fill_status(status, own.source, own.tag, received)
            status.Set_cancelled(own.Is_cancelled())


_dropped: list[Transfer] = []


def _reap() -> None:
    for transfer in list(_dropped):
        if transfer.advance():
            _dropped.remove(transfer)


def _in_words(subject: Subject) -> str:
    return subject if isinstance(subject, str) else subject()


class Request:
    """A staged transfer. Once it is complete, received data is on the device, for any stream.

    It is not an `MPI.Request`, because MPI's `Waitall` would skip the copy to the device. The
    list forms here take MPI's requests too.
    """

    def __init__(self, transfer: Transfer | None = None) -> None:
        self._transfer = transfer

    def __bool__(self) -> bool:
        return self._transfer is not None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Request | MPI.Request):
            return self is other or not (self or other)
        return NotImplemented

    def __del__(self) -> None:
        self.Free()

    def Get_status(self, status: MPI.Status | None = None) -> bool:
        """As `Test`, but the request stays active."""
        if self._transfer is None:
            return MPI.Request().Test(status)
        if done := self._transfer.advance():
            self._transfer.report(status)
        return done

    def Test(self, status: MPI.Status | None = None) -> bool:
        if done := self.Get_status(status):
            self._transfer = None
        elif self._transfer is not None:
            self._transfer.endpoint.link.serve()
        return done

    def Wait(self, status: MPI.Status | None = None) -> Literal[True]:
        if self._transfer is not None:
            self._transfer.wait()
        self.Test(status)
        return True

    def Cancel(self) -> None:
        """As in MPI, the request must still be completed, and its status says what happened."""
        if self._transfer is not None and self._transfer.request:
            self._transfer.request.Cancel()

    def Free(self) -> None:
        """Let the transfer finish by itself."""
        if self._transfer is not None:
            self._transfer.drop()
            self._transfer = None

    def wait(self, status: MPI.Status | None = None) -> None:
        self.Wait(status)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, None]:
        return self.Test(status), None

    cancel, free = Cancel, Free

    @staticmethod
    def Testall(requests: Sequence[Any], statuses: _Statuses = None) -> bool:
        done = [request.Get_status() for request in requests]  # Each one is helped along.
        if all(done):
            for index, request in enumerate(requests):
                request.Wait(_status_at(statuses, index))
        return all(done)

    @staticmethod
    def Testany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, bool]:
        for index, request in enumerate(requests):
            if request and request.Test(status):
                return index, True
        return MPI.UNDEFINED, not any(requests) and MPI.Request().Test(status)

    @staticmethod
    def Testsome(requests: Sequence[Any], statuses: _Statuses = None) -> list[int] | None:
        if not any(requests):
            return None
        done = [index for index, request in enumerate(requests) if request and request.Get_status()]
        for position, index in enumerate(done):
            requests[index].Wait(_status_at(statuses, position))
        return done

    @staticmethod
    def Waitall(requests: Sequence[Any], statuses: _Statuses = None) -> Literal[True]:
        _poll(requests, lambda: Request.Testall(requests, statuses))
        return True

    @staticmethod
    def Waitany(requests: Sequence[Any], status: MPI.Status | None = None) -> int:
        _poll(requests, lambda: _any_done(requests))
        return Request.Testany(requests, status)[0]

    @staticmethod
    def Waitsome(requests: Sequence[Any], statuses: _Statuses = None) -> list[int] | None:
        _poll(requests, lambda: _any_done(requests))
        return Request.Testsome(requests, statuses)


class WatchedRequest(MPI.Request):
    """An ordinary request whose waits honour the timeout, and answer offers meanwhile."""

    endpoint: Endpoint
    subject: Subject
    keeps: Any

    def Wait(self, status: MPI.Status | None = None) -> Literal[True]:
        self.endpoint.poll(lambda: MPI.Request.Test(self, status), self.subject)
        return True

    def wait(self, status: MPI.Status | None = None) -> Any:
        self.endpoint.poll(self.Get_status, self.subject)
        return super().wait(status)

    def Test(self, status: MPI.Status | None = None) -> bool:
        self.endpoint.link.serve()
        return super().Test(status)


def watch(endpoint: Endpoint, request: MPI.Request, subject: Subject, keeps: Any = None) -> Any:
    """`keeps` is device memory, of which MPI's request holds only the address."""
    if keeps is None and not endpoint.watchful:
        return request
    watched = WatchedRequest(request)
    watched.endpoint, watched.subject, watched.keeps = endpoint, subject, keeps
    return watched


def _status_at(statuses: _Statuses, index: int) -> MPI.Status | None:
    if statuses is None:
        return None
    statuses.extend(MPI.Status() for _ in range(index + 1 - len(statuses)))
    return statuses[index]


def _any_done(requests: Sequence[Any]) -> bool:
    return not any(requests) or any(request and request.Get_status() for request in requests)


def _poll(requests: Sequence[Any], ready: Callable[[], bool]) -> None:
    """Wait under the shortest timeout among the requests' communicators."""
    known = [
        (request, request._transfer if isinstance(request, Request) else request)
        for request in requests
        if request and isinstance(request, Request | WatchedRequest)
    ]
    endpoints = [origin.endpoint for _, origin in known if origin is not None]
    if not endpoints:
        while not ready():
            pass
        return

    def pending() -> str:
        subjects = [origin.subject for one, origin in known if origin and not one.Get_status()]
        return " and ".join(map(_in_words, subjects)) or "a list of requests"

    min(endpoints, key=lambda each: each.options.timeout or float("inf")).poll(ready, pending)
