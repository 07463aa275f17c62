"""TOML as people type it: `ε = .04`, `end = 2*pi` and `dealias = True` all lack only quotes.

Valid TOML is never touched. A line is mended only after the parser has refused it.
"""

import itertools
import json
import re
import tomllib
from typing import Any

from pintcomm.errors import InputError

_MOST_MENDED_LINES = 100
_STRING = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_ASSIGNMENT = re.compile(rf"""\s*([^\s="'#\[]+)\s*=\s*((?:{_STRING}|[^"'#])*)(?:#.*)?""")
_LOOKALIKES = str.maketrans("“”‘’\u00a0", "\"\"'' ")


def read_document(text: str, source: str) -> dict[str, Any]:
    lines = text.split("\n")
    as_typed = list(lines)
    while True:
        try:
            return tomllib.loads("\n".join(lines))
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"at line (\d+)", str(error))
            index = int(place[1]) - 1 if place else len(text.rstrip().split("\n")) - 1
            mended = _mend(as_typed[index])
            count = sum(line != typed for line, typed in zip(lines, as_typed, strict=True))
            if mended == lines[index] or count >= _MOST_MENDED_LINES:
                raise _refusal(error, f"{source}, line {index + 1}", as_typed[index]) from None
            lines[index] = mended
        except (RecursionError, ValueError):
            raise InputError(f"{source} holds a list too deep or a number too long.") from None


def read_value(text: str) -> Any:
    """A value from the command line: TOML where it is that, `none`, or else plain text."""
    text = text.strip()
    if text.lower() in ("none", "null"):
        return None
    for attempt in (text, _quoted(text)):
        try:
            document = tomllib.loads(f"value = {attempt}")
        except (RecursionError, ValueError):
            continue
        if len(document) == 1:
            return document["value"]
    return text


def split_list(text: str) -> list[str]:
    """The parts between those commas that stand outside brackets and quotes."""
    parts, depth = [""], 0
    for piece in re.findall(rf"{_STRING}|.", text, re.DOTALL):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def _mend(line: str) -> str:
    if re.fullmatch(r"\s*```\w*\s*", line):  # copied from a page of Markdown
        return ""
    line = line.translate(_LOOKALIKES)
    match = _ASSIGNMENT.fullmatch(line)
    if not match or not match[2].strip():
        return line
    key = ".".join(json.dumps(part, ensure_ascii=False) for part in match[1].split("."))
    return f"{key} = {_quoted(match[2].strip())}"


def _quoted(value: str, depth: int = 4) -> str:
    """The value with quotes round each part that TOML would not take."""
    if not value or not depth or value[0] in "\"'{" or _is_toml(value):
        return value
    items = split_list(value[1:-1])
    if value[0] + value[-1] == "[]" or (len(items) > 1 and _is_bracketed(value)):
        return f"[{', '.join(_quoted(item, depth - 1) for item in items)}]"
    return value if value[0] == "[" else json.dumps(value, ensure_ascii=False)


def _is_bracketed(value: str) -> bool:
    """Whether the round bracket that opens the value is the one that closes it."""
    depths = itertools.accumulate((letter == "(") - (letter == ")") for letter in value[:-1])
    return value[-1] == ")" and all(depths)


def _is_toml(value: str) -> bool:
    try:
        tomllib.loads(f"value = {value}")
    except (RecursionError, ValueError):
        return False
    return True


def _refusal(error: Exception, place: str, line: str) -> InputError:
    reason = re.sub(r" \(at .*\)$", "", str(error))
    if reason.startswith("Cannot overwrite"):
        reason = "This key is given twice"
        if key := re.match(r"\s*(\w+\.[xyz][.\w]*)\s*=", line):
            reason += f'. In [walls], a component can override its vector, in quotes: "{key[1]}"'
    elif "\\" in line:
        reason += ". Write a path with / or in single quotes"
    shown = re.sub(r"[\x00-\x1f]", " ", line.strip())[:200]
    return InputError(f"{place}: this is not valid TOML. {reason}.\n    {shown}")
