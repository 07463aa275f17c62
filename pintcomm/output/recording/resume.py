"""What a resumed run may change, and what it keeps of the stored one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from pintcomm.errors import InputError
from pintcomm.output.format.stored import FINISHED, Stored
from pintcomm.output.format.times import is_after, same_time
from pintcomm.output.recording.damage import intact_part
from pintcomm.records import Fields, Position
from pintcomm.settings import Case, Method, Output, Pint, Time
from pintcomm.settings.methods import SDC_KEYS
from pintcomm.space.regions import Region

_FIXED_TABLES = (
    *("equations", "constraints", "walls", "parameters", "definitions", "initial"),
    *("diagnostics", "domain", "ensemble"),
)
_STEP_KEYS = ("dt", "tolerance", "max_dt", "cfl")
_MOST_LISTED = 8


class _Tables(Protocol):
    """A case, or the settings of a `Problem`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def time(self) -> Time: ...
    @property
    def method(self) -> Method: ...
    @property
    def output(self) -> Output: ...
    @property
    def pint(self) -> Pint: ...


Settings = TypeVar("Settings", bound=_Tables)


@dataclass(frozen=True)
class Resumption(Generic[Settings]):
    """The case or the settings to run, and the part of the stored run that they continue."""

    case: Settings
    kept: Stored
    position: Position | None
    """None if no checkpoint was made, so that the run starts over."""
    complete: bool
    """The result has reached `time.end` already."""
    warnings: list[str]

    def start(self, region: Region) -> tuple[Position, Fields] | None:
        """Read the checkpoint's position, and this rank's part of its state."""
        if self.position is None:
            return None
        fields = {name: self.kept.read_checkpoint(name, region) for name in self.kept.header.state}
        return self.position, fields


def plan_resumption(
    case: Case, stored: Stored, digests: Mapping[str, str] | None = None
) -> Resumption[Case]:
    """Check a stored run against the case and the `digests` of its files. Changes nothing."""
    if stored.header.case is None:
        raise InputError(f"cannot resume {stored.path} with a case, since `solve` made it")
    old = Case.from_dict(stored.header.case)
    _refuse_differences(old.to_dict(), case.to_dict(), stored)
    _refuse_other_inputs(case, stored, digests or {})
    return continuation(case, old, stored)


def continuation(case: Settings, old: Settings, stored: Stored) -> Resumption[Settings]:
    """Plan to go on from a run of the same equations, which had the `old` settings."""
    stored, notes = intact_part(stored)
    position = stored.checkpoint.position if stored.checkpoint else None
    kept = _up_to_checkpoint(stored, position)
    notes += [*_method_warnings(old, case), *_schedule_warnings(old, stored)]
    case, changes = _with_stored_fields(case, old)
    notes += changes
    if any(vars(case.time).get(key) != vars(old.time).get(key) for key in _STEP_KEYS):
        # Snapshots past the checkpoint came from the old steps, which may be why the run failed.
        kept = _without_snapshots_after(kept, position or Position(old.time.start, 0, 0.0))
        if position and case.time.dt not in (None, old.time.dt):
            position = replace(position, dt=case.time.dt)
    _refuse_early_end(case.time.end, kept, position)
    complete = stored.status == FINISHED and same_time(case.time.end, stored.t[-1])
    case = replace(case, method=old.method, pint=_kept_pint(old, case))
    return Resumption(case, kept, position, complete, notes)


def refuse_other_types(stored: Stored, kept: Mapping[str, Any], made: Mapping[str, Any]) -> None:
    """One member's case may give a real field, or a number, where its ensemble's did not."""
    for name, dtype in kept.items():
        if name not in made or np.dtype(made[name]).kind != np.dtype(dtype).kind:
            now = f"an array of {np.dtype(made[name])}" if name in made else "a number"
            raise InputError(
                f"cannot resume {stored.path}: it holds {name} as an array of {dtype}, and this "
                f"case gives {now}. To start a new run from its state, use "
                f'{{ file = "{stored.path.name}" }} in [initial]'
            )


def _refuse_differences(old: Mapping[str, Any], new: Mapping[str, Any], stored: Stored) -> None:
    lines = [line for table in _FIXED_TABLES for line in _differences(table, old, new)]
    lines += [line for line in _differences("time", old, new) if line.startswith("time.start")]
    if lines:
        raise InputError(
            f"cannot resume {stored.path}, which was made from another case: {'; '.join(lines)}. "
            f'To start a new run from its state, use {{ file = "{stored.path.name}" }} in [initial]'
        )


def _refuse_other_inputs(case: Case, stored: Stored, digests: Mapping[str, str]) -> None:
    for key in stored.header.changed_inputs(digests):
        table, file = key.partition(".")[0], case.files()[key].file
        # A run that replaced the result that it started from has no more need of that start.
        if not (table == "initial" and stored.checkpoint and file.resolve() == stored.path):
            raise InputError(
                f"cannot resume {stored.path}: {key} reads {file}, whose values have changed since "
                "the run began. Put the old file back. To start a new run from the result's state, "
                f'use {{ file = "{stored.path.name}" }} in [initial]'
            )


def _differences(table: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    before, after = old.get(table, {}), new.get(table, {})
    for key in {**before, **after}:
        if _essence(before.get(key)) != _essence(after.get(key)):
            was, now = (_shown(values.get(key)) for values in (before, after))
            yield f"{table}.{key} was {was} and is now {now}"


def _shown(value: object) -> str:
    if isinstance(value, list) and len(value) > _MOST_LISTED:
        return f"{_shown(value[:_MOST_LISTED])[:-1]}, ... ({len(value)} values)]"
    return "not given" if value is None else json.dumps(value, ensure_ascii=False)


def _essence(value: object) -> object:
    """The value without its spaces, and a file without its folder, which may have moved."""
    if isinstance(value, Mapping):
        return {k: PurePath(v).name if k == "file" else _essence(v) for k, v in value.items()}
    if isinstance(value, list):
        return list(map(_essence, value))
    return "".join(value.split()) if isinstance(value, str) else value


def _method_warnings(old: _Tables, new: _Tables) -> Iterator[str]:
    stored, asked = vars(old.method), vars(new.method)
    if not new.method.kind.iterates:  # Nobody has asked for the defaults of SDC's keys.
        asked = {key: value for key, value in asked.items() if key not in SDC_KEYS}
    for key, value in asked.items():
        if value is not None and value != stored[key]:
            kept = "unset" if stored[key] is None else stored[key]
            yield f"a resumed run keeps its method: method.{key} stays {kept}, not {value}"
    stored = vars(_kept_pint(old, new))
    for key, value in vars(new.pint).items() if new.pint != Pint() else ():
        if value is not None and value != stored[key]:
            kept = "unset" if stored[key] is None else stored[key]
            yield f"a resumed run keeps its method: pint.{key} stays {kept}, not {value}"


def _kept_pint(old: _Tables, new: _Tables) -> Pint:
    """Only the limit on iterations may change, since it alters no block that has converged."""
    if old.pint.iterations is not None or new.pint.max_iterations is None:
        return old.pint
    return replace(old.pint, max_iterations=new.pint.max_iterations)


def _with_stored_fields(case: Settings, old: Settings) -> tuple[Settings, list[str]]:
    """All snapshots of a result hold the same fields, so `output.fields` cannot change."""
    kept, asked = old.output.fields, case.output.fields
    if kept == asked:
        return case, []
    shown = "unset, which keeps all" if kept is None else json.dumps(kept, ensure_ascii=False)
    note = f"a resumed run keeps the same fields: output.fields stays {shown}"
    return replace(case, output=replace(case.output, fields=kept)), [note]


def _schedule_warnings(old: _Tables, stored: Stored) -> Iterator[str]:
    """A checkpoint that does not count its snapshots can hide the loss of the latest ones."""
    checkpoint, every = stored.checkpoint, old.output.every
    if checkpoint and checkpoint.state and not checkpoint.snapshot_count and every:
        due = float(stored.t[-1]) + every
        if due < checkpoint.position.t or same_time(due, checkpoint.position.t):
            yield f"{stored.path} has no snapshot at t = {due:g}: a side file may have been lost"


def _up_to_checkpoint(stored: Stored, position: Position | None) -> Stored:
    """Steps past the checkpoint are made again."""
    indices = position.steps + 1 if position else 0
    base = stored.base and replace(stored.base, indices=min(stored.base.indices, indices))
    blocks = [block for block in stored.blocks if block.stop <= indices]
    return replace(stored, base=base, blocks=blocks)


def _without_snapshots_after(stored: Stored, position: Position) -> Stored:
    count = sum(not is_after(t, position) for t in stored.t.tolist())
    base = stored.base and replace(stored.base, snapshots=min(stored.base.snapshots, count))
    snapshots = [state for state in stored.snapshots if state.number < count]
    return replace(stored, t=stored.t[:count], base=base, snapshots=snapshots)


def _refuse_early_end(end: float, kept: Stored, position: Position | None) -> None:
    reached = max([*kept.t[-1:], *([position.t] if position else [])], default=None)
    if reached is None or (same_time(end, reached) and same_time(end, kept.t[-1])):
        return
    if end < reached or same_time(end, reached):
        raise InputError(
            f"cannot resume {kept.path} to time.end = {end:g}: it has reached t = {reached:g}"
        )
