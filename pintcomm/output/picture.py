"""The picture of the last state, which a run leaves beside its result."""

import hashlib
import os
from pathlib import Path

from pintcomm.errors import PintcommError
from pintcomm.output.contents import Contents
from pintcomm.output.keeping import MARK, is_marked


def picture_of(path: Path) -> Path:
    return path.with_suffix(".png" if path.suffix != ".png" else ".last.png")


def remove_picture(path: Path) -> None:
    """Remove the picture that an earlier run drew of the result at `path`, and no other."""
    if is_marked(picture_of(path), _mark_of(path)):
        picture_of(path).unlink(missing_ok=True)


def draw_picture(result: Contents, path: Path, overwrite: bool) -> None:
    """Draw the result at `path`. Another file of the picture's name needs `overwrite`."""
    picture, mark = picture_of(path), _mark_of(path)
    if os.path.lexists(picture) and not overwrite and not is_marked(picture, mark):
        raise PintcommError(
            "a file of that name exists, and is kept since it is not this run's picture. "
            f"`pintcomm plot {path.name}` draws the state under another name"
        )
    from pintcomm.output.plots import draw

    draw(result, "state", picture, mark=mark)


def _mark_of(path: Path) -> str:
    # The name tells the pictures of a.h5 and a.hdf5 apart, and those of `pintcomm plot`.
    return f"{MARK} after the run {hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
