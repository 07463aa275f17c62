"""For each method: what it refuses, and how its integrator is built."""
