"""When a step's sweeps stop, and what is said of a step that fails."""

import math
from dataclasses import dataclass, field

from pintcomm.controller.roles import DIVERGED, Attempt
from pintcomm.controller.sdc.pipeline import Verdict
from sweepers.sweeper import Residual


@dataclass
class Outcome:
    """How a step's iteration has gone so far."""

    verdict: Verdict = Verdict.ITERATING
    sweeps: int = 0
    residuals: list[float] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    """Of the end value in each iteration, if they are measured."""
    is_finite: bool = True


@dataclass(frozen=True)
class Stopping:
    """A step makes exactly `sweeps` if given, or else up to `max_sweeps` to reach `residual`.

    The last three are the keys of `[pint]`. They count all iterations, also those on early start
    values, and `tolerance` or `iterations` takes the place of `residual`.
    """

    sweeps: int | None
    residual: float
    max_sweeps: int
    predicts: bool
    records: bool = False
    """Whether a fixed number of sweeps measures the residual after each, and not just the last."""
    tolerance: float | None = None
    max_iterations: int | None = None
    iterations: int | None = None

    @property
    def follows_residual(self) -> bool:
        return not (self.sweeps or self.tolerance) and self.iterations is None

    def is_spent(self, outcome: Outcome) -> bool:
        """Whether `[pint]` allows no further iteration."""
        most = self.max_iterations or self.iterations
        return most is not None and outcome.sweeps >= most

    def verdict(self, outcome: Outcome, residual: Residual, sweeps_left: int) -> Verdict:
        """Judge a step on its final start value. `outcome` includes the latest sweep."""
        if not outcome.is_finite:
            return Verdict.FAILED
        if self.iterations is not None:
            return Verdict.CONVERGED if self.is_spent(outcome) else Verdict.ITERATING
        if self.tolerance:
            is_met = outcome.changes[-1] <= self.tolerance
        else:
            previous = outcome.residuals[-2] if outcome.sweeps > 1 else math.inf
            is_met = has_converged(residual, previous, self.residual)
        if is_met:
            return Verdict.CONVERGED
        return Verdict.ITERATING if sweeps_left and not self.is_spent(outcome) else Verdict.FAILED

    def attempt(self, outcome: Outcome) -> Attempt:
        """Report a step, so far without an estimate of its error."""
        error = 0.0 if outcome.verdict == Verdict.CONVERGED else math.nan
        return Attempt(error, outcome.sweeps, tuple(outcome.residuals), self._failure(outcome))

    def with_estimate(self, attempt: Attempt, error: float, tolerance: float) -> Attempt:
        if not self.follows_residual:  # the estimate sees the collocation error, not the sweeps'
            error = max(error, attempt.residuals[-1] / tolerance)
        return attempt._replace(error=error)

    def _failure(self, outcome: Outcome) -> str | None:
        if not outcome.is_finite:
            return DIVERGED.failure
        if outcome.verdict == Verdict.CONVERGED:
            return None
        limit = f"method.max_sweeps = {self.max_sweeps} sweeps"
        if self.is_spent(outcome):
            limit = f"pint.max_iterations = {self.max_iterations} iterations"
        if self.tolerance:
            state = f"last change is {outcome.changes[-1]:.3g}, and pint.tolerance is "
            return f"did not converge in {limit}: its {state}{self.tolerance:.3g}"
        return (
            f"did not converge in {limit}: its residual is {outcome.residuals[-1]:.3g}, and "
            f"{self.residual:.3g} is asked for"
        )


def has_converged(residual: Residual, previous: float, goal: float) -> bool:
    """Whether the residual has reached its goal, or has stalled at round-off."""
    has_stalled = residual.is_round_off and residual.relative >= 0.9 * previous
    return residual.relative <= goal or has_stalled
