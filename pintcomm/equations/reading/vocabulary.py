"""Which names and functions may stand at a place in a case, and what to say about the others."""

from collections.abc import Sequence
from typing import NamedTuple

from pintcomm.equations.reading.fixed_fields import Noise, SmoothNoise, WhiteNoise
from pintcomm.equations.symbolic.expressions import (
    IN_DIAGNOSTICS_ONLY,
    ON_A_WALL,
    Expr,
    Operator,
    as_number,
)
from pintcomm.errors import InputError
from pintcomm.language.by_member import ByMember, all_values
from pintcomm.language.constants import (
    FUNCTIONS,
    NOISES,
    OPERATORS,
    REDUCTIONS,
    SHADOWABLE,
    UNIT_VECTORS,
    VECTOR_OPERATORS,
)
from pintcomm.language.suggest import nearest
from pintcomm.language.syntax import parse
from pintcomm.language.tree import FunctionCall, Name, Node, walk
from pintcomm.settings import Case, Given
from pintcomm.settings.entries import by_component

_ARITY = {
    **dict.fromkeys((*OPERATORS, *REDUCTIONS), 1),
    **{name: function.arity for name, function in FUNCTIONS.items()},
    "filter": 2,
    "where": 3,
    **VECTOR_OPERATORS,
    **NOISES,
    **dict.fromkeys(("profile", *ON_A_WALL), 1),
}
WAVENUMBER_NAMES = ("k", "kx", "ky", "kz")
DIFFERENTIAL = {
    "dx": Operator(orders=(1, 0, 0)),
    "dy": Operator(orders=(0, 1, 0)),
    "dz": Operator(orders=(0, 0, 1)),
    "lap": Operator(laplacians=1),
    "inv_lap": Operator(inverse_laplacians=1),
}
"""The differential operators on scalars, by name."""
AXIS_OF = {name: axis for axis, x in enumerate("xyz") for name in (x, f"d{x}", f"k{x}", f"e{x}")}


class Scope(NamedTuple):
    fields: tuple[str, ...]
    """Those that may be named here."""
    in_filter: bool = False
    definitions: tuple[str, ...] = ()
    """Those being written out, to catch a circle."""
    depth: int = 0
    started: str | None = None
    """The field whose start value this is."""
    in_diagnostic: bool = False


class Vocabulary:
    """Its messages offer only the choices that are valid in the given scope."""

    def __init__(self, case: Case) -> None:
        self._case, self._dimensions = case, len(case.domain.shape)
        self._has_walls = case.domain.boundaries[-1] != "periodic"
        self.own = {*case.constants, *case.definitions, *case.equations, *case.constraints}
        """The names that the case gives."""
        arities = {**_ARITY, "at": 1 + self._dimensions}
        self._arities = {name: count for name, count in arities.items() if name not in self.own}

    def unknown(self, name: str, scope: Scope) -> str:
        if name in self._functions(scope):
            return f"{name!r} is a function. Write {name}(...)."
        if name in ("i", "j", "I"):
            return f"unknown name {name!r}. The imaginary unit is 1j."
        if name == "p" and "P" not in self.own and not self._case.constraints:
            return "unknown name 'p'. If it is a pressure, add p = \"div(u)\" under [constraints]."
        return f"unknown name {name!r}.{nearest(name, self._names(scope))}"

    def _names(self, scope: Scope) -> list[str]:
        """Those that may stand here."""
        case, axes = self._case, "xyz"[: self._dimensions]
        if scope.in_filter:
            plain = ["k", *(f"k{x}" for x in axes), *case.constants, "pi"]
        else:
            fields = (field for field in scope.fields if field != scope.started)
            plain = [*fields, *case.constants, "pi", "t", *axes]
        allowed = [*plain, *(() if scope.in_filter else UNIT_VECTORS[: self._dimensions])]
        return [*plain, *(name for name in case.definitions if self._fits(name, scope, allowed))]

    def _fits(self, definition: str, scope: Scope, plain: list[str]) -> bool:
        """Whether a definition, written out, has only these plain names, and makes no circle."""
        definitions, seen, pending = self._case.definitions, {definition}, [definition]
        while pending:
            name = pending.pop()
            parts = by_component(definitions[name], f"definitions.{name}")
            texts = {key: text for key, text in parts.items() if not isinstance(text, Given)}
            if name in scope.definitions or (scope.in_filter and len(texts) < len(parts)):
                return False
            nodes = (node for key, text in texts.items() for node in walk(parse(text, key)))
            named = {node.name for node in nodes if isinstance(node, Name)} - seen
            if named - {*plain, *definitions}:
                return False
            seen |= named
            pending += named & definitions.keys()
        return True

    def _functions(self, scope: Scope) -> list[str]:
        """Those that may be called here."""
        if scope.in_filter:
            return [*FUNCTIONS, "where"]
        unfit = {name for name, axis in AXIS_OF.items() if axis >= self._dimensions}
        unfit |= set(() if scope.in_diagnostic else IN_DIAGNOSTICS_ONLY)
        unfit |= set(("curl", "cross") if self._dimensions == 1 else ())
        unfit |= set(() if self._has_walls else ON_A_WALL)
        return [name for name in self._arities if name not in unfit]

    def not_in_a_filter(self, node: Node) -> InputError:
        wavenumbers = ", ".join(WAVENUMBER_NAMES[: self._dimensions + 1])
        return node.error(f"a filter is a function of {wavenumbers} and constants alone.")

    def check_arity(self, node: FunctionCall, scope: Scope) -> None:
        name = node.function
        if name not in self._arities:
            if name in self.own and name in SHADOWABLE - {*UNIT_VECTORS}:
                raise node.error(
                    f"{name!r} is not a function here, since the case has its own {name!r}. "
                    f"Rename that, or write a product as {name}*(...)."
                )
            if name in self.own or name in UNIT_VECTORS:
                raise node.error(f"{name!r} is not a function. Write a product as {name}*(...).")
            raise node.error(f"unknown function {name!r}.{nearest(name, self._functions(scope))}")
        if name in IN_DIAGNOSTICS_ONLY and not scope.in_diagnostic:
            raise node.error(f"{name}(...) can only be used in [diagnostics].")
        if name == "spectrum" and self._case.domain.boundaries == ("chebyshev",):
            raise node.error("a spectrum is taken over wavenumbers, and a Chebyshev axis has none.")
        if name in ON_A_WALL and not self._has_walls:
            raise node.error(
                f"{name}(...) is the value on a wall of the last axis, which here is periodic. "
                "For the value at a point, use at(...)."
            )
        if len(node.arguments) != self._arities[name]:
            if name == "at":
                point = ", ".join("xyz"[: self._dimensions])
                raise node.error(f"in a {self._dimensions}D domain, write at(f, {point}).")
            count = ("one argument", "two arguments", "three arguments")[_ARITY[name] - 1]
            hint = f" For the larger or smaller of two values, write {name}imum(a, b)."
            raise node.error(f"{name} takes {count}.{hint if name in ('max', 'min') else ''}")

    def axis(self, node: Node, name: str) -> int:
        if AXIS_OF[name] >= self._dimensions:
            is_normal = name == "ez" and self._dimensions == 2
            hint = " There, cross takes a scalar as pointing out of the plane: cross(1, u)."
            raise node.error(
                f"there is no {name!r} in a {self._dimensions}D domain.{hint * is_normal}"
            )
        return AXIS_OF[name]

    def noise(self, node: FunctionCall, seed: Expr, *rest: Expr) -> Noise:
        """The random field that a call names."""
        if not rest:
            return (Noise if node.function == "noise" else WhiteNoise)(self._seed(node, seed))
        k = as_number(rest[0]) if rest[0].is_number else 0.0
        if isinstance(k, ByMember):
            raise node.arguments[1].error("the k of smooth_noise cannot differ among members.")
        if k.imag or k.real <= 0:
            raise node.arguments[1].error("the k of smooth_noise is a positive constant.")
        return SmoothNoise(self._seed(node, seed), k.real)

    def _seed(self, node: FunctionCall, argument: Expr) -> int | ByMember:
        value = as_number(argument) if argument.is_number else -1.0
        seeds = all_values(value)
        if value.imag or not ((seeds % 1 == 0) & (seeds >= 0) & (seeds < 2**32)).all():
            raise node.error(f"the seed of {node.function} is a whole number from 0 to 2**32 - 1.")
        return value if isinstance(value, ByMember) else int(value.real)

    def check_point(self, node: FunctionCall, point: Sequence[Expr]) -> None:
        """`point` has the coordinates in a call of `at`."""
        sides = zip(node.arguments[1:], point, self._case.domain.bounds, "xyz", strict=False)
        for argument, coordinate, (low, high), axis in sides:
            if not coordinate.is_number or (value := as_number(coordinate)).imag:
                raise argument.error("a coordinate in at(...) is a real constant.")
            margin = 1e-12 * max(abs(low), abs(high))
            places = all_values(value.real)
            if not low - margin <= places.min() <= places.max() <= high + margin:
                raise argument.error(
                    f"this point is outside the domain, where {axis} goes from {low:g} to {high:g}."
                )
