"""The trends of all axes at once. Runs ask for little else, and polynomials share most of their terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npe2storm.arrays import Floats, chunks
from npe2storm.laws.learned.trend.polynomial import Polynomial
from npe2storm.laws.learned.trend.protocol import Trend
from npe2storm.laws.learned.trend.terms import POINTS_AT_ONCE, basis_of


class JointTrend:
    def __init__(self, trends: Sequence[Trend]) -> None:
        """Those that are one polynomial were fitted to the same samples, so their frames differ only in the
        ridges."""
        whole = {axis: trend for axis, trend in enumerate(trends) if isinstance(trend, Polynomial)}
        self.others = {axis: trend for axis, trend in enumerate(trends) if axis not in whole}
        self.count = len(trends)
        if not whole:
            return
        frames = [trend.frame for trend in whole.values()]
        self.frame = replace(frames[0], ridges=np.vstack([frame.ridges for frame in frames]))
        size, first = len(self.frame.centre), 0
        columns: dict[tuple[int, ...], Floats] = {}
        for axis, trend in whole.items():
            before, after = (0,) * first, (0,) * (len(self.frame.ridges) - first - len(trend.frame.ridges))
            for term, coefficient in zip(trend.terms.tolist(), trend.coefficients):
                key = (*term[:size], *before, *term[size:], *after)
                columns.setdefault(key, np.zeros(len(trends)))[axis] = coefficient
            first += len(trend.frame.ridges)
        self.terms, self.coefficients = np.array(list(columns)), np.array(list(columns.values()))

    def __call__(self, z: Floats) -> Floats:
        """(points, axes)."""
        values = np.empty((len(z), self.count))
        for part in chunks(len(z), POINTS_AT_ONCE) if len(self.others) < self.count else ():
            np.matmul(basis_of(self.frame(z[part]), self.terms).T, self.coefficients, out=values[part])
        for axis, trend in self.others.items():
            values[:, axis] = trend(z)
        return values
