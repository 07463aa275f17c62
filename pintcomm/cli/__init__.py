"""The `pintcomm` command: a thin layer over the Python API.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

import atexit
import contextlib
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from pintcomm import __version__
from pintcomm.cli import bench, cases, doctor, plan, plot, run, scan, stability, study
from pintcomm.cli.exec import SETTINGS, execute
from pintcomm.cli.failure import fail, is_first_rank
from pintcomm.errors import InputError, PintcommError
from pintcomm.tools.execute.script import Script

_COMMANDS = (
    run.run,
    plot.plot,
    study.study,
    stability.stability,
    scan.scan,
    plan.plan,
    cases.cases,
    doctor.doctor,
    bench.bench,
)
# Its home has moved between Typer's versions.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with its status."""
    if arguments is None:
        atexit.register(gc.freeze)  # the last collection would spend 0.4 s on libraries' objects
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = typer.main.get_command(_application())
    try:
        with _help_on_one_rank(arguments):
            status = command.main(arguments, prog_name="pintcomm", standalone_mode=False)
    except PintcommError as error:
        fail(error)
    except _UsageError as error:
        fail(_usage_error(error))
    if isinstance(status, Script):  # It runs out here, where nothing catches or hides its output.
        atexit.unregister(gc.freeze)  # it may count on the collector to close a file
        status.run()
    sys.exit(status if isinstance(status, int) else 0)


def _application() -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.callback()(_pintcomm)
    for command in _COMMANDS:
        application.command()(command)
    application.command("exec", context_settings=SETTINGS)(execute)
    return application


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pintcomm {__version__}")
        raise typer.Exit


def _pintcomm(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Solve PDEs in parallel across time, on CPUs or GPUs.

    Start with: mpiexec -n 2 pintcomm run allen-cahn
    """


def _help_on_one_rank(arguments: list[str]) -> contextlib.AbstractContextManager[object]:
    if {"-h", "--help", "--version"}.isdisjoint(arguments) or is_first_rank():
        return contextlib.nullcontext()
    return contextlib.redirect_stdout(io.StringIO())


def _usage_error(error: Any) -> InputError:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "pintcomm"
    return InputError(f"{error.format_message()}\nSee '{command} --help'.")
