"""A user's `Problem` with its settings, whose keys a study changes as it does a case's."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pintcomm.device import Device, to_device
from pintcomm.errors import InputError
from pintcomm.output.result import Result
from pintcomm.problems.problem import Problem
from pintcomm.settings import Method, Parallel, Pint, Time
from pintcomm.settings.entries import as_written
from pintcomm.settings.layout import FIXED_TABLES, by_key, require_tables
from pintcomm.settings.overrides import key_path, override
from pintcomm.simulation.solve import solve
from sweepers.kernels.backend import Array

_TABLES = ("time", "method", "parallel", "pint")


@dataclass(frozen=True, eq=False)
class ProblemCase:
    """The arguments of `solve`. `exact` is the solution at `time.end`, or a function of t."""

    problem: Problem
    u0: Array
    time: Time
    method: Method = field(default_factory=Method)
    parallel: Parallel = field(default_factory=Parallel)
    pint: Pint = field(default_factory=Pint)
    exact: Callable[[float], Array] | Array | None = None
    has_levels: bool = True
    """False once `method.coarsen` has been emptied, which sets the problem's `coarse` aside."""

    def __post_init__(self) -> None:
        require_tables(time=self.time, method=self.method, parallel=self.parallel, pint=self.pint)
        self.method.check_steps(self.time)

    @property
    def name(self) -> str:
        return type(self.problem).__name__

    def to_dict(self) -> dict[str, Any]:
        return as_written({table: by_key(getattr(self, table), table) for table in _TABLES})

    def replace(self, changes: Mapping[str, Any]) -> "ProblemCase":
        """Give a copy with other values for keys such as "time.dt", as `Case.replace` does."""
        for key in changes:
            if key_path(key)[0] not in _TABLES:
                raise InputError(
                    f"{key} has no meaning for a Problem, of which a study varies the keys of "
                    "time, method, parallel and pint. Make a study for each problem."
                )
        tables = {"domain": {}, **self.to_dict()}
        override(tables, changes, axes=0)
        tables["time"].setdefault("end", None)  # which the table then says is missing
        built: dict[str, Any] = {table: FIXED_TABLES[table](**tables[table]) for table in _TABLES}
        if {"method", "method.coarsen"} & changes.keys():
            built["has_levels"] = bool(built["method"].coarsen)
        if built["time"].end != self.time.end and not (self.exact is None or callable(self.exact)):
            raise InputError("exact is an array for one time.end. Give a function of t instead.")
        return dataclasses.replace(self, **built)

    def solve(self, device: Device, comm: Any) -> Result:
        problem = self.problem
        if not (self.has_levels and (self.method.kind.iterates or self.pint.has_slices)):
            problem = copy.copy(problem)
            vars(problem).update(coarse=None, restrict=None, interpolate=None)
        u0 = self.u0 if hasattr(self.u0, "dtype") else np.asarray(self.u0)
        given = (problem, to_device(u0, device), self.time, self.method)
        return solve(*given, parallel=self.parallel, pint=self.pint, comm=comm)

    def exact_end(self) -> np.ndarray:
        """Give the exact solution at `time.end`, on the host."""
        given: Any = self.exact(self.time.end) if callable(self.exact) else self.exact
        values = np.atleast_1d(to_device(given) if hasattr(given, "dtype") else given)
        shape = np.shape(self.u0) or (1,)
        if values.dtype.kind not in "biufc" or values.shape != shape:
            raise InputError(
                f"exact must give numbers in the shape of u0, {shape}, not values of type "
                f"{values.dtype} in the shape {values.shape}."
            )
        if not np.isfinite(values).all():
            raise InputError(f"exact is not finite at time.end = {self.time.end:g}.")
        return values
