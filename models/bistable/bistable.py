"""The stochastic bistable switch: the running example of Zhang and Soudjani, after Dutreix et al. (2022)."""

import numpy as np

ALPHA, BETA, TAU = 1.3, 0.25, 0.05
VARIANCE = 0.1


def step(x, u, rng):
    """One successor for each row of x. There is no input, so u is empty."""
    a, b = x.T
    drift = np.c_[b - ALPHA * a, a**2 / (a**2 + 1) - BETA * b]
    return x + TAU * drift + rng.normal(0, VARIANCE**0.5, x.shape)
