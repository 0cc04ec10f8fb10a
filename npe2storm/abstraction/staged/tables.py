"""Distribution functions that are linear between knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npe2storm.arrays import Edges, Floats, Ints

NARROWEST = 1e-7  # of a table's length; a smaller spread is lost in rounding


@dataclass(frozen=True, eq=False)
class Table:
    """A `Marginal`. With several tables, `which` says whose each row is."""

    knots: Floats  # strictly ascending
    levels: Floats  # (tables, knots) from 0 to 1
    grain: float
    unseen: float = 0.0
    which: Ints | None = None
    smooth_share: float = 1.0

    def reach(self) -> Floats:
        first, last = (self.levels > 0).argmax(1) - 1, (self.levels >= 1).argmax(1)
        own = 0 if self.which is None else self.which
        return self.knots[np.array([first[own], last[own]])]

    def cdf(self, x: Floats, rows: Ints, spread: Floats | None = None) -> Floats:
        if spread is None or not (is_wide := spread > NARROWEST * (self.knots[-1] - self.knots[0])).any():
            knot, part = self._located(x, rows)
            return self.levels.take(knot) + self._slopes.take(knot) * part
        # Beyond the knots it is exactly 0 or 1, so that rounding makes no entry.
        is_below = x < self.knots[-1] + spread
        found = 1.0 - is_below if is_wide.all() else self.cdf(x, rows)
        at = np.flatnonzero(is_wide & is_below & (x > self.knots[0] - spread))
        x, rows, width = x.take(at), rows.take(row := at % len(rows)), spread.take(row)
        mean = (self._integral(x + width, rows) - self._integral(x - width, rows)) / (2 * width)
        found.put(at, mean.clip(0, 1))
        return found

    def _integral(self, x: Floats, rows: Ints) -> Floats:
        at, part = self._located(x, rows)
        within = self._areas.take(at) + part * (self.levels.take(at) + self._slopes.take(at) * part / 2)
        return within + (x - self.knots[-1]).clip(0)

    def _located(self, x: Floats, rows: Ints) -> tuple[Ints, Floats]:
        """The knot before each point, flat, and the way from there."""
        x = x.clip(self.knots[0], self.knots[-1])
        knot = self._edges.search(x, "right") - 1
        at = knot if self.which is None else knot + len(self.knots) * self.which.take(rows)
        return at, x - self.knots.take(knot)

    @cached_property
    def _edges(self) -> Edges:
        return Edges(self.knots)

    @cached_property
    def _slopes(self) -> Floats:
        return np.diff(self.levels, append=1) / np.diff(self.knots, append=np.inf)

    @cached_property
    def _areas(self) -> Floats:
        pieces = (self.levels[:, 1:] + self.levels[:, :-1]) / 2 * np.diff(self.knots)
        return np.hstack([np.zeros((len(pieces), 1)), pieces.cumsum(1)])
