"""Draw the README's picture from four of the built-in cases: python docs/images/gallery.py"""

from pathlib import Path

from matplotlib.figure import Figure

import pintcomm


def last(field):
    return lambda result: result[field, -1].T


def history(result):
    return result["u"]


PANELS = {
    "navier-stokes": (last("w"), "RdBu_r"),
    "gray-scott": (last("v"), "magma"),
    "kuramoto-sivashinsky": (history, "twilight_shifted"),
    "cahn-hilliard": (last("u"), "GnBu"),
}


def draw(path, run=pintcomm.run):
    figure = Figure(figsize=(10, 2.75), layout="constrained")
    panels = zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True)
    for axes, (name, (values, colours)) in panels:
        image = values(run(name))
        axes.imshow(image, colours, origin="lower", aspect="auto", interpolation="bicubic")
        axes.set_title(name, fontsize=10, family="monospace")
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(Path(__file__).with_suffix(".png"))
