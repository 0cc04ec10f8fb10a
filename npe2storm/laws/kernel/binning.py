"""Samples spread onto evenly spaced nodes, so that a kernel sum becomes one small matrix per axis.

A sample goes to its three nearest nodes with quadratic B-spline weights. That adds the same variance
wherever the sample lies, and the kernel is narrowed by as much. With two nodes per deviation of a
Gaussian kernel, one sample's term is then right to 0.2% of its peak, and the errors average out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.kernel.kernels import Kernel
from npe2storm.runtime.compiled import compiled

CACHED = 2**19  # entries that stay in the processor's cache from one pass to the next


@dataclass(frozen=True)
class Nodes:
    """The nodes of one axis, with the kernel that smooths along it."""

    first: float
    step: float
    count: int
    bandwidth: float
    kernel: Kernel

    @classmethod
    def covering(cls, lo: float, hi: float, bandwidth: float, kernel: Kernel, fineness: float) -> "Nodes":
        """`fineness`, at least 1, is the number of nodes per standard deviation of the kernel."""
        step = bandwidth * kernel.deviation / fineness
        return cls(lo - step, step, int((hi - lo) / step + 0.5) + 3, bandwidth, kernel)

    @property
    def positions(self) -> Floats:
        return self.first + self.step * np.arange(self.count)

    def span(self, values: Floats) -> slice:
        """The nodes that these values are spread onto."""
        lo, hi = np.floor((np.array([values.min(), values.max()]) - self.first) / self.step + 0.5)
        return slice(max(0, int(lo) - 1), min(self.count, int(hi) + 2))

    def part(self, span: slice) -> "Nodes":
        return replace(self, first=self.first + span.start * self.step, count=span.stop - span.start)

    def density(self, points: Floats) -> Floats:
        """The kernel's density at each point around each node, of shape (points, nodes)."""
        below, above = self._sides(points)
        return (self.kernel.cdf(above) - self.kernel.cdf(below)) / self.step

    def slope(self, points: Floats) -> Floats:
        """The derivative of `density` along the points."""
        below, above = self._sides(points)
        return (self.kernel.density(above) - self.kernel.density(below)) / (self.step * self.narrowed(4))

    def narrowed(self, bins: int = 3) -> float:
        """The bandwidth, less the blur of so many bins. Spreading is worth three."""
        return float(np.sqrt(self.bandwidth**2 - bins / 12 * (self.step / self.kernel.deviation) ** 2))

    def _sides(self, points: Floats) -> tuple[Floats, Floats]:
        # Averaging over a node's bin keeps a kernel with a jump from flickering as the point moves.
        offset = points[:, None] - self.positions
        return (offset - self.step / 2) / self.narrowed(4), (offset + self.step / 2) / self.narrowed(4)


def node_counts(nodes: Sequence[Nodes]) -> tuple[int, ...]:
    return tuple(axis.count for axis in nodes)


def spread(points: Floats, nodes: Sequence[Nodes], values: Floats, out: Floats | None = None) -> Floats:
    """Adds each point's row of `values` around it, into an array of shape (*node counts, columns).
    A point beyond the nodes counts as being at their end."""
    if out is None:
        out = np.zeros((*node_counts(nodes), values.shape[1]))
    if out.size > CACHED:
        order = _memory_order(points, nodes)
        points, values = points.take(order, 0), values.take(order, 0)
    _spread(
        np.ascontiguousarray(points, float),
        np.array([axis.first for axis in nodes]),
        np.array([axis.step for axis in nodes]),
        np.array(node_counts(nodes)),
        np.ascontiguousarray(values, float),
        out.reshape(-1),
    )
    return out


def along_axes(matrices: Sequence[Floats], tensor: Floats, start: int = 0) -> Floats:
    """The tensor with one matrix applied along each of its axes from `start` on."""
    for axis, matrix in enumerate(matrices, start):
        before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
        if prod(after) == 1:
            product = tensor.reshape(prod(before), -1) @ matrix.T
        else:
            product = matrix @ tensor.reshape(prod(before), -1, prod(after))
        tensor = product.reshape(*before, len(matrix), *after)
    return tensor


def _memory_order(points: Floats, nodes: Sequence[Nodes]) -> Ints:
    """An order in which successive points touch the same memory. 16-bit keys sort in linear time."""
    key = np.zeros(len(points), np.uint16)
    for axis, column in zip(nodes[:2], points.T):
        place = (column - axis.first) / (axis.step * max(1, axis.count / 256))
        key = key * 256 + place.clip(0, 255).astype(np.uint16)
    return np.argsort(key, kind="stable")


@compiled
def _spread(points: Floats, first: Floats, step: Floats, count: Ints, values: Floats, out: Floats) -> None:
    d, columns = points.shape[1], values.shape[1]
    offset = np.zeros(1, np.int64)
    for axis in range(d):
        offset = (offset.reshape(-1, 1) * count[axis] + np.arange(3)).ravel()
    weight = np.empty(len(offset))
    for i in range(len(points)):
        corner, filled, weight[0] = 0, 1, 1.0
        for axis in range(d):
            place = min(max((points[i, axis] - first[axis]) / step[axis], 0.5), count[axis] - 1.5)
            nearest = min(int(place + 0.5), count[axis] - 2)
            t = place - nearest
            left, middle, right = 0.5 * (0.5 - t) ** 2, 0.75 - t * t, 0.5 * (0.5 + t) ** 2
            corner = corner * count[axis] + nearest - 1
            for k in range(filled - 1, -1, -1):
                w = weight[k]
                weight[3 * k], weight[3 * k + 1], weight[3 * k + 2] = w * left, w * middle, w * right
            filled *= 3
        if columns == 1:
            value = values[i, 0]
            for k in range(filled):
                out[np.uint64(corner + offset[k])] += weight[k] * value
        else:
            for k in range(filled):
                row, w = out[(corner + offset[k]) * columns :], weight[k]
                for column in range(columns):
                    row[column] += w * values[i, column]
