"""How many sub-cells a problem can afford, and which grids are too large for any."""

from math import prod

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.errors import InputError
from npe2storm.solvers.adaptive.subcells.lattice import dimensions, sub_widths
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw
from npe2storm.space.grid import Grid, shape_text

READS = 6e8  # lattice values read in one backup of a short recursion
SHORT = 12  # steps; longer recursions get a smaller budget
LOOP_SWEEPS = 150  # what a stage that repeats is taken to cost
POINTS = 6e6  # vertices times actions
VERTICES = {1: 20_000, 2: 250_000}  # beyond these, more sub-cells buy too little; else the next
MOST_VERTICES = 2e6
VERTICES_PER_SAMPLE = 60
LATTICE = 1.2e7  # cells of all transforms, padding included

# With no sub-cells at all, a problem is refused beyond these.
MOST_COORDINATES = 6e7  # cell corners times actions times dimensions
MOST_READS = 6e9
MOST_LATTICE = 1e8
MOST_PER_AXIS = 100_000  # cells
MOST_VARIABLES = 8


def widths_for(grid: Grid, actions: list[ActionLaw], sweeps: int) -> Floats:
    """The width of a sub-cell on each axis, for a recursion of so many steps."""
    laws = {action.law for action in actions}
    grain = np.min([np.minimum(law.noise.grain, law.source_grain) for law in laws], axis=0)
    corners = max(2 ** sum(count > 1 for count in law.noise.nodes.counts) for law in laws)
    effort = SHORT / max(sweeps, SHORT)
    budget = min(
        effort * READS / (_reads(len(grid.axes)) * corners * len(actions)),
        POINTS / len(actions),
        # Few samples leave an error that dwarfs the sub-cells'.
        VERTICES_PER_SAMPLE * (200 + max(len(law.residuals) for law in laws)),
        VERTICES.get(dimensions(grid), MOST_VERTICES) if grid.n_cells < 60_000 else MOST_VERTICES,
    )
    return sub_widths(grid, grain, budget, effort * LATTICE / _padding(grid, actions))


def require_room(grid: Grid, actions: int) -> None:
    if len(grid.axes) > MOST_VARIABLES:
        raise InputError(
            f"there are {len(grid.axes)} variables, and the default method's work doubles several "
            f'times with each; use at most {MOST_VARIABLES}, or method = "empirical"'
        )
    if max(grid.shape) > MOST_PER_AXIS:
        name = grid.names[int(np.argmax(grid.shape))]
        raise InputError(f"{name} has {max(grid.shape):,} cells; the limit is {MOST_PER_AXIS:,}")
    if (excess := _excess(grid.shape, actions)) > 1:
        raise _too_large(grid, actions, excess)


def require_room_for_noise(grid: Grid, actions: list[ActionLaw]) -> None:
    """What only the fitted laws can tell."""
    if (excess := grid.n_cells * _padding(grid, actions) / MOST_LATTICE) > 1:
        raise _too_large(grid, len(actions), excess)


def _padding(grid: Grid, actions: list[ActionLaw]) -> float:
    """Lattice cells per sub-cell. A node's transform covers its share of the ranges, and all that its
    noise reaches from there."""
    noises = {action.law.noise for action in actions}
    reach = np.max([np.ptp(noise.residuals, axis=0) for noise in noises], axis=0) / (grid.hi - grid.lo)
    counts = np.array([noise.nodes.counts for noise in noises])
    each = np.prod(np.minimum(3 / counts[:, : len(reach)], 1) + reach.clip(max=2), axis=1)
    return float(np.max(counts.prod(1) * each)) * len(noises) ** 0.5


def _reads(d: int) -> int:
    """At most, per point: the corners around its image, and around both ends of its box on each axis."""
    return 2**d * (2 * d + 1)


def _excess(shape: tuple[int, ...], actions: int) -> float:
    points, d = prod(cells + 1 for cells in shape) * actions, len(shape)
    return max(points * d / MOST_COORDINATES, points * _reads(d) / MOST_READS)


def _too_large(grid: Grid, actions: int, excess: float) -> InputError:
    shape = tuple(max(1, int(cells / excess ** (1 / len(grid.axes)))) for cells in grid.shape)
    while _excess(shape, actions) > 1 and max(shape) > 1:
        shape = tuple(max(1, int(cells * 0.95)) for cells in shape)
    fits = _excess(shape, actions) <= 1 and shape != grid.shape
    mend = f"{shape_text(shape)} cells would fit" if fits else "use fewer state variables or actions"
    return InputError(f"{shape_text(grid.shape)} cells with {actions} action(s) do not fit in memory; {mend}")
