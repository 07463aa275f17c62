"""Collocation rules, sweeps and their fused kernels. Private: users import through pintcomm."""
