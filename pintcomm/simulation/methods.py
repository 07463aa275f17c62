"""From the keys of [method] to an integrator. The table of methods is `settings/methods.py`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

import numpy as np

from pintcomm.controller.blocks import BlockIntegrator
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.controller.roles import Integrator
from pintcomm.errors import InputError
from pintcomm.settings import Method, Pint, Time
from pintcomm.settings.pint_table import PARADIAG
from pintcomm.simulation.models import Demands, Discretisation
from pintcomm.simulation.recipes.mgrit import MgritRecipe, coarse_method
from pintcomm.simulation.recipes.one_step import OneStepRecipe
from pintcomm.simulation.recipes.paradiag import ParaDiagRecipe
from pintcomm.simulation.recipes.pfasst import PfasstRecipe, refuse_without_sweeps
from pintcomm.simulation.recipes.sdc import SdcRecipe
from sweepers.collocation import make_rule

_DEFAULT_RESIDUAL = {"double": 1e-10, "single": 1e-5}


class Recipe(Demands, Protocol):
    """A method that has been found to suit its run, and can be built for any model."""

    def build(
        self, discrete: Discretisation, ranks: Ranks, stack: ExitStack
    ) -> Integrator | BlockIntegrator:
        """Make the integrator. Closing `stack` frees its arrays."""


def make_recipe(method: Method, time: Time, layout: Layout, pint: Pint | None = None) -> Recipe:
    """Fill in the method's defaults, and refuse by name what has no meaning for this run."""
    epsilon = float(np.finfo(precision_of(method)).eps)
    if time.tolerance and time.tolerance < 8 * epsilon:
        raise InputError(
            f"time.tolerance = {time.tolerance:g} is below the round-off of "
            f"{method.precision} precision. It must be at least {8 * epsilon:.1g}."
        )
    pint = pint or Pint()
    pint.check_method(method)
    if pint.method == PARADIAG:
        return ParaDiagRecipe(with_defaults(method, layout, time), time, layout, pint, epsilon)
    if pint.has_slices:
        fine, coarse = (
            with_defaults(each, layout, time) for each in (method, coarse_method(method, pint))
        )
        return MgritRecipe(fine, coarse, time, layout, epsilon, pint)
    if not method.kind.iterates:
        refuse_without_sweeps(method, layout, pint)
    elif layout.width > 1 or pint != Pint():
        return PfasstRecipe(with_defaults(method, layout, time), time, layout, epsilon, pint)
    kind = SdcRecipe if method.kind.iterates else OneStepRecipe
    return kind(with_defaults(method, layout, time), time, layout, epsilon)


def precision_of(method: Method) -> np.dtype:
    return np.dtype(np.float32 if method.precision == "single" else np.float64)


def expected_order(method: Method) -> int:
    """Give the order in dt. SDC has its quadrature's, or one for each sweep if that is less."""
    if method.kind.order:
        return method.kind.order
    rule = make_rule(method.nodes, method.quadrature, method.node_type)
    if method.sweeps is None:
        return rule.order
    # Integrating to the end, where that is not a node, gains one more.
    return min(rule.order, method.sweeps + (not rule.ends_on_node))


def with_defaults(method: Method, layout: Layout, time: Time | None = None) -> Method:
    """Fill in what is left to the run. A residual that is to follow a tolerance stays unset."""
    if not method.kind.iterates:
        return method
    residual = None if time and time.tolerance else _DEFAULT_RESIDUAL[method.precision]
    implicit = "MIN-SR-S" if layout.nodes > 1 else "LU"
    return replace(
        method,
        implicit=method.implicit or (implicit if method.kind.has_solves else None),
        residual=None if method.sweeps else method.residual or residual,
        predictor=method.predictor or ("coarse" if method.coarsen else "spread"),
    )
