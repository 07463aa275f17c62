"""The errors that pintcomm raises, and the one with which a callback ends a run."""

from typing import Any


class PintcommError(Exception):
    """The base of every error that pintcomm raises on purpose."""


class InputError(PintcommError, ValueError):
    """A case, option or argument that cannot be used."""


class MethodError(InputError):
    """A key of `[method]` that does not suit the rest of the run, such as its layout."""


class ConvergenceError(PintcommError):
    """A step diverged, or its sweeps did not converge."""

    result: Any = None
    """The run up to the last step that succeeded."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The result stays behind, since each rank has its own and it may be large."""
        return type(self), self.args, {k: x for k, x in vars(self).items() if k != "result"}


class CommError(PintcommError):
    """Communication failed, or was asked for something that has no right result."""


class CommTimeout(CommError):
    """A wait outlasted the communicator's timeout."""


class Stop(Exception):
    """A callback raises this to end the run at its step. The run then returns its result."""
