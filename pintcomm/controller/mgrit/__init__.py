"""Parareal and MGRIT, which iterate on slices of several steps."""
