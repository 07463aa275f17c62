"""Calling a user's functions on ranks that each hold a part of u, and exchange halos in them.

All must make the same calls in the same order. So each call ends with an agreement on whether it
failed, and what one rank has raised, all raise.
"""

import functools
import threading
import time
import traceback
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from pintcomm.comm.agreement import RAISED_ON, Failure
from pintcomm.comm.giving_up import Pending, completes_within, end_job
from pintcomm.comm.protocol import Alone, Comm
from pintcomm.errors import CommError, ConvergenceError, PintcommError
from sweepers.whole import Whole

_Value = TypeVar("_Value")
_LEAST_PATIENCE_SECONDS = 2.0
_FIRST_CALL_SECONDS = 30.0
"""A first call may be compiling its kernels."""
_PATIENCE_IN_CALLS = 10
_TOO_EARLY = (
    "the other ranks of space_comm went on waiting for it in that function. A function should "
    "raise only after its last exchange, or on all ranks of space_comm at once."
)


class SpaceRanks(Whole):
    """The ranks that hold the parts of one state. By default this rank holds all of it."""

    def __init__(self, comm: Comm | None = None) -> None:
        super().__init__(comm)
        self._comm = comm or Alone()
        self.rank = self._comm.Get_rank()
        self._longest_call = 0.0
        self._lasting_error: BaseException | None = None
        self.agreed_error: BaseException | None = None
        """The latest that all these ranks have raised."""
        self.is_origin = True
        """Whether that error arose on this rank."""

    def in_step(self, function: Callable[..., _Value]) -> Callable[..., _Value]:
        """`function` as a collective call, which raises on all of these ranks or on none."""
        if not self.is_split:
            return function
        good_calls: list[Callable[[], object]] = []

        def call(*arguments: object) -> _Value:
            if self._lasting_error:
                raise self._lasting_error
            began, value, error = time.monotonic(), None, None
            try:
                value = function(*arguments)
                self._comm.wait_for_device()  # an exchange that is only queued may never end
            except Exception as raised:
                error = raised
            self._longest_call = max(self._longest_call, time.monotonic() - began)
            self._agree(error, good_calls[0] if good_calls else None)
            if not good_calls:
                kept = [x.copy() if hasattr(x, "copy") else x for x in arguments]
                good_calls.append(functools.partial(function, *kept))
            return cast(_Value, value)

        return call

    def checked(self, action: Callable[[], _Value]) -> _Value:
        """Do something that exchanges nothing, and raise on all of these ranks or on none."""
        if not self.is_split:
            return action()
        value = error = None
        try:
            value = action()
        except Exception as raised:
            error = raised
        if self.anywhere(error is not None):
            raise self._shared(error, was_early=False)
        return cast(_Value, value)

    def _agree(self, error: Exception | None, good_call: Callable[[], object] | None) -> None:
        own, failures = np.array([error is not None], np.int64), np.zeros(1, np.int64)
        meeting = self._comm.Iallreduce(own, failures)
        was_early = error is not None and self._release_others(meeting, error, good_call)
        meeting.Wait()
        if failures[0]:
            raise self._shared(error, was_early)

    def _release_others(
        self, meeting: Pending, error: Exception, good_call: Callable[[], object] | None
    ) -> bool:
        """Bring the other ranks to the meeting, or end the job. Gives whether they were stuck.

        If this rank raised before its exchange, they wait in that. A call that once succeeded
        gives them what they wait for, and their values are then thrown away.
        """
        patience = _LEAST_PATIENCE_SECONDS + _PATIENCE_IN_CALLS * self._longest_call
        if completes_within(meeting, patience if good_call else patience + _FIRST_CALL_SECONDS):
            return False
        message = f"rank {self.rank} raised this, but {_TOO_EARLY}\n{_account_of(error)}"
        if good_call:
            watchdog = threading.Timer(3 * patience, end_job, [message])
            watchdog.start()
            try:
                good_call()
                if completes_within(meeting, 2 * patience):
                    return True
            except Exception:  # the first error is the one to report
                pass
            finally:
                watchdog.cancel()
        end_job(message)
        raise CommError(message) from error

    def _shared(self, own: Exception | None, was_early: bool) -> BaseException:
        """The lowest rank's error, of one type on all ranks, so that all treat it alike."""
        report = own and (Failure.of(own, self._comm), _account_of(own), was_early)
        reports = [theirs for theirs in self._comm.allgather(report) if theirs]
        failure, account, _ = reports[0]
        error, self.is_origin = failure.exception(), failure.rank == self.rank
        if own is not None and self.is_origin and type(error) is type(own):
            error = own
        elif not isinstance(error, PintcommError):
            error.__notes__[-1] = f"{RAISED_ON} {failure.rank} of space_comm:\n{account}"
        if any(early for *_, early in reports):
            # Their messages may now be out of step, so nothing may be tried again.
            if isinstance(error, ConvergenceError):
                error = PintcommError(
                    f"rank {failure.rank} raised {failure.text}, but {_TOO_EARLY}"
                )
            self._lasting_error = error
        self.agreed_error = error
        return error


def _account_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()
