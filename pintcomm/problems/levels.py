"""A user's chain of coarser problems, and the maps between them."""

import difflib
from collections.abc import Callable

from pintcomm.errors import InputError
from pintcomm.problems.adapter import FlatProblem, linear_map
from pintcomm.problems.algebra import is_matrix
from pintcomm.problems.guard import Guard
from pintcomm.problems.problem import Matrix, Problem
from pintcomm.settings.tables import MOST_LEVELS
from sweepers.kernels.backend import Array


def chain_of(problem: Problem) -> list[Problem]:
    """List the problem and its coarser versions, finest first."""
    chain = [problem]
    while isinstance(chain[-1], Problem) and len(chain) <= MOST_LEVELS:
        _refuse_misspelt_parts(chain[-1])
        if chain[-1].coarse is None:
            return chain
        chain.append(chain[-1].coarse)
    if isinstance(chain[-1], Problem):
        raise InputError(f"a problem has at most {MOST_LEVELS} levels.")
    raise InputError(f"a problem must be a pintcomm.Problem, not {type(chain[-1]).__name__}.")


def _refuse_misspelt_parts(problem: Problem) -> None:
    """A subclass's `implict` would otherwise be a term that is silently left out."""
    missing = [part for part in Problem.__annotations__ if getattr(problem, part) is None]
    for name in set(dir(problem)) - set(dir(Problem)):
        for part in difflib.get_close_matches(name.lower(), missing, n=1, cutoff=0.87):
            if not name.startswith("_"):
                raise InputError(f"the problem has {name!r} but no {part!r}. Is it misspelt?")


def restricted(problem: Problem, fine: FlatProblem, u: Array) -> Array:
    """`u` on the next level, in the shape that the user's functions take there."""
    given: Matrix = problem.restrict

    def restrict(values: Array) -> Array:
        coarse = linear_map(given, "restrict", fine)(values)
        rows = slice(given.shape[0]) if is_matrix(given) else ...  # an empty part was padded
        return fine.backend.xp.asarray(coarse, fine.dtype)[rows]

    return fine.space.in_step(restrict)(fine.padded(u))


class UserTransfer:
    """Meets the controller's `Transfer`."""

    def __init__(
        self, problem: Problem, fine: FlatProblem, coarse: FlatProblem, guard: Guard
    ) -> None:
        self._xp = fine.backend.xp

        def checked(name: str, source: FlatProblem, target: FlatProblem) -> Callable[..., Array]:
            given = getattr(problem, name)
            if is_matrix(given):
                return source.algebra.matrix(given, name, (target.size, source.size)).dot
            function = linear_map(given, name, source)
            in_step = source.space.in_step(lambda u: target.flat(function(u), name).copy())
            return guard.around(in_step, target)

        self._restrict = checked("restrict", fine, coarse)
        self._interpolate = checked("interpolate", coarse, fine)

    def restrict(self, fine: Array) -> Array:
        return self._xp.stack([self._restrict(state[0]) for state in fine])[:, None]

    def add_interpolated(self, coarse: Array, fine: Array) -> None:
        for change, state in zip(coarse, fine, strict=True):
            state += self._interpolate(change[0])
