"""Landing states that are thin where the value changes, and as many as the budget allows.

A landing state of width w along an axis costs about as much as shifting the next state by loss(w). So with
g(x) for the slope of the value functions along that axis, summed over the visits of runs, the bounds widen by

    sum over the axes of  mean over x of  g(x) loss(w(x))

That is least, for a given number of states, where each w minimises g loss(w) + rate / (count w).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.staged.motion import Motion
from npe2storm.abstraction.staged.rulers import label_changes
from npe2storm.abstraction.staged.stages import aim_spacings
from npe2storm.abstraction.staged.tuning import TUNING, roughness
from npe2storm.abstraction.step import Step
from npe2storm.arrays import Floats, change_across
from npe2storm.engines.recursion import Seen
from npe2storm.space.axis import SLIVER, Axis
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

WIDTHS = np.geomspace(1 / 4000, 1 / 4, 80)  # that are on offer, as shares of a range
MIDWAY = np.sqrt(WIDTHS[1:] * WIDTHS[:-1])
PIECES = 400  # of a range, on each of which a width is chosen
FLOOR = 0.03  # of its mean, the least that a slope counts for: other properties may be asked of the model
EVERYWHERE = 0.2  # the share of a pilot's runs that start anywhere: every cell gets an answer
EVEN = 0.3  # the share of their visits that is spread evenly, since a finer model's runs will go elsewhere
MOST_STAGES, MOST_STEPS = 3, 40  # that they are followed through, and in each
RECURSIONS = 3  # for each question: its two bounds and its estimate
SMALL = 30_000  # transitions that cost next to nothing
MOST_VALUES = 256  # of a count, up to which each gets a landing state of its own


class Slopes:
    """Per axis and slab of a pilot's landing states, `total` has g."""

    def __init__(self, states: ModelStates) -> None:
        self.states, self.grid, self.steps = states, states.grid, 0.0
        self.total = [np.zeros(axis.cells) for axis in self.grid.axes]
        self.volume = reduce(np.multiply.outer, [np.diff(a.lines) / a.length for a in self.grid.axes]).ravel()

    def add(self, step: Step, stages: list[Seen]) -> None:
        """Follows runs from the initial set through the stages of a recursion, which come last first."""
        space, arrivals = self.states.space, self.states.arrivals
        mass = self.volume * space.labels["start"][self.states.owner[arrivals]]
        mass[self.grid.cell_of(space.grid.centres[space.initial])] += self.volume.min()
        mass = (1 - EVERYWHERE) * mass / mass.sum() + EVERYWHERE * self.volume
        for group in np.array_split(np.arange(len(stages))[::-1], min(len(stages), MOST_STAGES) or 1):
            if len(group):
                seen, visits = stages[group[len(group) // 2]], np.zeros(len(mass))
                push = step.forwards(seen.values, (seen.by_action == seen.expected[:, None]).argmax(1))
                for _ in range(steps := min(sum(stages[each].weight for each in group), MOST_STEPS)):
                    visits += mass
                    mass = np.where(seen.is_open, 0, mass) + push(mass * seen.is_open)
                self._add(seen, ((1 - EVEN) * visits + EVEN * steps * self.volume) / RECURSIONS)
                self.steps += steps / RECURSIONS

    def _add(self, seen: Seen, visits: Floats) -> None:
        values = np.where(seen.is_open, seen.expected, np.nan).reshape(self.grid.shape)
        for index, (axis, total) in enumerate(zip(self.grid.axes, self.total)):
            widths = np.diff(axis.lines).clip(WIDTHS[0] * axis.length)
            change = np.moveaxis(change_across(values, index) * visits.reshape(values.shape), index, 0)
            total += change.reshape(len(total), -1).sum(1) * axis.length / widths**2


@dataclass(frozen=True, eq=False)
class Graded:
    states: ModelStates
    transitions: float  # as foreseen, without those from the cells
    from_cells: float
    stages: int
    loss: float  # the width that the landing states are foreseen to add to each bound
    other: float  # and that which sampling errors and the cells' size do
    slant: float = 0.0  # the part of that which comes of taking a cell's slanted image as a box


class Grader:
    """`scale` corrects the foreseen sizes, by what a pilot's turned out to be."""

    def __init__(self, space: StateSpace, motion: Motion, flat: bool, within_cells: bool) -> None:
        self.space, self.motion, self.flat, self.scales, self.scale = space, motion, flat, motion.scales, 1.0
        self.axes, self.lengths = space.grid.axes, space.grid.hi - space.grid.lo
        # A shield's runs go where the best policy's do not, so the mean slope then counts everywhere.
        # A proof's pilots lose nearly all, and show less.
        self.floor = 1.0 if within_cells else FLOOR * (4 if motion.is_proved else 1)
        self.cells = space.grid  # or the pieces of them, from which a run starts
        self.fixed = list[Floats]()
        for index, (axis, changes, cuts) in enumerate(zip(self.axes, label_changes(space), motion.cuts)):
            jumps = [
                cut for each in space.rewards.values() for jump in each.jumps for cut in jump.cuts(index)
            ]
            kept = changes | within_cells | (axis.values is not None and len(axis.values) <= MOST_VALUES)
            real = space.ranges.axes[index]
            kept |= (np.abs(real.lines - np.array(jumps)[:, None]) < 2 * SLIVER * real.length).any(0)
            kept[[0, -1]] = True
            own = cuts if axis.values is None or len(axis.values) > MOST_VALUES else axis.values[1:]
            self.fixed.append(_with_lines(axis, axis.lines[kept], own))

    def graded(
        self, slopes: Slopes | None, fits: Callable[[Graded], bool], price: Callable[[Graded], float]
    ) -> Graded:
        """The coarsest that loses little, or else the finest that fits. A loss is little against the other
        causes of width, or against the `price` of each of its transitions."""
        choices = [self._choices(index, slopes) for index in range(len(self.axes))]
        mean = np.array([np.average(slope, weights=np.diff(pieces)) for pieces, slope in choices])
        cells = self.lengths / self.space.grid.shape * [axis.most_values > 1 for axis in self.axes]
        steps = max(slopes.steps, 1.0) if slopes else 1.0
        other = float(mean @ (self.scales.error + cells / 2 / steps))
        extents = self.scales.slopes * cells
        slant = float(mean @ (extents.sum(1) - extents.max(1)) / 2 / steps)

        def at(rate: float) -> Graded:
            axes, loss = [], 0.0
            for index, (axis, fixed, (pieces, slope)) in enumerate(zip(self.axes, self.fixed, choices)):
                count = float(len(fixed))
                for _ in range(4):
                    best = np.interp(rate * other / count / slope, self._gains[index], MIDWAY) * axis.length
                    lines = np.r_[0, np.cumsum(np.diff(pieces) / best)]
                    count = np.sqrt(count * max(lines[-1], len(fixed) - 1))
                axes.append(_divided(axis, fixed, pieces, lines))
                widths = np.diff(axes[-1].lines)[np.searchsorted(axes[-1].lines[1:-1], pieces[:-1], "right")]
                loss += np.average(slope * self._loss(index, widths), weights=np.diff(pieces))
            return self.foreseen(Grid(tuple(axes)), loss, other)

        # A proof can resolve a small risk, so a transition's price is in proportion to what is at stake.
        stake = min(10 * float(mean @ self.lengths), 1) if self.motion.is_proved else 1

        def is_enough(each: Graded) -> bool:
            enough = TUNING.enough * min(each.transitions / SMALL, 1)
            return each.loss <= enough * each.other + stake * price(each) * each.transitions

        cheap, dear = -6.0, 4.0
        chosen = at(10**dear)
        for _ in range(9):
            tried = at(10 ** (middle := (cheap + dear) / 2))
            is_too_fine = not fits(tried) or is_enough(tried)
            chosen = tried if fits(tried) and (is_too_fine or not is_enough(chosen)) else chosen
            cheap, dear = (middle, dear) if is_too_fine else (cheap, middle)
        return replace(chosen, slant=slant)

    def _choices(self, index: int, slopes: Slopes | None) -> tuple[Floats, Floats]:
        """The ends of an axis's pieces, and the slope on each."""
        axis = self.axes[index]
        pieces = np.linspace(axis.lo, axis.hi, PIECES + 1)
        slope = np.full(PIECES, 1 / axis.length)
        if slopes and any(total.any() for total in slopes.total):
            lines, total = slopes.grid.axes[index].lines, slopes.total[index]
            pieces = np.union1d(pieces, lines)
            slope = total[np.searchsorted(lines[1:-1], pieces[:-1], "right")]
            slope = slope + self.floor * np.average(slope, weights=np.diff(pieces)) + 1e-200
        return pieces, slope

    @cached_property
    def _gains(self) -> list[Floats]:
        """Per axis, what one more landing state saves at each width, along the loss's convex hull."""
        found = []
        for index, axis in enumerate(self.axes):
            loss = self._loss(index, WIDTHS * axis.length)
            first, last = np.ogrid[: len(MIDWAY), 1 : len(WIDTHS)]
            chords = (loss[last] - loss[first]) / (1 / WIDTHS[first] - 1 / WIDTHS[last]).clip(1e-9)
            onward = np.minimum.accumulate(np.where(first < last, chords, np.inf)[:, ::-1], axis=1)[:, ::-1]
            found.append(np.where(first < last, onward, 0).max(0))
        return found

    def _loss(self, index: int, width: Floats) -> Floats:
        axis, grain = self.axes[index], self.scales.grain[index]
        width = width if axis.values is None else (width - np.diff(axis.values).min()).clip(0)
        rough = self._roughness(index, width)
        if self.scales.driven[index]:
            return rough * width / 2
        # Sharpening moves the noise by about its variance over a grain, and aims add as much again.
        return rough * width / 2 + (1 - rough) * TUNING.doubt_with_choice * width**2 / (4 * grain)

    def _roughness(self, index: int, width: Floats) -> Floats:
        if driven := self.scales.driven[index]:  # nothing sharpens it, so its tilt and its blur count in full
            return (width / driven / 2).clip(max=1)
        grains, abruptness = width / self.scales.grain[index], self.scales.abruptness[index]
        return np.ones(len(width)) if self.motion.is_proved else roughness(grains, abruptness)

    def foreseen(self, grid: Grid, loss: float, other: float, cells: Grid | None = None) -> Graded:
        scales, counts = self.scales, np.array(grid.shape, float)
        is_spread = np.array([axis.most_values > 1 for axis in grid.axes])
        grain = scales.grain if scales.usual_grain is None else scales.usual_grain
        spacing = aim_spacings(
            counts * is_spread * (not self.flat),
            self.lengths,
            grain,
            scales.reach,
            scales.dependent,
            self.motion.is_proved,
        )
        is_aimed, widths = spacing > 0, [np.diff(axis.lines) for axis in grid.axes]
        near = [
            np.mean(np.diff(np.searchsorted(axis.lines, axis.centres + [[-reach / 2], [reach / 2]]), axis=0))
            + 1
            for axis, reach in zip(grid.axes, scales.reach)
        ]

        def moves(sources: Floats) -> float:
            extent = scales.slopes @ (self.lengths / sources * is_spread) + 2 * scales.error
            direct = np.minimum(near + extent * counts / self.lengths, counts + 2)
            entries = np.sort(np.where(is_aimed, 2 + extent / np.where(is_aimed, spacing, 1), direct))
            rows = sources.prod() * self.motion.n_actions * scales.branches
            return rows * (1 + (entries.prod() if self.flat else entries.cumprod().sum()))

        total = moves(counts)
        from_cells = min(self.scale, 1) * moves(
            np.array((cells or self.cells).shape, float)
        )  # they share too
        nodes = np.where(is_aimed, self.lengths / np.where(is_aimed, spacing, 1) + 2, counts)
        for index in np.flatnonzero(is_aimed):
            total += (draws := scales.noises * nodes.prod() * near[index])
            from_cells += self.scale * draws * (not scales.shares_draws)
            nodes[index] = nodes[index] * near[index] if index in scales.dependent else counts[index]
        stages = 1 if self.flat else int(is_spread.sum() + is_aimed.sum() + (scales.branches > 1))
        rough = None if self.motion.is_proved else tuple(map(self._roughness, range(len(widths)), widths))
        return Graded(
            ModelStates(self.space, grid, None, rough, tuple(map(self._loss, range(len(widths)), widths))),
            self.scale * total,
            from_cells,
            max(stages, 1),
            loss,
            other,
        )


def _divided(axis: Axis, fixed: Floats, pieces: Floats, lines: Floats) -> Axis:
    """`lines` says how many should lie before each end of the `pieces`."""
    ends = np.interp(fixed, pieces, lines)
    counts = np.ceil(np.diff(ends) - 0.3).astype(int).clip(1)
    wanted = np.interp(np.arange(counts.sum()), np.r_[0, np.cumsum(counts)], ends)
    inner = np.delete(np.interp(wanted, lines, pieces), np.cumsum(counts) - counts)
    return replace(axis, lines=_with_lines(axis, fixed, inner))


def _with_lines(axis: Axis, lines: Floats, more: Floats) -> Floats:
    more = more[(axis.lo < more) & (more <= axis.hi)]
    if axis.values is not None:  # between two values, so that every landing state holds some
        above = np.searchsorted(axis.values, more).clip(1, len(axis.values) - 1)
        more = (axis.values[above - 1] + axis.values[above]) / 2
    more = np.unique(more)
    more = more[np.diff(more, prepend=-np.inf) > SLIVER * axis.length / 4]
    after = np.searchsorted(lines, more).clip(1, len(lines) - 1)
    is_new = np.minimum(lines[after] - more, more - lines[after - 1]) > SLIVER * axis.length / 4
    return np.union1d(lines, more[is_new])
