"""A rectangular, possibly uneven, grid over the state ranges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.space.axis import Axis


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells are numbered in row-major order."""

    axes: tuple[Axis, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def n_cells(self) -> int:
        return prod(self.shape)

    @property
    def lo(self) -> Floats:
        return np.array([axis.lo for axis in self.axes])

    @property
    def hi(self) -> Floats:
        return np.array([axis.hi for axis in self.axes])

    @cached_property
    def boxes(self) -> tuple[Floats, Floats]:
        """Each cell's lowest and highest corner."""
        return mesh([a.lines[:-1] for a in self.axes]), mesh([a.lines[1:] for a in self.axes])

    @property
    def centres(self) -> Floats:
        return mesh([axis.centres for axis in self.axes])

    def separated(self) -> "Grid":
        return Grid(tuple(axis.separated() for axis in self.axes))

    def fold(self, points: Floats) -> Floats:
        return np.column_stack([axis.fold(column) for axis, column in zip(self.axes, points.T)])

    def cell_of(self, points: Floats) -> Ints:
        """Each point's cell, or -1 beyond the ranges."""
        index = np.array([axis.slot(column) - 1 for axis, column in zip(self.axes, points.T)])
        inside = ((index >= 0) & (index < np.array(self.shape)[:, None])).all(0)
        return np.where(inside, np.ravel_multi_index(tuple(index), self.shape, mode="clip"), -1)


def shape_text(cells: Iterable[int]) -> str:
    """As in "12 x 20 x 20"."""
    return " x ".join(map(str, cells))


def on_clipped_edge(grid: Grid, points: Floats) -> Bools:
    clipped = np.array([axis.clips for axis in grid.axes])
    return ((points[:, clipped] <= grid.lo[clipped]) | (points[:, clipped] >= grid.hi[clipped])).any(1)
