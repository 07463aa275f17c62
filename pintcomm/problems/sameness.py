"""Finding out whether the ranks have been given one problem and one start.

Hosts may round differently, in a library or in the order of a sum, so round-off is no difference.
Across space, each rank is compared with the first that holds the same part.
"""

import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pintcomm.comm.agreement import ONE_PROBLEM, together
from pintcomm.comm.protocol import Comm
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.guard import UserCodeFailed
from pintcomm.problems.problem import Problem
from pintcomm.records import Event, Pause
from pintcomm.settings import Time
from sweepers.kernels.backend import Array
from sweepers.scales import Shaker, fields_in, nearby

_SHARES_OF_RUN = (0.0137, 0.382, 0.986)
_MOST_LATER_TRIALS = 256
_LATER_MARGIN = 1e-6
"""Later on, a function with an iteration inside may give other digits after other calls."""
_PARTS_OF_ONE = "If each holds a part of one array, pass space_comm."


class Twins(NamedTuple):
    """The ranks that hold the same part of `u`. Those of one state are in a row in `world`."""

    world: Comm
    parts: int
    links: Sequence[Comm]
    """Broadcasts along these, in turn, reach all twins from the first."""

    @property
    def first(self) -> int:
        return self.world.Get_rank() % self.parts

    def are_same(self, value: object) -> bool:
        """Whether all ranks have their first twin's value. Collective over the world."""
        values = self.world.allgather(value)
        return all(theirs == values[rank % self.parts] for rank, theirs in enumerate(values))

    def of_first(self, array: np.ndarray) -> np.ndarray:
        shared = np.array(array)
        for link in self.links:
            if link.Get_size() > 1:
                link.Bcast(shared, root=0)
        return shared


def require_same_of_twins(world: Comm, parts: int, what: str, value: object) -> None:
    """Collective: raise an `InputError` on all ranks unless twins give equal values."""
    values = world.allgather(value)
    for rank, theirs in enumerate(values):
        if theirs != values[first := rank % parts]:
            raise InputError(
                f"{what} differs between the ranks: it is {values[first]} on rank {first} and "
                f"{theirs} on rank {rank}. {_advice(parts)}"
            )


def _advice(parts: int) -> str:
    if parts == 1:
        return f"{ONE_PROBLEM} {_PARTS_OF_ONE}"
    return "Ranks with the same rank in space_comm must pass the same part."


def outline(chain: list[Problem]) -> dict[str, object]:
    """Which parts each level has, as plain data."""
    return {
        f"problem.{'coarse.' * level}{name}": "given"
        for level, problem in enumerate(chain)
        for name in sorted(Problem.__annotations__)
        if getattr(problem, name) is not None
    }


def kinds_of_parts(chain: list[Problem]) -> dict[str, object]:
    """Whether each part is called or multiplied by, on which ranks across space must agree."""

    def kind(part: object) -> str:
        return "an operator" if hasattr(part, "matvec") else "a function" * callable(part)

    return {
        f"the kind of problem.{'coarse.' * level}{name}": kind(getattr(problem, name)) or "a matrix"
        for level, problem in enumerate(chain)
        for name in ("explicit", "implicit", "restrict", "interpolate")
    }


def require_one_problem(
    twins: Twins, levels: list[FlatProblem], starts: list[Array], time: Time
) -> None:
    """Collective. The ranks are known to agree on the outline, and on u0's shape and dtype."""
    if twins.world.Get_size() == twins.parts:
        return
    _require_same_start(twins, levels[0].backend.to_host(levels[0].padded(starts[0])))
    sizes = [x.size for x in starts]
    require_same_of_twins(twins.world, twins.parts, "the number of unknowns on each level", sizes)
    for level, (problem, start) in enumerate(zip(levels, starts, strict=True)):
        _require_same_values(twins, "coarse." * level, problem, start, time)


def functions_of(problem: FlatProblem) -> dict[str, Callable[[float, Array], Array]]:
    """The parts and any mass, each as a function of t and u."""
    functions = dict(problem.parts)
    if mass := problem.mass:
        functions["mass"] = lambda t, u: mass(u)
    return functions


def watching_for_differences(
    twins: Twins, problem: FlatProblem, time: Time, block: int, events: Iterator[Event]
) -> Iterator[Event]:
    """Pass a run's events on, and compare the ranks' functions before each `block` of steps.

    A parameter such as a threshold, or the time of a switch, has no effect near the start.
    """
    span, due = time.end - time.start, -math.inf
    names = sorted(set().union(*twins.world.allgather(list(problem.functions))))
    for event in events:
        yield event
        if not (names and isinstance(event, Pause)):
            continue
        here, dt = event.position.t, event.position.dt
        for t in (here + (step + 0.5) * dt for step in range(block)):
            if due <= t < time.end:
                due = t + span / _MOST_LATER_TRIALS
                u = problem.padded(event.fields()["u"])
                try:
                    for name in names:
                        _require_same_rate(twins, problem, name, t, u, span)
                except Exception as error:  # raised on all ranks
                    raise UserCodeFailed(error) from None


def _require_same_rate(
    twins: Twins, problem: FlatProblem, name: str, t: float, u: np.ndarray, span: float
) -> None:
    """Values that agree to the bit, as most do, cost one call and are never sent."""
    trial, world = (problem.parts[name], problem, t), twins.world
    if twins.are_same(together(world, lambda: _digest(*trial, u))):
        return
    shared = twins.of_first(u)
    found = together(world, lambda: tried(*trial, shared))
    if all(world.allgather(found is not None)) and found is not None:
        values, round_off = found
        margin = _LATER_MARGIN * _reach_of_round_off(abs(values) + abs(shared) / span)
        what = f"problem.{name}, tried on the solution at t = {t:.6g},"
        _require_close(twins, what, values, round_off + margin)


def _digest(
    function: Callable[[float, Array], Array], problem: FlatProblem, t: float, u: np.ndarray
) -> int | None:
    with np.errstate(all="ignore"):
        try:
            values = function(t, problem.backend.xp.asarray(u))
        except (ArithmeticError, ValueError, ConvergenceError):
            return None  # the run may never come here, and raises it if it does
    return zlib.crc32(problem.backend.to_host(values).tobytes())


def _require_same_start(twins: Twins, start: np.ndarray) -> None:
    flat, epsilon = start.reshape(-1), np.finfo(start.dtype).eps
    _require_close(twins, "u0", flat, 256 * epsilon * _reach_of_round_off(abs(flat)))


def _require_same_values(
    twins: Twins, prefix: str, problem: FlatProblem, u0: Array, time: Time
) -> None:
    """At several times, at the start and near it: a parameter may have no effect on the start."""
    world, u0 = twins.world, twins.of_first(problem.backend.to_host(problem.padded(u0)))
    near = nearby(np, u0)
    trials = [(0.0, "u0", u0), *((share, "a value near u0", near) for share in _SHARES_OF_RUN)]
    for name, function in functions_of(problem).items():
        for share, place, u in trials:
            t = time.start + share * (time.end - time.start)
            found = together(world, functools.partial(tried, function, problem, t, u))
            if all(world.allgather(found is not None)) and found is not None:
                what = f"problem.{prefix}{name}, tried on {place} at t = {t:.6g},"
                _require_close(twins, what, *found)


def tried(
    function: Callable[[float, Array], Array], problem: FlatProblem, t: float, u: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The values and their round-off, or None if the function is not defined there."""
    xp, to_host = problem.backend.xp, problem.backend.to_host
    state, shaker = xp.asarray(u), Shaker(xp)
    with np.errstate(all="ignore"):
        try:
            values = function(t, state).copy()
            effects = [shaker.effect(lambda x: function(t, x), state, values) for _ in range(3)]
        except (ArithmeticError, ValueError, ConvergenceError):
            return None  # the run may never come here, and raises it if it does
    # A source that does not depend on u has round-off too, which shaking u does not show.
    floor = 256 * np.finfo(u.dtype).eps * _reach_of_round_off(abs(to_host(values)))
    return to_host(values), 16 * to_host(abs(xp.stack(effects)).max(axis=0)) + floor


def _reach_of_round_off(sizes: np.ndarray) -> np.ndarray:
    """The size whose last digits each entry may have: a field's zeros have those of the field."""
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    fields = [sizes[field].max() for field in fields_in(np, sizes)]
    return np.maximum(sizes, max([*fields, min(sizes.max(), 1) / 64]))


def _require_close(twins: Twins, what: str, ours: np.ndarray, round_off: np.ndarray) -> None:
    theirs, world = twins.of_first(ours), twins.world

    def compare() -> None:
        with np.errstate(invalid="ignore"):
            apart = np.flatnonzero(abs(ours - theirs) > round_off)
        if apart.size:
            raise InputError(
                f"{what} differs between ranks {twins.first} and {world.Get_rank()}: its entry "
                f"{apart[0]} is {theirs[apart[0]]} on one and {ours[apart[0]]} on the other. "
                + _advice(twins.parts)
            )

    together(world, compare)
