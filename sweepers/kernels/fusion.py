"""Rewriting a list of operations into one that gives the same results with less traffic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sweepers.kernels.arrays import rows_of
from sweepers.kernels.ops import Call, Map, Op, Transform
from sweepers.kernels.tracing import Operand, Place, Value


def fused(ops: Sequence[Op]) -> list[Op]:
    """The same work, after every rule has been applied."""
    transforms = (op for op in ops if isinstance(op, Transform))
    for transformer in {id(op.transformer): op.transformer for op in transforms}.values():
        ops = transformer.fuse(ops)
    return with_copies_made_early(ops)


def with_copies_made_early(given: Sequence[Op]) -> list[Op]:
    """Let the map that makes an inverse transform's source also write the copy that it destroys."""
    ops, served = list(given), dict[int, list[Transform]]()
    for position, op in enumerate(ops):
        if not isinstance(op, Transform) or op.is_forward or op.work is op.source:
            continue
        maker = _maker_of_source(op, ops[:position]) if op.transformer.inverse_copies else None
        if maker is not None:
            served.setdefault(maker, []).append(op)
            ops[position] = replace(op, source=op.work)
    for position, transforms in served.items():
        op = ops[position]
        assert isinstance(op, Map)
        copies = tuple((*rows_of(each.source), *rows_of(each.work)) for each in transforms)
        if copies not in op.variants:
            op.variants[copies] = _also_writing(op, transforms)
        ops[position] = op.variants[copies]
    return ops


def _maker_of_source(transform: Transform, earlier: list[Op]) -> int | None:
    """The position of the map that writes all of the source, if it is free to write `work` too."""
    source, work = transform.reads, set(rows_of(transform.work))
    for position, op in reversed(list(enumerate(earlier))):
        if op.writes & work or (isinstance(op, Call) and not op.stacks):
            return None
        if isinstance(op, Map) and source <= op.writes:
            return position if op.batch == 1 and not op.trace.totals else None
        if op.writes & source or op.reads & work:
            return None
    return None


def _also_writing(op: Map, transforms: list[Transform]) -> Map:
    def formula(*operands: Operand) -> None:
        def read(place: Place) -> Value:
            return operands[place.operand][place.block, place.row]

        stores, _ = op.trace.replay(operands[0].trace, read)
        for place, value in stores.items():
            operands[place.operand][place.block, place.row] = value
        by_row = {op.row(place, 0): value for place, value in stores.items()}
        for transform, work in zip(transforms, operands[len(op.stacks) :], strict=True):
            indices = np.ndindex(*transform.source.shape[:2])
            for index, row in zip(indices, rows_of(transform.source), strict=True):
                work[index] = by_row[row]

    return Map(formula, *op.stacks, *(transform.work for transform in transforms))
