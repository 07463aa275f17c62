"""Point-to-point messages that travel through MPI, staged where they must be."""

from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from pintcomm.comm import routing, streams
from pintcomm.comm.buffers import Buffer, describe, is_on_device
from pintcomm.comm.endpoint import Endpoint, message_in_words
from pintcomm.comm.requests import Request, Transfer, watch
from pintcomm.comm.staging import View
from pintcomm.errors import CommError


def view_for(endpoint: Endpoint, operation: str, buffer: Buffer) -> View:
    if buffer.memory.on_device:
        endpoint.check_usable(operation)
        streams.refuse_capture(operation, "here it goes through MPI")
    return View(buffer, routing.transport_without_nccl(operation, buffer) == "staged")


def transport_of(view: View) -> str:
    return "staged" if view.staged else "mpi"


def start_send(
    endpoint: Endpoint, operation: str, method: str, view: View, dest: int, tag: int
) -> Transfer:
    """Staging is over before this returns, so messages leave in the order of their calls."""
    subject = partial(message_in_words, operation, "to", dest, tag)
    endpoint.hand_to_mpi(operation, [view], [], subject)
    request = getattr(endpoint.mpi, method)(view.message(), dest, tag)
    return Transfer(endpoint, request, subject, read=view)


def send(endpoint: Endpoint, operation: str, method: str, spec: Any, dest: int, tag: int) -> Any:
    """Call the non-blocking send `method`, and return the request that the user should get."""
    if dest == MPI.PROC_NULL:
        return MPI.Request() if is_on_device(spec) else getattr(endpoint.mpi, method)(spec, dest)
    view = view_for(endpoint, operation, describe(spec))
    transfer = start_send(endpoint, operation, method, view, dest, tag)
    endpoint.stats.add(operation, transport_of(view), view.buffer.nbytes)
    if view.staged:
        return Request(transfer)
    keeps = view if view.buffer.memory.on_device else None
    return watch(endpoint, transfer.request, transfer.subject, keeps)


def post_receive(endpoint: Endpoint, spec: Any, source: int, tag: int) -> Any:
    if source == MPI.PROC_NULL:
        return endpoint.mpi.Irecv(bytearray(), source, tag)
    view = view_for(endpoint, "Irecv", describe(spec, writable=True))
    subject = partial(message_in_words, "Irecv", "from", source, tag)
    if view.staged:
        refuse_gaps("Irecv", view.buffer)
    else:
        endpoint.hand_to_mpi("Irecv", [], [view], subject)
    if view.staged and (error := _discard_if_too_long(endpoint, view.buffer, source, tag)):
        refused = Transfer(endpoint, MPI.Request(), subject)
        refused.error = error
        return Request(refused)
    request = endpoint.mpi.Irecv(view.message(), source, tag)
    endpoint.stats.add("Irecv", transport_of(view), view.buffer.nbytes)
    if not view.staged:
        request = watch(endpoint, request, subject, view if view.buffer.memory.on_device else None)
    endpoint.link.note_receive(source, tag, request)
    endpoint.link.serve()
    return Request(Transfer(endpoint, request, subject, written=view)) if view.staged else request


def _discard_if_too_long(
    endpoint: Endpoint, buffer: Buffer, source: int, tag: int
) -> CommError | None:
    """Once a receive is posted, MPI no longer tells the size of a message that does not fit."""
    status = MPI.Status()
    if not endpoint.mpi.Iprobe(source, tag, status):
        return None
    if status.Get_elements(MPI.BYTE) <= buffer.nbytes:
        return None
    return discard("Irecv", endpoint.mpi.Mprobe(status.source, status.tag), status, buffer.nbytes)


def refuse_gaps(operation: str, buffer: Buffer) -> None:
    if buffer.element is None:
        raise CommError(
            f"{operation} cannot stage a device buffer with a derived datatype, as the copy back "
            "would undo what is written into its gaps meanwhile. Use the blocking call"
        )


def probe(endpoint: Endpoint, operation: str, look: Any, source: int, tag: int, status: Any) -> Any:
    """Wait until `look`, which is `Iprobe` or one like it, finds a message."""

    def found() -> Any:
        if not (message := look(source, tag, status)):
            make_way(endpoint, source, tag, blocking=True)
        return message

    return endpoint.poll(found, partial(message_in_words, operation, "from", source, tag))


def make_way(endpoint: Endpoint, source: int, tag: int, blocking: bool) -> None:
    """Decline the offers that keep an MPI message from `source` from coming.

    A rank that offers is blocked, so a blocking receive from it declines whatever the tag.
    """
    if (mailbox := endpoint.link.mailbox) is not None:
        if not blocking:
            mailbox.collect()
        if mailbox.offers:
            mailbox.decline_for(source, MPI.ANY_TAG if blocking and source >= 0 else tag)


def start_receive(
    endpoint: Endpoint, operation: str, view: View, message: MPI.Message, status: MPI.Status
) -> Transfer:
    """Receive a probed message, which `status` describes."""
    if status.Get_elements(MPI.BYTE) > view.buffer.nbytes:
        raise discard(operation, message, status, view.buffer.nbytes)
    subject = partial(message_in_words, operation, "from", status.source, status.tag)
    has_gaps = view.buffer.element is None
    if has_gaps or not view.staged:
        endpoint.hand_to_mpi(operation, [view] if has_gaps else [], [view], subject)
    return Transfer(endpoint, message.Irecv(view.message()), subject, written=view)


def discard(operation: str, message: MPI.Message, status: MPI.Status, room: int) -> CommError:
    """Take in a message that is too long, so that its sender does not hang."""
    nbytes = status.Get_elements(MPI.BYTE)
    message.Recv(View(describe(np.empty(nbytes, np.uint8)), stage=False).message())
    return CommError(
        f"{message_in_words(operation, 'from', status.source, status.tag)}: "
        f"the message has {nbytes} bytes, but the buffer holds only {room} bytes"
    )
