"""A result as an xarray dataset."""

import json
from typing import TYPE_CHECKING, Any

from pintcomm.errors import PintcommError
from pintcomm.output.contents import Contents
from pintcomm.output.format.header import (
    DIAGNOSTICS,
    MEMBER,
    Header,
    Variable,
    by_vector,
    vectors_among,
)

if TYPE_CHECKING:
    import xarray


def to_dataset(result: Contents) -> "xarray.Dataset":
    """Fields and diagnostics over named dimensions, with the names of a result file."""
    try:
        import xarray
    except ImportError as error:
        raise PintcommError("to_xarray needs xarray: pip install xarray") from error

    header, numbers = result._source.header, result.numbers
    coordinates: dict[str, Any] = {"t": result.t, **header.coordinates}
    members = [MEMBER] * bool(result.members)
    coordinates |= dict.fromkeys(members, range(result.members or 0))
    taken = {*coordinates, *(name.partition(".")[0] for name in header.fields)}

    def free(name: str) -> str:
        """The name, lengthened until neither a field nor an earlier entry has it."""
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    paths = by_vector(header.variables, header.vectors)
    names = {path: free(path.removeprefix(DIAGNOSTICS)) for path in paths if "/" in path}
    number_vectors = vectors_among(numbers)
    number_names = {name: free(name) for name in by_vector(numbers, number_vectors)}
    component, k, step = free("component"), free("k"), free("step")

    data: dict[str, Any] = {}
    for path in paths:
        parts = header.vectors.get(path)
        axes = _axes_of(header.variables[parts[0] if parts else path], header, k)
        dimensions = ["t", *members, *[component] * bool(parts), *axes]
        data[names.get(path, path)] = (dimensions, result[path])
    for name, own in number_names.items():
        dimensions = [step, *members, *[component] * (name in number_vectors)]
        data[own] = (dimensions, result.diagnostics[name])

    if header.vectors or number_vectors:
        coordinates[component] = list(header.coordinates)
    if any(variable.is_spectrum for variable in header.variables.values()):
        coordinates[k] = header.wavenumbers
    if numbers:
        times = result.diagnostics["t"]
        coordinates |= {step: range(len(times)), free("step_t"): (step, times)}
    for name, values in result.case.ensemble.items() if members and result.case else ():
        coordinates[free(name)] = (MEMBER, list(values))
    attributes = {"status": result.status, "case": json.dumps(header.case)}
    return xarray.Dataset(data, coordinates, attributes)


def _axes_of(variable: Variable, header: Header, k: str) -> list[str]:
    grid = list(header.coordinates)
    if variable.is_spectrum:
        return [k]
    return grid[-1:] if variable.is_profile else grid[:-1] if variable.is_on_wall else grid
