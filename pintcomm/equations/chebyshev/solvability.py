"""The solves between walls, and the words for a system that has no answer."""

import math
import weakref
from collections.abc import Sequence
from typing import cast

import numpy as np

from pintcomm.equations.chebyshev.resonance import check_resonances
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.settings.ensemble import label_of
from pintcomm.space.space import Space
from sweepers.banded.members import BandedMembers, MemberFactors
from sweepers.banded.system import LinearSystem, Trouble, UnsolvableError
from sweepers.kernels.arrays import Array
from sweepers.kernels.ops import Op
from sweepers.walled.problem import Factors


def found_in(system: System, own: int) -> str:
    """The end of a message about one of this rank's members, if the case has an ensemble."""
    ensemble = system.ensemble
    return f" This was found in {label_of(ensemble, system.share[own])}." if ensemble else ""


class WatchedFactors:
    """Factors that remember whether they have been judged since they last changed."""

    def __init__(self, banded: MemberFactors) -> None:
        self.banded, self.h, self.is_judged = banded, math.nan, True

    def set(self, h: float) -> None:
        if h != self.h:
            self.banded.set(h)
            self.h, self.is_judged = h, False


class WatchedSolves:
    """One level's linear systems. Making one is collective, and refuses what has no answer."""

    def __init__(self, system: System, space: Space, linears: Sequence[LinearSystem]) -> None:
        self._system, self._space = system, space
        self._factors: weakref.WeakKeyDictionary[WatchedFactors, None] = weakref.WeakKeyDictionary()

        def analysed() -> BandedMembers:
            try:
                check_resonances(linears)
                return BandedMembers(linears, space.slices, space.backend, space.spectral_dtype)
            except UnsolvableError as error:
                raise InputError(self._in_words(error.trouble, None)) from None

        self._matrix: BandedMembers = system.agree(analysed)

    def factors(self) -> WatchedFactors:
        self._factors[factors := WatchedFactors(self._matrix.factors())] = None
        return factors

    def ops(
        self, factors: Sequence[Factors], rhs: Array, value: Array, walls: Array | None
    ) -> list[Op]:
        banded = [cast(WatchedFactors, own).banded for own in factors]
        return self._matrix.solve(banded, rhs, value, walls)

    def trouble(self) -> str | None:
        """What has gone wrong on this rank in the factoring since the last call, if anything."""
        for factors in list(self._factors):
            if not factors.is_judged and (trouble := factors.banded.trouble()):
                return self._in_words(trouble, factors.h)
            factors.is_judged = True
        return None

    def unmet_means(self) -> np.ndarray:
        """The largest mean that solves have left in each row's constraint since the last call.

        It is collective, and shaped (members, rows).
        """
        return self._space.gather(self._matrix.take_mismatch()).max(axis=0)

    def term_sizes(self, state: Array) -> np.ndarray:
        """For each member and row, the size of its constraint's terms. It is collective."""
        return self._space.gather(self._matrix.term_sizes(state)).max(axis=0)

    def _wall_keys(self, fields: Sequence[object]) -> list[str]:
        return list(dict.fromkeys(x.key for x in self._system.conditions if x.field in fields))

    def _in_words(self, trouble: Trouble, h: float | None) -> str:
        return self._fault(trouble, h) + found_in(self._system, trouble.member)

    def _fault(self, trouble: Trouble, h: float | None) -> str:
        system, space = self._system, self._space
        fields = [system.fields[row] for row in trouble.fields]
        names, walls = ", ".join(field.name for field in fields), self._wall_keys(fields)
        if trouble.kind == "conditions":
            return (
                f"{', '.join(walls)}: the conditions on {names} repeat or contradict each other. "
                "Each must say something that the others do not."
            )
        if trouble.kind == "length":
            return (
                f"domain.shape: {space.mode_shape[0]} Chebyshev modes are too few for the wall "
                f"conditions on {names}. Use more points along the last axis, or coarsen less."
            )
        what = f"the implicit terms, constraints and wall conditions of {names}"
        where = self._mode_in_words(trouble.mode)
        where += f" in a solve over a time of {h:.3g}" if h and h > 1e-17 else ""
        if trouble.kind == "singular":
            return (
                f"{what} are singular{where}: they do not determine one solution. Check "
                f"{', '.join(walls) or '[walls]'}, and any implicit term that makes a mode grow."
            )
        is_single = space.real_dtype.itemsize == 4
        return (
            f"{what} are too badly conditioned{where}: a trial solve has a relative error of "
            f"{trouble.error:.1g}. Check that they determine the solution, or use fewer points "
            "along the last axis" + ', or method.precision = "double"' * is_single + "."
        )

    def _mode_in_words(self, mode: int | None) -> str:
        space = self._space
        if mode is None or len(space.axes) == 1:
            return ""
        numbers = (
            np.broadcast_to(space.signed_modes(axis, space.grid.parity), space.mode_shape)[0]
            for axis in space.axes[:-1]
        )
        return f" at the horizontal mode {[int(own.flat[mode]) for own in numbers]}"
