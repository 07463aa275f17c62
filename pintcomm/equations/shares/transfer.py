"""Moving modes between the shares of two levels, where one mode may lie on different ranks."""

import math
from typing import NamedTuple

import numpy as np

from pintcomm.equations.shares.modes import ModeShares, Pieces, exchange
from pintcomm.space.transfer import ModeTransfer
from sweepers.kernels.backend import Array


class _Side(NamedTuple):
    """The modes of this rank's share that both levels have, ordered by their other rank."""

    places: Array
    counts: np.ndarray

    def pieces(self, array: Array, rows: int) -> Pieces:
        sizes = rows * self.counts
        return array.reshape(-1), (sizes.tolist(), (sizes.cumsum() - sizes).tolist())


class SharedTransfer:
    """Does what `whole` does, on shares. Its methods are collective across nodes."""

    keeps_symbol = True

    def __init__(self, whole: ModeTransfer, fine: ModeShares, coarse: ModeShares) -> None:
        backend = fine.space.backend
        self._xp, self._comm, self._coarse_size = backend.xp, fine.comm, coarse.shape[1]
        numbered = backend.xp.arange(1, fine.space.all_modes + 1)
        sources = backend.to_host(whole.restrict(numbered[None]))[0] - 1
        common = np.flatnonzero(sources >= 0)
        on_fine, on_coarse = _located(sources[common], fine), _located(common, coarse)

        def side(here: tuple[np.ndarray, np.ndarray], other_ranks: np.ndarray) -> _Side:
            ranks, places = here
            others = other_ranks[is_own := ranks == fine.rank]
            in_order = places[is_own][np.argsort(others, kind="stable")]
            return _Side(backend.xp.asarray(in_order), np.bincount(others, minlength=fine.ranks))

        self._fine, self._coarse = side(on_fine, on_coarse[0]), side(on_coarse, on_fine[0])

    def restrict(self, fine: Array) -> Array:
        coarse = self._xp.zeros((*fine.shape[:-1], self._coarse_size), fine.dtype)
        coarse[..., self._coarse.places] = self._moved(fine, self._fine, self._coarse)
        return coarse

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        fine[..., self._fine.places] += self._moved(coarse, self._coarse, self._fine)

    def _moved(self, stack: Array, source: _Side, target: _Side) -> Array:
        xp, rows = self._xp, math.prod(stack.shape[:-1])
        sent = xp.ascontiguousarray(xp.moveaxis(stack[..., source.places], -1, 0))
        received = xp.empty((len(target.places), *stack.shape[:-1]), stack.dtype)
        exchange(self._comm, source.pieces(sent, rows), target.pieces(received, rows))
        return xp.moveaxis(received, 0, -1)


def _located(indices: np.ndarray, shares: ModeShares) -> tuple[np.ndarray, np.ndarray]:
    """For places in a whole row: the rank that holds each, and the place in its share's row."""
    member, mode = np.divmod(indices, shares.space.modes)
    ranks = np.searchsorted(shares.edges, mode, side="right") - 1
    return ranks, member * np.diff(shares.edges)[ranks] + mode - shares.edges[ranks]
