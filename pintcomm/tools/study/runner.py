"""Running one case of a study on the ranks that it takes, while the others sleep."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pintcomm.comm.agreement import from_first
from pintcomm.comm.protocol import Comm
from pintcomm.device import Device
from pintcomm.errors import ConvergenceError, InputError
from pintcomm.output.result import Result
from pintcomm.records import Position
from pintcomm.settings import Case
from pintcomm.simulation.assembly import Assembly
from pintcomm.simulation.job import Listener
from pintcomm.simulation.run import observed_run
from pintcomm.tools.problem_case import ProblemCase
from pintcomm.tools.study.points import Block, Run
from pintcomm.tools.variants import Subject, ranks_for, team
from sweepers.walled.problem import WalledProblem

_SHORT_SECONDS = 0.05


@dataclass(frozen=True)
class Runner:
    world: Comm
    devices: Mapping[str, Device]
    folder: Path
    """Where all ranks can write."""
    progress: Callable[[str], object] | None

    def timed_run(self, case: Subject, device: str, label: str) -> Run:
        """Cold caches can double a very short run, so that is made twice and the faster kept."""
        first = self.run(case, device, label)
        if first.summary is None or first.summary.seconds > _SHORT_SECONDS:
            return first
        second = replace(self, progress=None).run(case, device, label)
        faster = second.summary is not None and second.summary.seconds < first.summary.seconds
        return second if faster else first

    def run(self, case: Subject, device: str, label: str) -> Run:
        """Collective. Every rank gets the same `Run`, but for its fields."""
        if self.progress and self.world.Get_rank() == 0:
            self.progress(label)
        takes_part = self.world.Get_rank() < ranks_for(case, self.world.Get_size())
        outcome: Run | Exception = Run(case)
        with self._file_for(case) as out, team(self.world, int(takes_part)) as comm:
            if takes_part:
                outcome = self._attempt(case, device, comm, out, label)
        # A user's problem may not pickle, and the fields are large.
        own = ("case", "fields")
        rest = from_first(
            self.world, lambda: {k: x for k, x in vars(_raised(outcome)).items() if k not in own}
        )
        return _raised(outcome) if self.world.Get_rank() == 0 else Run(case, **rest)

    def _attempt(
        self, case: Subject, device: str, comm: Comm, out: Path | None, label: str
    ) -> Run | Exception:
        watch = _Watch()
        try:
            if isinstance(case, Case):
                result = observed_run(
                    watch, case, self.devices[device], comm, out, None, False, False
                )
            else:
                result = case.solve(self.devices[device], comm)
        except ConvergenceError as error:
            return Run(case, failure=str(error))
        except InputError as error:
            return InputError(f"{error}\n(in the run with {label})")
        except Exception as error:
            if isinstance(case, Case):
                raise
            return error  # A user's function has raised it, and the ranks that sleep must hear.
        try:
            return _finished(case, result, watch.walls_move) if comm.Get_rank() == 0 else Run(case)
        except Exception as error:  # The other ranks wait for this one.
            return error

    @contextlib.contextmanager
    def _file_for(self, case: Subject) -> Iterator[Path | None]:
        """A field that is split across ranks is put together in a result file."""
        if not is_split(case):
            yield None
            return
        scratch = from_first(self.world, lambda: tempfile.mkdtemp(".study", ".", self.folder))
        try:
            yield Path(scratch, "point.h5")
        finally:
            if self.world.Get_rank() == 0:
                shutil.rmtree(scratch, ignore_errors=True)


def is_split(case: Subject) -> bool:
    """Whether no rank holds the whole state."""
    return isinstance(case, Case) and case.parallel.space * case.parallel.members > 1


class _Watch(Listener):
    """Notes what the set-up of a run has found out about its equations."""

    walls_move = False

    def starting(self, assembly: Assembly, position: Position | None) -> None:
        finest = assembly.discrete.problems[0]
        self.walls_move = isinstance(finest, WalledProblem) and finest.walls_move


def _finished(case: Subject, result: Result, walls_move: bool) -> Run:
    evolving = case.equations if isinstance(case, Case) else result.fields
    names = (name for name in result.components if name.split(".")[0] in evolving)
    last = {name: np.array(result[name, -1]) for name in names}
    scale = max(float(np.abs(result[name, i]).max()) for name in last for i in (0, -1))
    summary = result.summary
    if summary and isinstance(case, ProblemCase) and case.exact is not None:
        summary = replace(summary, error=float(np.abs(last["u"] - case.exact_end()).max()))
    return Run(case, summary, "", scale, last, walls_move, _blocks(case, result))


def _blocks(case: Subject, result: Result) -> tuple[Block, ...]:
    """Give the run's record or, for SDC without one, each block's largest number of sweeps."""
    record = result.blocks
    if len(record["t"]):
        columns = (record[name].tolist() for name in ("t", "iterations", "changes"))
        return tuple(Block(t, n, tuple(x[:n])) for t, n, x in zip(*columns, strict=True))
    width = (case.parallel.time or 1) * case.parallel.batch
    if not case.method.kind.iterates or case.pint.has_slices:
        return ()
    t, sweeps = (result.steps[name].tolist() for name in ("t", "sweeps"))
    spans = (slice(first, first + width) for first in range(0, len(t), width))
    return tuple(Block(t[span][-1], max(sweeps[span])) for span in spans)


def _raised(outcome: Run | Exception) -> Run:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
