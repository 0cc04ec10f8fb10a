"""Where the trend sends a lattice of points, with boxes wide enough to speak for the points between."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.laws.learned.law import AdaptiveLaw, Forecast
from npe2storm.laws.learned.system_law import Part
from npe2storm.laws.learned.windows import Span
from npe2storm.solvers.adaptive.levels import Level
from npe2storm.space.grid import Grid


@dataclass(frozen=True, eq=False)
class ActionLaw:
    """The law under one action in one mode: a fit, and the inputs and disturbances at which to read it."""

    part: Part
    action: int
    inputs: Floats  # empty unless actions share the fit
    among_samples: bool  # whether we drew the samples ourselves, all over the grid and at these inputs
    level: Level

    @property
    def law(self) -> AdaptiveLaw:
        return self.part.law

    @property
    def spans(self) -> list[Span]:
        """Of the coordinates after the state, for which it speaks."""
        return [*((value[None], value[None]) for value in self.inputs), *self.level.spans]

    def coordinates(self, x: Floats, disturbances: Floats | None = None) -> Floats:
        fixed = np.r_[self.inputs, self.level.values if disturbances is None else disturbances]
        return np.column_stack([x, np.broadcast_to(fixed, (len(x), len(fixed)))])

    def boxes(
        self, lattice: list[Floats], has_between: Sequence[bool], sigmas: float, smooth: Floats, share: float
    ) -> Forecast:
        """The forecast at `mesh(lattice)`. On an axis that has states between its points, where the trend
        moves by more than `smooth` from one to the next, both boxes grow by `share` of the excess. So it is
        from one level of a disturbance to the next."""
        forecast = self.law.forecast(self.coordinates(mesh(lattice)), sigmas)
        shape = (*map(len, lattice), len(lattice))
        mean, lo, hi = (array.reshape(shape) for array in (forecast.mean, forecast.lo, forecast.hi))
        for axis in np.flatnonzero(has_between).tolist():
            step = np.diff(np.moveaxis(mean, axis, 0), axis=0)
            if (np.abs(step) > smooth).any():
                up, down = (step - smooth).clip(0) * share, (-step - smooth).clip(0) * share
                below, above = np.moveaxis(lo, axis, 0), np.moveaxis(hi, axis, 0)
                below[:-1] -= down
                below[1:] -= up
                above[:-1] += up
                above[1:] += down
        lo -= self.level.overshoot[0]
        hi += self.level.overshoot[1]
        for beside in self.level.distant:
            step = self.law.forecast(self.coordinates(mesh(lattice), beside), 0).mean.reshape(shape) - mean
            lo -= (-step - smooth).clip(0) * share
            hi += (step - smooth).clip(0) * share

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

    def knows(self, x: Floats) -> Bools:
        return self.law.knows(self.coordinates(x), self.among_samples)

    def cells_known(self, grid: Grid, points: int) -> tuple[Bools, Bools]:
        """Per cell, whether the data speak for all of it, and for any of it; judged at about `points`
        points."""
        own = np.ones(grid.shape, bool)
        for index, (axis, value) in enumerate(zip(grid.axes, self.part.mode)):
            if not np.isnan(value):
                np.moveaxis(own, index, 0)[np.arange(axis.cells) != axis.slot(np.array([value])) - 1] = False
        if self.among_samples and not self.law.patches:
            return own.ravel(), own.ravel()
        free = max(sum(axis.most_values > 1 for axis in grid.axes), 1)
        per_cell = int(np.clip((points / grid.n_cells) ** (1 / free), 2, 32))
        counts = tuple(int(min(per_cell, axis.most_values)) for axis in grid.axes)
        lattice = [axis.spread(np.arange(axis.cells), count) for axis, count in zip(grid.axes, counts)]
        known = by_cell(self.knows(mesh(lattice)), grid.shape, counts)
        marks = self.law.landmarks
        unexplained = grid.cell_of(marks[~self.knows(marks)])
        own.flat[unexplained[unexplained >= 0]] = False
        return known.all(1) & own.ravel(), known.any(1) & own.ravel()


def by_cell(values: np.ndarray, cells: tuple[int, ...], counts: tuple[int, ...]) -> np.ndarray:
    """Values on a mesh of each axis's `spread` points, regrouped as (cells, points of a cell, ...)."""
    d, rest = len(cells), values.shape[1:]
    split = values.reshape(*(size for pair in zip(cells, counts) for size in pair), -1)
    grouped = split.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2), 2 * d)
    return grouped.reshape(np.prod(cells), np.prod(counts), *rest)
