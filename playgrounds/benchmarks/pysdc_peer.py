"""An Allen-Cahn case of `workloads` with the same scheme in pySDC 5.9: a peer, and an oracle."""

import time

import numpy as np
from pySDC.helpers.stats_helper import get_sorted
from pySDC.implementations.controller_classes.controller_nonMPI import controller_nonMPI
from pySDC.implementations.problem_classes.AllenCahn_2D_FFT import allencahn2d_imex
from pySDC.implementations.sweeper_classes.imex_1st_order import imex_1st_order
from pySDC.implementations.transfer_classes.TransferMesh_FFT2D import mesh_to_mesh_fft2d


class PySDC:
    """On `comm`'s ranks, or in one process that plays `ranks` of them in turn."""

    def __init__(self, case, device="cpu", comm=None, ranks=1):
        self.case, self.on_gpu = case, device == "gpu"
        options = {"logger_level": 40, "dump_setup": False}
        if case.method.coarsen:
            options["predict_type"] = "pfasst_burnin"
        if comm is None:
            self.controller = controller_nonMPI(ranks, options, self._description())
            step = self.controller.MS[0]
        else:
            from pySDC.implementations.controller_classes.controller_MPI import controller_MPI

            self.controller = controller_MPI(options, self._description(), comm)
            step = self.controller.S
        self.start = step.levels[0].prob.u_exact(0)

    def _description(self):
        case, method = self.case, self.case.method
        sizes = [case.domain.shape[0] // factor for factor in (1, *method.coarsen)]
        sweeper = {
            "quad_type": method.quadrature.upper(),
            "num_nodes": method.nodes,
            "QI": method.implicit or "LU",
            "QE": method.explicit,
            "initial_guess": "spread",
        }
        if method.sweeps:
            sweeper["skip_residual_computation"] = ("IT_CHECK", "IT_FINE")
        # Its MIN-SR-FLEX follows the sweeps within an iteration, and not the iterations.
        within = method.sweeps if method.implicit == "MIN-SR-FLEX" else 1
        description = {
            "problem_class": allencahn2d_imex,
            "problem_params": {
                "nvars": [(n, n) for n in sizes],
                "useGPU": self.on_gpu,
                **case.parameters,
            },
            "sweeper_class": imex_1st_order,
            "sweeper_params": sweeper,
            "level_params": {
                "dt": case.time.dt,
                "restol": method.residual or -1,
                "nsweeps": within,
            },
            "step_params": {"maxiter": (method.sweeps or method.max_sweeps) // within},
        }
        if method.coarsen:
            description["space_transfer_class"] = mesh_to_mesh_fft2d
        return description

    def run(self):
        """Seconds of stepping. Leaves `end` on the host, and `iterations` for this rank's steps."""
        span = self.case.time
        self._wait()
        began = time.perf_counter()
        # Half a step early, or round-off in its clock may add a step.
        end, stats = self.controller.run(self.start, span.start, span.end - span.dt / 2)
        self._wait()
        seconds = time.perf_counter() - began
        self.end = np.asarray(end.get() if self.on_gpu else end)
        self.iterations = [count for _, count in get_sorted(stats, type="niter", sortby="time")]
        return seconds

    def _wait(self):
        if self.on_gpu:
            import cupy

            cupy.cuda.Device().synchronize()
