"""The leading terms of the kernel estimators' bias and variance, away from the edge of the domain."""

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.estimation.kernels import GAUSSIAN, Kernel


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
    f_x: float,
    f_xx: float,
    f_yy: float,
    design_slope: float,
    h_x: float,
    h_y: float,
    kernel: Kernel = GAUSSIAN,
) -> float:
    """(A.2), in one dimension, from the conditional density's derivatives. `design_slope` is the
    derivative of the logarithm of the density of X."""
    return kernel.moment(1, 2) / 2 * (h_x**2 * (2 * design_slope * f_x + f_xx) + h_y**2 * f_yy)


def conditional_variance(
    f: float, design: float, n: float, h_x: float, h_y: float, kernel: Kernel = GAUSSIAN
) -> float:
    """(A.3), in one dimension, where the conditional density is `f` and that of X is `design`."""
    roughness = kernel.moment(2, 0)
    return roughness * f * (roughness - h_y * f) / (n * h_x * h_y * design)
