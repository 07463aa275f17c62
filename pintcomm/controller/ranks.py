"""Arranging the ranks across time, nodes, space and an ensemble's members."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import cast

from pintcomm.comm.protocol import Alone, Comm
from pintcomm.controller.timeline import TimedComm, Timeline
from pintcomm.errors import InputError
from pintcomm.settings import Parallel
from sweepers.team import Team


@dataclass(frozen=True)
class Layout:
    """Ranks in each direction. Space varies fastest, as its ranks exchange the most."""

    time: int
    nodes: int
    space: int
    batch: int = 1
    """How many consecutive steps or slices of a block each time rank makes."""
    members: int = 1
    """Into how many shares an ensemble is cut. Each has its own ranks in the other directions."""

    @property
    def width(self) -> int:
        """The steps or slices in a block."""
        return self.time * self.batch

    def by_key(self) -> dict[str, int]:
        """Give the counts as `[parallel]` names them, without `batch` or `members` of one."""
        return {k: n for k, n in asdict(self).items() if n > 1 or k not in ("batch", "members")}

    @classmethod
    def of(cls, parallel: Parallel, ranks: int) -> "Layout":
        per_step = parallel.nodes * parallel.space * parallel.members
        time = parallel.time or max(1, ranks // per_step)
        if time * per_step == ranks:
            return cls(time, parallel.nodes, parallel.space, parallel.batch, parallel.members)
        keys = {"time": parallel.time, "nodes": parallel.nodes, "space": parallel.space}
        keys |= {"members": parallel.members} if parallel.members > 1 else {}
        given = " x ".join(f"parallel.{key} = {count}" for key, count in keys.items() if count)
        needed = time * per_step if parallel.time else f"a multiple of {per_step}"
        raise InputError(
            f"the layout does not fit the ranks: {given} needs {needed} ranks, and this job has "
            f"{ranks}. Change the layout, or mpiexec -n."
        )


class Ranks:
    """A communicator for each direction. Making and freeing them is collective.

    `everyone` has all ranks. `world` has those that work on the same members of an ensemble, and
    `members` those that do the same work on different ones.
    """

    def __init__(self, world: Comm, layout: Layout) -> None:
        self.layout, self.timeline = layout, Timeline(world.Get_rank())
        self._parent, self._stack = world, ExitStack()
        self.made: list[Comm] = []
        per_share = world.Get_size() // layout.members
        share, within_share = divmod(world.Get_rank(), per_share)
        self.step_index, within_step = divmod(within_share, layout.nodes * layout.space)
        self.node_index, space_index = divmod(within_step, layout.space)

        self.world = self.everyone = self._timed(world) if world.Get_size() > 1 else Alone()
        self._first_color = 0
        self.members = self._split(layout.members, within_share, moves_fields=False)
        self._first_color = share * per_share
        if layout.members > 1:
            self.world = self._split(per_share, 0, moves_fields=False)
        self.time = self._split(layout.time, within_step)
        self.nodes = self._split(layout.nodes, self.step_index * layout.space + space_index)
        self.space = self._split(layout.space, self.step_index * layout.nodes + self.node_index)
        one_step = self._split(layout.nodes * layout.space, self.step_index, moves_fields=False)
        self.team = Team(one_step, self.nodes)

    def _split(self, size: int, color: int, moves_fields: bool = True) -> Comm:
        if size == 1:
            return Alone()
        comm = self._parent.Split(self._first_color + color, self._parent.Get_rank())
        self._stack.callback(comm.Free)
        if moves_fields:
            self.made.append(comm)
        return self._timed(comm)

    def _timed(self, comm: Comm) -> Comm:
        return cast(Comm, TimedComm(comm, self.timeline))

    def start(self) -> None:
        """Start NCCL, for the device that is current."""
        for comm in self.made:
            comm.start()

    def bytes_sent(self) -> Counter[str]:
        """Count the bytes that this rank has sent so far, for each transport."""
        sent: Counter[str] = Counter()
        for comm in self.made:
            for (operation, transport), tally in comm.stats.items():
                sent[transport] += 0 if operation in ("Recv", "Irecv") else tally.bytes
        return sent

    def free(self) -> None:
        self._stack.close()
