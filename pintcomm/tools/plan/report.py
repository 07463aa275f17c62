"""A plan as text, and as plain data."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pintcomm.controller.ranks import Layout
from pintcomm.tools.plan.counts import MOST_TIME_RANKS
from pintcomm.tools.plan.layouts import ONE_RANK
from pintcomm.tools.plan.planner import WORTHWHILE, Estimate, Plan
from pintcomm.tools.tabular import TableRow, as_table

_EXTRAPOLATIONS = {
    "time ranks": f"sweeps beyond {MOST_TIME_RANKS} time ranks follow the trend up to there",
    "counted grid": "sweeps were counted on a grid shrunk to {shape}",
    "timed grid": "costs were timed on a smaller grid, and scaled as N log N",
    "steps": "adaptive steps are taken to keep the last size that was seen",
}
_MOST_LISTED = 6


def command(plan: Plan, arguments: Sequence[str]) -> str | None:
    """That runs the recommended layout. `arguments` name the case, with its own options."""
    if (best := plan.recommended) is None:
        return None
    layout, given = {**best.layout.by_key(), "batch": 1}, asdict(plan.case.parallel)
    given["time"] = given["time"] or best.layout.time  # by default it takes the ranks that are left
    keys = {f"parallel.{key}": count for key, count in layout.items() if count != given[key]}
    words = ["mpiexec", "-n", str(best.ranks)] if best.ranks > 1 else []
    words += ["pintcomm", "run", *arguments, "--device", _device(plan)]
    for key, value in {**keys, **best.changes}.items():
        words += ["--set", f"{key}={value}"]
    return shlex.join(words)


def verdicts(plan: Plan) -> list[str]:
    if (best := plan.recommended) is None:
        return [f"No layout of up to {_ranks(plan.ranks)} can run this case."]
    said = [f"Recommended: {_named(best)}, on {_ranks(best.ranks)}."]
    if best.ranks < plan.ranks:
        whole = plan.fastest(lambda e: e.ranks == plan.ranks)
        said.append(
            f"Fewer ranks do as well: the best layout of all {plan.ranks} is {_named(whole)}."
            if whole
            else f"No layout can use all {plan.ranks} ranks."
        )
    if plan.case.parallel.batch > 1:
        said.append("Each time rank is taken to make one step, so parallel.batch is set to 1.")
    return said + _on_time_parallelism(plan) + _on_disturbance(plan)


def _on_disturbance(plan: Plan) -> list[str]:
    # Caches can give a rank somewhat more than its share of speed, but hardly twice that.
    if all((_speedup(plan, e) or 0) <= 2 * e.ranks for e in plan.possible):
        return []
    return [
        "Do not trust this plan: a speed-up is over twice its ranks, so other work probably "
        f"disturbed the timings. Plan again when the {_device(plan).upper()} is idle."
    ]


def _on_time_parallelism(plan: Plan) -> list[str]:
    across = plan.fastest(lambda e: e.layout.time > 1)
    without = plan.fastest(lambda e: e.layout.time == 1)
    if not across or not without:
        return ["Time parallelism is not possible here."] if without and plan.ranks > 1 else []
    both = f"the best layout with it is {_named(across)}, and without it {_named(without)}."
    if plan.time_pays:
        return [f"Time parallelism pays: {both}"]
    said = [f"Time parallelism would not pay: {both}"]
    if across.seconds < without.seconds:
        said.append(f"A gain of under {WORTHWHILE - 1:.0%} is within the model's error.")
    if not plan.case.method.coarsen:
        said.append("A coarse level may change that: plan again with --set 'method.coarsen=[2]'.")
    return said


def as_text(plan: Plan, arguments: Sequence[str]) -> str:
    threads = plan.case.parallel.threads or 1
    share = "a GPU" if plan.on_gpu else f"{threads} core{'s' * (threads > 1)}"
    opening = (
        f"{plan.case.name}: grid {list(plan.case.domain.shape)}, {plan.steps} steps, up to "
        f"{_ranks(plan.ranks)}. Every figure is modelled, from costs timed on this "
        f"{_device(plan).upper()} and sweeps counted in a trial of the first steps. Each rank is "
        f"taken to have {share} like this one's, {plan.memory / 2**30:,.3g} GiB (--memory), and a "
        f"link of {plan.link.bandwidth / 1e9:g} GB/s (--bandwidth) and "
        f"{plan.link.latency * 1e6:g} µs a message (--latency)."
    )
    formats = {"modelled s": ".4g", "speed-up": ".2f", "sweeps": ".1f", "MiB/rank": ",.1f"}
    parts = [
        textwrap.fill(opening, 100),
        as_table([_row(plan, estimate) for estimate in _shown(plan)], formats),
        _notes("Extrapolated:", [f"{name}: {how}" for name, how in _extrapolations(plan).items()]),
        _notes("Not possible (time x nodes x space):", _obstacles(plan)),
        "\n".join(textwrap.fill(verdict, 100) for verdict in verdicts(plan)),
        command(plan, arguments),
    ]
    return "\n\n".join(filter(None, parts))


def as_data(plan: Plan, arguments: Sequence[str]) -> dict[str, Any]:
    best = plan.recommended
    return {
        "modelled": True,
        "ranks": plan.ranks,
        "device": _device(plan),
        "link": {"bytes_per_second": plan.link.bandwidth, "latency_seconds": plan.link.latency},
        "memory_bytes": plan.memory,
        "steps": plan.steps,
        "recommended": best and _entry(plan, best),
        "command": command(plan, arguments),
        "time_parallelism_pays": plan.time_pays,
        "verdict": " ".join(verdicts(plan)),
        "layouts": [_entry(plan, estimate) for estimate in plan.possible],
        "impossible": [
            {**e.layout.by_key(), "reason": e.obstacle} for e in plan.estimates if e.obstacle
        ],
        "extrapolated": _extrapolations(plan),
    }


def _entry(plan: Plan, estimate: Estimate) -> dict[str, Any]:
    return {
        "ranks": estimate.ranks,
        **estimate.layout.by_key(),
        "modelled_seconds": estimate.seconds,
        "modelled_speedup": _speedup(plan, estimate),
        "sweeps_per_block": estimate.sweeps,
        "bytes_per_rank": round(estimate.memory),
        "set": estimate.changes,
        "extrapolated": estimate.extrapolated,
    }


def _shown(plan: Plan) -> list[Estimate]:
    """All layouts of all the ranks, and the best of each smaller number."""
    best = {estimate.ranks: estimate for estimate in reversed(plan.possible)}
    kept = [*best.values(), plan.recommended]
    shown = (e for e in plan.possible if e.ranks == plan.ranks or e in kept)
    return sorted(shown, key=lambda estimate: -estimate.ranks)


def _row(plan: Plan, estimate: Estimate) -> TableRow:
    return {
        "ranks": estimate.ranks,
        **estimate.layout.by_key(),
        "modelled s": estimate.seconds,
        "speed-up": _speedup(plan, estimate),
        "sweeps": estimate.sweeps,
        "MiB/rank": estimate.memory / 2**20,
        "extrapolated": ", ".join(estimate.extrapolated),
        "needs": " ".join(f"{key}={value}" for key, value in estimate.changes.items()),
    }


def _speedup(plan: Plan, estimate: Estimate) -> float | None:
    one = plan.fastest(lambda e: e.layout == ONE_RANK)
    return one.seconds / estimate.seconds if one else None


def _extrapolations(plan: Plan) -> dict[str, str]:
    used = {name for estimate in plan.possible for name in estimate.extrapolated}
    shape = list(plan.counted_shape)
    return {name: how.format(shape=shape) for name, how in _EXTRAPOLATIONS.items() if name in used}


def _obstacles(plan: Plan) -> list[str]:
    """Of the layouts of all the ranks, by cause."""
    by_cause = defaultdict(list)
    for estimate in plan.estimates:
        if estimate.obstacle and estimate.ranks == plan.ranks:
            by_cause[estimate.obstacle].append(_spelt(estimate.layout))
    return [
        f"{', '.join(names[:_MOST_LISTED])}{' and more' * (len(names) > _MOST_LISTED)}: {cause}"
        for cause, names in by_cause.items()
    ]


def _notes(title: str, notes: list[str]) -> str:
    lines = [textwrap.fill(x, 100, initial_indent="  ", subsequent_indent="    ") for x in notes]
    return "\n".join([title, *lines]) if notes else ""


def _named(estimate: Estimate) -> str:
    layout = estimate.layout
    shares = f"time {layout.time} x nodes {layout.nodes} x space {layout.space}"
    return f"{shares} (modelled {estimate.seconds:.4g} s)"


def _spelt(layout: Layout) -> str:
    return f"{layout.time}x{layout.nodes}x{layout.space}"


def _ranks(count: int) -> str:
    return f"{count} rank{'s' * (count > 1)}"


def _device(plan: Plan) -> str:
    return "gpu" if plan.on_gpu else "cpu"
