"""The sub-cells on which values are kept, and the even lattice on which they are convolved."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.space.axis import SLIVER, Axis
from npe2storm.space.grid import Grid

FEWEST_PER_AXIS = {1: 1000, 2: 80}  # sub-cells; so many cost next to nothing


@dataclass(frozen=True, eq=False)
class SubAxis:
    coarse: Axis
    fine: Axis
    spacing: float  # of the lattice, whose cell j starts at lo + j * spacing

    @classmethod
    def of(cls, axis: Axis, width: float, limits: Floats) -> "SubAxis":
        counts = parts(axis, width)
        lines = np.concatenate(
            [np.linspace(a, b, n, endpoint=False) for a, b, n in zip(axis.lines, axis.lines[1:], counts)]
        )
        sliver = SLIVER * (axis.hi - axis.lo)
        within = limits[(limits >= axis.lo) & (limits <= axis.hi)]
        lines = np.unique(np.r_[lines, axis.hi, within - sliver, within + sliver].clip(axis.lo, axis.hi))
        # Where region edges cut a few cells, the lattice still matches the sub-cells of all the others.
        usual = np.median(np.repeat(np.diff(axis.lines) / counts, counts))
        spacing = (axis.hi - axis.lo) / min(round((axis.hi - axis.lo) / usual), 2 * counts.sum())
        return cls(axis, replace(axis, lines=lines), spacing)

    @cached_property
    def starts(self) -> Ints:
        """Each cell's first sub-cell."""
        return np.searchsorted(self.fine.lines, self.coarse.lines[:-1])

    @cached_property
    def owner(self) -> Ints:
        """Each sub-cell's cell."""
        return np.searchsorted(self.starts, np.arange(self.fine.cells), "right") - 1

    @property
    def size(self) -> int:
        """Lattice cells within the range."""
        return round((self.coarse.hi - self.coarse.lo) / self.spacing)

    def overlaps(self, first: int, last: int, limits: Floats) -> tuple[Ints, Floats]:
        """For lattice cells `first` to `last`: the slots of `fine` that a next state there ends up in,
        and their shares. Both (overlaps, lattice cells), padded with shares of 0."""
        lines = (self.fine.lines - self.fine.lo) / self.spacing
        cells = np.arange(first, last + 1)
        if self.fine.wraps:
            cells %= self.size
        start, end = cells.min(), cells.max() + 1
        cuts = np.union1d(np.arange(start, end + 1), lines[(lines > start) & (lines < end)])
        real = np.diff(cuts) > 1e-3
        middle, share = ((cuts[1:] + cuts[:-1]) / 2)[real], np.diff(cuts)[real]
        slot = self.fine.slot((self.fine.lo + middle * self.spacing).clip(*limits))
        ends = np.searchsorted(middle, [cells, cells + 1])
        index = ends[0] + np.arange((ends[1] - ends[0]).max())[:, None]
        shares = np.where(index < ends[1], share[index.clip(max=ends[1] - 1)], 0)
        return slot[index.clip(max=ends[1] - 1)], (shares / shares.sum(0)).astype(np.float32)


def parts(axis: Axis, width: float) -> Ints:
    """Sub-cells in each cell."""
    return np.ceil(np.diff(axis.lines) / width - 1e-6).astype(int).clip(1)


def sub_widths(grid: Grid, grain: Floats, most_vertices: float, most_sub_cells: float) -> Floats:
    """Sub-cells a small part of a grain wide, or as near to that as the budget allows. So the budget
    goes to the axes where the noise is smallest against a cell."""

    def affordable(widths: Floats) -> bool:
        counts = [int(parts(axis, width).sum()) for axis, width in zip(grid.axes, widths)]
        return prod(counts) <= most_sub_cells and prod(count + 1 for count in counts) <= most_vertices

    cell = np.array([np.diff(axis.lines).max() for axis in grid.axes])
    floor = (grid.hi - grid.lo) / (200 if len(cell) > 1 else 2000)  # or an axis without noise would take all
    widths = np.minimum(np.maximum(grain, floor) / (8 if len(cell) < 3 else 4), cell / 2)
    widths = np.minimum(widths, (grid.hi - grid.lo) / FEWEST_PER_AXIS.get(len(cell), 1))
    while not affordable(widths) and (widths < cell).any():
        widths *= 1.03
    return widths


def soften(mean: Floats, least: Floats, roughness: float) -> Floats:
    """A lower bound on what noise makes of a value that varies across a sub-cell: smooth noise sees
    the mean, and noise that is small against the sub-cell may see only the least."""
    return mean + np.float32(roughness) * (least - mean) if roughness else mean


def across_sub_cells(values: Floats, roughness: Floats) -> Floats:
    """From values at the vertices, on the last axes of `values`, to one for each sub-cell."""
    for axis, rough in enumerate(roughness, values.ndim - len(roughness)):
        left, right = (values[(slice(None),) * axis + (part,)] for part in (slice(None, -1), slice(1, None)))
        values = (
            np.minimum(left, right)
            if rough == 1
            else soften((left + right) / 2, np.minimum(left, right), rough)
        )
    return values
