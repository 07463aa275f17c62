"""Checking the values that a user gives a field of a simulation, without leaving their device."""

from typing import Any, NamedTuple

import numpy as np

from pintcomm.controller.ranks import Ranks
from pintcomm.errors import InputError
from pintcomm.settings.entries import is_a_result
from pintcomm.settings.sampling import numbers_in, sampled
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array


class FieldShape(NamedTuple):
    """What a field has before the grid's axes, and its type."""

    members: int | None
    share: range
    components: int | None
    dtype: np.dtype


def on_own_points(value: Any, shape: FieldShape, space: Space, key: str) -> Array:
    """A new array of (own members, components, *own points), from a number, array or function.

    Along each axis, an array has this rank's entries, all of them, or one.
    """
    xp = space.backend.xp
    if is_a_result(value):
        raise InputError(f'{key} takes one snapshot of a result\'s field: result["u", -1].')
    if callable(value):
        value = sampled(value, [axis.coordinates() for axis in space.grid.axes], key)
    if isinstance(value, list | tuple) and shape.components:
        if len(value) != shape.components:
            raise InputError(f"{key} has {shape.components} components, and gets {len(value)}.")
        parts = [on_own_points(x, shape._replace(components=None), space, key) for x in value]
        return xp.concatenate(parts, axis=1)
    is_on_device = space.backend.on_gpu and isinstance(value, xp.ndarray)
    given = value if is_on_device else numbers_in(value, key)
    if given.dtype.kind == "c" and shape.dtype.kind != "c":
        if given.imag.any():
            raise InputError(
                f"{key} is real, and gets complex values. Take their real part, or give the case "
                "a complex start value."
            )
        given = given.real
    given = xp.asarray(_own_part(given, shape, space, key))
    values = xp.empty((len(shape.share), shape.components or 1, *space.shape), shape.dtype)
    with np.errstate(over="ignore"):
        values[...] = given
    if not xp.isfinite(values).all():
        raise InputError(f"{key} gets values that are not finite in {shape.dtype}.")
    return values


def _own_part(given: Array, shape: FieldShape, space: Space, key: str) -> Array:
    """This rank's part, with axes that broadcast to (members, components, *points)."""
    if not given.ndim:
        return given
    members = [(shape.members, slice(shape.share.start, shape.share.stop))] if shape.members else []
    components = [(shape.components, slice(None))] if shape.components else []
    axes = [*members, *components, *zip(space.grid.shape, space.region, strict=True)]
    own = tuple(len(range(count)[part]) for count, part in axes)
    skipped = len(axes) - given.ndim
    fits = 0 <= skipped <= len(members) and all(
        length in (count, mine, 1)
        for length, (count, _), mine in zip(given.shape, axes[skipped:], own[skipped:], strict=True)
    )
    if not fits:
        whole = tuple(count for count, _ in axes)
        here = f", of which this rank holds {own}" * (own != whole)
        raise InputError(f"{key} has the shape {whole}{here}, and gets {given.shape}.")
    pairs = zip(given.shape, axes[skipped:], strict=True)
    given = given[
        tuple(part if length == count else slice(None) for length, (count, part) in pairs)
    ]
    return given[:, None] if members and not (skipped or components) else given


def require_alike(values: Array, ranks: Ranks, key: str) -> None:
    """Refuse, on all ranks, values that differ between ranks that hold the same points."""
    flat = values.reshape(-1)
    # The last sum tells values from the same ones in other places.
    parts = (abs(flat), flat, flat.cumsum() / max(len(flat), 1))
    own = np.array([complex(part.sum()) for part in parts])
    margin = 100 * np.finfo(values.dtype).eps * own[0].real
    others = [*ranks.time.allgather(own), *ranks.nodes.allgather(own)]
    if any(ranks.everyone.allgather(bool(abs(np.array(others) - own).max() > margin))):
        raise InputError(
            f"{key} gets different values on ranks across time or nodes, which share one state. "
            "Give all the same; random numbers need a seed."
        )
