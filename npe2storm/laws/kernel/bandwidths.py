"""Rules that choose one bandwidth per axis for n points in d dimensions."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.errors import InputError, suggest
from npe2storm.laws.kernel.kernels import GAUSSIAN, Kernel

RULES = ("scott", "silverman", "rate", "cv")
Rule = str | float | Sequence[float]
PAIR_TABLE_SIZE = 2**22
MOST_CV_AXES = 6


def select_bandwidth(points: Floats, rule: Rule = "scott", kernel: Kernel = GAUSSIAN) -> Floats:
    """Numbers are taken as they are. A formula is the Gaussian kernel's, carried over to the others by
    their canonical bandwidths."""
    n, d = points.shape
    if not isinstance(rule, str):
        return np.broadcast_to(np.asarray(rule, float), d).copy()
    if rule == "cv":
        return _cross_validated(points, kernel)
    deviation = np.array([column.std() for column in points.T])  # several times as fast as std(0)
    if rule == "scott":
        gaussian = deviation * n ** (-1 / (d + 4))
    elif rule == "silverman":
        gaussian = deviation * (n * (d + 2) / 4) ** (-1 / (d + 4))
    elif rule == "rate":
        gaussian = np.full(d, n ** (-1 / (6 + 2 * d)))
    else:
        raise InputError(f"there is no bandwidth rule {rule!r}; {suggest(rule, RULES)}")
    return gaussian * kernel.canonical_bandwidth / GAUSSIAN.canonical_bandwidth


class CrossValidation:
    """The score (A.1), from the number of pairs of points at each offset on a lattice. One FFT counts
    them. Far outliers stay off the lattice, and so pair only with themselves."""

    def __init__(self, points: Floats, kernel: Kernel = GAUSSIAN) -> None:
        self.n, d = points.shape
        self.kernel = kernel
        first, third = np.quantile(points, [0.25, 0.75], axis=0)
        spread = np.where(third > first, third - first, np.inf)
        bins = min(4096, int(PAIR_TABLE_SIZE ** (1 / d)) // 2)
        fence = spread * max(1.5, bins / 128)
        lo, hi = np.maximum(points.min(0), first - fence), np.minimum(points.max(0), third + fence)
        counts = np.histogramdd(points, bins, list(zip(lo, hi)))[0]
        shape, axes = (2 * bins,) * d, range(d)
        self.pairs = np.fft.irfftn(np.abs(np.fft.rfftn(counts, shape, axes)) ** 2, shape, axes)
        self.pairs.flat[0] -= counts.sum()
        self.step = (hi - lo) / bins
        self.offsets = np.fft.fftfreq(2 * bins, 1 / (2 * bins)) * self.step[:, None]

    def score(self, bandwidth: Floats) -> float:
        n, kernel = self.n, self.kernel
        u, half = self.offsets / bandwidth[:, None], (self.step / bandwidth / 2)[:, None]
        own = n * kernel.moment(2, 0) ** len(bandwidth)
        squared = self._over_pairs(kernel.convolved(u)) + own
        left_out = self._over_pairs((kernel.cdf(u + half) - kernel.cdf(u - half)) / (2 * half))
        return float((squared / n**2 - 2 * left_out / (n * (n - 1))) / bandwidth.prod())

    def _over_pairs(self, factors: Floats) -> float:
        return float(reduce(np.matmul, factors[::-1], self.pairs))


def _cross_validated(points: Floats, kernel: Kernel) -> Floats:
    from scipy.optimize import minimize

    if points.shape[1] > MOST_CV_AXES:
        raise InputError(f'bandwidth = "cv" takes at most {MOST_CV_AXES} variables; use "scott"')
    bandwidth = np.zeros(points.shape[1])
    if (varies := np.ptp(points, axis=0) > 0).any():
        cv = CrossValidation(points[:, varies], kernel)
        least = cv.step / kernel.deviation  # the lattice resolves nothing narrower
        widest = np.log(cv.offsets.shape[1])
        start = min(np.linspace(0, widest, 25), key=lambda t: cv.score(least * np.exp(t)))
        unit = abs(cv.score(least * np.exp(start)))
        found = minimize(
            lambda t: cv.score(least * np.exp(t)) / unit,
            np.full(len(least), start),
            bounds=[(0, widest)] * len(least),
            options={"eps": 1e-3},
        )
        bandwidth[varies] = least * np.exp(found.x)
    return bandwidth
