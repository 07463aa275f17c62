"""What a case with a Chebyshev axis adds to a simulation: its checks, its start and its memory."""
