"""Turning what people type into numbers, lists, choices and keys."""

import cmath
import functools
import numbers
import re
import reprlib
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.constants import constant_value
from pintcomm.language.suggest import nearest
from pintcomm.language.syntax import parse

LARGEST_WHOLE_NUMBER = 2**40


def shown(value: Any) -> str:
    """A value as a message quotes it: short, whatever it is."""
    if isinstance(value, int) and abs(value) > 10**30:
        return "a number that large"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)


def number(value: Any, key: str, names: Mapping[str, Any] | None = None) -> float | complex:
    """A finite number, given as one or as a constant expression."""
    if isinstance(value, str):
        return constant_value(parse(value, key), names or {})
    if isinstance(value, bool) or not isinstance(value, numbers.Complex):
        raise InputError(f"{key} must be a number, not {shown(value)}.")
    if (isinstance(value, int) and abs(value) > 1e308) or not cmath.isfinite(value):
        raise InputError(f"{key} must be finite, not {shown(value)}.")
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def real(value: Any, key: str) -> float:
    result = number(value, key)
    if isinstance(result, complex):
        raise InputError(f"{key} must be a real number, not {shown(value)}.")
    return result


def positive(value: Any, key: str) -> float:
    result = real(value, key)
    if result <= 0:
        raise InputError(f"{key} must be greater than 0, not {result:g}.")
    return result


def whole(value: Any, key: str, least: int = 1, most: int = LARGEST_WHOLE_NUMBER) -> int:
    result = real(value, key)
    if not result.is_integer():
        raise InputError(f"{key} must be a whole number, not {shown(value)}.")
    if not least <= result <= most:
        limit = f"at least {least}" if result < least else f"at most {most}"
        raise InputError(f"{key} must be {limit}, not {result:g}.")
    return int(result)


def flag(value: Any, key: str) -> bool:
    word = "" if is_list(value) else str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{key} must be true or false, not {shown(value)}.")
    return word in ("true", "yes", "on", "1")


def is_list(value: Any) -> bool:
    """Lists, tuples, ranges and arrays, but not text."""
    if isinstance(value, str | bytes):
        return False
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def wholes(value: Any, key: str, most: int = LARGEST_WHOLE_NUMBER) -> tuple[int, ...]:
    """Whole numbers from a list, from one number, or from text such as "64x32"."""
    if isinstance(value, str):
        if re.fullmatch(r"\s*\d,\d{3}\s*", value):
            raise InputError(f"{key}: is {value!r} one number or two? Write 1024, or [1, 128].")
        value = re.split(r"[x×,]", value) if re.fullmatch(r"[\d\sx×,]+", value) else value
    return tuple(whole(item, key, most=most) for item in (value if is_list(value) else [value]))


def choice(value: Any, key: str, choices: Iterable[str], unfit: Container[str] = ()) -> str:
    """One of `choices`, whatever its letter case and whichever way its words are joined.

    A message does not offer those that are `unfit`, since other settings rule them out.
    """
    choices = list(choices)
    for candidate in choices:
        if isinstance(value, str) and _letters(value) == _letters(candidate):
            return candidate
    offered = (candidate for candidate in choices if candidate not in unfit)
    hint = nearest(value if isinstance(value, str) else "", offered)
    raise InputError(f"{key} cannot be {shown(value)}.{hint}")


def find_key(typed: Any, known: Iterable[str]) -> str | None:
    return next((key for key in known if _letters(str(typed)) == _letters(key)), None)


def known_keys(table: Any, where: str, known: Sequence[str]) -> dict[str, Any]:
    """The table with its keys as `known` spells them. Any other key is refused."""
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table of keys and values, not {shown(table)}.")
    result = {}
    for typed, value in table.items():
        key = find_key(typed, known)
        if key is None:
            raise InputError(f"unknown key {where}.{typed}.{nearest(str(typed), known)}")
        if key in result:
            raise InputError(f"{where}.{key} is given twice, in different spellings.")
        result[key] = value
    return result


@functools.lru_cache(1024)
def _letters(text: str) -> str:
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", text)).lower()
