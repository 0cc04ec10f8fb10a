"""Planes across which the law of the residuals changes at once, as on both sides of a slab of wider noise.

Even nodes smooth such a place over, however many the samples allow. So the direction is sought along which a
stretch of the samples differs most from the rest. Along it, they are cut into the stretches that explain
most, at a charge for each (optimal partitioning). Each cut gets a node on either side.
"""

from functools import partial
from itertools import combinations, product

import numpy as np

from npe2storm.arrays import Floats, Ints, extremes, thinned
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import View

MOST_SAMPLES, PLACES = 20_000, 100  # that choose the direction, and the ends that are tried along each
SLOPES, TILTS = (-2, -1.4, -1, -0.7, -0.5, -0.25, 0.25, 0.5, 0.7, 1, 1.4, 2, 4, -4), 0.5 ** np.arange(2, 9)
SAMPLES_PER_BIN = 12  # about as closely as they can place a cut


def find_slabs(z: Floats, scores: Floats, slanted: bool) -> tuple[Floats, Floats] | None:
    """The direction, and the nodes along it. The (kinds, samples) `scores` have mean 0 and variance 1."""
    lengths = -np.subtract(*extremes(z))
    axes = np.eye(len(lengths))[lengths > 0] / lengths[lengths > 0, None]
    some = thinned(len(z), MOST_SAMPLES)
    gain = partial(_best_stretch, z[some], np.ascontiguousarray(scores[:, some]))
    charge = TUNING.slab_charge + len(scores)
    best, normal = max(((gain(each), each) for each in axes), key=lambda pair: pair[0])
    if slanted and len(axes) > 1:
        slants = (a + slope * b for a, b in combinations(axes, 2) for slope in SLOPES)
        rival, slant = max(((gain(each), each) for each in slants), key=lambda pair: pair[0])
        for tilt, toward, sign in product(TILTS, axes, (-1, 1)) if rival > max(1.5 * charge, best) else ():
            if (tried := gain(tilted := slant + sign * tilt * toward)) > rival:
                rival, slant = tried, tilted
        best, normal = (rival, slant) if rival > best + charge / 2 else (best, normal)
    if best < 1.5 * charge:
        return None
    position = z @ normal
    view = View.of(position[:, None], (0,), SAMPLES_PER_BIN)
    binned = view.binned(np.vstack([np.ones(len(z)), position, scores]))
    gains = _gains(binned[0], binned[2:]) - charge
    totals, last = np.zeros(len(gains)), np.zeros(len(gains), int)
    for end in range(1, len(gains)):
        last[end] = (own := totals[:end] + gains[:end, end]).argmax()
        totals[end] = own.max()
    cuts = [last[-1]]
    while cuts[-1]:
        cuts.append(last[cuts[-1]])
    beside = np.add.outer(cuts[:-1], [-1, 0]).astype(int).ravel()
    knots = np.unique(np.r_[position.min(), position.max(), binned[1, beside] / binned[0, beside]])
    return (normal, knots[np.diff(knots, append=np.inf) > 1e-9]) if len(beside) else None


def _best_stretch(z: Floats, scores: Floats, normal: Floats) -> float:
    position = z @ normal
    bins = ((position - position.min()) * ((PLACES - 0.5) / max(np.ptp(position), 1e-9))).astype(np.intp)
    return _gains(np.bincount(bins), np.array([np.bincount(bins, each) for each in scores])).max()


def _gains(counts: Floats | Ints, sums: Floats) -> Floats:
    """[a, b] the squares of the scores that the means of the bins from a up to b explain."""
    counts, sums = np.r_[0, counts.cumsum()], np.pad(sums.cumsum(1), ((0, 0), (1, 0)))
    products = sums.T @ sums
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return squares / np.abs(counts - counts[:, None]).clip(SAMPLES_PER_BIN)
