"""Which grids are too large for any model."""

from math import prod

import numpy as np

from npe2storm.errors import InputError
from npe2storm.space.grid import Grid, shape_text

MOST_BUILT = 60_000_000  # transitions, of about 60 bytes while they are built
MOST_PER_AXIS = 100_000  # cells
MOST_VARIABLES = 8


def most_built(budget: int | None) -> int:
    return max(MOST_BUILT, 3 * (budget or 0))


def require_room(grid: Grid, actions: int, budget: int | None) -> None:
    """As far as can be told without a law: a cell's image meets two landing states on each axis."""
    if len(grid.axes) > MOST_VARIABLES:
        raise InputError(
            f"there are {len(grid.axes)} variables, and the default method's work doubles several "
            f'times with each; use at most {MOST_VARIABLES}, or method = "empirical"'
        )
    if max(grid.shape) > MOST_PER_AXIS:
        name = grid.names[int(np.argmax(grid.shape))]
        raise InputError(f"{name} has {max(grid.shape):,} cells; the limit is {MOST_PER_AXIS:,}")
    if grid.n_cells * actions * 2 ** (1 + sum(axis.values is None for axis in grid.axes)) > most_built(
        budget
    ):
        raise too_large(grid, actions, budget)


def too_large(grid: Grid, actions: int, budget: int | None) -> InputError:
    share = (most_built(budget) / (2 * actions * grid.n_cells)) ** (1 / len(grid.axes)) / 16
    shape = tuple(max(int(cells * min(share, 0.6)), 1) for cells in grid.shape)
    mend = (
        f"{shape_text(shape)} cells would fit" if prod(shape) > 1 else "use fewer state variables or actions"
    )
    return InputError(f"{shape_text(grid.shape)} cells with {actions} action(s) do not fit in memory; {mend}")
