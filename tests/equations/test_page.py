"""What the tables of docs/equations.md say is what happens."""

import re

from pintcomm import InputError
from pintcomm.equations.system import System
from tests.equations.harness import make_case
from tests.support.launch import ROOT

PAGE = (ROOT / "docs" / "equations.md").read_text("utf-8")


def table(first_heading):
    lines = PAGE[PAGE.index(f"| {first_heading} |") :].partition("\n\n")[0].splitlines()
    assert len(lines) > 3
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def test_the_splits():
    for row in table("Equation for `u`"):
        text, *parts = (cell.strip("`") for cell in row)
        assert System(make_case(text)).split_as_text()["u"] == tuple(parts)


def verdict(text, boundary):
    try:
        system = System(make_case(text, (8,), boundary, bounds=[[0, 1]]))
    except InputError as error:
        return "refused by name" if "does not fit" in str(error) else error
    return "used, with a warning that names it" if system.warnings else "spectrally accurate"


def test_the_terms_between_walls():
    for _, expected, *cells in table("A term that"):
        for boundary, cell in zip(("neumann", "dirichlet"), cells, strict=True):
            assert {verdict(text, boundary) for text in re.findall("`(.*?)`", cell)} == {expected}
