"""Unmodified pySDC on NCCLComm: parallel across steps, then across nodes.

Run it with `mpiexec -n 3 python pysdc_on_ncclcomm.py`, adding `--cpu` where there is no GPU.
Each result is compared with pySDC's own on the CPU, over plain MPI.
"""

import sys

import numpy as np
from mpi4py import MPI
from pySDC.implementations.controller_classes.controller_MPI import controller_MPI
from pySDC.implementations.controller_classes.controller_nonMPI import controller_nonMPI
from pySDC.implementations.problem_classes.AllenCahn_2D_FFT import allencahn2d_imex
from pySDC.implementations.sweeper_classes.imex_1st_order import imex_1st_order
from pySDC.implementations.sweeper_classes.imex_1st_order_MPI import imex_1st_order_MPI

import pintcomm

DT = 1e-4
QUIET = {"logger_level": 30}


def describe(gpu, sweeper_class, **sweeper_params):
    return {
        "problem_class": allencahn2d_imex,
        "problem_params": {"nvars": (64, 64), "eps": 0.04, "useGPU": gpu},
        "sweeper_class": sweeper_class,
        "sweeper_params": {"quad_type": "RADAU-RIGHT", **sweeper_params},
        "level_params": {"dt": DT, "restol": -1},
        "step_params": {"maxiter": 5},
    }


def across_steps(comm, gpu):
    """Two blocks of steps, one step on each rank."""
    description = describe(gpu, imex_1st_order, num_nodes=3, QI="LU")
    controller = controller_MPI({**QUIET, "mssdc_jac": False}, description, comm)
    u0 = controller.S.levels[0].prob.u_exact(0)
    return controller.run(u0, t0=0, Tend=2 * comm.size * DT)[0]


def across_nodes(comm, gpu):
    """Two steps, one collocation node on each rank."""
    description = describe(
        gpu, imex_1st_order_MPI, num_nodes=comm.size, QI="MIN-SR-S", QE="PIC", comm=comm
    )
    controller = controller_nonMPI(1, dict(QUIET), description)
    u0 = controller.MS[0].levels[0].prob.u_exact(0)
    return controller.run(u0, t0=0, Tend=2 * DT)[0]


def main(gpu):
    if gpu:
        gpus = pintcomm.Device("gpu").xp.cuda.runtime.getDeviceCount()
        pintcomm.Device(MPI.COMM_WORLD.rank % gpus).use()
    agreed = True
    with pintcomm.NCCLComm(MPI.COMM_WORLD) as comm:  # the one line that changes
        for solve in (across_steps, across_nodes):
            expected = solve(MPI.COMM_WORLD, gpu=False)
            u = solve(comm, gpu)
            difference = np.abs(np.asarray(u.get() if gpu else u) - np.asarray(expected)).max()
            agreed &= comm.allreduce(bool(difference < 1e-12), op=MPI.LAND)
            if comm.rank == 0:
                route = comm.route("Bcast", u)
                print(f"{solve.__name__}: off by {difference:.1e}, Bcast by {route.transport}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main(gpu="--cpu" not in sys.argv))
