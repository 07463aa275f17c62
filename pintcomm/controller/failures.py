"""What the controller says of a step that cannot be made."""

from collections.abc import Sequence
from typing import NamedTuple

from pintcomm.controller.roles import Attempt
from pintcomm.controller.schedule import Interval


class Advice(NamedTuple):
    """What to try when a step fails, in whole sentences."""

    shorter_steps: str | None
    """It is None for adaptive steps, which have been shortened already."""
    otherwise: str = ""


def failure_text(
    number: int,
    steps: Sequence[Interval],
    attempt: Attempt,
    cause: str | None,
    advice: Advice,
    culprits: str = "",
) -> str:
    """Say why the steps from this number on could not be made. A user's problem gives `cause`.

    `culprits` says in which members of an ensemble.
    """
    step, last = steps[0], number + len(steps) - 1
    which = f"step {number}" if last == number else f"the block of steps {number} to {last}"
    what = f"failed: {cause}" if cause else attempt.failure or "misses time.tolerance"
    text = f"{which} (t = {step.t:.6g} to {steps[-1].end:.6g}) {what}"
    text += f", {culprits}" * bool(culprits)
    if advice.shorter_steps is None:
        return f"{text}, even with dt = {step.dt:.2g}. The solution may be singular here."
    return f"{text}. {advice.shorter_steps} {'' if cause else advice.otherwise}".rstrip()
