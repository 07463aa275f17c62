"""Holding back Ctrl-C, SIGTERM and SIGUSR1 until the run can leave in good order."""

import _signal  # type: ignore[import-not-found]
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

# A launcher may pass on a signal that has reached the rank directly as well.
_ECHO_SECONDS = 1.0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised after the checkpoint."""

    code = 128 + signal.SIGINT


class Terminated(SystemExit):
    """SIGTERM or SIGUSR1, raised after the checkpoint."""

    code: int

    def __init__(self, message: str, number: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.code = 128 + number


class Signals:
    """`received` is the number of the first signal, or 0."""

    def __init__(self) -> None:
        self.received = 0
        self._received_at = 0.0

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if on_main_thread else []
        # Open MPI's mpiexec kills its ranks a second after a SIGTERM, but only passes SIGUSR1 on.
        if on_main_thread and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            numbers.append(signal.SIGUSR1)
        handlers = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if not self.received:
            self.received, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


class CtrlC(Signals):
    """Holds back only a Ctrl-C that would raise, and is quick enough to enter at every step.

    `signal` would spend longer on its enums than a small step takes, so `_signal` is called.
    """

    def __enter__(self) -> None:
        self.received = 0
        self._is_held = _signal.getsignal(_signal.SIGINT) is signal.default_int_handler
        try:
            if self._is_held:
                _signal.signal(_signal.SIGINT, self._note)
        except ValueError:  # Only the main thread gets signals.
            self._is_held = False

    def __exit__(self, *exception: object) -> None:
        if self._is_held:
            _signal.signal(_signal.SIGINT, signal.default_int_handler)


def stop_for(number: int, message: str) -> BaseException:
    """The exception that ends a run which was stopped by that signal."""
    text = f"stopped by {signal.Signals(number).name}{message}"
    return Interrupted(text) if number == signal.SIGINT else Terminated(text, number)
