"""Landing states as fine as a budget allows and the problem's properties need."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.layout import Allowed, Layout
from npe2storm.abstraction.profile import Loss, Profile
from npe2storm.arrays import Floats, Ints
from npe2storm.space.axis import SLIVER, Axis
from npe2storm.space.grid import Grid

MOST_TRIALS = 4
# With more axes, a budget buys landing states that are still wider than the noise, and each is dear to probe.
MOST_AXES = 4
AIM = 0.95  # of the budget


def with_landing_states(
    plain: Layout,
    build: Callable[[Grid], Layout],
    allowed: Allowed,
    profile: Profile,
    loss: Loss,
    enough: float,
    cuts: Sequence[Floats],
) -> Layout:
    """`plain` if they would gain nothing or not fit. `loss` and `enough` are as for `Profile.refinements`,
    and `cuts` are lines that they need on each axis."""
    grid = profile.grid
    has_too_many = sum(axis.most_values > 1 for axis in grid.axes) > MOST_AXES
    if not allowed.landing or has_too_many or 2 * plain.transitions > allowed.limit:
        return plain
    refinements = profile.refinements(loss, enough) if 2 * plain.transitions < allowed.budget else []
    smooth = any(
        axis.most_values > 1 and loss(i, np.diff(axis.lines).min()) < 1 for i, axis in enumerate(grid.axes)
    )
    added = np.eye(len(grid.axes))[[axis for axis, _ in refinements]].cumsum(0)
    per_cell = np.r_[1, np.prod(1 + added / grid.shape, axis=1)]  # landing states, after each refinement

    # With r landing states a cell, there are 1 + r times the rows. They grow as some power of r, which is
    # 1 where the noise is wide against a landing state and 0 where it is narrow; each trial corrects it.
    power, trials = 1.0, dict[int, Layout]()
    for _ in range(MOST_TRIALS):
        sizes = plain.transitions * (1 + per_cell) * per_cell**power
        count = max(int(np.searchsorted(sizes, AIM * allowed.budget)) - 1, 0)
        if count in trials or not (count or smooth):
            break
        trials[count] = landed = build(_refined(grid, refinements[:count], cuts))
        if not count or 2 * AIM - 1 <= landed.transitions / allowed.budget <= 1:
            break
        power += np.log(landed.transitions / sizes[count]) / np.log(per_cell[count])
    fitting = [count for count, landed in trials.items() if landed.transitions <= allowed.budget]
    if not trials or (landed := trials[max(fitting, default=min(trials))]).transitions > allowed.limit:
        return plain
    return landed


def _refined(grid: Grid, refinements: Sequence[tuple[int, int]], cuts: Sequence[Floats]) -> Grid:
    """With further lines at `cuts`, axis by axis."""
    parts = [np.ones(axis.cells, int) for axis in grid.axes]
    for axis, slab in refinements:
        parts[axis][slab] += 1
    return Grid(tuple(map(_divided, grid.axes, parts, cuts)))


def _divided(axis: Axis, parts: Ints, cuts: Floats) -> Axis:
    places = [cell + np.arange(1, count) / count for cell, count in enumerate(parts) if count > 1]
    inner = np.interp(np.concatenate([[], *places]), np.arange(axis.cells + 1), axis.lines)
    inner = np.r_[inner, cuts[(axis.lo < cuts) & (cuts < axis.hi)]]
    if axis.values is not None:  # between two values, so that every part holds some
        above = np.searchsorted(axis.values, inner).clip(1, len(axis.values) - 1)
        inner = (axis.values[above - 1] + axis.values[above]) / 2
    inner = np.unique(inner)
    after = np.searchsorted(axis.lines, inner)
    is_new = np.minimum(axis.lines[after] - inner, inner - axis.lines[after - 1]) > SLIVER * axis.length / 4
    return replace(axis, lines=np.union1d(axis.lines, inner[is_new]))
