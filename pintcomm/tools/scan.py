"""Parameter scans: every combination of the varied keys, side by side on the job's ranks."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from pintcomm.comm.agreement import from_first, together
from pintcomm.comm.placement import choose_device
from pintcomm.comm.protocol import Comm
from pintcomm.comm.world import host_ranks, open_world
from pintcomm.controller.ranks import Layout
from pintcomm.device import Device
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.output import Result, load
from pintcomm.output.format.stored import FAILED, FINISHED, exists, find
from pintcomm.output.keeping import refuse_foreign
from pintcomm.settings import Case
from pintcomm.simulation.case.inputs import InputFiles
from pintcomm.simulation.methods import with_defaults
from pintcomm.simulation.run import run
from pintcomm.tools.tabular import TableRow, as_table, has_columns, make_folder, write_csv
from pintcomm.tools.variants import (
    Variant,
    agree_on,
    all_tables,
    as_case,
    combinations,
    method_of,
    ranks_for,
    team,
    text_of,
)
from pintcomm.tools.vary import Vary, read_variations

_LONGEST_STEM = 120


@dataclass(frozen=True)
class Scan:
    """`rows` are those of scan.csv. `skipped` counts the points that had been run before."""

    rows: list[TableRow]
    skipped: int
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        rows = [{key: value for key, value in row.items() if key != "file"} for row in self.rows]
        rounded = {key: ".6g" for row in rows for key in row if type(row[key]) is float}
        count = f"{len(rows)} points, of which {self.skipped} had been run before."
        table = as_table(rows, {**rounded, "seconds": ".3g", "error": ".2e"})
        return "\n".join([table, "", *self.notes, count])


def scan(
    case: Case | str | os.PathLike[str],
    vary: Vary,
    out: str | os.PathLike[str],
    *,
    device: str = "auto",
    comm: Any = None,
    overwrite: bool = False,
    progress: Callable[[str], object] | None = None,
) -> Scan:
    """Write a result for each combination, and scan.csv, to the folder `out`. Collective.

    Points that have ended are skipped, and interrupted ones resumed, unless `overwrite` is set.
    """
    folder = Path(os.path.expanduser(out))
    notes: list[str] = []
    with open_world(comm) as world:
        given = together(world, lambda: as_case(case))
        points = together(world, lambda: _plan(given, vary, folder, notes))
        options = {"out": os.path.realpath(folder), "overwrite": bool(overwrite)}
        variants = agree_on(world, given, list(points.values()), **options)
        points = dict(zip(points, variants, strict=True))
        width = max(ranks_for(variant.case, world.Get_size()) for variant in points.values())
        chosen = choose_device(device, world)
        pending = from_first(world, lambda: _prepare(points, folder, overwrite))
        worker = _Worker(chosen, _threads(world), overwrite, progress)
        teams, own = world.Get_size() // width, world.Get_rank() // width
        with team(world, own) as ranks:
            share = pending[own::teams] if own < teams else []
            refusals = [worker.run(points[path], path, ranks) for path in share]
        rows = from_first(world, lambda: _write_table(points, folder))
        if refused := [text for texts in world.allgather(refusals) for text in texts if text]:
            raise InputError(refused[0])
        return Scan(rows, len(points) - len(pending), notes)


def _plan(case: Case, vary: Any, folder: Path, notes: list[str]) -> dict[Path, Variant]:
    if not (vary := read_variations(vary, case.parameters)):
        raise InputError("a scan needs a key to vary, as in --vary parameters.F=0.02,0.03.")
    return {folder / _file_name(variant): variant for variant in combinations(case, vary, notes)}


def _file_name(variant: Variant) -> str:
    """It depends on the values alone, so that a scan can be widened later."""
    pairs = sorted(pair for pair in variant.values.items() if pair[0] not in variant.idle)
    exact = "_".join(f"{key.removeprefix('parameters.')}={text_of(value)}" for key, value in pairs)
    stem = re.sub(r"[^\w.=+-]", "", exact).encode()[:_LONGEST_STEM].decode(errors="ignore")
    digest = "" if stem == exact else "_" + hashlib.sha256(exact.encode()).hexdigest()[:8]
    return f"{stem}{digest}.h5"


def _prepare(points: Mapping[Path, Variant], folder: Path, overwrite: bool) -> list[Path]:
    """The points that are still to be run."""
    make_folder(folder)
    if not overwrite:
        refuse_foreign([folder / "scan.csv"], lambda path: has_columns(path, ("status", "file")))
    for path, variant in points.items():
        if exists(path) and not overwrite and (change := _change(path, variant)):
            raise InputError(
                f"{path} was made for another case: {change}. "
                "Scan into another folder, or replace the results with --overwrite."
            )
    return [path for path in points if overwrite or _status(path) not in (FINISHED, FAILED)]


def _change(path: Path, variant: Variant) -> str | None:
    """The first key by which the result's case differs. The layout does not count."""
    header = find(path.resolve()).header
    if header.case is None:
        return "it is not the result of a case"
    before, now = _deciding_keys(Case.from_dict(header.case)), _deciding_keys(variant.case)
    if variant.case.time.tolerance and not now.get("method.residual"):
        # Some results of adaptive runs hold the default of fixed steps, though none was given.
        fixed = with_defaults(variant.case.method, Layout(1, 1, 1))
        if fixed.residual and before.get("method.residual") == fixed.residual:
            del before["method.residual"]
    for key in {"method.integrator": None, **before, **now}:
        if before.get(key) != now.get(key):
            return f"{key} was {text_of(before.get(key))} and is now {text_of(now.get(key))}"
    changed = header.changed_inputs(variant.digests)
    return f"the values in the file of {changed[0]} have changed" if changed else None


def _deciding_keys(case: Case) -> dict[str, Any]:
    tables = all_tables(replace(case, method=method_of(case)))
    del tables["name"], tables["parallel"], tables["output"]["checkpoint_seconds"]
    if case.pint.iterations is not None:  # What so many leave depends on the length of a block.
        tables["parallel"] = {"time x batch": (case.parallel.time or 1) * case.parallel.batch}
    return {f"{table}.{key}": value for table in tables for key, value in tables[table].items()}


def _status(path: Path) -> str:
    return load(path).status if exists(path) else "not run"


def _threads(world: Comm) -> int:
    """A run sees only its own team, and would take the other teams' cores too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = min(cores or 1, (psutil.cpu_count() or 1) // host_ranks(world)[1])
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(world.allgather(max(1, min(share, int(limit) if limit.isdecimal() else share))))


@dataclass(frozen=True)
class _Worker:
    device: Device
    threads: int
    overwrite: bool
    progress: Callable[[str], object] | None

    def run(self, variant: Variant, path: Path, ranks: Comm) -> str | None:
        """Collective over a team. Gives the reason if the point is refused."""
        case, refusal = variant.case, None
        takes_part = ranks.Get_rank() < ranks_for(case, ranks.Get_size())
        if self.progress and ranks.Get_rank() == 0:
            self.progress(variant.label)
        with team(ranks, int(takes_part)) as comm:
            try:
                if takes_part:
                    self._run(variant, path, comm)
            except ConvergenceError:
                pass  # the result file says so
            except InputError as error:
                refusal = f"{error}\n(in the run with {variant.label})"
        return refusal

    def _run(self, variant: Variant, path: Path, comm: Comm) -> None:
        case = variant.case
        for key, digest in InputFiles(comm).digests(case).items():
            if digest != variant.digests.get(key, digest):
                raise InputError(f"the values in the file of {key} have changed during the scan.")
        resume = not self.overwrite and from_first(comm, lambda: exists(path))
        case = case.replace({"parallel.threads": case.parallel.threads or self.threads})
        run(case, self.device, comm, out=path, overwrite=self.overwrite, resume=resume)


def _write_table(points: Mapping[Path, Variant], folder: Path) -> list[TableRow]:
    rows = [_row(variant, path) for path, variant in points.items()]
    write_csv(folder / "scan.csv", rows)
    return rows


def _row(variant: Variant, path: Path) -> TableRow:
    row: TableRow = {**variant.values, "status": "not run", "file": None}
    result = load(path) if exists(path) and not _change(path, variant) else None
    if result is None or result.summary is None:
        return row
    row.update(status={FINISHED: "ok", FAILED: "diverged"}.get(result.status, result.status))
    row.update(file=path.name, t_end=result.summary.t_end, steps=len(result.steps["t"]))
    row.update(seconds=result.summary.seconds, error=result.summary.error)
    if len(iterations := result.blocks["iterations"]):
        row["iterations"] = int(iterations.sum())
    if result.status == FINISHED:
        for name, value in _final_numbers(result).items():
            row[f"diagnostics.{name}" if name in row else name] = value
    return row


def _final_numbers(result: Result) -> dict[str, float]:
    numbers = {}
    for name, series in result.numbers.items():
        last = series[-1]
        parts = {".real": last.real, ".imag": last.imag} if last.dtype.kind == "c" else {"": last}
        for suffix, part in parts.items():
            if part.ndim:  # It has a value for each member of an ensemble.
                numbers[f"{name}{suffix}.mean"] = part.mean().item()
                numbers[f"{name}{suffix}.std"] = part.std().item()
            else:
                numbers[name + suffix] = part.item()
    return numbers
