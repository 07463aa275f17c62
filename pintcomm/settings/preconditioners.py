"""Reading `method.implicit` and `method.explicit`: a name, or the user's own matrices."""

import re
import unicodedata
from typing import Any

from pintcomm.errors import InputError
from pintcomm.settings.values import is_list, real, shown

Matrix = tuple[tuple[float, ...], ...]
Preconditioner = str | Matrix | tuple[Matrix, ...]
"""A name in qmat, a matrix with a row and a column for each node, or a matrix for each sweep."""

MOST_MATRICES = 16


def read_preconditioner(value: Any, key: str, nodes: int, is_explicit: bool) -> Preconditioner:
    """Give the name in its proper spelling, or the matrices whole, as tuples of floats.

    A list of numbers is a diagonal, and a row may leave out the zeros right of the diagonal.
    """
    if isinstance(value, str) and value.strip():
        return re.sub(r"[-_\s]+", "-", unicodedata.normalize("NFKC", value).strip()).upper()
    value = value.tolist() if hasattr(value, "tolist") else value
    if not is_list(value) or not len(value):
        example = "PIC" if is_explicit else "MIN-SR-S"
        raise InputError(
            f'{key} must name a preconditioner, such as "{example}", or list the rows of a '
            f"matrix, not {shown(value)}."
        )
    if not (is_list(value[0]) and len(value[0]) and is_list(value[0][0])):
        return _matrix(value, key, nodes, is_explicit)
    if is_explicit and len(value) > 1:
        raise InputError(f"{key} takes one matrix for all sweeps, not {len(value)}.")
    if len(value) > MOST_MATRICES:
        raise InputError(f"{key} lists {len(value)} matrices; the most is {MOST_MATRICES}.")
    matrices = tuple(_matrix(matrix, key, nodes, is_explicit) for matrix in value)
    return matrices if len(matrices) > 1 else matrices[0]


def _matrix(value: Any, key: str, nodes: int, is_explicit: bool) -> Matrix:
    if not is_list(value):
        raise InputError(f"{key} must list one matrix for each sweep, and {shown(value)} is none.")
    if len(value) != nodes:
        raise InputError(
            f"{key} needs a row for each of method.nodes = {nodes}, but has {len(value)}."
        )
    if not any(map(is_list, value)):
        value = [[0] * index + [entry] for index, entry in enumerate(value)]
    return tuple(_row(row, index, key, nodes, is_explicit) for index, row in enumerate(value))


def _row(row: Any, index: int, key: str, nodes: int, is_explicit: bool) -> tuple[float, ...]:
    if not is_list(row) or len(row) not in (index + 1, nodes):
        raise InputError(f"{key}: row {index + 1} must list {nodes} numbers, not {shown(row)}.")
    numbers = tuple(real(entry, f"{key}, row {index + 1}") for entry in row)
    if any(numbers[index + (not is_explicit) :]):
        shape, place = (
            ("strictly lower", "on or right of") if is_explicit else ("lower", "right of")
        )
        raise InputError(
            f"{key} must be {shape} triangular, so that it can be swept, but row {index + 1} has "
            f"a value {place} the diagonal."
        )
    return numbers + (0.0,) * (nodes - len(numbers))


def matrices_in(given: Any) -> tuple[Matrix, ...]:
    """List the user's matrices in a preconditioner that has been read. A name has none."""
    if not isinstance(given, tuple):
        return ()
    return given if isinstance(given[0][0], tuple) else (given,)


def as_subject(key: str, given: Preconditioner | None) -> str:
    """Name the "implicit" or "explicit" preconditioner at the start of a message."""
    return f"the matrix of method.{key}" if matrices_in(given) else f"method.{key} = {given!r}"
