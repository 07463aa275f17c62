"""Writing the planes as a picture or as a table, and listing values at single points."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pintcomm.errors import InputError
from pintcomm.output.keeping import is_marked, refuse_foreign
from pintcomm.tools.stability.planes import Sheet, Window, number_text, sample
from pintcomm.tools.stability.quantities import Quantity
from pintcomm.tools.tabular import TableRow, has_columns, make_folder, write_csv

_COLUMNS = ("kind", "plane", "implicit_real", "implicit_imag", "explicit_real", "explicit_imag")
_PICTURES = (".png", ".pdf", ".svg", ".eps", ".jpg")
_DPI = 130


def write(
    path: Path,
    quantities: Sequence[Quantity],
    planes: Sequence[str],
    window: Window,
    needs_convergence: bool,
    overwrite: bool,
) -> None:
    """Sample each quantity on each plane, and write the file that the suffix of `path` names."""
    if not (is_table := path.suffix.lower() == ".csv") and path.suffix.lower() not in _PICTURES:
        raise InputError(f"{path} must end in one of {', '.join(_PICTURES)} or .csv.")
    if not overwrite:
        refuse_foreign([path], lambda x: has_columns(x, _COLUMNS) if is_table else is_marked(x))
    make_folder(path.parent)
    rows = [[sample(quantity, plane, window) for plane in planes] for quantity in quantities]
    if is_table:
        write_csv(path, [line for row in rows for sheet in row for line in _lines(sheet)])
        return
    from pintcomm.output.plots.saving import save
    from pintcomm.tools.stability.figure import draw

    save(draw(rows, window, needs_convergence), path, _DPI)


def _lines(sheet: Sheet) -> list[TableRow]:
    implicit, explicit = sheet.implicit, sheet.explicit
    numbers = np.stack([implicit.real, implicit.imag, explicit.real, explicit.imag, sheet.values])
    return [
        dict(zip((*_COLUMNS, "value"), (sheet.quantity.kind, sheet.plane, *line), strict=True))
        for line in numbers.reshape(len(numbers), -1).T.tolist()
    ]


def values_at(
    quantities: Sequence[Quantity], points: Sequence[tuple[complex, complex]]
) -> list[TableRow]:
    """A row for each pair of λ_I dt and λ_E dt, with each quantity under its kind."""
    columns = {x.kind: x.at(*np.array(points, complex).T).tolist() for x in quantities}
    return [
        {"implicit": number_text(implicit), "explicit": number_text(explicit)}
        | {kind: values[n] for kind, values in columns.items()}
        for n, (implicit, explicit) in enumerate(points)
    ]
