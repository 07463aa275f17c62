"""`pintcomm plot` draws a result file."""

from pathlib import Path
from typing import Annotated

import typer


def plot(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A result.")],
    kind: Annotated[
        str,
        typer.Option(
            help="state, animation, diagnostics, spectra, profiles, residuals, steps, timeline, "
            "or all that the result has data for."
        ),
    ] = "state",
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw only this field or diagnostic. May be repeated."),
    ] = None,
    snapshot: Annotated[
        int | None, typer.Option(help="The snapshot of a state, from 0. By default the last.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="Draw the snapshot nearest to this time.")
    ] = None,
    planes: Annotated[
        list[str] | None,
        typer.Option(
            "--slice",
            metavar="AXIS=VALUE",
            help="Where to cut a 3D field, as in z=0.5. May be repeated. By default, the middles.",
        ),
    ] = None,
    member: Annotated[
        int | None,
        typer.Option(help="Draw this member of an ensemble, from 0, and not the mean and spread."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The picture. By default, beside the result."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that pintcomm did not draw.")
    ] = False,
) -> None:
    """Draw a result: its state, an animation, diagnostics, or how the solver did."""
    from pintcomm.comm.launcher import launcher_rank
    from pintcomm.output import load, plots
    from pintcomm.output.keeping import refuse_foreign

    if launcher_rank() != 0:
        return
    result = load(file)
    if member is not None:
        result = result.member(member)
        file = file.with_stem(f"{file.stem}-member{member}")
    view = plots.choose_view(result, field or [], snapshot, time, planes or [], kind)
    pictures = plots.choose_pictures(result, kind, view, file, out)
    if not overwrite:
        refuse_foreign(picture for _, picture in pictures)
    for name, picture in pictures:
        plots.draw(result, name, picture, view)
        typer.echo(picture)
