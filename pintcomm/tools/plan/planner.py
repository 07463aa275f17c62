"""Joining costs and counts into a time for each layout, and choosing among them."""

import functools
import statistics
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psutil

from pintcomm.controller.ranks import Layout
from pintcomm.device import Device, cpu_device
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.settings import Case
from pintcomm.settings.pint_table import PFASST
from pintcomm.simulation.recipes.one_step import check_layout
from pintcomm.tools.plan.costs import check_space, measure_costs
from pintcomm.tools.plan.counts import MOST_TIME_RANKS, Pace, count_sweeps, residual_of_fixed_sweeps
from pintcomm.tools.plan.layouts import candidates, field_count, needed_changes, shrunken, size_of
from pintcomm.tools.plan.model import Costs, Link, SweepCounts, run_seconds

WORTHWHILE = 1.1
"""A smaller gain is within the model's error, and not worth more ranks."""
_MOST_COUNTED_VALUES = 1 << 16
_LEAST_COUNTED_STEPS = 12
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Estimate:
    """A layout's modelled time, or else the `obstacle` to running it."""

    layout: Layout
    seconds: float = float("inf")
    sweeps: float = 0.0
    """Per block, on its slowest rank."""
    memory: float = 0.0
    changes: dict[str, Any] = field(default_factory=dict)
    extrapolated: tuple[str, ...] = ()
    obstacle: str | None = None

    @property
    def ranks(self) -> int:
        return size_of(self.layout)


@dataclass(frozen=True)
class Plan:
    case: Case
    ranks: int
    on_gpu: bool
    link: Link
    memory: float
    """Bytes that a rank may use."""
    steps: int
    counted_shape: tuple[int, ...]
    estimates: list[Estimate]

    @property
    def possible(self) -> list[Estimate]:
        """The estimates of the layouts that can run, fastest first."""
        return sorted((e for e in self.estimates if not e.obstacle), key=lambda e: e.seconds)

    def fastest(self, is_wanted: Callable[[Estimate], bool]) -> Estimate | None:
        return next(filter(is_wanted, self.possible), None)

    @property
    def time_pays(self) -> bool:
        across = self.fastest(lambda e: e.layout.time > 1)
        without = self.fastest(lambda e: e.layout.time == 1)
        return bool(across and (not without or WORTHWHILE * across.seconds < without.seconds))

    @property
    def recommended(self) -> Estimate | None:
        """Of those about as fast as any, the one with the fewest ranks."""
        worthy = [e for e in self.possible if (e.layout.time > 1) == self.time_pays]
        close = (e for e in worthy if e.seconds <= WORTHWHILE * worthy[0].seconds)
        return min(close, key=lambda e: e.ranks, default=None)


class Planner:
    """Measures and counts each thing once, for layouts of up to `ranks`."""

    def __init__(self, case: Case, ranks: int, device: Device) -> None:
        _refuse_unmodelled(case)
        self._given, self._ranks, self._device = case, ranks, device
        self._case = case.replace({"parallel": {"threads": case.parallel.threads or 1}})
        most = _MOST_COUNTED_VALUES // field_count(case)
        self._shape = shrunken(case.domain.shape, most, 1, case.domain.has_chebyshev)
        self._small = self._case.replace(
            {"domain.shape": list(self._shape), "time.cfl": self._courant_numbers()}
        )
        self._found: dict[Hashable, Any] = {}
        self._residual = functools.cache(lambda: residual_of_fixed_sweeps(self._small))
        try:
            self._pace = Pace(self._small)
            self.counts(1, {})
        except ConvergenceError as error:
            raise ConvergenceError(f"on one rank{self._where_counted}, {error}") from None

    def _courant_numbers(self) -> dict[str, float]:
        """Give those with which the shrunken grid takes about the whole grid's steps."""
        share = statistics.fmean(self._shape) / statistics.fmean(self._case.domain.shape)
        return {name: share * number for name, number in (self._case.time.cfl or {}).items()}

    def plan(self, link: Link, memory: float | None = None) -> Plan:
        """`memory` is in bytes per rank: by default, all that this device has."""
        memory = memory or _memory_of(self._device)
        layouts = candidates(self._ranks, self._case.method.nodes)
        estimates = [self.estimate(layout, link, memory) for layout in layouts]
        on_gpu, steps = self._device != cpu_device, self._pace.steps
        return Plan(self._given, self._ranks, on_gpu, link, memory, steps, self._shape, estimates)

    def estimate(self, layout: Layout, link: Link, memory: float = float("inf")) -> Estimate:
        has_walls = self._case.domain.has_chebyshev
        try:
            changes = needed_changes(self._case.method, layout, self._residual, has_walls)
            self._check(layout)
            costs = self.costs(layout, changes)
            needed = costs.memory + 2 * costs.state_bytes * (layout.time > 1)
            if needed > memory:
                raise InputError(f"a rank needs more than its {memory / 2**30:,.3g} GiB of memory.")
            counts = self.counts(layout.time, changes)
        except InputError as error:
            return Estimate(layout, obstacle=str(error))
        except ConvergenceError as error:
            with_keys = "".join(f", with {key} = {value}" for key, value in changes.items())
            ranks = min(layout.time, MOST_TIME_RANKS)
            trial = f"in a trial on {ranks} time rank{'s' * (ranks > 1)}{self._where_counted}"
            return Estimate(layout, obstacle=f"{trial}{with_keys}, {error}")
        doubts = {
            "time ranks": layout.time > MOST_TIME_RANKS,
            "counted grid": self._shape != self._case.domain.shape,
            "timed grid": costs.shape != self._case.domain.shape,
            "steps": self._pace.is_extrapolated,
        }
        seconds = run_seconds(counts, costs, link, layout.time, size_of(layout))
        extrapolated = tuple(name for name, applies in doubts.items() if applies)
        return Estimate(layout, seconds, counts.sweeps_per_block, needed, changes, extrapolated)

    def costs(self, layout: Layout, changes: dict[str, Any]) -> Costs:
        nodes, space = layout.nodes, layout.space
        in_pipeline = layout.time > 1 and self._device != cpu_device  # all the same to a CPU
        return self._once(
            ("costs", nodes, space, in_pipeline, *changes),
            lambda: measure_costs(
                self._case.replace(changes), nodes, space, self._device, in_pipeline
            ),
        )

    def counts(self, ranks: int, changes: dict[str, Any]) -> SweepCounts:
        """Every count covers the same steps, as far as its effort allows."""
        if ranks > MOST_TIME_RANKS:
            return self.counts(MOST_TIME_RANKS, changes).widened(ranks)
        steps = max(_LEAST_COUNTED_STEPS, 2 * min(self._ranks, MOST_TIME_RANKS))
        return self._once(
            ("counts", ranks, *changes),
            lambda: count_sweeps(self._small.replace(changes), ranks, self._pace, steps),
        )

    def _check(self, layout: Layout) -> None:
        if not self._case.method.kind.iterates:
            check_layout(self._case.method, layout)
        if layout.nodes > (nodes := self._case.method.nodes):
            raise InputError(f"there are more ranks across nodes than method.nodes = {nodes}.")
        self._once(("space", layout.space), lambda: check_space(self._case, layout.space))
        if layout.time > self._pace.steps:
            raise InputError(f"the run's {self._pace.steps} steps would leave time ranks idle.")

    @property
    def _where_counted(self) -> str:
        is_whole = self._shape == self._case.domain.shape
        return "" if is_whole else f" and a grid shrunk to {list(self._shape)}"

    def _once(self, key: Hashable, find: Callable[[], _Found]) -> _Found:
        """A refusal is remembered too."""
        if key not in self._found:
            try:
                self._found[key] = find()
            except (InputError, ConvergenceError) as error:
                self._found[key] = error.with_traceback(None)
        if isinstance(self._found[key], Exception):
            raise self._found[key]
        return self._found[key]


def _refuse_unmodelled(case: Case) -> None:
    if case.pint.method != PFASST:
        raise InputError(
            f"plan has no model of pint.method = {case.pint.method!r}, only of PFASST. To count "
            "its iterations on many ranks in one process, use pintcomm study with "
            "--vary parallel.batch=2,4,8."
        )
    if case.pint.iterations == 0:
        raise InputError("plan counts sweeps, and pint.iterations = 0 makes none.")
    if case.ensemble:
        raise InputError(
            "plan has no model of an [ensemble]. Its members exchange nothing while they step, so "
            "put the ranks in parallel.members first, and plan one member without the table."
        )


def _memory_of(device: Device) -> int:
    if device == cpu_device:
        return psutil.virtual_memory().total
    with device:
        return device.xp.cuda.runtime.memGetInfo()[1]
