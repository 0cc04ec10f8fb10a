"""A linear system with Cauchy noise."""

import numpy as np

A = np.array([[0.4, 0.1], [0, 0.5]])  # our choice: the paper does not state it
SCALE = 0.25


def mean(x, u):
    return x @ A.T


def step(x, u, rng):
    return mean(x, u) + SCALE * rng.standard_cauchy(x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import cauchy

    return mean(x, u), cauchy(scale=SCALE)
