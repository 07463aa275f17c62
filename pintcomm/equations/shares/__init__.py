"""Across nodes: a rank holds a share of the modes, and evaluates whole states at its own nodes."""
