"""The snapshots as a film."""

from pathlib import Path

from matplotlib.animation import FFMpegWriter, PillowWriter

from pintcomm.output.plots.fields import Drawing
from pintcomm.output.plots.view import View, spread
from pintcomm.output.result import Result

MOST_FRAMES = 200
_DPI = 80


def formats() -> list[str]:
    return ["gif", "webp", *(["mp4"] if FFMpegWriter.isAvailable() else [])]


def write(result: Result, view: View, path: Path) -> None:
    frames = spread(len(result.t), MOST_FRAMES)
    drawing = Drawing(result, view, frames)
    # Laid out once, so that the panels stand still.
    drawing.show(frames[-1]).draw_without_rendering()
    drawing.figure.set_layout_engine(None)
    rate = min(max(len(frames) // 5, 2), 20)
    writer = (FFMpegWriter if path.suffix.lower() == ".mp4" else PillowWriter)(fps=rate)
    with writer.saving(drawing.figure, path, _DPI):
        for snapshot in frames:
            drawing.show(snapshot)
            writer.grab_frame()
