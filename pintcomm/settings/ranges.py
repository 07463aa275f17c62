"""Ranges of whole numbers as people type them, such as "1..256"."""

import re
from typing import Any

from pintcomm.errors import InputError
from pintcomm.settings.values import LARGEST_WHOLE_NUMBER, is_list, shown

MOST_VALUES = 100_000

_NUMBER = r"[-+]?[\d.]*\d(?:e[-+]?\d+)?"
_LIKE_A_RANGE = re.compile(rf"\s*(?:{_NUMBER})?(?:\s*\.{{2,}}\s*(?:{_NUMBER})?){{1,2}}\s*", re.I)
_RANGE = re.compile(r"\s*([-+]?\d{1,18})\s*\.\.\s*([-+]?\d{1,18})\s*")


def read_range(value: Any, key: str) -> range | None:
    """Give the whole numbers of text such as "1..256", both ends included.

    Anything that does not look like a range gives None.
    """
    if not isinstance(value, str) or len(value) > 100 or not _LIKE_A_RANGE.fullmatch(value):
        return None
    ends = _RANGE.fullmatch(value)
    if not ends or max(abs(int(end)) for end in ends.groups()) > LARGEST_WHOLE_NUMBER:
        raise InputError(
            f"{key}: a range runs from one whole number to another, as in 1..256, which "
            f"{shown(value)} does not. List other values one by one."
        )
    first, last = map(int, ends.groups())
    if last < first:
        raise InputError(f"{key}: the range {first}..{last} is empty. Write {last}..{first}.")
    if (count := last - first + 1) > MOST_VALUES:
        raise InputError(
            f"{key}: the range {first}..{last} has {count:,} values; the most is {MOST_VALUES:,}."
        )
    return range(first, last + 1)


def with_ranges(values: Any, key: str) -> list[Any]:
    """List one value or several, with each range among them written out."""
    listed: list[Any] = []
    for value in values if is_list(values) else [values]:
        listed += read_range(value, key) or [value]
        if len(listed) > MOST_VALUES:
            raise InputError(f"{key} has more than {MOST_VALUES:,} values.")
    return listed
