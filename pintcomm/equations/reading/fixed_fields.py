"""Where the fields come from that an expression names, but that no formula gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pintcomm.language.by_member import ByMember, own_values


@dataclass(frozen=True)
class Noise:
    """The random field of `noise(seed)`."""

    seed: int | ByMember

    @property
    def seeds(self) -> list[int]:
        """One for each of this rank's members, or one that they share."""
        return [int(seed) for seed in np.ravel(own_values(self.seed))]


@dataclass(frozen=True)
class SmoothNoise(Noise):
    """The random field of `smooth_noise(seed, k)`."""

    k: float


@dataclass(frozen=True)
class WhiteNoise(Noise):
    """The field of `white_noise(seed)`, which each step draws anew. Between steps it is zero."""


class KeyedFile(NamedTuple):
    """The file under a key of the case. If that holds a vector, `axis` picks the component."""

    key: str
    axis: int | None = None
