"""Warning of a field that ends a run unresolved along a Chebyshev axis."""

from collections.abc import Iterator

import numpy as np

from pintcomm.equations.cautions.members import of_first_member
from pintcomm.equations.symbolic.naming import entry_of
from pintcomm.equations.system import System
from pintcomm.space.space import Space
from sweepers.kernels.backend import Array

_LARGEST_TAIL = 0.05
_FEWEST_MODES = 8
"""With fewer, the last ones may belong to a polynomial that is held exactly."""


def resolution_warnings(system: System, space: Space, state: Array) -> Iterator[str]:
    """Compare a field's last two coefficients, one of each parity, with its largest. Collective."""
    count = len(space.mode_numbers[-1])
    if not system.grid.has_chebyshev or count < _FEWEST_MODES:
        return
    has_mean = all(0 in numbers for numbers in space.mode_numbers)
    rows = state.reshape(len(system.fields), space.members, space.modes)
    own = np.zeros((space.members, 3, len(rows)))
    for row, coefficients in enumerate(rows if space.modes else ()):
        sizes = abs(coefficients)
        parts = (sizes, sizes[:, int(has_mean) :], sizes[:, -2 * (space.modes // count) :])
        own[..., row] = np.transpose([space.backend.to_host(part.max(axis=1)) for part in parts])
    by_member = space.gather(own).max(axis=0)
    yield from of_first_member(system, (_unresolved(system, space, *x) for x in by_member))


def _unresolved(
    system: System, space: Space, whole: np.ndarray, varying: np.ndarray, tails: np.ndarray
) -> Iterator[str]:
    # A small field may be nothing but the others' round-off, or their response to noise.
    floor = 1000 * np.finfo(space.real_dtype).eps * whole.max()
    if system.sources:
        floor = max(floor, _LARGEST_TAIL * varying.max())
    names = np.array([entry_of(field) for field in system.fields])
    for name in dict.fromkeys(names[: sum(system.is_differential)].tolist()):
        tail, size = tails[names == name].max(), varying[names == name].max()
        if tail > max(floor, _LARGEST_TAIL * size):
            yield (
                f"{name} is not resolved along {'xyz'[space.axes[-1]]} at the end: its last "
                f"Chebyshev coefficients are {tail / size:.0%} of its largest, so the result may "
                "be wrong. Raise the last entry of domain.shape, or take shorter steps if it grows."
            )
