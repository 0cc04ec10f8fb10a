"""A rectangular, possibly uneven, grid over the state ranges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, mesh

Edge = Literal["leave", "wrap", "clip"]
ROUNDING = 1e-9  # of an axis's length: lines closer than this are one line


@dataclass(frozen=True, eq=False)
class Axis:
    """One state variable. The range is closed; cells are closed below."""

    name: str
    lines: Floats  # ascending, including both ends of the range
    edge: Edge = "leave"

    @classmethod
    def even(
        cls, name: str, lo: float, hi: float, cells: int, edge: Edge = "leave", cuts: Iterable[float] = ()
    ) -> "Axis":
        """Equal cells, cut again at each of `cuts` that lies within the range."""
        lines = np.linspace(lo, hi, cells + 1)
        # The decimal that a user would type, so that a logged 0.3 falls in the cell [0.3, 0.4).
        typed = np.array([float(f"{line:.15g}") for line in np.round(lines, 13 - int(np.log10(hi - lo)))])
        lines[1:-1] = typed[1:-1]
        for cut in sorted(cuts):
            if lo < cut < hi and np.abs(lines - cut).min() > ROUNDING * (hi - lo):
                lines = np.insert(lines, np.searchsorted(lines, cut), cut)
        return cls(name, lines + 0.0, edge)

    @property
    def lo(self) -> float:
        return float(self.lines[0])

    @property
    def hi(self) -> float:
        return float(self.lines[-1])

    @property
    def cells(self) -> int:
        return len(self.lines) - 1

    @property
    def centres(self) -> Floats:
        return (self.lines[1:] + self.lines[:-1]) / 2

    def fold(self, values: Floats) -> Floats:
        """Values as the system has them after this axis's edge rule."""
        if self.edge == "wrap":
            beyond = (values < self.lo) | (values > self.hi)
            return np.where(beyond, self.lo + (values - self.lo) % (self.hi - self.lo), values)
        return values.clip(self.lo, self.hi) if self.edge == "clip" else values

    def slot(self, values: Floats) -> Ints:
        """0 below the range, 1 to `cells` within it, `cells + 1` above; after the edge rule."""
        values = self.fold(values)
        return np.searchsorted(self.lines, values, side="right") - (values == self.hi)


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
    clipped = np.array([axis.edge == "clip" for axis in grid.axes])
    return ((points[:, clipped] <= grid.lo[clipped]) | (points[:, clipped] >= grid.hi[clipped])).any(1)
