"""A linear map with noise from a mixture of two Gaussians."""

import numpy as np

GAIN, CHANCE, SHIFTS = 0.5, 0.8, (3, -3)


def step(x, u, rng):
    return GAIN * x + np.where(rng.random(x.shape) < CHANCE, *SHIFTS) + rng.normal(size=x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return [(weight, GAIN * x + shift, norm()) for weight, shift in zip([CHANCE, 1 - CHANCE], SHIFTS)]
