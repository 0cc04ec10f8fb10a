"""A noise w as intervals with known chances: w lies anywhere from lo(U) to hi(U), for U uniform on [0, 1].

**Aims.** Let a trend m lie between two aims h apart. Choose an aim a by hat weights, and add t from any
continuous law Q. With s = m - a, the distribution function of a + t at that point is

    U = (1 - |s|/h) Q(t) + |s|/h Q(t - h sign s)

which is uniform. So m + w lies within a + s + [lo(U), hi(U)], and the draw from an aim takes the hull of that
over all s. Where Q is smooth and runs through the bins, that adds much less than h.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from npe2storm.abstraction.known.unimodal import Truncated
from npe2storm.arrays import Floats, Ints
from npe2storm.space.axis import Axis

SHIFTS = 128  # pieces of the range of s; each costs as much as a shift by half of it
WIDEST = 8  # grains that a bin's width counts for at most, or a heavy tail's would hide all others
ROUNDING = 1e-12  # in a sum of chances


@dataclass(frozen=True, eq=False)
class Bins:
    """`lo` and `hi` are (contexts, bins). A context is what the earlier noises of a group have drawn, and
    `onward` is the next one's. The chances are given that it lies in a bin; it may not, with `lost`."""

    lo: Floats
    hi: Floats
    chance: Floats  # per bin
    share: Floats  # per context, its chance
    lost: float = 0.0
    onward: Ints | None = None

    @property
    def bounds(self) -> Floats:
        """(3, bins) the least, the greatest and the best chance."""
        return np.outer([1 - ROUNDING, 1 + ROUNDING, 1], self.chance).clip(max=1)

    @cached_property
    def grain(self) -> float:
        return grain_of((self.lo + self.hi).ravel() / 2, np.outer(self.share, self.chance).ravel())

    @property
    def width(self) -> float:
        return float(self.share @ (self.hi - self.lo).clip(max=WIDEST * self.grain) @ self.chance)

    @cached_property
    def rarity(self) -> Floats:
        """Per context and bin, the chance of one that is at least as wide."""
        _, own = np.unique(self.lo - self.hi, return_inverse=True)
        return np.bincount(own.ravel(), np.outer(self.share, self.chance).ravel()).cumsum()[own]

    def reach(self) -> Floats:
        return np.array([self.lo.min(), self.hi.max()])

    def times(self, least: float, greatest: float) -> "Bins":
        ends = np.array([factor * end for factor in (least, greatest) for end in (self.lo, self.hi)])
        return replace(self, lo=ends.min(0), hi=ends.max(0))

    def turned(self, axis: Axis) -> "Bins":
        """On a wrapped axis, near 0 and no wider than the whole turn that meets every place."""
        if not axis.wraps:
            return self
        lo = axis.turned(self.lo)
        return replace(self, lo=lo, hi=lo + np.minimum(self.hi - self.lo, axis.length))

    def rounded(self, step: float) -> "Bins":
        lo, hi = np.floor(self.lo / step) * step, np.ceil(self.hi / step) * step
        return replace(self, lo=lo, hi=hi).without_repeats()

    def without_repeats(self) -> "Bins":
        """Neighbours that are the same in every context become one."""
        columns = np.vstack([self.lo, self.hi, *([] if self.onward is None else [self.onward])])
        kept = np.flatnonzero(np.r_[True, np.diff(columns).any(0)])
        return replace(
            self,
            lo=self.lo[:, kept],
            hi=self.hi[:, kept],
            chance=np.add.reduceat(self.chance, kept),
            onward=None if self.onward is None else self.onward[:, kept],
        )

    def from_aims(self, spacing: float) -> "Bins":
        """What to draw from aims so far apart. No later noise may depend on it: its bins are not U's."""
        order = np.argsort(self.share @ (self.lo + self.hi), kind="stable")
        level, shifts = np.r_[0, np.cumsum(self.chance[order])], np.linspace(-1, 1, SHIFTS + 1)[:, None]
        lo = np.minimum.accumulate(self.lo[:, order[::-1]], axis=1)[:, ::-1]
        hi = np.maximum.accumulate(self.hi[:, order], axis=1)
        for least, greatest in zip(lo, hi):
            middles = np.pad(least + greatest, 1, "edge") / 2
            t = (middles[:-1] + middles[1:]) / 2 + 1e-6 * spacing * np.arange(len(level))
            beside = np.where(shifts < 0, np.interp(t + spacing, t, level), np.interp(t - spacing, t, level))
            u = level + np.abs(shifts) * (beside - level)  # it rises with t, and falls with s
            first, last = (np.searchsorted(level[1:-1], each) for each in (u - ROUNDING, u + ROUNDING))
            least[:] = (spacing * shifts[:-1] + least[first[1:, :-1]]).min(0)
            greatest[:] = (spacing * shifts[1:] + greatest[last[:-1, 1:]]).max(0)
        return replace(self, lo=lo, hi=hi, chance=self.chance[order])


def grain_of(values: Floats, weights: Floats | None = None) -> float:
    """Their deviation, unless a heavy tail makes that far larger than a Gaussian's with the same body."""
    body = np.ptp(np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")) / 3.29
    return float(min(np.sqrt(np.cov(values, aweights=weights, ddof=0)), 2 * body or np.inf))


def levels(count: int, spread: float = 3.0) -> Floats:
    """From 0 to 1. Bins lose least if their width goes with the density to the power of -1/3."""
    return ndtr(np.sqrt(spread) * ndtri(np.arange(count + 1) / count))


def bins_of_law(law: Any, count: int, tail: float) -> Bins:
    """A discrete law gets a bin for each value, if they are at most four times that many."""
    (lo, hi), is_discrete = Truncated.of(law, tail).ends, not hasattr(law, "pdf")
    if is_discrete and hi - lo < 4 * count:
        cuts = np.arange(lo - 1, hi + 1)
    else:
        ends = np.geomspace(tail, levels(count)[1], max(count // 8, 2))
        inner = np.r_[law.ppf(levels(count)[1:-1]), law.ppf(ends), law.isf(ends)]
        cuts = np.unique(np.r_[lo - is_discrete, inner.clip(lo, hi), hi])
    chance = np.where(cuts[:-1] >= law.median(), -np.diff(law.sf(cuts)), np.diff(law.cdf(cuts)))
    first, last = (each[None, chance > 0] for each in (cuts[:-1] + is_discrete, cuts[1:]))
    lost = float(law.cdf(cuts[0]) + law.sf(cuts[-1]))
    return Bins(first, last, chance[chance > 0] / chance.sum(), np.ones(1), lost)
