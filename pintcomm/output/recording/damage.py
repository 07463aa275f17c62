"""Finding what a stored run has lost, before a resume builds on it or removes anything."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import h5py

from pintcomm.errors import InputError
from pintcomm.output.format.files import READ_ERRORS, reading
from pintcomm.output.format.parts import CHECKPOINTS, SNAPSHOTS, State
from pintcomm.output.format.steps import RESIDUALS
from pintcomm.output.format.stored import UNMERGED, Stored
from pintcomm.output.format.times import is_after


def intact_part(stored: Stored) -> tuple[Stored, list[str]]:
    """What a resume can keep, and warnings. Damage that stepping would not mend is refused."""
    _check_merged(stored)
    if stored.status != UNMERGED:
        return stored, []
    _check_checkpoint(stored)
    _check_steps(stored)
    first = stored.base.snapshots if stored.base else 0
    faults = {state.number: _fault_of(stored, state) for state in stored.snapshots}
    lost = next(number for number in itertools.count(first) if faults.get(number, "missing"))
    fault = faults.get(lost) or f"snapshot {lost} is missing from {stored.parts.folder / SNAPSHOTS}"
    later = [number for number in faults if number > lost and not faults[number]]
    is_passed = _may_be_passed(stored, lost, has_later=bool(later))
    if is_passed or later:
        doomed = [f"the files in {SNAPSHOTS}/ numbered {lost} and up"] * bool(later)
        doomed += [f"the folder {CHECKPOINTS}/"] * is_passed
        raise _refusal(stored, fault, " and ".join(doomed), is_passed)
    notes = [f"{fault}, so that snapshot is made again"] if lost in faults else []
    return replace(stored, t=stored.t[:lost], snapshots=stored.snapshots[: lost - first]), notes


def _may_be_passed(stored: Stored, lost: int, has_later: bool) -> bool:
    """Whether stepping on from the checkpoint may fail to make the snapshot of that number."""
    if (checkpoint := stored.checkpoint) is None:
        return False
    if checkpoint.snapshot_count or not lost:
        return lost < max(1, checkpoint.snapshot_count)
    # The checkpoint does not count its snapshots, but what is left of this one tells its time.
    if (t := stored.parts.snapshot_times().get(lost)) is not None:
        return not is_after(t, checkpoint.position)
    return has_later and float(stored.t[lost - 1]) < checkpoint.position.t


def _refusal(stored: Stored, fault: str, doomed: str, goes_back: bool = True) -> InputError:
    checkpoint = stored.checkpoint
    since = f"t = {checkpoint.position.t:g}" if checkpoint and not goes_back else "the start"
    if goes_back and stored.base:
        since = f"the state in {stored.path.name}"
    return InputError(
        f"cannot resume {stored.path}: {fault}. Nothing has been changed. Put the file back from "
        f"a copy. Or, in {stored.parts.folder}, remove {doomed}: --resume then steps again from "
        f"{since}. Or start another result from the last snapshot, with "
        f'{{ file = "{stored.path.name}" }} in [initial] and its time as time.start'
    )


def _check_merged(stored: Stored) -> None:
    if stored.base is None:
        return
    try:
        with stored.merged() as file:
            _probe(file, _merged_shapes(stored, len(file["t"])))
        for _ in replace(stored, blocks=[]).tables():
            pass
    except READ_ERRORS as error:
        raise InputError(
            f"cannot resume {stored.path}, which is damaged: {error}. Put it back from a copy, or "
            "start over with --overwrite"
        ) from None


def _merged_shapes(stored: Stored, snapshots: int) -> dict[str, tuple[int, ...]]:
    header, checkpoint, shapes = stored.header, stored.checkpoint, {}
    first = len(header.member_shape)
    for path, variable in header.variables.items():
        name, component = header.place_of(path)
        components = [len(header.vectors[name])] if component else []
        shapes[name] = (snapshots, *variable.shape[:first], *components, *variable.shape[first:])
    if checkpoint and checkpoint.snapshot is None and checkpoint.state is None:
        shapes |= {f"checkpoint/{name}": field.shape for name, field in header.state.items()}
    return shapes


def _check_checkpoint(stored: Stored) -> None:
    """The latest one that is known to have been whole must be the one that was found."""
    parts, checkpoint = stored.parts, stored.checkpoint
    fault = None
    for state in parts.states(CHECKPOINTS, stored.header.whole)[-1:]:
        is_found = checkpoint is not None and checkpoint.state == state
        has_fields = not (checkpoint and is_found and checkpoint.snapshot is not None)
        fault = _fault_of(stored, state) if has_fields else None
        if not is_found and not fault:
            fault = f"{parts.piece(state, state.pieces[0])} is damaged"
    sealed = max(parts.seals(), default=-1)
    if not fault and sealed > (checkpoint.position.steps if checkpoint else -1):
        fault = f"the checkpoint of step {sealed} is missing from {parts.folder / CHECKPOINTS}"
    if fault:
        raise _refusal(stored, fault, f"the folder {CHECKPOINTS}/")


def _check_steps(stored: Stored) -> None:
    """Those past the checkpoint are made again, and do not matter."""
    needed = stored.checkpoint.position.steps + 1 if stored.checkpoint else 0
    reached = min(stored.base.indices, needed) if stored.base else 0
    fault = None
    for indices in (block for block in stored.blocks if block.stop <= needed):
        shapes = {"diagnostics/t": (len(indices),), RESIDUALS: None}
        fault, reached = fault or _fault_in(stored.parts.block(indices), shapes), indices.stop
    if not fault and reached != needed:
        fault = f"{stored.parts.folder} lacks some steps, from number {reached} on"
    if fault:
        raise _refusal(stored, fault, f"the folder {CHECKPOINTS}/")


def _fault_of(stored: Stored, state: State) -> str | None:
    return next(filter(None, _faults_of_pieces(stored, state)), None)


def _faults_of_pieces(stored: Stored, state: State) -> Iterator[str | None]:
    header = stored.header
    variables = header.state if state.kind == CHECKPOINTS else header.variables
    for piece in state.pieces:
        shapes = {path: tuple(map(len, header.box_of(x, piece))) for path, x in variables.items()}
        yield _fault_in(stored.parts.piece(state, piece), shapes)


def _fault_in(path: Path, shapes: Mapping[str, tuple[int, ...] | None]) -> str | None:
    with contextlib.suppress(*READ_ERRORS), reading(path) as file:
        _probe(file, shapes)
        return None
    return f"{path} is damaged or cannot be read"


def _probe(file: h5py.File, shapes: Mapping[str, tuple[int, ...] | None]) -> None:
    """HDF5 notices a truncated file on opening it, so one value of each array is enough."""
    for path, shape in shapes.items():
        dataset = file[path]
        if shape not in (None, dataset.shape):
            raise ValueError(f"{path} has shape {dataset.shape}, not {shape}")
        if dataset.size:
            dataset[(-1,) * dataset.ndim]
