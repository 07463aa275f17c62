"""The table [ensemble], which gives parameters a value for each member."""

from collections.abc import Mapping
from typing import Any

from pintcomm.errors import InputError
from pintcomm.language.constants import constant_value
from pintcomm.language.member_errors import naming_member
from pintcomm.language.syntax import parse
from pintcomm.language.tree import names_in
from pintcomm.settings.entries import Entries, read_entries
from pintcomm.settings.ranges import read_range, with_ranges
from pintcomm.settings.values import is_list, number, shown

Ensemble = Mapping[str, tuple[float | complex, ...]]
Constants = Mapping[str, float | complex | tuple[float | complex, ...]]
"""The value of every parameter, or a tuple of one for each member of an ensemble."""


def read_ensemble(table: Any) -> Entries[tuple[float | complex, ...]]:
    ensemble = read_entries(table, "ensemble", _values)
    if len({*map(len, ensemble.values())}) > 1:
        counts = ", ".join(f"{name} has {len(values)}" for name, values in ensemble.items())
        raise InputError(
            f"[ensemble] needs one value of each parameter for each member, but {counts}. List "
            "every combination, and put what all members share under [parameters]."
        )
    return ensemble


def _values(given: Any, key: str) -> tuple[float | complex, ...]:
    if not (len(given) if is_list(given) else read_range(given, key)):
        raise InputError(
            f'{key} must list a value for each member, as [0.1, 0.2] or "1..256" do, '
            f"not {shown(given)}."
        )
    return tuple(number(value, key) for value in with_ranges(given, key))


def resolve_parameters(
    written: Mapping[str, Any], ensemble: Ensemble
) -> tuple[dict[str, Any], Constants]:
    """Work out [parameters], in which the ensemble's values take the place of a parameter's own.

    Gives the table as a case keeps it, with text for what follows the ensemble, and every value.
    """
    known: dict[str, Any] = dict(ensemble)
    table: dict[str, Any] = {}
    for name, value in written.items():
        key = f"parameters.{name}"
        used = names_in(parse(value, key)) if isinstance(value, str) else set()
        if later := used & (written.keys() - known.keys() - {"pi"}):
            raise InputError(f"{key} uses {min(later)!r}, which must be given above it.")
        follows = any(isinstance(known.get(x), tuple) for x in used)
        worked_out = _by_member(value, key, known) if follows else number(value, key, known)
        table[name] = value if follows else worked_out
        known.setdefault(name, worked_out)
    return table, known


def _by_member(text: str, key: str, known: Constants) -> tuple[float | complex, ...]:
    node, values = parse(text, key), []
    for member in range(max(len(x) for x in known.values() if isinstance(x, tuple))):
        own = {name: x[member] if isinstance(x, tuple) else x for name, x in known.items()}
        with naming_member(member):
            values.append(constant_value(node, own))
    return tuple(values)


def label_of(ensemble: Ensemble, member: int) -> str:
    """Name a member with its parameters, as in "member 3 (nu = 0.1)"."""
    values = ", ".join(f"{name} = {values[member]:.12g}" for name, values in ensemble.items())
    return f"member {member} ({values})"


def share_of(members: int, ranks: int, rank: int) -> range:
    """The members of one of the ranks that share them. The first ranks take those left over."""
    each, extra = divmod(members, ranks)
    return range(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))
