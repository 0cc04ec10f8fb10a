"""The stages of steps whose noise is a cloud of residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from npe2storm.abstraction.learned.noise import SampledNoise
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import chances, with_peaks
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.motion import Image, Marginal
from npe2storm.abstraction.staged.sharing import Alike, remaining, tolerated
from npe2storm.abstraction.staged.stages import Nodes, Outcome, Plan, Site, Stage, bend
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.barriers import Barrier
from npe2storm.laws.learned.guard import Guard
from npe2storm.space.grid import slot_boxes


@dataclass(frozen=True, eq=False)
class LearnedLeaf:
    image: Image
    noise: SampledNoise
    leak: Floats  # the most that each step may go to `unknown` with
    limits: Floats  # (2, d) saturations; infinite where there is none
    guard: Guard | None = None  # which chooses the next mode, once the other axes are drawn
    sigmas: float = 0.0  # the standard errors to within which its chances are known
    barriers: Sequence[Barrier] = ()  # that all its steps start at

    def plan(self, site: Site) -> Plan:
        own = _Stages(self, site)
        draws: list[Stage] = [partial(own.draw, axis) for axis in own.order if own.spacing[axis]]
        draws += [partial(own.switch, self.guard)] if self.guard else []
        return Plan(
            self.leak,
            [partial(own.move, axis) for axis in own.order],
            draws,
            remaining([own.alike[axis] for axis in own.order]),
        )


class _Stages:
    def __init__(self, leaf: LearnedLeaf, site: Site) -> None:
        self.leaf, self.site, noise = leaf, site, leaf.noise
        self.doubt = TUNING.doubt_with_choice if site.has_choice else TUNING.doubt
        self.doubt = TUNING.doubt_if_disturbed if site.is_disturbed else self.doubt
        self.spacing = site.spacings(noise.marginals, noise.dependent)
        self.alike = []
        for axis, each in enumerate(noise.marginals):
            image, error = leaf.image[:, axis], each.grain * np.sqrt(each.unseen)
            error += tolerated(site.rulers.states, axis, image)
            self.alike.append(Alike.of(image, error, axis in noise.dependent))
        order = site.order(noise.marginals, self.spacing, self.alike)
        order = [axis for axis in order if not (leaf.guard and axis in leaf.guard.axes)]
        # A later axis depends on an earlier one only through its interval, so the best resolved must lead.
        leading = (axis for axis in order[::-1] if axis in noise.dependent)
        self.order = [next(leading) if axis in noise.dependent else axis for axis in order]
        for axis in self.order[:1]:  # each step has a first row of its own in any case
            self.alike[axis] = Alike.of(leaf.image[:, axis], is_own=True)

    def move(self, axis: int, nodes: Nodes) -> Outcome:
        leaf, spacing = self.leaf, self.spacing[axis]
        image, which = self.alike[axis].images, self.alike[axis].own[nodes.step]
        if not spacing:
            if axis not in leaf.noise.dependent or not nodes.noises:
                return self._land(axis, nodes, leaf.noise.marginals[axis], image, which)
            # Where an earlier axis's trend is uncertain, so is the noise that it drew.
            earlier = list(nodes.noises)
            loose = (leaf.image.hi - leaf.image.lo)[:, earlier] @ leaf.noise.coupling[axis, earlier]
            image = image.widened(loose / 2, loose / 2)[nodes.step]
            return self._land(axis, nodes, leaf.noise.given(axis, nodes.noises), image, None)

        own, noise = self.site.grid.axes[axis], leaf.noise.marginals[axis]
        off = TUNING.point_error * bend(noise, spacing) * (1 - 2 * image.spread / spacing).clip(0)
        image = image.widened(off, off)
        if not own.wraps:  # further out, all aims are alike
            least, greatest = noise.reach()
            ends = own.lo - greatest - spacing - image.spread, own.hi - least + spacing + image.spread
            image = image.clipped(*ends)
        return nodes.aimed(self.site.taken(hat_rows(image.rescaled(0, spacing)), which), axis)

    def draw(self, axis: int, nodes: Nodes) -> Outcome:
        noise, aims = self.leaf.noise, nodes.pending.pop(axis)
        # Where the noise has edges, a peak between two aims is a corner, which no sharpening shows.
        room = noise.abruptness[axis] / 2 if self.site.is_disturbed else 0.0

        def around(aims: Ints) -> Image:
            return Image.around(*((aims + side * room) * self.spacing[axis] for side in (0, -1, 1)))

        if axis in noise.dependent and nodes.noises:
            return self._land(axis, nodes, noise.given(axis, nodes.noises), around(aims), None)
        image = around(np.arange(aims.min(), aims.max() + 1))
        return self._land(axis, nodes, noise.marginals[axis], image, aims - aims.min())

    def _land(self, axis: int, nodes: Nodes, noise: Marginal, image: Image, own: Ints | None) -> Outcome:
        """`own` says which of the images each node has, unless they go together."""
        least, greatest = noise.reach()
        reached = np.min(image.lo - image.spread + least), np.max(image.hi + image.spread + greatest)
        ruler = self.site.rulers.of(axis, self.leaf.limits[:, axis], reached, self.spacing[axis] ** 2 / 6)
        rows = chances(noise, image, ruler, self.doubt)
        if self.spacing[axis] and own is not None:
            rows = with_peaks(rows, noise, image.nominal, ruler)
        rows, centre = (
            (rows, image.nominal) if own is None else (self.site.taken(rows, own), image.nominal[own])
        )
        after = nodes.landed(rows, axis, ruler).after
        dependent = [each for each in self.order if each in self.leaf.noise.dependent]
        if axis in dependent[:-1]:
            centre = centre.repeat(rows.lengths)
            after.noises[axis] = ruler.lines[rows.target] - centre, ruler.lines[rows.target + 1] - centre
        elif axis in dependent:
            after.noises.clear()
        return Outcome(rows, after, doubt=self._doubt(axis, after) if self.leaf.barriers else None)

    def _doubt(self, axis: int, nodes: Nodes) -> Floats:
        """A step meets the barriers once it has landed on all axes, or has left the range on this one."""
        grid, known = self.site.grid, sorted(nodes.slots)
        kept = np.prod([1 - each.share * each.ends_in(grid) for each in self.leaf.barriers], axis=0)
        kept = kept.min(tuple(each for each in range(kept.ndim) if each not in known))
        has_left = nodes.slots[axis] % (grid.shape[axis] + 1) == 0
        return (1 - kept[tuple(nodes.slots[k] for k in known)]) * (has_left | (len(known) == len(self.order)))

    def switch(self, guard: Guard, nodes: Nodes) -> Outcome:
        grid = self.site.grid
        slots = [nodes.slots.get(axis, np.ones_like(nodes.step)) for axis in range(len(grid.axes))]
        flat, reach = (
            np.ravel_multi_index(slots, self.site.rulers.states.place_of_slot.shape),
            grid.hi - grid.lo,
        )
        meets = guard.leaves_meeting(
            *(e[flat].clip(grid.lo - reach, grid.hi + reach) for e in slot_boxes(grid))
        )
        error = self.leaf.sigmas * np.sqrt(guard.chances * (1 - guard.chances) / guard.counts.sum(1)[:, None])
        lower = np.where(meets[..., None], guard.chances - error, 1).min(1).clip(0)
        upper = np.where(meets[..., None], guard.chances + error, 0).max(1).clip(max=1)
        row, mode = np.nonzero(upper)
        chance = (meets @ guard.chances / meets.sum(1, keepdims=True))[row, mode]
        after = nodes.take(row)
        for axis, values in zip(guard.axes.tolist(), guard.modes.T):
            after.slots[axis] = grid.axes[axis].slot(values)[mode]
        return Outcome(Rows(np.bincount(row), mode, lower[row, mode], upper[row, mode], chance), after)
