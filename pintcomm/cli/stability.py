"""`pintcomm stability` draws what a method does to u' = λu."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pintcomm.cli.failure import is_first_rank
from pintcomm.cli.options import SetOption, load_case, read_assignments, read_list
from pintcomm.errors import InputError

if TYPE_CHECKING:
    from pintcomm.settings import Method, Parallel, Pint

_TABLES = ("method", "pint", "parallel")


def stability(
    case: Annotated[
        str | None,
        typer.Argument(metavar="[CASE]", help="A case whose method to take. Else --set gives it."),
    ] = None,
    assignments: SetOption = None,
    kind: Annotated[
        str, typer.Option(help="region, sdc, parareal, mgrit, or all that the settings have.")
    ] = "all",
    planes: Annotated[
        list[str] | None,
        typer.Option(
            "--plane",
            metavar="NAME",
            help="implicit, explicit, imex or waves. May be repeated. By default, all four.",
        ),
    ] = None,
    real: Annotated[
        str | None, typer.Option(metavar="A,B", help="The range of each real axis.")
    ] = None,
    imag: Annotated[
        str | None, typer.Option(metavar="A,B", help="The range of each imaginary axis.")
    ] = None,
    implicit: Annotated[
        str, typer.Option(metavar="Z", help="Add this to the implicit λ dt everywhere.")
    ] = "0",
    explicit: Annotated[
        str, typer.Option(metavar="Z", help="Add this to the explicit λ dt everywhere.")
    ] = "0",
    points: Annotated[int, typer.Option(min=2, max=2001, help="Along each axis.")] = 161,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="Z[,Z]",
            help="Print the values at this implicit and explicit λ dt, as in -10,2j, and draw "
            "only if --out is given. May be repeated.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, and no more.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A picture or a .csv. Default: [CASE-]stability.png."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that this command did not write.")
    ] = False,
) -> None:
    """Draw stability regions and convergence factors for u' = λu.

    For example: pintcomm stability --set method.integrator=rk222 --set pint.method=parareal
    --set pint.ratio=8
    """
    from pintcomm.settings.values import number
    from pintcomm.tools.stability.output import values_at, write
    from pintcomm.tools.stability.planes import Window, choose_planes
    from pintcomm.tools.stability.quantities import quantities_of
    from pintcomm.tools.tabular import as_table

    stem, method, pint, parallel = _settings(case, assignments)
    quantities, chosen = quantities_of(method, pint, parallel, kind), choose_planes(planes or ())
    added = number(implicit, "--implicit"), number(explicit, "--explicit")
    window = Window(points, _range(real, "--real"), _range(imag, "--imag"), *added)
    pairs = [(z + added[0], w + added[1]) for z, w in map(_pair, at or ())]
    rows = values_at(quantities, pairs) if pairs else []
    if not is_first_rank():
        return
    if out := out or (None if pairs else Path(f"{stem}.png")):
        out = out / f"{stem}.png" if out.is_dir() else out
        write(out, quantities, chosen, window, not method.sweeps, overwrite)
    if as_json:
        kinds = {x.kind: f"{x.name}: {x.subject}" for x in quantities}
        values = [{key: None if x == math.inf else x for key, x in row.items()} for row in rows]
        typer.echo(json.dumps({"kinds": kinds, "values": values, "file": out and str(out)}))
        return
    for quantity in quantities:
        typer.echo(f"{quantity.kind:9}{quantity.name}: {quantity.subject}")
    if rows:
        typer.echo(f"\n{as_table(rows, {quantity.kind: '.10g' for quantity in quantities})}")
    if out:
        typer.echo(f"Wrote {out}")


def _settings(
    case: str | None, assignments: list[str] | None
) -> tuple[str, "Method", "Pint", "Parallel"]:
    """The stem of the default file, and the tables that matter here."""
    from pintcomm.settings import Method, Parallel, Pint
    from pintcomm.settings.overrides import key_path, override

    if case is not None:
        loaded = load_case(case, assignments)
        return f"{loaded.name}-stability", loaded.method, loaded.pint, loaded.parallel
    changes = read_assignments(assignments)
    for key in changes:
        if key_path(key)[0] not in _TABLES:
            raise InputError(
                f"{key} has no meaning without a case. Set keys of [method], [pint] or [parallel]."
            )
    tables: dict[str, Any] = {table: {} for table in (*_TABLES, "domain")}
    override(tables, changes, 1)
    method, pint, parallel = (tables[table] for table in _TABLES)
    return "stability", Method(**method), Pint(**pint), Parallel(**parallel)


def _range(text: str | None, option: str) -> tuple[float, float] | None:
    from pintcomm.settings.values import real

    if text is None:
        return None
    ends = [real(value, option) for value in read_list(text, option)]
    if len(ends) != 2 or not 0 < ends[1] - ends[0] < 1e300:
        raise InputError(f"{option} takes a lower and a higher number, as in -10,2, not {text!r}.")
    return ends[0], ends[1]


def _pair(text: str) -> tuple[complex, complex]:
    from pintcomm.settings.values import number

    values = [number(value, "--at") for value in read_list(text, "--at")]
    if len(values) > 2:
        raise InputError(
            f"--at takes an implicit and an explicit λ dt, as in -10,2j, not {text!r}."
        )
    return values[0], sum(values[1:])
