#!/bin/sh
# Runs a command as one MPI rank that NCCL takes for a host of its own. NCCL refuses two ranks
# on one GPU of one host; this way it connects them by socket, over loopback.
# Where there are several GPUs, PINTCOMM_TEST_REAL_HOSTS=1 leaves NCCL its own transports.
if [ -z "$PINTCOMM_TEST_REAL_HOSTS" ]; then
    export NCCL_HOSTID="rank${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
    export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1
fi
exec "$@"
