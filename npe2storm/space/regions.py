"""Named sets of states."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.space.grid import Grid, slot_boxes
from npe2storm.space.interval_arithmetic import Interval


class Region(Protocol):
    def contains(self, points: Floats) -> Bools: ...

    def over(self, variables: Sequence[Interval]) -> Interval:
        """Which boxes lie surely, and which possibly, within it. Their sides are broadcast."""

    def cuts(self, axis: int) -> list[float]:
        """The grid lines that this region asks for."""

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        """Which of `slot_boxes(grid)` lie surely, and which possibly, within the region."""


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

    def over(self, variables: Sequence[Interval]) -> Interval:
        surely = possibly = np.False_
        for start, end in zip(self.lo, self.hi):
            sides = list(zip(start, end, variables))
            surely = surely | reduce(np.logical_and, ((a <= lo) & (hi <= b) for a, b, (lo, hi) in sides))
            possibly = possibly | reduce(np.logical_and, ((a <= hi) & (lo <= b) for a, b, (lo, hi) in sides))
        return surely, possibly

    def classify(self, grid: Grid) -> tuple[Bools, Bools]:
        lo, hi = slot_boxes(grid)
        return self.over(list(zip(lo.T, hi.T)))
