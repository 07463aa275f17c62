"""When the iteration on a block stops, and how its change is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pintcomm.controller.blocks import BlockOutcome
from pintcomm.controller.roles import DIVERGED, Attempt
from pintcomm.errors import MethodError
from pintcomm.settings import Pint
from sweepers.accuracy import ROUND_OFF_ULPS
from sweepers.problems import Equations

_DEFAULT_TOLERANCE = {"double": 1e-10, "single": 1e-5}
_LARGE_CHANGE = {"double": 1e-6, "single": 1e-3}


@dataclass(frozen=True)
class Convergence:
    """A block makes exactly `iterations` if given, or else up to `max_iterations`."""

    tolerance: float
    """With `iterations`, a last change above this is worth a warning."""
    max_iterations: int
    iterations: int | None = None

    @classmethod
    def of(cls, pint: Pint, epsilon: float, max_iterations: int = 50) -> "Convergence":
        """Fill in the defaults for a precision with this epsilon."""
        precision = "single" if epsilon > 1e-10 else "double"
        if pint.iterations is not None:
            return cls(_LARGE_CHANGE[precision], pint.iterations, pint.iterations)
        if pint.tolerance and pint.tolerance < 8 * epsilon:
            raise MethodError(
                f"pint.tolerance = {pint.tolerance:g} is below the round-off of {precision} "
                f"precision. It must be at least {8 * epsilon:.1g}."
            )
        tolerance = pint.tolerance or _DEFAULT_TOLERANCE[precision]
        return cls(tolerance, pint.max_iterations or max_iterations)

    def is_over(self, changes: Sequence[float]) -> bool:
        """Whether to stop after the iterations that made these changes, for better or worse."""
        if len(changes) >= self.max_iterations or not all(map(math.isfinite, changes[-1:])):
            return True
        return self.iterations is None and bool(changes) and changes[-1] <= self.tolerance

    def outcome(
        self, attempts: Sequence[Attempt], changes: Sequence[float], is_exact: bool = False
    ) -> BlockOutcome:
        """Judge an iteration that has stopped. One that `is_exact` could not change any further."""
        outcome = BlockOutcome(attempts, tuple(changes))
        if not all(map(math.isfinite, changes[-1:])):
            return outcome._replace(failure=DIVERGED.failure)
        if is_exact or (changes and changes[-1] <= self.tolerance):
            return outcome
        if self.iterations is None:
            return outcome._replace(
                failure=f"did not converge in pint.max_iterations = {self.max_iterations} "
                f"iterations: its last change is {changes[-1]:.3g}, and pint.tolerance is "
                f"{self.tolerance:.3g}"
            )
        state = f"still changed by {changes[-1]:.2g} in the last" if changes else "is a prediction"
        return outcome._replace(
            warning=f"with pint.iterations = {self.iterations}, a block's solution {state}, so it "
            "may be far from that of the serial steps. Make more iterations, or set "
            "pint.tolerance instead."
        )


def relative_change(differences: np.ndarray, sizes: np.ndarray, problem: Equations) -> float:
    """Give the largest change of a field over that field's size, or NaN if one is not finite.

    Both arrays hold largest moduli, and are shaped (..., fields). A field that is nothing but the
    round-off of one that adds to it does not count.
    """
    if not (np.isfinite(differences).all() and np.isfinite(sizes).all()):
        return math.nan
    real, fields = np.finfo(problem.dtype), sizes.shape[-1]
    adds = np.ones((fields, fields), bool) if problem.drivers is None else problem.drivers
    others = np.where(adds & ~np.eye(fields, dtype=bool), sizes[..., None, :], 0).max(axis=-1)
    beyond = np.maximum(differences - ROUND_OFF_ULPS * float(real.eps) * others, 0)
    ratios = beyond / np.maximum(np.maximum(sizes, differences), float(real.tiny))
    # A pressure follows from the other fields, and may be known far less well.
    return float(ratios[..., np.array(problem.is_differential)].max(initial=0.0))
