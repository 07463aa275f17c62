"""What a result is about: its case, its axes, and the arrays of each snapshot."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import DTypeLike

from pintcomm import __version__
from pintcomm.errors import InputError
from pintcomm.output.format.arrays import with_arrays, write_arrays
from pintcomm.output.format.parts import Piece
from pintcomm.output.format.versions import LATEST_VERSION, in_first_version, needs_third_version
from pintcomm.records import Snapshot
from pintcomm.space.regions import Region

DIAGNOSTICS = "diagnostics/"
WAVENUMBERS = DIAGNOSTICS + "k"
MEMBER = "member"


@dataclass(frozen=True)
class Variable:
    """An array that every snapshot holds. Each component of a vector is one."""

    dtype: str
    shape: tuple[int, ...]
    """It begins with the members, in an ensemble."""
    on_grid: bool = True
    """False for a spectrum, a profile or values on a wall, which are not split between ranks."""
    is_profile: bool = False
    is_on_wall: bool = False

    @property
    def is_spectrum(self) -> bool:
        return not (self.on_grid or self.is_profile or self.is_on_wall)


@dataclass(frozen=True)
class Header:
    """Describes a result. `variables` goes by path: "u.x", "p" or "diagnostics/vorticity"."""

    variables: Mapping[str, Variable]
    coordinates: Mapping[str, np.ndarray]
    wavenumbers: np.ndarray | None = None
    case: Mapping[str, Any] | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    """A digest of the values that each key of the case read from a file, where one is known."""
    evolved: Mapping[str, str] | None = None
    """The type of each field that the equations move, if those are not the snapshots' fields."""
    numbers: tuple[str, ...] = ()
    """The diagnostics that have a value at every step. Version 1 does not list them."""
    problem: Mapping[str, Any] | None = None
    """In the place of a case: what a resumed `solve` checks and keeps. Axes then count entries."""

    @property
    def fields(self) -> list[str]:
        """The fields in a snapshot, with vectors by component."""
        return [path for path in self.variables if not path.startswith(DIAGNOSTICS)]

    @property
    def member_shape(self) -> tuple[int, ...]:
        """What every array's shape begins with: an ensemble's number of members, or nothing."""
        return tuple(map(len, (self.case or {}).get("ensemble", {}).values()))[:1]

    @property
    def state(self) -> dict[str, Variable]:
        """The arrays of a checkpoint."""
        if self.evolved is None:
            return {name: self.variables[name] for name in self.fields}
        shape = (*self.member_shape, *map(len, self.coordinates.values()))
        return {name: Variable(dtype, shape) for name, dtype in self.evolved.items()}

    @property
    def keeps_state(self) -> bool:
        """Whether a snapshot can serve as a checkpoint."""
        return self.state.keys() <= self.variables.keys()

    @property
    def vectors(self) -> dict[str, list[str]]:
        """The paths of each vector's components, if all of them are kept."""
        return vectors_among(self.variables, len(self.coordinates))

    @property
    def has_chebyshev(self) -> bool:
        """Whether the last axis is a Chebyshev axis, whose points are uneven."""
        boundary = (self.case or {}).get("domain", {}).get("boundary", ())
        return "chebyshev" in ([boundary] if isinstance(boundary, str) else boundary)

    @property
    def split_axis(self) -> int:
        """The axis that ranks share out. Each side file holds some rows of it."""
        return len(self.coordinates) - 1 if self.has_chebyshev else 0

    @property
    def whole(self) -> Piece:
        """All of the split axis, and all members."""
        rows = range(len(self.coordinates["xyz"[self.split_axis]]))
        return Piece(rows, *map(range, self.member_shape))

    def piece_of(self, region: Region) -> Piece:
        """The piece that holds this region of a field."""
        rows, members = self.whole
        return Piece(rows[region[bool(members) + self.split_axis]], members and members[region[0]])

    def box_of(self, variable: Variable, piece: Piece) -> tuple[range, ...]:
        """The indices along each of the variable's axes that a piece's side file holds."""
        box = list(map(range, variable.shape))
        if piece.members:
            box[0] = piece.members
        if variable.on_grid:
            box[len(self.member_shape) + self.split_axis] = piece.rows
        return tuple(box)

    def index_of(self, path: str, region: Region) -> tuple[int | slice, ...]:
        """Where a region of a variable lies in a snapshot of its dataset: members come first."""
        count = len(self.member_shape)
        members = (*region, slice(None))[:count]
        return (*members, *self.place_of(path)[1], *region[count:])

    def place_of(self, path: str) -> tuple[str, tuple[int, ...]]:
        """A variable's dataset in a merged result, and its component there, if it is one."""
        vector = path.rpartition(".")[0]
        components = self.vectors.get(vector)
        return (vector, (components.index(path),)) if components else (path, ())

    def write(self, file: h5py.File) -> None:
        """Write the attributes and axes, in the earliest version that can hold the result."""
        case = self.case and in_first_version(self.case)
        is_third = self.problem is not None or needs_third_version(self.case or {})
        is_first = (
            not is_third
            and (case is not None or self.case is None)
            and self.evolved is None
            and all(x.on_grid or x.is_spectrum for x in self.variables.values())
            and not vectors_among([*self.variables, *self.numbers])
        )
        variables = {path: dict(vars(variable)) for path, variable in self.variables.items()}
        for entry in variables.values() if is_first else ():
            del entry["is_profile"], entry["is_on_wall"]
        file.attrs["format_version"] = 1 if is_first else 3 if is_third else 2
        file.attrs["pintcomm_version"] = __version__
        file.attrs["case"] = json.dumps(case if is_first else self.case)
        file.attrs["inputs"] = json.dumps(self.inputs)
        file.attrs["variables"] = json.dumps(variables)
        if not is_first:
            file.attrs.update(evolved=json.dumps(self.evolved), numbers=json.dumps(self.numbers))
        if self.problem is not None:
            file.attrs["problem"] = json.dumps(self.problem)
        for name, values in self.coordinates.items():
            file.create_dataset(name, data=values).make_scale(name)
        write_arrays(self.case, file)
        file.create_group("diagnostics", track_order=True)
        if self.wavenumbers is not None:
            file.create_dataset(WAVENUMBERS, data=self.wavenumbers).make_scale("k")

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        version = file.attrs.get("format_version")
        if version is None:
            raise InputError(f"{file.filename} is an HDF5 file, but not a result of pintcomm")
        if version not in range(1, LATEST_VERSION + 1):
            raise InputError(
                f"{file.filename} has format version {version}, and this pintcomm reads versions "
                f"up to {LATEST_VERSION}. Upgrade pintcomm"
            )
        problem = json.loads(file.attrs.get("problem", "null"))
        axes = itertools.takewhile(file.__contains__, axis_names()) if problem else "xyz"
        return cls(
            variables={
                path: Variable(
                    x["dtype"],
                    tuple(x["shape"]),
                    x["on_grid"],
                    x.get("is_profile", False),
                    x.get("is_on_wall", False),
                )
                for path, x in json.loads(file.attrs["variables"]).items()
            },
            coordinates={name: file[name][()] for name in axes if name in file},
            wavenumbers=file[WAVENUMBERS][()] if WAVENUMBERS in file else None,
            case=with_arrays(json.loads(file.attrs["case"]), file),
            inputs=json.loads(file.attrs.get("inputs", "{}")),
            evolved=json.loads(file.attrs.get("evolved", "null")),
            numbers=tuple(json.loads(file.attrs.get("numbers", "[]"))),
            problem=problem,
        )

    def changed_inputs(self, digests: Mapping[str, str]) -> list[str]:
        """The keys whose files hold other values than when this result was made."""
        return [key for key, digest in digests.items() if self.inputs.get(key, digest) != digest]


def axis_names() -> Iterator[str]:
    """The names of an array's axes, however many it has."""
    return itertools.chain("xyz", (f"axis{number}" for number in itertools.count(4)))


def vectors_among(names: Iterable[str], least: int = 1) -> dict[str, list[str]]:
    """Group names such as "u.x" under their vector's, if it has at least so many components."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if vector := name.rpartition(".")[0]:
            groups.setdefault(vector, []).append(name)
    return {vector: parts for vector, parts in groups.items() if len(parts) >= least}


def by_vector(names: Iterable[str], vectors: Mapping[str, list[str]]) -> list[str]:
    """The names, with each of these vectors in the place of its components."""
    owners = {part: vector for vector, parts in vectors.items() for part in parts}
    return list(dict.fromkeys(owners.get(name, name) for name in names))


def arrays_of(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """A snapshot's arrays by their paths."""
    kinds = (snapshot.field_diagnostics, snapshot.spectra, snapshot.profiles, snapshot.wall_values)
    named = {name: array for kind in kinds for name, array in kind.items()}
    return {**snapshot.fields, **{DIAGNOSTICS + name: array for name, array in named.items()}}


def variables_of(
    snapshot: Snapshot, grid: tuple[int, ...] | None = None, members: int | None = None
) -> dict[str, Variable]:
    """Describe a snapshot's arrays. If it is only a part, the whole has this grid and members."""
    first = (members,) if members else ()
    arrays = arrays_of(snapshot)
    profiles = {DIAGNOSTICS + name for name in snapshot.profiles}
    on_walls = {DIAGNOSTICS + name for name in snapshot.wall_values}
    whole = profiles | on_walls | {DIAGNOSTICS + name for name in snapshot.spectra}
    dtypes = {path: array.dtype for path, array in arrays.items()}
    for components in vectors_among(arrays).values():
        dtypes |= dict.fromkeys(components, np.result_type(*(dtypes[x] for x in components)))
    return {
        path: Variable(
            dtypes[path].name,
            (*first, *(array.shape[len(first) :] if path in whole or grid is None else grid)),
            on_grid=path not in whole,
            is_profile=path in profiles,
            is_on_wall=path in on_walls,
        )
        for path, array in arrays.items()
    }


def evolved_apart(snapshot: Snapshot, state: Mapping[str, DTypeLike]) -> dict[str, str] | None:
    """A header's `evolved`, given the type of each field that the equations move."""
    dtypes = {name: np.dtype(dtype).name for name, dtype in state.items()}
    return None if list(dtypes) == list(snapshot.fields) else dtypes
