"""A robot on a plane. u is its speed and its heading."""

import numpy as np

GAIN = 10
DEVIATION = 0.75**0.5


def mean(x, u):
    speed, heading = u
    return x + GAIN * speed * np.array([np.cos(heading), np.sin(heading)])


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
