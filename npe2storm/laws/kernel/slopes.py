"""The derivatives in x of the estimated conditional density.

With weights w_i and G_i = K(y - Y_i), the derivative of (2.7) is the weighted covariance of G_i and
grad log w_i. The `edge_free` version is the slope of a weighted linear fit of G_i to X_i. The two agree
where the samples are spread evenly, but only the second stays consistent at the edge of the samples.
Slopes have the shape (d, points in x, points in y), and are 0 where the samples have too little weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.laws.kernel.binning import Nodes, along_axes, spread
from npe2storm.laws.kernel.density import ConditionalDensity, kernel_matrix

SAMPLES_PER_COEFFICIENT = 5  # of the linear fit
FLATTEST = 0.02  # the least weighted variance of the samples in any direction, over the kernel's


@dataclass(frozen=True, eq=False)
class _Sums:
    """Over the samples, with levers that are offsets in x for a linear fit and otherwise grad log w."""

    weight: Floats  # (x,)
    lever: Floats  # (d, x)
    joint: Floats  # (x, y)
    joint_lever: Floats  # (d, x, y)
    products: Floats | None  # (d, d, x): of two levers, for a linear fit

    def slopes(self, estimate: ConditionalDensity) -> tuple[Floats, Bools]:
        d, kernel = len(self.lever), estimate.kernel
        needed = 1 if self.products is None else SAMPLES_PER_COEFFICIENT * (d + 1)
        known = self.weight >= needed * np.prod(kernel.peak / estimate.h_x)
        weight = np.where(known, self.weight, np.inf)
        mean = self.lever / weight
        slopes = (self.joint_lever - mean[:, :, None] * self.joint) / weight[:, None]
        if self.products is not None:
            unit = np.outer(estimate.h_x, estimate.h_x) * kernel.deviation**2
            covariance = (self.products / weight - mean * mean[:, None]).transpose(2, 0, 1) / unit
            known &= np.linalg.eigvalsh(covariance)[:, 0] > FLATTEST
            covariance[~known] = np.eye(d)
            slopes = np.einsum("pjk,kpq->jpq", np.linalg.inv(covariance) / unit, slopes) * known[:, None]
        return slopes, known


def slopes_at(
    estimate: ConditionalDensity, x: Floats, y: Floats, edge_free: bool = False
) -> tuple[Floats, Bools]:
    """By direct sums; also which points in x have weight enough."""
    d, kernel, size = x.shape[1], estimate.kernel, 2**17 // max(len(x), len(y)) + 1
    weight, lever, products = np.zeros(len(x)), np.zeros((d, len(x))), np.zeros((d, d, len(x)))
    joint, joint_lever = np.zeros((len(x), len(y))), np.zeros((d, len(x), len(y)))
    for first in range(0, len(estimate.x), size):
        part = slice(first, first + size)
        weights = kernel_matrix(x, estimate.x[part], estimate.h_x, kernel)
        outcomes = kernel_matrix(y, estimate.y[part], estimate.h_y, kernel).T
        levers = estimate.x[part].T[:, None] - x.T[:, :, None]
        if not edge_free:
            h = estimate.h_x[:, None, None]
            levers = kernel.slope(-levers / h) / (h * kernel.density(levers / h).clip(1e-300))
        levered = levers * weights
        weight += weights.sum(1)
        lever += levered.sum(2)
        joint += weights @ outcomes
        joint_lever += levered @ outcomes
        if edge_free:
            products += np.einsum("jpi,kpi->jkp", levered, levers)
    return _Sums(weight, lever, joint, joint_lever, products if edge_free else None).slopes(estimate)


class BinnedSlopes:
    """The same on a lattice, at a cost that does not depend on the number of samples."""

    def __init__(self, estimate: ConditionalDensity, nodes: Sequence[Nodes], edge_free: bool) -> None:
        self.estimate, self.nodes, self.edge_free = estimate, nodes, edge_free
        ones = np.ones((len(estimate.x), 1))
        self.joint = spread(np.hstack([estimate.x, estimate.y]), nodes, ones)[..., 0]
        self.marginal = self.joint.sum(tuple(range(len(nodes) // 2, len(nodes))))

    def on(self, coordinates: Sequence[Floats]) -> tuple[Floats, Bools]:
        """`coordinates` has the lattice's points along each axis of x and then of y."""
        d = len(coordinates) // 2
        plain = [nodes.density(points) for nodes, points in zip(self.nodes, coordinates)]
        joint = along_axes(plain[d:], self.joint, start=d)
        n_x = prod(map(len, coordinates[:d]))
        # Spreading blurs the offsets; `gain` undoes that, exactly so for the Gaussian kernel.
        gain = np.array([(nodes.bandwidth / nodes.narrowed()) ** 2 for nodes in self.nodes[:d]])

        def summed(tensor: Floats, *levers: int) -> Floats:
            matrices = plain[:d]
            for k in levers:
                if self.edge_free:
                    matrices[k] = matrices[k] * (self.nodes[k].positions - coordinates[k][:, None]) * gain[k]
                else:
                    matrices[k] = self.nodes[k].slope(coordinates[k])
            return along_axes(matrices, tensor).reshape(n_x, -1)

        axes, products, weight = range(d), None, summed(self.marginal)[:, 0]
        if self.edge_free:
            products = np.array([[summed(self.marginal, j, k)[:, 0] for j in axes] for k in axes])
            blur = (gain - 1) * (self.estimate.h_x * self.estimate.kernel.deviation) ** 2
            products -= np.diag(blur)[:, :, None] * weight
        return _Sums(
            weight,
            np.array([summed(self.marginal, k)[:, 0] for k in axes]),
            summed(joint),
            np.array([summed(joint, k) for k in axes]),
            products,
        ).slopes(self.estimate)
