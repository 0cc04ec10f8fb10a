"""Where the data lie, judged against their own spacing.

With s the distance from a sample to its `neighbours`-th nearest, the sample vouches for a ball of radius
s (hole / neighbours)^(1/d), which at that density would hold `hole` samples. A point is known if its
nearest sample vouches for it and it lies within the samples' extremes. Coordinates are scaled to [0, 1].

Among many variables every point is far from every sample, so balls would see only gross departures. There a
point must lie in no hole in the plane of any two coordinates, and in all coordinates together, whitened, not
much farther from a set of landmarks than the samples themselves do.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy

from npe2storm.arrays import Bools, Floats, Ints, chunks, extremes, quantiles, thinned
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.axis import MOST_MODES

MOST_SAMPLES, SPACED = 200_000, 4000  # the second show the usual spacing
ROUNDING = 1e-9
MOST_BINS, LANDMARKS, FIRST_LANDMARKS = 48, 192, 8
REACHES = (1, 3, 6)  # bins of a plane that a sample vouches for, as its neighbours thin out
THINNEST = 0.01  # of the widest direction: samples on a plane vouch for this much beside it


@dataclass(frozen=True, eq=False)
class Support:
    z: Floats
    many: bool = False

    def __call__(self, z: Floats) -> Bools:
        if self.many:
            return np.concatenate([self._views(z[part]) for part in chunks(len(z), 8192)])
        unit = self._unit(z)
        below, above = self._margins
        near = ((unit >= -below) & (unit <= self._varies + above)).all(1)
        factor = (TUNING.hole / TUNING.neighbours) ** (1 / max(self._varies.sum(), 1))
        distance, nearest = self._nearest(unit[near], 1, self._widest * factor + ROUNDING)
        near[near] = is_found = np.isfinite(distance)
        distance, nearest = distance[is_found], nearest[is_found]
        new = np.unique(nearest[np.isnan(self._spacings[nearest])])
        self._spacings[new] = self._spacing(new)
        near[near] = distance <= self._spacings[nearest] * factor + ROUNDING
        return near

    @cached_property
    def _extremes(self) -> tuple[Floats, Floats]:
        return extremes(self.z)

    @cached_property
    def _views(self) -> "_Views":
        return _Views(self.z[thinned(len(self.z), MOST_SAMPLES // 2)])

    @property
    def _varies(self) -> Bools:
        return self._extremes[1] > self._extremes[0]

    def _unit(self, z: Floats) -> Floats:
        lo, hi = self._extremes
        return (z - lo) / np.where(self._varies, hi - lo, 1)

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        unit = self._unit(self.z[thinned(len(self.z), MOST_SAMPLES)])
        if len(np.unique(unit[:, 0])) < len(unit):  # far faster than comparing rows
            unit = np.unique(unit, axis=0)
        return scipy.spatial.KDTree(unit, compact_nodes=False, balanced_tree=False)

    def _nearest(self, unit: Floats, rank: int, within: float = np.inf) -> tuple[Floats, Ints]:
        workers = -1 if len(unit) > 2000 else 1
        distance, sample = self._tree.query(unit, [rank], distance_upper_bound=within, workers=workers)
        return distance[:, 0], sample[:, 0]

    def _spacing(self, samples: Ints | slice) -> Floats:
        return self._nearest(self._tree.data[samples], min(TUNING.neighbours + 1, self._tree.n))[0]

    @cached_property
    def _spacings(self) -> Floats:
        """NaN until a point asks for it: most samples are never the nearest of any."""
        return np.full(self._tree.n, np.nan)

    @cached_property
    def _widest(self) -> float:
        """A stray sample has distant neighbours, but vouches for no more than a usual one nearby would."""
        return TUNING.stray_spacing * quantiles(self._spacing(thinned(self._tree.n, SPACED)), 0.9)

    @cached_property
    def _margins(self) -> Floats:
        """(2, coordinates) beyond the least and the greatest sample: the gap that chance or rounding
        leaves."""
        places = np.sort(np.ascontiguousarray(self._tree.data.T)).T
        distinct = 1 + np.count_nonzero(np.diff(places, axis=0), axis=0)
        rounding = np.where(distinct >= MOST_MODES, 1 / distinct, 0)
        even = np.maximum(TUNING.neighbours / len(places), rounding).clip(max=TUNING.widest_margin)
        # Where the samples thin out towards an end, chance leaves more.
        last = min(TUNING.neighbours, len(places) - 1)
        thinning = np.array([places[last] - places[0], places[-1] - places[-1 - last]])
        return np.where(self._varies, np.maximum(even, thinning.clip(max=TUNING.thin_margin)), 0) + ROUNDING


class _Views:
    def __init__(self, z: Floats) -> None:
        bins = int(np.clip(3 * np.sqrt(len(z) / TUNING.hole), 6, MOST_BINS))
        self.reaches = [max(1, reach * bins // MOST_BINS) for reach in REACHES]
        self.rim = self.reaches[-1] + 1  # around a plane, which no sample reaches
        lo, hi = extremes(z)
        self.side, self.lo = bins + 2 * self.rim, lo[:, None]
        self.bin = np.maximum((hi - lo) * (1 + ROUNDING), ROUNDING * (1 + np.abs(lo)))[:, None] / bins
        places = self._places(z)
        at = places.astype(np.intp)
        self.pairs = list(combinations_with_replacement(range(z.shape[1]), 2))
        self.planes = self._vouched(at)
        self.core = self._core(np.sort(at[:, thinned(len(z), 10_000)]))

        self.centre = places.mean(1, keepdims=True)
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(places)))
        self.whitening = (axes / np.sqrt(sizes.clip(THINNEST**2 * sizes[-1] + 1e-18))).T.astype(np.float32)
        white = self.whitening @ (places - self.centre)
        landmarks = white[:, thinned(len(z), LANDMARKS)]
        distances = _distances(white, landmarks)
        strays = np.argsort(-distances)[: min(LANDMARKS, len(z) // 100 + 1)]
        self.farthest = TUNING.remoteness * distances[strays[-1]] + 1e-3
        self.landmarks = np.c_[landmarks[:, np.argsort((landmarks**2).sum(0))], white[:, strays]]

    def __call__(self, z: Floats) -> Bools:
        """Most points lie in the core, and near one of the most central landmarks."""
        places, known = self._places(z), np.ones(len(z), bool)
        beyond = np.flatnonzero(((places < self.core[0]) | (places >= self.core[1] + 1)).any(0))
        at = places.take(beyond, 1).astype(np.intp)
        spans = [slice(row.min(initial=self.side), row.max(initial=0) + 1) for row in at]
        for plane, (a, b) in zip(self.planes, self.pairs) if len(beyond) else ():
            if not _is_whole(plane, spans[a], spans[b], a == b):  # runs keep together, so most are
                known[beyond[~plane.take(at[a] * self.side + at[b])]] = False
        white = self.whitening @ (places - self.centre)
        far = np.flatnonzero(_distances(white, self.landmarks[:, :FIRST_LANDMARKS]) > self.farthest)
        known[far] &= _distances(white[:, far], self.landmarks) <= self.farthest
        return known

    def _places(self, z: Floats) -> Floats:
        """(coordinates, points), in bins."""
        places = np.subtract(z.T, self.lo, order="C")
        places /= self.bin
        return places.clip(-self.rim, self.side - self.rim - 1, out=places).astype(np.float32) + self.rim

    def _vouched(self, at: Ints) -> Bools:
        rows = at * self.side
        counts = np.array(
            [np.bincount(rows[a] + at[b], minlength=self.side**2) for a, b in self.pairs], np.float32
        )
        counts = counts.reshape(-1, self.side, self.side)
        vouching, vouched = counts > 0, np.zeros(counts.shape, bool)
        for reach in self.reaches:
            near = (np.abs(np.subtract(*np.indices(counts.shape[1:]))) <= reach).astype(np.float32)
            vouched |= near @ vouching @ near > 0
            vouching &= near @ counts @ near < TUNING.neighbours
        return vouched

    def _core(self, ordered: Ints) -> Floats:
        """(2, coordinates, 1) the first and last bin of a box that all planes vouch for; it may be empty."""
        for share in (0, 0.001, 0.005, 0.02, 0.05, 0.15):
            cut = int(share * ordered.shape[1])
            lo, hi = ordered[:, cut], ordered[:, -1 - cut]
            spans = list(map(slice, lo, hi + 1))
            if all(
                _is_whole(plane, spans[a], spans[b], a == b) for plane, (a, b) in zip(self.planes, self.pairs)
            ):
                return np.array([lo, hi], np.float32)[..., None]
        return np.array([hi + 1, lo - 1], np.float32)[..., None]


def _is_whole(plane: Bools, rows: slice, columns: slice, is_line: bool) -> bool:
    box = plane[rows, columns]
    return bool((box.diagonal() if is_line else box).all())


def _distances(white: Floats, landmarks: Floats) -> Floats:
    """From each point to the nearest landmark; both are columns."""
    squares, half = np.einsum("dn,dn->n", white, white), (landmarks**2).sum(0)[:, None] / 2
    for part in chunks(len(squares), (1 << 17) // len(half)):
        nearness = landmarks.T @ white[:, part]
        nearness -= half
        squares[part] -= 2 * nearness.max(0)
    return np.sqrt(squares.clip(0))
