"""The rows of the default interval MDP: extremes over each cell, widened by the sampling error.

With p the least or the greatest chance of a successor over a cell's probes, c the confidence level in
standard errors, n the effective samples, u = c^2 / n, and t the effect of the trend's error on p,

    error = sqrt(u p (1 - p) + t^2)     lower = (p - error) (1 - u) - doubt     upper = p + error

`unknown` gets up to u + doubt. The doubt is the probability that the check on the value function found
misplaced. There is no union bound: the widths add up to at least the standard error of any expectation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
from scipy.sparse import csr_array

from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.estimation.adaptive.tuning import TUNING
from npe2storm.methods.adaptive.matrix.noise_cdf import NoiseTable
from npe2storm.methods.adaptive.matrix.probes import Probes, Targets, probe_entries
from npe2storm.methods.adaptive.matrix.switching import Switching
from npe2storm.methods.adaptive.trend_boxes import ActionLaw, by_cell
from npe2storm.space.states import StateSpace

MOST_PROBES = {1: 33, 2: 49, 3: 64}  # in a cell; only its corners in higher dimensions
MOST_PARTS = {1: 16, 2: 8, 3: 3}  # of one probe's box, on each axis
ROUNDING = 1e-12
WRAPS = 2  # periods either side of a wrapped range that noise can reach


@dataclass(frozen=True, eq=False)
class RowJob:
    """All that a worker needs for one action's rows in a block of cells."""

    action: int
    probes: Probes  # of the supported cells
    table: NoiseTable
    targets: Targets
    supported: Bools
    effective_samples: Floats
    curvature: Floats  # how far, relatively, an extreme between probes may exceed those at them
    sigmas: float
    switching: Switching | None


@dataclass(frozen=True, eq=False)
class BlockJob:
    """A row that none of the `jobs` supports leads to `unknown`."""

    jobs: list[RowJob]
    doubt: Floats  # (cells, actions)
    n_states: int


class RowPlanner:
    """Turns cells into `RowJob`s under one action."""

    def __init__(self, space: StateSpace, action: ActionLaw, table: NoiseTable, sigmas: float) -> None:
        self.space, self.action, self.table, self.sigmas = space, action, table, sigmas
        self.targets = _targets(space, action.law.limits)
        self.widest = np.array([np.diff(axis.lines).max() for axis in space.grid.axes])
        counts = (2 * np.ceil(self.widest / action.law.source_grain).clip(1, 16) + 1).astype(int)
        values = np.array([axis.most_values for axis in space.grid.axes])
        counts = np.minimum(counts, values).astype(int)
        while counts.prod() > MOST_PROBES.get(max(int(np.sum(counts > 1)), 1), 0) and counts.max() > 2:
            counts[counts.argmax()] -= 1
        self.counts, self.has_between = tuple(counts.tolist()), (counts < values).tolist()
        self.switching = Switching.of(space, action.law.guard) if action.law.guard else None

    def job(self, cells: list[Ints], supported: Bools) -> RowJob:
        """`cells` has the chosen indices on each axis; `supported` is flat over their combinations."""
        grid, noise, shape = self.space.grid, self.action.law.noise, tuple(map(len, cells))
        lattice = [a.spread(i, n) for a, i, n in zip(grid.axes, cells, self.counts)]
        images = self.action.boxes(
            lattice, self.has_between, self.sigmas, TUNING.probe_spacing * noise.grain, share=0.5
        )
        node, weight = noise.nodes.around(self.action.coordinates(mesh(lattice)))
        mean, lo, hi, node, weight = (
            by_cell(values, shape, self.counts)[supported]
            for values in (images.mean, images.lo, images.hi, node.T, weight.T.astype(float))
        )
        # Growing a box by a shift is tight if the box is wide against the noise. If not, a small shift
        # is better judged by what it does to each chance.
        gentle = np.where(self.widest > 3 * noise.grain, 0, noise.grain / 2)
        nudge = np.minimum(np.maximum(hi - mean, mean - lo).max(1), gentle)
        lo, hi = np.minimum(lo + gentle, mean), np.maximum(hi - gentle, mean)
        centre = (lo + hi) / 2
        for index, axis in enumerate(grid.axes):
            if axis.wraps:
                centre[..., index] += (axis.fold(centre[:, 0, index]) - centre[:, 0, index])[:, None]

        by_probe = mean.reshape(len(mean), *self.counts, len(shape))
        curvature = np.zeros(len(mean))
        for index in np.flatnonzero(self.has_between).tolist():
            step = np.abs(np.diff(by_probe, axis=index + 1)).max(tuple(range(1, len(shape) + 1)))
            curvature += ((step / noise.grain).clip(max=TUNING.probe_spacing) ** 2).sum(1) / 8
        error = (weight / np.sqrt(noise.effective_samples.clip(1e-9))[node]).sum(2).max(1)
        weight /= weight.sum(2, keepdims=True)
        centre, radius, node, weight = map(_per_probe, (centre, (hi - lo) / 2, node, weight))
        probes = Probes(np.arange(len(mean) + 1) * mean.shape[1], centre, radius, node, weight, nudge)
        for index in np.flatnonzero(gentle).tolist():
            probes = _subdivided(
                probes, index, TUNING.probe_spacing * noise.grain[index], MOST_PARTS.get(len(shape), 1)
            )
        probes = replace(probes, radius=probes.radius + self.table.slack)
        return RowJob(
            self.action.action,
            probes,
            self.table,
            self.targets,
            supported,
            error**-2.0,
            curvature,
            self.sigmas,
            self.switching,
        )


def _per_probe(by_cell: np.ndarray) -> np.ndarray:
    return by_cell.reshape(-1, by_cell.shape[2])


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
    return Probes(
        ends[probes.start], centres, radii, probes.node[source], probes.weight[source], probes.nudge
    )


def blocks(shape: tuple[int, ...], most: int) -> Iterator[list[Ints]]:
    """Runs of at most `most` consecutive cells that are boxes of the grid, in row-major order."""
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    length = most // prod(shape[axis + 1 :])
    for *leading, start in product(*map(range, shape[:axis]), range(0, shape[axis], length)):
        run = np.arange(start, min(start + length, shape[axis]))
        yield [*(np.array([index]) for index in leading), run, *map(np.arange, shape[axis + 1 :])]


def block_rows(block: BlockJob) -> Rows:
    """The rows of a block of cells, under every action."""
    unsupported = np.ones(block.doubt.shape, bool)
    for job in block.jobs:
        unsupported[job.supported, job.action] = False
    empty = np.flatnonzero(unsupported)
    to_unknown = empty, np.full(len(empty), block.n_states - 1, np.int32), *np.ones((2, len(empty)))
    parts = [_entries(job, block.doubt) for job in block.jobs if job.supported.any()]
    row, target, lower, upper = map(np.concatenate, zip(to_unknown, *parts))
    order = csr_array((np.arange(len(row)), (row, target)), shape=(block.doubt.size, block.n_states))
    order.sort_indices()
    return Rows(np.diff(order.indptr), order.indices.astype(np.int32), lower[order.data], upper[order.data])


def _entries(job: RowJob, doubts: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    """Row, target, lower and upper bound of each transition that the job supports."""
    chances = probe_entries(job.probes, job.table, job.targets)
    rows, doubt = len(chances.lengths), doubts[job.supported, job.action].astype(float)
    row: Ints = np.repeat(np.arange(rows), chances.lengths)
    least, greatest = chances.least.clip(0, 1), chances.greatest.clip(0, 1)
    unseen = np.minimum(job.sigmas**2 / job.effective_samples, 1)

    # Entries whose sum is below half of the allowance for unseen mass are not worth their room.
    seen = np.bincount(row, greatest > ROUNDING, rows)
    kept = greatest > np.maximum(unseen / seen.clip(1) / 2, ROUNDING)[row]
    dropped = np.bincount(row, np.where(kept, 0, greatest), rows)
    row, target, least, greatest = row[kept], chances.target[kept], least[kept], greatest[kept]

    def error(chance: Floats) -> Floats:
        sampling = np.sqrt(unseen[row] * chance * (1 - chance) + chances.trend_variance[kept])
        return np.maximum(sampling, job.curvature[row] * np.minimum(chance, 1 - chance))

    lower = (least - error(least)).clip(0) * (1 - unseen[row])
    upper = (greatest + error(greatest)).clip(max=1)
    if job.switching:
        row, target, lower, upper = job.switching.applied(row, target, lower, upper, job.sigmas)
    lacking = 1 + ROUNDING - np.bincount(row, upper, rows)
    unknown = np.maximum(unseen + dropped + doubt, lacking).clip(max=1)
    cell = np.flatnonzero(job.supported)[np.r_[row, :rows]]
    target = np.r_[target, np.full(rows, job.targets.n_states - 1, np.int32)]
    lower = np.r_[(lower - doubt[row]).clip(0), np.zeros(rows)]
    return cell * doubts.shape[1] + job.action, target, lower, np.r_[upper, unknown]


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
