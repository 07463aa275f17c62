"""Pictures of how the solver did: residuals, step sizes, and each rank's time."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pintcomm.output.contents import Contents
from pintcomm.output.plots.curves import coloured_by_time, use_log_scale
from pintcomm.output.plots.view import View, panels, spread

_MOST_CURVES = 60
_STEPS_PER_RANK = 3
_COMPUTING, _WAITING = "tab:blue", "tab:orange"


def residuals(result: Contents, view: View) -> Figure:
    table, t = result.steps["residuals"], result.steps["t"]
    rows = spread(len(t), _MOST_CURVES)
    some = f"{len(rows)} of {len(t)} steps" if len(rows) < len(t) else "every step"
    figure, (axes,) = panels(result, f"residuals of {some}", 1, size=(7.5, 4.4))
    sweeps = np.arange(1, table.shape[1] + 1)
    coloured_by_time(axes, sweeps, list(table[rows]), t[rows], marker="o")
    use_log_scale(axes, table[rows])
    if result.case and result.case.method.residual:
        goal = result.case.method.residual
        axes.legend(handles=[axes.axhline(goal, color="0.3", ls="--", label="method.residual")])
    axes.set(xlabel="sweep", ylabel="residual")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def steps(result: Contents, view: View) -> Figure:
    t, dt, sweeps = (result.steps[name] for name in ("t", "dt", "sweeps"))
    figure, (above, below) = panels(result, f"{len(t)} steps", 2)
    edges = np.concatenate([t[:1] - dt[:1], t])
    if not len(t):
        return figure
    for axes, values, label in ((above, dt, "step size"), (below, sweeps, "sweeps")):
        axes.step(edges, np.concatenate([values[:1], values]), where="pre")
        axes.set(xlabel="t", ylabel=label)
        axes.grid(alpha=0.3)
    if dt.max() > 10 * dt.min():
        above.set_yscale("log")
    else:
        above.set_ylim(0, 1.1 * dt.max())
    below.set_ylim(0, sweeps.max() + 1)
    below.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def timeline(result: Contents, view: View) -> Figure:
    spans = result._source.timeline()
    ranks, numbers = np.unique(spans["rank"]), np.unique(spans["step"])
    rank, start, waiting = spans["rank"], spans["start"], spans["waiting"] == 1
    length = spans["end"] - start
    size = (9.0, 1.1 + 0.3 * min(len(ranks), 24))
    figure, (close, total) = panels(result, "computing and waiting", 2, size=size)

    # The last of the timed steps, since the first ones warm up.
    most = _STEPS_PER_RANK * max(len(numbers) // len(np.unique(spans["step"][rank == ranks[0]])), 1)
    shown = spans["step"] >= numbers[-most:][0]
    for r in ranks:
        for waits, colour, edge in ((False, _COMPUTING, 0.8), (True, _WAITING, 0)):
            rows = shown & (rank == r) & (waiting == waits)
            bars = np.column_stack([start[rows], length[rows]]) * 1e3
            close.broken_barh(bars.tolist(), (r - 0.4, 0.8), fc=colour, ec="white", lw=edge)
    close.set(xlabel="wall time (ms)", title=f"the last steps up to step {numbers[-1]}")

    waited = np.array([length[(rank == r) & waiting].sum() for r in ranks])
    whole = np.array([length[(rank == r) & ~waiting].sum() for r in ranks])
    total.barh(ranks, whole - waited, color=_COMPUTING)
    labels = [f"{share:.0%} waiting" for share in waited / np.maximum(whole, 1e-300)]
    total.bar_label(
        total.barh(ranks, waited, left=whole - waited, color=_WAITING), labels, padding=4
    )
    total.set(xlabel="wall time (s)", title="all timed steps together")
    total.set_xlim(0, 1.16 * whole.max() or 1)

    for axes in (close, total):
        axes.set(ylabel="rank", ylim=(ranks[-1] + 0.6, ranks[0] - 0.6))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    key = [Patch(color=_COMPUTING, label="computing"), Patch(color=_WAITING, label="waiting")]
    figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False)
    return figure
