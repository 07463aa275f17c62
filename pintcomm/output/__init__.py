"""Everything that consumes a running simulation: results, checkpoints, resuming and plots."""

from pintcomm.output.result import Result, load

__all__ = ["Result", "load"]
