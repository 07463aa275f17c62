"""A finite-difference code with its own halo exchange, made parallel in time as well.

Run it with `mpiexec -n 4 python own_stencil_in_time.py`: two ranks share the rows of the grid, and
two such pairs make two steps at once. It uses CuPy and NCCL where there is a GPU, and else NumPy.
Rank 0 then solves the whole grid alone, and compares.
"""

import argparse
import sys

import numpy as np
from mpi4py import MPI

import pintcomm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=64, help="along each axis")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--space", type=int, default=2, help="the ranks that share the rows")
parser.add_argument("--implicit", action="store_true", help="solve for the diffusion")
parser.add_argument("--numpy", action="store_true", help="run on the CPU")
parser.add_argument("--out", default="stencil.h5")
options = parser.parse_args()

world, n = MPI.COMM_WORLD, options.points
try:
    xp = pintcomm.Device("cpu" if options.numpy else "gpu").xp
except pintcomm.InputError:  # there is no GPU
    xp = np
if xp is not np:
    pintcomm.Device(world.rank % xp.cuda.runtime.getDeviceCount()).use()
DIFFUSION = 1e-3 * n**2  # over the square of the spacing
DT = 0.05 if options.implicit else min(0.05, 0.1 / DIFFUSION)


def allen_cahn(space):
    """u' = 0.001 lap(u) + u - u³ on the periodic unit square, for this rank's rows."""
    below, above = (space.rank - 1) % space.size, (space.rank + 1) % space.size
    rows = np.array_split(np.arange(n), space.size)[space.rank]
    padded = xp.empty((len(rows) + 2, n))

    def diffusion(t, u):
        padded[1:-1] = u
        if space.size == 1:
            padded[0], padded[-1] = u[-1], u[0]
        else:
            space.Sendrecv(padded[-2], above, 0, padded[0], below, 0)
            space.Sendrecv(padded[1], below, 1, padded[-1], above, 1)
        sideways = xp.roll(u, 1, axis=1) + xp.roll(u, -1, axis=1)
        return DIFFUSION * (padded[:-2] + padded[2:] + sideways - 4 * u)

    x, y = np.ix_(rows / n, np.arange(n) / n)
    u0 = np.tanh((0.3 - np.hypot(x - 0.45, y - 0.5)) / 0.05)
    if options.implicit:  # With no `solve`, it gets Newton's method and GMRES, across the ranks.
        return pintcomm.Problem(explicit=lambda t, u: u - u**3, implicit=diffusion), xp.asarray(u0)
    return pintcomm.Problem(explicit=lambda t, u: diffusion(t, u) + u - u**3), xp.asarray(u0)


def solve(comm, space, **more):
    time = pintcomm.Time(end=DT * options.steps, dt=DT)
    method = pintcomm.Method(residual=1e-9)
    return pintcomm.solve(*allen_cahn(space), time, method, comm=comm, space_comm=space, **more)


parts = min(options.space, world.size)
with pintcomm.NCCLComm(world.Split(world.rank // parts)) as space:
    result = solve(world, space, out=options.out, overwrite=True)
    if world.rank == 0:
        halos = ", ".join(sorted({way for name, way in space.stats if name == "Sendrecv"}))
        alone = solve(MPI.COMM_SELF, MPI.COMM_SELF)
        difference = abs(result["u", -1] - alone["u", -1]).max()
        layout = result.summary.layout
        print(f"space {layout['space']} x time {layout['time']} on the {result.summary.device}")
        print(f"halos by {halos or 'copy'}, steps by {result.summary.transport}")
        print(f"off one rank's result by {difference:.1e}")
        if not difference < 1e-7:
            sys.exit("the result is wrong")
