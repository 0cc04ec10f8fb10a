"""Two zones and two radiators, at steps of 15 minutes. u is the temperature of the supplied air."""

import numpy as np

A = np.array(
    [[0.6682, 0, 0.02632, 0], [0, 0.6830, 0, 0.02096], [1.0005, 0, -0.000499, 0], [0, 0.8004, 0, 0.1996]]
)
B = np.array([0.1320, 0.1402, 0, 0])
Q = np.array([3.3378, 2.9272, 13.0207, 10.4166])
DEVIATION = np.sqrt([0.0774, 0.0774, 0.3872, 0.3098])  # the published figures as variances


def mean(x, u):
    return x @ A.T + B * u[0] + Q


def step(x, u, rng):
    return mean(x, u) + rng.normal(0, DEVIATION, x.shape)


def law(x, u):
    """Only for the model-based methods."""
    from scipy.stats import norm

    return mean(x, u), norm(scale=DEVIATION)
