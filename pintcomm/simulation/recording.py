"""Describing a run from its first events, so that it can be recorded."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from pintcomm.comm.agreement import World
from pintcomm.controller.members import JoiningReader
from pintcomm.output.format.header import Header, evolved_apart, variables_of
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.records import Event, Snapshot, Step
from pintcomm.simulation.assembly import Assembly
from pintcomm.space.regions import Region

_UNTRIED_PROBLEM = {"traits": None}
"""Only a run with a file tries the functions of a `Problem`, so as to know them again."""


def region_of(assembly: Assembly) -> Region:
    """This rank's part of a field in a result: its members, if there are any, and its points."""
    members, points = assembly.members, assembly.discrete.region
    return (slice(members.share.start, members.share.stop), *points) if members.count else points


def header_from(
    events: Iterator[Event],
    assembly: Assembly,
    digests: Mapping[str, str],
    problem: Mapping[str, Any] | None,
) -> tuple[Iterator[Event], Header]:
    """Look ahead to the first snapshot, and give all the events back. Collective."""
    discrete = assembly.discrete
    opening = [next(events)]
    while not isinstance(first := opening[-1], Snapshot):
        opening.append(next(events))
    header = Header(
        variables_of(first, tuple(map(len, discrete.coordinates.values())), assembly.members.count),
        discrete.coordinates,
        discrete.wavenumbers if first.spectra else None,
        assembly.case.to_dict() if assembly.case else None,
        digests,
        evolved_apart(first, discrete.dtypes),
        tuple(name for step in opening if isinstance(step, Step) for name in step.diagnostics),
        problem,
    )
    # Popped, so that the first snapshot's memory is free once it has been written.
    replayed = (opening.pop(0) for _ in range(len(opening)))
    return itertools.chain(replayed, events), header


def join_members(assembly: Assembly) -> None:
    """Give snapshots and checkpoints all of an ensemble's members."""
    if assembly.members.is_shared:
        assembly.controller.reader = JoiningReader(assembly.discrete.reader, assembly.members)


def recorder_in_memory(
    events: Iterator[Event], assembly: Assembly, world: World, digests: Mapping[str, str]
) -> tuple[Iterator[Event], MemoryRecorder]:
    """Likewise, with a recorder for this rank's part that has the same `id` on all ranks.

    It gets all of an ensemble's members, so that a mean over them is never that of a share.
    """
    join_members(assembly)
    problem = None if assembly.case else _UNTRIED_PROBLEM
    events, header = header_from(events, assembly, digests, problem)
    recorder = MemoryRecorder.for_part(header, assembly.discrete.region)
    recorder.misfit = assembly.discrete.misfit
    recorder.id = world.allgather(recorder.id)[0]
    return events, recorder
