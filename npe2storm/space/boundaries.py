"""Which cell a value belongs to when it lies exactly on a line, where `<` and `<=` differ.

It goes to the cell above, unless the regions say that it is like the cell below. If it is like neither
and has positive probability, as a level that stops at 0 has, it gets a cell of its own.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.space.axis import ROUNDING, SLIVER, Axis, ValueAxis, midway
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region

MOST_PROBES = 5000  # on the plane of one line; they only choose its side, and labels stay sound either way


def settle_boundaries(grid: Grid, regions: Collection[Region], seen: Sequence[Floats]) -> Grid:
    """`seen` has, for each axis, values that are known to occur."""
    axes: list[Axis] = []
    for index, axis in enumerate(grid.axes):
        if isinstance(axis, ValueAxis):
            axes.append(axis)
            continue
        has_mass = np.isin(axis.lines, seen[index] if axis.values is None else axis.values)
        has_mass[[0, -1]] |= axis.clips
        cuts = np.array([cut for region in regions for cut in region.cuts(index)])
        cut_lines = np.searchsorted(
            axis.lines, cuts[(axis.lo < cuts) & (cuts < axis.hi)] - ROUNDING * axis.length
        )
        like_below, like_above = np.ones((2, len(axis.lines)), bool)
        for line in np.union1d(np.flatnonzero(has_mass), cut_lines) if regions else ():
            like_below[line], like_above[line] = _likeness(grid, regions, index, float(axis.lines[line]))
        axes.append(_with_sides(axis, has_mass, like_below, like_above))
    return Grid(tuple(axes))


def _likeness(grid: Grid, regions: Collection[Region], index: int, line: float) -> tuple[bool, bool]:
    """Whether every region is the same on the line as just below it, and as just above it."""
    others = [axis.centres if axis.values is None else axis.values for axis in grid.axes]
    others[index] = np.array([line])
    if prod(map(len, others)) <= MOST_PROBES:
        probes = mesh(others)
    else:
        rng = np.random.default_rng(0)
        probes = np.column_stack([rng.choice(places, MOST_PROBES) for places in others])
    nudge = SLIVER * grid.axes[index].length * (np.arange(len(others)) == index)
    below, on, above = (
        np.array([region.contains(probes + side * nudge) for region in regions]) for side in (-1, 0, 1)
    )
    return np.array_equal(on, below), np.array_equal(on, above)


def _with_sides(axis: Axis, has_mass: Bools, like_below: Bools, like_above: Bools) -> Axis:
    like_below[0] = like_above[-1] = False  # the range's ends are inside it
    if axis.is_mode:  # each selects a law of its own, so none shares a cell
        assert axis.values is not None
        lines = np.r_[axis.lo, axis.values[1:], axis.hi]
        return _between_values(axis, lines, np.zeros(len(lines), bool))
    if axis.values is not None:  # a value that is alone in its cell needs no other
        like_above[:-1] |= np.histogram(axis.values, axis.lines)[0] == 1
    alone = has_mass & ~like_below & ~like_above
    goes_below = like_below & ~like_above
    goes_below[-1] = True
    line = np.repeat(np.arange(len(alone)), 1 + alone)
    lines, second = axis.lines[line], np.r_[False, np.diff(line) == 0]
    border_is_above = np.where(alone[line], second, goes_below[line])
    if axis.values is not None:
        return _between_values(axis, lines, border_is_above)
    room = np.where(has_mass[line], SLIVER / 2 * axis.length, border_is_above * np.spacing(np.abs(lines)))
    shifts = np.where(border_is_above, room, -room)
    shifts[[0, -1]] = 0
    return replace(axis, lines=lines, shifts=shifts if shifts.any() else None, atoms=axis.lines[has_mass])


def _between_values(axis: Axis, lines: Floats, border_is_above: Bools) -> Axis:
    """Borders midway between the values. A cell that holds none joins the one below."""
    values = axis.values
    assert values is not None
    tolerance = np.where(border_is_above, ROUNDING, -ROUNDING) * axis.length
    count_below = np.searchsorted(values, lines + tolerance)
    count_below[-1] = len(values)
    kept = np.r_[np.diff(count_below) > 0, True] & (count_below > 0)
    kept[0] = True
    shifts = midway(values)[count_below[kept]] - lines[kept]
    if axis.clips:
        shifts[[0, -1]] = 0
    return replace(axis, lines=lines[kept], shifts=shifts)
