"""Joining a run's side files, and the result that they continue, into one file."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

import h5py
import numpy as np

from pintcomm.output.format.files import GuardedFile, creating, sync_folder
from pintcomm.output.format.header import DIAGNOSTICS, MEMBER, WAVENUMBERS, Header, Variable
from pintcomm.output.format.parts import State
from pintcomm.output.format.steps import (
    BLOCKS,
    CHANGES,
    LAST_STEPS,
    RESIDUALS,
    TIMELINE,
    StepTable,
    blocks_in,
    widened,
    without_blocks,
)
from pintcomm.output.format.stored import BLOCKS_GROUP, Stored
from pintcomm.output.format.versions import write_summary
from pintcomm.records import Summary
from pintcomm.settings.ensemble import read_ensemble
from pintcomm.space.regions import Region

SLAB_BYTES = 2**20


def merge(stored: Stored, status: str, summary: Summary, timeline: StepTable) -> None:
    """Write the result in slabs, so that memory depends neither on the grid nor on the steps."""
    with creating(stored.path, stored.parts.merged) as (file, raw):
        stored.header.write(file)
        file.attrs.update(id=stored.id, status=status)
        write_summary(file, summary)
        _create_variables(stored, file)
        _copy_snapshots(stored, file, raw)
        _copy_steps(stored, file, raw)
        _copy_checkpoint(stored, file, raw)
        _write_timeline(timeline or stored.timeline(), file)
        _write_parameters(stored.header, file)
    sync_folder(stored.path.parent)
    stored.parts.remove()


def _scale(file: h5py.File, path: str, values: np.ndarray) -> h5py.Dataset:
    dataset = file.create_dataset(path, data=values)
    dataset.make_scale(path.rpartition("/")[2])
    return dataset


def _counter(file: h5py.File, path: str, values: range) -> h5py.Dataset:
    dataset = file.create_dataset(path, (len(values),), np.int64)
    for rows in _slabs(len(values), Variable("int64", (len(values),))):
        dataset[rows] = np.arange(values[rows].start, values[rows].stop)
    dataset.make_scale(path.rpartition("/")[2])
    return dataset


def _create(
    file: h5py.File, path: str, dtype: np.dtype | str, scales: Sequence[h5py.Dataset]
) -> h5py.Dataset:
    dataset = file.create_dataset(path, tuple(map(len, scales)), _committed(file, np.dtype(dtype)))
    for axis, scale in zip(dataset.dims, scales, strict=True):
        axis.attach_scale(scale)
    return dataset


def _committed(file: h5py.File, dtype: np.dtype) -> h5py.Datatype | np.dtype:
    """netCDF sees complex data only if the file has a name for its type."""
    if dtype.kind != "c":
        return dtype
    name = _free_name(f"_{dtype.name}", json.loads(file.attrs["variables"]))
    if name not in file:
        file[name] = dtype
    return file[name]


def _free_name(name: str, paths: Iterable[str]) -> str:
    """The name, lengthened until no variable or vector at these paths has it."""
    taken = {path.partition(".")[0] for path in paths}
    while name in taken:
        name += "_"
    return name


def _slabs(rows: int, variable: Variable, pieces: int = 1) -> Iterator[slice]:
    """Slabs of the first axis, which grow with the number of files that each is read from."""
    row_bytes = math.prod(variable.shape[1:]) * np.dtype(variable.dtype).itemsize
    step = max(1, pieces * SLAB_BYTES // row_bytes)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _regions(header: Header, variable: Variable, state: State | None = None) -> Iterator[Region]:
    """Slabs of a variable: of rows, of whole members if they are small, or of one member's rows."""
    pieces = len(state.pieces) if state and header.split_axis else 1
    one = replace(variable, shape=variable.shape[1:])
    is_large = math.prod(one.shape) * np.dtype(one.dtype).itemsize > pieces * SLAB_BYTES
    for rows in _slabs(variable.shape[0], variable, pieces):
        if header.member_shape and is_large:
            yield from ((rows, inner) for inner in _slabs(one.shape[0], one, pieces))
        else:
            yield (rows,)


def _member_scales(file: h5py.File, header: Header) -> list[h5py.Dataset]:
    return [file[MEMBER] for _ in header.member_shape]


def _write_parameters(header: Header, file: h5py.File) -> None:
    """Each member's parameters, which the attribute makes coordinates for xarray."""
    names = []
    for name, values in read_ensemble((header.case or {}).get("ensemble", {})).items():
        names.append(_free_name(name, [*file, "checkpoint"]))
        _create(file, names[-1], np.array(values).dtype, [file[MEMBER]])[...] = values
    if names:
        file.attrs["coordinates"] = " ".join(names)


def _create_variables(stored: Stored, file: h5py.File) -> None:
    header = stored.header
    times = {False: _scale(file, "t", stored.t)}
    if any(path.startswith(DIAGNOSTICS) for path in header.variables):
        # In this group "t" is the time of each step.
        times[True] = _scale(file, DIAGNOSTICS + "snapshot_t", stored.t)
    members = [_counter(file, MEMBER, range(count)) for count in header.member_shape]
    grid = [file[name] for name in header.coordinates]
    components = [_component_scale(header, file)] if header.vectors else []
    for path, variable in header.variables.items():
        name, component = header.place_of(path)
        if name in file:
            continue
        axes = grid[-1:] if variable.is_profile else grid[:-1] if variable.is_on_wall else grid
        axes = [file[WAVENUMBERS]] if variable.is_spectrum else axes
        t = times[path.startswith(DIAGNOSTICS)]
        scales = [t, *members, *components[: len(component)], *axes]
        _create(file, name, variable.dtype, scales)


def _component_scale(header: Header, file: h5py.File) -> h5py.Dataset:
    names = [*(path.removeprefix(DIAGNOSTICS) for path in header.variables), *header.numbers]
    axes = np.array(list(header.coordinates), h5py.string_dtype())
    return _scale(file, _free_name("component", names), axes)


def _copy_snapshots(stored: Stored, file: h5py.File, raw: GuardedFile) -> None:
    header, variables = stored.header, stored.header.variables
    places = {path: header.place_of(path) for path in variables}
    targets = {path: file[name] for path, (name, _) in places.items()}
    if stored.base:
        with stored.merged() as source:
            for path, (name, _) in places.items():
                dataset = source[name]
                for index in range(stored.base.snapshots):
                    for region in _regions(header, variables[path]):
                        place = (index, *header.index_of(path, region))
                        targets[path][place] = dataset[place]
                        raw.check()
    for index, state in enumerate(stored.snapshots, stored.base.snapshots if stored.base else 0):
        if header.member_shape or (header.split_axis and state.pieces[1:]):
            # Such a piece is many short runs of the result, and HDF5 would write each on its own.
            for path, variable in variables.items():
                for region in _regions(header, variable, state):
                    [values] = stored.read(path, range(index, index + 1), region)
                    targets[path][state.number, *header.index_of(path, region)] = values
                    raw.check()
            continue
        for piece in state.pieces:
            with stored.side_file(stored.parts.piece(state, piece)) as source:
                for path, variable in variables.items():
                    dataset, offset = source[path], piece.rows.start if variable.on_grid else 0
                    for rows in _slabs(len(dataset), variable):
                        placed = slice(rows.start + offset, rows.stop + offset)
                        values = dataset[rows].astype(variable.dtype, copy=False)
                        targets[path][state.number, *places[path][1], placed] = values
                        raw.check()


def _copy_steps(stored: Stored, file: h5py.File, raw: GuardedFile) -> None:
    dtypes: dict[str, np.dtype] = {}
    steps, width, blocks = 0, 1, []
    for table in stored.tables():
        blocks += [blocks_in([table])] if CHANGES in table else []
        steps, width = steps + len(table[RESIDUALS]), max(width, table[RESIDUALS].shape[1])
        for path, column in without_blocks(table).items():
            dtypes[path] = np.result_type(column, dtypes.get(path, column))

    file.create_group("steps", track_order=True)
    made = _counter(file, "steps/step", range(1, steps + 1))
    sweep = _counter(file, "steps/sweep", range(1, width + 1))
    every = _counter(file, DIAGNOSTICS + "step", range(steps + 1))
    for path, dtype in dtypes.items():
        scales = [every] if path.startswith(DIAGNOSTICS) else [made]
        if path.startswith(DIAGNOSTICS) and path != DIAGNOSTICS + "t":
            scales += _member_scales(file, stored.header)
        _create(file, path, dtype, scales + [sweep] * (path == RESIDUALS))

    filled = dict.fromkeys(dtypes, 0)
    for table in stored.tables():
        table[RESIDUALS] = widened(table[RESIDUALS], width)
        for path, column in without_blocks(table).items():
            file[path][filled[path] : filled[path] + len(column)] = column
            filled[path] += len(column)
        raw.check()
    if blocks:
        _write_blocks(blocks_in(blocks), stored.header, file)


def _write_blocks(columns: StepTable, header: Header, file: h5py.File) -> None:
    group = file.attrs[BLOCKS_GROUP] = _free_name("blocks", [*header.variables, *file])
    file.create_group(group, track_order=True)
    rows = _counter(file, f"{group}/block", range(1, len(columns[LAST_STEPS]) + 1))
    iteration = _counter(file, f"{group}/iteration", range(1, columns[CHANGES].shape[1] + 1))
    for path, column in columns.items():
        name, scales = f"{group}/{path.removeprefix(BLOCKS)}", [rows, iteration][: column.ndim]
        _create(file, name, column.dtype, scales)[...] = column


def _copy_checkpoint(stored: Stored, file: h5py.File, raw: GuardedFile) -> None:
    if stored.checkpoint is None:
        return
    group = file.create_group("checkpoint", track_order=True)
    group.attrs.update(asdict(stored.checkpoint.position))
    if stored.checkpoint.snapshot is not None:
        group.attrs["snapshot"] = stored.checkpoint.snapshot
        return
    header = stored.header
    scales = [*_member_scales(file, header), *(file[name] for name in header.coordinates)]
    for name, variable in header.state.items():
        target = _create(file, f"checkpoint/{name}", variable.dtype, scales)
        for region in _regions(header, variable, stored.checkpoint.state):
            target[region] = stored.read_checkpoint(name, region)
            raw.check()


def _write_timeline(timeline: StepTable, file: h5py.File) -> None:
    if not timeline:
        return
    file.create_group(TIMELINE, track_order=True)
    spans = _counter(file, f"{TIMELINE}/span", range(len(timeline["rank"])))
    for name, column in timeline.items():
        if name != "span":
            _create(file, f"{TIMELINE}/{name}", column.dtype, [spans])[...] = column
