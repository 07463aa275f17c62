"""Problems given as Python functions on plain arrays, and the usual implicit solves for them."""

from pintcomm.problems.problem import Problem

__all__ = ["Problem"]
