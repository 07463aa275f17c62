"""Which keys have no meaning for one of the methods that a study or a scan compares."""

from collections.abc import Mapping
from typing import Any

from pintcomm.settings import Method, Pint
from pintcomm.settings.layout import KEYS
from pintcomm.settings.methods import INTEGRATORS, ONE_STEP, SDC, SDC_KEYS, SWEEPERS
from pintcomm.settings.pint_table import OWN_KEYS, PFASST, keys_without_meaning
from pintcomm.settings.values import choice


def idle_keys(method: Method, pint: Pint, changes: Mapping[str, Any]) -> set[str]:
    """List the keys that the method would refuse, once `changes` have chosen it."""

    def chosen(key: str, now: str, default: str, choices: Any) -> str:
        return choice(changes.get(key, now) or default, key, choices)

    integrator = chosen("method.integrator", method.integrator, SDC, INTEGRATORS)
    sweeper = chosen("method.sweeper", method.sweeper, Method.sweeper, SWEEPERS)
    in_time = chosen("pint.method", pint.method, PFASST, OWN_KEYS)
    kind, has_slices = ONE_STEP.get(integrator) or SWEEPERS[sweeper], Pint(in_time).has_slices

    idle = {f"pint.{key}" for key in keys_without_meaning(in_time)}
    if not kind.has_solves:
        idle.add("method.implicit")
    if not kind.adapts:
        idle.add("time.tolerance")
    if not kind.iterates:
        idle |= {"parallel.nodes", *(f"method.{key}" for key in SDC_KEYS)}
    if not (kind.iterates or has_slices):
        idle |= {"method.coarsen", "parallel.time", "parallel.batch"}
        idle |= {f"pint.{key}" for key in KEYS["pint"]}
    return idle
