"""What a fixed number of sweeps does to one mode of the implicit part."""

import numpy as np

from sweepers.preconditioners import Scheme


def amplification(scheme: Scheme, sweeps: int, z: np.ndarray) -> np.ndarray:
    """The factor by which a step multiplies the solution of y' = λy, for each z = λ dt."""
    rule = scheme.rule
    z = z.astype(complex)[:, None, None]
    identity = np.eye(len(rule.points))
    values = np.ones((len(z), len(rule.points), 1), complex)
    for sweep in range(sweeps):
        low_order = scheme.implicit[scheme.stage(sweep)]
        values = np.linalg.solve(identity - z * low_order, 1 + z * (rule.Q - low_order) @ values)
    if rule.ends_on_node:
        return values[:, -1, 0]
    return 1 + z[:, 0, 0] * (values[:, :, 0] @ rule.weights)
