"""Linear regression under Huber's loss (Huber, 1964), and its sampling error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.scalable.tuning import TUNING

MOST_REWEIGHTINGS = 12
DAMPING = 1e-3  # in samples: it only keeps a term that no sample supports at 0


@dataclass(frozen=True, eq=False)
class Residuals:
    values: Floats
    least_scale: float

    @cached_property
    def scale(self) -> float:
        """The deviation, if they are Gaussian. The upper quantile stands in where most are 0."""
        median, upper = np.quantile(np.abs(self.values[:: 1 + len(self.values) // 8000]), [0.5, 0.9])
        return max(median / 0.6745, upper / 1.645 / 2, self.least_scale)

    @property
    def weights(self) -> Floats:
        cut = TUNING.huber * self.scale
        return cut / np.abs(self.values).clip(cut)

    @cached_property
    def influence(self) -> Floats:
        """The residuals that least squares would need to take Huber's Newton step."""
        weights = self.weights
        return self.values * weights / np.mean(weights == 1)

    @property
    def variance(self) -> float:
        return max(float(np.mean(self.influence**2)), self.scale**2 / 4)

    def loss(self, scale: float) -> float:
        """The deviance, for noise of that scale."""
        size = np.abs(self.values) / scale
        inner = size.clip(max=TUNING.huber)
        return float(inner @ (2 * size - inner))


def solve(gram: Floats, moments: Floats) -> Floats:
    return np.linalg.solve(gram + np.diag(DAMPING + 1e-13 * gram.diagonal()), moments)


def fit_robustly(basis: Floats, y: Floats, before: Residuals) -> tuple[Floats, Residuals]:
    """Reweighted least squares, from the weights of an earlier fit."""
    coefficients, left = np.zeros(len(basis)), y
    for _ in range(MOST_REWEIGHTINGS):
        root = np.sqrt(before.weights)
        weighted = basis * root
        coefficients = coefficients + solve(weighted @ weighted.T, weighted @ (root * left))
        left = y - coefficients @ basis
        moved, before = np.sum((left - before.values) ** 2), Residuals(left, before.least_scale)
        if moved < len(basis) * before.scale**2:  # the next step would be well within the sampling error
            break
    return coefficients, before


def coefficient_errors(basis: Floats, residuals: Residuals, signs: Floats) -> Floats:
    """(replicas, terms) draws of the error, by the wild bootstrap with these (replicas, samples) signs."""
    weights = residuals.weights
    curvature = np.where(weights == 1, 1, weights / 10)  # 0 in theory, which could leave a term unsupported
    pulls = solve((basis * curvature) @ basis.T, np.eye(len(basis))) @ basis
    # Where few samples decide a coefficient their residuals are small by construction.
    leverage = (np.einsum("tn,tn->n", pulls, basis) * curvature).clip(0, 1)
    sizes = np.sqrt((residuals.values * weights) ** 2 + leverage * residuals.scale**2)
    return (signs * np.copysign(sizes, residuals.values)) @ pulls.T
