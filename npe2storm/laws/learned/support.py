"""Where the data lie, judged against their own spacing.

With s the distance from a sample to its `neighbours`-th nearest, the sample vouches for a ball of radius
s (hole / neighbours)^(1/d), which at that density would hold `hole` samples. A point is known if its
nearest sample vouches for it and it lies within the samples' extremes. Coordinates are scaled to [0, 1].
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from npe2storm.arrays import Bools, Floats, thinned
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.axis import MOST_MODES

MOST_SAMPLES = 200_000
ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Support:
    z: Floats

    def __call__(self, z: Floats) -> Bools:
        unit = self._unit(z)
        below, above = self._margins
        near = ((unit >= -below) & (unit <= self._varies + above)).all(1)
        distance, nearest = self._tree.query(unit[near], distance_upper_bound=self._reach.max(), workers=-1)
        near[near] = distance <= self._reach.take(nearest, mode="clip")
        return near

    @cached_property
    def _extremes(self) -> tuple[Floats, Floats]:
        return self.z.min(0), self.z.max(0)

    @property
    def _varies(self) -> Bools:
        return self._extremes[1] > self._extremes[0]

    def _unit(self, z: Floats) -> Floats:
        lo, hi = self._extremes
        return (z - lo) / np.where(self._varies, hi - lo, 1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(np.unique(self._unit(self.z[thinned(len(self.z), MOST_SAMPLES)]), axis=0))

    @cached_property
    def _reach(self) -> Floats:
        tree = self._tree
        spacing = tree.query(tree.data, [min(TUNING.neighbours + 1, tree.n)], workers=-1)[0][:, 0]
        # A stray sample has distant neighbours, but vouches for no more than a usual one nearby would.
        spacing = spacing.clip(max=TUNING.stray_spacing * np.quantile(spacing, 0.9))
        return spacing * (TUNING.hole / TUNING.neighbours) ** (1 / max(self._varies.sum(), 1)) + ROUNDING

    @cached_property
    def _margins(self) -> Floats:
        """(2, coordinates) beyond the least and the greatest sample: the gap that chance or rounding
        leaves."""
        places = np.sort(self._tree.data, axis=0)
        distinct = 1 + np.count_nonzero(np.diff(places, axis=0), axis=0)
        rounding = np.where(distinct >= MOST_MODES, 1 / distinct, 0)
        even = np.maximum(TUNING.neighbours / len(places), rounding).clip(max=TUNING.widest_margin)
        # Where the samples thin out towards an end, chance leaves more.
        last = min(TUNING.neighbours, len(places) - 1)
        thinning = np.array([places[last] - places[0], places[-1] - places[-1 - last]])
        return np.where(self._varies, np.maximum(even, thinning.clip(max=TUNING.thin_margin)), 0) + ROUNDING
