"""Finding start values that are only round-off, which adaptive steps would try to resolve."""

import numpy as np

from pintcomm.equations.symbolic.expressions import COORDINATES, TIME, Expr, is_closed_form
from pintcomm.equations.symbolic.pointwise import compute_on_host
from pintcomm.equations.system import System
from pintcomm.records import Fields
from pintcomm.space.space import Space

_NEGLIGIBLE = 1e-12
_SAMPLES = 4096


def round_off_rows(
    system: System, space: Space, t: float, given: Fields, kept: Fields
) -> list[tuple[int, int]]:
    """Each field and member of which dealiasing has `kept` nothing, or that vanishes everywhere.

    Collective. Smallness alone is no sign, since a field may have any units.
    """

    def largest(values: np.ndarray) -> np.ndarray:
        grid_axes = tuple(range(-min(values.ndim, len(space.axes)), 0))
        return np.resize(abs(values).max(grid_axes, initial=0), space.members)

    sizes = [[largest(part[field.name]) for field in system.fields] for part in (given, kept)]
    before, after = space.gather(np.array(sizes, float)).max(axis=0)
    share = max(_NEGLIGIBLE, 16 * float(np.finfo(space.real_dtype).eps))
    noise = [100 * _sensitivity(system.initial[field], system, t) for field in system.fields]
    rows = []
    for row in range(len(system.fields)):
        # A projection can give a field that was zero a real value, out of the others.
        makers = (
            np.flatnonzero(list(map(len, system.projection[row]))) if system.projection else [row]
        )
        is_noise = np.all([before[maker] <= noise[maker] for maker in makers], axis=0)
        is_lost = after[row] <= share * before[makers].max(axis=0)
        rows += [(row, member) for member in np.flatnonzero(is_noise | is_lost).tolist()]
    return rows


def _sensitivity(expr: Expr, system: System, t: float) -> np.ndarray:
    """How far rounding the coordinates typically moves an expression of nothing else."""
    if not is_closed_form(expr):
        return np.zeros(())
    random, grid = np.random.default_rng(0), system.grid
    places = {
        COORDINATES[axis]: random.choice(grid.axes[axis].coordinates(), _SAMPLES)
        for axis in range(len(grid.shape))
    }
    moved = {symbol: np.nextafter(values, np.inf) for symbol, values in places.items()}
    a, b = (compute_on_host(expr, {TIME: np.asarray(t), **at}) for at in (places, moved))
    change = np.quantile(np.atleast_1d(abs(a - b)), 0.7, axis=-1)
    # A jump that lies on grid points moves it too, but by a value that is no round-off.
    return np.where(change < _NEGLIGIBLE, change, 0.0)
