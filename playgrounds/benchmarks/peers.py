"""Rivals on the same discrete problem: exponax, and an earlier release of pintcomm."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_SERVANT = """
import json, sys
import numpy as np
import pintcomm
from measuring import ours

with ours(pintcomm.Case.from_dict(json.loads(sys.argv[1])), sys.argv[2]) as solver:
    for _ in sys.stdin:
        seconds = solver.run()
        np.save(sys.argv[3], solver.end)
        print(seconds, flush=True)
"""


class EarlierRelease:
    """The checkout in `folder`, in a process of its own that runs the case when asked to."""

    def __init__(self, folder, case, device):
        self._folder, folder = tempfile.TemporaryDirectory(), Path(folder).resolve()
        self._end = Path(self._folder.name, "end.npy")
        paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVANT, json.dumps(case.to_dict()), device, self._end],
            cwd=folder / "playgrounds" / "benchmarks",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self):
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    @property
    def end(self):
        return np.load(self._end)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate()
        self._folder.cleanup()


class Exponax:
    """ETDRK4 in float64, compiled, with the state kept in spectral space between the steps."""

    def __init__(self, make_stepper, start, steps, factor=1, has_members=False):
        """`make_stepper` takes the module `exponax.stepper`. `start` has a row for each field,
        and exponax's fields are `factor` times ours. With `has_members`, these come first."""
        import equinox
        import exponax
        import jax

        jax.config.update("jax_enable_x64", True)
        self._stepper = exponax.RepeatedStepper(make_stepper(exponax.stepper), steps)
        for_all = jax.vmap if has_members else lambda stepper: stepper
        self._advance = equinox.filter_jit(lambda stepper, state: for_all(stepper)(state))
        self._has_members = has_members
        self._start, self._factor = jax.numpy.asarray(factor * start), factor

    @classmethod
    def of_flow(cls, case, start):
        """For the workloads `taylor_green` and `vorticity`, with the modes that pintcomm keeps."""
        n, axes, dt = case.domain.shape[0], len(case.domain.shape), case.time.dt
        highest = math.ceil(n / 3) - 1
        options = {"order": 4, "dealiasing_fraction": (highest + 1.01) / (n // 2)}

        def make(steppers):
            kind = steppers.NavierStokesVelocity if axes == 3 else steppers.NavierStokesVorticity
            viscosity = case.parameters.get("nu", 1 / 1600)
            return kind(axes, 2 * math.pi, n, dt, diffusivity=viscosity, **options)

        # In 2D its stream function has the other sign, so its flow is that of -w.
        return cls(make, start, round(case.time.end / dt), factor=1 if axes == 3 else -1)

    def run(self):
        began = time.perf_counter()
        self._state = self._advance(self._stepper, self._start).block_until_ready()
        return time.perf_counter() - began

    @property
    def end(self):
        return np.asarray(self._state[:, 0] if self._has_members else self._state[0]) / self._factor
