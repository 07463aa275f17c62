"""`pintcomm plan` predicts the time of each layout."""

import json
import math
from typing import Annotated

import typer

from pintcomm.cli.failure import is_first_rank
from pintcomm.cli.options import CaseArgument, SetOption, load_case
from pintcomm.errors import InputError

_MOST_RANKS = 4096


def plan(
    case: CaseArgument,
    ranks: Annotated[
        int, typer.Option(metavar="N", min=1, max=_MOST_RANKS, help="The most ranks to use.")
    ],
    device: Annotated[str, typer.Option(help="auto, cpu or gpu.")] = "auto",
    assignments: SetOption = None,
    bandwidth: Annotated[
        float, typer.Option(metavar="GB/S", help="Of the link between two ranks.")
    ] = 10.0,
    latency: Annotated[
        float, typer.Option(metavar="MICROSECONDS", help="For a message, software included.")
    ] = 20.0,
    memory: Annotated[
        float | None,
        typer.Option(metavar="GIB", help="For each rank. By default, all that this device has."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the plan as one JSON object, and no more.")
    ] = False,
) -> None:
    """Model the time of each layout of the ranks, and recommend one."""
    for option, value in {"bandwidth": bandwidth, "latency": latency, "memory": memory}.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{option} must be a positive number, not {value:g}.")
    loaded = load_case(case, assignments)

    from pintcomm.comm.placement import choose_device
    from pintcomm.comm.protocol import Alone
    from pintcomm.simulation.allocation import explaining_memory_errors
    from pintcomm.tools.plan.model import Link
    from pintcomm.tools.plan.planner import Planner
    from pintcomm.tools.plan.report import as_data, as_text

    with explaining_memory_errors():
        planner = Planner(loaded, ranks, choose_device(device, Alone()))
        found = planner.plan(Link(bandwidth * 1e9, latency / 1e6), memory and memory * 2**30)
    arguments = [case, *(word for text in assignments or () for word in ("--set", text))]
    if is_first_rank():
        typer.echo(json.dumps(as_data(found, arguments)) if as_json else as_text(found, arguments))
