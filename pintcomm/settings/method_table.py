"""The [method] table of a case."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pintcomm.errors import InputError, MethodError
from pintcomm.settings.methods import (
    INTEGRATORS,
    ONE_STEP,
    SDC,
    SDC_KEYS,
    SWEEPERS,
    MethodKind,
    integrators_that,
)
from pintcomm.settings.preconditioners import Preconditioner, matrices_in, read_preconditioner
from pintcomm.settings.tables import MOST_LEVELS, MOST_NODES, MOST_SWEEPS, Table, Time
from pintcomm.settings.values import choice, find_key, flag, positive, shown, whole, wholes

QUADRATURES = ("radau-right", "lobatto", "gauss")
NODE_TYPES = ("legendre", "equidistant")
_EQUIDISTANT = ("equidistant", "equid")
"""The second is the name in qmat and pySDC."""
_Method = TypeVar("_Method", bound="Method")


def _refusing_named_defaults(table: type[_Method]) -> type[_Method]:
    """Let `Method` see which keys were named, since one at its default may have no meaning too."""
    initialise = table.__init__

    @functools.wraps(initialise)
    def __init__(self: _Method, *values: Any, **named: Any) -> None:
        initialise(self, *values, **named)
        if not named.keys() >= set(SDC_KEYS):  # a copy names them all, and nobody has typed that
            self.refuse_without_meaning(key for key in SDC_KEYS if named.get(key) is not None)

    table.__init__ = __init__  # type: ignore[assignment, method-assign]
    return table


@_refusing_named_defaults
@dataclass(frozen=True)
class Method(Table):
    """The integrator and, for SDC, its collocation rule, its sweeps and its coarser levels.

    Where a value is None, the run picks the default that suits its layout and precision.
    """

    sweeper: str = "imex"
    nodes: int = 3
    quadrature: str = "radau-right"
    implicit: Preconditioner | None = None
    explicit: Preconditioner = "PIC"
    sweeps: int | None = None
    residual: float | None = None
    max_sweeps: int = 50
    coarsen: tuple[int, ...] = ()
    coarse_nodes: tuple[int, ...] | None = None
    predictor: str | None = None
    precision: str = "double"
    integrator: str = SDC
    node_type: str = "legendre"
    record_residuals: bool = False

    def __post_init__(self) -> None:
        self._read("integrator", choice, choices=INTEGRATORS)
        self._read("sweeper", _sweeper)
        self._read("nodes", whole, most=MOST_NODES)
        self._read("implicit", read_preconditioner, nodes=self.nodes, is_explicit=False)
        self._read("explicit", read_preconditioner, nodes=self.nodes, is_explicit=True)
        self._read("sweeps", whole, most=MOST_SWEEPS)
        self._read("residual", positive)
        self._read("max_sweeps", whole, most=MOST_SWEEPS)
        self._read("coarsen", wholes)
        self._read("coarse_nodes", wholes, most=MOST_NODES)
        has_one_node = 1 in (self.nodes, *(self.coarse_nodes or ()))
        self._read("quadrature", _quadrature, unfit=["lobatto"] * has_one_node)
        self._read("node_type", _node_type)
        self._read("record_residuals", flag)
        self._read("predictor", choice, choices=("coarse", "spread"))
        self._read("precision", choice, choices=("double", "single"))
        self.refuse_without_meaning(k for k in SDC_KEYS if getattr(self, k) != getattr(Method, k))
        if self.sweeps is not None and self.residual is not None:
            raise InputError(
                "method.sweeps and method.residual exclude each other: "
                "give a fixed number of sweeps, or a residual to sweep down to."
            )
        self._check_levels()

    @property
    def kind(self) -> MethodKind:
        """The method's row in the table of methods."""
        return ONE_STEP.get(self.integrator) or SWEEPERS[self.sweeper]

    @property
    def title(self) -> str:
        """What a message calls the method, such as "the etdrk4 integrator"."""
        return f"the {self.kind.name} {'sweeper' if self.kind.iterates else 'integrator'}"

    def refuse_without_meaning(self, keys: Iterable[str]) -> None:
        """Refuse these keys of SDC, if another integrator is chosen."""
        if not self.kind.iterates and (named := [f"method.{key}" for key in keys]):
            has, it = ("have", "them") if named[1:] else ("has", "it")
            raise InputError(
                f"{' and '.join(named)} {has} no meaning for method.integrator = "
                f"{self.integrator!r}, which makes no sweeps. Leave {it} out, or use the sdc "
                "integrator."
            )

    def check_steps(self, time: Time) -> None:
        """Refuse adaptive steps, if the method cannot make them."""
        if time.tolerance and not self.kind.adapts:
            raise MethodError(
                f"time.tolerance has no meaning for method.integrator = {self.integrator!r}, which "
                f"has no error estimate. Give only time.dt, or use {integrators_that('adapts')}."
            )

    def _check_levels(self) -> None:
        self._put("coarse_nodes", self.coarse_nodes or None)
        nodes = [self.nodes, *(self.coarse_nodes or ())]
        if not self.coarsen:
            self._put("coarsen", (1,) * (len(nodes) - 1))
        if len(self.coarsen) >= MOST_LEVELS:
            raise InputError(f"method.coarsen: there are at most {MOST_LEVELS} levels.")
        if self.coarse_nodes and len(self.coarse_nodes) != len(self.coarsen):
            raise InputError(
                f"method.coarse_nodes needs one entry for each of the {len(self.coarsen)} in "
                f"method.coarsen, but has {len(self.coarse_nodes)}."
            )
        if nodes != sorted(nodes, reverse=True):
            raise InputError(
                "method.coarse_nodes: a level cannot have more nodes than the finer one above it, "
                f"but they have {nodes}."
            )
        if self.quadrature == "lobatto" and min(nodes) < 2:
            key = "nodes" if self.nodes < 2 else "coarse_nodes"
            raise InputError(f"method.{key} must be at least 2 with Lobatto quadrature.")
        for key in ("implicit", "explicit"):
            if matrices_in(getattr(self, key)) and min(nodes) < self.nodes:
                raise InputError(
                    f"the matrix of method.{key} is for {self.nodes} nodes, but a level in "
                    f"method.coarse_nodes has {min(nodes)}. Keep all nodes on each level, or "
                    "name a preconditioner."
                )


def _quadrature(value: Any, key: str, unfit: list[str]) -> str:
    if find_key(value, _EQUIDISTANT):
        raise InputError(
            f'{key} says which ends of a step are nodes. Set method.node_type = "equidistant".'
        )
    return choice(value, key, QUADRATURES, unfit)


def _node_type(value: Any, key: str) -> str:
    return "equidistant" if find_key(value, _EQUIDISTANT) else choice(value, key, NODE_TYPES)


def _sweeper(value: Any, key: str) -> str:
    """A method does not know yet whether it will serve a case or a problem."""
    try:
        return choice(value, key, SWEEPERS)
    except InputError:
        raise InputError(
            f"{key} cannot be {shown(value)}. A Case takes imex or exponential, and a Problem "
            "takes imex, explicit or implicit."
        ) from None
