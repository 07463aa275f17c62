"""Choosing which maps run inside which pass of a transform.

A transform leaves one side, the points or the modes, by its first pass, and arrives at the other
by its last. An arrival, the maps after it and the next departure become one kernel if they fit.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, cast

from pintcomm.space.lines.blocks import ThreadBlock
from pintcomm.space.lines.geometry import Geometry, Kind
from pintcomm.space.lines.source import MOST_NUMBERS, MOST_POINTERS, Roles
from sweepers.kernels.arrays import Row, Scratch, ScratchPool, Stack, rows_of
from sweepers.kernels.merging import independent_stores, is_wanted, merged, part_of
from sweepers.kernels.ops import Call, Map, Op, Transform
from sweepers.kernels.tracing import BATCH, Operand

_LONGEST_FORMULA = 4000
"""Statements. A longer formula would leave a transform no registers, and be slow to compile."""


class Leg(NamedTuple):
    """A transform's first pass, what lies between, or its last pass."""

    role: Literal["leave", "between", "arrive"]
    transform: Transform
    is_only: bool = False
    """Whether the grid has one axis, so that even an arrival reads the transform's source."""

    @property
    def kind(self) -> Kind:
        return "column" if self.transform.is_forward == (self.role == "arrive") else "row"

    @property
    def stack(self) -> Stack:
        return self.transform.source if self.role == "leave" else self.transform.out

    @property
    def reads(self) -> set[Row]:
        return self.transform.reads if self.role == "leave" or self.is_only else set()

    @property
    def writes(self) -> set[Row]:
        return set(rows_of(self.stack)) if self.role == "arrive" else set()


class PassPart(NamedTuple):
    """A formula with some of a pass's lines, which needs nothing of the others."""

    formula: Map
    roles: Roles
    block: ThreadBlock

    def lines(self, operands: list[int]) -> list[int]:
        """Which rows of their transform these operands are."""
        return [cast(Scratch, self.formula.stacks[operand]).first_row for operand in operands]


class LinePass(NamedTuple):
    kind: Kind
    arriving: Transform | None
    leaving: Transform | None
    parts: list[PassPart]


Item = Leg | Map | Call | Transform
BlockFinder = Callable[[Kind, int], ThreadBlock | None]


class PassPlanner:
    def __init__(self, geometry: Geometry, pool: ScratchPool, block_for: BlockFinder) -> None:
        self._geometry, self._pool, self._block_for = geometry, pool, block_for

    def plan(self, ops: Sequence[Op], is_ours: Callable[[Op], bool]) -> Iterator[LinePass | Item]:
        """The passes, the legs between them, and the operations that stay outside."""
        items: list[Item] = []
        for op in ops:
            if isinstance(op, Transform) and is_ours(op):
                is_only = len(self._kinds) == 1
                legs = (Leg("leave", op, is_only), Leg("between", op), Leg("arrive", op, is_only))
                items += (leg for leg in legs if leg.role == "between" or leg.kind in self._kinds)
            else:
                items.append(op)
        while items:
            count = self._run_length(items)
            run, items = items[:count], items[count:]
            yield from self._planned(run, items)

    @property
    def _kinds(self) -> dict[Kind, int]:
        return self._geometry.kinds

    def _run_length(self, items: list[Item]) -> int:
        """How many of the first items are an arrival, maps and a departure over the same points."""
        sizes, kinds, has_totals = set(), set(), False
        for count, item in enumerate(items):
            if isinstance(item, Map):
                sizes.add(item.trace.points)
                # A block joins the totals of all its lines, whichever members they belong to.
                is_apart = has_totals or item.batch > 1 or item.members > 1 or "row" not in kinds
                if item.trace.totals and is_apart:
                    return max(count, 1)
                has_totals |= bool(item.trace.totals)
            elif isinstance(item, Leg) and (item.role == "leave" or not count):
                sizes.add(item.stack.shape[2])
                kinds.add(item.kind)
            else:
                return max(count, 1)
            if len(sizes) > 1 or len(kinds) > 1:
                return count
            if isinstance(item, Leg) and item.role != "arrive":
                return count + 1
        return len(items)

    def _planned(self, run: list[Item], later: list[Item]) -> Iterator[LinePass | Item]:
        legs = [item for item in run if isinstance(item, Leg) and item.role != "between"]
        if len(run) == 1 and not legs:
            yield run[0]
        elif (planned := self._as_one(run, legs, later)) is not None:
            yield from planned
        else:
            # The last map before a departure makes its lines, so they stay together if they can.
            ends_in_leg = isinstance(run[-1], Leg)
            cut = len(run) - 1 - (len(legs) == 2 and len(run) > 3)
            cut = 1 if ends_in_leg and len(legs) == 1 else cut
            yield from self._planned(run[:cut], [*run[cut:], *later])
            yield from self._planned(run[cut:], later)

    def _as_one(
        self, run: list[Item], legs: list[Leg], later: list[Item]
    ) -> list[LinePass | Map] | None:
        by_role = {leg.role: leg.transform for leg in legs}
        arriving, leaving = by_role.get("arrive"), by_role.get("leave")
        if len(self._kinds) == 1 and _share_modes(run, arriving, leaving):
            return None
        steps = (self._copy(item) if isinstance(item, Leg) else item for item in run)
        maps = [op for op in steps if isinstance(op, Map)]
        lines = {row for leg, op in zip(run, maps, strict=True) if leg in legs for row in op.writes}
        leaving_rows = lines - {row for leg in legs for row in leg.writes}
        whole = merged(maps, lambda row: row in leaving_rows or is_wanted(row, later))
        if whole is None:
            return []
        if not legs:
            return [whole] if _is_small(whole) else [*maps]
        # Columns gain from loading a row once for all lines; nothing ties the nodes of a batch.
        for shares_loads in (True, False) if legs[0].kind == "column" else (False,):
            if parts := self._parts(whole, legs[0].kind, shares_loads):
                inside, outside = parts
                return [LinePass(legs[0].kind, arriving, leaving, inside), *outside]
        return None

    def _copy(self, leg: Leg) -> Map:
        """The map between a leg's stack and its lines, which are scratch that is never stored."""
        stack = leg.stack
        lines = Scratch(self._pool, leg.role, stack.shape, stack.dtype)

        def copy(source: Operand, target: Operand) -> None:
            for row in range(stack.shape[1]):
                target[BATCH, row] = source[BATCH, row]

        ends = (lines, stack) if leg.role == "arrive" else (stack, lines)
        return Map(copy, *ends, batch=stack.shape[0])

    def _parts(
        self, whole: Map, kind: Kind, shares_loads: bool
    ) -> tuple[list[PassPart], list[Map]] | None:
        arriving = self._roles(whole).arriving

        def ties(operand: int) -> bool:
            return operand in arriving or (shares_loads and whole.trace.operands[operand].is_whole)

        parts, without_lines = [], []
        for stores in independent_stores(whole, ties):
            formula = part_of(whole, stores)
            roles = self._roles(formula)
            if not (fields := max(len(roles.arriving), len(roles.leaving))):
                without_lines.append(stores)
                continue
            if not (_is_small(formula) and (block := self._block_for(kind, fields))):
                return None
            parts.append(PassPart(formula, roles, block))
        rest = [place for stores in without_lines for place in stores]
        return parts, [part_of(whole, rest)] if without_lines else []

    def _roles(self, op: Map) -> Roles:
        roles = Roles([], [], [])
        for number, stack in enumerate(op.stacks):
            if isinstance(stack, Scratch) and stack.pool is self._pool:
                (roles.arriving if stack.name == "arrive" else roles.leaving).append(number)
            else:
                roles.rows.append(number)
        return roles


def _share_modes(run: list[Item], arriving: Transform | None, leaving: Transform | None) -> bool:
    """Whether a pass would disturb its own lines, which on one axis are the rows of modes."""
    maps = [item for item in run if isinstance(item, Map)]
    read, written = arriving.reads if arriving else set(), leaving.writes if leaving else set()
    return bool(read & written) or any(
        op.writes & read or (op.reads | op.writes) & written for op in maps
    )


def _is_small(formula: Map) -> bool:
    trace = formula.trace
    has_few_arguments = (
        len(trace.operands) <= MOST_POINTERS and len(trace.constants) <= MOST_NUMBERS
    )
    return has_few_arguments and len(trace.statements) <= _LONGEST_FORMULA
