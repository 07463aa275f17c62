"""`pintcomm run` simulates a case, and writes its result."""

import json
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pintcomm.cli.options import CaseArgument, SetOption, load_case


def run(
    case: CaseArgument,
    device: Annotated[str, typer.Option(help="auto, cpu or gpu.")] = "auto",
    assignments: SetOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The result file. By default, the case's name + .h5."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary as one JSON object, and no more.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the result from its last checkpoint.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing result.")
    ] = False,
) -> None:
    """Run a case, and write its result and a picture of its last state."""
    loaded = load_case(case, assignments)

    from pintcomm.cli.run_report import Report
    from pintcomm.output.recording.signals import Interrupted, Terminated
    from pintcomm.simulation.run import observed_run

    report = Report(quiet=as_json)
    out = out or Path(f"{loaded.name}.h5")
    try:
        result = observed_run(report, loaded, device, None, out, None, overwrite, resume)
    except (Interrupted, Terminated) as stop:
        if report.heard:
            typer.echo(f"pintcomm: {stop}", err=True)
        raise typer.Exit(stop.code) from None
    except KeyboardInterrupt:
        # Other ranks may be waiting for this one, so an orderly end of MPI could hang.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    assert result.summary
    if report.heard and as_json:
        typer.echo(json.dumps({**asdict(result.summary), "result": str(result.path)}))
    elif report.heard:
        report.finished(result.summary, out)
