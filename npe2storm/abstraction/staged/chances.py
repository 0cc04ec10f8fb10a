"""The chances of the intervals on one axis, for a trend within an image plus noise with the distribution F.

    p = F(b - m) - F(a - m)            for the interval from a to b; its bounds span all m of the image

**Sharpening.** Taking a run to be spread evenly over its landing state, of width w, adds the variance w^2/6
to a step, and hat weights between aims h apart add h^2/6. So that much is taken out of the noise beforehand:
with G for F blurred by it, the probit of F becomes 2 probit F - probit G. What is left is of fourth order,
and each entry is widened by a share of its correction.

**Sampling error.** With u = c^2/n, F is known to within sqrt(u F (1 - F)), and an entry's width is what that
changes by across it. So the widths on either side of any threshold add up to its error, however many entries
there are. Those between two edges of labels add up to at least the error of their whole mass.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.motion import Image, Marginal
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.arrays import Floats, Ints
from npe2storm.imdp import spans

ENTRIES_AT_ONCE = 1 << 15  # whose temporaries stay in the processor's cache
MOST_PROBES = 9
DUST = 1e-13  # what rounding leaves of no chance


@dataclass(frozen=True, eq=False)
class Ruler:
    """Intervals that cover an axis."""

    lines: Floats  # ascending, from -inf to inf
    slot: Ints  # what each interval stands for
    segment: Ints  # ascending; it changes at each edge of a label
    blur: Floats  # per line, the variance that is to be taken out there

    @classmethod
    def even(cls, first: int, count: int, width: float) -> "Ruler":
        """Around the multiples of `width`, from the `first` on."""
        lines = (first - 0.5 + np.arange(count + 1)) * width
        lines[[0, -1]] = -np.inf, np.inf
        return cls(lines, np.arange(count), np.zeros(count, int), np.zeros(count + 1))


def chances(noise: Marginal, image: Image, ruler: Ruler, doubt: float = 0.0) -> Rows:
    """Their targets are the ruler's intervals. `doubt` is the share of the sharpening that may be wrong."""
    least, greatest = noise.reach()
    first = np.searchsorted(ruler.lines, image.lo - image.spread + least, "right") - 1
    counts = np.searchsorted(ruler.lines, image.hi + image.spread + greatest, "right") - first
    start = np.r_[0, np.cumsum(counts)]
    found = np.empty((3, start[-1]))
    order = np.argsort(counts.astype(np.uint16 if counts.max(initial=0) < 1 << 16 else int), kind="stable")
    done = 0
    while done < len(order):  # rows of about one length at a time
        longest = counts[order[min(done + ENTRIES_AT_ONCE // counts[order[done]], len(order) - 1)]]
        rows = order[done : (done := done + max(ENTRIES_AT_ONCE // longest, 1))]
        along = np.arange(counts[rows[-1]] + 1)
        lines = first[rows, None] + np.minimum(along, counts[rows, None])
        is_real = along[:-1] < counts[rows, None]
        entries = (start[rows, None] + along[:-1])[is_real]
        for column, bounds in zip(found, _Block(noise, ruler, rows, lines, doubt).bounds(image[rows, None])):
            column[entries] = bounds[is_real]
    kept = found[1] > DUST
    target = spans(first, np.arange(len(counts)), counts)
    lengths = np.add.reduceat(kept, start[:-1], dtype=int) if len(counts) else counts
    lower, upper, chance = found[:, kept]
    alone = np.repeat(lengths == 1, lengths)
    lower[alone] = upper[alone] = chance[alone] = 1
    return Rows(lengths, target[kept], lower, upper, chance)


class _Block:
    """Some rows, with the indices of the `lines` around their intervals."""

    def __init__(self, noise: Marginal, ruler: Ruler, rows: Ints, lines: Ints, doubt: float) -> None:
        self.noise, self.rows, self.doubt, self.lines = noise, rows, doubt, ruler.lines[lines]
        self.narrowest = np.diff(ruler.lines)[lines[:, :-1].clip(max=len(ruler.slot) - 1)].min()
        # Three points with the weights 1, 4 and 1 have that variance, and a Gaussian's fourth moment.
        self.blur = np.sqrt(3 * ruler.blur[lines]) if ruler.blur[lines].any() else None
        segment = ruler.segment.take(lines[:, :-1], mode="clip")
        segment -= segment[:, :1]
        self.group = segment + (segment.max() + 1) * np.arange(len(rows))[:, None]

    def bounds(self, image: Image) -> tuple[Floats, ...]:
        """The image is probed as closely as the noise smooths over, and where that would take too many
        probes, intervals grow and shrink by what lies between them."""
        extent, smooth = image.hi - image.lo, TUNING.probe_spacing * self.noise.grain
        spread = image.spread if image.spread.any() else None
        if not extent.any():
            return self._at(image.nominal, spread)
        chance = self._masses(image.nominal, image.usual if image.usual.any() else None)[0]
        count = int(np.clip(np.ceil(extent.max() / max(smooth, self.narrowest / 2)) + 1, 2, MOST_PROBES))
        grow = (extent - (count - 1) * smooth).clip(0) / (2 * count)
        lower, upper = chance.copy(), chance.copy()
        for share in np.linspace(0, 1, count):
            low, high, _ = self._at(image.lo + grow + share * (extent - 2 * grow), spread, grow)
            np.minimum(lower, low, out=lower)
            np.maximum(upper, high, out=upper)
        return lower, upper, chance

    def _at(self, centre: Floats, spread: Floats | None, grow: Floats | None = None) -> tuple[Floats, ...]:
        chance, levels, width = self._masses(centre, spread)
        least = greatest = chance
        if grow is not None and grow.any():
            early, late = (self._masses(centre + side * grow, spread)[1] for side in (-1, 1))
            least, greatest = late[:, 1:] - early[:, :-1], early[:, 1:] - late[:, :-1]
            if self.noise.unseen:
                width = width + np.maximum(self._sampling(early), self._sampling(late))
        elif self.noise.unseen:
            width = width + self._sampling(levels)
        return (least - width).clip(0, 1), (greatest + width).clip(0, 1), chance

    def _masses(self, centre: Floats, spread: Floats | None) -> tuple[Floats, Floats, Floats | float]:
        """Each interval's, the distribution function at the lines, and what sharpening leaves in doubt."""
        x = self.lines - centre
        plain = self.noise.cdf(x, self.rows, spread)
        if self.blur is None:
            return np.diff(plain).clip(0), plain, 0.0
        is_near = (np.c_[plain[:, 1:], plain[:, -1:]] > 0) & (np.c_[plain[:, :1], plain[:, :-1]] < 1)
        at = np.flatnonzero(is_near & (self.blur > 0))
        row, levels, own = at // x.shape[1], plain.copy(), plain.take(at)
        x, blur, rows = x.take(at)[:, None], self.blur.take(at)[:, None], self.rows.take(row)
        spread = None if spread is None else spread.take(row, 0)
        beside = sum(self.noise.cdf(x + side * blur, rows, spread)[:, 0] for side in (-1, 1))
        probits = [ndtri(each.clip(DUST, 1 - DUST)) for each in (own, (4 * own + beside) / 6)]
        levels.put(at, np.where((own > 0) & (own < 1), ndtr(2 * probits[0] - probits[1]), own))
        chance, before = np.diff(levels := np.maximum.accumulate(levels, axis=1)), np.diff(plain)
        # The next term of the expansion is the correction's square.
        change = np.abs(chance - before)
        width = change * (self.doubt + TUNING.second_order * change / before.clip(DUST)).clip(max=1)
        # At an edge of the noise, some of the blur lies where there is nothing to take it out of.
        left = np.zeros(plain.shape)
        left.put(at, (np.abs((8 * own - beside) / 6 - 0.5) - 0.5).clip(0))
        return chance, levels, width + left[:, 1:] + left[:, :-1]

    def _sampling(self, levels: Floats) -> Floats:
        error, chance = np.sqrt(levels * (1 - levels)), np.diff(levels).clip(0)
        width = np.maximum(np.diff(np.where(levels < 0.5, error, 1 - error)), TUNING.least_width * chance)
        mass, had = (np.bincount(self.group.ravel(), each.ravel()) for each in (chance, width))
        lacking = (np.sqrt(mass * (1 - mass).clip(0)) - had).clip(0) / mass.clip(DUST)
        return np.sqrt(self.noise.unseen) * (width + lacking.take(self.group) * chance)
