"""The stages of one axis whose noise comes in bins: y lies anywhere in aim + [lo(U), hi(U)].

A move goes to an aim, a draw to the *run* of landing states that this interval meets, and a last stage to any
of those. An aim is a point, with hat weights; or a box that the image meets; or the image itself.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.known.bins import ROUNDING, Bins
from npe2storm.abstraction.known.unimodal import ENTRIES_AT_ONCE
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import Ruler, windows
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.stages import Nodes, Outcome, Site
from npe2storm.arrays import Floats, Ints, chunks

MOST_AIMS = 5000  # on one axis, where an image reaches far beyond the range
WIDE = 4  # grains in a landing state, from which a noise reaches so few of them that shared aims save nothing
ROUNDED_TO = 1 / 32  # of such a landing state, the ends of bins; that leaves few to go through for each image
BOXES = 4  # of aims, for each landing state; 2 with over two axes, since each multiplies the moves
# Hat weights lose about as much as a bin's size changes from one aim to the next. They lie this many times
# the geometric mean of a landing state's width and a grain apart.
HATS = 0.8
# The ends of a run are rounded by up to this share of its length, over the root of the chance of so wide a
# bin; and by at most half of it.
STRIDE = 0.15


class Runs:
    """`move` has a row for each image. `ruler` gives the one for next states between two ends."""

    def __init__(
        self, site: Site, axis: int, image: Image, bins: Bins, ruler: Callable[[Floats], Ruler]
    ) -> None:
        self.site, self.axis, own = site, axis, site.grid.axes[axis]
        width, is_count = own.length / own.cells, own.values is not None
        if width > WIDE * bins.grain and not is_count:
            self.move, self.aims = Rows.sure(np.arange(len(image))), np.array([image.lo, image.hi])
            self.bins = bins.rounded(ROUNDED_TO * width)
        else:
            self._share(image, bins, width, is_count)
        self.bins = self.bins.turned(own)
        self.aims += ROUNDING * np.abs(self.aims).max(initial=own.length) * np.array([[-1], [1]])
        self.ruler = ruler(self.bins.reach() + [self.aims.min(), self.aims.max()])

    def _share(self, image: Image, bins: Bins, width: float, is_count: bool) -> None:
        spacing = width / (BOXES if is_count or len(self.site.grid.axes) <= 2 else 2)
        spacing = max(spacing, np.ptp([image.lo, image.hi]) / MOST_AIMS)
        self.bins, has_hats, apart = bins, False, HATS * np.sqrt(width * bins.grain)
        if bins.onward is None and apart > spacing and not is_count:
            aimed = bins.from_aims(apart)  # at a point mass, that loses twice their distance
            if has_hats := aimed.width < bins.width + max(apart, width) / 2:
                self.bins, spacing = aimed, apart
        origin = spacing * (np.floor(image.lo.min() / spacing) - 1)
        image = image.rescaled(origin, spacing)
        self.site.require((image.hi - image.lo).sum())
        lines = np.arange(image.hi.max() + 2)
        self.move = hat_rows(image) if has_hats else any_of(lines, image.lo, image.hi)
        self.aims = origin + spacing * np.array([lines, lines + (not has_hats)])

    def draw(self, nodes: Nodes) -> Outcome:
        bins, count, contexts = self.bins, len(self.ruler.lines), len(self.bins.lo)
        cases = nodes.pending.pop(self.axis) * contexts + nodes.pending.pop("context", 0)
        cases, own = np.unique(cases, return_inverse=True)
        blocks = (cases[some] for some in chunks(len(cases), ENTRIES_AT_ONCE // len(bins.chance) + 1))
        rows = Rows.joined([self._drawn(*np.divmod(each, contexts)) for each in blocks])
        onward, run = np.divmod(rows.target, count**2)
        runs, run = np.unique(run, return_inverse=True)
        self.runs = np.divmod(runs, count)
        rows = self.site.taken(replace(rows, target=onward * len(runs) + run), own)
        after = nodes.take(rows.row)
        onward, after.pending["run", self.axis] = np.divmod(rows.target, len(runs))
        after.pending.update({} if bins.onward is None else {"context": onward})
        return Outcome(rows, after)

    def _drawn(self, aim: Ints, context: Ints) -> Rows:
        """A target's digits are the next context, and the first and last interval of its run."""
        bins, lines = self.bins, self.ruler.lines
        ends = self.aims[:, aim, None] + [bins.lo[context], bins.hi[context]]
        first, last = _rounded(
            np.searchsorted(lines, ends, "right") - 1, bins.rarity[context], self.ruler.segment
        )
        onward = 0 if bins.onward is None else bins.onward[context]
        row, number = np.indices(first.shape).reshape(2, -1)
        target = (onward * len(lines) + first) * len(lines) + last
        return Rows.gathered(len(aim), row, target.ravel(), *bins.bounds[:, number])

    def settle(self, nodes: Nodes) -> Outcome:
        counts, row, target = windows(np.arange(len(self.ruler.lines)), *self.runs)
        rows = Rows(counts, target, 1.0 * (counts[row] == 1), np.ones(len(row)), 1 / counts[row])
        return nodes.landed(
            self.site.taken(rows, nodes.pending.pop(("run", self.axis))), self.axis, self.ruler
        )


def _rounded(ends: Ints, rarity: Floats, segment: Ints) -> tuple[Ints, Ints]:
    """Outwards, so that few runs are distinct, but not across the edge of a label."""
    (first, last), share = ends, (STRIDE / np.sqrt(rarity)).clip(max=0.5)
    stride = 2 ** np.log2(((last - first + 1) * share).clip(1)).astype(int)
    least, beyond = np.searchsorted(segment, segment), np.searchsorted(segment, segment, "right")
    earlier, later = first // stride * stride, (last // stride + 1) * stride
    return np.maximum(earlier, least[first]), np.minimum(later, beyond[last]) - 1


def any_of(lines: Floats, lo: Floats, hi: Floats) -> Rows:
    """Any interval that each range meets. An estimate takes the range to be evenly filled."""
    counts, row, target = windows(lines, lo, hi)
    overlap = np.minimum(hi[row], lines[target + 1]) - np.maximum(lo[row], lines[target]) + 1e-300
    chance = overlap / np.bincount(row, overlap)[row]
    return Rows(counts, target, 1.0 * (counts[row] == 1), np.ones(len(row)), chance)
