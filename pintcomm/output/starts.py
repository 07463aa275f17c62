"""Reading one field of a stored result, as the start of another run."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pintcomm.errors import InputError, PintcommError
from pintcomm.language.suggest import nearest
from pintcomm.output.contents import Source
from pintcomm.output.format.header import Variable, by_vector, vectors_among
from pintcomm.output.format.stored import find, is_result
from pintcomm.output.format.times import same_time
from pintcomm.settings import Case
from pintcomm.settings.arrays import Box, FromArray, Slab
from pintcomm.space.regions import Region


class StoredValues(NamedTuple):
    """One scalar field at one time, which is read on demand."""

    variable: Variable
    t: float
    read: Callable[[Region], np.ndarray]


def scalar_fields(stored: Source) -> list[str]:
    """All that a start may name: the snapshots' fields, and those that only the checkpoint has."""
    return list(dict.fromkeys([*stored.header.state, *stored.header.fields]))


def fields_of(stored: Source) -> list[str]:
    """The same, with each vector in the place of its components."""
    names = scalar_fields(stored)
    return by_vector(names, vectors_among(names))


def components_in(path: Path, name: str, may_differ: bool = False) -> int:
    """How many components that field of a result has: 0 for a scalar, or for any other file.

    With `may_differ`, a result's only field counts whatever its name.
    """
    with contextlib.suppress(PintcommError, OSError):  # Reading the values reports these.
        if is_result(path := path.resolve()):
            stored = find(path)
            evolved = by_vector(stored.header.state, vectors_among(stored.header.state))
            if may_differ and name not in fields_of(stored) and len(evolved) == 1:
                [name] = evolved
            return len(vectors_among(scalar_fields(stored)).get(name, ()))
    return 0


def values_of(stored: Source, name: str, index: int) -> StoredValues | None:
    """A scalar field in the snapshot of that index, which is in range, or None if it is not kept.

    If `output.fields` left out part of the state, the checkpoint stands in for the last snapshot
    of all of it, so that its fields are of one time. A field outside the state is then of another
    time, which whoever takes several fields must compare.
    """
    t, checkpoint, header = float(stored.t[index]), stored.checkpoint, stored.header
    stands_in = checkpoint and index == -1 and not header.keeps_state and name in header.state
    is_current = checkpoint and same_time(t, checkpoint.position.t)
    if name in header.fields and (is_current or not stands_in):
        chosen = range(len(stored.t))[index:][:1]
        variable = header.variables[name]
        return StoredValues(variable, t, lambda region: stored.read(name, chosen, region)[0])
    if checkpoint is None or not (index == -1 or is_current):
        return None
    read = functools.partial(stored.read_checkpoint, name)
    return StoredValues(header.state[name], checkpoint.position.t, read)


def field_for_case(
    source: Source, key: str, field: str | None, index: int
) -> FromArray | tuple[FromArray, ...]:
    """A copy of the field that a case's key asks of a result, with a vector by component."""
    header, names, count = source.header, scalar_fields(source), len(source.t)
    if header.case is None:
        raise InputError(
            f'{key}: a result of `solve` has no domain. Give its array, result["u", -1].'
        )
    name, vectors = field or key.partition(".")[2], vectors_among(names)
    evolved = by_vector(header.state, vectors)
    if field is None and name not in (*names, *vectors) and len(evolved) == 1:
        [name] = evolved
    if name not in (*names, *vectors):
        hint = nearest(name, fields_of(source))
        raise InputError(f"{key}: the result has no field {name!r}. Set `field`.{hint}")
    if not -count <= index < count:
        raise InputError(f"{key}: the result has {count} snapshots, so none numbered {index}.")
    domain, axis = Case.from_dict(header.case).domain, header.split_axis
    own, slab = header.coordinates["xyz"[axis]], None
    if len(own) < domain.shape[axis]:
        slab = Slab(axis - len(domain.shape), float(own[0]), domain.shape[axis])

    def copied(name: str) -> FromArray:
        if (values := values_of(source, name, index)) is None:
            raise InputError(
                f"{key}: the result has no {name!r} in snapshot {index}, since its output.fields "
                "left that out."
            )
        box, moment = Box(domain.bounds, domain.boundaries), (source.path or source.id, index)
        return FromArray.of(values.read(()), key, box=box, moment=(moment, values.t), slab=slab)

    return tuple(map(copied, vectors[name])) if name in vectors else copied(name)
