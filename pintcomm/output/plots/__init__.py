"""Pictures of a result. Importing this loads Matplotlib."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.output.contents import Contents
from pintcomm.output.keeping import MARK
from pintcomm.output.plots import animation, curves, fields, solver, unknowns
from pintcomm.output.plots.saving import save
from pintcomm.output.plots.view import DPI, View, choose_view, chosen

__all__ = ["View", "choose_pictures", "choose_view", "draw", "figure_of"]


def _state(result: Contents, view: View) -> Figure:
    """Draw the fields or, of a result that keeps none, what it has instead."""
    if unknowns.are_few(result):
        return unknowns.over_time(result)
    if fields.names(result, view):
        return fields.state(result, view)
    return curves.overview(result, view) or solver.steps(result, view)


_FIGURES: dict[str, Callable[[Contents, View], Figure]] = {
    "state": _state,
    "diagnostics": curves.diagnostics,
    "spectra": curves.spectra,
    "profiles": curves.profiles,
    "residuals": solver.residuals,
    "steps": solver.steps,
    "timeline": solver.timeline,
}
KINDS = ("state", "animation", *list(_FIGURES)[1:])


def _obstacle(result: Contents, kind: str, view: View) -> str | None:
    """Why the result has no picture of this kind."""
    if kind in ("state", "animation", "spectra", "profiles") and not len(result.t):
        return "it has no snapshots yet"
    if kind in ("state", "animation") and view.names and not fields.names(result, view):
        return "--field names no field"
    if kind == "animation" and not fields.names(result, view):
        return "it keeps no fields. List some in output.fields"
    if kind == "animation" and len(result.t) < 2:
        return "it has one snapshot. Set output.every"
    if kind == "diagnostics" and not chosen(result, view, kind):
        return 'no diagnostic is a number. Add one, such as diagnostics.mass = "integral(u)"'
    if kind == "spectra" and not chosen(result, view, kind):
        return 'no diagnostic is a spectrum. Add one, such as diagnostics.power = "spectrum(u)"'
    if kind == "profiles" and not chosen(result, view, kind):
        return 'no diagnostic is a profile. Add one, such as diagnostics.layers = "profile(u)"'
    if kind in ("residuals", "steps") and not len(result.steps["t"]):
        return "it has no steps yet"
    if kind == "residuals" and np.isnan(result.steps["residuals"]).all():
        return "none was measured. Use SDC, with method.residual or method.record_residuals"
    if kind == "timeline" and not result._source.timeline():
        return "it holds no timings, which are stored when a run ends"
    return None


def choose_pictures(
    result: Contents, kind: str, view: View, file: Path, out: Path | None
) -> list[tuple[str, Path]]:
    """The kinds to draw, each with its file. For "all", `out` is a folder."""
    kind = kind.lower()
    if kind not in (*KINDS, "all"):
        possible = [*(k for k in KINDS if not _obstacle(result, k, view)), "all"]
        raise InputError(f"--kind {kind!r} is no kind of picture.{nearest(kind, possible)}")
    if kind != "all" and (obstacle := _obstacle(result, kind, view)):
        raise InputError(f"cannot draw the {kind} of {file}: {obstacle}")
    if kind != "all" and out is not None and not out.is_dir():
        return [(kind, out)]
    kinds = [k for k in KINDS if kind in (k, "all") and not _obstacle(result, k, view)]
    if not kinds:
        raise InputError(f"{file} has nothing to draw yet")
    folder = out or file.parent
    return [(k, folder / f"{file.stem}-{k}.{'gif' if k == 'animation' else 'png'}") for k in kinds]


def figure_of(result: Contents, kind: str, view: View | None = None) -> Figure:
    return _FIGURES[kind](result, view or View())


def draw(
    result: Contents, kind: str, path: Path, view: View | None = None, mark: str = MARK
) -> None:
    """Write one picture, in the format that the suffix of `path` names."""
    formats = animation.formats() if kind == "animation" else FigureCanvasBase.filetypes
    if path.suffix[1:].lower() not in formats:
        raise InputError(f"{path} must end in one of .{', .'.join(formats)}")
    if path.resolve() == result.path:
        raise InputError(f"the picture would replace the result {path}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "animation":
            animation.write(result, view or View(), path)
        else:
            save(figure_of(result, kind, view), path, DPI, mark)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
