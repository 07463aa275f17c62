"""What a result file says of a `Problem`, and whether a stored run can be continued with one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pintcomm.comm.agreement import World, together
from pintcomm.errors import InputError
from pintcomm.output.format.stored import Stored
from pintcomm.output.recording.resume import Resumption, continuation
from pintcomm.problems.fingerprint import fingerprint, first_difference
from pintcomm.settings import Method, Output, Pint, Time
from pintcomm.settings.entries import as_written
from pintcomm.settings.layout import by_key
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.problem_model import DiscreteProblem, ProblemModel


@dataclass(frozen=True)
class ProblemSettings:
    """The tables that `solve` shares with a case, and that its result keeps."""

    time: Time
    method: Method
    output: Output
    pint: Pint

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return as_written({name: by_key(table, name) for name, table in vars(self).items()})

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any]) -> Self:
        time, method = Time(**tables["time"]), Method(**tables["method"])
        return cls(time, method, Output(**tables["output"]), Pint(**tables["pint"]))


def plan_problem_resumption(model: ProblemModel, stored: Stored) -> Resumption[ProblemSettings]:
    """Check a stored run against all that can be told without a call. Changes nothing."""
    if (problem := stored.header.problem) is None:
        raise InputError(f"cannot resume {stored.path} with solve, since it was made from a case")
    if problem["traits"] is None:
        raise InputError(
            f"cannot resume {stored.path}, since only a solve with `out` notes which problem it "
            'had. To start a new run from its state, pass load(path)["u", -1] as u0'
        )
    old = ProblemSettings.from_dict(problem)
    before = {**problem["traits"], "time.start": str(old.time.start)}
    now = {**model.traits, "time.start": str(model.time.start)}
    lines = [
        f"{key} was {before.get(key, 'not given')} and is now {now.get(key, 'not given')}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    ]
    if lines:
        raise _another_problem(stored, "; ".join(lines))
    settings = ProblemSettings(model.time, model.method, model.output, model.pint)
    return continuation(settings, old, stored)


def described(
    model: ProblemModel, assembly: Assembly, world: World, kept: Stored | None
) -> dict[str, Any]:
    """A header's `problem`. Refuses to continue what other functions have made. Collective."""
    discrete, old = assembly.discrete, kept and kept.header.problem
    assert isinstance(discrete, DiscreteProblem)
    t = old["tried_at"] if old else discrete.as_given.beginning[0]
    own = together(world, lambda: fingerprint(discrete.as_given, model.sharing.first_index, t))
    found = world.allgather(own)[0]
    if kept and old and (name := first_difference(old["fingerprint"], found)):
        fault = " is not the start that it had" if name == "u0" else " gives other values near u0"
        raise _another_problem(kept, name + fault)
    settings = ProblemSettings(model.time, assembly.method, model.output, model.pint)
    return {**settings.to_dict(), "traits": model.traits, "tried_at": t, "fingerprint": found}


def _another_problem(stored: Stored, differences: str) -> InputError:
    return InputError(
        f"cannot resume {stored.path}, which was made from another problem: {differences}. To "
        'start a new run from its state, pass load(path)["u", -1] as u0, and its time as time.start'
    )
