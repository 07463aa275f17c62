"""The points of a study: what each runs, and what is found out about it."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pintcomm.records import Summary
from pintcomm.tools.study.planning import STEP, Directions
from pintcomm.tools.variants import Subject, Variant, label_of


class Block(NamedTuple):
    """The steps or slices that were iterated together."""

    t: float
    """The time at its end."""
    iterations: int
    changes: tuple[float, ...] = ()
    """The relative change that each iteration made, if the method measures it."""


@dataclass(frozen=True)
class Run:
    """A run that reached its end, or else the `failure` that stopped it."""

    case: Subject
    summary: Summary | None = None
    failure: str = ""
    scale: float = 0.0
    """The largest absolute value in the first and last states."""
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The last state, whole, on rank 0 alone."""
    walls_move: bool = False
    """Whether a value on a wall depends on the time."""
    blocks: tuple[Block, ...] = ()


@dataclass
class Point:
    variant: Variant
    directions: Directions
    device: str
    run: Run
    error: float | None = None
    unresolved_below: float = 0.0
    """Smaller errors cannot be told from the reference run's own."""
    order: float | None = None
    """The order that is observed between this step size and the next larger one."""
    expected_order: int | None = None
    floor: str = ""
    """What limits the error, if it is not the step size. Such a point gives no order."""
    tightest: Subject | None = None
    """The setting of a run with tighter goals, if that had the same error."""
    difference: float | None = None
    """Of a GPU run from the CPU's, relative to each field's largest value."""
    speedup: float | None = None
    parallel_speedup: float | None = None
    fastest_serial: "Point | None" = field(default=None, repr=False, compare=False)
    """The fastest serial run on the same device that is as accurate."""

    @property
    def values(self) -> dict[str, Any]:
        """The values of the varied keys, other than the step size."""
        return {key: value for key, value in self.variant.values.items() if key != STEP}

    def values_but(self, keys: Collection[str]) -> dict[str, Any]:
        """Give those of `values` that have a meaning for the point's method, but for `keys`."""
        return {k: x for k, x in self.values.items() if k not in (*keys, *self.variant.idle)}

    @property
    def dt(self) -> float | None:
        time = self.run.case.time
        return time.dt if time.has_fixed_steps else None

    @property
    def width(self) -> int:
        """The time ranks, real and batched."""
        parallel = self.run.case.parallel
        return (parallel.time or 1) * parallel.batch

    @property
    def summary(self) -> Summary:
        assert self.run.summary
        return self.run.summary

    @property
    def finished(self) -> bool:
        return self.run.summary is not None

    @property
    def series(self) -> str:
        """Points of one series differ only in their step size, and in keys paired with it."""
        return _joined(self.device, label_of(self.values_but(self.directions.step)))

    @property
    def setting(self) -> str:
        """The values of all varied keys, and the step size."""
        return self.setting_but(())

    def setting_but(self, keys: Collection[str]) -> str:
        return _joined(label_of(self.values_but(keys)), f"dt={self.dt:g}" if self.dt else "")

    @property
    def parallel_keys(self) -> list[str]:
        return [key for key in self.values if key.startswith("parallel.")]

    @property
    def label(self) -> str:
        return _joined(self.device, self.setting)


def _joined(*texts: str) -> str:
    return ", ".join(filter(None, texts))


def grouped(points: Iterable[Point], key: Callable[[Point], Hashable]) -> list[list[Point]]:
    groups: dict[Hashable, list[Point]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return list(groups.values())


def by_layout(points: Iterable[Point]) -> list[list[Point]]:
    """The groups of finished points that differ only in keys of [parallel], and their partners."""

    def the_rest(point: Point) -> Hashable:
        along = point.directions.layout
        return point.device, None if STEP in along else point.dt, label_of(point.values_but(along))

    groups = grouped((point for point in points if point.finished), the_rest)
    return [group for group in groups if len(group) > 1]


def problem_of(point: Point) -> str:
    """Give a text that is the same for the points with the same answer to find."""
    tables = point.run.case.to_dict()
    for table in ("method", "parallel", "pint", "output", "diagnostics"):
        tables.pop(table, None)
    tables.get("domain", {}).pop("shape", None)
    for key in ("dt", "tolerance", "max_dt", "cfl"):
        tables["time"].pop(key, None)
    return json.dumps(tables)


def workers(point: Point) -> int:
    """Ranks times their batch, and times their threads where those are varied."""
    threads = point.summary.layout["threads"] if "parallel.threads" in point.values else 1
    return point.summary.ranks * point.run.case.parallel.batch * threads


def precision_of(case: Subject) -> float:
    return float(np.finfo(np.float32 if case.method.precision == "single" else np.float64).eps)
