"""A finer grid within the cells, such as the sub-cells or the landing states."""

from functools import cached_property
from math import prod

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace


class Parts:
    """Values are kept at *places*: the parts in row-major order, then the states beyond the cells."""

    def __init__(self, space: StateSpace, grid: Grid) -> None:
        self.space, self.grid, self.shape, self.count = space, grid, grid.shape, prod(grid.shape)
        # Along each axis, each part's cell and each cell's first part.
        pairs = list(zip(space.grid.axes, grid.axes))
        self.owners = [np.searchsorted(cells.lines[1:-1], own.centres, "right") for cells, own in pairs]
        self._starts = [
            np.searchsorted(owner, np.arange(n)) for owner, n in zip(self.owners, space.grid.shape)
        ]

    def places(self, per_state: np.ndarray) -> np.ndarray:
        cells = self.space.n_cells
        return np.r_[self.spread(per_state[:cells].reshape(self.space.grid.shape)).ravel(), per_state[cells:]]

    def spread(self, per_cell: np.ndarray) -> np.ndarray:
        """From cells to parts, on the last axes."""
        for index, owner in enumerate(self.owners, -len(self.owners)):
            per_cell = per_cell.take(owner, index)
        return per_cell

    def gather(self, combine: np.ufunc, per_part: Floats) -> Floats:
        """From parts to cells, on the last axes."""
        for index, starts in enumerate(self._starts, -len(self._starts)):
            per_part = combine.reduceat(per_part, starts, index)
        return per_part

    def mean(self, per_part: Floats) -> Floats:
        return self.gather(np.add, per_part) / self._per_cell

    @cached_property
    def _per_cell(self) -> Floats:
        return self.gather(np.add, np.ones(self.shape, np.float32))
