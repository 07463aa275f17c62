"""A `Problem` as a model: a user's own functions on plain arrays."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from pintcomm.comm.agreement import from_first, require_same, together
from pintcomm.comm.protocol import Comm
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.device import Device, get_array_module, get_device
from pintcomm.errors import InputError
from pintcomm.output.format.header import axis_names
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.guard import Guard, GuardedProblem
from pintcomm.problems.levels import UserTransfer, chain_of, restricted
from pintcomm.problems.mass import (
    consistent_start,
    is_singular,
    refuse_singular,
    refuse_singular_for,
)
from pintcomm.problems.problem import Problem
from pintcomm.problems.sameness import (
    Twins,
    kinds_of_parts,
    outline,
    require_one_problem,
    require_same_of_twins,
    watching_for_differences,
)
from pintcomm.problems.separating import separated, separating_rows
from pintcomm.problems.sharing import Sharing
from pintcomm.problems.space_ranks import SpaceRanks
from pintcomm.records import Event, Fields, Snapshot
from pintcomm.settings import Case, Method, Output, Parallel, Pint, Time
from pintcomm.simulation.methods import precision_of
from pintcomm.simulation.models import Demands, Discretisation
from pintcomm.simulation.recipes.mgrit import refuse_exponential_coarse
from sweepers.kernels.backend import Array, Backend

_EQUATION = ("explicit", "implicit", "mass")


class ProblemModel:
    """Meets `Model`. Making one checks that all ranks were given the same, and is collective.

    With `parallel.space`, so many ranks in a row each pass their part of `u0`.
    """

    case: Case | None = None

    def __init__(
        self,
        problem: Problem,
        u0: Array,
        time: Time,
        method: Method,
        parallel: Parallel,
        output: Output,
        world: Comm,
        pint: Pint | None = None,
    ) -> None:
        self._chain = chain = together(world, lambda: chain_of(problem))
        self._start = start = together(world, lambda: _start_value(u0, precision_of(method)))
        self.pint = pint = pint or Pint()
        settings = {"time": time, "method": method, "parallel": replace(parallel, threads=None)}
        parts = parallel.space
        kinds = {"the type of u0": start.dtype.name, **outline(chain)}
        require_same(world, {**settings, "output": output, "pint": pint, **kinds})
        if parts > 1:
            require_same(world, kinds_of_parts(chain))
        require_same_of_twins(world, parts, "the shape of u0", start.shape)
        self.sharing = Sharing(world.allgather(start.shape)[:parts], world.Get_rank() % parts)
        self.traits = {
            "the shape of u": str(self.sharing.shape),
            "the kind of u": "complex" if start.dtype.kind == "c" else "real",
            "the number of levels": str(len(chain)),
            **{f"problem.{name}": "given" for name in _EQUATION if f"problem.{name}" in kinds},
        }
        """What a resumed run must have as it was."""
        refuse_exponential_coarse(pint)
        self.time, self.method = time, _with_levels(method, pint, len(chain))
        self.parallel, self.output, self._world = parallel, output, world
        self.device = get_device(start)

    def check_memory(self, device: Device, layout: Layout, method: Method) -> None:
        """Refuse nothing, since what a user's functions need is unknown."""

    def discretise(self, ranks: Ranks, backend: Backend, demands: Demands) -> "DiscreteProblem":
        given = (self._chain, self._start, self.sharing, self.time)
        return DiscreteProblem(*given, ranks, backend, demands)


class DiscreteProblem(Discretisation):
    """A user's chain of problems on flat arrays, guarded so that no rank fails alone."""

    def __init__(
        self,
        chain: list[Problem],
        start: Array,
        sharing: Sharing,
        time: Time,
        ranks: Ranks,
        backend: Backend,
        demands: Demands,
    ) -> None:
        self._ranks, self._time, world = ranks, time, ranks.world
        space = SpaceRanks(ranks.space)
        self._twins = Twins(world, ranks.layout.space, (ranks.nodes, ranks.time))
        self.faults = guard = Guard(world, space)
        self.calls_user_code = True
        self._guard, self._chain = guard, chain
        self._flatten = functools.partial(
            _flat_problems, start=start, demands=demands, time=time, backend=backend, space=space
        )
        flats, starts = self._flats()
        pairs = list(zip(chain, pairwise(flats), strict=False))
        self.transfers = together(
            world, lambda: [UserTransfer(problem, *pair, guard) for problem, pair in pairs]
        )
        require_one_problem(self._twins, flats, starts, time)
        self.as_given, self._start = flats[0], flats[0].padded(start)
        if together(world, lambda: _has_constraints(flats, demands)):
            if (rows := from_first(world, lambda: separating_rows(chain[0], flats[0]))) is not None:
                self._chain = [separated(chain[0], flats[0], rows)]
                flats, _ = self._flats()
            self._start = together(world, lambda: consistent_start(flats[0], time, self._start))
        self.problems = [GuardedProblem(flat, guard) for flat in flats]
        self.reader = _ArrayReader(flats[0])
        # Ranges, since no rank should hold anything of the size of the whole.
        sides = dict(zip(axis_names(), map(range, sharing.shape), strict=False))
        self.coordinates: Mapping[str, Any] = sides
        self.region, self.dtypes = sharing.region, {"u": start.dtype}
        self.misfit = sharing.misfit
        self.advice = _advice(flats[0], demands.method)

    def _flats(self) -> tuple[list[FlatProblem], list[Array]]:
        return together(self._ranks.world, lambda: self._flatten(self._chain))

    def fresh_problems(self) -> list[GuardedProblem]:
        """Each has its own Jacobians and its own memory of the unknowns' sizes. Collective."""
        return [GuardedProblem(flat, self._guard) for flat in self._flats()[0]]

    def fill(self, state: Array, fields: Fields | None) -> None:
        xp, padded = get_array_module(state), self.as_given.padded
        state[...] = self._start if fields is None else padded(xp.asarray(fields["u"]))

    def watched(
        self, events: Iterator[Event], points: np.ndarray, warn: Callable[[str], None]
    ) -> Iterator[Event]:
        twins, block = self._twins, self._ranks.layout.width
        if twins.world.Get_size() == twins.parts:
            return events
        return watching_for_differences(twins, self.as_given, self._time, block, events)


def _with_levels(method: Method, pint: Pint, levels: int) -> Method:
    """Let `coarsen` count the levels, which the problem itself brings."""
    if levels > 1 and not (method.kind.iterates or pint.has_slices):
        raise InputError(
            f"the problem's coarse= has no meaning for method.integrator = {method.integrator!r}, "
            "which makes no sweeps. Leave it out, or use the sdc integrator."
        )
    if method.coarsen and len(method.coarsen) != levels - 1:
        raise InputError(
            f"the method asks for {len(method.coarsen) + 1} levels, but the problem has "
            f"{levels}. Give it coarse=, restrict= and interpolate=."
        )
    return replace(method, coarsen=method.coarsen or (1,) * (levels - 1))


def _start_value(u0: Array, precision: np.dtype) -> Array:
    xp = get_array_module(u0)
    try:
        start = xp.atleast_1d(xp.asarray(u0))
    except ValueError as error:
        raise InputError(f"u0 must be an array of numbers: {error}") from None
    if start.dtype.kind not in "biufc" or not xp.isfinite(start).all():
        raise InputError("u0 must be an array of finite numbers, and not empty.")
    is_complex = start.dtype.kind == "c"
    return start.astype(np.result_type(precision, np.complex64) if is_complex else precision)


def _flat_problems(
    chain: list[Problem],
    start: Array,
    demands: Demands,
    time: Time,
    backend: Backend,
    space: SpaceRanks,
) -> tuple[list[FlatProblem], list[Array]]:
    """Give each level's problem and start, finest first."""
    flats: list[FlatProblem] = []
    starts, soon = [start], time.start + (time.end - time.start) / 1000
    sweeper, tolerance = demands.method.sweeper, demands.solve_tolerance
    for problem, kept in zip(chain, demands.factors_in_use, strict=True):
        if flats:
            starts.append(restricted(chain[len(flats) - 1], flats[-1], starts[-1]))
        solving = (sweeper, tolerance, kept)
        flats.append(FlatProblem(problem, backend, starts[-1], *solving, soon, space))
    return flats, starts


def _has_constraints(flats: list[FlatProblem], demands: Demands) -> bool:
    """Whether the finest mass is singular. Any that the method cannot serve is refused."""
    singular = [level for level, flat in enumerate(flats) if is_singular(flat)]
    for level in singular:
        if demands.schemes:
            refuse_singular(flats[level], demands.schemes[level], level, len(flats))
        else:
            refuse_singular_for(flats[level], demands.method.integrator)
    return 0 in singular


def _advice(finest: FlatProblem, method: Method) -> str:
    """Say what to try when sweeps fail, besides shorter steps."""
    if finest.explicit is None:
        return ""
    if not method.kind.iterates:
        return "If the explicit part is stiff, move it to implicit=."
    if not method.kind.has_solves:
        return 'If the problem is stiff, set method.sweeper to "implicit".'
    return (
        'If the explicit part is stiff, move it to implicit=, or set method.sweeper to "implicit".'
    )


class _ArrayReader:
    """Meets the controller's `StateReader`, for a state that is one field, `u`."""

    has_scalars = False

    def __init__(self, problem: FlatProblem) -> None:
        self._backend, self._given = problem.backend, problem.given

    def scalars(self, t: float, state: Array) -> dict[str, float | complex]:
        return {}

    def fields(self, t: float, state: Array) -> dict[str, Array]:
        return {"u": self._given(state).copy()}

    def host_fields(self, state: Array) -> Fields:
        return {"u": self._backend.to_host(self._given(state).copy())}

    def snapshot(self, t: float, state: Array) -> Snapshot:
        return Snapshot(t, self.host_fields(state))
