"""The Van der Pol oscillator after Euler's method, with an input on its velocity."""

import numpy as np

T = 0.1
DEVIATION = 0.2**0.5


def mean(x, u):
    position, velocity = x.T
    return x + T * np.c_[velocity, (1 - position**2) * velocity - position] + [0, u[0]]


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
