"""Where the trend sends a lattice of points, with boxes wide enough to speak for the points between."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.estimation.adaptive.law import AdaptiveLaw, Forecast
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class ActionLaw:
    """The law under one action: a fitted law, and the inputs at which to read it."""

    law: AdaptiveLaw
    inputs: Floats  # empty unless actions share the law

    def coordinates(self, x: Floats) -> Floats:
        return np.column_stack([x, np.broadcast_to(self.inputs, (len(x), len(self.inputs)))])

    def images(self, lattice: list[Floats], sigmas: float, smooth: Floats, share: float) -> Forecast:
        """The forecast at `mesh(lattice)`. Where the trend moves by more than `smooth` from a point to
        the next, the boxes of both reach towards each other by `share` of the excess."""
        forecast = self.law.forecast(self.coordinates(mesh(lattice)), sigmas)
        shape = (*map(len, lattice), len(lattice))
        mean, lo, hi = (array.reshape(shape) for array in (forecast.mean, forecast.lo, forecast.hi))
        for axis in range(len(lattice)):
            step = np.diff(np.moveaxis(mean, axis, 0), axis=0)
            if (np.abs(step) > smooth).any():
                up, down = (step - smooth).clip(0) * share, (-step - smooth).clip(0) * share
                below, above = np.moveaxis(lo, axis, 0), np.moveaxis(hi, axis, 0)
                below[:-1] -= down
                below[1:] -= up
                above[:-1] += up
                above[1:] += down

        marks = self.law.landmarks
        marks = marks[((marks >= [c[0] for c in lattice]) & (marks <= [c[-1] for c in lattice])).all(1)]
        if len(marks):
            marked = self.law.forecast(self.coordinates(marks), sigmas)
            nearest = tuple(
                np.searchsorted((c[1:] + c[:-1]) / 2, x, "right") for c, x in zip(lattice, marks.T)
            )
            np.minimum.at(lo, nearest, marked.lo)
            np.maximum.at(hi, nearest, marked.hi)
        return Forecast(*(array.reshape(forecast.mean.shape) for array in (mean, lo, hi)))

    def supported(self, grid: Grid, points: int) -> Bools:
        """Per cell, whether the data speak for all of it, judged at about `points` points in all."""
        if not (self.law.support or self.law.patches):
            return np.ones(grid.n_cells, bool)
        per_cell = int(np.clip((points / grid.n_cells) ** (1 / len(grid.axes)), 2, 32))
        lattice = [spread(axis.lines[:-1], axis.lines[1:], per_cell) for axis in grid.axes]
        known = self.law.knows(self.coordinates(mesh(lattice)))
        supported = np.asarray(by_cell(known, grid.shape, (per_cell,) * len(grid.axes)).all(1))
        marks = self.law.landmarks
        supported[grid.cell_of(marks[~self.law.knows(self.coordinates(marks))])] = False
        return supported


def spread(starts: Floats, ends: Floats, count: int) -> Floats:
    """`count` points across each interval, both ends included."""
    return np.linspace(starts, ends, count, axis=1).ravel()


def by_cell(values: np.ndarray, cells: tuple[int, ...], counts: tuple[int, ...]) -> np.ndarray:
    """Values on a mesh of `spread` points, regrouped as (cells, points of a cell, ...)."""
    d, rest = len(cells), values.shape[1:]
    split = values.reshape(*(size for pair in zip(cells, counts) for size in pair), -1)
    grouped = split.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2), 2 * d)
    return grouped.reshape(np.prod(cells), np.prod(counts), *rest)
