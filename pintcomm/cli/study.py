"""`pintcomm study` measures how a case converges."""

from pathlib import Path
from typing import Annotated

import typer

from pintcomm.cli.failure import is_first_rank
from pintcomm.cli.options import (
    CaseArgument,
    SetOption,
    VaryOption,
    load_case,
    plain_warnings,
    read_list,
    read_variations,
    show_progress,
)
from pintcomm.errors import InputError, PintcommError


def study(
    case: CaseArgument,
    dt: Annotated[
        str | None, typer.Option("--dt", metavar="A,B,...", help="The step sizes.")
    ] = None,
    devices: Annotated[
        str | None,
        typer.Option("--devices", metavar="cpu,gpu", help="By default, each that there is."),
    ] = None,
    vary: VaryOption = None,
    assignments: SetOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if an order or the agreement is missed.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="DIR", help="For the tables and figure. Default: CASE-study."
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that no study wrote.")
    ] = False,
) -> None:
    """Measure order of convergence, GPU-CPU agreement and speed-up."""
    steps = None if dt is None else read_list(dt, "--dt")
    # An adaptive case has no dt, and is not valid once --set takes its tolerance away.
    loaded = load_case(case, [*([f"time.dt={steps[0]}"] if steps else []), *(assignments or ())])
    names = None if devices is None else read_list(devices, "--devices")
    variations = read_variations(vary)
    out = out or Path(f"{loaded.name}-study")

    from pintcomm.tools.study import study as conduct

    with plain_warnings():
        found = conduct(
            loaded, steps, names, variations, out=out, overwrite=overwrite, progress=show_progress
        )
    if is_first_rank():
        tables = "study.csv, blocks.csv" if found.blocks else "study.csv"
        typer.echo(f"{found}\nWrote {tables}, study.png and study.pdf in {out}")
    if not check:
        return
    if found.failures:
        raise PintcommError(f"the check failed. {' '.join(found.failures)}")
    if all(row["order"] is None and row["gpu_cpu_difference"] is None for row in found.rows):
        raise InputError("--check had nothing to check. Give two step sizes or two devices.")
