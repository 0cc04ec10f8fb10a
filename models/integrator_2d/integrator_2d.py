"""A chain of two integrators, sampled every T seconds. u drives the last."""

import numpy as np

T = 0.1
A = np.array([[1, T], [0, 1]])
B = np.array([T**2 / 2, T])
DEVIATION = 0.1


def mean(x, u):
    return x @ A.T + B * u[0]


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
