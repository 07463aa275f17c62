"""Checking the arrays and functions that give a field in Python. Importing this loads NumPy."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pintcomm.device import to_device
from pintcomm.errors import InputError


def frozen_copy(array: Any, key: str) -> np.ndarray:
    """A copy in double precision, on the host, that cannot be changed."""
    given = numbers_in(array, key)
    values = np.array(given, "<c16" if given.dtype.kind == "c" else "<f8", order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{key} holds values that are not finite.")
    values.flags.writeable = False
    return values


def digest_of(values: np.ndarray) -> str:
    digest = hashlib.sha256(repr((values.shape, values.dtype.kind)).encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    return f"sha256:{digest.hexdigest()}"


def numbers_in(array: Any, key: str) -> np.ndarray:
    """The array on the host, if it holds a number at each of its points."""
    try:
        values = to_device(array) if hasattr(array, "dtype") else np.asarray(array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key} is not an array of numbers: {error}") from None
    if values.dtype.kind not in "biufc":
        raise InputError(f"{key} must hold numbers, not {values.dtype}.")
    if np.ma.is_masked(values):
        raise InputError(f"{key} has masked entries. Fill them first.")
    return np.asarray(values)


def sampled(function: Callable[..., Any], axes: Sequence[np.ndarray], key: str) -> np.ndarray:
    """A function's values at the points of these axes. A vector's components come first."""
    shape, call = tuple(map(len, axes)), f"f({', '.join('xyz'[: len(axes)])})"
    try:
        found = function(*np.meshgrid(*axes, indexing="ij"))
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"{key}: the function raised {type(error).__name__}: {error}. It is called as {call}, "
            "with NumPy arrays."
        ) from error
    is_listed = isinstance(found, list | tuple)
    is_vector = is_listed or getattr(found, "ndim", 0) == len(shape) + 1
    if found is None or (is_vector and len(found) != len(shape)):
        got = "None" if found is None else f"{len(found)} components"
        raise InputError(
            f"{key}: the function returned {got}. {call} must return an array of the grid's shape "
            f"{shape}, or for a vector, one for each axis."
        )
    parts = [numbers_in(x, f"the value of {key}") for x in (found if is_vector else [found])]
    for part in parts:
        if not spreads_over(part.shape, shape):
            raise InputError(
                f"{key}: the function returned the shape {part.shape}, for a grid of {shape}."
            )
    parts = [np.broadcast_to(part, shape) for part in parts]
    return np.stack(parts) if is_vector else parts[0]


def spreads_over(shape: Sequence[int], grid: Sequence[int]) -> bool:
    """Whether it is a number's shape, or broadcasts over the grid with no doubt about its axes."""
    fits = (n in (1, m) for n, m in zip(shape, grid, strict=False))
    return not shape or (len(shape) == len(grid) and all(fits))
