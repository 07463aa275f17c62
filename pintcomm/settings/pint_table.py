"""The [pint] table of a case: how the steps of a block are made together."""

import math
from dataclasses import dataclass
from typing import Any

from pintcomm.errors import InputError, MethodError
from pintcomm.settings.method_table import Method
from pintcomm.settings.methods import INTEGRATORS
from pintcomm.settings.tables import MOST_LEVELS, MOST_SWEEPS, Table
from pintcomm.settings.values import choice, positive, whole, wholes

PFASST, PARAREAL, MGRIT, PARADIAG = "pfasst", "parareal", "mgrit", "paradiag"
OWN_KEYS = {
    PFASST: ("interpolate",),
    PARAREAL: ("ratio", "coarse"),
    MGRIT: ("ratio", "coarse", "relaxation"),
    PARADIAG: ("alpha",),
}
"""The keys that only some methods have. All have those that stop the iteration."""
MOST_SLICE_STEPS = 10**6


def keys_without_meaning(method: str) -> list[str]:
    """List the keys that belong to other methods only."""
    keys = dict.fromkeys(key for own in OWN_KEYS.values() for key in own)
    return [key for key in keys if key not in OWN_KEYS[method]]


@dataclass(frozen=True)
class Pint(Table):
    """The parallel-in-time method, its coarse steps, and when its iteration stops.

    Where a value is None, the run picks the default that suits the method and its precision.
    """

    method: str = PFASST
    ratio: int | tuple[int, ...] | None = None
    coarse: str | None = None
    relaxation: str | None = None
    alpha: float | None = None
    tolerance: float | None = None
    max_iterations: int | None = None
    iterations: int | None = None
    interpolate: str | None = None

    def __post_init__(self) -> None:
        self._read("method", choice, choices=OWN_KEYS)
        self._refuse_without_meaning()
        self._read("ratio", self._ratio)
        self._read("coarse", choice, choices=INTEGRATORS)
        self._read("relaxation", choice, choices=("FCF", "F"))
        self._read("interpolate", choice, choices=("values", "rates"))
        self._read("alpha", _below_one)
        self._read("tolerance", _below_one)
        self._read("max_iterations", whole, most=MOST_SWEEPS)
        self._read("iterations", whole, least=0, most=MOST_SWEEPS)
        if self.method == MGRIT and not self.relaxation:
            self._put("relaxation", "FCF")
        for key in ("tolerance", "max_iterations"):
            if self.iterations is not None and getattr(self, key) is not None:
                raise InputError(
                    f"pint.iterations and pint.{key} exclude each other: give a fixed number of "
                    "iterations, or a tolerance to iterate down to."
                )

    @property
    def has_slices(self) -> bool:
        """Whether coarse steps span several fine ones, as in Parareal and MGRIT."""
        return "ratio" in OWN_KEYS[self.method]

    @property
    def ratios(self) -> tuple[int, ...]:
        """For each coarser level, how many steps of the level above make one of its own."""
        if not self.has_slices:
            return ()
        return self.ratio if isinstance(self.ratio, tuple) else (self.ratio or 1,)

    @property
    def slice_steps(self) -> int:
        """The fine steps in a step of the coarsest level. It is 1 without coarse steps."""
        return math.prod(self.ratios)

    def check_method(self, method: Method) -> None:
        """Refuse levels in space that nothing would use."""
        if method.coarsen and not (method.kind.iterates or self.has_slices):
            raise MethodError(
                f"method.coarsen has no meaning for method.integrator = {method.integrator!r}, "
                "which makes no sweeps. Leave it out, use the sdc integrator, or set pint.method "
                'to "parareal" or "mgrit".'
            )

    def _refuse_without_meaning(self) -> None:
        for key in keys_without_meaning(self.method):
            if getattr(self, key) is not None:
                users = " or ".join(f'"{name}"' for name, own in OWN_KEYS.items() if key in own)
                raise InputError(
                    f"pint.{key} has no meaning for pint.method = {self.method!r}. Leave it out, "
                    f"or set pint.method to {users}."
                )

    def _ratio(self, value: Any, key: str) -> int | tuple[int, ...]:
        ratios = wholes(value, key, most=MOST_SLICE_STEPS)
        if self.method == PARAREAL and len(ratios) != 1:
            raise InputError(
                f"{key} must be one number for Parareal, not {list(ratios)}. For more levels, set "
                'pint.method to "mgrit".'
            )
        if not 0 < len(ratios) < MOST_LEVELS:
            raise InputError(
                f"{key} must list a number for each coarser level, 1 to {MOST_LEVELS - 1} of them."
            )
        if math.prod(ratios) > MOST_SLICE_STEPS:
            raise InputError(f"{key} puts over {MOST_SLICE_STEPS:,} fine steps in a coarse one.")
        return ratios[0] if self.method == PARAREAL else ratios


def _below_one(value: Any, key: str) -> float:
    result = positive(value, key)
    if result >= 1:
        raise InputError(f"{key} must be less than 1, not {result:g}.")
    return result
