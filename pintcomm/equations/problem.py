"""A system of equations on one grid, as sweepers and one-step schemes need it."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from pintcomm.equations.drivers import find_drivers
from pintcomm.equations.programs.evaluation import is_finite_everywhere, precision_hint
from pintcomm.equations.programs.program import Program, bands
from pintcomm.equations.programs.projection import Projector
from pintcomm.equations.symbolic.multipliers import Multiplier, kept_modes, on_modes
from pintcomm.equations.system import System
from pintcomm.errors import InputError
from pintcomm.space.space import Space
from sweepers.kernels.arrays import Array, Stack, in_memory
from sweepers.kernels.functions import absolute, largest
from sweepers.kernels.ops import Map, Op, Transform
from sweepers.kernels.tracing import Operand, Total
from sweepers.modes.symbol import ImplicitBySymbol, Symbol

_BATCH_BYTES = {False: 1 << 17, True: 1 << 22}
"""On a CPU and a GPU: nodes of a smaller state are evaluated together, which saves calls.
Larger ones go one by one, which keeps each in the cache and the scratch memory small."""
_FUSED_BATCH_BYTES = 1 << 25
"""The same limit where a GPU's transforms hold the sweep, whose nodes then share a kernel."""
_SAMPLES = 500


def sampled_eigenvalues(entries: Mapping[tuple[int, int], np.ndarray], fields: int) -> np.ndarray:
    """The eigenvalues of a matrix with these entries, at modes spread over the log of its size."""
    length = max(map(len, entries.values()))
    entries = {place: np.resize(entry, length) for place, entry in entries.items()}
    by_size = np.argsort(sum(abs(entry) for entry in entries.values()))
    chosen = by_size[np.unique(np.geomspace(1, len(by_size), _SAMPLES).round().astype(int)) - 1]
    matrices = np.zeros((len(chosen), fields, fields), complex)
    for (row, column), entry in entries.items():
        matrices[:, row, column] = entry[chosen]
    return np.linalg.eigvals(matrices).ravel()


class FieldGauge:
    """Takes a state to the points, and finds each field's largest real or imaginary part."""

    def __init__(self, space: Space, state: Stack) -> None:
        fields = state.shape[1]
        physical, work = (
            space.scratch_stack(0, 1, fields, spectral=is_so) for is_so in (False, True)
        )

        def formula(band: range, values: Operand) -> list[Total]:
            rows = (values[0, field] for field in band)
            return [Total("max", largest(absolute(z.real), absolute(z.imag))) for z in rows]

        parts = (functools.partial(formula, band) for band in bands(fields, space.backend))
        self._maps = [Map(part, physical, members=space.members) for part in parts]
        inverse = Transform(space, state, physical, [space.grid.parity] * fields, work)
        self.ops: list[Op] = [inverse, *self._maps]

    def totals(self) -> np.ndarray:
        return np.concatenate([part.totals() for part in self._maps], axis=-1)


class DiscreteEquations(ABC):
    """A system on one grid, with all but its implicit part. Making one is collective."""

    reads_times_on_host = False

    def __init__(self, system: System, space: Space) -> None:
        self.system, self.space, self.backend = system, space, space.backend
        self.shape, self.dtype = (len(system.fields), space.all_modes), space.spectral_dtype
        self.members, self.slices = space.members, space.slices
        self.is_autonomous = system.is_autonomous
        self.step_marks = system.calendar.marks if system.white_noises else None
        self._program = Program(system, space)
        self.has_explicit = not self._program.is_zero

    @functools.cached_property
    def drivers(self) -> np.ndarray:
        return find_drivers(self.system)

    def explicit(self, values: Stack, rates: Stack, times: Array) -> list[Op]:
        # From the whole grid's size, since ranks across space must all take the same path.
        size = self.shape[0] * math.prod(self.space.grid.shape) * self.space.physical_dtype.itemsize
        is_fused = self.space.path.name == "fused"
        most = _FUSED_BATCH_BYTES if is_fused else _BATCH_BYTES[self.backend.on_gpu]
        if values.shape[0] == 1 or size * self.members <= most:
            return self._program.bind(values, rates, times)
        states, terms = in_memory(values), in_memory(rates)
        parts = [slice(node, node + 1) for node in range(values.shape[0])]
        return [op for n in parts for op in self._program.bind(states[n], terms[n], times[n])]

    def gauge(self, state: Stack) -> FieldGauge:
        return FieldGauge(self.space, state)

    def fill(self, coefficients: Array, field: Array) -> None:
        """Give a field's row of a state its coefficients, less those that dealiasing drops."""
        space, fraction = self.space, self.system.kept_fraction
        space.to_spectral(field, out=coefficients)
        if (kept := kept_modes(space, space.grid.parity, fraction)).ndim:
            by_member = space.by_member(coefficients)
            by_member *= space.as_array(kept, spectral=True)[0, 0]

    @abstractmethod
    def constrain(self, state: Array) -> None:
        """Make a start value of shape (fields, modes) meet the constraints, in place."""

    @abstractmethod
    def sample_eigenvalues(self) -> np.ndarray:
        """Eigenvalues of the implicit part on this rank, from the least stiff to the most."""

    def _make_real(self, state: Array) -> None:
        """Remove the imaginary parts that round-off gives real fields.

        A real field's coefficients come in conjugate pairs. Where both of a pair are stored, round-
        off parts them; no nonlinear term sees that, so an unstable L grows it for ever.
        """
        space = self.space
        for row, field in enumerate(self.system.fields):
            if space.grid.has_complex_modes and field not in self.system.complex_symbols:
                self.fill(state[row], space.to_physical(state[row]).real.copy())


class DiscreteSystem(DiscreteEquations, ImplicitBySymbol):
    """Meets `sweepers.problems.Problem`, with a symbol."""

    has_mass = False
    restricts_equations = True
    scales = None

    def __init__(self, system: System, space: Space) -> None:
        super().__init__(system, space)
        self.is_differential = (True,) * len(system.fields)
        self.has_implicit = bool(system.couplings)

        multipliers = {place: self._multiplier(*place) for place in system.couplings}
        stacks, grows = {}, False
        for multiplier in dict.fromkeys(multipliers.values()):
            entry = self._entry(multiplier)
            grows |= bool((entry.real > 0).any())
            stacks[multiplier] = space.as_array(entry, spectral=True)
        entries = {place: stacks[multiplier] for place, multiplier in multipliers.items()}
        self.symbol = Symbol(self.backend, self.shape[0], entries, space.mode_weight, self.shape[1])
        grows = bool(space.gather(np.array([grows])).any())
        self._may_amplify = grows or not self.symbol.is_diagonal or self._program.has_linear_terms

    def _multiplier(self, row: int, column: int) -> Multiplier:
        fields = self.system.fields
        terms = (x for x in self.system.implicit[fields[row]] if x.operand == fields[column])
        return tuple((term.coefficient, term.operator) for term in terms)

    def _entry(self, multiplier: Multiplier) -> np.ndarray:
        with np.errstate(all="ignore"):
            entry = on_modes(multiplier, self.space, self.space.grid.parity)
        if not is_finite_everywhere(entry, self.space):
            raise InputError(
                "equations: the implicit part overflows at this grid's highest modes."
                + precision_hint(entry, self.space)
            )
        return entry

    def sample_eigenvalues(self) -> np.ndarray:
        return sampled_eigenvalues(self.symbol.on_host(), self.shape[0])

    @functools.cached_property
    def _project(self) -> Projector:
        return Projector(self.system, self.space)

    def constrain(self, state: Array) -> None:
        if self.system.projection:
            self._project(state)

    @property
    def amplifies_round_off(self) -> bool:
        """Whether what `tidy` removes can grow from step to step."""
        system, space = self.system, self.space
        has_real = any(field not in system.complex_symbols for field in system.fields)
        stores_pairs = has_real and (space.is_complex or len(space.axes) > 1)
        return bool(self._may_amplify and (stores_pairs or system.projection))

    def tidy(self, state: Array) -> None:
        if self._may_amplify and (self.space.is_complex or len(self.space.axes) > 1):
            self._make_real(state[0])
        self.constrain(state[0])  # Nothing else damps the round-off that breaks a constraint.
