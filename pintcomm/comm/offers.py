"""The envelopes by which a device `Send` and a device `Recv` agree to use NCCL.

    sender    OFFER ──────────────► GO, or WITHDRAW when it has waited long enough
    receiver        ACCEPT or DECLINE

The sender has the last word, so a withdrawal that crosses an acceptance does no harm. Envelopes
travel on a private communicator, where no receive of the user's can match them.
"""

import enum
from typing import NamedTuple

import numpy as np
from mpi4py import MPI


class Kind(enum.IntEnum):
    OFFER = enum.auto()
    ACCEPT = enum.auto()
    DECLINE = enum.auto()
    GO = enum.auto()
    WITHDRAW = enum.auto()
    START_FAILED = enum.auto()


class Envelope(NamedTuple):
    kind: int
    number: int = 0
    """Which of the sender's offers this is about."""
    paired: int = False
    """The rank is in a `Sendrecv` whose other half may use NCCL too."""
    tag: int = 0
    nbytes: int = 0
    collectives: int = 0


def matches(source: int, tag: int, sender: int, offer: Envelope) -> bool:
    return source in (sender, MPI.ANY_SOURCE) and tag in (offer.tag, MPI.ANY_TAG)


class Mailbox:
    """One rank's envelopes. A rank blocks while it offers, so it has at most one offer out."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.offers: dict[int, Envelope] = {}
        """Unanswered offers, by sender."""
        self.verdict: Envelope | None = None
        """The GO or WITHDRAW for the offer that was accepted last."""
        self._accepted: tuple[int, int] | None = None
        self.answer: Envelope | None = None
        self.start_failed = False
        self._number = 0
        self.sent = np.zeros(comm.size, np.int64)
        self._received = np.zeros(comm.size, np.int64)
        self._status = MPI.Status()

    def post(self, peer: int, envelope: Envelope) -> None:
        self.sent[peer] += 1
        words = np.array(envelope, np.int64)
        if peer == self.comm.rank:  # A blocking send to oneself need not return.
            self._file(peer, envelope)
        else:
            self.comm.Send(words, peer)

    def offer(self, peer: int, paired: bool, tag: int, nbytes: int, collectives: int) -> None:
        self._number += 1
        self.answer = None
        self.post(peer, Envelope(Kind.OFFER, self._number, paired, tag, nbytes, collectives))

    def conclude(self, peer: int, kind: Kind) -> None:
        self.post(peer, Envelope(kind, self._number))

    def accept(self, sender: int, paired: bool) -> None:
        number = self.offers.pop(sender).number
        self._accepted, self.verdict = (sender, number), None
        self.post(sender, Envelope(Kind.ACCEPT, number, paired))

    def decline(self, sender: int) -> None:
        self.post(sender, Envelope(Kind.DECLINE, self.offers.pop(sender).number))

    def decline_for(self, source: int, tag: int) -> None:
        """Have what a receive of another kind is waiting for sent through MPI."""
        for sender, offer in list(self.offers.items()):
            if matches(source, tag, sender, offer):
                self.decline(sender)

    def collect(self) -> None:
        while self.comm.Iprobe(MPI.ANY_SOURCE, 0, self._status):
            sender, words = self._status.source, np.empty(len(Envelope._fields), np.int64)
            self.comm.Recv(words, sender, 0)
            self._file(sender, Envelope(*words.tolist()))

    def _file(self, sender: int, envelope: Envelope) -> None:
        self._received[sender] += 1
        if envelope.kind == Kind.OFFER:
            self.offers[sender] = envelope
        elif envelope.kind in (Kind.GO, Kind.WITHDRAW):
            self.offers.pop(sender, None)
            if self._accepted == (sender, envelope.number):  # The sender may be offers ahead.
                self.verdict = envelope
        elif envelope.kind == Kind.START_FAILED:
            self.start_failed = True
        elif envelope.number == self._number:
            self.answer = envelope

    def has_received(self, counts: np.ndarray) -> bool:
        self.collect()
        return bool((self._received >= counts).all())
