"""Comparing the times of snapshots and steps, which may differ by round-off."""

from pintcomm.records import Position

# A snapshot at the end of a step may differ from it in time by this share of the step.
_SLACK = 1e-9


def same_time(a: float, b: float) -> bool:
    return abs(a - b) <= 1e-14 * max(abs(a), abs(b))


def is_at(t: float | None, position: Position) -> bool:
    """Whether a snapshot at `t`, if there is one, shows the state at the position."""
    return t is not None and (
        abs(t - position.t) <= _SLACK * position.dt or same_time(t, position.t)
    )


def is_after(t: float, position: Position) -> bool:
    """Whether a snapshot at `t` lies beyond the position, by more than round-off."""
    return t > position.t and not is_at(t, position)
