"""The chances of intervals for m + s w, where m and s lie within bounds and the density of w has one mode.

As a window of fixed width slides along such a density, its mass rises and then falls. So that is least at one
end of the slide, and greatest at an end or at the best start.

**Aims.** For m between two aims, with the hat weights l and 1 - l, take lower bounds L at the aims such that

    r = P_m - l L_0 - (1 - l) L_1 >= 0.

If L_i leaves the mass s_i free, then Q_i = L_i + r s_i / |r| are distributions whose mixture is exactly P_m.
So the draw from an aim may range from L_i to the most that Q_i takes, and that is of second order in the
spacing.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import tidied, windows
from npe2storm.arrays import Floats, Ints, chunks

PIECES = 96  # between two aims, times those of the scale; each costs as much as a shift by half of it
SCALE_STEP, MOST_SCALE_PIECES = 0.01, 3
INEXACT = 1e-11  # the relative error that a distribution function of SciPy is taken to have
ENTRIES_AT_ONCE = 1 << 17


def has_one_mode(law: Any) -> bool:
    """Judged at its quantiles. A law whose distribution function is a numerical integral is too slow."""
    if not hasattr(law, "pdf") or "_cdf" not in {
        key for kind in type(law.dist).__mro__[:-3] for key in vars(kind)
    }:
        return False
    density = law.pdf(law.ppf(np.linspace(1e-9, 1 - 1e-9, 1025)))
    top = int(np.argmax(density))
    return not (np.r_[-np.diff(density[: top + 1]), np.diff(density[top:])] > 1e-9 * density[top]).any()


@dataclass(frozen=True, eq=False)
class Truncated:
    """A law, given that it lies within `ends`. It lies beyond them with the chance `lost`."""

    law: Any
    ends: tuple[float, float]

    @classmethod
    def of(cls, law: Any, tail: float, farthest: float = np.inf) -> "Truncated":
        (lo, hi), median = law.support(), law.median()
        ends = lo if np.isfinite(lo) else law.ppf(tail), hi if np.isfinite(hi) else law.isf(tail)
        return cls(law, (max(ends[0], median - farthest), min(ends[1], median + farthest)))

    @cached_property
    def lost(self) -> float:
        return float(self.law.cdf(self.ends[0]) + self.law.sf(self.ends[1])) * (1 + INEXACT)

    @cached_property
    def quartiles(self) -> Floats:
        return self.law.ppf([0.25, 0.5, 0.75])

    @cached_property
    def mode(self) -> Floats:
        """Two points around it, and between them one at which the density is near its top."""
        x = np.r_[self.ends[0], self.law.ppf(np.linspace(1e-9, 1 - 1e-9, 1025)), self.ends[1]]
        return x[np.argmax(self.law.pdf(x[1:-1])) + np.arange(3)]

    @cached_property
    def _best(self) -> tuple[Floats, Floats]:
        """Widths, and the most mass that a window of each holds."""
        widths, pdf = np.ptp(self.quartiles) * np.geomspace(1e-7, 1e4, 4000), self.law.pdf
        lo, hi = self.mode[0] - widths, np.full(len(widths), self.mode[2])
        for _ in range(48):
            start = (lo + hi) / 2
            rise = pdf(start + widths) - pdf(start)
            rises = np.where(rise == 0, start + widths / 2 < self.mode[1], rise > 0)
            lo, hi = np.where(rises, start, lo), np.where(rises, hi, start)
        return widths, self.mass(lo, hi + widths)

    def most(self, width: Floats) -> Floats:
        """The mass of the best window grows with its width, but not in proportion."""
        widths, masses = self._best
        below = np.searchsorted(widths, width, "right") - 1
        return np.minimum(
            np.r_[masses, 1][below + 1], np.where(below < 0, 1, (masses / widths)[below] * width)
        )

    def mass(self, a: Floats, b: Floats) -> Floats:
        """Each tail is taken from its own side, so that small masses keep their digits."""
        (lo, is_lo_high), (hi, is_hi_high) = self._tail(a), self._tail(b)
        return ((hi - lo) + (is_hi_high & ~is_lo_high)).clip(0) * (b > a) / (1 - self.lost)

    def _tail(self, x: Floats) -> tuple[Floats, np.ndarray]:
        x = np.clip(x, *self.ends)
        is_high, found = x > self.quartiles[1], np.empty(x.shape)
        found[is_high], found[~is_high] = -self.law.sf(x[is_high]), self.law.cdf(x[~is_high])
        return found, is_high


@dataclass(frozen=True, eq=False)
class Scaled:
    """The noise s w, for any s from `least` to `greatest`. Those have one sign."""

    noise: Truncated
    least: float
    greatest: float

    @property
    def grain(self) -> float:
        return float(np.ptp(self.noise.quartiles) / 1.349 * min(abs(self.least), abs(self.greatest)))

    def reach(self) -> Floats:
        ends = np.outer([self.least, self.greatest], self.noise.ends)
        return np.array([ends.min(), ends.max()])

    def cdf(self, x: Floats, rows: Ints | None = None) -> Floats:
        return self.chance(np.full(x.shape, -np.inf), x)

    def chance(self, a: Floats, b: Floats) -> Floats:
        """At the middle scale."""
        ends = a / ((self.least + self.greatest) / 2), b / ((self.least + self.greatest) / 2)
        return self.noise.mass(*ends[:: 1 if self.least > 0 else -1])

    def bounds(self, a: Floats, b: Floats, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        """On the mass from a to b, for any m from `lo` to `hi`."""
        scales = np.geomspace(abs(self.least), abs(self.greatest), self.pieces + 1)
        ends = (a, b, lo, hi) if self.least > 0 else (-b, -a, -hi, -lo)
        lower, upper = zip(*(self._within(*ends, *sorted(pair)) for pair in pairwise(scales)))
        return reduce(np.minimum, lower), reduce(np.maximum, upper)

    @property
    def pieces(self) -> int:
        """Of the scales; each is enclosed whole."""
        return int(
            np.clip(np.ceil(abs(np.log(self.greatest / self.least)) / SCALE_STEP), 1, MOST_SCALE_PIECES)
        )

    def _within(
        self, a: Floats, b: Floats, lo: Floats, hi: Floats, small: float, large: float
    ) -> tuple[Floats, Floats]:
        noise = self.noise
        # In units of w, where each side of the window may lie.
        a_first, b_first = (np.minimum((x - hi) / small, (x - hi) / large) for x in (a, b))
        a_last, b_last = (np.maximum((x - lo) / small, (x - lo) / large) for x in (a, b))
        is_open, width = np.isinf(b - a), np.where(np.isinf(b - a), 1, b - a)
        # The first window and the last are sure to hold one of the least width, and to lie in one of the
        # most.
        narrow, wide = width / large, width / small
        early = noise.mass(np.where(is_open, a_last, b_first - narrow), b_first)
        late = noise.mass(a_last, np.where(is_open, b_first, a_last + narrow))
        lower = np.minimum(early, late)
        if small < large:
            early, late = noise.mass(a_first, a_first + wide), noise.mass(b_last - wide, b_last)
        upper, peak = np.maximum(early, late), noise.most(wide)
        meets = is_open | ((a_first <= noise.mode[2]) & (noise.mode[0] <= b_last))
        hull = noise.mass(a_first[meets], b_last[meets])
        upper[meets] = np.minimum(hull, np.broadcast_to(np.where(is_open, 1, peak), meets.shape)[meets])
        return lower * (1 - INEXACT), np.maximum(upper * (1 + INEXACT), lower).clip(max=1)


def landing_rows(noise: Scaled, lines: Floats, lo: Floats, hi: Floats, nominal: Floats) -> Rows:
    least, greatest = noise.reach()
    _, row, target = windows(lines, lo + least, hi + greatest)
    found = np.empty((3, len(row)))
    for some in chunks(len(row), ENTRIES_AT_ONCE):
        a, b, own = lines[target[some]], lines[target[some] + 1], row[some]
        found[:2, some] = noise.bounds(a, b, lo[own], hi[own])
        found[2, some] = noise.chance(a - nominal[own], b - nominal[own])
    return tidied(len(lo), row, target, *found)


def draw_rows(noise: Scaled, lines: Floats, aims: Floats) -> Rows:
    """From each of these evenly spaced aims, for any m between the first and the last."""
    (least, greatest), spacing = noise.reach(), aims[1] - aims[0]
    _, gap, target = windows(lines, aims[:-1] + least, aims[1:] + greatest)
    a, b, shares = (
        lines[target],
        lines[target + 1],
        np.linspace(0, 1, max(PIECES // noise.pieces, 3) + 1)[:, None],
    )
    m = aims[gap] + shares * spacing
    lower, upper = noise.bounds(a, b, m[:-1], m[1:])
    # Each entry of a gap is one of its left aim's, and one of its right aim's.
    keys, entry = np.unique(np.array([gap, gap + 1]) * len(lines) + target, return_inverse=True)
    (aim, target), entry = np.divmod(keys, len(lines)), entry.reshape(2, -1)
    chance = noise.chance(lines[target] - aims[aim], lines[target + 1] - aims[aim])

    def mixed(at_aims: Floats, combine: np.ufunc) -> Floats:
        mixture = (1 - shares) * at_aims[entry[0]] + shares * at_aims[entry[1]]
        return combine(mixture[:-1], mixture[1:])

    ratio, spare = np.ones(len(keys)), np.zeros(len(keys))
    np.minimum.at(ratio, entry, np.tile((lower / mixed(chance, np.maximum).clip(1e-300)).min(0), (2, 1)))
    sure = chance * ratio * (1 - INEXACT)
    free = (1 - np.bincount(aim, sure, len(aims))).clip(INEXACT)
    rest = (upper - mixed(sure, np.minimum)).max(0) / np.minimum(free[:-1], free[1:])[gap]
    np.maximum.at(spare, entry, np.tile(rest, (2, 1)))
    return tidied(len(aims), aim, target, sure, (sure + free[aim] * spare.clip(0, 1)).clip(max=1), chance)
