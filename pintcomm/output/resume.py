"""What a resumed run may change, and what it keeps of the stored one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from pintcomm.errors import InputError
from pintcomm.output.stored import FINISHED, Stored
from pintcomm.output.writer import same_time
from pintcomm.records import Fields, Position
from pintcomm.settings import Case

_FIXED_TABLES = ("equations", "parameters", "definitions", "initial", "diagnostics", "domain")
# A snapshot at the end of a step may differ from it in time by this share of the step.
_SLACK = 1e-9


@dataclass(frozen=True)
class Resumption:
    """The case to run, and the part of the stored run that it continues."""

    case: Case
    kept: Stored
    position: Position | None
    """None if no checkpoint was made, so that the run starts over."""
    complete: bool
    """The result has reached `time.end` already."""
    warnings: list[str]

    def start(self, rows: slice) -> tuple[Position, Fields] | None:
        if self.position is None:
            return None
        fields = {name: self.kept.read_checkpoint(name, rows) for name in self.kept.header.fields}
        return self.position, fields


def plan_resumption(case: Case, stored: Stored) -> Resumption:
    old = Case.from_dict(stored.header.case or {})
    _refuse_differences(old.to_dict(), case.to_dict(), stored)
    position = stored.checkpoint.position if stored.checkpoint else None
    kept = _up_to_checkpoint(stored, position)
    notes = list(_method_warnings(old, case))
    if (case.time.dt, case.time.tolerance) != (old.time.dt, old.time.tolerance):
        # Snapshots past the checkpoint came from the old steps, which may be why the run failed.
        last = position.t + _SLACK * position.dt if position else old.time.start
        kept = _without_snapshots_after(kept, last)
        if position and case.time.dt not in (None, old.time.dt):
            position = replace(position, dt=case.time.dt)
    _refuse_early_end(case.time.end, kept, position)
    complete = stored.status == FINISHED and same_time(case.time.end, stored.t[-1])
    return Resumption(replace(case, method=old.method), kept, position, complete, notes)


def _refuse_differences(old: Mapping[str, Any], new: Mapping[str, Any], stored: Stored) -> None:
    lines = [line for table in _FIXED_TABLES for line in _differences(table, old, new)]
    lines += [line for line in _differences("time", old, new) if line.startswith("time.start")]
    if lines:
        raise InputError(
            f"cannot resume {stored.path}, which was made from another case: {'; '.join(lines)}. "
            f'To start a new run from its state, use {{ file = "{stored.path.name}" }} in [initial]'
        )


def _differences(table: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    before, after = old.get(table, {}), new.get(table, {})
    for key in {**before, **after}:
        if _essence(before.get(key)) != _essence(after.get(key)):
            was, now = (
                "not given"
                if values.get(key) is None
                else json.dumps(values[key], ensure_ascii=False)
                for values in (before, after)
            )
            yield f"{table}.{key} was {was} and is now {now}"


def _essence(value: Any) -> Any:
    """The value without its spaces, and a file without its folder, which may have moved."""
    if isinstance(value, Mapping):
        return {k: PurePath(v).name if k == "file" else _essence(v) for k, v in value.items()}
    return "".join(value.split()) if isinstance(value, str) else value


def _method_warnings(old: Case, new: Case) -> Iterator[str]:
    stored = vars(old.method)
    for key, value in vars(new.method).items():
        if value is not None and value != stored[key]:
            kept = "unset" if stored[key] is None else stored[key]
            yield f"a resumed run keeps its method: method.{key} stays {kept}, not {value}"


def _up_to_checkpoint(stored: Stored, position: Position | None) -> Stored:
    """Steps past the checkpoint are made again."""
    indices = position.steps + 1 if position else 0
    base = stored.base and replace(stored.base, indices=min(stored.base.indices, indices))
    blocks = [block for block in stored.blocks if block.stop <= indices]
    if (blocks[-1].stop if blocks else base.indices if base else 0) != indices:
        raise InputError(f"cannot resume {stored.path}: {stored.parts.folder} lacks some steps")
    return replace(stored, base=base, blocks=blocks)


def _without_snapshots_after(stored: Stored, t: float) -> Stored:
    count = sum(time < t or same_time(time, t) for time in stored.t.tolist())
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
