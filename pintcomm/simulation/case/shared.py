"""A case on ranks across nodes, whose states are shares of the modes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pintcomm.controller.ranks import Ranks
from pintcomm.controller.roles import StateReader
from pintcomm.equations.shares.modes import ModeShares
from pintcomm.equations.shares.problem import SharedSystem
from pintcomm.equations.shares.transfer import SharedTransfer
from pintcomm.equations.system import System
from pintcomm.records import Fields, Numbers, Snapshot
from pintcomm.settings import Case
from pintcomm.simulation.case.discrete import SymbolCase
from pintcomm.simulation.models import Batched, Demands
from sweepers.kernels.backend import Array, Backend

_FEWEST_OWN_MODES = 2


class SharedCase(SymbolCase):
    """What reads or fills a state gathers it first, so all ranks across nodes do that together.

    With too few modes to share on some level, each rank holds whole states instead.
    """

    def __init__(
        self, case: Case, system: System, ranks: Ranks, backend: Backend, demands: Demands
    ) -> None:
        super().__init__(case, system, ranks, backend, demands)
        self._comm, self._shared = ranks.nodes, dict[int, Batched]()
        self._finest: SharedSystem | None = None
        modes = ranks.team.gather(np.array([space.modes for space in self._spaces], float))
        self._most_modes = modes.max(axis=0).astype(int).tolist()
        if modes.min() < _FEWEST_OWN_MODES * ranks.layout.nodes:
            return
        self.problems, self.transfers = self._shared[1] = self._share(self._batches[1])
        self._finest = finest = self.problems[0]  # type: ignore[assignment]
        assert isinstance(finest, SharedSystem)
        self.reader = _GatheringReader(self.reader, finest.gathered)
        if rate := self.cfl_rate:
            self.cfl_rate = lambda t, state: rate(t, finest.gathered(state))

    def _share(self, whole: Batched) -> Batched:
        levels: Sequence[Any] = whole.problems
        transfers: Sequence[Any] = whole.transfers
        shares = [
            ModeShares(level.space, level.shape[0], self._comm, most)
            for level, most in zip(levels, self._most_modes, strict=True)
        ]
        return Batched(
            list(map(SharedSystem, levels, shares)),
            [SharedTransfer(x, *pair) for x, pair in zip(transfers, pairwise(shares), strict=True)],
        )

    def batched(self, slices: int) -> Batched | None:
        if not (whole := super().batched(slices)) or not self._finest:
            return whole
        if slices not in self._shared:
            self._shared[slices] = self._share(whole)
        return self._shared[slices]

    def _whole(self, state: Array) -> Array:
        return self._finest.gathered(state) if self._finest else state

    def fill(self, state: Array, fields: Fields | None) -> None:
        if not self._finest:
            return super().fill(state, fields)
        super().fill(whole := self._finest.blank_state(), fields)
        return self._finest.shares.keep(whole, state)

    def error(self, t: float, state: Array) -> float | None:
        return super().error(t, self._whole(state)) if self._system.exact else None

    def warnings_at_end(self, t: float, state: Array) -> list[str]:
        return super().warnings_at_end(t, self._whole(state))


class _GatheringReader:
    """Meets `StateReader` for shares, by one for whole states."""

    def __init__(self, reader: StateReader, gathered: Callable[[Array], Array]) -> None:
        self._reader, self._gathered, self.has_scalars = reader, gathered, reader.has_scalars

    def scalars(self, t: float, state: Array) -> Numbers:
        return self._reader.scalars(t, self._gathered(state))

    def fields(self, t: float, state: Array) -> dict[str, Array]:
        return self._reader.fields(t, self._gathered(state))

    def host_fields(self, state: Array) -> Fields:
        return self._reader.host_fields(self._gathered(state))

    def snapshot(self, t: float, state: Array) -> Snapshot:
        return self._reader.snapshot(t, self._gathered(state))
