"""Pointwise kernels: a formula is written once in Python, traced, and printed as Numba or CUDA."""
