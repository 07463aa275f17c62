"""Making a state from the case's start values, and reading fields and diagnostics off a state."""

from collections.abc import Sequence

import numpy as np

from pintcomm.equations.measuring.forms import outer_reductions
from pintcomm.equations.measuring.moment import Instruments, Moment
from pintcomm.equations.problem import DiscreteEquations
from pintcomm.equations.programs.evaluation import Evaluator, is_finite_everywhere, precision_hint
from pintcomm.equations.symbolic.expressions import Expr, Reduction
from pintcomm.equations.symbolic.naming import by_entry
from pintcomm.errors import InputError
from pintcomm.language.suggest import nearest
from pintcomm.records import Fields, Numbers, Snapshot
from pintcomm.settings.ensemble import label_of
from sweepers.kernels.backend import Array


class CaseObserver:
    """Turns a case's states into what users see. All methods are collective.

    A state holds coefficients, shaped (fields, modes). Fields pass to it and from it one at a
    time, through one grid of scratch on the device. Snapshots hold the `kept` ones, or all.
    All that it gives of an ensemble has this rank's members as its first axis, even if that is one.
    """

    def __init__(
        self, problem: DiscreteEquations, kept: Sequence[str] | None = None, is_for_run: bool = True
    ) -> None:
        """A GPU compiles all that a run will observe at once, and other work as it is needed."""
        self._problem, self._system, self._space = problem, problem.system, problem.space
        self._backend, system = problem.backend, problem.system
        self._members = (system.members,) if system.ensemble else ()
        self._instruments = Instruments(system, problem.space)
        self._fields = [*system.fields, *system.constrained]
        self._kept = self._fields if kept is None else _chosen(self._fields, kept)
        self._scalars: dict[str, Expr] = {}
        self._spectra: dict[str, Expr] = {}
        self._profiles: dict[str, Expr] = {}
        self._on_walls: dict[str, Expr] = {}
        self._maps: dict[str, Expr] = {}
        for name, expr in system.diagnostics.items():
            self._kind_of(name, expr)[name] = expr
        self.has_scalars, self.has_maps = bool(self._scalars), bool(self._maps)
        self._rates = [] if system.cfl_rate is None else [Reduction.of("max", system.cfl_rate)]
        if is_for_run and self._backend.on_gpu and self._space.path.name != "library":
            reduced = (self._scalars.values(), self._rates)
            self._instruments.announce(reduced, [*self._kept, *self._maps.values()])

    def _kind_of(self, name: str, expr: Expr) -> dict[str, Expr]:
        if outer_reductions([expr], "spectrum"):
            return self._spectra
        if name in self._system.numbers:
            return self._scalars
        if self._instruments.forms.is_profile(expr):
            return self._profiles
        return self._on_walls if self._instruments.is_on_wall(expr) else self._maps

    def dtype_of(self, expr: Expr) -> np.dtype:
        space = self._space
        return space.complex_dtype if self._system.is_complex(expr) else space.real_dtype

    def initial_fields(self, t: float) -> Fields:
        """The start values on the host. Each broadcasts over this rank's points."""
        evaluate = Evaluator(self._system, self._space)
        fields: dict[Expr, np.ndarray] = {}
        for field, expr in self._system.initial.items():
            fields[field] = evaluate(expr, t, fields)
            self._check_finite(fields[field], f"initial.{field.name}")
        return {field.name: values for field, values in fields.items()}

    def fill(self, state: Array, fields: Fields) -> None:
        """Give a state the coefficients of these fields. A constrained one may be left out."""
        for row, field in enumerate(self._system.fields):
            if field in self._system.initial or field.name in fields:
                values = fields[field.name]
                is_one = self._members == (1,) and values.ndim > len(self._space.axes)
                self._problem.fill(state[row], values[0] if is_one else values)
            else:
                state[row] = 0
        self._problem.constrain(state)

    def fields(self, t: float, state: Array) -> dict[str, Array]:
        """New arrays on the device, of every field. A vector's components are views of it."""
        moment, arrays = self._instruments.at(t, state), {}
        for name, components in by_entry(self._fields).items():
            arrays[name] = whole = self._stacked(moment, components)
            for row, field in enumerate(components):
                arrays[field.name] = whole[:, row] if self._members else whole[row]
        return arrays

    def on_device(self, t: float, state: Array, exprs: Sequence[Expr], is_vector: bool) -> Array:
        """A new array at this rank's points: of one expression, or of a vector's components."""
        moment = self._instruments.at(t, state)
        moment.reduce(exprs)
        whole = self._stacked(moment, exprs)
        return whole if is_vector else whole.reshape(*self._members, *self._space.shape)

    def _stacked(self, moment: Moment, exprs: Sequence[Expr]) -> Array:
        dtype = np.result_type(*map(self.dtype_of, exprs))
        whole = self._backend.xp.empty((*self._members, len(exprs), *self._space.shape), dtype)
        for row, expr in enumerate(exprs):
            values, target = moment.values(expr), whole[:, row] if self._members else whole[row]
            target[...] = values if self._system.is_complex(expr) else values.real
        return whole

    def host_fields(self, state: Array) -> Fields:
        """The fields that the equations move, as a checkpoint needs them."""
        moment = self._instruments.at(0.0, state)
        return {field.name: self._on_host(moment, field) for field in self._system.fields}

    def scalars(self, t: float, state: Array) -> Numbers:
        """The diagnostics that are one number each, or one for each member."""
        values = self._instruments.at(t, state).reduced(self._scalars.values())
        named = zip(self._scalars, values, strict=True)
        return {k: np.resize(x, self._members) if self._members else x.item() for k, x in named}

    def cfl_rate(self, t: float, state: Array) -> np.ndarray:
        """For each member, the reciprocal of the longest step that `time.cfl` allows."""
        [rate] = self._instruments.at(t, state).reduced(self._rates)
        return rate

    def snapshot(self, t: float, state: Array) -> Snapshot:
        """The kept fields, and the diagnostics that are not numbers."""
        moment = self._instruments.at(t, state)
        moment.reduce([*self._maps.values(), *self._profiles.values(), *self._on_walls.values()])
        fields = {field.name: self._on_host(moment, field) for field in self._kept}
        maps = {name: self._on_host(moment, expr) for name, expr in self._maps.items()}
        spectra = map(self._as_lines, moment.reduced(self._spectra.values()))
        profiles = {name: self._as_lines(moment.profile(x)) for name, x in self._profiles.items()}
        wall = (*self._members, *self._space.grid.shape[:-1])
        return Snapshot(
            t,
            fields,
            maps,
            dict(zip(self._spectra, spectra, strict=True)),
            {name: self._typed(profiles[name], x) for name, x in self._profiles.items()},
            {k: self._typed(moment.on_wall(x).reshape(wall), x) for k, x in self._on_walls.items()},
        )

    def _as_lines(self, values: np.ndarray) -> np.ndarray:
        """Values that vary only along their last axis and among members, less the other axes."""
        return np.resize(values, (*self._members, values.shape[-1]))

    def error(self, t: float, state: Array) -> float | None:
        """The largest absolute difference from the exact solution, if there is one."""
        if not self._system.exact:
            return None
        evaluate, moment = Evaluator(self._system, self._space), self._instruments.at(t, state)
        exact = self._system.exact.items()
        errors = [abs(self._on_host(moment, f) - evaluate(x, t)).max() for f, x in exact]
        return float(self._space.gather(np.array(errors)).max())

    def check_exact(self, t: float) -> None:
        for field, expr in self._system.exact.items():
            self._check_finite(Evaluator(self._system, self._space)(expr, t), f"exact.{field.name}")

    def _check_finite(self, values: np.ndarray, where: str) -> None:
        if not is_finite_everywhere(values, self._space):
            hint = precision_hint(values, self._space) or (
                " Look for a division by zero, an overflow, or the root or logarithm of a "
                "negative number."
            )
            if values.ndim > len(self._space.axes) or self._members == (1,):
                rows = values if values.ndim > len(self._space.axes) else [values]
                first = [is_finite_everywhere(row, self._space) for row in rows].index(False)
                where += f" of {label_of(self._system.ensemble, self._system.share[first])}"
            raise InputError(f"{where} is not finite at every grid point.{hint}")

    def _on_host(self, moment: Moment, expr: Expr) -> np.ndarray:
        """A new array of an expression at this rank's points."""
        values = self._backend.to_host(moment.values(expr))
        shape = (*self._members, *self._space.shape)
        if self._backend.on_gpu and (values.shape, values.dtype) == (shape, self.dtype_of(expr)):
            return values
        return self._typed(np.broadcast_to(values, shape), expr)

    def _typed(self, values: np.ndarray, expr: Expr) -> np.ndarray:
        """A new array, in the expression's type."""
        dtype = self.dtype_of(expr)
        return np.array(values if dtype.kind == "c" else values.real, dtype, order="C")


def _chosen(fields: Sequence[Expr], names: Sequence[str]) -> list[Expr]:
    """The scalar fields that `output.fields` names, in the case's order."""
    choices = {**by_entry(fields), **{field.name: [field] for field in fields}}
    for name in names:
        if name not in choices:
            raise InputError(
                f"output.fields: the case has no field {name!r}.{nearest(name, choices)} To keep "
                "another expression, put it in [diagnostics], which are always kept."
            )
    return [field for field in fields if any(field in choices[name] for name in names)]
