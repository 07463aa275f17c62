"""Finding which of a case's names stand for vectors, before any expression is given a meaning."""

from collections.abc import Callable

import sympy

from pintcomm.equations.reading.vectors import BY_COMPONENT
from pintcomm.equations.symbolic.expressions import Expr
from pintcomm.language.constants import UNIT_VECTORS
from pintcomm.language.syntax import parse
from pintcomm.language.tree import Binary, Component, FunctionCall, Name, Node, Unary
from pintcomm.settings import Case, Given

_MOST_ROUNDS = 100
"""A longer chain of definitions is nested too deep to be read."""


class Shapes:
    """A field is a vector if its start value is one, and a constrained field if its constraint is.

    Entries may name each other in any order, and a constraint may name its own field. So each
    round settles the names that follow from those settled so far. The reader finds the mistakes.
    """

    def __init__(self, case: Case, holds_vector: Callable[[str, Given], bool]) -> None:
        self.axes = "xyz"[: len(case.domain.shape)]
        self._known: dict[str, bool | None] = dict.fromkeys(case.constants, False)
        entries = {
            **{("definitions", name): entry for name, entry in case.definitions.items()},
            **{("initial", name): case.initial[name] for name in case.equations},
            **{("constraints", name): entry for name, entry in case.constraints.items()},
        }
        pending: dict[str, Node] = {}
        for (table, name), entry in entries.items():
            if isinstance(entry, str):
                pending[name], self._known[name] = parse(entry, f"{table}.{name}"), None
            else:
                key = f"{table}.{name}"
                self._known[name] = isinstance(entry, tuple) or holds_vector(key, entry)
        for _ in range(_MOST_ROUNDS):
            before = len(pending)
            for name, node in pending.items():
                self._known[name] = self._of(node)
            pending = {name: node for name, node in pending.items() if self._known[name] is None}
            if len(pending) == before:
                break

    def is_vector(self, name: str) -> bool:
        return bool(self._known.get(name))

    def components(self, name: str) -> tuple[str, ...]:
        """The names that the components of a vector of this name have."""
        return tuple(f"{name}.{axis}" for axis in self.axes)

    def symbols(self, name: str) -> tuple[Expr, ...]:
        """The scalars that a field is made of."""
        return tuple(map(sympy.Symbol, self.components(name) if self.is_vector(name) else [name]))

    def _of(self, node: Node) -> bool | None:
        """Whether it is a vector, or None if that depends on a name that is not settled."""
        match node:
            case Name(name):
                return self._known.get(name, name in UNIT_VECTORS)
            case Component():
                return False
            case Unary(_, operand) | Binary("/", operand, _):
                return self._of(operand)
            case Binary("+" | "-", left, right):
                first = self._of(left)
                return self._of(right) if first is None else first
            case Binary("*", left, right) | FunctionCall("where", (_, left, right)):
                sides = {self._of(left), self._of(right)}
                return True if True in sides else None if None in sides else False
            case FunctionCall("grad"):
                return True
            case FunctionCall("advect", (_, operand)):
                return self._of(operand)
            case FunctionCall("curl" | "cross", arguments):
                if len(self.axes) != 2:
                    return True
                # In the plane, each scalar among the arguments points out of it.
                kinds = list(map(self._of, arguments))
                return None if None in kinds else not all(kinds)
            case FunctionCall(name, (operand, *_)) if name in BY_COMPONENT:
                return self._of(operand)
        return False
