"""Warning of fixed sweeps that make a mode grow which should not."""

import numpy as np

from pintcomm.equations.problem import DiscreteEquations
from pintcomm.settings import Time
from pintcomm.simulation.models import Demands
from sweepers.stability import amplification


def amplification_warning(problem: DiscreteEquations, demands: Demands, time: Time) -> str | None:
    """Give a warning if one is due. It looks at the implicit part alone, and is collective."""
    method = demands.method
    if not (method.sweeps and time.dt and problem.system.couplings and method.kind.has_solves):
        return None
    if time.tolerance or method.coarsen:
        return None
    z = time.dt * problem.sample_eigenvalues()
    with np.errstate(all="ignore"):
        factors = np.nan_to_num(
            abs(amplification(demands.schemes[0], method.sweeps, z)), nan=np.inf
        )
    # A mode that only oscillates may drift a little, as under most schemes, but not tenfold.
    round_off = 1e-9 * abs(z)
    limits = np.where(
        z.real < -round_off, 1 + 1e-9, 10 ** min(time.dt / (time.end - time.start), 1)
    )
    wrong = factors[(z.real <= round_off) & (factors > limits)]
    worst = problem.space.gather(np.asarray(wrong.max(initial=0))).max()
    if not worst:
        return None
    implicit = method.implicit if isinstance(method.implicit, str) else "the given matrix"
    return (
        f"method.sweeps = {method.sweeps} with {implicit} on {demands.schemes[0].rule.title} "
        f"amplifies a mode that should not grow, by {worst:.3g} a step. "
        "Use method.residual, more sweeps or a smaller time.dt."
    )
