"""The stages of steps y = clamp(m + e), for any m within an image. On each axis the noise e is one of these:

| noise | the move goes to | the draw goes to |
|---|---|---|
| none | any landing state that the image meets | |
| with one mode | landing states, or aims by hat weights | landing states |
| in bins | aims of some kind (runs.py) | a run of landing states, any of which is then taken |
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npe2storm.abstraction.known.bins import Bins
from npe2storm.abstraction.known.runs import MOST_AIMS, Runs, any_of
from npe2storm.abstraction.known.unimodal import Scaled, draw_rows, landing_rows
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import Ruler
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.sharing import Alike, remaining
from npe2storm.abstraction.staged.stages import Nodes, Outcome, Plan, Site, Stage
from npe2storm.arrays import Floats
from npe2storm.space.axis import Axis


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
        spacing = site.spacings([each if isinstance(each, Scaled) else Still() for each in self.noises])
        alike, moves, draws = list[Alike](), list[Stage](), dict[int, list[Stage]]()
        for index, (axis, noise) in enumerate(zip(site.grid.axes, self.noises)):
            alike.append(Alike.of(_near(self.image[:, index], axis, noise.reach())))
            image, aims = alike[-1].images, spacing[index]
            ruler = partial(site.rulers.of, index, self.limits[:, index], turns=np.inf)
            reached, landing = noise.reach() + [image.lo.min(), image.hi.max()], None
            if isinstance(noise, Bins):
                runs = Runs(site, index, image, noise, ruler)
                rows, spacing[index], draws[index] = runs.move, 1, [runs.draw, runs.settle]
            elif isinstance(noise, Scaled) and image.hi.max() - image.lo.min() < MOST_AIMS * aims:
                site.require((image.hi - image.lo).sum() / aims)
                rows, own = hat_rows(image.rescaled(0, aims)), ruler(reached + [-2 * aims, 2 * aims])
                draws[index] = [partial(_draw, site, index, noise, aims, own)]
            else:
                rows, spacing[index] = _direct(site, image, noise, landing := ruler(reached)), 0
            moves.append(partial(_move, site, index, rows, alike[-1], landing))
        order = site.order(self.noises, spacing, alike)
        alone = [[axis] for axis in order if axis in draws and not any(axis in each for each in self.groups)]
        groups = [*sorted(alone, key=lambda each: len(draws[each[0]])), *self.groups]
        return Plan(
            self.leak,
            [moves[axis] for axis in order],
            # Where a noise lies within its bin may depend on the later ones of its group.
            [
                stage
                for group in groups
                for stages in zip(*(draws[axis] for axis in group))
                for stage in stages
            ],
            remaining([alike[axis] for axis in order]),
        )


def _near(image: Image, axis: Axis, reach: Floats) -> Image:
    """One near the range that leads to the same places."""
    if not axis.wraps:
        return image.clipped(axis.lo - reach[1] - axis.length / 100, axis.hi - reach[0] + axis.length / 100)
    lo = image.lo - (image.lo - axis.lo) // axis.length * axis.length
    hi = np.minimum(lo + (image.hi - image.lo), lo + axis.length)  # a whole turn meets every place
    return Image.around((image.nominal - image.lo + lo).clip(lo, hi), lo, hi)


def _direct(site: Site, image: Image, noise: Scaled | Still, ruler: Ruler) -> Rows:
    reached = np.searchsorted(ruler.lines, [image.lo, image.hi] + noise.reach()[:, None])
    site.require(np.diff(reached, axis=0).sum())
    ends = ruler.lines, image.lo, image.hi
    return any_of(*ends) if isinstance(noise, Still) else landing_rows(noise, *ends, image.nominal)


def _move(site: Site, axis: int, rows: Rows, alike: Alike, landing: Ruler | None, nodes: Nodes) -> Outcome:
    rows = site.taken(rows, alike.own[nodes.step])
    return nodes.landed(rows, axis, landing) if landing else nodes.aimed(rows, axis)


def _draw(site: Site, axis: int, noise: Scaled, spacing: float, ruler: Ruler, nodes: Nodes) -> Outcome:
    aims = nodes.pending.pop(axis)
    # A run that has left on another axis may have been the last to aim somewhere; its gap still counts.
    rows = draw_rows(noise, ruler.lines, np.arange(aims.min() - 1, aims.max() + 2) * spacing)
    return nodes.landed(site.taken(rows, aims - aims.min() + 1), axis, ruler)
