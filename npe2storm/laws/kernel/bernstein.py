"""The paper's asymptotic error bounds, for n samples that are uniform on a domain.

They hold away from the domain's edge. The paper has one bandwidth h; here each axis has its own, and a
bound on a derivative is that of the worst axis. The constants are those of Assumption 1: `density` is
C_f, `second` bounds the second derivatives, and `third` is the pair of bounds (c) and (d).
A `density` of None stands for no assumption, as in Lemma C.1.
"""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.kernel.asymptotics import density_bias, kernel_moment
from npe2storm.laws.kernel.kernels import GAUSSIAN, Kernel


@dataclass(frozen=True)
class Term:
    """A sample's term in a mean: bounds on its variance, and on its distance from its expectation."""

    variance: float
    size: float

    def radius(self, n: float, tau: float) -> float:
        """Theorem 3.2: the mean of n terms is this near its expectation, but for a chance of 2 exp(-tau)."""
        linear = tau * self.size / (3 * n)
        return linear + sqrt(linear**2 + 2 * tau * self.variance / n)


@dataclass(frozen=True, eq=False)
class Design:
    n: float
    lengths: Floats  # of the domain's sides
    h_x: Floats
    h_y: Floats
    kernel: Kernel = GAUSSIAN

    @classmethod
    def at_rate(cls, n: float, lengths: Floats) -> "Design":
        """With the bandwidth n^(-1/(6 + 2d)) of Remark 3.15."""
        h = np.full(len(lengths), n ** (-1 / (6 + 2 * len(lengths))))
        return cls(n, lengths, h, h)

    @property
    def volume(self) -> float:
        return float(np.prod(self.lengths))

    def marginal(self) -> Term:
        """Lemma 3.4, (3.1): the estimate of the density of X."""
        return Term(self._moment(2, 1, self.h_x), self._peak(self.h_x) + 1 / self.volume)

    def cross_product(self, density: float | None) -> Term:
        """(3.2), or (C.1): the numerator of the conditional density's error."""
        top_y, design = self._peak(self.h_y), 1 / self.volume
        if density is None:
            fourth = sqrt(self._moment(4, 1, self.h_x))
            variance = top_y**2 * (fourth * design**2 + self.marginal().variance ** 2)
        else:
            variance = self._moment(2, density, self._both) * design**2
        return Term(variance, 2 * self._peak(self._both) * design)

    def marginal_slope(self) -> Term:
        """(3.3): the derivative of the estimate of the density of X."""
        return Term(self.marginal().variance * self._slope_gain, self._peak(self.h_x) * self._peak_gain)

    def joint_slope(self, density: float | None) -> Term:
        """(3.4), or (C.2): the derivative of the estimate of the joint density."""
        unassumed = self.marginal_slope().variance * self._peak(self.h_y) ** 2
        variance = unassumed if density is None else self._moment(2, density, self._both) * self._slope_gain
        return Term(variance, self._peak(self._both) * self._peak_gain + sqrt(unassumed))

    def probability_error(self, measure: float, density: float | None, second: float, tau: float) -> float:
        """Theorem 3.5, for a set of this measure; it fails with a chance of 2 exp(-tau)."""
        noise = self.cross_product(density).radius(self.n, tau) * self.volume**2
        return measure * (
            noise + float(density_bias(np.full(len(self._both), second), self._both, self.kernel))
        )

    def slope_error(self, density: float, third: tuple[float, float], lipschitz: float, tau: float) -> float:
        """Theorem 3.8, where the slope is at most `lipschitz`; it fails with a chance of 6 exp(-tau)."""
        terms = self.joint_slope(density), self.marginal_slope(), self.marginal()
        noise = np.dot([1, density, lipschitz], [term.radius(self.n, tau) for term in terms])
        return float(self.volume * noise + self._slope_bias(third))

    def covering(self, lipschitz: float) -> float:
        """What tau gains for a bound to hold at all x and y in the domain at once, when the error has
        this Lipschitz constant (Propositions C.2 and C.4). The bound itself gains 1 / n^2."""
        return len(self._both) * log(1 + 4 * self.lengths.sum() * (1 + lipschitz) * self.n**2)

    def uniform_probability_error(
        self, measure: float, density: float | None, second: float, lipschitz: float, risk: float
    ) -> float:
        """Remark 3.7: Theorem 3.5 for every x and every set of at most this measure."""
        tau = log(2 / risk) + self.covering(lipschitz)
        return self.probability_error(measure, density, second, tau) + 1 / self.n**2

    def lipschitz_error(
        self, density: float, third: tuple[float, float], lipschitz: float, risk: float
    ) -> float:
        """Remark 3.10 and Corollary 3.11: Theorem 3.8 everywhere, and so for the largest slope."""
        tau = log(6 * len(self.h_x) / risk) + self.covering(lipschitz)
        return self.slope_error(density, third, lipschitz, tau) + 1 / self.n**2

    def slope_variance(self, density: float) -> float:
        """Lemma 3.13, which rounds the integral of the kernel's squared slope up to 1."""
        rounding = max(1, 1 / self.kernel.slope_energy)
        return self.joint_slope(density).variance * self.volume**2 / self.n * rounding

    def lipschitz_margin(self, density: float, third: tuple[float, float], published: bool = False) -> float:
        """The half-width of Theorem 3.14's range. As published, it lacks the third derivative along the
        slope's own axis."""
        own = self.kernel.moment(1, 2) / 2 * third[1] * self.h_x.min() ** 2 if published else 0
        return sqrt(self.slope_variance(density) + (self._slope_bias(third) - own) ** 2)

    @property
    def _both(self) -> Floats:
        return np.r_[self.h_x, self.h_y]

    @property
    def _slope_gain(self) -> float:
        return self.kernel.slope_energy / self.kernel.moment(2, 0) / self.h_x.min() ** 2

    @property
    def _peak_gain(self) -> float:
        return self.kernel.steepest / self.kernel.peak / self.h_x.min()

    def _peak(self, bandwidth: Floats) -> float:
        return float(np.prod(self.kernel.peak / bandwidth))

    def _moment(self, power: int, density: float, bandwidth: Floats) -> float:
        return kernel_moment(power, 0, density / self.volume, bandwidth, self.kernel)

    def _slope_bias(self, third: tuple[float, float]) -> float:
        return float(density_bias(np.repeat(third[::-1], len(self.h_x)), self._both, self.kernel))
