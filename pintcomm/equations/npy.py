"""Telling a `.npy` file that was cut short from one that is no such file."""

import math
import os
from pathlib import Path

from numpy.lib import format as npy


def truncation_of(path: Path) -> str | None:
    """Say how much of the file is missing, in words that can follow its name, if any is."""
    with path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(len(npy.MAGIC_PREFIX))
        if not start or not npy.MAGIC_PREFIX.startswith(start):
            return None
        file.seek(0)
        try:
            is_first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read(file)
        except ValueError as error:
            if str(error).startswith("EOF"):
                return "is truncated within its header."
            raise
        needed = file.tell() + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        return (
            f"is truncated: it has {size:,} of the {needed:,} bytes that an array of shape "
            f"{shape} takes."
        )
    return None
