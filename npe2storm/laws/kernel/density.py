"""The paper's kernel estimators as direct sums over the samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.kernel.bandwidths import Rule, select_bandwidth
from npe2storm.laws.kernel.kernels import GAUSSIAN, Kernel

CHUNK = 2**21  # entries of a points-by-samples matrix held at a time


def kernel_density(points: Floats, samples: Floats, bandwidth: Floats, kernel: Kernel = GAUSSIAN) -> Floats:
    """The density estimate (2.3) at each point."""
    parts = _chunks(len(points), len(samples))
    return np.concatenate([kernel_matrix(points[part], samples, bandwidth, kernel).mean(1) for part in parts])


def kernel_matrix(points: Floats, samples: Floats, bandwidth: Floats, kernel: Kernel) -> Floats:
    """K_H(point - sample), of shape (points, samples)."""
    matrix = np.full((len(points), len(samples)), 1 / np.prod(bandwidth))
    for at, column, h in zip(points.T, samples.T, bandwidth):
        distinct, index = np.unique(at, return_inverse=True)  # few, on a lattice
        matrix *= kernel.density((distinct[:, None] - column) / h)[index]
    return matrix


@dataclass(frozen=True, eq=False)
class ConditionalDensity:
    """The estimator (2.7) from samples (x[i], y[i]). It is NaN where no sample has any weight."""

    x: Floats
    y: Floats
    h_x: Floats
    h_y: Floats
    kernel: Kernel = GAUSSIAN

    @classmethod
    def fit(
        cls, x: Floats, y: Floats, rule: Rule = "scott", kernel: Kernel = GAUSSIAN
    ) -> "ConditionalDensity":
        return cls(x, y, select_bandwidth(x, rule, kernel), select_bandwidth(y, rule, kernel), kernel)

    def density(self, x: Floats, y: Floats) -> Floats:
        """The density of each y given each x, of shape (len(x), len(y))."""
        return self._average(x, len(y), lambda seen: kernel_matrix(y, seen, self.h_y, self.kernel))

    def probability(self, x: Floats, lo: Floats, hi: Floats) -> Floats:
        """The chance of moving from each x into each box, of shape (len(x), len(lo))."""

        def masses(seen: Floats) -> Floats:
            below, above = (self.kernel.cdf((end[:, None] - seen) / self.h_y) for end in (lo, hi))
            return (above - below).prod(2)

        return self._average(x, len(lo), masses)

    def _average(self, x: Floats, width: int, outcomes: Callable[[Floats], Floats]) -> Floats:
        sums, totals = np.zeros((len(x), width)), np.zeros((len(x), 1))
        for part in _chunks(len(self.x), max(len(x), width)):
            weights = kernel_matrix(x, self.x[part], self.h_x, self.kernel)
            sums += weights @ outcomes(self.y[part]).T
            totals += weights.sum(1, keepdims=True)
        return sums / np.where(totals > 0, totals, np.nan)


def _chunks(length: int, width: int) -> Iterator[slice]:
    size = max(1, CHUNK // width)
    return (slice(first, first + size) for first in range(0, length, size))
