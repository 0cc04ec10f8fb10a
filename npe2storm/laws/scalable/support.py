"""Where the data lie, in many coordinates.

There every point is far from every sample, so distance alone sees only gross departures. A point is known
if it passes two views: in the plane of every two coordinates it lies in no hole, and in all coordinates
together, whitened, it is not much farther from a set of landmarks than the samples themselves are.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from npe2storm.arrays import Bools, Floats, Ints, chunks, thinned
from npe2storm.laws.scalable.tuning import TUNING
from npe2storm.runtime.compiled import compiled

MOST_SAMPLES, MOST_BINS, LANDMARKS = 100_000, 48, 192
REACHES = (1, 3, 6)  # bins that a sample vouches for, as its neighbours thin out
THINNEST = 0.01  # of the widest direction: samples on a plane vouch for this much beside it


class Support:
    def __init__(self, z: Floats) -> None:
        z = z[thinned(len(z), MOST_SAMPLES)]
        self.bins = int(np.clip(3 * np.sqrt(len(z) / TUNING.hole), 6, MOST_BINS))
        self.reaches = [max(1, reach * self.bins // MOST_BINS) for reach in REACHES]
        self.lo = z.min(0)
        self.extent = np.maximum(np.ptp(z, axis=0) * (1 + 1e-9), 1e-9 * (1 + np.abs(self.lo)))
        self.pairs = np.array(list(combinations_with_replacement(range(z.shape[1]), 2)))
        bins = self._bins(z)
        self.planes = np.array([self._vouched(bins[:, a], bins[:, b]) for a, b in self.pairs])

        self.centre = z.mean(0)
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov((z / self.extent).T)))
        self.whitening = axes / np.sqrt(sizes.clip(THINNEST**2 * sizes[-1] + 1e-18)) / self.extent[:, None]
        self.landmarks = self._white(z[thinned(len(z), LANDMARKS)])
        distances = self._distances(z)
        strays = np.argsort(-distances)[: min(LANDMARKS, len(z) // 100 + 1)]
        self.farthest = TUNING.remoteness * distances[strays[-1]] + 1e-3
        self.landmarks = np.vstack([self.landmarks, self._white(z[strays])])

    def __call__(self, z: Floats) -> Bools:
        known = _in_all_planes(self._bins(z), self.pairs, self.planes)
        return known & (self._distances(z) <= self.farthest) if z.shape[1] > 2 else known

    @property
    def _side(self) -> int:
        """Of a plane, with a rim that no sample reaches."""
        return self.bins + 2 * (self.reaches[-1] + 1)

    def _bins(self, z: Floats) -> Ints:
        place = (z - self.lo) * (self.bins / self.extent) + (self.reaches[-1] + 1)
        return place.clip(0, self._side - 1).astype(np.int32)

    def _vouched(self, first: Ints, second: Ints) -> Bools:
        counts = np.bincount(first * self._side + second, minlength=self._side**2).astype(float)
        counts = counts.reshape(self._side, -1)
        vouching, vouched = counts > 0, np.zeros(counts.shape, bool)
        for reach in self.reaches:
            side = 2 * reach + 1
            vouched |= maximum_filter(vouching, side, mode="constant")
            vouching &= uniform_filter(counts, side, mode="constant") * side**2 < TUNING.sparse
        return vouched

    def _white(self, z: Floats) -> Floats:
        return ((z - self.centre) @ self.whitening).clip(-1e15, 1e15).astype(np.float32)

    def _distances(self, z: Floats) -> Floats:
        squares, half = np.empty(len(z)), (self.landmarks**2).sum(1)[:, None] / 2
        for part in chunks(len(z), 1024):
            white = self._white(z[part])
            nearness = self.landmarks @ white.T
            nearness -= half
            squares[part] = np.einsum("nd,nd->n", white, white) - 2 * nearness.max(0)
        return np.sqrt(squares.clip(0))


@compiled
def _in_all_planes(bins: Ints, pairs: Ints, planes: Bools) -> Bools:
    known = np.ones(len(bins), np.bool_)
    for i in range(len(bins)):
        for k in range(len(pairs)):
            if not planes[k, bins[i, pairs[k, 0]], bins[i, pairs[k, 1]]]:
                known[i] = False
                break
    return known
