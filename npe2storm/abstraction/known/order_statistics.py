"""Bins that hold the law of some samples, whatever it is.

Of m independent values, the r-th smallest lies below the u-quantile with the chance that a Binomial(m, u) is
at least r. So order statistics enclose the quantiles at fixed levels, and between two levels lies an interval
with exactly their difference as its chance. Ties are broken at random.

Cut a sample at fixed ranks. Given the cuts, the samples in each block are independent draws from the law
within it, and k of the m + 1 gaps have a Beta(k, m + 1 - k) share (Tukey 1947). That is used twice:

1. The extremes of each noise make a box. What lies beyond it is lost, and all else is bounded by it.
2. Noises that may depend on each other are taken one by one. The true law chooses a block of the first by a
   uniform U, and then a point of that block, whose later noises its own samples enclose. So a bin of U holds
   all the blocks that it may choose, and its context all their enclosures.

These statements share the risk. If all hold, the true step draws bins with the model's chances, and ends in a
landing state that they meet. The model chooses that one after all draws. So every step from every point is
one that the model allows.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import betaincinv
from scipy.stats import binom

from npe2storm.abstraction.known.bins import WIDEST, Bins, grain_of, levels
from npe2storm.arrays import Floats, Ints

BOX_RISK = 0.1  # its share; what is lost grows only with the logarithm of that
MOST_JOINT_BINS = 1 << 20  # of all noises together
BLOCK_SPREAD = 2.0  # of their levels; less than that of bins, since blocks of like size can share a context
MERGE_COST = 0.22  # the share by which contexts may widen, so that they share their draws

# Of one noise and then of each later one: (the bins of each so far..., 2), with the lower end and minus the
# upper one. So a hull is a minimum.
Ends = list[Floats]


class SampleBins:
    """Of each column, at most `count`."""

    def __init__(self, rows: Floats, risk: float, count: int) -> None:
        rows = rows[np.random.default_rng(0).permutation(len(rows))]  # which breaks ties at random
        (size, columns), box = rows.shape, np.c_[rows.min(0), rows.max(0)]
        self.grain = np.array(list(map(grain_of, rows.T)))
        for column in range(columns):
            rows = rows[np.argsort(rows[:, column], kind="stable")[1:-1]]
        self.lost = float(betaincinv(size - len(rows), len(rows) + 1, 1 - BOX_RISK * risk))
        count = min(count, int(MOST_JOINT_BINS ** (1 / columns)))
        # Blocks lose their width, and the last noise the root of their number over that of the samples. With
        # more than two noises, the small blocks of each widen the next one's contexts, so half as many do
        # better.
        blocks = max(round(min(size ** (1 / (columns + 1)) / (1 + (columns > 2)), count)), 2)
        self.chance = np.diff(levels(count))
        self.ends = _enclosed(rows, box, count, levels(blocks, BLOCK_SPREAD), (1 - BOX_RISK) * risk)

    def bins(self, coarseness: Floats | float = 0.0) -> list[Bins]:
        """For landing states that are so many grains wide."""
        found, contexts, chance = list[Bins](), [self.ends], self.chance
        share, blur = np.r_[1.0], coarseness * self.grain
        while contexts[0]:
            lo, minus_hi = np.moveaxis(np.array([ends[0] for ends in contexts]), -1, 0)
            onward, later = np.zeros(lo.shape, int), list[Ends]()
            for own, ends in zip(onward, contexts):
                hulls, number = _merged(
                    ends[1:], chance, self.grain[len(found) + 1 :], blur[len(found) + 1 :]
                )
                own += len(later) + number
                later += hulls
            bins = Bins(
                lo, -minus_hi, chance, share, 0.0 if found else self.lost, onward if later[0] else None
            )
            found.append(bins.without_repeats())
            contexts, share = later, np.bincount(onward.ravel(), np.outer(share, chance).ravel())
        return found


def _enclosed(rows: Floats, box: Floats, count: int, blocks: Floats, risk: float) -> Ends:
    """Of a sample within that box, which is cut at the levels of the `blocks`."""
    rows, (size, columns) = rows[np.argsort(rows[:, 0], kind="stable")], rows.shape
    ordered, own = np.r_[box[0, 0], rows[:, 0], box[0, 1]], risk / columns
    below = ranks_below(size, count, own / 2)
    above = size + 1 - below[::-1]
    if columns == 1:
        return [np.c_[ordered[below], -ordered[above]]]
    cuts = np.unique(np.rint(blocks * (size + 1)).astype(int))
    parts = (
        _enclosed(rows[a : b - 1, 1:], box[1:], count, blocks, (risk - own) * (b - a) / (size + 1))
        for a, b in pairwise(cuts)
    )
    first, last = np.searchsorted(cuts, below, "right") - 1, np.searchsorted(cuts, above)
    hulls = (np.array([np.min(ends[a:b], axis=0) for a, b in zip(first, last)]) for ends in zip(*parts))
    return [np.c_[ordered[cuts[first]], -ordered[cuts[last]]], *hulls]


@lru_cache(256)
def ranks_below(size: int, count: int, risk: float) -> Ints:
    """For the lower level of each bin, a rank that lies below it; 0 for none. A first failure comes right
    after a success, and summing the chances of only such pairs is far less than a union bound (Hunter
    1976)."""
    at, each = levels(count)[:-1], 8 * risk / count
    while True:
        ranks = binom.ppf(min(each, risk), size, at).clip(0).astype(int)
        before = np.arange(ranks[-1])  # values below the level of the success
        level = np.searchsorted(ranks, before, "right")
        step = (at[level] - at[level - 1]) / (1 - at[level - 1])
        spent = binom.pmf(before, size, at[level - 1]) @ binom.cdf(
            ranks[level] - 1 - before, size - before, step
        )
        if spent <= risk:
            return ranks
        each *= 0.9 * risk / spent


def _merged(later: Ends, chance: Floats, grain: Floats, blur: Floats) -> tuple[list[Ends], Ints]:
    """Contexts that each hold those of several bins, and which of them each bin has. Each noise's `blur`
    counts as width."""
    if not later:
        return [later], np.zeros(len(chance), int)

    def widths(contexts: Ends) -> Floats:
        """(contexts, noises), on average."""
        found = [np.minimum(-each.sum(-1), WIDEST * own) for each, own in zip(contexts, grain)]
        for depth in range(len(found)):
            found[depth:] = [each @ chance for each in found[depth:]]
        return np.transpose(found) + blur

    own = chance[:, None] * widths(later)
    hulls, number = [each[:1].copy() for each in later], np.zeros(len(chance), int)
    for bin in range(1, len(chance)):
        joined = [np.minimum(hull, each[bin]) for hull, each in zip(hulls, later)]
        members = np.c_[number[:bin] == np.arange(len(hulls[0]))[:, None], np.ones(len(hulls[0]))]
        apart = members @ own[: bin + 1]
        growth = ((members @ chance[: bin + 1, None]) * widths(joined) / (apart + 1e-300)).max(1)
        number[bin] = best = growth.argmin() if growth.min() <= 1 + MERGE_COST else len(growth)
        if best == len(growth):
            hulls = [np.r_[hull, each[bin, None]] for hull, each in zip(hulls, later)]
        for hull, each in zip(hulls, later):
            np.minimum(hull[best], each[bin], out=hull[best])
    return list(map(list, zip(*hulls))), number
