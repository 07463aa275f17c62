"""The progress bar."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from pintcomm.records import Position

_LAUNCHERS = ("mpiexec", "mpirun", "orterun", "prterun", "srun")
_REDRAW_SECONDS = 0.1
_WIDTH_UNDER_LAUNCHER = 78


def _launcher_has_terminal() -> bool:
    """A rank writes to a pipe, which the launcher copies to its own standard error."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if parent.name().startswith(_LAUNCHERS):
                return os.readlink(f"/proc/{parent.pid}/fd/2").startswith(("/dev/pts/", "/dev/tty"))
    return False


@contextlib.contextmanager
def progress_bar(start: float, end: float) -> Iterator[Callable[[Position], None] | None]:
    """A function that shows a position on standard error, or None if that is no terminal."""
    direct = sys.stderr.isatty()
    if not direct and not _launcher_has_terminal():
        yield None
        return

    from rich import progress
    from rich.console import Console

    width = None if direct else _WIDTH_UNDER_LAUNCHER
    bar = progress.Progress(
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, force_terminal=True, width=width),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("", total=end - start)
    drawn_at = -_REDRAW_SECONDS

    def show(position: Position) -> None:
        nonlocal drawn_at
        if (now := time.monotonic()) - drawn_at >= _REDRAW_SECONDS:
            text = f"t = {position.t:.5g}, step {position.steps}"
            bar.update(task, completed=position.t - start, description=text, refresh=True)
            drawn_at = now

    with bar:
        bar.console.show_cursor()  # A killed job could not bring it back.
        yield show
