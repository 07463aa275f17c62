"""The result of a run, as users get it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pintcomm.errors import InputError
from pintcomm.output.contents import Contents
from pintcomm.output.dataset import to_dataset
from pintcomm.output.format.stored import Stored, find
from pintcomm.output.notebook import show_inline
from pintcomm.output.one_member import OneMember
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.output.recording.saving import save

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from pintcomm.settings.arrays import FromArray


class Result(Contents):
    """Snapshots, steps and diagnostics. Arrays in a file are read when they are asked for.

    `result["u"]` is shaped (snapshots, *shape). `result["u", -1]` reads the last snapshot alone,
    and further integers and slices read a part of it: `result["u", -1, :, 0]`. A vector is shaped
    (snapshots, components, *shape), and `result["u.x"]` is one of its components. In an ensemble
    the members follow the snapshots: (snapshots, members, *shape).
    """

    _source: Stored | MemoryRecorder | OneMember

    def member(self, number: int) -> "Result":
        """One member of an ensemble, as the result of its own single run. Members count from 0."""
        return Result(OneMember(self._source, number))

    def to_xarray(self) -> "xarray.Dataset":
        """The fields and diagnostics as an `xarray.Dataset`, read into memory."""
        return to_dataset(self)

    def plot(
        self,
        kind: str = "state",
        field: str | Sequence[str] = (),
        *,
        snapshot: int | None = None,
        time: float | None = None,
        slice: Mapping[str, float] | None = None,
    ) -> "Figure":
        """Draw a picture as `pintcomm plot` does, with its options. A notebook shows it inline.

        `slice={"z": 0.5}` says where to cut a 3D field. The figure's `savefig` writes a file.
        """
        from pintcomm.output.plots.asked import figure_as_asked

        figure = figure_as_asked(self, kind, field, snapshot, time, slice or {})
        show_inline(figure)
        return figure

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a result file, which can be loaded and resumed. An old one needs `overwrite`.

        If each rank holds a part of the result, all must call this, and the file holds the whole.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"save needs a path, not {path!r}")
        save(self._source, Path(path).expanduser().resolve(), overwrite)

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
