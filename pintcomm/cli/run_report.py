"""What `pintcomm run` prints."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import typer

from pintcomm.output.recording.progress import progress_bar
from pintcomm.records import Position, Summary
from pintcomm.settings import Case, Pint
from pintcomm.settings.walls import SIDES
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.job import Listener


class Report(Listener):
    """`quiet` keeps standard output clear. `heard` is true on the one rank that prints."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.heard = False
        self._iterates = True
        self._picture: Path | None = None

    def warn(self, message: str) -> None:
        typer.echo(f"warning: {message}", err=True)

    def announce(self, activity: str) -> None:
        typer.echo(f"{activity} ...", err=True)

    def starting(self, assembly: Assembly, position: Position | None) -> None:
        self.heard = True
        if self.quiet:
            return
        case = assembly.case
        assert case is not None
        grid = " x ".join(map(str, case.domain.shape))
        kinds = case.domain.boundaries
        is_plain = len({*kinds}) == 1 and not case.domain.has_chebyshev
        points = "points" if is_plain else f"points ({' x '.join(kinds)})"
        typer.echo(f"{case.name}: {grid} {points}, t = {case.time.start:g} to {case.time.end:g}")
        for name, (implicit, explicit) in assembly.discrete.split.items():
            _line(f"d{name}/dt", f"implicit: {implicit or 0}")
            _line("", f"explicit: {explicit or 0}")
        for side, conditions in zip(
            SIDES, zip(*assembly.discrete.walls.values(), strict=True), strict=False
        ):
            _line(f"{side} wall", ", ".join(filter(None, conditions)) or "no condition")
        self._iterates = case.method.kind.iterates
        if not self._iterates:
            _line("integrator", case.method.integrator)
        if case.members:
            _line("ensemble", f"{_count(case.members, 'member')}, by {', '.join(case.ensemble)}")
        if case.pint != Pint() or case.parallel.batch > 1:
            _line("in time", _across_time(case, assembly.controller.ranks.layout.width))
        if position is not None:
            _line("resumed", f"at t = {position.t:g}, after step {position.steps}")

    def progress(
        self, start: float, end: float
    ) -> AbstractContextManager[Callable[[Position], None] | None]:
        return progress_bar(start, end)

    def drawn(self, picture: Path) -> None:
        self._picture = picture

    def finished(self, summary: Summary, out: Path) -> None:
        work = [_count(summary.steps, "step"), *[_count(summary.sweeps, "sweep")] * self._iterates]
        work += [] if summary.iterations is None else [_count(summary.iterations, "iteration")]
        work += [f"{summary.rejected} rejected"] * bool(summary.rejected)
        _line("reached", f"t = {summary.t_end:g} in {summary.seconds:.3g} s: {', '.join(work)}")
        evaluations = _count(summary.evaluations or 0, "evaluation")
        _line("work", f"{evaluations}, {_count(summary.solves or 0, 'solve')}")
        if summary.error is not None:
            among = " in any member" * bool(summary.members)
            _line(
                "error", f"{summary.error:.3e} (largest difference from the exact solution{among})"
            )
        _line("ran on", _hardware(summary))
        _line("transforms", f"{summary.transforms} ({summary.transforms_reason})")
        _line("transport", _transport(summary))
        files = [str(out), *([_short(self._picture)] if self._picture else [])]
        _line("result", ", ".join(files))


def _line(label: str, text: str) -> None:
    typer.echo(f"  {label:<10} {text}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _across_time(case: Case, width: int) -> str:
    pint = case.pint
    if not pint.has_slices:
        return f"{pint.method}, in blocks of {_count(width, 'step')}"
    name = f"{pint.method} ({pint.relaxation})" if pint.relaxation else pint.method
    slices = f"{_count(width, 'slice')} of {_count(pint.slice_steps, 'step')}"
    ratios = " x ".join(map(str, pint.ratios))
    coarse = f"{pint.coarse or case.method.integrator} at {ratios} times the step"
    return f"{name}, in blocks of {slices}; coarse: {coarse}"


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _hardware(summary: Summary) -> str:
    layout = summary.layout
    text = f"{summary.device}, {_count(summary.ranks, 'rank')}"
    if summary.ranks > 1:
        ways = (way for way in ("time", "nodes", "space", "members") if way in layout)
        text += f" ({' x '.join(f'{way} {layout[way]}' for way in ways)})"
    if summary.device.startswith("cpu"):
        text += f", {_count(layout['threads'], 'thread')}{' each' * (summary.ranks > 1)}"
    return text


def _transport(summary: Summary) -> str:
    from rich.filesize import decimal

    text = summary.transport + (
        f" ({summary.transport_reason})" if summary.transport_reason else ""
    )
    sent = [f"{decimal(size)} by {name}" for name, size in summary.bytes.items() if size]
    return f"{text}; sent {', '.join(sent)}" if sent else text
