"""Sweeps for u' = L u + N(t, u) in spectral space, each fused into one pass over the modes."""
