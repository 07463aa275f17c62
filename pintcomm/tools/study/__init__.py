"""Convergence studies: a case over step sizes, devices and any other key."""

from pintcomm.tools.study.conduct import study
from pintcomm.tools.study.report import Study

__all__ = ["Study", "study"]
