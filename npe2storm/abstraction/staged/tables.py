"""Distribution functions that are linear between knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npe2storm.arrays import Floats, Ints

NARROWEST = 1e-7  # of a table's length; a smaller spread is lost in rounding


@dataclass(frozen=True, eq=False)
class Table:
    """A `Marginal`. With several tables, `which` says whose each row is."""

    knots: Floats  # strictly ascending
    levels: Floats  # (tables, knots) from 0 to 1
    grain: float
    unseen: float = 0.0
    which: Ints | None = None

    @classmethod
    def even(cls, width: float) -> "Table":
        return cls(np.array([-width, width]) / 2, np.array([[0.0, 1.0]]), width)

    def reach(self) -> Floats:
        first, last = (self.levels > 0).argmax(1) - 1, (self.levels >= 1).argmax(1)
        own = 0 if self.which is None else self.which
        return self.knots[np.array([first[own], last[own]])]

    def cdf(self, x: Floats, rows: Ints, spread: Floats | None = None) -> Floats:
        if spread is not None and (is_wide := spread > NARROWEST * np.ptp(self.knots)).any():
            width = np.where(is_wide, spread, 1)
            x = x.clip(self.knots[0] - 2 * width, self.knots[-1] + 2 * width)
            mean = (self._integral(x + width, rows) - self._integral(x - width, rows)) / (2 * width)
            mean[x >= self.knots[-1] + width] = 1  # exactly, so that rounding makes no entry
            return mean.clip(0, 1) if is_wide.all() else np.where(is_wide, mean.clip(0, 1), self.cdf(x, rows))
        if self.which is None:
            return np.interp(x, self.knots, self.levels[0])
        at, part = self._located(x, rows)
        return self.levels.take(at) + self._slopes.take(at) * part

    def _integral(self, x: Floats, rows: Ints) -> Floats:
        at, part = self._located(x, rows)
        within = self._areas.take(at) + part * (self.levels.take(at) + self._slopes.take(at) * part / 2)
        return within + (x - self.knots[-1]).clip(0)

    def _located(self, x: Floats, rows: Ints) -> tuple[Ints | int, Floats]:
        """The knot before each point, flat, and the way from there."""
        x = x.clip(self.knots[0], self.knots[-1])
        knot = 0 if len(self.knots) == 2 else np.searchsorted(self.knots, x, "right") - 1
        at = knot if self.which is None else knot + len(self.knots) * self.which[rows, None]
        return at, x - self.knots[knot]

    @cached_property
    def _slopes(self) -> Floats:
        return np.pad(np.diff(self.levels) / np.diff(self.knots), [(0, 0), (0, 1)])

    @cached_property
    def _areas(self) -> Floats:
        pieces = (self.levels[:, 1:] + self.levels[:, :-1]) / 2 * np.diff(self.knots)
        return np.pad(pieces.cumsum(1), [(0, 0), (1, 0)])
