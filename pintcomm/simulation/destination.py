"""Where a result goes: `out`, `overwrite` and `resume`, as `run` and `solve` take them."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pintcomm.comm.agreement import World, from_first
from pintcomm.errors import InputError, MethodError
from pintcomm.output.format.stored import Stored, exists, find
from pintcomm.output.recording.claim import claimed
from pintcomm.output.recording.resume import Resumption, Settings

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Destination:
    """With no `path`, the result stays in memory."""

    path: Path | None
    overwrite: bool
    resume: bool

    @classmethod
    def of(cls, out: PathLike | None, overwrite: bool, resume: bool) -> Self:
        if out is not None and not isinstance(out, str | os.PathLike):
            raise InputError(f"out must be a path, not {out!r}")
        path = None if out is None else Path(out).expanduser().resolve()
        return cls(path, bool(overwrite), bool(resume))

    def options(self) -> dict[str, object]:
        """The arguments on which all ranks must agree."""
        path = self.path and str(self.path)
        return {"out": path, "overwrite": self.overwrite, "resume": self.resume}

    def claim(self, world: World, held: contextlib.ExitStack) -> None:
        """Take sole charge of the file until `held` closes. Collective."""
        from_first(world, lambda: self._claim(held))

    def _claim(self, held: contextlib.ExitStack) -> None:
        if self.overwrite and self.resume:
            raise InputError("--resume continues a result and --overwrite replaces it: choose one")
        if self.path is not None:
            held.enter_context(claimed(self.path, may_exist=self.overwrite or self.resume))
        elif self.resume:
            raise InputError("resume needs the result to continue: give it as `out`")

    def resumption(
        self,
        world: World,
        plan: Callable[[Stored], Resumption[Settings]],
        warn: Callable[[str], None],
    ) -> Resumption[Settings] | None:
        """What there is to continue, if that is asked for. Collective; only rank 0 warns."""
        if not (self.resume and (path := self.path)):
            return None

        def planned() -> Resumption[Settings] | None:
            if not exists(path):
                # So that one command line serves a job's first start and its restarts.
                warn(f"there is no {path} to resume, so the run starts from the beginning")
                return None
            resumption = plan(find(path))
            for message in resumption.warnings:
                warn(message)
            return resumption

        return from_first(world, planned)


@contextlib.contextmanager
def explaining_kept_method(is_resumed: bool) -> Iterator[None]:
    """Say why a method that was not asked for is refused, if it is that of a resumed run."""
    try:
        yield
    except MethodError as error:
        if not is_resumed:
            raise
        raise InputError(
            f"{str(error).rstrip('.')}. A resumed run keeps its stored method, though: resume on "
            "a layout that suits it, or start a new run from the result's last state"
        ) from None
