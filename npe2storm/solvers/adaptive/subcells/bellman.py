"""One step of the recursion without a matrix: a lower bound on the expected value of the next state.

The expectation is the value function V convolved with the residual law, read at the trend's image m(x).
With c the confidence level in standard errors, n a node's effective samples and u = c^2 / n,

    bound(x) = (1 - u) E V + u V(unknown) - sqrt(u Var V + sum over axes of loss^2)

u is what may never have been seen, and an axis's loss is how far E V falls within the trend's interval.
With several nodes, a share of the spread of their E V is taken off too, for the bias of smoothing.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import fft

from npe2storm.arrays import Bools, Floats, Ints, chunks, mesh
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.runtime.threads import CORES, in_threads
from npe2storm.solvers.adaptive.subcells.interpolation import block_minima, look_up
from npe2storm.solvers.adaptive.subcells.lattice import SubAxis, between_neighbours, soften
from npe2storm.solvers.adaptive.trend_boxes import ActionLaw

FEWEST_TO_COMPARE = 10  # samples of a node, for its difference from the others to count as bias
BLOCKS_PER_POINT = 150  # that the searches of large boxes may read, on average


class Allowance(Enum):
    """What a recursion allows for."""

    NOTHING = auto()  # the best single value
    GRID = auto()  # variation within sub-cells
    EVERYTHING = auto()  # sampling error too


@dataclass(frozen=True, eq=False)
class _Node:
    """One node's law, transformed, with the part of the lattice on which it is read."""

    points: Ints
    weights: Floats
    start: Ints  # the lattice cells at whose centres the expectation is needed
    size: Ints
    block_start: Ints  # the lattice cells that the noise reaches from there
    block_size: Ints
    transform_shape: tuple[int, ...]
    spectrum: np.ndarray
    samples: float


class _Fields(NamedTuple):
    """Flat on a node's window. Those that an allowance has no use for repeat the first."""

    mean: Floats  # the expectation
    between: Floats  # a bound on it midway to the next lattice point on every axis
    margin: Floats  # its squared margin for sampling error
    minima: Floats  # the least bound in each block


class BellmanOperator:
    """For the actions that share one law. Its points run action by action."""

    def __init__(self, axes: list[SubAxis], actions: list[ActionLaw], wanted: Bools, sigmas: float) -> None:
        """Only the `wanted` points get a value."""
        self.axes, self.sigmas, self.law, self.wanted = axes, sigmas, actions[0].law, wanted
        noise, lattice = self.law.noise, [axis.points for axis in axes]
        self.spacing = np.array([axis.spacing for axis in axes])
        self.roughness = np.minimum(TUNING.roughness * self.spacing / noise.grain, 1)
        self.shape = (len(actions), *map(len, lattice))

        # Mean, least and greatest image of each point, as lattice coordinates.
        self.images = np.zeros((len(actions), np.prod(self.shape[1:]), 3, len(axes)), np.float32)
        origin = np.array([axis.fine.lo for axis in axes]) + self.spacing / 2
        continuous = [axis.is_continuous for axis in axes]
        for images, action, where in zip(self.images, actions, wanted):
            if not where.any():
                continue
            forecast = action.boxes(
                lattice, continuous, sigmas, np.maximum(noise.grain, self.spacing), share=1
            )
            for index, ends in enumerate((forecast.mean, forecast.lo, forecast.hi)):
                images[:, index] = (ends - origin) / self.spacing
        self.images = self.images.reshape(-1, 3, len(axes))
        points = np.flatnonzero(wanted).astype(np.int32)
        self.large, self.block = self._large_boxes(wanted.ravel())

        self.bias_share: Floats | None = None
        members: list[tuple[Ints, Floats]]
        if len(noise.nodes) > 1:
            z = np.concatenate([action.coordinates(mesh(lattice)) for action in actions])
            members = [(points[index], weights) for index, weights in noise.nodes.members(z[points])]
            self.bias_share = noise.nodes.bias_share(z).astype(np.float32)
        else:
            members = [(points, np.ones(len(points), np.float32))]
        self.nodes = [self._node(node, *member) for node, member in enumerate(members) if len(member[0])]
        self.first = np.min([node.block_start for node in self.nodes] or [np.zeros(len(axes), int)], axis=0)
        last = np.max([node.block_start + node.block_size - 1 for node in self.nodes] or [self.first], axis=0)
        self.overlaps = [
            axis.overlaps(start, end, limits)
            for axis, start, end, limits in zip(axes, self.first, last, self.law.limits.T)
        ]

    def _large_boxes(self, wanted: Bools) -> tuple[Bools, Ints]:
        """The points whose image is uncertain by more than the noise smooths over, and the size of the
        blocks of lattice cells by which their boxes are searched."""
        grain = np.maximum(self.law.noise.grain / self.spacing, 1)
        extent = self.images[:, 2] - self.images[:, 1]
        large = wanted & np.any(extent > TUNING.large_box * grain, axis=1)
        extent, block = extent[large].clip(max=[5 * axis.size for axis in self.axes]), grain / 4
        while np.prod(extent / block.clip(1) + 1, axis=1).sum() > BLOCKS_PER_POINT * len(large):
            block *= 1.3
        return large, np.rint(block).clip(1).astype(int)

    def _node(self, node: int, points: Ints, weights: Floats) -> _Node:
        cloud, cloud_weights = self.law.noise.cloud(node)
        if not len(cloud):  # no samples nearby: all of its weight will go to unknown
            cloud, cloud_weights = np.zeros((1, len(self.axes))), None
        images = self.images if len(points) == len(self.images) else self.images[points]
        windows, bins = [], np.zeros(len(cloud), np.int32)
        for index, axis in enumerate(self.axes):
            offset = np.rint(cloud[:, index] / np.float32(axis.spacing))
            start, end = np.floor(images[:, 1, index].min()), np.floor(images[:, 2, index].max()) + 1
            if axis.fine.wraps:
                offset = (offset + axis.size // 2) % axis.size - axis.size // 2
                start, end = np.clip([start, end], -3 * axis.size, 4 * axis.size)
            else:
                # Beyond the range values no longer change, so far images and far noise need no room.
                nearest = max(-offset.max() - 1, -2 * axis.size), min(axis.size - offset.min(), 3 * axis.size)
                start, end = np.clip([start, end], min(nearest[0], -1), max(nearest[1], axis.size))
                offset = offset.clip(-end - 2, axis.size + 1 - start)
            low, reach = int(offset.min()), int(np.ptp(offset)) + 1
            bins = bins * reach + (offset - low).astype(np.int32)
            windows.append((int(start), max(int(end - start) + 1, 2), low, reach))
        starts, size, lows, reaches = np.transpose(windows).copy()
        kernel = np.bincount(bins, cloud_weights, reaches.prod()).reshape(reaches)
        shape = tuple(fft.next_fast_len(int(length), real=True) for length in size + reaches - 1)
        spectrum = fft.rfftn(
            (kernel / max(kernel.sum(), 1e-30)).astype(np.float32), shape, workers=CORES
        ).conj()
        samples = self.law.noise.effective_samples[node]
        return _Node(
            points, weights, starts, size, starts + lows, size + reaches - 1, shape, spectrum, samples
        )

    def __call__(
        self, slots: Floats, unknown: float, allowance: Allowance, final: bool = False
    ) -> tuple[Floats, Floats]:
        """From values on the sub-cells and the slots beyond the ranges, to the bound and to the same without
        its sampling error, each (actions, *points).
        No noise will average out the errors of the `final` step, so that allows for kinks too."""
        careful = allowance is Allowance.EVERYTHING
        if self.law.guard:
            slots = self._switched(slots, careful)
        roughness = self.roughness * (allowance is not Allowance.NOTHING)
        values = self._on_lattice(slots, roughness)
        # The lesser of two neighbours is taken before the expectation: a minimum afterwards would miss a
        # dip between two lattice points.
        eroded = between_neighbours(np.pad(values, (0, 1), "edge"), roughness) if roughness.any() else None
        # Per point: the weighted sums over its nodes, and the least and greatest of their expectations.
        totals = np.zeros((4 if careful and self.bias_share is not None else 2, len(self.images)), np.float32)
        totals[2:3] = 1
        together = 32 if len(self.nodes) > 4 and len(self.axes) < 3 else 1  # small transforms share the cores

        def fields(node: _Node) -> _Fields:
            found = self._fields(node, values, eroded, unknown, careful, CORES if together == 1 else 1)
            if final and eroded is not None:
                below = _below_kinks(found.mean.reshape(node.size), roughness)
                np.minimum(found.between, below.ravel(), out=found.between)
            return found

        def add(node: _Node, fields: _Fields, part: slice) -> None:
            look_up(
                *fields, node.start, node.size, self.block, roughness,
                self.images, self.large, node.points[part], node.weights[part],
                careful, node.samples >= FEWEST_TO_COMPARE, totals,
            )  # fmt: skip

        for batch in chunks(len(self.nodes), together):
            for node, read in zip(self.nodes[batch], in_threads(fields, self.nodes[batch])):
                size = max(len(node.points) // (4 * CORES) + 1, 1 << 15)
                in_threads(partial(add, node, read), chunks(len(node.points), size))
        if careful and self.bias_share is not None:
            totals[0] -= (
                (1 if final else TUNING.later_bias) * self.bias_share * (totals[3] - totals[2]).clip(0)
            )
        return totals[0].reshape(self.shape), totals[1].reshape(self.shape)

    @cached_property
    def _leaf_of_slot(self) -> Ints:
        """With one entry along the modes' axes."""
        guard = self.law.guard
        assert guard
        places = [np.r_[-np.inf, a.fine.snapped(a.fine.centres), np.inf] for a in self.axes]
        places = [np.zeros(1) if index in guard.axes else each for index, each in enumerate(places)]
        return guard.leaf_of(mesh(places)).reshape([len(each) for each in places])

    def _switched(self, slots: Floats, careful: bool) -> Floats:
        """The value of landing in each slot, before the guard has chosen the mode."""
        guard, leaf = self.law.guard, self._leaf_of_slot
        assert guard
        mean, squares = np.zeros((2, *leaf.shape))
        for mode, chances in zip(guard.modes, guard.chances.T):
            values = slots
            for index, value in zip(guard.axes, mode):
                values = values.take(self.axes[index].fine.slot(value[None]), index)
            mean, squares = mean + chances[leaf] * values, squares + chances[leaf] * values**2
        error = self.sigmas * np.sqrt((squares - mean**2).clip(0) / guard.counts.sum(1)[leaf])
        return np.broadcast_to((mean - careful * error).clip(0).astype(np.float32), slots.shape)

    def _on_lattice(self, values: Floats, roughness: Floats) -> Floats:
        for axis, ((index, share), rough) in enumerate(zip(self.overlaps, roughness)):
            taken = [values.take(row, axis) for row in index]
            values = taken[0]
            if len(taken) > 1:
                along = share.reshape(*share.shape, *[1] * (values.ndim - axis - 1))
                values = soften(
                    reduce(np.add, map(np.multiply, taken, along)), reduce(np.minimum, taken), rough
                )
        return values

    def _fields(
        self, node: _Node, values: Floats, eroded: Floats | None, unknown: float, careful: bool, workers: int
    ) -> _Fields:
        block = tuple(slice(a, a + n) for a, n in zip(node.block_start - self.first, node.block_size))
        unseen = np.float32(min(self.sigmas**2 / node.samples, 1) * careful if node.samples else 1)

        def expect(values: Floats) -> Floats:
            spectrum = fft.rfftn(values, node.transform_shape, workers=workers)
            spectrum *= node.spectrum
            whole = fft.irfftn(spectrum, node.transform_shape, overwrite_x=True, workers=workers)
            return whole[tuple(map(slice, node.size))].ravel()

        def with_unseen(field: Floats) -> Floats:
            return field + unseen * (np.float32(unknown) - field) if unseen else field

        seen = expect(values[block])
        mean = with_unseen(seen)
        between = mean if eroded is None else with_unseen(expect(eroded[block]))
        if not careful:
            return _Fields(mean, between, mean, mean)
        margin = unseen * (expect(values[block] ** 2) - seen**2).clip(0) + np.float32(TUNING.rounding**2)
        if not self.large.any():
            return _Fields(mean, between, margin, mean)
        least = (np.minimum(mean, between) - np.sqrt(margin)).reshape(node.size)
        return _Fields(mean, between, margin, block_minima(least, self.block))


def _below_kinks(field: Floats, roughness: Floats) -> Floats:
    """A bound on the field midway between lattice points, if it has a kink there, as noise with a sharp
    edge leaves. A kink lies below the chord by at most a quarter of the sum of the second differences beside
    it."""
    bound = field.copy()
    for axis in np.flatnonzero(np.array(field.shape) > 2).tolist():
        widths = [(1, 1) if other == axis else (0, 0) for other in range(field.ndim)]
        bound -= np.float32(TUNING.kink_depth * (1 - roughness[axis])) * np.pad(
            np.diff(field, 2, axis).clip(0), widths, "edge"
        )
    return between_neighbours(np.pad(bound, (0, 1), "edge"), np.zeros_like(roughness))
