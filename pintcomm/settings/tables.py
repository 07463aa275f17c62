"""The tables of a case that have fixed keys. Each checks its values when it is made."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.syntax import parse
from pintcomm.language.tokens import canonical_name
from pintcomm.language.tree import names_in
from pintcomm.settings.entries import read_entries
from pintcomm.settings.values import choice, is_list, positive, real, shown, whole, wholes

MOST_NODES = 16
MOST_LEVELS = 8
MOST_SWEEPS = 100_000
MOST_STEPS = 10**12
MOST_BATCH = 65_536

BOUNDARIES = ("periodic", "neumann", "dirichlet", "chebyshev")


class Table:
    """The base of the frozen tables."""

    def _read(self, key: str, read: Callable[..., Any], **options: Any) -> None:
        """Put `read(value)` in the place of the key's value. None stands for the default."""
        value = getattr(self, key)
        where = f"{type(self).__name__.lower()}.{key}"
        if value is None and not hasattr(type(self), key):
            raise InputError(f"{where} is missing.")
        self._put(key, getattr(type(self), key) if value is None else read(value, where, **options))

    def _put(self, key: str, value: Any) -> None:
        object.__setattr__(self, key, value)


@dataclass(frozen=True)
class Domain(Table):
    """The grid: points per axis, each axis's (low, high), and what holds at its ends.

    One number for `shape`, one pair for `bounds` or one name for `boundary` serves every axis.
    A bound may be a constant expression; one that names a parameter stays text until the domain
    is put in a case. Boundaries that are all alike are kept as one name.
    """

    shape: tuple[int, ...]
    bounds: tuple[tuple[float, float], ...]
    boundary: str | tuple[str, ...] = "periodic"
    dealias: bool | float = False

    def __post_init__(self) -> None:
        shape_is_list, bounds_as_given = is_list(self.shape), self.bounds
        self._read("shape", wholes)
        self._read("bounds", _intervals)
        self._read("boundary", boundaries_in)
        self._read("dealias", _dealiasing)
        is_one_point = len(self.shape) == 1 and not shape_is_list
        if is_one_point and not is_list(bounds_as_given[0]) and is_list(self.boundary):
            self._put("shape", self.shape * len(self.boundary))
        if not is_list(bounds_as_given[0]):
            self._put("bounds", self.bounds * len(self.shape))
        elif is_one_point:
            self._put("shape", self.shape * len(self.bounds))
        if not 1 <= len(self.shape) <= 3:
            raise InputError(f"domain.shape must have 1 to 3 axes, not {len(self.shape)}.")
        if len(self.shape) != len(self.bounds):
            raise InputError(
                "domain.shape and domain.bounds differ in their number of axes: "
                f"{len(self.shape)} and {len(self.bounds)}."
            )
        self._check_boundaries()
        if len(set(self.boundaries)) == 1:
            self._put("boundary", self.boundaries[0])

    @property
    def boundaries(self) -> tuple[str, ...]:
        """The boundary of each axis."""
        boundary = self.boundary
        return (boundary,) * len(self.shape) if isinstance(boundary, str) else boundary

    @property
    def has_chebyshev(self) -> bool:
        """Whether the last axis is a Chebyshev one, whose conditions are in [walls]."""
        return self.boundaries[-1] == "chebyshev"

    def _check_boundaries(self) -> None:
        axes, count = len(self.shape), len(self.boundaries)
        if count != axes:
            raise InputError(
                f"domain.boundary must be one name, or list one for each axis: {axes}, not {count}."
            )
        if "chebyshev" in self.boundaries[:-1]:
            example = json.dumps([*["periodic"] * (axes - 1), "chebyshev"])
            raise InputError(
                "domain.boundary: only the last axis can be 'chebyshev'. "
                f"List one boundary for each axis, as in {example}."
            )


def boundaries_in(value: Any, key: str = "domain.boundary") -> str | tuple[str, ...]:
    """One name, or several from a list or from text such as "periodic, chebyshev"."""
    names = value.split(",") if isinstance(value, str) and "," in value else value
    if is_list(names) and len(names):
        return tuple(choice(name, key, BOUNDARIES) for name in names)
    return choice(names, key, BOUNDARIES)


def _intervals(value: Any, key: str) -> tuple[tuple[Any, Any], ...]:
    pairs = value if is_list(value) and len(value) and is_list(value[0]) else [value]
    if not all(is_list(pair) and len(pair) == 2 for pair in pairs):
        raise InputError(
            f"{key} must be a [low, high] pair per axis, such as [[0, 1], [0, 2]], "
            f"not {shown(value)}."
        )
    return tuple(_interval(low, high, key) for low, high in pairs)


def _interval(low: Any, high: Any, key: str) -> tuple[Any, Any]:
    if any(isinstance(end, str) and names_in(parse(end, key)) - {"pi"} for end in (low, high)):
        return low, high
    low, high = real(low, key), real(high, key)
    if not 0 < high - low < math.inf:
        raise InputError(f"{key} must run from low to high, not from {low:g} to {high:g}.")
    return low, high


_YES_OR_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _dealiasing(value: Any, key: str) -> bool | float:
    word = str(value).strip().lower() if isinstance(value, str) or not is_list(value) else ""
    if word in _YES_OR_NO:
        return _YES_OR_NO[word]
    if word == "0":
        return False
    # A bare 1 could mean "true" or "keep every mode", which are opposites.
    if word != "1" and not word.isalpha() and 0 < (fraction := real(value, key)) <= 1:
        return fraction if fraction < 1 else False
    raise InputError(
        f"{key} must be true (the 2/3 rule), false, or the fraction of modes to keep, such as 0.5; "
        f"not {shown(value)}."
    )


@dataclass(frozen=True)
class Time(Table):
    """The interval, and a fixed step `dt` or a `tolerance` on each step's error, or both.

    No step is longer than `max_dt`, which keeps adaptive steps from passing over a short event.
    `cfl` names velocities, each with the largest Courant number that a step may have.
    """

    end: float
    dt: float | None = None
    start: float = 0.0
    tolerance: float | None = None
    max_dt: float | None = None
    cfl: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        self._read("end", real)
        self._read("start", real)
        self._read("dt", positive)
        self._read("tolerance", positive)
        self._read("max_dt", positive)
        self._read("cfl", _courant_numbers)
        if not 0 < self.end - self.start < math.inf:
            raise InputError(f"time.end ({self.end:g}) must be after time.start ({self.start:g}).")
        if self.cfl and not (self.dt or self.max_dt or self.tolerance):
            raise InputError("time.cfl needs time.dt too: the step to take while the flow is slow.")
        if not (self.dt or self.tolerance or self.cfl):
            raise InputError("give time.dt for fixed steps, or time.tolerance for adaptive ones.")
        for key, step in (("dt", self.dt), ("max_dt", self.max_dt)):
            if step is not None and max(abs(self.start), abs(self.end)) > MOST_STEPS * step:
                raise InputError(
                    f"time.{key} ({step:g}) is too small for times from {self.start:g} to "
                    f"{self.end:g}: it must be at least {1 / MOST_STEPS:g} of their size."
                )
        if self.dt and self.max_dt and self.dt > self.max_dt and self.has_fixed_steps:
            raise InputError(
                f"the fixed step time.dt ({self.dt:g}) is longer than time.max_dt "
                f"({self.max_dt:g}). Shorten it, or give time.tolerance for adaptive steps."
            )

    @property
    def has_fixed_steps(self) -> bool:
        return not (self.tolerance or self.cfl)


def _courant_numbers(value: Any, key: str) -> Mapping[str, float] | None:
    if not isinstance(value, Mapping):
        raise InputError(
            f"{key} must name a velocity and its Courant number, as in {{ u = 0.5 }}, "
            f"not {shown(value)}."
        )
    return read_entries(value, key, positive) or None


@dataclass(frozen=True)
class Parallel(Table):
    """Ranks across steps (by default, all that are left), nodes and space; threads per rank.

    Each time rank makes `batch` consecutive steps or slices of a block. `members` counts the
    ranks that share an ensemble's members.
    """

    time: int | None = None
    nodes: int = 1
    space: int = 1
    threads: int | None = None
    batch: int = 1
    members: int = 1

    def __post_init__(self) -> None:
        for key in ("time", "nodes", "space", "members"):
            self._read(key, whole)
        self._read("batch", whole, most=MOST_BATCH)
        self._read("threads", whole, most=4096)


@dataclass(frozen=True)
class Output(Table):
    """Simulated time between snapshots, and wall time between checkpoints.

    Snapshots hold the `fields` that are listed, and by default all.
    """

    every: float | None = None
    checkpoint_seconds: float = 300.0
    fields: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self._read("every", positive)
        self._read("checkpoint_seconds", real)
        self._read("fields", _names)
        if self.checkpoint_seconds < 0:
            raise InputError("output.checkpoint_seconds cannot be negative.")


def _names(value: Any, key: str) -> tuple[str, ...]:
    """Read names from a list, or from text such as "u, b". Each is kept once."""
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not is_list(names) or not all(isinstance(name, str) for name in names):
        raise InputError(f'{key} must be a list of names, such as ["u"], not {shown(value)}.')
    return tuple(dict.fromkeys(canonical_name(name.strip()) for name in names))
