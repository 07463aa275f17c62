"""NCCLComm in an ordinary mpi4py program: one changed line, and GPU arrays can be sent.

Run it with `mpiexec -n 2 python communicator_alone.py`. With no GPU it uses NumPy arrays.
"""

from mpi4py import MPI

import pintcomm

try:
    xp = pintcomm.Device("gpu").xp
    pintcomm.Device(MPI.COMM_WORLD.rank % xp.cuda.runtime.getDeviceCount()).use()
except pintcomm.InputError:
    xp = pintcomm.cpu_device.xp

with pintcomm.NCCLComm(MPI.COMM_WORLD) as comm:
    # A blocking collective: through NCCL for a GPU array, through MPI for a NumPy one.
    total = xp.full(1000, comm.rank + 1.0)
    comm.Allreduce(MPI.IN_PLACE, total)

    # Tagged messages round a ring. They stay on MPI, where tags and wildcards have a meaning.
    mine, theirs = xp.full(1000, float(comm.rank)), xp.empty(1000)
    requests = [
        comm.Irecv(theirs, source=(comm.rank - 1) % comm.size, tag=7),
        comm.Issend(mine, dest=(comm.rank + 1) % comm.size, tag=7),
    ]
    pintcomm.Request.Waitall(requests)

    if comm.rank == 0:
        print(f"sum over {comm.size} ranks: {float(total[0])}")
        print(f"rank 0 heard from rank {int(theirs[0])}")
        for call in ("Allreduce", "Issend"):
            route = comm.route(call, mine)
            sent = comm.stats[call, route.transport].bytes
            print(f"{call}: {sent} bytes by {route.transport} ({route.reason})")
