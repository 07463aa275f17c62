"""One member of an ensemble's result, as its own single run would have left it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pintcomm.errors import InputError
from pintcomm.output.contents import Source
from pintcomm.output.format.header import DIAGNOSTICS, Header
from pintcomm.output.format.steps import StepTable
from pintcomm.settings import Case
from pintcomm.settings.ensemble import label_of
from pintcomm.space.regions import Region


class OneMember:
    """Meets `Source`. The steps and the timings are those of the whole ensemble."""

    path = None

    def __init__(self, source: Source, number: int) -> None:
        if not (source.header.case and source.header.member_shape):
            raise InputError("the result is not that of an ensemble, so it has no members.")
        case = Case.from_dict(source.header.case)
        self._source, self._case = source, case.member(number).to_dict()
        self._number = number % (case.members or 1)
        self.label = label_of(case.ensemble, self._number)
        self.id, self.status, self.t = f"{source.id}-{self._number}", source.status, source.t
        self.summary = source.summary and replace(source.summary, members=None, error=None)
        self.checkpoint = source.checkpoint and replace(source.checkpoint, state=None)
        self.header = self._without_members(source.header)
        self.whole = self._without_members(getattr(source, "whole", source.header))
        self.region = getattr(source, "region", (slice(None),) * len(self.header.coordinates))
        """A result in memory may be this region of the `whole` one."""

    def _without_members(self, header: Header) -> Header:
        variables = {path: replace(x, shape=x.shape[1:]) for path, x in header.variables.items()}
        return replace(header, variables=variables, case=self._case, inputs={})

    def read(self, path: str, snapshots: range, region: Region = ()) -> np.ndarray:
        return self._source.read(path, snapshots, self._within(region))[:, 0]

    def read_checkpoint(self, name: str, region: Region) -> np.ndarray:
        return self._source.read_checkpoint(name, self._within(region))[0]

    def _within(self, region: Region) -> Region:
        return (slice(self._number, self._number + 1), *region)

    def tables(self) -> Iterator[StepTable]:
        for table in self._source.tables():
            numbers = (p for p, x in table.items() if p.startswith(DIAGNOSTICS) and x.ndim > 1)
            yield table | {path: table[path][:, self._number] for path in numbers}

    def timeline(self) -> StepTable:
        return self._source.timeline()
