"""Finding by trial steps which members of an ensemble made a step fail, for any integrator."""

from collections.abc import Callable, Sequence

import numpy as np

from pintcomm.controller.roles import Stepping
from pintcomm.controller.schedule import Interval
from sweepers.kernels.backend import Array

_MOST_COMPARED_STEPS = 64
_STEPS_BETWEEN_LOOKS = 16


def trouble_in(
    steps: Sequence[Interval],
    integrator: Stepping,
    try_step: Callable[[float, float], None],
    members: int,
) -> np.ndarray:
    """Give each member's relative change if the steps are halved, which is not finite if it is not.

    It is collective over the team, and leaves the state as it was.
    """
    state, start = integrator.state, integrator.state.copy()

    def sizes(values: Array) -> np.ndarray:
        own = np.zeros(members)
        if values.size:
            largest = abs(values).reshape(len(values), members, -1).max(axis=(0, 2))
            own[...] = integrator.backend.to_host(largest)
        return integrator.team.gather(own).max(axis=0)

    def end_of(some: Sequence[Interval], parts: int) -> Array:
        for number, step in enumerate(some, 1):
            for part in range(parts):
                try_step(step.t + part * step.dt / parts, step.dt / parts)
            if number % _STEPS_BETWEEN_LOOKS == 0 and not np.isfinite(sizes(state)).all():
                break
        end, state[...] = state.copy(), start
        return end

    with np.errstate(all="ignore"):
        if not np.isfinite(reached := sizes(end_of(steps, 1))).all():
            return np.where(np.isfinite(reached), 0, np.inf)
        whole, halved = (end_of(steps[:_MOST_COMPARED_STEPS], parts) for parts in (1, 2))
        size = np.maximum(sizes(start), np.minimum(sizes(whole), sizes(halved)))
        return sizes(whole - halved) / np.maximum(size, np.finfo(float).tiny)
