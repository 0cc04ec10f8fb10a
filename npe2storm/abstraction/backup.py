"""One step of the recursion without a matrix: a lower bound on the expected value of the next state.

The expectation is the value function convolved with the residual law, read at the trend's image.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numba import njit
from scipy import fft

from npe2storm.abstraction.grid import mesh
from npe2storm.abstraction.images import ActionLaw
from npe2storm.abstraction.subcells import SubAxis, soften
from npe2storm.arrays import Floats, Ints
from npe2storm.estimation.polynomial import chunks
from npe2storm.threads import CORES, in_threads

ROUGHNESS = 0.6  # of noise whose grain is one sub-cell; a little more than its variation under that shift
ROUNDING = 1e-6  # bounds the error of single-precision transforms
MOST_PROBES = 4096  # of one box; a larger box gets the worst value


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


class Backup:
    """For the actions that share one law. Points are the sub-cells' vertices, action by action."""

    def __init__(self, axes: list[SubAxis], actions: list[ActionLaw], sigmas: float) -> None:
        self.axes, self.sigmas, self.law = axes, sigmas, actions[0].law
        noise, lattice = self.law.noise, [axis.fine.lines for axis in axes]
        self.spacing = np.array([axis.spacing for axis in axes])
        self.roughness = np.minimum(ROUGHNESS * self.spacing / noise.grain, 1)
        self.shape = (len(actions), *map(len, lattice))

        # Mean, least and greatest image of each point, as lattice coordinates.
        self.images = np.empty((len(actions), np.prod(self.shape[1:]), 3, len(axes)), np.float32)
        origin = np.array([axis.fine.lo for axis in axes]) + self.spacing / 2
        for images, action in zip(self.images, actions):
            forecast = action.images(lattice, sigmas, np.maximum(noise.grain, 2 * self.spacing), share=1)
            for index, ends in enumerate((forecast.mean, forecast.lo, forecast.hi)):
                images[:, index] = (ends - origin) / self.spacing
        self.images = self.images.reshape(-1, 3, len(axes))

        self.bias_share = None
        members = [(np.arange(len(self.images), dtype=np.int32), np.ones(len(self.images), np.float32))]
        if len(noise.nodes) > 1:
            z = np.concatenate([action.coordinates(mesh(lattice)).astype(float) for action in actions])
            members, self.bias_share = noise.nodes.members(z), noise.nodes.bias_share(z).astype(np.float32)
        self.nodes = [self._node(node, *member) for node, member in enumerate(members) if len(member[0])]
        self.first = np.min([node.block_start for node in self.nodes], axis=0)
        last = np.max([node.block_start + node.block_size - 1 for node in self.nodes], axis=0)
        self.overlaps = [
            axis.overlaps(*ends, limits)
            for axis, *ends, limits in zip(axes, self.first, last, self.law.limits.T)
        ]

    def _node(self, node: int, points: Ints, weights: Floats) -> _Node:
        cloud, cloud_weights = self.law.noise.cloud(node)
        if not len(cloud):  # no samples nearby: all of its weight will go to unknown
            cloud, cloud_weights = np.zeros((1, len(self.axes))), None
        images = self.images if len(points) == len(self.images) else self.images[points]
        windows, bins = [], np.zeros(len(cloud), np.int32)
        for index, axis in enumerate(self.axes):
            offset = np.rint(cloud[:, index] / np.float32(axis.spacing))
            start, end = np.floor(images[:, 1, index].min()), np.floor(images[:, 2, index].max()) + 1
            if axis.fine.edge == "wrap":
                offset = (offset + axis.size // 2) % axis.size - axis.size // 2
                start, end = np.clip([start, end], -3 * axis.size, 4 * axis.size)
            else:
                # Beyond the range values no longer change, so neither far images nor far noise need room.
                nearest = max(-offset.max() - 1, -2 * axis.size), min(axis.size - offset.min(), 3 * axis.size)
                start, end = np.clip([start, end], min(nearest[0], -1), max(nearest[1], axis.size))
                offset = offset.clip(-end - 2, axis.size + 1 - start)
            low, reach = int(offset.min()), int(np.ptp(offset)) + 1
            bins = bins * reach + (offset - low).astype(np.int32)
            windows.append((int(start), max(int(end - start) + 1, 2), low, reach))
        starts, size, lows, reaches = np.transpose(windows)
        kernel = np.bincount(bins, cloud_weights, reaches.prod()).reshape(reaches)
        shape = tuple(fft.next_fast_len(int(length), real=True) for length in size + reaches - 1)
        spectrum = fft.rfftn(
            (kernel / max(kernel.sum(), 1e-30)).astype(np.float32), shape, workers=CORES
        ).conj()
        samples = self.law.noise.effective_samples[node]
        return _Node(
            points, weights, starts, size, starts + lows, size + reaches - 1, shape, spectrum, samples
        )

    def __call__(self, slots: Floats, unknown: float, allowance: Allowance) -> Floats:
        """From values on the sub-cells and the slots beyond the ranges, to (actions, *vertices)."""
        roughness = self.roughness * (allowance is not Allowance.NOTHING)
        for axis, ((index, share), rough) in enumerate(zip(self.overlaps, roughness)):
            taken = [slots.take(row, axis) for row in index]
            slots = taken[0]
            if len(taken) > 1:
                along = share.reshape(*share.shape, *[1] * (slots.ndim - axis - 1))
                slots = soften(
                    sum(map(np.multiply, taken, along), np.float32(0)), np.minimum.reduce(taken), rough
                )

        careful = allowance is Allowance.EVERYTHING
        # Per point: the weighted sum over its nodes, and the least and greatest of their expectations.
        totals = np.zeros((3 if careful and self.bias_share is not None else 1, len(self.images)), np.float32)
        totals[1:2] = 1
        stride = tuple(np.maximum(self.law.noise.grain / self.spacing, 1))
        many = len(self.nodes) > 4

        def fields(node: _Node) -> tuple[Floats, Floats]:
            return self._fields(node, slots, unknown, careful, 1 if many else CORES)

        for batch in chunks(len(self.nodes), 32 if many and len(self.axes) < 3 else 1):
            for node, (mean, margin) in zip(self.nodes[batch], in_threads(fields, self.nodes[batch])):

                def read(
                    part: slice, node: _Node = node, mean: Floats = mean, margin: Floats = margin
                ) -> None:
                    _read(
                        mean, margin, tuple(node.start), tuple(node.size), tuple(roughness), stride, self.images,
                        node.points[part], node.weights[part], careful, node.samples >= 10, totals,
                    )  # fmt: skip

                in_threads(read, chunks(len(node.points), max(len(node.points) // (4 * CORES) + 1, 1 << 15)))
        if len(totals) > 1:
            totals[0] -= self.bias_share * (totals[2] - totals[1]).clip(0)
        return totals[0].clip(0, 1).reshape(self.shape)

    def _fields(
        self, node: _Node, values: Floats, unknown: float, careful: bool, workers: int
    ) -> tuple[Floats, Floats]:
        """Flat on the node's window: the expectation, and its squared margin for sampling error."""
        block = values[tuple(slice(a, a + n) for a, n in zip(node.block_start - self.first, node.block_size))]

        def expect(values: Floats) -> Floats:
            spectrum = fft.rfftn(values, node.transform_shape, workers=workers)
            spectrum *= node.spectrum
            whole = fft.irfftn(spectrum, node.transform_shape, overwrite_x=True, workers=workers)
            return whole[tuple(map(slice, node.size))].ravel()

        mean = expect(block)
        if not careful:
            return (mean if node.samples else np.full_like(mean, unknown)), mean
        unseen = np.float32(min(self.sigmas**2 / max(node.samples, 1e-9) + ROUNDING, 1))
        margin = unseen * (expect(block * block) - mean * mean).clip(0)
        return mean + unseen * (np.float32(unknown) - mean), margin


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _read(
    mean: Floats, margin: Floats, start: tuple[int, ...], size: tuple[int, ...], roughness: tuple[float, ...],
    stride: tuple[float, ...], images: Floats, points: Ints, weights: Floats, careful: bool, informed: bool,
    totals: Floats,
) -> None:  # fmt: skip
    """Add one node's bound at each of its points to `totals`.

    The trend's error is probed at both ends of each axis, and joins the margin as an independent error.
    On axes where it exceeds `stride` it is no small error, and the whole box is searched.
    """
    d = len(size)  # a tuple's length is known when compiling, so the loops over it unroll
    corners, offsets = np.empty(1 << d), np.zeros(1 << d, np.int64)
    position, fraction, loss, steps = np.empty(d), np.empty(d), np.empty(d), np.empty(d, np.int64)
    for corner in range(1 << d):
        for axis in range(d):
            offsets[corner] = offsets[corner] * size[axis] + (corner >> (d - 1 - axis) & 1)
    for member in range(len(points)):
        point, in_box = points[member], 1
        for axis in range(d):
            extent = images[point, 2, axis] - images[point, 1, axis]
            steps[axis] = (
                min(int(extent / stride[axis] * 1.5) + 2, MOST_PROBES) if extent > 2 * stride[axis] else 1
            )
            in_box, loss[axis] = min(in_box * steps[axis], MOST_PROBES + 1), 0
        central, least, variance = 0.0, 0.0 if in_box > MOST_PROBES and careful else 1.0, 0.0
        for probe in range(1 + 2 * d + (in_box if 1 < in_box <= MOST_PROBES else 0) if careful else 1):
            for axis in range(d):
                position[axis] = images[point, 0, axis]
            if probe > 2 * d:
                rest = probe - 2 * d - 1
                for axis in range(d):
                    if steps[axis] > 1:
                        extent = images[point, 2, axis] - images[point, 1, axis]
                        position[axis] = images[point, 1, axis] + extent * (rest % steps[axis]) / (
                            steps[axis] - 1
                        )
                        rest //= steps[axis]
            elif probe:
                position[(probe - 1) >> 1] = images[point, 1 + (probe & 1), (probe - 1) >> 1]

            flat, nearest = 0, 0
            for axis in range(d):
                inside = min(max(position[axis] - start[axis], 0.0), size[axis] - 1.0)
                left = min(int(inside), size[axis] - 2)
                fraction[axis] = inside - left
                flat, nearest = flat * size[axis] + left, nearest * size[axis] + int(inside + 0.5)
            for corner in range(1 << d):
                corners[corner] = mean[np.uint64(flat + offsets[corner])]
            for axis in range(d):
                half = 1 << (d - 1 - axis)
                for corner in range(half):
                    a, b = corners[corner], corners[corner + half]
                    between = a + fraction[axis] * (b - a)
                    corners[corner] = between + roughness[axis] * (min(a, b) - between)

            if probe == 0:
                central, least, variance = corners[0], min(least, corners[0]), margin[nearest]
            elif probe <= 2 * d and steps[(probe - 1) >> 1] == 1:
                loss[(probe - 1) >> 1] = max(loss[(probe - 1) >> 1], central - corners[0])
            elif corners[0] < least:
                least, variance = corners[0], margin[nearest]
        if careful:
            for axis in range(d):
                variance += loss[axis] ** 2
            least -= np.sqrt(variance)
        totals[0, point] += weights[member] * least
        if len(totals) > 1 and informed:
            totals[1, point], totals[2, point] = (
                min(totals[1, point], central),
                max(totals[2, point], central),
            )
