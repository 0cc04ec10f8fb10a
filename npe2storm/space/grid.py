"""A rectangular, possibly uneven, grid over the state ranges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.errors import InputError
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

    def states(self, rows: ArrayLike) -> Floats:
        """What a user gave as rows of states. One state may stand alone, and so may one variable's values."""
        try:
            given = np.asarray(rows, float)
        except (TypeError, ValueError):  # such as the names of modes
            given = np.asarray(rows, object)
        if given.ndim < 2:
            given = given.reshape((-1, 1) if len(self.axes) == 1 else (1, -1))
        if given.shape[1:] != (len(self.axes),):
            raise InputError(f"the states have shape {given.shape}; give rows of {', '.join(self.names)}")
        if given.dtype == float:
            return given
        return np.column_stack([list(map(axis.number, column)) for axis, column in zip(self.axes, given.T)])

    def point_text(self, point: Floats) -> str:
        return ", ".join(axis.value_text(value) for axis, value in zip(self.axes, point))

    def require_listed(self, points: Floats, source: str) -> None:
        """Where a variable lists its values, `source` may give no others."""
        for axis, column in zip(self.axes, points.T):
            if (unlisted := axis.unlisted(column)).any():
                raise InputError(f"{source} {axis.name} = {column[unlisted][0]:g}; list it among its values")

    def drawn(self, lo: Floats, hi: Floats, count: int, rng: np.random.Generator) -> Floats:
        """States spread evenly over a box, or over its values where an axis has only some."""
        points = rng.uniform(lo, hi, (count, len(self.axes)))
        for axis, column, start, end in zip(self.axes, points.T, lo, hi):
            if axis.values is not None:
                within = axis.values[(start <= axis.values) & (axis.values <= end)]
                column[:] = rng.choice(within, count) if len(within) else axis.snapped(column)
        return points

    def fold(self, points: Floats) -> Floats:
        return np.column_stack([axis.fold(column) for axis, column in zip(self.axes, points.T)])

    def snapped(self, points: Floats) -> Floats:
        return np.column_stack([axis.snapped(column) for axis, column in zip(self.axes, points.T)])

    def cell_of(self, points: ArrayLike) -> Ints:
        """Each point's cell, or -1 beyond the ranges."""
        points = self.states(points)
        index = np.array([axis.slot(column) - 1 for axis, column in zip(self.axes, points.T)])
        inside = ((index >= 0) & (index < np.array(self.shape)[:, None])).all(0)
        return np.where(inside, np.ravel_multi_index(tuple(index), self.shape, mode="clip"), -1)


def shape_text(cells: Iterable[int]) -> str:
    """As in "12 x 20 x 20"."""
    return " x ".join(map(str, cells))


def on_clipped_edge(grid: Grid, points: Floats) -> Bools:
    clipped = np.array([axis.clips for axis in grid.axes])
    return ((points[:, clipped] <= grid.lo[clipped]) | (points[:, clipped] >= grid.hi[clipped])).any(1)


def slot_boxes(grid: Grid) -> tuple[Floats, Floats]:
    """The closed box around all that matters in each slot: the cells, and the space beyond the ranges."""
    return mesh([axis.slot_ends[0] for axis in grid.axes]), mesh([axis.slot_ends[1] for axis in grid.axes])
