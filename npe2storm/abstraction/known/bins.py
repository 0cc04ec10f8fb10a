"""A noise as intervals with known chances. Where within its interval it lies is left open.

**From samples.** Of m independent values, the r-th smallest lies below the u-quantile with the chance that a
Binomial(m, u) is at least r, whatever their law. So order statistics enclose the quantiles at fixed levels,
and between two levels lies an interval with exactly their difference as its chance.

Noises that may depend on each other are taken one by one. All but the last are cut into blocks at fixed
ranks. A block with k samples between its cuts has a Beta(k + 1, m - k) share, and those samples are
independent draws from it (Tukey 1947). The next noise is enclosed within each block. All these statements
share the risk: evenly among the noises, and then among their sides. Ties are broken at random.

If all hold, the true step chooses a block and a level with chances within the model's intervals, and ends in
a landing state that their bins meet. The model chooses that one after all draws, and sends bins without an
end to `unknown`. So every step from every point is one that the model allows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri
from scipy.stats import binom

from npe2storm.abstraction.known.unimodal import Truncated
from npe2storm.arrays import Floats, Ints

MERGE_COST = 0.25  # the share by which blocks' enclosures may widen, so that they share their draws


@dataclass(frozen=True, eq=False)
class Bins:
    """Arrays are (contexts, bins). A context is what the earlier noises of a group have drawn, and `onward`
    is the next one's. The chances are given that the noise lies in a bin at all; it may not, with `lost`."""

    lo: Floats
    hi: Floats
    lower: Floats
    upper: Floats
    chance: Floats
    lost: Floats  # per context
    onward: Ints | None = None

    @classmethod
    def of(cls, lo: Floats, hi: Floats, lower: Floats, upper: Floats, onward: Ints | None = None) -> "Bins":
        """From bins that may have no end."""
        is_bounded = np.isfinite(hi - lo)
        lost = (upper * ~is_bounded).sum(1).clip(max=1)
        lo, hi, lower, upper = (np.where(is_bounded, each, 0.0) for each in (lo, hi, lower, upper))
        upper[lost == 1, 0] = 1  # its row needs an entry
        scale = 1 / (1 - lost[:, None]).clip(1e-300)
        is_exact = (lower == upper).all(1, keepdims=True)
        chance = (lower + upper) / (lower + upper).sum(1, keepdims=True)
        lower, upper = np.where(is_exact, chance, lower), np.where(is_exact, chance, upper * scale)
        return cls(lo, hi, lower * (1 - 1e-12), (upper * (1 + 1e-12)).clip(max=1), chance, lost, onward)

    @property
    def grain(self) -> float:
        middles, weights = (self.lo + self.hi) / 2, self.chance * (1 - self.lost[:, None]) + 1e-300
        return float(np.sqrt(np.cov(middles.ravel(), aweights=weights.ravel(), ddof=0)))

    def reach(self) -> Floats:
        return np.array([self.lo[self.upper > 0].min(), self.hi[self.upper > 0].max()])

    def times(self, least: float, greatest: float) -> "Bins":
        ends = np.array([factor * end for factor in (least, greatest) for end in (self.lo, self.hi)])
        return Bins(ends.min(0), ends.max(0), self.lower, self.upper, self.chance, self.lost, self.onward)


def levels(count: int) -> Floats:
    """Between 0 and 1. Bins lose least if their width goes with the density to the power of -1/3."""
    return ndtr(np.sqrt(3) * ndtri(np.arange(count + 1) / count))


def bins_of_law(law: Any, count: int, tail: float) -> Bins:
    """A discrete law gets a bin for each value, if they are at most four times that many."""
    (lo, hi), is_discrete = Truncated.of(law, tail).ends, not hasattr(law, "pdf")
    if is_discrete and hi - lo < 4 * count:
        cuts = np.arange(lo - 1, hi + 1)
    else:
        ends = np.geomspace(tail, levels(count)[1], max(count // 8, 2))
        inner = np.r_[law.ppf(levels(count)[1:-1]), law.ppf(ends), law.isf(ends)]
        cuts = np.unique(np.r_[lo - is_discrete, inner.clip(lo, hi), hi])
    cuts = np.r_[-np.inf, cuts, np.inf]
    chance = np.where(cuts[:-1] >= law.median(), -np.diff(law.sf(cuts)), np.diff(law.cdf(cuts)))
    kept = chance > 0
    return Bins.of(*(each[None, kept] for each in (cuts[:-1] + is_discrete, cuts[1:], chance, chance)))


def bins_of_samples(rows: Floats, risk: float, count: int, most_blocks: int = 1000) -> list[Bins]:
    """For each column; the last gets `count` bins."""
    rows = rows[np.random.default_rng(0).permutation(len(rows))]  # which breaks ties at random
    columns, found, contexts = rows.shape[1], list[list](), [rows]
    blocks = int(np.clip(len(rows) ** (1 / (columns + 1)) / 2, 2, most_blocks))
    for column in range(columns - 1):
        share = risk / columns / (len(contexts) * (blocks + 2) * 2)
        parts = [_blocks(each, column, blocks, share) for each in contexts]
        contexts = [block for _, own in parts for block in own]
        onward = np.arange(len(contexts)).reshape(len(parts), -1)
        found.append([*np.array([bounds for bounds, _ in parts]).swapaxes(0, 1), onward])
    at, share = levels(count), risk / columns / (len(contexts) * (count - 1) * 2)
    ends = np.array([_quantiles(each[:, -1], at, share) for each in contexts])
    if found:
        ends, group = _merged(
            ends, np.array([len(each) + 1 for each in contexts]), np.diff(at), float(np.ptp(rows[:, -1]))
        )
        found[-1][-1] = group[found[-1][-1]]
    chance = np.tile(np.diff(at), (len(ends), 1))
    return [*(Bins.of(*each) for each in found), Bins.of(ends[:, 0], ends[:, 1], chance, chance)]


def _blocks(rows: Floats, column: int, count: int, risk: float) -> tuple[Floats, list[Floats]]:
    """The ends of each and the bounds on its chance, and the samples within each. Two more lie beyond all."""
    rows, size = rows[np.argsort(rows[:, column], kind="stable")], len(rows)
    ranks = np.r_[0, np.rint(min(size, 1) + levels(count) * max(size - 1, 0)).astype(int), size + 1]
    cuts, gaps = np.r_[-np.inf, rows[:, column], np.inf][ranks], np.diff(ranks)
    with np.errstate(invalid="ignore"):
        lower, upper = (
            np.nan_to_num(betaincinv(gaps, size + 1 - gaps, p), nan=n) for p, n in ((risk, 0), (1 - risk, 1))
        )
    bounds = [np.where(gaps > 0, each, 0) for each in (cuts[:-1], cuts[1:], lower, upper)]
    return np.array(bounds), [rows[first : max(last - 1, first)] for first, last in zip(ranks, ranks[1:])]


def _quantiles(values: Floats, at: Floats, risk: float) -> Floats:
    """(2, bins) below the lower level of each, and above its upper one."""
    ordered, size = np.r_[-np.inf, np.sort(values), np.inf], len(values)
    below, above = binom.ppf(risk, size, at[:-1]), size + 1 - binom.ppf(risk, size, 1 - at[1:])
    return ordered[np.array([below, above]).clip(0, size + 1).astype(int)]


def _merged(ends: Floats, weights: Ints, chance: Floats, far: float) -> tuple[Floats, Ints]:
    """Enclosures of several contexts at once, cheapest first, and which each context has."""

    def width(each: Floats) -> Floats:
        return np.minimum(each[..., 1, :] - each[..., 0, :], 10 * far) @ chance

    ends, weights, group = ends.copy(), weights.astype(float), np.arange(len(ends))
    allowed, alive = MERGE_COST * weights @ width(ends), np.arange(len(ends))
    while 1 < len(alive) <= 200:
        own, costs = ends[alive], weights[alive] * width(ends[alive])
        both = np.stack([np.minimum(own[:, None, 0], own[:, 0]), np.maximum(own[:, None, 1], own[:, 1])], 2)
        added = np.add.outer(weights[alive], weights[alive]) * width(both) - np.add.outer(costs, costs)
        np.fill_diagonal(added, np.inf)
        i, j = np.unravel_index(added.argmin(), added.shape)
        if (allowed := allowed - added[i, j]) < 0:
            break
        ends[alive[i]], weights[alive[i]] = both[i, j], weights[alive[[i, j]]].sum()
        group[group == alive[j]], alive = alive[i], np.delete(alive, j)
    return ends[alive], np.searchsorted(alive, group)
