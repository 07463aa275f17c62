"""Sends, receives and probes on buffers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from pintcomm.comm import messages, streams
from pintcomm.comm.buffers import Buffer, describe, find_memory, host_bytes
from pintcomm.comm.endpoint import message_in_words
from pintcomm.comm.exchange import Exchange, Message
from pintcomm.comm.methods import Methods, named
from pintcomm.comm.methods.guards import GuardedMessage
from pintcomm.comm.requests import watch
from pintcomm.device import load_cupy

_ANY_SOURCE, _ANY_TAG, _BYTE = MPI.ANY_SOURCE, MPI.ANY_TAG, MPI.BYTE
_Status = MPI.Status | None
_QUICK_LOOKS = range(64)
"""A message on its way comes sooner than a polling wait, which yields the core, would notice."""


def _message(spec: Any, peer: int, tag: int, writable: bool = False) -> Message | None:
    if peer == MPI.PROC_NULL:
        return None
    return describe(bytearray() if spec is None else spec, writable=writable), peer, tag


def _plain_room(spec: Any) -> int:
    """The bytes that a plain host buffer holds, or 0. A probed message is lost if it is unfit."""
    room = host_bytes(spec)
    if room <= 0:
        return 0
    if isinstance(spec, np.ndarray):
        return room if spec.flags.carray else 0
    return room if spec[0].flags.carray and room <= spec[0].nbytes else 0


def _copy_of(buffer: Buffer) -> Buffer:
    memory = buffer.memory
    if not memory.on_device:
        return replace(buffer, memory=find_memory(memory.owner.copy(order="K"), writable=False))
    copy = find_memory(load_cupy().empty(memory.nbytes, np.uint8), writable=False)
    stream = streams.current_stream().ptr
    streams.order(memory.streams, [stream])
    streams.copy(copy.address, memory.address, memory.nbytes, stream)
    return replace(buffer, memory=copy)


def _non_blocking_send(name: str) -> Any:
    inherited = getattr(MPI.Intracomm, name)

    def method(self: Methods, buf: Any, dest: int, tag: int = 0) -> Any:
        endpoint = self._endpoint
        if (nbytes := host_bytes(buf)) <= 0:
            return messages.send(endpoint, name, name, buf, dest, tag)
        request = inherited(self, buf, dest, tag)
        endpoint.stats.add(name, "mpi", nbytes)
        if not endpoint.watchful:
            return request
        return watch(endpoint, request, partial(message_in_words, name, "to", dest, tag))

    return named(name, method)


def _send_in_mode(name: str) -> Any:
    def method(self: Methods, buf: Any, dest: int, tag: int = 0) -> None:
        messages.send(self._endpoint, name, "I" + name.lower(), buf, dest, tag).Wait()

    return named(name, method)


class PointToPointMethods(Methods):
    Isend, Issend = map(_non_blocking_send, ("Isend", "Issend"))
    Ibsend, Irsend = map(_non_blocking_send, ("Ibsend", "Irsend"))
    Ssend, Bsend, Rsend = map(_send_in_mode, ("Ssend", "Bsend", "Rsend"))

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Send, and return once `buf` may be reused."""
        endpoint = self._endpoint
        if endpoint.plain and (nbytes := host_bytes(buf)) > 0:
            endpoint.mpi.Send(buf, dest, tag)
            endpoint.stats.add("Send", "mpi", nbytes)
        else:
            Exchange(endpoint, "Send", _message(buf, dest, tag), None).run(None)

    def Recv(
        self, buf: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG, status: _Status = None
    ) -> None:
        """Receive, and return once the data is in `buf`."""
        endpoint = self._endpoint
        if endpoint.plain and (room := _plain_room(buf)):
            nbytes = self._receive("Recv", buf, room, source, tag, status)
            endpoint.stats.add("Recv", "mpi", nbytes)
        else:
            Exchange(endpoint, "Recv", None, _message(buf, source, tag, True)).run(status)

    def _receive(
        self, name: str, buf: Any, room: int, source: int, tag: int, status: _Status
    ) -> int:
        """Probing first gives the size of a message that is too long, which MPI does not tell."""
        endpoint, status = self._endpoint, status or MPI.Status()
        message: Any
        if endpoint.link.mailbox is None:
            message = endpoint.mpi.Mprobe(source, tag, status)
        else:
            look = endpoint.mpi.Improbe
            for _ in _QUICK_LOOKS:
                if message := look(source, tag, status):
                    break
            else:
                message = messages.probe(endpoint, name, look, source, tag, status)
        if (nbytes := status.Get_elements(_BYTE)) > room:
            raise messages.discard(name, message, status, room)
        message.Recv(buf)
        return nbytes

    def Irecv(self, buf: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG) -> Any:
        """Start a receive. A staged one returns a `pintcomm.Request`."""
        endpoint = self._endpoint
        if (nbytes := host_bytes(buf)) <= 0:
            return messages.post_receive(endpoint, buf, source, tag)
        request = endpoint.mpi.Irecv(buf, source, tag)
        endpoint.stats.add("Irecv", "mpi", nbytes)
        if endpoint.watchful:
            subject = partial(message_in_words, "Irecv", "from", source, tag)
            request = watch(endpoint, request, subject)
        endpoint.link.note_receive(source, tag, request)
        return request

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = _ANY_SOURCE,
        recvtag: int = _ANY_TAG,
        status: _Status = None,
    ) -> None:
        """Send one message and receive another."""
        endpoint = self._endpoint
        nbytes, room = host_bytes(sendbuf), _plain_room(recvbuf)
        if endpoint.plain and nbytes > 0 and room:
            request = endpoint.mpi.Isend(sendbuf, dest, sendtag)
            try:
                self._receive("Sendrecv", recvbuf, room, source, recvtag, status)
            finally:
                request.Wait()
            endpoint.stats.add("Sendrecv", "mpi", nbytes)
        else:
            out, into = _message(sendbuf, dest, sendtag), _message(recvbuf, source, recvtag, True)
            Exchange(endpoint, "Sendrecv", out, into).run(status)

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = _ANY_SOURCE,
        recvtag: int = _ANY_TAG,
        status: _Status = None,
    ) -> None:
        """Send `buf`, and receive into it."""
        out, into = _message(buf, dest, sendtag), _message(buf, source, recvtag, True)
        if out and into:
            out = _copy_of(out[0]), dest, sendtag
        Exchange(self._endpoint, "Sendrecv_replace", out, into).run(status)

    def Iprobe(
        self, source: int = _ANY_SOURCE, tag: int = _ANY_TAG, status: _Status = None
    ) -> bool:
        """Look for a message. A device `Send` that is probed for comes through MPI."""
        messages.make_way(self._endpoint, source, tag, blocking=False)
        return self._endpoint.mpi.Iprobe(source, tag, status)

    def Probe(self, source: int = _ANY_SOURCE, tag: int = _ANY_TAG, status: _Status = None) -> Any:
        """Wait for a message."""
        endpoint = self._endpoint
        return messages.probe(endpoint, "Probe", endpoint.mpi.Iprobe, source, tag, status)

    def Improbe(
        self, source: int = _ANY_SOURCE, tag: int = _ANY_TAG, status: _Status = None
    ) -> Any:
        """Look for a message, and reserve it for a receive into host memory."""
        messages.make_way(self._endpoint, source, tag, blocking=False)
        message = self._endpoint.mpi.Improbe(source, tag, status)
        return None if message is None else GuardedMessage(message)

    def Mprobe(self, source: int = _ANY_SOURCE, tag: int = _ANY_TAG, status: _Status = None) -> Any:
        """Wait for a message, and reserve it for a receive into host memory."""
        endpoint = self._endpoint
        look = endpoint.mpi.Improbe
        return GuardedMessage(messages.probe(endpoint, "Mprobe", look, source, tag, status))
