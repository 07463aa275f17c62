"""Reductions in flight."""

import warnings
from concurrent.futures import Future
from typing import Any

from pintcomm.comm.arrays.streams import Queued
from pintcomm.errors import PintcommError


class Handle:
    """A reduction in flight. Its arrays stay alive until it ends, even if the handle does not."""

    def __init__(self, name: str, result: Any, work: "Future[Queued | None]") -> None:
        self.name = name
        self._result = result
        self._work = work
        self._awaited = False

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if not self._work.done():
            return False
        queued = None if self._work.exception() else self._work.result()
        return queued is None or queued.done()

    def wait(self) -> Any:
        """Return the arrays once they hold the result, for use on the host or on any stream."""
        self._awaited = True
        try:
            if (queued := self._work.result()) is not None:
                queued.wait()
        except PintcommError as error:
            raise type(error)(f"{self.name}: {error}") from error
        return self._result

    def __repr__(self) -> str:
        return f"<Handle {self.name!r}, {'done' if self.done() else 'in flight'}>"

    def __del__(self) -> None:
        if not self._awaited:
            name = self.name
            self._work.add_done_callback(lambda work: _warn_of_failure(name, work))


def _warn_of_failure(name: str, work: Future) -> None:
    if error := work.exception():
        message = f"{name} failed, and its handle was never waited for: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
