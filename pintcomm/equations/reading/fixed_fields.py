"""Where the fields come from that an expression names, but that no formula gives."""

from dataclasses import dataclass
from typing import NamedTuple

from pintcomm.language.by_member import ByMember


@dataclass(frozen=True)
class Noise:
    """The random field of `noise(seed)`."""

    seed: int | ByMember


class KeyedFile(NamedTuple):
    """The file under a key of the case. If that holds a vector, `axis` picks the component."""

    key: str
    axis: int | None = None
