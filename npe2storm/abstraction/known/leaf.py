"""The stages of steps y = clamp(m + e), for any m within an image. On each axis the noise e is one of these:

| noise | the move goes to | the draw goes to |
|---|---|---|
| none | any landing state that the image meets | |
| with one mode | landing states, or aims by hat weights | landing states |
| in bins | any box of aims that the image meets | a run of landing states, any of which is then taken |
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npe2storm.abstraction.known.bins import Bins
from npe2storm.abstraction.known.unimodal import Scaled, draw_rows, landing_rows
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import Ruler, windows
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.sharing import Alike, remaining
from npe2storm.abstraction.staged.stages import Nodes, Outcome, Plan, Site, Stage
from npe2storm.arrays import Floats, Ints

MOST_AIMS = 5000  # on one axis, where an image reaches far beyond the range
BOXES = 2  # of aims, for each landing state


class Still:
    """No noise."""

    grain = 0.0

    def reach(self) -> Floats:
        return np.zeros(2)


@dataclass(frozen=True, eq=False)
class KnownLeaf:
    image: Image
    noises: Sequence[Scaled | Bins | Still]
    groups: Sequence[Sequence[int]]  # axes whose bins are conditioned on each other, in order
    leak: Floats
    limits: Floats  # (2, d)

    def plan(self, site: Site) -> Plan:
        own = _Stages(self, site)
        order = site.order(self.noises, own.spacing, own.alike)
        draws: list[Stage] = [
            partial(own.draw, axis)
            for axis in order
            if own.spacing[axis] and isinstance(self.noises[axis], Scaled)
        ]
        alone = [
            [axis]
            for axis in order
            if isinstance(self.noises[axis], Bins) and not any(axis in g for g in self.groups)
        ]
        for group in (*alone, *self.groups):  # where a noise lies within its bin may depend on the later ones
            draws += [partial(stage, axis) for stage in (own.draw_bin, own.settle) for axis in group]
        return Plan(
            self.leak,
            [partial(own.move, axis) for axis in order],
            draws,
            remaining([own.alike[axis] for axis in order]),
        )


class _Stages:
    def __init__(self, leaf: KnownLeaf, site: Site) -> None:
        self.leaf, self.site, self.images, self.runs = (
            leaf,
            site,
            list[Image](),
            dict[int, tuple[Ints, ...]](),
        )
        self.spacing = site.spacings([each if isinstance(each, Scaled) else Still() for each in leaf.noises])
        for index, (axis, noise) in enumerate(zip(site.grid.axes, leaf.noises)):
            image, (least, greatest) = leaf.image[:, index], noise.reach()
            if axis.wraps:  # a whole turn meets every place
                lo = image.lo - (image.lo - axis.lo) // axis.length * axis.length
                hi = np.minimum(lo + (image.hi - image.lo), lo + axis.length)
                image = Image.around((image.nominal - image.lo + lo).clip(lo, hi), lo, hi)
            else:  # further out, all are alike
                image = image.clipped(
                    axis.lo - greatest - axis.length / 100, axis.hi - least + axis.length / 100
                )
            self.images.append(image)
            extent = image.hi.max() - image.lo.min()
            if isinstance(noise, Bins):
                self.spacing[index] = max(axis.length / (BOXES * axis.cells), extent / MOST_AIMS)
            elif self.spacing[index]:
                self.spacing[index] *= extent < MOST_AIMS * self.spacing[index]

        self.alike = list(map(Alike.of, self.images))

    def move(self, axis: int, nodes: Nodes) -> Outcome:
        noise, spacing = self.leaf.noises[axis], self.spacing[axis]
        image, own = self.alike[axis].images, self.alike[axis].own[nodes.step]
        if not spacing:
            ruler = self._ruler(axis)
            ends = ruler.lines, image.lo, image.hi
            self.site.require(
                np.diff(
                    np.searchsorted(ruler.lines, [image.lo, image.hi] + noise.reach()[:, None]), axis=0
                ).sum()
            )
            rows = landing_rows(noise, *ends, image.nominal) if isinstance(noise, Scaled) else _any_of(*ends)
            return self._landed(axis, nodes, ruler, self.site.taken(rows, own))
        lo, hi = image.lo / spacing, image.hi / spacing
        self.site.require((hi - lo).sum())
        if isinstance(noise, Scaled):
            rows = hat_rows(image.rescaled(0, spacing))
        else:
            lines = np.arange(np.floor(lo.min()), hi.max() + 2)
            rows = _any_of(lines, lo, hi)
            rows = Rows(rows.lengths, rows.target + int(lines[0]), *rows.bounds)
        rows = self.site.taken(rows, own)
        after = nodes.take(rows.row)
        after.pending[axis] = rows.target
        return Outcome(rows, after)

    def draw(self, axis: int, nodes: Nodes) -> Outcome:
        aims, ruler, noise = nodes.pending.pop(axis), self._ruler(axis), self.leaf.noises[axis]
        assert isinstance(noise, Scaled)
        # A run that has left on another axis may have been the last to aim somewhere; its gap still counts.
        rows = draw_rows(noise, ruler.lines, np.arange(aims.min() - 1, aims.max() + 2) * self.spacing[axis])
        return self._landed(axis, nodes, ruler, self.site.taken(rows, aims - aims.min() + 1))

    def draw_bin(self, axis: int, nodes: Nodes) -> Outcome:
        bins, lines, spacing = self.leaf.noises[axis], self._ruler(axis).lines, self.spacing[axis]
        assert isinstance(bins, Bins)
        aims, context = nodes.pending.pop(axis), nodes.pending.pop("context", np.zeros(len(nodes.step), int))
        cases, own = np.unique((aims - aims.min()) * len(bins.lo) + context, return_inverse=True)
        box, given = np.divmod(cases, len(bins.lo))
        case, number = np.nonzero(bins.upper[given])
        at, start = (given[case], number), (box[case] + aims.min()) * spacing
        first = np.searchsorted(lines, start + bins.lo[at] - 1e-12 * spacing, "right") - 1
        last = np.searchsorted(lines, start + bins.hi[at] + (1 + 1e-12) * spacing, "right") - 1
        runs, run = np.unique(first * len(lines) + last, return_inverse=True)
        self.runs[axis], onward = np.divmod(runs, len(lines)), 0 if bins.onward is None else bins.onward[at]
        bounds = (each[at] for each in (bins.lower, bins.upper, bins.chance))
        rows = self.site.taken(Rows.gathered(len(cases), case, onward * len(runs) + run, *bounds), own)
        after = nodes.take(rows.row)
        onward, after.pending["run", axis] = np.divmod(rows.target, len(runs))
        after.pending.update({} if bins.onward is None else {"context": onward})
        return Outcome(rows, after, bins.lost[context])

    def settle(self, axis: int, nodes: Nodes) -> Outcome:
        (first, last), ruler = self.runs[axis], self._ruler(axis)
        counts, row, target = windows(np.arange(len(ruler.lines)), first, last)
        rows = Rows(counts, target, 1.0 * (counts[row] == 1), np.ones(len(row)), 1 / counts[row])
        return self._landed(axis, nodes, ruler, self.site.taken(rows, nodes.pending.pop(("run", axis))))

    def _landed(self, axis: int, nodes: Nodes, ruler: Ruler, rows: Rows) -> Outcome:
        after = nodes.take(rows.row)
        after.slots[axis] = ruler.slot[rows.target]
        return Outcome(rows, after)

    def _ruler(self, axis: int) -> Ruler:
        image, (least, greatest), room = (
            self.images[axis],
            self.leaf.noises[axis].reach(),
            2 * self.spacing[axis],
        )
        reached = image.lo.min() + least - room, image.hi.max() + greatest + room
        return self.site.rulers.of(axis, self.leaf.limits[:, axis], reached, turns=np.inf)


def _any_of(lines: Floats, lo: Floats, hi: Floats) -> Rows:
    """Any interval that each range meets. An estimate takes the range to be evenly filled."""
    counts, row, target = windows(lines, lo, hi)
    overlap = np.minimum(hi[row], lines[target + 1]) - np.maximum(lo[row], lines[target]) + 1e-300
    chance = overlap / np.bincount(row, overlap)[row]
    return Rows(counts, target, 1.0 * (counts[row] == 1), np.ones(len(row)), chance)
