"""The ranks that work on one step together, across its nodes and across space."""

from typing import Protocol

import numpy as np

from sweepers.kernels.backend import Array


class Group(Protocol):
    """The few methods of mpi4py's communicators that a team needs."""

    def Get_size(self) -> int: ...
    def Get_rank(self) -> int: ...
    def Allgatherv(self, sendbuf: Array, recvbuf: Array, /) -> None: ...
    def Alltoallv(self, sendbuf: Array, recvbuf: Array, /) -> None: ...


def even_parts(nodes: range, ranks: int) -> list[range]:
    """Each rank's nodes, in order. Some may have none."""
    edges = [len(nodes) * rank // ranks for rank in range(ranks + 1)]
    return [nodes[edges[rank] : edges[rank + 1]] for rank in range(ranks)]


class Team:
    """`everyone` spans the step's ranks; `across_nodes` those that hold the same points.

    None stands for a single rank.
    """

    def __init__(self, everyone: Group | None = None, across_nodes: Group | None = None) -> None:
        self._everyone, self._across_nodes = everyone, across_nodes
        self.size = 1 if everyone is None else everyone.Get_size()
        self.node_ranks = 1 if across_nodes is None else across_nodes.Get_size()
        self.node_rank = 0 if across_nodes is None else across_nodes.Get_rank()

    def own(self, nodes: range) -> range:
        """This rank's share of the nodes; it may be empty."""
        return even_parts(nodes, self.node_ranks)[self.node_rank]

    def share(self, stacked: Array, nodes: range, sender: int | None = None) -> None:
        """Give every rank the `nodes` of an array that each has filled, or that `sender` has."""
        if self._across_nodes is None or self.node_ranks == 1:
            return
        # An all-to-all in which each rank sends all the same block: MPICH's Allgatherv cuts large
        # blocks into small messages, and takes three times as long.
        parts = enumerate(even_parts(nodes, self.node_ranks))
        shares = [part if sender in (None, rank) else part[:0] for rank, part in parts]
        size, me = stacked[0].size, self.node_rank
        own = stacked[shares[me].start : shares[me].stop]
        sent = [0 if rank == me else own.size for rank in range(self.node_ranks)]
        received = [0 if rank == me else len(share) * size for rank, share in enumerate(shares)]
        self._across_nodes.Alltoallv(
            [own, (sent, [0] * self.node_ranks)],
            [stacked, (received, [share.start * size for share in shares])],
        )

    def largest(self, own: float) -> float:
        """The largest of the ranks' numbers, so that ranks with unequal parts decide alike."""
        return float(self.gather(np.array([own], float)).max())

    def gather(self, totals: np.ndarray) -> np.ndarray:
        """Every rank's totals, stacked. Decisions made from them are the same on all ranks."""
        if self._everyone is None or self.size == 1:
            return totals[None]
        stacked = np.empty((self.size, *totals.shape))
        self._everyone.Allgatherv(np.ascontiguousarray(totals), stacked)
        return stacked
