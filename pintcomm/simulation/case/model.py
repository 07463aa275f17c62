"""A case as a model: typed equations on a spectral grid."""

import functools

from pintcomm.comm.agreement import together
from pintcomm.comm.protocol import Comm
from pintcomm.controller.ranks import Layout, Ranks
from pintcomm.device import Device, cpu_device
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.settings import Case, Method
from pintcomm.settings.ensemble import share_of
from pintcomm.settings.methods import integrators_that
from pintcomm.simulation.case.discrete import DiscreteCase, SymbolCase
from pintcomm.simulation.case.memory import memory_need
from pintcomm.simulation.case.shared import SharedCase
from pintcomm.simulation.machine import check_memory
from pintcomm.simulation.models import Demands
from pintcomm.simulation.recipes.mgrit import refuse_exponential_coarse
from sweepers.kernels.backend import Backend


class CaseModel:
    """Meets `Model`. Making one reads the equations, and is collective."""

    def __init__(self, case: Case, world: Comm, layout: Layout | None = None) -> None:
        self.case: Case | None = case
        self.time, self.method = case.time, case.method
        self.parallel, self.output, self.pint = case.parallel, case.output, case.pint
        self._case, self._world = case, world
        shares = layout.members if layout else 1
        share = share_of(case.members or 1, shares, world.Get_rank() * shares // world.Get_size())
        self._system = System(case, functools.partial(together, world), share)
        self._kind: type[DiscreteCase] = SharedCase if case.parallel.nodes > 1 else SymbolCase
        if self._system.grid.has_chebyshev:
            # Its linear algebra takes a while to import.
            from pintcomm.simulation.case.chebyshev.case import ChebyshevCase, check_method

            self._kind = ChebyshevCase
            check_method(self._system, case.method)
        elif case.method.kind.is_exponential:
            self._refuse_couplings()
        if self._system.grid.has_chebyshev or any(i != j for i, j in self._system.couplings):
            refuse_exponential_coarse(case.pint)

    def _refuse_couplings(self) -> None:
        fields = self._system.fields
        other = "the imex sweeper" if self.method.kind.iterates else integrators_that("has_solves")
        for row, column in self._system.couplings:
            if row != column:
                raise InputError(
                    f"{self.method.title} needs a diagonal linear part, but equations."
                    f"{fields[row]}.implicit couples in {fields[column]}. Use {other}."
                )

    def check_memory(self, device: Device, layout: Layout, method: Method) -> None:
        need = memory_need(self._case, self._system, method, layout, device != cpu_device)
        what = f"domain.shape = {list(self._system.grid.shape)}"
        what += f" with {self._case.members} members" * bool(self._case.members)
        check_memory(self._world, device, need.on_device, need.on_host, what)

    def discretise(self, ranks: Ranks, backend: Backend, demands: Demands) -> DiscreteCase:
        # From here on each share of an ensemble goes its own way, and may fail at another point.
        self._system.agree = functools.partial(together, ranks.world)
        return self._kind(self._case, self._system, ranks, backend, demands)
