"""Keeping an ensemble's members on the same steps, and naming the one at which a step fails.

Each share of the members has ranks of its own, which step it as they would a whole ensemble. The
shares then tell each other how their steps went, and all act on the worst.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pintcomm.comm.agreement import Failure, first_error
from pintcomm.comm.protocol import Alone, Comm
from pintcomm.controller.blocks import BlockOutcome, RankReport, are_alike
from pintcomm.controller.roles import Attempt, StateReader
from pintcomm.errors import InputError
from pintcomm.records import Fields, Numbers, Snapshot
from pintcomm.settings.ensemble import Ensemble, label_of, share_of
from sweepers.kernels.backend import Array

_MOST_NAMED = 4


class Members:
    """`comm` has one rank of each share. All methods are collective over it."""

    def __init__(self, ensemble: Ensemble | None = None, comm: Comm | None = None) -> None:
        self._ensemble, self._comm = ensemble or {}, comm or Alone()
        self.count = next(map(len, self._ensemble.values()), None)
        """It is None without an ensemble."""
        self.share = share_of(self.count or 1, self._comm.Get_size(), self._comm.Get_rank())
        self.is_shared = self._comm.Get_size() > 1

    @contextlib.contextmanager
    def agreeing(self) -> Iterator[None]:
        """Raise on all shares an `InputError` that the ranks of one of them raise together."""
        own = None
        try:
            yield
        except InputError as error:
            own = error
        comm = self._comm
        if agreed := first_error(comm.allgather(Failure.of(own, comm)), own, comm):
            raise agreed

    def warnings(self, own: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self._comm.allgather(list(own)))))

    def joined(self, own: np.ndarray) -> np.ndarray:
        """Give the array for all members, from one whose first axis has this rank's."""
        return np.concatenate(self._comm.allgather(own)) if self.is_shared else own

    def numbers(self, own: Numbers) -> Numbers:
        return _joined(self._comm.allgather(own)) if self.is_shared else own

    def attempts(self, own: Sequence[Attempt]) -> Sequence[Attempt]:
        return _worst_of_each(self._comm.allgather(own)) if self.is_shared else own

    def report(self, own: RankReport) -> RankReport:
        """Give what one rank would have said of a block, had it made all the members' steps."""
        if not self.is_shared:
            return own
        outcomes, scalars, rates, faults = zip(*self._comm.allgather(own), strict=True)
        attempts, changes, failures, warnings = zip(*outcomes, strict=True)
        by_iteration = itertools.zip_longest(*filter(None, changes), fillvalue=0.0)
        outcome = BlockOutcome(
            _worst_of_each(attempts),
            None if own.outcome.changes is None else tuple(map(_largest, by_iteration)),
            next(filter(None, failures), None),
            next(filter(None, warnings), None),
        )
        # A share measures nothing from its first failure on, and no step from there is kept.
        return RankReport(
            outcome,
            list(map(_joined, zip(*scalars, strict=False))),
            list(map(_largest, zip(*rates, strict=False))),
            next(filter(None, faults), None),
        )

    def blame(self, trouble: np.ndarray) -> str:
        """Say which members are at fault, given a size of the trouble for each of this rank's."""
        trouble = self.joined(np.resize(trouble, len(self.share)))
        if not len(lost := np.flatnonzero(~np.isfinite(trouble))):
            return f"most likely in {label_of(self._ensemble, int(trouble.argmax()))}"
        names = [label_of(self._ensemble, member) for member in lost[:_MOST_NAMED].tolist()]
        *others, last = [*names, *[f"{len(lost) - len(names)} more"] * (len(lost) > len(names))]
        return f"in {', '.join(others)}{' and ' * bool(others)}{last}"


class JoiningReader:
    """Meets `StateReader`, with all members in the arrays that it gives on the host."""

    def __init__(self, own: StateReader, members: Members) -> None:
        self._own, self._members = own, members

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def host_fields(self, state: Array) -> Fields:
        return self._whole(self._own.host_fields(state))

    def snapshot(self, t: float, state: Array) -> Snapshot:
        _, *kinds = vars(self._own.snapshot(t, state)).values()
        return Snapshot(t, *map(self._whole, kinds))

    def _whole(self, arrays: Fields) -> Fields:
        return {name: self._members.joined(array) for name, array in arrays.items()}


def _joined(shares: Sequence[Numbers]) -> Numbers:
    return {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}


def _largest(values: Sequence[float]) -> float:
    return math.nan if any(map(math.isnan, values)) else max(values)


def _worst_of_each(shares: Sequence[Sequence[Attempt]]) -> list[Attempt]:
    if all(map(are_alike, shares)):
        return [_worst([share[0] for share in shares])] * min(map(len, shares))
    return list(map(_worst, zip(*shares, strict=False)))


def _worst(attempts: Sequence[Attempt]) -> Attempt:
    """A share that has stopped sweeping stays at its last residual."""
    errors, sweeps, residuals, failures = zip(*attempts, strict=True)
    length = max(map(len, residuals))
    padded = [(*own, *own[-1:] * (length - len(own))) for own in residuals if own]
    largest = tuple(map(_largest, zip(*padded, strict=True)))
    return Attempt(_largest(errors), max(sweeps), largest, next(filter(None, failures), None))
