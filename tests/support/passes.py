"""Running the GPU's planned passes with NumPy, which tests the plans and compiles nothing.

It serves one rank. Between two passes, a line holds its field's modes.
"""

import contextlib
import functools
import math
import random
from unittest import mock

import numpy as np

from pintcomm.space import space
from pintcomm.space.lines.blocks import block_for
from pintcomm.space.lines.transformer import LineTransformer, obstacle
from pintcomm.space.paths import TransformPath, geometry_of
from sweepers.kernels.cpu import CpuBackend
from sweepers.kernels.interpreter import InterpretedKernel
from sweepers.kernels.ops import Call
from tests.support.transforms import ByNumpy, ByPolynomials

_LOW_LIMITS = {
    "pintcomm.equations.problem._FUSED_BATCH_BYTES": 0,
    "pintcomm.equations.problem._BATCH_BYTES": {False: 0, True: 0},
    "pintcomm.simulation.recipes.mgrit._ARRAY_VALUES": {False: 200, True: 200},
    "pintcomm.simulation.recipes.pfasst._ARRAY_VALUES": {False: 200, True: 200},
    "pintcomm.space.lines.planning._LONGEST_FORMULA": 30,
    "pintcomm.space.lines.planning.MOST_POINTERS": 9,
    "pintcomm.space.planes._BAND_BYTES": 1000,
    "pintcomm.space.planes._CALL_BYTES": 500,
    "pintcomm.space.planes._COLUMN_BYTES": 1000,
    "pintcomm.space.planes._LEAST_STRIP_BYTES": 1,
    "sweepers.kernels.threads.BYTES_PER_THREAD": 4000,
}


class PassesByNumpy(LineTransformer):
    def _middle_launches(self, before, after, is_forward):
        return []

    def _formula_launches(self, step, before, after):
        launches = []
        for part in step.parts:
            op, roles = part.formula, part.roles
            arriving = [before.rows[line] for line in part.lines(roles.arriving)]
            leaving = [after.rows[line] for line in part.lines(roles.leaving)]
            stacks = (*arriving, *leaving, *(op.stacks[operand] for operand in roles.rows))
            launches.append(Call(functools.partial(self._run, step.kind, part), stacks, True))
        return launches[::-1]  # They run side by side, so no order may matter.

    def _run(self, kind, part, *arrays):
        geometry, op, roles = self._geometry, part.formula, part.roles
        truth = (ByPolynomials if geometry.is_chebyshev else ByNumpy)(geometry)
        modes = geometry.members * math.prod(map(len, geometry.numbers))
        given = dict(zip((*roles.arriving, *roles.leaving, *roles.rows), arrays, strict=True))
        lines = {n: given[n][..., :modes] for n in (*roles.arriving, *roles.leaving)}
        given |= {n: np.full(op.stacks[n].shape, np.nan, op.stacks[n].dtype) for n in lines}
        for n in roles.arriving:
            given[n][...] = truth.inverse(lines[n]) if kind == "row" else lines[n]
        operands = [given[n] for n in sorted(given)]
        InterpretedKernel(op.trace, operands, 1, op.sink.values, op.trace.points)()
        for n in roles.leaving:
            lines[n][...] = truth.forward(given[n]) if kind == "row" else given[n]


@contextlib.contextmanager
def fused_by_numpy():
    """Within this, the CPU takes the fused path on every grid that a GPU would."""

    def choose_path(storage, precision, backend, *_):
        if reason := obstacle(geometry_of(storage, precision), backend):
            return TransformPath("library", reason)
        return TransformPath("fused", is_reversed=True)

    with (
        mock.patch.multiple(space, LineTransformer=PassesByNumpy, choose_path=choose_path),
        mock.patch.object(CpuBackend, "shared_bytes", 1 << 17, create=True),
        mock.patch("pintcomm.space.lines.transformer.include_options", tuple),
    ):
        yield


@contextlib.contextmanager
def as_on_a_large_grid(seed):
    """Within this, some limits are so low that a small grid takes the branches of a large one."""
    choose = random.Random(f"limits {seed}").choice
    most_fields = choose([1, 2, 3, 99])

    def fitting(geometry, kind, fields, shared_limit):
        return block_for(geometry, kind, fields, shared_limit) if fields <= most_fields else None

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("pintcomm.space.lines.transformer.block_for", fitting))
        for name, low in _LOW_LIMITS.items():
            if choose([False, True]):
                stack.enter_context(mock.patch(name, low))
        yield
