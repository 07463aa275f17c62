"""Saying which member of an ensemble an error is about."""

import contextlib
from collections.abc import Iterator

from pintcomm.errors import InputError


@contextlib.contextmanager
def naming_member(member: int | None) -> Iterator[None]:
    """Put the member, if there is one, after the key with which an `InputError` begins."""
    try:
        yield
    except InputError as error:
        if member is None:
            raise
        key, colon, fault = str(error).partition(": ")
        raise InputError(f"{key} (member {member} of the ensemble){colon}{fault}") from None
