"""The leading terms of the kernel estimators' bias and variance, away from the edge of the domain."""

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.kernel.kernels import GAUSSIAN, Kernel


def kernel_moment(
    power: int, order: int, density: float, bandwidth: Floats, kernel: Kernel = GAUSSIAN
) -> float:
    """Lemma 3.3 for an even order: the mean of u^order K_H(x - X)^power, where u is one coordinate of
    (X - x) / H and X has this density at x. For the joint kernel, pass both variables' bandwidths."""
    constant = kernel.moment(power, order) * kernel.moment(power, 0) ** (len(bandwidth) - 1)
    return float(constant * density / np.prod(bandwidth) ** (power - 1))


def density_bias(curvatures: Floats, bandwidth: Floats, kernel: Kernel = GAUSSIAN) -> Floats:
    """Of (2.3). The last axis of `curvatures` holds the density's second derivative along each axis."""
    return kernel.moment(1, 2) / 2 * curvatures @ bandwidth**2


def density_variance(density: float, n: float, bandwidth: Floats, kernel: Kernel = GAUSSIAN) -> float:
    """Of (2.3)."""
    return kernel_moment(2, 0, density, bandwidth, kernel) / n


def amise(curvatures: Floats, volume: float, n: float, bandwidth: Floats, kernel: Kernel = GAUSSIAN) -> float:
    """The integrated squared error of (2.3). `curvatures` is given on a lattice, of shape (points, d),
    on which each point stands for `volume`."""
    squared_bias = np.sum(density_bias(curvatures, bandwidth, kernel) ** 2) * volume
    return float(squared_bias + density_variance(1, n, bandwidth, kernel))


def conditional_bias(
    curvatures: Floats, drift: Floats, h_x: Floats, h_y: Floats, kernel: Kernel = GAUSSIAN
) -> float:
    """(A.2). `curvatures` are the conditional density's second derivatives along x and then y. Per axis
    of x, `drift` is its first derivative times that of the logarithm of the density of X."""
    return float(density_bias(curvatures, np.r_[h_x, h_y], kernel) + density_bias(2 * drift, h_x, kernel))


def conditional_variance(
    f: float, design: float, n: float, h_x: Floats, h_y: Floats, kernel: Kernel = GAUSSIAN
) -> float:
    """(A.3), where the conditional density is `f` and that of X is `design`."""
    return density_variance(1 / design, n, h_x, kernel) * (kernel_moment(2, 0, f, h_y, kernel) - f**2)
