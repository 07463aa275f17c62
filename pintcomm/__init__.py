"""GPU communication for time-parallel solvers, and a PDE solver built on it.

Names load on first use, so a program that wants only the communicator pays only for that.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "errors": (
        "PintcommError",
        "InputError",
        "ConvergenceError",
        "CommError",
        "CommTimeout",
        "Stop",
    ),
    "device": ("Device", "cpu_device", "get_device", "get_array_module", "to_device", "copyto"),
    "comm.nccl_comm": ("NCCLComm",),
    "comm.messages.requests": ("Request", "Prequest"),
    "comm.arrays": ("Communicator",),
    "settings": ("Case", "Domain", "Time", "Method", "Parallel", "Output", "Pint"),
    "output": ("load",),
    "simulation.run": ("run",),
    "simulation.steering.simulation": ("Simulation",),
    "simulation.solve": ("solve",),
    "problems": ("Problem",),
    "tools.study": ("study",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "ivp":
        return import_module(f"{__name__}.ivp")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "ivp"])
