"""Where the data lie, judged against their own spacing."""

import numpy as np
from scipy.spatial import KDTree

from npe2storm.arrays import Bools, Floats, thinned

MOST_SAMPLES = 200_000
# A point is off the data if the empty ball around it would hold this many samples at the density
# beside it. Evenly spread samples leave such a hole about once in 10^7 places.
NEIGHBOURS, HOLE = 12, 36


class Support:
    def __init__(self, z: Floats) -> None:
        self.lo, self.hi = z.min(0), z.max(0)
        varies = self.hi > self.lo
        self.width = np.where(varies, self.hi - self.lo, 1)
        places = np.unique((z[thinned(len(z), MOST_SAMPLES)] - self.lo) / self.width, axis=0)
        self.tree = KDTree(places)
        spacing = self.tree.query(places, [min(NEIGHBOURS + 1, len(places))], workers=-1)[0][:, 0]
        # A stray sample has distant neighbours, but vouches for no more than a usual one nearby would.
        spacing = spacing.clip(max=3 * np.quantile(spacing, 0.9))
        self.reach = spacing * (HOLE / NEIGHBOURS) ** (1 / max(varies.sum(), 1)) + 1e-9
        # Beyond the extremes, allow only the gap that chance or rounding leaves.
        distinct = np.array([len(np.unique(column)) for column in places.T])
        gap = np.maximum(NEIGHBOURS / len(places), np.where(distinct >= 8, 1 / distinct, 0))
        # Where the samples thin out towards an end, chance leaves more.
        ordered, last = np.sort(places, axis=0), min(NEIGHBOURS, len(places) - 1)
        thinning = np.array([ordered[last] - ordered[0], ordered[-1] - ordered[-1 - last]]).clip(max=0.02)
        self.margin = np.where(varies, np.maximum(gap.clip(max=0.15), thinning), 0) + 1e-9  # below, above

    def __call__(self, z: Floats) -> Bools:
        unit = (z - self.lo) / self.width
        top = (self.hi - self.lo) / self.width
        near = ((unit >= -self.margin[0]) & (unit <= top + self.margin[1])).all(1)
        distance, nearest = self.tree.query(unit[near], distance_upper_bound=self.reach.max(), workers=-1)
        near[near] = distance <= self.reach.take(nearest, mode="clip")
        return near
