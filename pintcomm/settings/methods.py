"""The table of methods: what each can do and needs. `simulation/methods.py` builds them."""

from dataclasses import dataclass
from typing import Literal

SDC = "sdc"
SDC_KEYS = (
    *("sweeper", "nodes", "quadrature", "implicit", "explicit", "sweeps", "residual"),
    *("max_sweeps", "coarse_nodes", "predictor", "node_type", "record_residuals"),
)
"""The keys of [method] that have a meaning only for a method that iterates."""


@dataclass(frozen=True)
class MethodKind:
    """What the rest of the program may ask about a method, in place of its name."""

    name: str
    order: int | None = None
    """Its order in dt, unless that depends on its nodes and sweeps."""
    iterates: bool = False
    """Whether it sweeps over nodes. Only then can ranks work across nodes or across time."""
    adapts: bool = False
    """Whether it estimates its error, as `time.tolerance` needs."""
    serves_cases: bool = True
    serves_problems: bool = True
    is_exponential: bool = False
    """Whether it integrates the linear part exactly, which must then be diagonal."""
    has_solves: bool = True
    joins_parts_as: Literal["explicit", "implicit"] | None = None
    """How it treats the sum of a problem's two parts, if it does not treat each in its own way."""


def _exponential(name: str, order: int | None = None, is_sdc: bool = False) -> MethodKind:
    return MethodKind(
        name, order, is_sdc, is_sdc, serves_problems=False, is_exponential=True, has_solves=False
    )


_KINDS = (
    MethodKind("imex", iterates=True, adapts=True),
    _exponential("exponential", is_sdc=True),
    MethodKind(
        "explicit",
        iterates=True,
        adapts=True,
        serves_cases=False,
        has_solves=False,
        joins_parts_as="explicit",
    ),
    MethodKind(
        "implicit", iterates=True, adapts=True, serves_cases=False, joins_parts_as="implicit"
    ),
    MethodKind("euler", order=1),
    MethodKind("rk222", order=2),
    MethodKind("rk443", order=3),
    MethodKind("ark324", order=3, adapts=True),
    MethodKind("ark548", order=5, adapts=True),
    _exponential("etdrk2", order=2),
    _exponential("etdrk4", order=4),
)
SWEEPERS = {kind.name: kind for kind in _KINDS if kind.iterates}
"""The kinds of SDC, by `method.sweeper`."""
ONE_STEP = {kind.name: kind for kind in _KINDS if not kind.iterates}
"""The other methods, by `method.integrator`."""
INTEGRATORS = (SDC, *ONE_STEP)
PROBLEM_ONLY_SWEEPERS = [name for name, kind in SWEEPERS.items() if not kind.serves_cases]


def integrators_that(ability: str) -> str:
    """List, for a message, the integrators that have an ability such as "adapts"."""
    able = [SDC, *(name for name, kind in ONE_STEP.items() if getattr(kind, ability))]
    return ", ".join(able[:-1]) + f" or {able[-1]}"
