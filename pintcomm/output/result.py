"""The result of a run, as users get it."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pintcomm.output.contents import Contents
from pintcomm.output.dataset import to_dataset
from pintcomm.output.stored import find

if TYPE_CHECKING:
    from pintcomm.settings.arrays import FromArray


class Result(Contents):
    """Snapshots, steps and diagnostics. Arrays in a file are read when they are asked for.

    `result["u"]` is shaped (snapshots, *shape). `result["u", -1]` reads the last snapshot alone,
    and further integers and slices read a part of it: `result["u", -1, :, 0]`. A vector is shaped
    (snapshots, components, *shape), and `result["u.x"]` is one of its components.
    """

    def to_xarray(self) -> Any:
        """The fields and diagnostics as an `xarray.Dataset`, read into memory."""
        return to_dataset(self)

    def _field_for_case(
        self, key: str, field: str | None, snapshot: int
    ) -> "FromArray | tuple[FromArray, ...]":
        from pintcomm.output.starts import field_for_case

        return field_for_case(self._source, key, field, snapshot)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a result, or what a killed or running job has finished of it. Changes nothing."""
    stored = find(Path(path).expanduser().resolve())
    if gaps := stored.gaps:
        warnings.warn(
            f"{stored.parts.folder} has lost {len(gaps)} of its snapshots, the first being number "
            f"{gaps[0]}. The result holds the others",
            stacklevel=2,
        )
    return Result(stored)
