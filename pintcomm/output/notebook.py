"""Progress and pictures inside a Jupyter notebook, with no need of widgets or of pyplot."""

import contextlib
import functools
import io
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pintcomm.records import Position

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REDRAW_SECONDS = 0.1


def _shell() -> Any:
    """IPython's shell, if this process is the kernel of a notebook."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def _display(data: dict[str, Any], **options: Any) -> None:
    sys.modules["IPython.display"].display(data, raw=True, **options)


def _after_cell(action: Callable[[], None]) -> None:
    events = _shell().events

    def once() -> None:
        events.unregister("post_execute", once)
        action()

    events.register("post_execute", once)


class _Bar:
    """One bar for each cell, so that a loop over many runs or steps leaves a single line."""

    def __init__(self) -> None:
        self._id: str | None = None
        self._drawn_at = 0.0
        self._latest: tuple[float, float, Position] | None = None

    def show(self, start: float, end: float, position: Position) -> None:
        self._latest = start, end, position
        if self._id is None:
            self._id = uuid.uuid4().hex
            _after_cell(self._finish)
            self.draw(update=False)
        elif time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self.draw()

    def draw(self, update: bool = True) -> None:
        if self._latest is None:
            return
        (start, end, position), self._latest = self._latest, None
        share = min((position.t - start) / (end - start), 1.0)
        text = f"{share:.0%}, t = {position.t:.5g}, step {position.steps}"
        html = f'<progress value="{share:.4f}" max="1"></progress> {text}'
        _display({"text/plain": text, "text/html": html}, display_id=self._id, update=update)
        self._drawn_at = time.monotonic()

    def _finish(self) -> None:
        self.draw()
        self._id = None


_BAR = _Bar()


def progress_in_cell() -> Callable[[float, float, Position], None] | None:
    """A function that shows a position between two times, or None outside a notebook."""
    return _BAR.show if _shell() else None


@contextlib.contextmanager
def inline_progress(start: float, end: float) -> Iterator[Callable[[Position], None] | None]:
    """A function that shows a run's position, or None outside a notebook."""
    show = progress_in_cell()
    try:
        yield functools.partial(show, start, end) if show else None
    finally:
        _BAR.draw()


class _Picture:
    """Displays a figure as it is by then."""

    def __init__(self, figure: "Figure") -> None:
        self._figure, self.is_shown = figure, False

    def __call__(self) -> None:
        self.is_shown, picture = True, io.BytesIO()
        self._figure.savefig(picture, format="png")
        _display({"image/png": picture.getvalue(), "text/plain": repr(self._figure)})


def show_inline(figure: "Figure") -> None:
    """In a notebook, show the figure when the cell ends, unless the cell displays it itself."""
    if _shell():
        picture = vars(figure)["_ipython_display_"] = _Picture(figure)
        _after_cell(lambda: None if picture.is_shown else picture())
