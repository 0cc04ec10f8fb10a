"""The six kernels of the paper's Table 1. A kernel on several axes is a product of one of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.legendre import leggauss
from scipy.special import ndtr

from npe2storm.arrays import Floats
from npe2storm.errors import InputError, suggest

GAUSSIAN_REACH = 6.0  # beyond it lies a mass of 2e-9


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    shape: Polynomial | None  # in |u|, up to |u| = 1; None for the Gaussian
    differentiable: bool

    @property
    def reach(self) -> float:
        """Beyond this the kernel is zero or negligible."""
        return GAUSSIAN_REACH if self.shape is None else 1.0

    def density(self, u: Floats) -> Floats:
        if self.shape is None:
            return np.exp(-0.5 * u * u) / np.sqrt(2 * np.pi)
        size = np.abs(u)
        return self.shape(np.minimum(size, 1)).clip(0) * (size <= 1)

    def slope(self, u: Floats) -> Floats:
        if self.shape is None:
            return -u * self.density(u)
        size = np.abs(u)
        return self.shape.deriv()(np.minimum(size, 1)) * np.sign(u) * (size < 1)

    def cdf(self, u: Floats) -> Floats:
        if self.shape is None:
            return ndtr(u)
        size = np.abs(u)
        return 0.5 + np.sign(u) * np.where(size < 1, self.shape.integ()(np.minimum(size, 1)), 0.5)

    def convolved(self, u: Floats) -> Floats:
        """The kernel convolved with itself."""
        if self.shape is None:
            return self.density(u / np.sqrt(2)) / np.sqrt(2)
        masses = np.diff(self.cdf(np.linspace(-1, 1, 1001)))
        table = np.pad(np.convolve(masses, masses), 1) * 500
        return np.interp(u, np.linspace(-2, 2, len(table)), table)

    def moment(self, power: int, order: int) -> float:
        """The paper's G: the integral of |u|^order k(u)^power."""
        u, weights = self._quadrature
        return float(weights @ (u**order * self.density(u) ** power))

    @cached_property
    def slope_energy(self) -> float:
        """The integral of the squared slope; for the Gaussian kernel, the paper's G_22."""
        u, weights = self._quadrature
        return float(weights @ self.slope(u) ** 2)

    @cached_property
    def steepest(self) -> float:
        return float(np.abs(self.slope(np.linspace(0, 1, 10001))).max())

    @cached_property
    def peak(self) -> float:
        return float(self.density(np.zeros(1))[0])

    @cached_property
    def deviation(self) -> float:
        return self.moment(1, 2) ** 0.5

    @cached_property
    def canonical_bandwidth(self) -> float:
        """Kernels whose bandwidths are in the ratio of these smooth alike."""
        return float((self.moment(2, 0) / self.deviation**4) ** 0.2)

    @cached_property
    def _quadrature(self) -> tuple[Floats, Floats]:
        """Nodes u > 0 and weights that integrate an even function."""
        nodes, weights = leggauss(64)
        end = 2 * GAUSSIAN_REACH if self.shape is None else 1
        return (nodes + 1) * end / 2, weights * end


_BUMP = Polynomial([1, 0, -1])
GAUSSIAN = Kernel("gaussian", None, True)
KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("uniform", Polynomial([1 / 2]), False),
        Kernel("triangle", Polynomial([1, -1]), False),
        Kernel("epanechnikov", 3 / 4 * _BUMP, False),
        Kernel("quartic", 15 / 16 * _BUMP**2, True),
        Kernel("triweight", 35 / 32 * _BUMP**3, True),
        GAUSSIAN,
    )
}
_OTHER_NAMES = {"biweight": "quartic", "triangular": "triangle"}


def kernel_named(name: str) -> Kernel:
    if (kernel := KERNELS.get(_OTHER_NAMES.get(name, name))) is None:
        raise InputError(f"there is no kernel {name!r}; {suggest(name, KERNELS)}")
    return kernel
