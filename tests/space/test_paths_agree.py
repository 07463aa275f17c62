"""Whole runs of random cases on the tuned paths, against the library's.

PINTCOMM_RANDOM_CASES=1000 tries that many.
"""

import contextlib
import os
import warnings
from unittest import mock

import numpy as np
import pytest

import pintcomm
from tests.equations.random_runs import random_run
from tests.support.cases import alone, case, sample_count
from tests.support.overhead import untraced
from tests.support.passes import as_on_a_large_grid, fused_by_numpy

COUNT = int(os.environ.get("PINTCOMM_RANDOM_CASES", sample_count(0, 100)))
QUICK = [141, 152, 160, 165, 174, 182, 186, 196]
"""Cheap ones that have complex fields, members, slices, levels, walls, noise and vectors."""


def outputs(case, path):
    """All snapshots and diagnostics."""
    with (
        mock.patch.dict(os.environ, PINTCOMM_TRANSFORMS=path.replace("planes", "tuned")),
        fused_by_numpy() if path == "fused" else contextlib.nullcontext(),
        warnings.catch_warnings(action="ignore"),
    ):
        result = alone(case)
    assert result.summary.transforms == path
    return {**{name: result[name] for name in result.fields}, **result.diagnostics}


@pytest.mark.parametrize("seed", range(COUNT) or QUICK)
@untraced()
def test_a_random_run_is_the_same_on_all_paths(seed):
    tables = random_run(seed)
    case = pintcomm.Case.from_dict(tables)
    expected = outputs(case, "library")
    tolerance = 1e-10 if case.method.precision == "double" else 3e-4
    for path in ("planes", "fused"):
        with as_on_a_large_grid(seed) if seed % 3 else contextlib.nullcontext():
            found = outputs(case, path)
        for name, values in expected.items():
            error = abs(found[name] - values).max()
            assert error < tolerance * max(1, abs(values).max()), (path, name, tables)


@pytest.mark.parametrize("shape", [(8,), (6, 8)])
def test_a_fused_mean_counts_every_point_though_the_fields_cancel(shape):
    diagnostics = {"time": "mean(imag(u) + t)", "zero": "max(imag(u))"}
    changes = {"time.end": 0.2, "method.integrator": "euler"}
    found = outputs(case("-u", "sin(x)", changes, shape, diagnostics=diagnostics), "fused")
    np.testing.assert_allclose(found["time"], [0, 0.1, 0.2])
    assert not found["zero"].any()
