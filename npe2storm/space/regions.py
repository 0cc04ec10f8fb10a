"""Named sets of states."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.space.grid import Grid


class Region(Protocol):
    def contains(self, points: Floats) -> Bools: ...

    def cuts(self, axis: int) -> list[float]:
        """The grid lines that this region asks for."""

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        """Which of `slot_boxes(grid)` lie surely, and which possibly, within the region."""


def slot_boxes(grid: Grid) -> tuple[Floats, Floats]:
    """The closed box around all that matters in each slot: the cells, and the space beyond the ranges."""
    return mesh([axis.slot_ends[0] for axis in grid.axes]), mesh([axis.slot_ends[1] for axis in grid.axes])


@dataclass(frozen=True, eq=False)
class Boxes:
    """A union of closed boxes; an unconstrained side is infinite."""

    lo: Floats  # (boxes, d)
    hi: Floats

    def contains(self, points: Floats) -> Bools:
        within = (self.lo <= points[:, None]) & (points[:, None] <= self.hi)
        return np.asarray(np.any(within.all(2), axis=1))

    def cuts(self, axis: int) -> list[float]:
        return [*self.lo[:, axis], *self.hi[:, axis]]

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        lo, hi = slot_boxes(grid)
        surely, possibly = np.zeros((2, len(lo)), bool)
        for start, end in zip(self.lo, self.hi):
            surely |= ((start <= lo) & (hi <= end)).all(1)
            possibly |= ((start <= hi) & (lo <= end)).all(1)
        return surely, possibly
