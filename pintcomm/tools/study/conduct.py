"""A study from start to end: plan the points, run them, judge them, write them down."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pintcomm.comm.agreement import from_first, require_same, together
from pintcomm.comm.placement import choose_device
from pintcomm.comm.protocol import Comm
from pintcomm.comm.world import open_world
from pintcomm.device import Device, cpu_device, get_device
from pintcomm.errors import InputError
from pintcomm.output.keeping import refuse_foreign
from pintcomm.problems.problem import Problem
from pintcomm.settings import Case, Method, Parallel, Pint, Time
from pintcomm.settings.values import choice, is_list
from pintcomm.tools.problem_case import ProblemCase
from pintcomm.tools.study.figure import FIGURE_FILES, save_figure
from pintcomm.tools.study.planning import STEP, Directions, lists_blocks, plan
from pintcomm.tools.study.points import Point, grouped
from pintcomm.tools.study.report import Study, block_rows, closing_notes, row_of
from pintcomm.tools.study.runner import Runner, is_split
from pintcomm.tools.study.speed import compare_layouts, compare_with_serial
from pintcomm.tools.study.tightening import Tightening
from pintcomm.tools.study.truth import Truth
from pintcomm.tools.study.verdicts import judge_devices, judge_orders
from pintcomm.tools.tabular import has_columns, make_folder, write_csv
from pintcomm.tools.variants import Subject, Variant, agree_on, as_case
from pintcomm.tools.vary import Vary
from sweepers.kernels.backend import Array

_OWN_COLUMNS = {
    "study.csv": ("device", "dt", "error", "expected_order", "sweeps_per_step", "status"),
    "blocks.csv": ("device", "dt", "time_ranks", "block", "iterations", "last_change"),
}
"""By these a table is known to be an earlier study's."""


def study(
    case: Case | Problem | str | os.PathLike[str],
    dt: Iterable[float] | None = None,
    devices: Iterable[str] | None = None,
    vary: Vary | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    comm: Any = None,
    progress: Callable[[str], object] | None = None,
    u0: Array | None = None,
    time: Time | None = None,
    method: Method | None = None,
    parallel: Parallel | None = None,
    pint: Pint | None = None,
    exact: Callable[[float], Array] | Array | None = None,
) -> Study:
    """Run a case at each step size, on each device, for each combination of the varied keys.

    With neither `dt` nor `vary`, the steps are the case's own, its half and its quarter. Keys in
    a tuple vary together: `{("time.dt", "domain.shape"): [(0.1, 32), (0.05, 64)]}`. `devices`
    defaults to the CPU, and the GPU where there is one. `out` is a folder for the tables and the
    figure, where files that no study wrote are replaced only with `overwrite`. `progress` gets a
    line before each run. Collective: every rank gets the same `Study`.

    A `Problem` needs `u0` and `time`, and takes `method`, `parallel` and `pint`, all as in
    `solve`. `exact` is its solution, as a function of t or an array at `time.end`. By default it
    runs on the device that holds `u0`.
    """
    folder = Path(os.path.expanduser(out or "."))
    notes: list[str] = []
    of_problem = {"u0": u0, "time": time, "method": method, "parallel": parallel, "pint": pint}
    with open_world(comm) as world:
        given = together(world, lambda: _subject(case, {**of_problem, "exact": exact}))
        size = world.Get_size()
        variants, directions = together(world, lambda: plan(given, dt, vary, size, notes))
        has_blocks = lists_blocks(variants, directions)
        place = None if out is None else os.path.realpath(folder)
        agree_on(world, given, variants, out=place, overwrite=bool(overwrite))
        runner = Runner(world, _choose_devices(devices, given, world, notes), folder, progress)
        if out is not None or any(is_split(variant.case) for variant in variants):
            from_first(world, lambda: make_folder(folder))
        if out is not None and not overwrite:
            from_first(world, lambda: _keep_users_files(folder, has_blocks))
        points = _run_all(variants, directions, runner)
        failures = _judge(points, runner, notes)
        notes += closing_notes(points)
        blocks = block_rows(points) if has_blocks else []
        found = Study(list(map(row_of, points)), notes, failures, blocks)
        if out is not None:
            from_first(world, lambda: _write_tables(found, folder))
            from_first(world, lambda: save_figure(points, folder))
        return found


def _subject(case: Any, of_problem: dict[str, Any]) -> Subject:
    given = {name: value for name, value in of_problem.items() if value is not None}
    if not isinstance(case, Problem):
        if given:
            raise InputError(
                f"{next(iter(given))}= is for a study of a Problem. A case has its own tables: "
                "change them with case.replace."
            )
        return as_case(case)
    if not given.keys() >= {"u0", "time"}:
        raise InputError(
            "a study of a Problem needs its start and its interval by name, as in "
            "study(problem, u0=u0, time=Time(end=1, dt=0.1))."
        )
    subject = ProblemCase(case, **given)
    if subject.exact is not None:
        subject.exact_end()  # A mistake in it should not wait for a run.
    return subject


def _keep_users_files(folder: Path, has_blocks: bool) -> None:
    tables = list(_OWN_COLUMNS) if has_blocks else ["study.csv"]
    refuse_foreign([folder / name for name in tables], _is_own_table)
    refuse_foreign(folder / name for name in FIGURE_FILES)


def _is_own_table(path: Path) -> bool:
    return has_columns(path, _OWN_COLUMNS[path.name])


def _write_tables(found: Study, folder: Path) -> None:
    write_csv(folder / "study.csv", found.rows)
    if found.blocks:
        rows = [{key: x for key, x in row.items() if key != "changes"} for row in found.blocks]
        write_csv(folder / "blocks.csv", rows)
    elif _is_own_table(folder / "blocks.csv"):  # It would pass for this study's.
        (folder / "blocks.csv").unlink()


def _choose_devices(
    devices: Any, case: Subject, world: Comm, notes: list[str]
) -> dict[str, Device]:
    names = together(world, lambda: _device_names(devices))
    require_same(world, {"devices": names})
    if names is None and isinstance(case, ProblemCase):
        holder = together(world, lambda: get_device(case.u0))
        name = "cpu" if holder == cpu_device else "gpu"
        require_same(world, {"the device of u0": name})
        return {name: holder}
    if names is None:
        best = choose_device("auto", world)
        if best != cpu_device:
            return {"cpu": cpu_device, "gpu": best}
        notes.append("No GPU was found, so the study ran on the CPU alone.")
        return {"cpu": cpu_device}
    return {name: choose_device(name, world) for name in names}


def _device_names(devices: Any) -> list[str] | None:
    if devices is None:
        return None
    given = devices if is_list(devices) else [devices]
    names = sorted({choice(name, "devices", ("cpu", "gpu")) for name in given})
    if not names:
        raise InputError("devices is empty. Give 'cpu', 'gpu' or both.")
    return names


def _run_all(variants: list[Variant], directions: Directions, runner: Runner) -> list[Point]:
    """The cheap large steps come first, so that a variant that is refused is found early."""
    points: dict[tuple[int, str], Point] = {}
    jobs = [(index, device) for index in range(len(variants)) for device in runner.devices]
    for index, device in sorted(jobs, key=lambda job: -(variants[job[0]].values.get(STEP) or 0)):
        variant = variants[index]
        run = runner.timed_run(variant.case, device, f"{device}, {variant.label}")
        points[index, device] = Point(variant, directions, device, run)
    all_series = grouped((points[job] for job in jobs), lambda point: point.series)
    return [point for series in all_series for point in sorted(series, key=lambda p: -(p.dt or 0))]


def _judge(points: list[Point], runner: Runner, notes: list[str]) -> list[str]:
    truth = Truth(runner, points)
    truth.measure(points)
    Tightening(runner, truth, notes).apply(points)
    notes += truth.notes()
    if any(point.run.walls_move for point in points):
        notes.append(
            "Wall values that depend on t lower the order to expect: to nodes + 1 for sweeps to a "
            "residual, and else to 2."
        )
    all_series = grouped(points, lambda point: point.series)
    missed = [text for series in all_series for text in judge_orders(series, truth.grid_error)]
    compare_layouts(points)
    compare_with_serial(points, notes)
    return missed + judge_devices(points, runner.world)
