"""A picture as `Result.plot` is asked for it, with the command's options as arguments."""

import numbers
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.output.contents import Contents
from pintcomm.output.plots import KINDS, choose_pictures, choose_view, figure_of


def figure_as_asked(
    result: Contents,
    kind: str,
    field: str | Sequence[str],
    snapshot: int | None,
    time: float | None,
    planes: Mapping[str, float],
) -> Figure:
    kinds = [known for known in KINDS if known != "animation"]
    if not isinstance(kind, str) or kind not in kinds:
        if kind in ("animation", "all"):
            raise InputError(f"plot draws one figure. Use `pintcomm plot FILE --kind {kind}`.")
        is_field = kind in (*result.fields, *result.components)
        hint = f" To draw that field, pass field={kind!r}." * is_field or nearest(str(kind), kinds)
        raise InputError(f"{kind!r} is no kind of picture.{hint}")
    for name, value, wanted, words in (
        ("field", field, Sequence, "a name or a list of names"),
        ("snapshot", snapshot, numbers.Integral, "a whole number"),
        ("time", time, numbers.Real, "a number"),
        ("slice", planes, Mapping, 'a mapping such as {"z": 0.5}'),
    ):
        if value is not None and not isinstance(value, wanted):
            raise InputError(f"{name} must be {words}, not {value!r}.")
    names = [field] if isinstance(field, str) else list(field or ())
    cuts = [f"{axis}={place}" for axis, place in planes.items()]
    try:
        view = choose_view(result, names, snapshot, time, cuts, kind)
        choose_pictures(result, kind, view, result.path or Path("the result"), None)
    except InputError as error:
        raise InputError(re.sub(r"--(field|snapshot|time|slice)\b", r"\1", str(error))) from None
    return figure_of(result, kind, view)
