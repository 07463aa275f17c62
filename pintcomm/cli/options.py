"""What several commands share: the CASE argument, `--set` and `--vary`."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pintcomm.errors import InputError

if TYPE_CHECKING:
    from pintcomm.settings import Case

CaseArgument = Annotated[
    str, typer.Argument(metavar="CASE", help="A case file, or the name of a built-in case.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key, as in time.dt=1e-4. May be repeated."
    ),
]
VaryOption = Annotated[
    list[str] | None,
    typer.Option(
        "--vary",
        metavar="KEY=A,B",
        help="Run with each of these values, or of a range such as 1..8. Keys change in pairs "
        "as in 'time.dt,domain.shape=(0.1,32),(0.05,64)'. May be repeated.",
    ),
]


def load_case(case: str, assignments: list[str] | None) -> "Case":
    """The case, with each KEY=VALUE of `--set` applied."""
    from pintcomm.settings import Case

    changes = read_assignments(assignments)
    return Case.load(case).replace(changes)


def read_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """The value of each KEY=VALUE of `--set`."""
    from pintcomm.settings.lenient_toml import read_value

    pairs = [_key_and_text(assignment, "--set") for assignment in assignments or ()]
    return {key: read_value(text) for key, text in pairs}


def read_list(text: str, option: str) -> list[Any]:
    """The values of an option such as `--dt 4e-4,2e-4`."""
    from pintcomm.settings.lenient_toml import read_value, split_list

    items = split_list(text)
    if not all(items):
        raise InputError(f"{option} takes values with commas between them, not {text!r}.")
    return [read_value(item) for item in items]


def read_variations(variations: list[str] | None) -> dict[str, list[Any]]:
    """The values of each KEY=A,B of `--vary`."""
    values = {}
    for variation in variations or ():
        key, text = _key_and_text(variation, "--vary")
        if key in values:
            raise InputError(f"--vary {key} is given twice. List its values once, with commas.")
        values[key] = read_list(text, f"--vary {key}")
    return values


def _key_and_text(assignment: str, option: str) -> tuple[str, str]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    if not key or not text:
        raise InputError(f"{option} takes KEY=VALUE, as in time.dt=1e-4, not {assignment!r}.")
    return key, text


def show_progress(label: str) -> None:
    typer.echo(f"running {label}", err=True)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Print warnings as `pintcomm run` does, without the source line that gave them."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        yield
