"""Collective operations on NumPy and CuPy arrays, with no MPI vocabulary."""

from pintcomm.comm.arrays.communicator import Communicator

__all__ = ["Communicator"]
