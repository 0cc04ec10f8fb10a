"""Linear regression under Huber's loss (Huber, 1964)."""

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.laws.learned.tuning import TUNING

MOST_REWEIGHTINGS = 30
MEDIAN_TO_DEVIATION = 1.4826  # of a Gaussian's absolute value


def robust_scale(residual: Floats) -> float:
    """The standard deviation, for Gaussian residuals around 0."""
    sizes, middle = np.abs(residual), len(residual) // 2
    sizes.partition(middle)  # in half the time of np.median
    below = sizes[middle] if len(sizes) % 2 else sizes[:middle].max()
    return MEDIAN_TO_DEVIATION * float(below + sizes[middle]) / 2


def huber_influence(residual: Floats, scale: float) -> tuple[Floats, float]:
    """The residuals that least squares would need to take Huber's Newton step, and their variance."""
    cut = TUNING.huber * scale
    influence = residual.clip(-cut, cut) / np.mean(np.abs(residual) <= cut)
    return influence, max(float(np.mean(influence**2)), scale**2 / 4)  # the floor is for data without noise


def huber_loss(residual: Floats, scale: float) -> float:
    """The deviance, for noise of that scale."""
    size = np.abs(residual) / scale
    inner = size.clip(max=TUNING.huber)
    return float(inner @ (2 * size - inner))


def fit_robustly(
    basis: Floats, gram: Floats, y: Floats, fit: Floats, least_scale: float
) -> tuple[Floats, Floats, float]:
    """Reweighted least squares from `fit`: the coefficients, the new fit and the residuals' scale."""
    moments = basis @ y
    for _ in range(MOST_REWEIGHTINGS):
        sizes = np.abs(y - fit)
        scale = max(robust_scale(sizes), least_scale)
        # Most weights are 1, so only the other samples are visited.
        far = np.flatnonzero(sizes > TUNING.huber * scale)
        root = np.sqrt(1 - TUNING.huber * scale / sizes[far])
        if root.max(initial=0) < 1 - 1e-4:
            less = basis.take(far, axis=1) * root
            coefficients = np.linalg.lstsq(gram - less @ less.T, moments - less @ (root * y[far]))[0]
        else:  # the difference would lose its digits
            weighted = basis * (TUNING.huber * scale / sizes.clip(TUNING.huber * scale))
            coefficients = np.linalg.lstsq(weighted @ basis.T, weighted @ y)[0]
        previous, fit = fit, coefficients @ basis
        if np.sum((fit - previous) ** 2) < 0.1 * scale**2:  # well within the sampling error
            break
    return coefficients, fit, max(robust_scale(y - fit), least_scale)
