"""A linear system with standard Gaussian noise."""

import numpy as np

A = np.array([[0.4, 0.1], [0, 0.5]])  # our choice: the paper does not state it
DEVIATION = 1.0


def mean(x, u):
    return x @ A.T


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
