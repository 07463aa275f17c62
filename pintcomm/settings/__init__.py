"""Typed, frozen settings, and the reading and checking of case files."""

from pintcomm.settings.case import Case
from pintcomm.settings.entries import FromFile, Given, Split
from pintcomm.settings.method_table import Method
from pintcomm.settings.pint_table import Pint
from pintcomm.settings.tables import Domain, Output, Parallel, Time

__all__ = [
    "Case",
    "Domain",
    "FromFile",
    "Given",
    "Method",
    "Output",
    "Parallel",
    "Pint",
    "Split",
    "Time",
]
