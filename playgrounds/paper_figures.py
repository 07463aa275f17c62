"""Make the figures of a paper on time parallelism, for the forced Burgers equation.

    python playgrounds/paper_figures.py [--small] [--device gpu] [--out paper]

One process emulates the time ranks, with parallel.batch. Each figure comes with its numbers.

    stability.pdf         where SDC is stable, and how fast its sweeps converge
    parareal.pdf          how fast Parareal converges
    mgrit.pdf             how fast MGRIT converges
    sweeps.pdf            the residual after each sweep, for four preconditioners
    accuracy/study.pdf    order, and error against time and evaluations, for five integrators
    ranks/study.pdf       iterations and speed-up against ranks, for four parallel methods
    iterations.pdf        the change in each iteration of those methods
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import pintcomm
from pintcomm.cli import main as command

BURGERS = pintcomm.Case(
    name="Burgers",
    equations={"u": "nu*lap(u) - dx(u**2)/2 + sin(x - t)*cos(3*t)"},
    initial={"u": "sin(x)"},
    parameters={"nu": 0.1},
    domain=pintcomm.Domain(shape=128, bounds=(0, 2 * np.pi), dealias=True),
    time=pintcomm.Time(end=1, dt=1 / 64),
)


def stability(folder, small):
    settings = {
        "stability": ["method.sweeps=4", "method.implicit=MIN-SR-S"],
        "parareal": ["pint.method=parareal", "pint.ratio=8", "method.integrator=rk443"],
        "mgrit": ["pint.method=mgrit", "pint.ratio=[4,2]", "method.integrator=rk443"],
    }
    for name, keys in settings.items():
        options = ["--points=9" if small else "--plane=implicit", "--plane=imex"]
        for suffix in ("pdf", "csv"):
            out = f"--out={folder / name}.{suffix}"
            try:
                command(["stability", *(f"--set={key}" for key in keys), *options, out])
            except SystemExit as ending:
                if ending.code:
                    raise


def sweeps(case, device, folder):
    """One stiff step on three equidistant nodes. A matrix of your own goes where a name would."""
    preconditioners = {name: name for name in ("IE", "LU", "MIN-SR-S")}
    preconditioners["own diagonal"] = np.diag([1 / 6, 1 / 3, 1 / 2])
    stiff = {"parameters.nu": 100, "time.dt": 0.1, "time.end": 0.1}
    curves = {}
    for name, implicit in preconditioners.items():
        method = pintcomm.Method(
            node_type="equidistant", implicit=implicit, sweeps=8, record_residuals=True
        )
        one_step = case.replace(stiff | {"method": method})
        curves[name] = pintcomm.run(one_step, device).steps["residuals"][0]
    save_curves(curves, "sweep", "residual", folder / "sweeps")


def accuracy(case, device, folder, small):
    """The nodes apply to SDC alone, and its residual is tightened where it would set the error."""
    integrators = ["sdc", "rk222"] if small else ["sdc", "rk222", "rk443", "ark548", "etdrk4"]
    vary = {"method.integrator": integrators, "method.nodes": [2] if small else [2, 3]}
    steps = [1 / 16, 1 / 32] if small else [1 / 16, 1 / 32, 1 / 64, 1 / 128, 1 / 256]
    return pintcomm.study(case, steps, [device], vary, out=folder / "accuracy")


def ranks(case, device, folder, small):
    """Each method has its own integrator, step and coarse level, so those keys vary together."""
    keys = ("pint.method", "method.integrator", "time.dt", "pint.ratio", "method.coarsen")
    methods = [
        ("pfasst", "sdc", 1 / 64, None, [2]),
        ("paradiag", "sdc", 1 / 64, None, []),
        ("parareal", "rk443", 1 / 1024, 16, []),
        ("mgrit", "rk443", 1 / 1024, [4, 4], []),
    ]
    # Speed-up is over the fastest serial run that is as accurate, so the best rivals take part.
    rivals = [(None, "etdrk4", 1 / 256, None, []), (None, "ark548", 1 / 256, None, [])]
    batches = [1, 4] if small else [1, 2, 4, 8, 16, 32, 64]
    vary = {keys: methods + rivals, "parallel.batch": batches}
    study = pintcomm.study(case, devices=[device], vary=vary, out=folder / "ranks")
    shown = 4 if small else 16
    curves = {
        block["pint.method"]: block["changes"]
        for block in study.blocks
        if (block["time_ranks"], block["block"]) == (shown, 1)
    }
    save_curves(curves, f"iteration on {shown} time ranks", "change", folder / "iterations")
    return study


def save_curves(curves, across, up, stem):
    figure = Figure(figsize=(4.2, 3.2), layout="constrained")
    axes = figure.subplots()
    with stem.with_suffix(".csv").open("w", newline="") as file:
        for name, values in curves.items():
            csv.writer(file).writerow([name, *values])
            axes.plot(range(1, len(values) + 1), values, marker="o", markersize=4, label=name)
    axes.set_yscale("log", nonpositive="mask")
    axes.set(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    figure.savefig(stem.with_suffix(".pdf"))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a few points of each, as a trial")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--out", type=Path, default=Path("paper"), help="the folder to write to")
    options = parser.parse_args(arguments)
    folder, small, device = options.out, options.small, options.device
    case = BURGERS.replace({"domain.shape": 32, "time.end": 1 / 8} if small else {})
    folder.mkdir(parents=True, exist_ok=True)
    rcParams["pdf.fonttype"] = 42  # journals refuse Type 3

    stability(folder, small)
    sweeps(case, device, folder)
    for study in (accuracy, ranks):
        print(study(case, device, folder, small), end="\n\n")
    print(f"The figures are in {folder}")


if __name__ == "__main__":
    main()
