"""The bistable switch with noise that has neither a mean nor a variance."""

import numpy as np

SCALE = 0.5


def mean(x, u):
    a, b = x.T
    return x + 0.05 * np.c_[b - 1.3 * a, a**2 / (a**2 + 1) - 0.25 * b]


def step(x, u, rng):
    return mean(x, u) + SCALE * rng.standard_cauchy(x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import cauchy

    return mean(x, u), cauchy(scale=SCALE)
