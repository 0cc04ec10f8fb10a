"""The sub-cells on which values are kept, and the even lattice on which they are convolved.

An expectation is computed at *points*. On a continuous axis those are the sub-cells' ends, and a sub-cell
takes its value from both. On an axis of few values, each is a sub-cell and its only point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import Span
from npe2storm.space.axis import SLIVER, Axis
from npe2storm.space.grid import Grid

FEWEST_PER_AXIS = {1: 1000, 2: 80}  # sub-cells; so many cost next to nothing
MOST_GRAINS = {1: 2000}  # across an axis, and else 200; or one without noise would take the whole budget
MOST_FOR_VALUES = 2000  # lattice cells; only values that are very unevenly spaced would need more


@dataclass(frozen=True, eq=False)
class SubAxis:
    coarse: Axis
    fine: Axis
    spacing: float  # of the lattice, whose cell j starts at lo + j * spacing
    is_continuous: bool

    @classmethod
    def of(cls, axis: Axis, width: float, limits: Floats, switches: Sequence[float] = ()) -> "SubAxis":
        """The point mass at each of the `limits` gets a sub-cell, and none spans one of the `switches`."""
        if size := lattice_for_values(axis, width):
            assert axis.values is not None
            lines = np.r_[axis.lo, (axis.values[1:] + axis.values[:-1]) / 2, axis.hi]
            return cls(axis, replace(axis, lines=lines), axis.length / size, False)
        counts = parts(axis, width)
        lines = np.concatenate(
            [np.linspace(a, b, n, endpoint=False) for a, b, n in zip(axis.lines, axis.lines[1:], counts)]
        )
        sliver = SLIVER * axis.length
        within = limits[(limits >= axis.lo) & (limits <= axis.hi)]
        lines = np.unique(
            np.r_[lines, axis.hi, within - sliver, within + sliver, switches].clip(axis.lo, axis.hi)
        )
        # Where region edges cut a few cells, the lattice still matches the sub-cells of all the others.
        usual = np.median(np.repeat(np.diff(axis.lines) / counts, counts))
        spacing = axis.length / min(round(axis.length / usual), 2 * counts.sum())
        return cls(axis, replace(axis, lines=lines, values=None), spacing, True)

    @cached_property
    def points(self) -> Floats:
        return self.fine.lines if self.fine.values is None else self.fine.values

    @cached_property
    def around_points(self) -> Span:
        """The stretch that each point speaks for."""
        if not self.is_continuous:
            return self.points, self.points
        return np.r_[self.fine.lo, self.fine.centres], np.r_[self.fine.centres, self.fine.hi]

    @property
    def size(self) -> int:
        """Lattice cells within the range."""
        return round(self.coarse.length / self.spacing)

    def overlaps(self, first: int, last: int, limits: Floats) -> tuple[Ints, Floats]:
        """For lattice cells `first` to `last`: the slots of `fine` that a next state there ends up in,
        and their shares. Both (overlaps, lattice cells), padded with shares of 0."""
        lines = (self.fine.lines - self.fine.lo) / self.spacing
        cells = np.arange(first, last + 1)
        if self.fine.wraps:
            cells %= self.size
        start, end = cells.min(), cells.max() + 1
        cuts = np.union1d(np.arange(start, end + 1), lines[(lines > start) & (lines < end)])
        real = np.diff(cuts) > 1e-3  # not slivers, which only a saturation reaches
        middle, share = ((cuts[1:] + cuts[:-1]) / 2)[real], np.diff(cuts)[real]
        slot = self.fine.slot((self.fine.lo + middle * self.spacing).clip(*limits))
        ends = np.searchsorted(middle, [cells, cells + 1])
        index = ends[0] + np.arange((ends[1] - ends[0]).max())[:, None]
        shares = np.where(index < ends[1], share[index.clip(max=ends[1] - 1)], 0)
        return slot[index.clip(max=ends[1] - 1)], (shares / shares.sum(0)).astype(np.float32)


def parts(axis: Axis, width: float) -> Ints:
    """Sub-cells in each cell of a continuous axis."""
    return np.ceil(np.diff(axis.lines) / width - 1e-6).astype(int).clip(1)


def lattice_for_values(axis: Axis, width: float) -> int:
    """The lattice cells along an axis whose values are each a sub-cell; 0 if they lie too close for that.

    A mode moves by whole steps, so two lattice cells a value keep it exact. A count's trend and residuals
    are fractions that add up to about a whole step, and up to six leave room for their rounding."""
    if axis.values is None:
        return 0
    gaps = np.diff(axis.values)
    if axis.most_values > 1 and gaps.min() < width:
        return 0
    is_even = np.ptp(gaps) < 1e-6 * gaps.min()
    per_value = 2 if axis.is_mode and is_even else 2 * np.clip(gaps.min() // (2 * width), 1, 3)
    return min(round(axis.length / gaps.min() * per_value), max(MOST_FOR_VALUES, 2 * len(axis.values)))


def sub_widths(grid: Grid, grain: Floats, most_points: float, most_lattice_cells: float) -> Floats:
    """Sub-cells a small part of a grain wide, or as near to that as the budget allows. So the budget
    goes to the axes where the noise is smallest against a cell."""

    def affordable(widths: Floats) -> bool:
        points, lattice = [], []
        for axis, width in zip(grid.axes, widths):
            size, count = lattice_for_values(axis, width), int(parts(axis, width).sum())
            points.append(len(axis.values) if size and axis.values is not None else count + 1)
            lattice.append(size or count)
        return prod(lattice) <= most_lattice_cells and prod(points) <= most_points

    d, lengths = dimensions(grid), grid.hi - grid.lo
    cell = np.array([np.diff(axis.lines).max() for axis in grid.axes])
    grain = np.maximum(grain, lengths / MOST_GRAINS.get(d, 200))
    widths = np.minimum(grain / TUNING.subcells_per_grain[d > 2], cell / 2)
    widths = np.minimum(widths, lengths / FEWEST_PER_AXIS.get(d, 1))
    while not affordable(widths) and (widths < cell).any():
        widths *= 1.03
    return widths


def dimensions(grid: Grid) -> int:
    """Of the axes that are no modes."""
    return max(sum(not axis.is_mode for axis in grid.axes), 1)


def soften(mean: Floats, least: Floats, roughness: float) -> Floats:
    """A lower bound on what noise makes of a value that varies across a sub-cell: smooth noise sees
    the mean, and noise that is small against the sub-cell may see only the least."""
    return mean + np.float32(roughness) * (least - mean) if roughness else mean


def between_neighbours(values: Floats, roughness: Floats, along: Sequence[bool] | None = None) -> Floats:
    """From values at points, on the last axes of `values`, to one between each two; only `along` some
    axes."""
    for index, rough in enumerate(roughness):
        if along is None or along[index]:
            left, right = neighbours(values, index - len(roughness))
            least = np.minimum(left, right)
            values = least if rough == 1 else soften((left + right) / 2, least, rough)
    return values


def neighbours(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """All but the last along an axis, and all but the first."""
    before = (slice(None),) * (axis % values.ndim)
    return values[(*before, slice(-1))], values[(*before, slice(1, None))]
