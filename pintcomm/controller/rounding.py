"""Noticing steps so short that their increments are lost to rounding.

A value that hardly moves may be at rest, or may be stuck. Long trial steps tell the two apart: a
stuck value moves in proportion to their length, and one at a steady state does not.
"""

import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pintcomm.controller.roles import Stepping
from sweepers.kernels.backend import Array

_FEWEST_STEPS, _MOST_STEPS = 64, 8192
"""How many steps one trial stands for."""
_MOST_UNKNOWNS = 64
_LOOK_FACTOR = 16
"""The step count grows by this factor between two looks, so they cost next to nothing."""


class _Sample(NamedTuple):
    """Holds each field's largest entry on this rank, where that lies, and the sum of moduli."""

    places: list[int]
    values: np.ndarray
    sums: np.ndarray


class RoundingWatch:
    """Follows the largest entry of each field. Its methods are collective over the team."""

    def __init__(
        self,
        integrator: Stepping,
        try_step: Callable[[float, float], None],
        calls_user_code: bool,
    ) -> None:
        """`try_step(t, dt)` is the method of its owner that moves the state on by a step.

        A user's own functions are never called past the run's end.
        """
        # A cycle with the owner would keep a finished run's arrays until a garbage collection.
        self._integrator, self._try_step = integrator, weakref.WeakMethod(try_step)
        self._state = integrator.state
        self._epsilon = float(np.finfo(self._state.dtype).eps)
        self._is_single = self._epsilon > 1e-10
        # The few unknowns of a system of ODEs each have a size of their own.
        is_whole = calls_user_code and integrator.team.size == integrator.team.node_ranks
        is_few = self._is_single and is_whole and self._state.size <= _MOST_UNKNOWNS
        self._rows = self._state.reshape(-1, 1 if is_few else self._state.shape[-1])
        # A short run in double precision loses too little to be worth a look.
        self._least_trial = 4 * _FEWEST_STEPS if self._is_single and not calls_user_code else 0
        self._due: float = 0
        self._before: _Sample | None = None

    def before_steps(self, made: int, left: float) -> None:
        """A trial that must end with the run is too short to tell, in the run's second half."""
        reach = left and max(left, self._least_trial)
        has_room = reach >= _FEWEST_STEPS and (left >= made or self._least_trial > 0)
        is_due = made >= self._due and has_room
        self._before = self._sample() if is_due else None
        if is_due:
            self._due = _LOOK_FACTOR * max(made, _LOOK_FACTOR)

    def after_steps(self, count: int, t: float, dt: float, end: float, spare: Array) -> str | None:
        """Warn, once, if the last `count` steps lost much of what they should have added."""
        steps = min(max((end - t) / dt, self._least_trial), _MOST_STEPS)
        if self._before is None or not count or steps <= 0:
            return None
        before, epsilon, is_single = self._before, self._epsilon, self._is_single
        now = self._sample(before.places)
        unit, moved = epsilon * abs(now.values), (now.values - before.values) / count
        largest = self._integrator.team.gather(abs(now.values)).max(axis=0)
        is_suspect = (abs(moved) < 2 * unit) & (2 * abs(now.values) >= largest)
        if not is_single:  # double precision loses too little, unless all the field stands still
            is_suspect &= abs(now.sums - before.sums) <= 2 * count * epsilon * now.sums
        drift = None
        for share in (1, 0.5, 0.25):
            if not self._on_any_rank(is_suspect):
                return None
            change = self._after_trial(t, share * steps * dt, before.places, spare) - now.values
            if drift is None:
                drift = change / steps
                is_suspect &= (abs(change) > 8 * unit) & (abs(drift) < 2 * unit)
                is_suspect &= abs(moved - drift) > 0.15 * abs(drift)
            else:
                expected = share * steps * drift
                is_suspect &= abs(change - expected) <= 0.1 * abs(expected) + unit
        if not self._on_any_rank(is_suspect):
            return None
        self._due = math.inf
        return (
            f"near t = {t:.6g}, a step of {dt:g} changes the solution by about as little as "
            f"{'single' if is_single else 'double'} precision can hold, or less, so much of the "
            "change is lost to rounding. Take longer steps, "
            + ('set method.precision = "double", ' if is_single else "")
            + "or solve for the difference from a constant."
        )

    def _on_any_rank(self, flags: np.ndarray) -> bool:
        return bool(self._integrator.team.gather(flags.astype(float)).any())

    def _after_trial(self, t: float, dt: float, places: list[int], spare: Array) -> np.ndarray:
        spare[...] = self._state
        try_step = self._try_step()
        assert try_step
        with np.errstate(all="ignore"):
            try_step(t, dt)
        values = self._values_at(places)
        self._state[...] = spare
        return np.where(np.isfinite(values), values, math.nan)

    def _sample(self, places: list[int] | None = None) -> _Sample:
        found, sums = [], []
        for row in self._rows:
            moduli = abs(row)
            found.append(int(moduli.argmax()))
            sums.append(float(moduli.sum(dtype=float)))
        return _Sample(places or found, self._values_at(places or found), np.array(sums))

    def _values_at(self, places: list[int]) -> np.ndarray:
        to_host = self._integrator.backend.to_host
        entries = (to_host(row[i : i + 1]) for row, i in zip(self._rows, places, strict=True))
        return np.concatenate(list(entries)).astype(complex)
