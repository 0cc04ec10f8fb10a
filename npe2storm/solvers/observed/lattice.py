"""The points at which frequencies are estimated: so close that a cell's extremes lie among them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from npe2storm.arrays import Floats, Ints, mesh
from npe2storm.space.axis import Axis
from npe2storm.space.grid import Grid

MOST_POINTS = 100_000  # beyond the cells' own corners
SPACING = 0.5  # of a bandwidth: an estimate is nearly straight over that distance


@dataclass(frozen=True, eq=False)
class _Line:
    """The points of one axis, and each cell's among them."""

    points: Floats
    first: Ints
    last: Ints

    @classmethod
    def of(cls, axis: Axis, spacing: float) -> "_Line":
        least, greatest = (ends[1:-1] for ends in axis.slot_ends)
        if axis.values is None:  # neighbours share their points
            least, greatest = axis.lines[:-1], axis.lines[1:]
        counts = np.ceil((greatest - least) / spacing).astype(int) + 1
        own = [axis.snapped(np.linspace(*cell)) for cell in zip(least, greatest, counts)]
        # A cell's side that is a point mass belongs to the point's own cell, so the side stands just off it.
        masses, nudge = point_masses(axis), 1e-9 * axis.length
        for points in own:
            if len(masses) and len(points) > 1:
                points[[0, -1]] += np.isin(points[[0, -1]], masses) * [nudge, -nudge]
        points = np.unique(np.concatenate(own))
        first, last = (np.searchsorted(points, [cell[end] for cell in own]) for end in (0, -1))
        return cls(points, first, last)


class Lattice:
    """`widths` are the bandwidths; they grow if the points would be too many."""

    def __init__(self, grid: Grid, widths: Floats) -> None:
        self.grid, self.widths = grid, widths
        cell = np.array([np.diff(axis.lines).max() for axis in grid.axes])
        self.widths = np.maximum(widths, (grid.hi - grid.lo) / MOST_POINTS)
        while True:
            self.lines = [_Line.of(*each) for each in zip(grid.axes, SPACING * self.widths)]
            self.shape = tuple(len(line.points) for line in self.lines)
            divided = SPACING * self.widths < cell
            if prod(self.shape) <= MOST_POINTS or not divided.any():
                break
            self.widths = self.widths * np.where(divided, 1.2, 1)
        self.points = mesh([line.points for line in self.lines])

    def scaled(self, states: Floats) -> Floats:
        """In bandwidths. Modes lie too far apart to inform each other, and so do a point mass and the rest,
        by a further coordinate."""
        columns = [
            2.0 * axis.nearest(column) if axis.is_mode else column / width
            for axis, column, width in zip(self.grid.axes, states.T, self.widths)
        ]
        for axis, column in zip(self.grid.axes, states.T):
            if len(masses := point_masses(axis)):
                columns.append(2.0 * np.isin(column, masses) * (1 + np.searchsorted(masses, column)))
        return np.column_stack(columns)

    @property
    def periods(self) -> Floats:
        """Of the scaled coordinates; 0 for those that do not wrap."""
        axes = self.grid.axes
        own = [a.length / width * (a.wraps and not a.is_mode) for a, width in zip(axes, self.widths)]
        return np.r_[own, [0.0 for axis in axes if len(point_masses(axis))]]

    def per_cell(self, combine: np.ufunc, values: Floats) -> Floats:
        """The least or the greatest of the values at each cell's points."""
        values = values.reshape(self.shape)
        for index, line in enumerate(self.lines):
            combined = values.take(line.first, index)
            for step in range(1, (line.last - line.first).max() + 1):
                combined = combine(combined, values.take(np.minimum(line.first + step, line.last), index))
            values = combined
        return values.ravel()


def point_masses(axis: Axis) -> Floats:
    """The values that have a cell of their own on a continuous axis."""
    return axis.lines[1:][np.diff(axis.lines) == 0] if axis.values is None else np.zeros(0)
