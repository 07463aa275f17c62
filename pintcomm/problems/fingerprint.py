"""A few numbers by which a resumed run knows its problem and its start again.

They do not depend on how the ranks share `u`, and allow for round-off.
"""

import contextlib
from collections.abc import Mapping

import numpy as np

from pintcomm.errors import ConvergenceError
from pintcomm.problems.adapter import FlatProblem
from pintcomm.problems.sameness import functions_of, tried
from sweepers.scales import positive

Fingerprint = Mapping[str, list[float] | None]
"""For the start and each part: two sums of its values, and how far round-off may move them."""

_GOLDEN = (5**0.5 - 1) / 2
_MARGIN = 1e-9


def fingerprint(problem: FlatProblem, first_index: int, t: float) -> Fingerprint:
    """Try the parts near the start. `first_index` is this rank's in the whole `u`. Collective."""
    start, space = problem.backend.to_host(problem.beginning[1]), problem.space
    shares = (first_index + 1 + np.arange(len(start))) * _GOLDEN % 1
    sizes = positive(np, abs(start), space)
    near = (start + np.where(start.real > 0, -sizes, sizes) * shares / 100).astype(start.dtype)

    def sums(values: np.ndarray, round_off: np.ndarray) -> list[float]:
        terms = (values.real + _GOLDEN * values.imag) * (shares - 0.5), abs(values), round_off
        own = [np.where(np.isfinite(x), x, 0)[: problem.size].sum(dtype=float) for x in terms]
        weighed, size, doubt = space.total(np.array(own)).tolist()
        return [weighed, size, doubt + _MARGIN * size]

    found: dict[str, list[float] | None] = {}
    found["u0"] = sums(start, 256 * np.finfo(start.dtype).eps * abs(start))
    for name, function in functions_of(problem).items():
        trial = tried(function, problem, t, near)
        found[f"problem.{name}"] = trial and sums(*trial)
        if trial is None:
            # A mistake in a function is raised now, before it can cost an old result.
            with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ConvergenceError):
                function(t, problem.beginning[1])
    return found


def first_difference(old: Fingerprint, new: Fingerprint) -> str | None:
    for name, ours in new.items():
        if ours and (theirs := old.get(name)):
            doubt = ours[2] + theirs[2]
            if abs(ours[0] - theirs[0]) > doubt or abs(ours[1] - theirs[1]) > doubt:
                return name
    return None
