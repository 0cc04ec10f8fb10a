"""The chances of the intervals on one axis, for a trend within an image plus noise with the distribution F.

    p = F(b - m) - F(a - m)            for the interval from a to b; its bounds span all m of the image

**Sharpening.** Taking a run to be spread evenly over its landing state, of width w, adds the variance w^2/6
to a step, and hat weights between aims h apart add h^2/6. So that much is taken out of the noise beforehand:
with G for F blurred by it, the probit of F becomes 2 probit F - probit G. What is left is of fourth order,
and each entry is widened by a share of its correction.

**Sampling error.** With u = c^2/n, F is known to within sqrt(u F (1 - F)), and an entry's width is what that
changes by across it. So the widths on either side of any threshold add up to its error, however many entries
there are. Only at the edge of a label does a value function jump as a threshold does. Elsewhere noise has
smoothed it, and the errors at neighbouring lines partly cancel, so a share of the band is enough. The widths
between two edges still add up to at least the error of their whole mass.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.motion import Image, Marginal
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.arrays import Floats, Ints
from npe2storm.imdp import spans

ENTRIES_AT_ONCE = 1 << 15  # whose temporaries stay in the processor's cache
MOST_PIECES = 8  # of an image, between its probes
DUST = 1e-13  # what rounding leaves of no chance


@dataclass(frozen=True, eq=False)
class Ruler:
    """Intervals that cover an axis."""

    lines: Floats  # ascending, from -inf to inf
    slot: Ints  # what each interval stands for
    segment: Ints  # ascending; it changes at each edge of a label
    blur: Floats  # per line, the variance that is to be taken out there


def chances(noise: Marginal, image: Image, ruler: Ruler, doubt: float = 0.0) -> Rows:
    """Their targets are the ruler's intervals. `doubt` is the share of the sharpening that may be wrong."""
    least, greatest = noise.reach()
    counts, row, target = windows(
        ruler.lines, image.lo - image.spread + least, image.hi + image.spread + greatest
    )
    start, found = np.r_[0, np.cumsum(counts)], np.empty((3, len(row)))
    first = target[start[:-1]]
    # An image is probed as closely as the noise smooths over, or as the narrowest interval needs.
    narrowest = np.minimum.reduceat(np.diff(ruler.lines)[target], start[:-1]) if len(counts) else counts
    spacing = np.maximum(TUNING.probe_spacing * noise.grain, narrowest / 2)
    pieces = np.ceil((image.hi - image.lo) / spacing).clip(image.hi > image.lo, MOST_PIECES).astype(int)
    for rows in _alike(pieces, counts):
        along = np.arange(counts[rows].max() + 1)[:, None]
        block = _Block(noise, ruler, rows, first[rows] + np.minimum(along, counts[rows]), doubt)
        is_real = along[:-1] < counts[rows]
        entries = (start[rows] + along[:-1])[is_real]
        for column, bounds in zip(found, block.bounds(image[rows], pieces[rows])):
            column[entries] = bounds[is_real]
    return tidied(len(counts), row, target, *found, dust=DUST)


def with_peaks(rows: Rows, noise: Marginal, aims: Floats, ruler: Ruler) -> Rows:
    """Of the draws from evenly spaced aims. The chance of landing between two edges may peak between two
    aims, higher than any mixture of theirs. A run may start just there, so both may gain the difference."""
    edges, between = (
        ruler.lines[1:-1][np.diff(ruler.segment) > 0],
        np.linspace(0, len(aims) - 1, 8 * len(aims) - 7),
    )
    if min(len(edges), len(aims)) < 2:
        return rows
    x = edges[:, None] - np.interp(between, np.arange(len(aims)), aims)
    true, inner = np.diff(noise.cdf(x, np.zeros(len(between), int)), axis=0), np.arange(1, len(edges))
    chance, row, segment = rows.bounds[2], rows.row, ruler.segment[rows.target]
    mass, gain = np.zeros((2, len(aims), len(edges) + 1))
    np.add.at(mass, (row, segment), chance)
    before = (peak := between[true.argmax(1)]).astype(int).clip(max=len(aims) - 2)
    mixed = mass[before, inner] + (peak - before) * (mass[before + 1, inner] - mass[before, inner])
    gain[[before, before + 1], inner] = (true.max(1) - mixed).clip(0)
    given = gain / (1 - mass).clip(DUST)  # by each of the other segments
    lower = rows.lower - chance * (given.sum(1, keepdims=True) - given)[row, segment]
    upper = rows.upper + chance * (gain / mass.clip(DUST))[row, segment]
    return replace(rows, lower=lower.clip(0), upper=upper.clip(max=1))


def windows(lines: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> tuple[Ints, Ints, Ints]:
    """How many intervals each range meets, and for each such pair the range and the interval."""
    first = np.searchsorted(lines, lo, "right") - 1
    counts = np.searchsorted(lines, hi, "right") - first
    row = np.repeat(np.arange(len(lo)), counts)
    return counts, row, spans(first, np.arange(len(lo)), counts)


def tidied(
    count: int, row: Ints, target: Ints, lower: Floats, upper: Floats, chance: Floats, *, dust: float = 0.0
) -> Rows:
    """Without the entries that are at most `dust`. One that is left alone is sure."""
    kept = upper > dust
    lengths, bounds = np.bincount(row[kept], minlength=count), np.array([lower, upper, chance])[:, kept]
    bounds[:, np.repeat(lengths == 1, lengths)] = 1
    return Rows(lengths, target[kept], *bounds)


def _alike(pieces: Ints, counts: Ints) -> Iterator[Ints]:
    """Blocks of rows with about as many probes and intervals."""
    key = pieces * (counts.max(initial=0) + 1) + counts
    order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
    while len(order):
        some = order[: ENTRIES_AT_ONCE // counts[order[0]] + 1]
        padded = np.maximum.accumulate(counts[some]) * (pieces[some] + 1) * np.arange(len(some))
        rows, order = np.split(order, [np.searchsorted(padded, ENTRIES_AT_ONCE)])
        yield rows


class _Block:
    """Some rows, with the indices of the `lines` around their intervals. Arrays are (lines or intervals,
    probes, rows)."""

    def __init__(self, noise: Marginal, ruler: Ruler, rows: Ints, lines: Ints, doubt: float) -> None:
        self.noise, self.rows, self.doubt, self.lines = noise, rows, doubt, ruler.lines[lines[:, None]]
        # Three points with the weights 1, 4 and 1 have that variance, and a Gaussian's fourth moment.
        self.blur = np.sqrt(3 * ruler.blur)[lines[:, None]]
        segment = ruler.segment.take(lines[:-1, None], mode="clip")
        self.segment = segment - segment[0]

    def bounds(self, image: Image, pieces: Ints) -> tuple[Floats, ...]:
        """Between probes that lie far apart, an interval may lose all that crosses one of its ends."""
        piece = (image.hi - image.lo) / pieces.clip(1)
        centres = image.lo + piece * np.minimum(np.arange(pieces.max() + 1)[:, None], pieces)
        chance, levels, width = self._masses(centres, image.spread)
        width = width + self._sampling(levels) if self.noise.unseen else width
        lower, upper = (chance - width).min(1), (chance + width).max(1)
        upper += self._peaks(centres, image.spread, levels)
        far = ((piece / (TUNING.probe_spacing * self.noise.grain) - 1) / 3).clip(0, 1)
        if far.any():
            crossing, width = far * (levels[:, :-1] - levels[:, 1:]), np.maximum(width[:, :-1], width[:, 1:])
            before, after, enters, leaves = chance[:, :-1], chance[:, 1:], crossing[:-1], crossing[1:]
            lower = np.minimum(lower, (np.minimum(before - leaves, after - enters) - width).min(1))
            upper = np.maximum(upper, (np.maximum(before + enters, after + leaves) + width).max(1))
        if pieces.any():
            chance = self._masses(image.nominal[None], image.usual)[0]
        chance = chance[:, 0]
        return np.minimum(lower, chance).clip(0, 1), np.maximum(upper, chance).clip(0, 1), chance

    def _peaks(self, centres: Floats, spread: Floats, levels: Floats) -> Floats:
        """What each interval gains over the probes on either side, where as much lies below it as above. That
        is its peak, if the noise is symmetric. One that is thin against the probes' spacing has none to speak
        of."""
        lean, found = levels[1:] + levels[:-1] - 1, np.zeros((len(levels) - 1, len(self.rows)))
        is_wide = np.diff(self.lines.clip(-1e300, 1e300), axis=0) > self.noise.grain
        interval, probe, row = np.nonzero((lean[:, :-1] > 0) & (lean[:, 1:] < 0) & is_wide)
        if len(row):
            sides = np.array([probe, probe + 1])
            (early, late), (before, after) = centres[sides, row], lean[interval, sides, row]
            tried = np.array([early + (late - early) * before / (before - after), early, late])
            ends = self.lines[np.array([interval, interval + 1]), 0, row][:, None] - tried
            masses = np.diff(self.noise.cdf(ends, self.rows[row], spread[row]), axis=0)[0]
            found[interval, row] = (masses[0] - masses[1:].max(0)).clip(0)
        return found

    def _masses(self, centres: Floats, spread: Floats) -> tuple[Floats, Floats, Floats]:
        """Each interval's, the distribution function at the lines, and what sharpening leaves in doubt."""
        x = self.lines - centres
        plain = np.zeros(x.shape)  # the outer lines lie beyond the noise's reach
        plain[1:-1], plain[-1] = self.noise.cdf(x[1:-1], self.rows, spread), 1
        before, is_near = np.diff(plain, axis=0), np.broadcast_to(self.blur > 0, x.shape).copy()
        is_near[:-1] &= plain[1:] > 0
        is_near[1:] &= plain[:-1] < 1
        if not len(at := np.flatnonzero(is_near)):
            return before.clip(0), plain, np.zeros(before.shape)
        row, levels, own = at % len(self.rows), plain.copy(), plain.take(at)
        x, blur = x.take(at), np.broadcast_to(self.blur, x.shape).ravel().take(at)
        beside = self.noise.cdf(np.array([x - blur, x + blur]), self.rows.take(row), spread.take(row)).sum(0)
        probits = [ndtri(each.clip(DUST, 1 - DUST)) for each in (own, (4 * own + beside) / 6)]
        levels.put(at, np.where((own > 0) & (own < 1), ndtr(2 * probits[0] - probits[1]), own))
        chance = np.diff(levels := np.maximum.accumulate(levels), axis=0)
        # The next term of the expansion is the correction's square.
        change = np.abs(chance - before)
        width = change * (self.doubt + TUNING.second_order * change / before.clip(DUST)).clip(max=1)
        # At an edge of the noise, some of the blur lies where there is nothing to take it out of.
        left = np.zeros(plain.shape)
        left.put(at, (np.abs((8 * own - beside) / 6 - 0.5) - 0.5).clip(0))
        return chance, levels, width + left[1:] + left[:-1]

    def _sampling(self, levels: Floats) -> Floats:
        error, chance = np.sqrt(levels * (1 - levels)), np.diff(levels, axis=0).clip(0)
        band = np.diff(np.where(levels < 0.5, error, 1 - error), axis=0)
        width = np.maximum(self.noise.smooth_share * band, TUNING.least_width * chance)
        if self.segment.any():
            group = self.segment * chance[0].size + np.arange(chance[0].size).reshape(chance.shape[1:])
            mass, had = (np.bincount(group.ravel(), each.ravel()) for each in (chance, width))
            lacking = (np.sqrt(mass * (1 - mass).clip(0)) - had).clip(0) / mass.clip(DUST)
            width += lacking.take(group) * chance
        return np.sqrt(self.noise.unseen) * width
