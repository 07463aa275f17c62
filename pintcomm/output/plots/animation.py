"""The snapshots as a film."""

from pathlib import Path

import numpy as np
from matplotlib.animation import FFMpegWriter
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from pintcomm.output.contents import Contents
from pintcomm.output.keeping import MARK, replacing
from pintcomm.output.plots.fields import Drawing
from pintcomm.output.plots.saving import pillow_mark
from pintcomm.output.plots.view import View, spread

MOST_FRAMES = 200
_DPI = 80


def formats() -> list[str]:
    return ["gif", "webp", *(["mp4"] if FFMpegWriter.isAvailable() else [])]


def write(result: Contents, view: View, path: Path) -> None:
    frames = spread(len(result.t), MOST_FRAMES)
    drawing = Drawing(result, view, frames)
    # Laid out once, so that the panels stand still.
    drawing.show(frames[-1]).draw_without_rendering()
    drawing.figure.set_layout_engine(None)
    rate = min(max(len(frames) // 5, 2), 20)
    with replacing(path) as draft:
        if path.suffix.lower() == ".mp4":
            writer = FFMpegWriter(fps=rate, metadata={"comment": MARK})
            with writer.saving(drawing.figure, draft, _DPI):
                for snapshot in frames:
                    drawing.show(snapshot)
                    writer.grab_frame()
        else:
            # Matplotlib's writer for Pillow passes no metadata on.
            first, *rest = (_image(drawing.show(snapshot)) for snapshot in frames)
            options = {"duration": 1000 // rate, "loop": 0, **pillow_mark(path)}
            first.save(draft, save_all=True, append_images=rest, **options)


def _image(figure: Figure) -> Image.Image:
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
