"""Which runs a study makes, and on how many ranks each."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from pintcomm.equations.reading.fixed_fields import Noise, WhiteNoise
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.settings import Case, Pint
from pintcomm.tools.variants import Subject, Variant, combinations, ranks_for
from pintcomm.tools.vary import Variations, Vary, keys_of, read_variations, values_of

STEP = "time.dt"
_SCHEME_KEYS = (
    *("method.integrator", "method.sweeper", "method.nodes", "method.quadrature"),
    *("method.node_type", "method.sweeps", "pint.method"),
)
"""A curve never runs from one value of these to another."""


@dataclass(frozen=True)
class Directions:
    """The keys that change along a curve: those paired with the step size, or with the layout."""

    step: frozenset[str] = frozenset({STEP})
    layout: frozenset[str] = frozenset()


def plan(
    case: Subject, dt: Any, vary: Vary | None, ranks: int, notes: list[str]
) -> tuple[list[Variant], Directions]:
    variations = read_variations(vary, case.parameters if isinstance(case, Case) else ())
    if dt is not None and STEP in keys_of(variations):
        raise InputError("the step sizes are given twice: as dt, and as a varied key.")
    if dt is None and not variations:
        if case.time.dt is None:
            raise InputError("the case has no time.dt. Give the step sizes, or a key to vary.")
        dt = [case.time.dt / 2**halvings for halvings in range(1 if has_white_noise(case) else 3)]
    if dt is not None:
        variations |= read_variations({STEP: dt})
    if values_of(variations, STEP):
        case = _with_fixed_steps(case, variations, notes)
    keys = keys_of(variations)
    layout = [key for key in keys if key.startswith("parallel.")]
    if layout and case.parallel.threads is None and "parallel.threads" not in keys:
        case = case.replace({"parallel.threads": 1})
        notes.append("Each rank has one thread, so that speed-ups are due to the ranks alone.")
    variants = [_placed(variant, ranks) for variant in combinations(case, variations, notes)]
    _check_noise(variants, notes)
    return variants, Directions(_following([STEP], variations), _following(layout, variations))


def lists_blocks(variants: Iterable[Variant], directions: Directions) -> bool:
    """Whether the study is about iterations, and so writes a row for each block."""
    cases = (variant.case for variant in variants)
    return bool(directions.layout) or any(x.pint != Pint() or x.parallel.batch > 1 for x in cases)


def has_white_noise(case: Subject) -> bool:
    return WhiteNoise in _sources(case)


def _sources(case: Subject) -> set[type]:
    """Give the kinds of noise in a case, whose equations are read only if it names any."""
    if not isinstance(case, Case) or "noise" not in json.dumps(case.to_dict()).lower():
        return set()
    return set(map(type, System(case).sources.values()))


def _check_noise(variants: list[Variant], notes: list[str]) -> None:
    shapes = {x.case.domain.shape for x in variants if isinstance(x.case, Case)}
    if len(shapes) > 1 and Noise in _sources(variants[0].case):
        notes.append(
            "noise(seed) is another field on each grid, so the errors will not fall as the grid "
            "is refined. smooth_noise(seed, k) is the same function on all."
        )
    steps = {variant.case.time.dt for variant in variants}
    if len(steps) > 1 and any(has_white_noise(variant.case) for variant in variants):
        raise InputError(
            "a study over step sizes has no meaning with white_noise, which is drawn anew for "
            "each step, so that each step size follows another path. Give one step size, or "
            "compare the statistics of a scan over time.dt."
        )


def _with_fixed_steps(case: Subject, variations: Variations, notes: list[str]) -> Subject:
    [own] = (keys for keys in variations if STEP in keys)
    for key in keys_of(variations):
        if key.startswith(("time.tolerance", "time.cfl")) and key not in own:
            raise InputError(f"vary either the step size or {key}, which chooses it.")
    choosers = [f"time.{key}" for key in ("tolerance", "cfl") if getattr(case.time, key)]
    first = next(filter(None, values_of(variations, STEP)), None)
    if not (choosers and first):
        return case
    notes += [
        f"The steps are fixed: the case's {key} is set aside."
        for key in choosers
        if not any(varied.startswith(key) for varied in own)
    ]
    return case.replace({STEP: first, **dict.fromkeys([*choosers, "time.max_dt"])})


def _following(leaders: list[str], variations: Variations) -> frozenset[str]:
    """Give the `leaders`, and the keys that are paired with them and refine or scale alongside."""
    keys = set(leaders)
    for group, rows in variations.items():
        columns = [index for index, key in enumerate(group) if key in leaders]
        is_one_curve = len({repr([row[i] for i in columns]) for row in rows}) == len(rows)
        if columns and is_one_curve and not set(group) & set(_SCHEME_KEYS):
            keys.update(group)
    return frozenset(keys)


def _placed(variant: Variant, ranks: int) -> Variant:
    """Spell the layout out, and keep all fields, in no snapshots but the first and last."""
    case = variant.case
    spare = ranks // ranks_for(case, ranks)
    method, pint = case.method, case.pint
    can_share = pint.has_slices or (method.kind.iterates and not method.sweeps)
    # Spare ranks would blur a comparison.
    is_compared = any(key.startswith(("parallel.", "method.integrator")) for key in variant.values)
    default = spare if can_share and not is_compared else 1
    changes = {"parallel.time": case.parallel.time or default}
    if isinstance(case, Case):
        changes |= {"output.every": None, "output.fields": None}
    return replace(variant, case=case.replace(changes))
