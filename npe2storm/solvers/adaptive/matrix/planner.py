"""Where the default model's rows are probed, and where their probes lead."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.profile import Profile
from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.laws.learned.law import AdaptiveLaw
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.solvers.adaptive.matrix.noise_cdf import NoiseTable
from npe2storm.solvers.adaptive.matrix.probes import Probes, Targets
from npe2storm.solvers.adaptive.matrix.switching import Switching
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw, by_cell
from npe2storm.space.axis import SLIVER
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace

MOST_PROBES = {1: 33, 2: 49, 3: 64}  # in a cell; only its corners in higher dimensions
MOST_LANDING_PROBES = {1: 9, 2: 12, 3: 18}  # there are more of those states, and they are smaller
MOST_PARTS = {1: 16, 2: 8, 3: 3}  # of one probe's box, on each axis
WRAPS = 2  # periods either side of a wrapped range that noise can reach


@dataclass(frozen=True, eq=False)
class Successors:
    """What one fit's rows have in common."""

    table: NoiseTable
    targets: Targets
    switching: Switching | None
    values: Sequence[Floats]  # some of the problem's own value functions, at the targets
    widths: Floats  # of the widest target
    # A value function varies little within a few grains, unless the labels change. So each target has a
    # `kind`, by its labels, and `companions`: how many targets like it fit in that space.
    kind: Ints
    companions: Floats

    @classmethod
    def of(cls, states: ModelStates, law: AdaptiveLaw, table: NoiseTable, profile: Profile) -> "Successors":
        space, owner = states.targets, states.target_owner
        switching = Switching.of(space, law.guard) if law.guard else None
        widths = [np.diff(axis.lines) for axis in space.grid.axes]
        companions = np.ones(space.n_states)
        if states.landing is not None:
            grains = np.minimum(law.noise.grain, law.source_grain) * TUNING.shared_grains
            is_point = [width < 3 * SLIVER * axis.length for width, axis in zip(widths, space.grid.axes)]
            counts = [
                np.where(point, 1, grain / width).clip(1)
                for point, grain, width in zip(is_point, grains, widths)
            ]
            companions[: space.n_cells] = reduce(np.multiply.outer, counts).ravel()
        sets = [holds for name, holds in states.space.labels.items() if name != "start"] + profile.sets
        kind = np.unique(np.column_stack(sets), axis=0, return_inverse=True)[1].ravel()[owner]
        values, widest = [each[owner] for each in profile.values], np.array([width.max() for width in widths])
        return cls(table, _targets(space, law.limits), switching, values, widest, kind, companions)


@dataclass(frozen=True, eq=False)
class RowJob:
    """All that a worker needs for one action's rows in a block of states. Arrays are per supported state."""

    action: int
    level: int  # of the disturbances
    supported: Bools
    probes: Probes
    successors: Successors
    effective_samples: Floats
    roughness: Floats  # how far each entry reaches from its mean over the state towards its extremes
    curvature: Floats  # how far, relatively, an entry may be off for what lies between the probes
    sigmas: float


class RowPlanner:
    """Turns the cells of `grid` into `RowJob`s under one action. `roughness` gives that of each axis from a
    cell's widths; without it, the rows hold for every point."""

    def __init__(
        self,
        grid: Grid,
        action: ActionLaw,
        successors: Successors,
        sigmas: float,
        roughness: Callable[[Floats], Floats] | None,
    ) -> None:
        self.grid, self.action, self.successors = grid, action, successors
        self.sigmas, self.roughness = sigmas, roughness
        widest = np.array([np.diff(axis.lines).max() for axis in grid.axes])
        spans = np.ceil(widest / action.law.source_grain / TUNING.probe_spacing).clip(1, 32)
        values = np.array([axis.most_values for axis in grid.axes])
        counts = np.minimum(spans + 1, values).astype(int)
        most = MOST_LANDING_PROBES if roughness else MOST_PROBES
        while counts.prod() > most.get(max(int(np.sum(counts > 1)), 1), 0) and counts.max() > 2:
            counts[counts.argmax()] -= 1
        self.counts, self.has_between = tuple(counts.tolist()), (counts < values).tolist()
        # The trapezoid rule, or equal shares where every value is probed.
        shares = [
            np.r_[0.5, np.ones(n - 2), 0.5] if between else np.ones(n)
            for n, between in zip(counts, self.has_between)
        ]
        self.shares = reduce(np.multiply.outer, [share / share.sum() for share in shares]).ravel()

    def job(self, cells: list[Ints], supported: Bools) -> RowJob:
        """`cells` has the chosen indices on each axis; `supported` is flat over their combinations."""
        axes, noise, shape = self.grid.axes, self.action.law.noise, tuple(map(len, cells))
        spacing = TUNING.probe_spacing * noise.grain
        lattice = [axis.spread(index, count) for axis, index, count in zip(axes, cells, self.counts)]
        boxes = self.action.boxes(lattice, self.has_between, self.sigmas, spacing, share=0.5)
        node, weight = noise.nodes.around(self.action.coordinates(mesh(lattice)))
        mean, lo, hi, node, weight = (
            by_cell(values, shape, self.counts)[supported]
            for values in (boxes.mean, boxes.lo, boxes.hi, node.T, weight.T.astype(float))
        )
        error = (weight / np.sqrt(noise.effective_samples.clip(1e-9))[node]).sum(2).max(1)
        probes = self._probes(mean, lo, hi, node, weight / weight.sum(2, keepdims=True))

        steps = self._steps(mean) / noise.grain
        # A parabola's greatest distance from its chord.
        curvature = (steps.clip(max=TUNING.probe_spacing) ** 2).sum((1, 2)) / 8 + self.action.level.curvature
        roughness = np.ones(len(mean))
        if self.roughness:  # each axis counts by how far it moves the next state
            widths = mesh([np.diff(axis.lines)[index] for axis, index in zip(axes, cells)])[supported]
            reach = np.linalg.norm(steps, axis=2) * (np.array(self.counts) - 1) + 1e-9
            roughness = (self.roughness(widths) * reach).sum(1) / reach.sum(1)
        return RowJob(
            self.action.action,
            self.action.level.index,
            supported,
            probes,
            self.successors,
            error**-2.0,
            roughness,
            curvature,
            self.sigmas,
        )

    def _steps(self, mean: Floats) -> Floats:
        """(states, axes, d) the most that the trend moves from one probe to the next along each axis."""
        d = len(self.counts)
        by_probe, steps = mean.reshape(len(mean), *self.counts, d), np.zeros((len(mean), d, d))
        for axis in np.flatnonzero(self.has_between).tolist():
            steps[:, axis] = np.abs(np.diff(by_probe, axis=axis + 1)).max(tuple(range(1, d + 1)))
        return steps

    def _probes(self, mean: Floats, lo: Floats, hi: Floats, node: Ints, weight: Floats) -> Probes:
        """The arguments have the shape (states, probes, ...)."""
        grain, (states, count, d) = self.action.law.noise.grain, mean.shape
        # Growing a target by a shift is tight if it is wide against the noise. If not, a small shift is
        # better judged by what it does to each chance.
        gentle = np.where(self.successors.widths > 3 * grain, 0, grain / 2)
        nudge = np.minimum(np.maximum(hi - mean, mean - lo).max(1), gentle)
        lo, hi = np.minimum(lo + gentle, mean), np.maximum(hi - gentle, mean)
        centre = (lo + hi) / 2
        for index, axis in enumerate(self.grid.axes):
            if axis.wraps:
                centre[..., index] += (axis.fold(centre[:, 0, index]) - centre[:, 0, index])[:, None]
        flat: Iterator[Any] = (
            each.reshape(states * count, -1) for each in (centre, (hi - lo) / 2, node, weight)
        )
        probes = Probes(np.arange(states + 1) * count, np.tile(self.shares, states), nudge, *flat)
        for index in np.flatnonzero(gentle).tolist():
            probes = _subdivided(probes, index, TUNING.probe_spacing * grain[index], MOST_PARTS.get(d, 1))
        return replace(probes, radius=probes.radius + self.successors.table.slack)


def _subdivided(probes: Probes, axis: int, spacing: float, most: int) -> Probes:
    """Each box that is long on `axis` as a string of shorter ones, which grow narrow cells less."""
    radius = probes.radius[:, axis]
    parts = np.where(radius > 0, np.ceil(2 * radius / spacing) + 1, 1).clip(max=most).astype(int)
    ends = np.r_[0, np.cumsum(parts)]
    source = np.repeat(np.arange(len(parts)), parts)
    centres, radii = probes.centre[source], probes.radius[source]
    radius, parts, place = radius[source], parts[source], np.arange(len(source)) - ends[source]
    step = 2 * radius / (parts - 1).clip(1)
    centres[:, axis] += np.where(parts > 1, place * step - radius, 0)
    radii[:, axis] = np.where(parts > 1, (step - spacing).clip(0) / 2, radius)
    share = np.where(place == parts - 1, probes.share[source], 0)
    node, weight = probes.node[source], probes.weight[source]
    return Probes(ends[probes.start], share, probes.nudge, centres, radii, node, weight)


def blocks(shape: tuple[int, ...], most: int) -> Iterator[list[Ints]]:
    """Runs of at most `most` consecutive cells that are boxes of the grid, in row-major order."""
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    length = most // prod(shape[axis + 1 :])
    for *leading, start in product(*map(range, shape[:axis]), range(0, shape[axis], length)):
        run = np.arange(start, min(start + length, shape[axis]))
        yield [*(np.array([index]) for index in leading), run, *map(np.arange, shape[axis + 1 :])]


def _targets(space: StateSpace, limits: Floats) -> Targets:
    lines, slots = [], []
    for axis, (floor, ceiling) in zip(space.grid.axes, limits.T):
        if axis.wraps:
            turns = np.arange(-WRAPS, WRAPS + 1)[:, None] * (axis.hi - axis.lo)
            inner, slot = (
                (axis.lines[:-1] + turns).ravel()[1:],
                np.tile(np.arange(axis.cells) + 1, len(turns)),
            )
        else:
            # All mass beyond a limit belongs to the slot that holds the limit.
            index = np.arange(axis.cells + 1)
            bottom, top = axis.slot(np.array([floor, ceiling]))
            inner = np.where(index < bottom, -np.inf, np.where(index >= top, np.inf, axis.lines))
            slot = np.arange(axis.cells + 2)
        lines.append(np.r_[-np.inf, inner, np.inf])
        slots.append(slot * prod(space.state_of_slot.shape[len(lines) :]))
    most = max(map(len, lines))
    return Targets(
        np.array([np.pad(row, (0, most - len(row)), "edge") for row in lines]),
        np.array([np.pad(row, (0, most - 1 - len(row))) for row in slots]),
        space.state_of_slot.ravel(),
        space.n_states,
    )
