"""What a communicator means to do with a call, and what it has done."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    """The `transport` that a call takes (`"nccl"`, `"mpi"` or `"staged"`), and why."""

    transport: str
    reason: str


@dataclass(slots=True)
class Tally:
    calls: int = 0
    bytes: int = 0


class Stats(Mapping[tuple[str, str], Tally]):
    """This rank's calls and bytes by (operation, transport). An unseen key gives zeros."""

    def __init__(self) -> None:
        self.tallies: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)

    def add(self, operation: str, transport: str, nbytes: int) -> None:
        tally = self.tallies[operation, transport]
        tally.calls += 1
        tally.bytes += nbytes

    def __getitem__(self, key: tuple[str, str]) -> Tally:
        # A copy, so that a reading taken before a call can be compared with one taken after.
        tally = self.tallies.get(key, Tally())
        return Tally(tally.calls, tally.bytes)

    def __contains__(self, key: object) -> bool:
        return key in list(self)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter([key for key, tally in self.tallies.items() if tally.calls])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Stats({dict(self)})"
