"""Random cases for comparing the paths of the transforms: any equation, method and output."""

import random

from tests.equations.random_cases import RandomCase, RandomLayer
from tests.equations.random_flows import RandomFlow

_DT = 0.004
_RUNGE_KUTTA = ["euler", "rk222", "rk443", "ark324"]
_TERMS = (
    *("u*dx(u)", "dx(u**2)", "u*v", "u**3", "v", "dx(v)", "dx(u)*dx(v)", "lap(u*v)/20", "1"),
    *("sin(x)", "sin(x - t)", "cos(t)", "t*u", "cos(x)*u", "cos(x + t)*dx(u)", "a*u*v", "a*dx(v)"),
    *("u*mean(v**2)", "mean(u)", "max(abs(dx(u)))*v", "dx(u*dx(u*v))/9", "u*inv_lap(u*v)"),
    *("filter(u*v, exp(-a*k))", "u*filter(v, 1/(1 + k**2))", "abs(u)**2*u", "imag(u)", "real(v)"),
    *("white_noise(1)/9", "u*white_noise(2)/9", "dx(white_noise(1))/9", "where(t < 1, u, 0)*v"),
    *("u*dx(sin(x)*mean(u*dx(v)))", "mean(u*mean(v*u))*cos(x)", "noise(3)*u", "(a - 0.3)*u**2"),
)
_DIAGNOSTICS = (
    *("mean(abs(u)**2)", "max(abs(u))", "min(real(u))", "integral(u**3)", "mean(u*dx(u)**2)"),
    *("max(abs(dx(u*u)))", "mean(abs(u - mean(u))**3)", "dx(u)", "u*lap(u)", "mean(cos(x + t)*u)"),
    *("max(abs(u))/mean(abs(dx(u)) + 1)", "mean(imag(u) + t)", "max(cos(x - t))", "mean(u)"),
)


class _Periodic(RandomCase):
    def _boundaries(self):
        return ["periodic" for _ in self._axes]


class _PeriodicLayer(RandomLayer):
    def _boundaries(self):
        return [*("periodic" for _ in super()._boundaries()[1:]), "chebyshev"]


class _Plain:
    """Few and short terms, since those take the planners' short cuts."""

    def __init__(self, seed):
        choose = random.Random(f"plain {seed}").choice
        axes, fields = "xyz"[: choose([1, 1, 2, 2, 3])], choose(["u", "u", "uv"])
        unit = choose(["", "", "*(1 + 0.5j)"])

        def equation(name):
            terms = [choose(_TERMS) for _ in range(choose([0, 1, 1, 1, 2, 3]))]
            terms = [term.replace("dx", f"d{choose(axes)}") for term in terms]
            terms += choose([[f"lap({name})/9"], [f"a*lap({name})"], [f"-{name}"]])
            return " + ".join(terms)

        phase = " + ".join(axes)
        self.tables = {
            "equations": {name: equation(name) for name in fields},
            "definitions": {} if "v" in fields else {"v": "u"},
            "initial": {
                f: f"exp(sin({phase} + {ord(f)})/2 - cos({axes[-1]})/3){unit}" for f in fields
            },
            "diagnostics": {},
            "domain": {"shape": [8] * len(axes), "bounds": [0, "2*pi"]},
        }


def random_run(seed):
    """The tables of a case that the tuned paths can serve, but perhaps not on a coarse level."""
    choose = random.Random(f"run {seed}").choice
    kind = choose([_Plain, _Plain, _Plain, _Periodic, _PeriodicLayer, RandomFlow])
    tables = (kind(seed, dimensions=(2, 2, 3)) if kind is _PeriodicLayer else kind(seed)).tables
    domain, field = tables["domain"], "T" if kind is RandomFlow else "u"
    lengths = [8, 12] if len(domain["shape"]) == 3 else [8, 12, 14, 20, 24]
    domain["shape"] = [choose([*lengths, 9]) for _ in domain["shape"][1:]] + [choose(lengths)]
    if kind is _PeriodicLayer:
        domain["shape"] = [*domain["shape"][1:], choose([15, 16, 18])]
    domain["dealias"] = choose([False, False, True, True, 0.5])
    start = tables.get("time", {}).get("start", 0)
    tables["time"] = {"start": start, "end": start + 3.5 * _DT, "dt": _DT}
    tables["parameters"] = {"a": 0.2}
    tables["initial"][field] = f"({tables['initial'][field]})*(a + 0.7)"
    if choose([False, False, True]):
        tables["ensemble"] = {"a": choose([[0.1, 0.3], [0.2, 0.3, 0.5]])}
    for number in range(choose([0, 1, 3])):
        tables["diagnostics"][f"d{number}"] = choose(_DIAGNOSTICS).replace("u", field)
    if kind is RandomFlow and choose([False, True]):
        tables["time"]["cfl"] = {"u": 0.01}
    if kind is _Plain and len(domain["shape"]) < 3 and choose([False] * 7 + [True]):
        tables["time"]["dt"] = _DT / 30  # A GPU queues the steps of so long a run.
    tables["parallel"] = {"threads": choose([1, 1, 2, 3])}
    is_diagonal = all(isinstance(text, str) for text in tables["equations"].values())
    _choose_method(tables, choose, is_diagonal)
    tables["method"]["precision"] = choose(["double", "double", "double", "single"])
    tables["output"] = choose([{}, {"every": 1.3 * _DT}])
    return tables


def _choose_method(tables, choose, is_diagonal):
    time, has_walls = tables["time"], "walls" in tables
    is_noisy = "white_noise" in str(tables["equations"])
    one_step = choose(_RUNGE_KUTTA + ["etdrk2", "etdrk4"] * is_diagonal)
    sdc = {"nodes": choose([1, 2, 3]), "sweeper": choose(["imex", *["exponential"] * is_diagonal])}
    if sdc["nodes"] > 1 and not has_walls:
        sdc["quadrature"] = choose(["radau-right", "radau-right", "lobatto", "gauss"])
    if sdc["sweeper"] == "imex":
        sdc |= choose([{}, {}, {"explicit": "EE"}, {"implicit": "MIN-SR-S"}])
    swept = {**sdc, "sweeps": choose([1, 2, 3])}
    family = choose(["step", "step", "sweeps", "sweeps", "residual", "levels", "adaptive", "block"])
    tables["method"] = {"integrator": one_step}
    if family in ("sweeps", "residual"):
        tables["method"] = swept if family == "sweeps" else sdc
    elif family == "levels":
        tables["method"] = {**choose([sdc, swept]), "coarsen": [choose([2, 2, 1])]}
    elif family == "adaptive" and not is_noisy:
        time["tolerance"], time["max_dt"] = 1e-3, _DT
        tables["method"] = choose([{"integrator": "ark324"}, {**sdc, "nodes": 3}])
    elif family == "block" and "cfl" not in time:
        time["end"] = time["start"] + 6.5 * time["dt"]
        tables["parallel"]["batch"] = choose([2, 3])
        name = choose(["pfasst", "paradiag", *["parareal", "mgrit"] * (not is_noisy)])
        tables["pint"] = {"method": name, "iterations": 2}
        if name in ("parareal", "mgrit"):
            tables["pint"]["ratio"] = 2 if name == "parareal" else [2]
            tables["method"] = choose([tables["method"], swept])
        else:
            tables["method"] = {"nodes": 2} if name == "paradiag" else sdc
        if name != "paradiag" and "nodes" in tables["method"]:
            tables["method"]["coarsen"] = choose([[], [2]])
