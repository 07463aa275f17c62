"""The numbers that describe a method on u' = λ_I u + λ_E u, and their names."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pintcomm.controller.ranks import Layout
from pintcomm.errors import InputError
from pintcomm.settings import Method, Parallel, Pint
from pintcomm.settings.pint_table import MGRIT, PARADIAG, PARAREAL
from pintcomm.settings.values import choice
from pintcomm.simulation.methods import with_defaults
from pintcomm.simulation.recipes.paradiag import check_paradiag
from pintcomm.tools.stability.blocks import multigrid_factor
from pintcomm.tools.stability.scalar import growth, sweep_factor
from sweepers.collocation import make_rule

REGION, SDC = "region", "sdc"
_MOST_POINTS_IN_A_SLICE = 64
"""The work of a bound on several levels grows with the square of this."""
_NEEDS = {
    SDC: "sweeps, which only the sdc integrator makes, and not under ParaDiag",
    PARAREAL: "--set pint.method=parareal, and a pint.ratio",
    MGRIT: "--set pint.method=mgrit, and a pint.ratio",
}


class Quantity(NamedTuple):
    """A number for each λ_I dt and λ_E dt, which is under 1 where the method works."""

    kind: str
    name: str
    subject: str
    """The method that it belongs to, with its settings."""
    at: Callable[[np.ndarray, np.ndarray], np.ndarray]
    steps: int = 1
    """The steps that its longest one spans, by which a picture's default ranges are divided."""


def quantities_of(method: Method, pint: Pint, parallel: Parallel, kind: str) -> list[Quantity]:
    """Give the quantity of this kind or, for "all", each that the settings have."""
    kind = choice(kind, "--kind", (REGION, *_NEEDS, "all"))
    pint.check_method(method)
    layout = Layout(parallel.time or 1, parallel.nodes, 1, parallel.batch)
    if pint.has_slices or pint.method == PARADIAG:  # Their steps make no V-cycles of their own.
        method = replace(method, coarsen=(), coarse_nodes=None, predictor=None)
    method = with_defaults(method, layout)
    subject = _subject(method)
    if pint.method == PARADIAG:
        check_paradiag(method, layout, pint, float(np.finfo(float).eps))
        subject = f"collocation on {_rule_title(method)}"
    found = [Quantity(REGION, "growth in a step, |R|", subject, _of(method, growth))]
    if method.kind.iterates and pint.method != PARADIAG:
        name = "convergence factor of " + ("a V-cycle" if method.coarsen else "a sweep")
        found.append(Quantity(SDC, name, subject, _of(method, sweep_factor)))
    if pint.has_slices:
        found.append(_multigrid(method, pint, layout.width))
    if not (wanted := [quantity for quantity in found if kind in (quantity.kind, "all")]):
        raise InputError(f"--kind {kind} needs {_NEEDS[kind]}.")
    return wanted


def _of(method: Method, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda implicit, explicit: _sizes(function(method, implicit, explicit))


def _sizes(values: np.ndarray) -> np.ndarray:
    """The moduli. What is not a number comes of a pole or of an overflow."""
    return np.where(np.isnan(values), np.inf, abs(values))


def _multigrid(fine: Method, pint: Pint, width: int) -> Quantity:
    ratios, coarse = pint.ratios, fine
    if math.prod(ratios[1:]) > _MOST_POINTS_IN_A_SLICE:
        raise InputError(
            f"pint.ratio = {list(ratios)} has too many coarse points in a slice to bound. The "
            f"ratios after the first may multiply to {_MOST_POINTS_IN_A_SLICE} at most."
        )
    if pint.coarse not in (None, fine.integrator):
        coarse = with_defaults(Method(integrator=str(pint.coarse)), Layout(1, 1, 1))
    factor = functools.partial(
        multigrid_factor,
        ratios=ratios,
        is_fcf=pint.relaxation == "FCF",
        slices=width if width > 1 else math.inf,
    )

    def at(implicit: np.ndarray, explicit: np.ndarray) -> np.ndarray:
        coarser = (growth(coarse, n * implicit, n * explicit) for n in np.cumprod(ratios))
        with np.errstate(all="ignore"):
            return _sizes(factor([growth(fine, implicit, explicit), *coarser]))

    is_parareal = pint.method == PARAREAL
    name = "convergence factor of " + ("Parareal" if is_parareal else "MGRIT")
    parts = [
        f"ratio {ratios[0] if is_parareal else list(ratios)}",
        *([] if is_parareal else [f"{pint.relaxation} relaxation"]),
        f"fine {fine.integrator}, coarse {coarse.integrator}",
        f"{width} slices" if width > 1 else "any number of slices",
    ]
    return Quantity(pint.method, name, ", ".join(parts), at, pint.slice_steps)


def _rule_title(method: Method) -> str:
    return make_rule(method.nodes, method.quadrature, method.node_type).title


def _subject(method: Method) -> str:
    if not method.kind.iterates:
        return method.integrator
    coarser = method.coarse_nodes or (method.nodes,) * len(method.coarsen)
    names = [x if isinstance(x, str) else "own matrix" for x in (method.implicit, method.explicit)]
    return ", ".join(
        [
            f"{method.sweeper} SDC on {_rule_title(method)}",
            *([f"coarse nodes {list(coarser)}"] if coarser else []),
            " and ".join(names[not method.kind.has_solves :]),
            f"{method.sweeps} sweep{'s' * (method.sweeps > 1)}" if method.sweeps else "converged",
        ]
    )
